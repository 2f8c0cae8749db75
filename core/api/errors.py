"""The API's one shape of error."""

import logging
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.db import DataError
from django.http import Http404, JsonResponse
from rest_framework import exceptions

from core import outages
from ocxlib.errors import CODES, OcxError, expected, status_of
from ocxlib.tools.toolkit import Record, about

log = logging.getLogger(__name__)


class Error(Record):
    code: str = about(f"One of: {', '.join(CODES.values())}.")
    detail: str = about("The cause, and what to do next.")


def answer(status: int, detail: str, retry_after: float = 2) -> JsonResponse:
    response = JsonResponse({"code": CODES.get(status, "invalid"), "detail": detail}, status=status)
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    if status in (429, 503):
        response["Retry-After"] = max(round(retry_after), 1)
    return response


def handle(error: Exception, context: Any = None) -> JsonResponse:
    match error := outages.behind(error) or expected(error):
        case OcxError():
            return answer(status_of(error), str(error))
        case exceptions.Throttled():
            wait = vars(error)["wait"] or 1
            return answer(429, f"This token has made too many calls. Wait {wait} s, then continue.", wait)
        case exceptions.ValidationError(detail=dict() as errors):
            return answer(
                400, " ".join(f'The filter "{name}" is not valid. {texts[0]}' for name, texts in errors.items())
            )
        case exceptions.MethodNotAllowed():
            return answer(405, f"{error.detail} Call a tool or /mcp with POST, and read a list with GET.")
        case exceptions.APIException():
            return answer(error.status_code, str(error.detail))
        case Http404():
            return answer(
                404, "There is nothing at this address. /api/v1/docs/ lists them, and each ends with a slash."
            )
        case DataError():
            return answer(400, "The request holds a character or a number that cannot be stored. Correct it.")
        case SuspiciousOperation():
            return answer(400, "The request is too large, or its Host is not this server's. Correct it.")
    log.error("A call to the API failed.", exc_info=error)
    return answer(500, "This is a bug in OCX. The server's output has the cause.")
