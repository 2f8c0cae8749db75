"""Django's settings. docs/reference/configuration.md lists the variables that change them."""

import os
import secrets
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote

import environ

from core import database
from ocxlib import addresses, logs, paths, site
from ocxlib.errors import OcxError
from ops import notification_settings

for _name, _value in site.load().variables.items():
    os.environ.setdefault(_name, _value)
env = environ.Env()

DATA = paths.data()
_packaged = Path(__file__).parent / "_assets"
ASSETS = _packaged if _packaged.exists() else Path(__file__).parent.parent

if not (DATA / "secret-key").exists():
    with suppress(FileExistsError):
        paths.write_privately(DATA / "secret-key", secrets.token_urlsafe(50), replace=False)
SECRET_KEY = (DATA / "secret-key").read_text().strip()
DEBUG = env.bool("OCX_DEBUG", False)


LEASE_SECONDS = site.number("OCX_LEASE_SECONDS", 30)
ARTIFACT_DAYS = site.number("OCX_ARTIFACT_DAYS", 30)
ARTIFACT_MB = site.number("OCX_ARTIFACT_MB", 10240)
CALLS_PER_MINUTE = int(site.number("OCX_CALLS_PER_MINUTE", 2400))
WEB_PROCESSES = int(site.number("OCX_WEB_PROCESSES", 1, most=32))

JOIN_TOKEN = env.str("OCX_JOIN_TOKEN", "").strip()
if 0 < len(JOIN_TOKEN) < 32:
    raise OcxError("OCX_JOIN_TOKEN must have 32 characters or more. Make one with: openssl rand -hex 24")
APPS_DOMAIN = addresses.apps_domain()

_public = addresses.public()
PUBLIC_FOSSIL_URL = addresses.public_fossil().geturl()
ALLOWED_HOSTS = addresses.dashboard_hosts()
PUBLIC_URL = addresses.public_origin()
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _public.scheme == "https"
if SECURE_SSL_REDIRECT:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_HOST = _public.netloc
    SECURE_REDIRECT_EXEMPT = [r"^(node/|api/|mcp|ext/|healthz$|metrics$)"]  # these are also asked for on loopback
    SECURE_HSTS_SECONDS, SECURE_HSTS_INCLUDE_SUBDOMAINS = 180 * 86400, True
    # No browser preloads a policy that is shorter than a year, so this commits no one's domain for good.
    SECURE_HSTS_PRELOAD = True
# A program on this host can choose any loopback address as its own, so believing it gives nothing away.
TRUSTED_PROXIES = addresses.LOOPBACK if (_named := addresses.trusted_proxies()) is None else _named
# Cookies ignore ports, so these must differ from those of any other Django site on this host.
SESSION_COOKIE_NAME = "ocx_session"
CSRF_COOKIE_NAME = "ocx_csrf"
CSRF_COOKIE_HTTPONLY = True
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
CSRF_FAILURE_VIEW = "core.web.views.stale_form"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "core.admin.apps.AdminConfig",
    "axes",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "django_htmx",
    "core.mirror",
    "core.accounts",
    "patterns",
    "runs",
    "nodes",
    "pipelines",
    "releases",
    "changes",
    "comparisons",
    "gitbridge",
    "knowledge",
    "ops",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.common.CommonMiddleware",
    "nodes.node_api.middleware.straight_to_view",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "core.web.middleware.PageMiddleware",
    "axes.middleware.AxesMiddleware",
]
HEALTH_CHECKS = ["nodes.placement.problems", "releases.runtime.host_problems"]
PREVIEW_OF = ""
"""Inside OCX's own preview: the check-in."""
GATEWAY = "releases.gateway.host"
ROOT_URLCONF = "ocxweb.urls"
MIRROR_HANDLERS = "ocxweb.mirror_handlers"
WSGI_APPLICATION = "ocxweb.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["core.web.tags"],
        },
    }
]

DATABASES = {"default": database.setting(pooled=False)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "core.accounts.backend.FossilBackend"]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "overview"
AXES_ENABLE_ADMIN = False
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_CALLABLE = "core.accounts.backend.throttled_name"
AXES_CLIENT_IP_CALLABLE = "core.accounts.client_address.address_of"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "core.api.errors.handle",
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

_smtp, DEFAULT_FROM_EMAIL = notification_settings.mail()
EMAIL_HOST, EMAIL_PORT = _smtp.hostname or "", _smtp.port or notification_settings.PORTS.get(_smtp.scheme)
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = unquote(_smtp.username or ""), unquote(_smtp.password or "")
EMAIL_USE_TLS, EMAIL_USE_SSL, EMAIL_TIMEOUT = _smtp.scheme == "smtp+tls", _smtp.scheme == "smtps", 20
EMAIL_OUTCOMES = notification_settings.outcomes()
WEBHOOK_URL, WEBHOOK_KEY = notification_settings.webhook()
WEBHOOK_HOSTS = notification_settings.webhook_hosts()

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

USE_I18N = False
TIME_ZONE = "UTC"

LOGGING = logs.configuration()
