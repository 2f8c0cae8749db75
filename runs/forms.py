from django import forms
from django.db.models import Q

from core.accounts.people import Actor
from core.mirror import lookup
from ocxlib.protocol.constants import Outcome, State, plain_name

from .models import Run, RunQuerySet

STATUSES = [State.WAITING, State.RUNNING, *Outcome]
_NAMES = {"pattern": "pattern", "branch": "checkin_branch", "asker": "asker", "node": "node"}


class FilterForm(forms.Form):
    status = forms.CharField(required=False)
    pattern = forms.CharField(required=False)
    branch = forms.CharField(required=False)
    checkin = forms.CharField(required=False)
    asker = forms.CharField(required=False)
    node = forms.CharField(required=False)
    before = forms.IntegerField(required=False, min_value=0, max_value=2**62)
    after = forms.IntegerField(required=False, min_value=0, max_value=2**62)

    def runs_for(self, actor: Actor) -> RunQuerySet:
        """A field that is not valid is left out, and its error is shown."""
        self.is_valid()
        given, runs = self.cleaned_data, Run.objects.visible_to(actor)
        if given.get("branch") and not actor.can("o"):
            self.add_error("branch", "It needs the capability to read the code (o).")
        if given.get("checkin") and not lookup.hash_in(given["checkin"]):
            self.add_error("checkin", "Give four or more digits of a check-in's hash.")
        if not given.get("node"):  # a pipeline runs on no node, and its jobs do
            runs = runs.without_jobs()
        wanted = [_named(runs, column, given[name]) for name, column in _NAMES.items() if given.get(name)]
        if status := plain_name(given.get("status", "")):
            wanted.append(Q(state=status) if status in set(State) else Q(outcome=status))
        if checkin := given.get("checkin"):
            wanted.append(lookup.beginning("checkin", lookup.hash_in(checkin)))
        return runs.filter(*wanted)


def _named(runs: RunQuerySet, column: str, typed: str) -> Q:
    """A whole name finds only itself, so that `dev` is not also `dev2`. Anything else is a part of a name."""
    for spelling in dict.fromkeys((typed, plain_name(typed))):
        if runs.filter(**{column: spelling}).exists():
            return Q(**{column: spelling})
    return Q(**{f"{column}__icontains": typed}) | Q(**{f"{column}__contains": plain_name(typed)})
