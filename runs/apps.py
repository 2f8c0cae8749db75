from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from core.mirror import signals

        from . import audit, leases, logs, receivers, transitions, trials, triggers

        signals.arrived.connect(receivers.arrived)
        signals.page_changed.connect(receivers.page_changed)
        signals.shunned.connect(receivers.shunned)
        signals.caught_up.connect(transitions.advance_due)
        signals.sweep.connect(transitions.advance_due)
        signals.sweep.connect(leases.expire)
        signals.sweep.connect(trials.expire)
        signals.sweep.connect(logs.prune)
        signals.auditing.connect(audit.findings)
        signals.checked_in.connect(triggers.checked_in)
        signals.mentioned.connect(triggers.mentioned)
