import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver
from django.utils.module_loading import import_string

from core import database

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")
settings.DATABASES["default"].update(database.setting(pooled=True))
_django = get_wsgi_application()
application = import_string(settings.GATEWAY)(_django)
get_resolver().check()  # imports the views now, so that the first request does not wait for them

from core.mirror import heartbeat  # noqa: E402 (models need Django to be set up)

heartbeat.keep_beating(heartbeat.WEB)
