"""Django's settings. docs/configuration.md lists the variables that change them."""

import re
import secrets
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import environ

from . import folders
from .errors import OcxError

env = environ.Env()

DATA = folders.data()
_packaged = Path(__file__).parent / "_assets"
_assets = _packaged if _packaged.exists() else Path(__file__).parent.parent

if not (DATA / "secret-key").exists():
    with suppress(FileExistsError):
        folders.write_privately(DATA / "secret-key", secrets.token_urlsafe(50), replace=False)
SECRET_KEY = (DATA / "secret-key").read_text().strip()
DEBUG = env.bool("OCX_DEBUG", False)


def _number(name: str, default: int) -> float:
    with suppress(ValueError):
        if 1 <= (number := float(env.str(name, "").strip() or default)) <= 86400:
            return number
    raise OcxError(f"{name} must be a number from 1 to 86400. Correct it, or unset it for {default}.")


LEASE_SECONDS = _number("OCX_LEASE_SECONDS", 30)
PREVIEW_IDLE_SECONDS = _number("OCX_PREVIEW_IDLE_SECONDS", 600)
CALLS_PER_MINUTE = int(_number("OCX_CALLS_PER_MINUTE", 2400))

APPS_DOMAIN = env.str("OCX_APPS_DOMAIN", "").strip().lower().removeprefix("*").strip(".") or "localhost"
if not re.fullmatch(r"[a-z0-9.-]+", APPS_DOMAIN):
    raise OcxError("OCX_APPS_DOMAIN must be a domain such as apps.example.net, with no https:// or port. Correct it.")


def _address(name: str) -> SplitResult:
    with suppress(ValueError):
        parts: SplitResult = urlsplit(env.str(name, "").strip().rstrip("/"))
        if not parts.geturl() or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return parts
    raise OcxError(f"{name} must be an address such as https://example.org. Correct it.")


_public = _address("OCX_PUBLIC_URL")
PUBLIC_FOSSIL_URL = _address("OCX_PUBLIC_FOSSIL_URL").geturl()
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *([_public.hostname] if _public.hostname else [])]
PUBLIC_URL = f"{_public.scheme}://{_public.netloc}" if _public.hostname else ""
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
# Cookies ignore ports, so these must differ from those of any other Django site on this host.
SESSION_COOKIE_NAME = "ocx_session"
CSRF_COOKIE_NAME = "ocx_csrf"
CSRF_COOKIE_HTTPONLY = True
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
CSRF_FAILURE_VIEW = "ocxweb.web.views.stale_form"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "ocxweb.admin_site.apps.AdminConfig",
    "axes",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "django_htmx",
    "ocxweb.mirror",
    "ocxweb.accounts",
    "patterns",
    "runs",
    "nodes",
    "releases",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "ocxweb.web.middleware.PageMiddleware",
    "axes.middleware.AxesMiddleware",
]
HEALTH_CHECKS = ["nodes.placement.problems"]
GATEWAY = "releases.gateway.host"
ROOT_URLCONF = "ocxweb.urls"
WSGI_APPLICATION = "ocxweb.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["ocxweb.web.tags"],
        },
    }
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA / "ocx.sqlite3",
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            # A deferred transaction fails at once when it turns out to need the write lock.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL;PRAGMA synchronous=NORMAL;",
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "ocxweb.accounts.backend.FossilBackend"]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "overview"
AXES_ENABLE_ADMIN = False
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_CALLABLE = "ocxweb.accounts.backend.throttled_name"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "ocxweb.api.errors.handle",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "OCX",
    "DESCRIPTION": "Tools and records. /llms.txt says where to begin.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "/static/icon.svg",
    "POSTPROCESSING_HOOKS": [],
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 << 20

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True

USE_I18N = False
TIME_ZONE = "UTC"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{levelname} {name}: {message}", "style": "{"}},
    # A 503 is an answer with its reason in it, and no fault to log.
    "filters": {
        "faults": {
            "()": "django.utils.log.CallbackFilter",
            "callback": lambda record: getattr(record, "status_code", 0) != 503,
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["faults"]}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},
}
