from typing import Any, cast

from django import forms

from core.mirror.models import Project
from core.web import unknown_names
from core.web.page_forms import PageForm
from ocxlib.fossil import users
from ocxlib.protocol import pages, planner
from patterns.models import Pattern

from . import addresses
from .models import App

AT_ONCE = sorted(pages.App.model_fields.keys() - pages.App(serve="static").fixed().keys())
"""The settings that follow the page, and that no release fixes."""

_SECTIONS = {
    "What it is": {
        "serve": "A static site is files. A CGI program starts for each request. A service is one program that serves "
        "HTTP on $PORT. OCX itself needs no other field.",
        "command": "No shell reads it, so write: sh -c 'exec python3 -m http.server $PORT'",
    },
    "How it is built": {
        "build_command": "A shell command that builds it, such as npm ci && npm run build. "
        "With no build, the checkout is released as it is.",
        "folder": "What to release, from the checkout after the build.",
        "packages": "Programs from conda-forge, such as python=3.13, for its build and its program.",
        "build_network": "The hosts that the build command may reach, as host or host:port.",
        "build": "In place of a build command: a pattern, which can also have a cache, an image, secrets and limits.",
    },
    "Before it is served": {
        "checks": "Patterns that must pass on the same check-in, separated by commas.",
        "accept": "Who may accept, reject and roll back: logins, admins or developers.",
        "health": "A path that must answer 2xx or 3xx, such as /health.",
        "health_seconds": "How long a service may take to get healthy.",
        "on": "Branches whose new check-ins are staged by themselves, such as trunk, release-*.",
        "branches": "Branches whose releases become the next one. By default the main branch.",
    },
    "Where it is served": {
        "domain": "A host name of its own, which you point at this server.",
        "private": "The app and its previews need a sign-in.",
        "ext": "Also serve this cgi app under Fossil's /ext. Its pages can then act as whoever is signed in to Fossil.",
    },
    "What else it runs": {
        "migrate": "A command that runs once before an accept switches, and in each new preview. "
        "A snapshot of /data is taken first.",
        "workers": "Commands that are kept running beside it, one on each line, each after its name and a colon.",
        "schedule": "Commands that run at set times, one on each line, as in a crontab. "
        "Times are in UTC, and no two may be written alike.",
    },
    "What its program gets": {
        "image": "For cgi and service: an OCI image to run it in. By default the server's own system files.",
        "env": "One variable a line. They are stored in Fossil, so put no secret here.",
        "secrets": "Names of the served app's secrets. Their values are set here once this is saved.",
        "preview_secrets": "Names of the previews' secrets, which have values of their own.",
        "preview_network": "What the previews may connect to, if that is not the same as for the served app. "
        "Type [] for nothing.",
        "limits.network": "What it may connect to, such as localhost:5432, *.example.org, "
        "or * for the public internet.",
        "limits.memory_mb": "For each command, with all of its processes.",
        "limits.processes": "Threads count too.",
        "limits.cpus": "A share of the processors, such as 0.5.",
        "limits.disk_mb": "Its data folder, home and /tmp together.",
        "limits.seconds": "For migrate or a scheduled command, 3600 by default. For a cgi request, 30.",
    },
}
_KINDS = {"static": "Static site", "cgi": "CGI program", "service": "Service", "ocx": "OCX itself"}
_LIMITS = [key for key in _SECTIONS["What its program gets"] if key.startswith("limits.")]
_UNUSED = {
    "static": ["env", "health_seconds", *_LIMITS],
    "cgi": ["health_seconds"],
    "service": [],
    "ocx": ["limits.seconds"],
}
"""A kind may have these, but does nothing with them."""


class AppForm(PageForm):
    schema = pages.App
    sections = _SECTIONS
    labels = {
        "serve": "Kind",
        "folder": "Folder to release",
        "build_network": "Hosts for the build",
        "build": "Build pattern",
        "migrate": "Migration command",
        "schedule": "Scheduled commands",
        "accept": "Who may accept",
        "health": "Health check path",
        "health_seconds": "Time to get healthy, in seconds",
        "on": "Stage these branches",
        "branches": "Release from these branches",
        "ext": "Serve it inside Fossil",
        "preview_secrets": "Secrets of previews",
        "preview_network": "Hosts that previews may reach",
    }
    open_sections = 3
    settings: pages.App

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        cast(forms.ChoiceField, self.fields["serve"]).choices = list(_KINDS.items())
        for key in self.helps:  # static/app_form.css shows only those of the chosen kind
            kinds = [kind for kind in _KINDS if key not in (*pages.NOT_FOR[kind], *_UNUSED[kind])]
            self.fields[key].widget.attrs["data-kinds"] = " ".join(kinds)

    def _settings(self, flat: dict[str, Any]) -> pages.Page:
        """The fields that its kind cannot have are hidden, and may still hold what another kind had."""
        unfit = pages.NOT_FOR.get(str(flat.get("serve")), ())
        return super()._settings({key: value for key, value in flat.items() if key not in unfit})

    @classmethod
    def warnings(cls, project: Project, name: str, settings: pages.App) -> list[str]:
        is_port_set = settings.serve == "service" and "PORT" in settings.env
        port = ['OCX sets PORT, and the service must listen there. Remove it from "env".'] * is_port_set
        return unknown_names.branches(project, settings.on + settings.branches) + port

    def losses(self) -> list[str]:
        return ["The app and its previews stop. Its data and its secrets are kept."]

    def clean(self) -> None:
        super().clean()
        if self.errors:
            return
        app = self.settings
        known = list(Pattern.names(self.project))
        for key, names in (("build", [app.build]), ("checks", app.checks)):
            if unknown := [name for name in names if name and name not in known]:
                self.add_error(key, planner.no_such_pattern(unknown[0], known))
        with self.project.open() as repository:
            logins = {user.login for user in users.everyone(repository)}
        if strange := [who for who in app.accept if who not in logins and who not in pages.GROUPS]:
            self.add_error("accept", f'"{strange[0]}" is no login here, nor admins or developers. Correct it.')
        if app.domain:
            holder = addresses.holder_of(app.domain)
            taken = holder and (holder.project_id, holder.name) != (self.project.name, self.cleaned_data["name"])
            if taken or addresses.is_reserved(app.domain):
                self.add_error("domain", "OCX, Fossil or another app is already at this name. Choose another.")

    def consequences(self) -> list[str]:
        """Making an app private opens nothing, and so is not held up by a question."""
        app = App.named(self.project.name, self.cleaned_data["name"])
        if not app or not app.last_good:
            return []
        before, after, sentences = app.rules, self.settings, []
        if before.private and not after.private:
            what = "The served release and the previews" if app.current else "The previews"
            sentences.append(f"{what} become public: anyone who has the address can open them with no sign-in.")
        if before.domain and before.domain != after.domain:
            sentences.append(f"The app is no longer served at {before.domain}.")
        if after.domain and before.domain != after.domain:
            sentences.append(f"The app is served at {after.domain}.")
        if after.ext and not before.ext:
            sentences.append(
                f"Fossil serves the app at /ext/{app.name}, where its pages can act as whoever is signed in to Fossil."
            )
        if before.ext and not after.ext:
            sentences.append(f"Fossil no longer serves the app at /ext/{app.name}.")
        if before.preview_network is not None and after.preview_network is None and after.limits.network:
            sentences.append("New previews may reach every host that the served app may.")
        if set(before.accept) != set(after.accept):
            old, new = (", ".join(each.accept) or "no one" for each in (before, after))
            sentences.append(f"Who may accept and roll back changes from {old} to {new}.")
        return sentences
