"""Sign-in through an OpenID Connect provider. An identity is an issuer and a subject, never a name or an address."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from core.web.pages import public_url
from ocxlib import site
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import users
from ocxlib.tools.client import is_safe

from . import credentials

Identity = tuple[str, str]


def name() -> str:
    """What people call the provider. It is empty if there is none."""
    issuer = site.variable("OCX_OIDC_ISSUER")
    return issuer and (site.variable("OCX_OIDC_NAME") or urlsplit(issuer).hostname or issuer)


@contextmanager
def _client() -> Iterator[Any]:
    # Here, so that only a server with a provider pays for them.
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.base_client.errors import MismatchingIssuerError
    from authlib.integrations.django_client import OAuth
    from joserfc.errors import JoseError

    issuer, client, secret = (site.variable(f"OCX_OIDC_{each}") for each in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET"))
    if not (client and secret and is_safe(issuer)):
        raise OcxError(
            "Signing in through a provider needs OCX_OIDC_ISSUER, which must begin with https://, "
            "OCX_OIDC_CLIENT_ID and OCX_OIDC_CLIENT_SECRET. Ask the server's operator to set them."
        )
    provider = OAuth().register(
        "provider",
        client_id=client,
        client_secret=secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": "openid", "code_challenge_method": "S256", "default_timeout": 10},
    )
    try:
        yield provider
    except MismatchingIssuerError as error:
        raise OcxError("The provider has another address. Ask the operator to correct OCX_OIDC_ISSUER.") from error
    except (AuthlibBaseError, JoseError) as error:
        raise NotAllowed(f"Signing in with {name()} failed ({str(error)[:200]}). Start again.") from error
    except (OSError, ValueError) as error:
        raise OcxError(f"{issuer} does not answer as an OpenID provider. Try again, or tell an admin.") from error


def send_to_provider(request: HttpRequest) -> HttpResponse:
    with _client() as provider:
        response: HttpResponse = provider.authorize_redirect(request, public_url() + reverse("sign-in-provider-done"))
    return response


def identity_from(request: HttpRequest) -> Identity:
    """Of the browser that has just come back."""
    with _client() as provider:
        claims = provider.authorize_access_token(request).get("userinfo")
    if not claims:
        raise NotAllowed(f"{name()} sent no ID token. Ask an admin to allow OCX the scope openid there.")
    return claims["iss"], claims["sub"]


def owner(identity: Identity) -> users.User | None:
    return next((user for user, theirs in credentials.everyones().items() if theirs.identity == identity), None)


def connect(account: users.User, identity: Identity | None) -> None:
    """None disconnects."""
    with credentials.editing(account) as theirs:
        if identity and (other := owner(identity)) and other.uid != account.uid:
            raise NotAllowed(f"That account of {name()} already signs in as someone else here. Use another.")
        theirs.identity = identity
