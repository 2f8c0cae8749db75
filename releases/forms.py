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
        "serve": "static: files. cgi: a program for each request. service: one program that serves HTTP on $PORT. "
        "ocx: OCX itself, which needs no other field.",
        "command": "For cgi and service. No shell reads it, so write: sh -c 'exec python3 -m http.server $PORT'",
        "image": "For cgi and service: an OCI image to run it in. By default the server's own system files.",
        "packages": "For cgi and service: programs from conda-forge, such as python=3.13. Its build gets them too.",
        "build": "The pattern that builds it. Empty releases the checkout as it is.",
        "folder": "What to release, from the checkout after the build.",
    },
    "What else it runs": {
        "migrate": "A command that runs once before an accept switches, and in each new preview. "
        "A snapshot of /data is taken first.",
        "workers": "Commands that are kept running beside it, one on each line, each after its name and a colon.",
        "schedule": "Commands that run at set times, one on each line, as in a crontab. "
        "Times are in UTC, and no two may be written alike.",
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
    "What its program gets": {
        "env": "One variable a line. They are stored in Fossil, so put no secret here.",
        "secrets": "Names of the served app's secrets. Their values are set here once this is saved.",
        "preview_secrets": "Names of the previews' secrets, which have values of their own.",
        "preview_network": "What the previews may connect to, if that is not the same as for the served app.",
        "limits.network": "What it may connect to, such as localhost:5432, *.example.org, "
        "or * for the public internet.",
        "limits.memory_mb": "For each command, with all of its processes.",
        "limits.processes": "Threads count too.",
        "limits.cpus": "A share of the processors, such as 0.5.",
        "limits.disk_mb": "Its data folder, home and /tmp together.",
        "limits.seconds": "For migrate or a scheduled command, 3600 by default. For a cgi request, 30.",
    },
}


class AppForm(PageForm):
    schema = pages.App
    sections = _SECTIONS
    settings: pages.App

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
        if set(before.accept) != set(after.accept):
            old, new = (", ".join(each.accept) or "no one" for each in (before, after))
            sentences.append(f"Who may accept and roll back changes from {old} to {new}.")
        return sentences
