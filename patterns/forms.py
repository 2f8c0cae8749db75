from django.apps import apps

from core.mirror.models import Project
from core.mirror.pages import ActivePage
from core.web import unknown_names
from core.web.page_forms import PageForm
from ocxlib.protocol import pages

_SECTIONS = {
    "What it runs": {
        "command": "The program and its arguments. No shell reads it: for one, write sh -c '...'.",
        "pipeline": "In place of a command: the path of a YAML file with jobs, such as .ocx/ci.yml.",
        "checkout": "A branch, a tag or a hash, or false for an empty folder. By default the main branch.",
        "history": "With git or fossil, the checkout is such a working copy, with its ancestors and their tags.",
        "packages": "Programs from conda-forge, such as python=3.13, postgresql, nodejs=22.",
    },
    "What starts it": {
        "on": "Branches whose new check-ins start it, such as trunk, release-*.",
        "on_tags": "Tags that start it when they are added to a check-in, such as v*.",
        "paths": "Those check-ins start it only if one of these files has changed. Globs, such as src, *.py.",
        "paths_ignore": "Changes to these files do not start it. Globs, such as docs, *.md.",
        "schedule": "When it starts by itself, as a cron line such as 30 2 * * * or @daily.",
        "time_zone": "That of the schedule, such as Europe/Berlin.",
        "cancel_superseded": "Whether a newer check-in stops the run of an older one. With auto it does, except on "
        "the main branch and for a run with secrets, APIs, homes or a run user.",
        "mention": "A post that begins with @ and its name starts it.",
    },
    "Who and where": {
        "ask": "Logins, developers, admins or anyone, separated by commas.",
        "labels": "What a node must offer.",
        "branches": "It runs only on these branches, or for the tags below. Globs, such as trunk, release-*.",
        "tags": "It runs only when asked for by one of these tags, or on the branches above. Globs, such as v*.",
        "manual": "Each run waits for a developer to start it.",
        "person": "No node takes it. A person does, or an agent on their machine.",
        "take": "Who may take it then: logins, developers, admins or anyone.",
        "jobs_of": "The pipelines' patterns whose jobs may use this one's secrets, network and limits.",
    },
    "Secrets and network": {
        "secrets": "Names of the node's secrets, which it gets as variables. Their values are set on its page once "
        "this is saved.",
        "limits.network": "The hosts that it may reach, as host or host:port. A host may be *.example.org or *.",
        "apis": "APIs that it calls through the node, which adds the key. On each line: a variable, the API's "
        "address, and any header with $ and a secret's name.",
        "homes": "Names of the node's lasting folders. The first is its home.",
    },
    "Its container": {
        "image": "An OCI image to run it in. By default the node's own system files.",
        "env": "One variable a line. They are stored in Fossil, so put no secret here.",
        "cache.paths": "Folders to keep for later runs, such as .venv, ~/.cache/pip.",
        "cache.key": "When one of these changes, the cache begins empty. Globs, such as requirements.txt.",
        "keep": "Globs of files to store in Fossil afterwards, separated by commas.",
        "files": 'Small files for the program\'s home, as JSON: {"path": "text"}.',
    },
    "For an agent": {
        "user": "The run user, agent-NAME, whose name its posts and check-ins carry.",
        "toolchain_of": "The pattern whose packages and cache it gets, and that it tries by default. With * that is"
        " the project's checks.",
        "rounds": "How often in a row it goes on by itself when its change fails a check or conflicts.",
        "memory": "What it may do with the project's memory.",
        "session": "Later posts on its thread reach its standard input.",
        "hosted": "Its model is someone else's service.",
        "borrow_critic": "Its Critic may use a stronger node's model.",
        "limits.own_thread": "It may post only on its own thread.",
        "limits.no_password": "It gets no credential.",
        "limits.branch": "The one branch that it may push to.",
        "stdin": 'How it wants its input, as JSON: {"form": "text"}.',
        "answer": 'Where its output has the answer, as JSON: {"text": "result"}.',
    },
    "Installing its program": {
        "install.packages": "Programs from conda-forge to put into /opt/program, such as nodejs=22.",
        "install.run": "A shell script that puts its program into /opt/program. It runs once on each node.",
        "install.network": "The hosts that the script may reach.",
        "install.env": "One variable a line.",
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
    },
}


class PatternForm(PageForm):
    schema = pages.Pattern
    sections = _SECTIONS
    labels = {
        "pipeline": "Pipeline file",
        "on": "Check-ins on these branches",
        "on_tags": "New tags",
        "paths": "Only when these files change",
        "paths_ignore": "Not for these files",
        "cancel_superseded": "A newer check-in stops the older run",
        "mention": "A mention starts it",
        "ask": "Who may run it",
        "labels": "Node labels",
        "branches": "Only on these branches",
        "tags": "Only for these tags",
        "manual": "Wait for a start",
        "person": "A person does it",
        "take": "Who may take it",
        "jobs_of": "Lend its rights to these pipelines",
        "apis": "APIs",
        "cache.paths": "Cached folders",
        "cache.key": "Files that renew the cache",
        "keep": "Files to keep",
        "files": "Files for its home",
        "user": "Run user",
        "toolchain_of": "Use the toolchain of",
        "rounds": "Rounds of fixes",
        "memory": "Access to the memory",
        "session": "Keep a session open",
        "hosted": "Its model is hosted",
        "borrow_critic": "Borrow a stronger Critic",
        "limits.own_thread": "Only its own thread",
        "limits.no_password": "No credential",
        "limits.branch": "Branch to push to",
        "stdin": "Form of its input",
        "answer": "Where its answer is",
        "install.packages": "Packages to install",
        "install.run": "Install script",
        "install.network": "Hosts for the install script",
        "install.env": "Variables for the install script",
        "limits.wait_seconds": "Longest wait, in seconds",
        "limits.output_mb": "Output, in MiB",
    }

    @classmethod
    def warnings(cls, project: Project, name: str, settings: pages.Pattern) -> list[str]:
        return [
            *unknown_names.checkouts(project, settings.checkout),
            *unknown_names.branches(project, settings.on + settings.branches),
            *unknown_names.people(project, settings.ask + settings.take),
            *super().warnings(project, name, settings),
        ]

    def losses(self) -> list[str]:
        users = [
            f"The {page._meta.verbose_name} {page.name} uses it, and will not work until that is changed."
            for model in apps.get_models()
            if issubclass(model, ActivePage)
            for page in model._default_manager.filter(project=self.project, settings__isnull=False)
            if self._name in page.schema.read(page.settings).patterns_named()
            and page.key != self.schema.prefix + self._name
        ]
        if self._given.get("jobs_of"):
            users.append("A pipeline's jobs that name it will be refused.")
        if self._given.get("secrets") or self._given.get("apis"):
            users.append("The secrets that were typed for it are kept, until you remove them under Secrets.")
        return [*users, "Its waiting runs will be refused. Its earlier runs stay."]
