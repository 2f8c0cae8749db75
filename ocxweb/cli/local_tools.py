"""The tools as they are called on the server itself, with no OCX_URL."""

from core.accounts import people
from core.accounts.callers import Caller
from core.cli import set_up_django
from core.tools import registry
from ocxlib import checkout_projects, checkouts
from ocxlib.tools.client import Json, ToolClient


def descriptions(wanted: str) -> list[Json]:
    return [tool.describe()] if (tool := registry.all_tools().get(wanted)) else registry.descriptions()


def open_client(user: str | None, project: str | None, model: dict[str, bool] | None) -> ToolClient:
    set_up_django()
    checkout = checkouts.here()
    login = people.login_at_terminal(user, project or checkout_projects.name_of(checkout))
    clearance = (
        people.Clearance(not model["local"], model["memory_write"], f"mcp/{login}") if model else people.IN_PERSON
    )
    return registry.LocalClient(Caller(login, clearance=clearance, checkout=checkout))
