from django.contrib import admin

from core.admin.pages import PageSection
from core.web.page_forms import PageForm
from core.web.tags import shell
from ocxlib.protocol import pages

from .models import Pattern


class PatternForm(PageForm):
    schema = pages.Pattern
    sections = {
        "What it runs": {
            "command": "The program and its arguments. No shell reads it: for one, write sh -c '...'.",
            "pipeline": "In place of a command: the path of a YAML file with jobs, such as .ocx/ci.yml.",
            "checkout": "A branch, a tag or a hash, or false for an empty folder. By default the main branch.",
            "image": "An OCI image to run it in. By default the node's own system files.",
            "packages": "Programs from conda-forge, such as python=3.13, postgresql, nodejs=22.",
            "cache": 'What to keep for later runs, as JSON with "paths" and "key".',
            "install": 'How its program gets into /opt/program, as JSON with "packages", "run", "network" and "env".',
            "env": "One variable a line. They are stored in Fossil, so put no secret here.",
            "files": 'Small files for the program\'s home, as JSON: {"path": "text"}.',
            "keep": "Globs of files to store in Fossil afterwards, separated by commas.",
        },
        "Who and where": {
            "ask": "Logins, developers, admins or anyone, separated by commas.",
            "manual": "Each run waits for a developer to start it.",
            "labels": "What a node must offer.",
            "person": "No node takes it. A person does, or an agent on their machine.",
            "take": "Who may take it then: logins, developers, admins or anyone.",
            "branches": "It runs only on these branches, or for the tags below. Globs, such as trunk, release-*.",
            "tags": "It runs only when asked for by one of these tags, or on the branches above. Globs, such as v*.",
            "jobs_of": "The pipelines' patterns whose jobs may use this one's secrets, network and limits.",
        },
        "What starts it": {
            "on": "Branches whose new check-ins start it, such as trunk, release-*.",
            "paths": "Those check-ins start it only if one of these files has changed. Globs, such as src, *.py.",
            "paths_ignore": "Changes to these files do not start it. Globs, such as docs, *.md.",
            "cancel_superseded": "Whether a newer check-in stops the run of an older one. With auto it does, except "
            "on the main branch and for a run with secrets, APIs, homes or a run user.",
            "on_tags": "Tags that start it when they are added to a check-in, such as v*.",
            "schedule": "When it starts by itself, as a cron line such as 30 2 * * * or @daily.",
            "time_zone": "That of the schedule, such as Europe/Berlin.",
            "mention": "A post that begins with @ and its name starts it.",
        },
        "For an agent": {
            "user": "The run user, agent-NAME, whose name its posts and check-ins carry.",
            "secrets": "Names of the node's secrets, which it gets as variables.",
            "apis": "APIs that it calls through the node, which adds the key. As JSON, each variable has a "
            '"url", and for a key a "secret", a "header" and any "prefix".',
            "homes": "Names of the node's lasting folders. The first is its home.",
            "toolchain_of": "The pattern whose packages and cache it gets, and that it tries by default. With * that "
            "is the project's checks.",
            "session": "Later posts on its thread reach its standard input.",
            "rounds": "How often in a row it goes on by itself when its change fails a check or conflicts.",
            "stdin": 'How it wants its input, as JSON: {"form": "text"}.',
            "answer": 'Where its output has the answer, as JSON: {"text": "result"}.',
            "hosted": "Its model is someone else's service.",
            "memory": "What it may do with the project's memory.",
            "borrow_critic": "Its Critic may use a stronger node's model.",
        },
        "Limits": {
            "limits.seconds": "Time to run.",
            "limits.wait_seconds": "Time to wait for a start and a node.",
            "limits.memory_mb": "For all of its processes.",
            "limits.processes": "Threads count too.",
            "limits.cpus": "A share of the processors, such as 0.5.",
            "limits.disk_mb": "The checkout, the home and /tmp together.",
            "limits.output_mb": "Standard output and error together.",
            "limits.tokens": 'Input and output tokens together, as measured in the answers of its "apis".',
            "limits.network": "The hosts that it may reach, as host or host:port. A host may be *.example.org or *.",
            "limits.no_password": "It gets no credential.",
            "limits.own_thread": "It may post only on its own thread.",
            "limits.branch": "The one branch that it may push to.",
        },
    }


@admin.register(Pattern)
class PatternSection(PageSection):
    page_form = PatternForm
    list_display = ("name", "project", "command", "who_may_ask", "active")

    def command(self, pattern: Pattern) -> str:
        settings = pattern.settings or {}
        return str(settings.get("pipeline") or shell(settings.get("command", [])))[:100]

    def who_may_ask(self, pattern: Pattern) -> str:
        settings = pattern.rules.settings
        return ", ".join(settings.ask) if settings else ""
