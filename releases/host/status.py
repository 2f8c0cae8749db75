"""What the app host knows of a release. It outlasts the release's processes, but not the app host."""

from datetime import datetime

from pydantic import BaseModel

from ocxlib import events


class ProcessStatus(BaseModel):
    name: str
    """`web`, a worker's name, or a line of the schedule."""
    state: str
    """`running`, `failing`, `stopped`, or for a line of the schedule also `waiting`."""
    detail: str = ""


class Status(BaseModel):
    error: str | None = None
    """Empty if it was healthy, and None if it has not been tried."""
    last_death: tuple[datetime, str] | None = None
    """When a service that was healthy last ended unasked, and why."""
    blocked: list[str] = []
    """The latest hosts that `limits.network` kept from it, each with the reason."""
    warnings: list[str] = []
    processes: list[ProcessStatus] = []

    def __setattr__(self, name: str, value: object) -> None:
        is_news = value != getattr(self, name)
        super().__setattr__(name, value)
        if is_news:
            events.publish(events.APPS)

    def report(self, name: str, state: str, detail: str = "") -> None:
        now = {each.name: each for each in self.processes} | {
            name: ProcessStatus(name=name, state=state, detail=detail)
        }
        self.processes = list(now.values())

    @property
    def problem(self) -> str:
        failing = (f"{each.name}: {each.detail}" for each in self.processes if each.state == "failing")
        return self.error or next(failing, "")
