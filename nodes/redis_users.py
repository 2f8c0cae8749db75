"""Each node's own user in a shared Redis. It may wait for that node's wake-ups, and do nothing else.

Its name and password follow from the node's token. So nothing is stored, and a new token ends the old user.
The private Redis has no users: only the server's own account can open its socket.
"""

from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from django.utils.crypto import salted_hmac
from redis import Redis, RedisError, ResponseError

from ocxlib import broker, site

from . import hot_queries
from .models import NodeStatus


def address_for(node: str) -> str:
    """Nothing, if there is no shared Redis or it makes no users. One that is down gets them once it is back."""
    if not (shared := site.redis_url()) or update():
        return ""
    found = NodeStatus.objects.filter(name=node).first()
    address = urlsplit(shared)._replace(query="", fragment="").geturl()  # a query can hold a password too
    return broker.with_login(address, ":".join(_login(found))) if found else ""


def update() -> str:
    """Deletes the users of nodes that are gone, and makes those that Redis lacks. Returns why Redis refuses, if so."""
    if shared := site.redis_url():
        with suppress(RedisError):
            try:
                _update(_client(shared))
            except ResponseError as error:
                return str(error)
    return ""


def _update(redis: Any) -> None:
    # Redis is read first, so that the user of a node that is added meanwhile is not taken for a stale one.
    existing = {name for name in redis.acl_users() if name.startswith(_prefix())}
    wanted = {_login(node)[0]: node for node in hot_queries.statuses()}
    if existing != wanted.keys():
        # Even with none to delete: a user that OCX could not delete must not be made. This closes connections too.
        redis.acl_deluser(_prefix(), *(existing - wanted.keys()))
    for name in wanted.keys() - existing:
        rules = ["reset", "resetchannels", "on", f">{_login(wanted[name])[1]}"]
        rules += [f"~{broker.node_queue(wanted[name].name)}", "+ping", "+brpop", f"+select|{_database()}"]
        redis.execute_command("ACL SETUSER", name, *rules)


def _login(node: NodeStatus) -> tuple[str, str]:
    derived = salted_hmac("redis-user", node.digest, algorithm="sha256").hexdigest()
    return f"{_prefix()}{node.name}-{derived[:8]}", derived[8:]


def _prefix() -> str:
    """Users belong to the whole of Redis, in which each OCX has a database of its own."""
    return f"ocx{_database()}-node-"


def _database() -> str:
    return urlsplit(site.redis_url()).path.strip("/") or "0"


@lru_cache(1)
def _client(url: str) -> Redis:
    return Redis.from_url(url, socket_timeout=2, socket_connect_timeout=2, decode_responses=True)
