"""`ocx login` and `ocx logout`.

The token is made here. The browser takes only its digest to the dashboard, where the person approves it, so this works
with a second factor and with a provider.
"""

import hashlib
import os
import re
import secrets
import socket
import sys
import time
import webbrowser
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import click

from ocxlib.errors import OcxError
from ocxlib.tools import logins
from ocxlib.tools.client import RemoteClient, TokenRefused, check_url, is_loopback

from . import printer

_WAIT_SECONDS = 600


def _address(typed: str) -> str:
    """Any page's address will do, and so will a host name."""
    if "://" not in (url := typed.strip().strip("<>")):
        url = f"https://{url}"
        with suppress(ValueError):
            url = url.replace("https", "http", 1) if is_loopback(url) else url
    check_url(url, "The address")
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"


def _login_of(url: str, token: str) -> str:
    with suppress(TokenRefused):
        return RemoteClient(url, token).whose()
    return ""


def _approved_token(url: str) -> str:
    token = f"ocx_{secrets.token_urlsafe(32)}"
    _login_of(url, token)  # a wrong address fails here, before a browser opens
    digest = hashlib.sha256(token.encode()).hexdigest()
    page = f"{url}/settings/terminal/{digest}/?{urlencode({'name': socket.gethostname()})}"
    click.echo(f"Open this page, and type the code {logins.code_for(digest)} there:\n  {page}", err=True)
    # Without a display it would start a text browser, in this terminal.
    if sys.stderr.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        webbrowser.open(page)
    deadline = time.monotonic() + _WAIT_SECONDS
    while not _login_of(url, token):
        if time.monotonic() > deadline:
            raise OcxError("No one approved it in ten minutes. Run `ocx login` again.")
        time.sleep(1)
    return token


@click.command()
@click.argument("url", required=False)
@click.option("--with-token", is_flag=True, help="Read a token from standard input, and open no browser.")
def login(url: str | None, with_token: bool) -> None:
    """Sign in to a server, and keep its token for the tools. Without URL, check the sign-in that is in use."""
    if not (url := url or logins.server_url()):
        raise OcxError("You are signed in to no server. Run `ocx login URL`, with the dashboard's address.")
    project = re.search(r"[^/]/(?:projects|git)/([\w-]+)", url)
    token = earlier = logins.load().get(url := _address(url), "")
    if with_token:
        token = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").strip()
        if not re.fullmatch(r"[\w-]+", token, re.ASCII):
            raise OcxError("Standard input must hold a token and nothing else, in UTF-8. Make one in Settings.")
    elif not token or not _login_of(url, token):
        token = _approved_token(url)
    who = RemoteClient(url, token).whose()
    logins.save({each: kept for each, kept in logins.load().items() if each != url} | {url: token})
    printer.echo(f"Signed in to {url} as {who}. The token is in {logins.file()}.")
    if with_token and earlier not in ("", token):
        click.echo("This does not revoke the token that it replaces. You can do that in Settings.", err=True)
    if project:
        click.echo(
            f"This signs you in to the server, and chooses no project. To work on {project[1]}, "
            f"run a tool in its checkout, or add --project {project[1]}.",
            err=True,
        )
    if logins.plain_url(logins.server_url()) != url or logins.token_for(url) != token:
        click.echo("OCX_URL, OCX_TOKEN or OCX_DATA is set, and comes first. Unset it to use this sign-in.", err=True)


@click.command()
@click.argument("url", required=False)
def logout(url: str | None) -> None:
    """Revoke the token that `ocx login` keeps, and forget it."""
    kept = logins.load()
    if (url := _address(url) if url else next(reversed(kept), "")) not in kept:
        raise OcxError(f"You are not signed in to {url or 'any server'}, so there is nothing to end.")
    token = kept.pop(url)
    logins.save(kept)
    try:
        RemoteClient(url, token).revoke()
    except OcxError as error:
        raise OcxError(f"The token is forgotten, but not revoked. Revoke it in the dashboard. {error}") from error
    click.echo(f"Signed out of {url}." + (f" The tools now use {next(reversed(kept))}." if kept else ""))
