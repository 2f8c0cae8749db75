"""The server's Celery app."""

import os

from ocxlib import broker

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")

app = broker.celery_app("ocx", broker.url())
app.autodiscover_tasks()
