from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from ocxweb.mirror import signals

        from . import acts, auditing, following, leases, logs, trials, triggers

        signals.arrived.connect(following.arrived)
        signals.page_changed.connect(following.page_changed)
        signals.shunned.connect(following.shunned)
        signals.caught_up.connect(acts.advance_due)
        signals.sweep.connect(acts.advance_due)
        signals.sweep.connect(leases.expire)
        signals.sweep.connect(trials.expire)
        signals.sweep.connect(logs.prune)
        signals.auditing.connect(auditing.findings)
        signals.checked_in.connect(triggers.checked_in)
        signals.mentioned.connect(triggers.mentioned)
