"""The server's Celery app."""

import os

from . import broker, folders

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")

app = broker.celery_app("ocx", folders.redis_url())
app.autodiscover_tasks()
