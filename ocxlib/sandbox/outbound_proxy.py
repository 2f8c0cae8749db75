"""The proxy in the node's own HTTPS_PROXY, for a network where nothing gets out directly."""

import socket
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from ocxlib.errors import OcxError
from ocxlib.protocol.hosts import Host


def serves(host: Host) -> bool:
    return "https" in getproxies_environment() and not proxy_bypass(str(host))


def connect(host: Host, seconds: float) -> socket.socket:
    """No error repeats the proxy's address, which may hold a password."""
    typed = getproxies_environment()["https"]
    try:
        proxy = urlsplit(typed if "://" in typed else f"http://{typed}")
        if proxy.scheme != "http" or not proxy.hostname:
            raise ValueError
        connection = HTTPConnection(proxy.hostname, proxy.port or 80, timeout=seconds)
    except (ValueError, HTTPException):
        raise OcxError("The node's HTTPS_PROXY must look like http://HOST:PORT. Correct it.") from None
    login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    headers = {"Host": str(host)} | ({"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
    with closing(connection):
        try:
            connection.set_tunnel(host.name, host.port, headers)
            connection.connect()
        except (OSError, HTTPException) as error:
            raise OcxError(f"The node cannot reach {host} through its HTTPS_PROXY: {error}. Check that.") from error
        tunnel: socket.socket = connection.sock.dup()
    return tunnel
