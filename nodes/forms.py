from core.accounts.people import Actor
from core.web.page_forms import PageForm
from core.web.pages import public_url
from ocxlib.protocol import pages
from ocxlib.tools.client import is_loopback
from runs.models import Lease

from . import registry

LOCAL_TOKEN = "The node local gets a new token each time that `ocx up` starts."


def advice() -> str:
    """Goes with the lines that install a node."""
    elsewhere = " Another machine cannot reach this address: start OCX with --bind, or behind a proxy."
    return (
        f"Type these lines on the node's machine. Only its newest token works.{elsewhere * is_loopback(public_url())}"
    )


class NodeForm(PageForm):
    schema = pages.Node
    sections = {
        "What it takes": {
            "labels": "What it offers, separated by commas.",
            "slots": "How many runs it takes at once.",
            "paused": "It finishes its runs, and takes no new one.",
            "patterns": "The only patterns that it takes. Empty is all.",
            "users": "The only run users that it acts as. Empty is all.",
            "strength": "Of its model. It lends that to the Critics of weaker nodes, if it has OCX_CRITIC_URL.",
        }
    }
    labels = {"patterns": "Only these patterns", "users": "Only these run users", "strength": "Strength of its model"}

    def losses(self) -> list[str]:
        running = Lease.objects.filter(node=self._name).count()
        return [
            *[f"The runs that it has now ({running}) end as lost. Pause it first to let them finish."] * bool(running),
            "Its token stops working, and the secrets that were sealed to it are deleted.",
        ]

    def remove(self, actor: Actor) -> None:
        registry.check_removable(self._name)
        super().remove(actor)
        registry.revoke_access(self._name)
