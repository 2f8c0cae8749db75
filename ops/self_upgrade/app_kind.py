"""OCX itself as a kind of app: the supervisor runs its accepted release, in place of this very server."""

import time
from typing import Any

import click

from core.accounts.people import Actor
from core.mirror import authority
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib import paths, site, versions
from ocxlib.errors import OcxError
from ocxlib.protocol import pages
from ocxlib.protocol.constants import INSTALLED, Kind
from ocxlib.protocol.terminal import plain
from releases import posts, rollout, runtime, services
from releases.host import logs
from releases.kinds import AppKind
from releases.models import App, Release, Request

from . import build, orders


class OcxApp(AppKind):
    is_hosted = False
    operators_only = True  # a release, and even its preview, can read every project

    def switch(self, request: Request) -> None:
        with orders.lock():
            if orders.order_of(request):
                orders.conclude(request)
            elif posts.is_open(request):
                orders.submit(request, *rollout.checked_target(request))

    def is_switching(self, request: Request) -> bool:
        return bool(orders.order_of(request))

    def report_switch(self, request: Request) -> bool:
        deadline = time.monotonic() + services.LONGEST_ANSWER_SECONDS
        while not (order := orders.order_of(request)):
            if services.await_answer(request, 0.2).answer or time.monotonic() > deadline:
                return False  # it never got to the supervisor
        if paths.is_locked("up.lock"):
            click.echo(f"OCX is restarting on {order.target}. That continues even if you stop waiting.", err=True)
            order = orders.await_end(order)
        if order.fault:
            raise OcxError(f"Declined. {orders.note_of(order)}")
        if order.is_under_way:
            click.echo(f"OCX is not running. The next `ocx up` takes up the switch to {order.target}.")
        else:
            click.echo(f"OCX now runs {order.target}.")
        return True

    def objection(self, app: App) -> str:
        if not site.load().supervised:
            return (
                "Only `ocx up` can switch to another version. Under compose, upgrading means a new image: "
                "build it from this check-in, and run `docker compose up` again."
            )
        state = versions.load()
        if state.in_use.archive and (order := state.order) and (order.project, order.app) != (app.project_id, app.name):
            other = f"{order.app} in {order.project}"
            return f"OCX runs a release of the app {other}. Roll that back to the installed version first."
        return ""

    def url(self) -> str:
        return public_url()

    def current(self, app: App) -> Release | None:
        """After a restore, that is not the last one served."""
        return app.releases.filter(hash=versions.load().in_use.release).first()

    def installed(self, app: App) -> Release:
        return Release(project=app.project, app=app.name, hash=INSTALLED, checks=[])

    def default_build(self, settings: pages.App) -> dict[str, Any]:
        return build.run_fields(settings)

    def try_out(self, request: Request, settings: pages.App, archive: str, checkin: str) -> None:
        build.try_out(build.trial_of(request, settings, archive, checkin))

    def trial_output(self, request: Request, app: App, actor: Actor) -> str:
        if request.answer == Kind.DECLINED and authority.is_operator(actor.login):
            return plain(logs.tail(build.trial_of(request, app.rules), runtime.LOG_BYTES)[0].decode(errors="replace"))
        return ""

    def clean_up(self) -> None:
        projects = Project.attached()
        if all(each.ready for each in projects):
            orders.prune([app for app in App.all_ready() if app.kind is self], projects)
