"""The mirror's one way up to the apps, which it may not import. The handlers are in `ocxweb/mirror_handlers.py`."""

from importlib import import_module
from types import ModuleType

from django.conf import settings


def handlers() -> ModuleType:
    return import_module(settings.MIRROR_HANDLERS)
