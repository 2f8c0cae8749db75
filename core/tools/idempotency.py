"""Call a tool that writes so that repeating the call writes nothing more."""

import hashlib
import json
from datetime import timedelta

from django.utils import timezone

from core.mirror import sync
from core.mirror.models import WriteKey
from ocxlib.errors import OcxError
from ocxlib.tools.client import Json
from ocxlib.tools.definition import Tool

from . import registry

_KEY_LIFE = timedelta(hours=24)


def call_once(tool: Tool, caller: registry.ActorSource, arguments: object, key: str) -> Json:
    if not key or not tool.writes:
        return registry.call(tool, caller, arguments)
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    asked = hashlib.sha256(json.dumps([tool.name, arguments], sort_keys=True).encode()).hexdigest()
    WriteKey.objects.filter(at__lt=timezone.now() - _KEY_LIFE).delete()
    row, _ = WriteKey.objects.get_or_create(digest=digest, defaults={"request": asked})
    if row.request != asked:
        raise OcxError("This Idempotency-Key was used for another request. Send a new key.")
    if row.answer is not None:
        return dict(row.answer)
    before = sync.write_key.set(digest)
    try:
        result = registry.call(tool, caller, arguments)
    except OcxError:
        WriteKey.objects.filter(pk=digest, artifact="").delete()
        raise
    finally:
        sync.write_key.reset(before)
    WriteKey.objects.filter(pk=digest).update(answer=result)
    return result
