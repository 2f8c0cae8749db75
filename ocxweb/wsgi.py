import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")
application = get_wsgi_application()
get_resolver().check()  # imports the views now, so that the first request does not wait for them

from .mirror import pulse  # noqa: E402 (models need Django to be set up)

pulse.keep_beating(pulse.WEB)
