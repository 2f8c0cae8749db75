from django import forms

from ocxlib.protocol.constants import Outcome, State, plain_name

from .models import RunQuerySet

STATUSES = [State.WAITING, State.RUNNING, *Outcome]


class FilterForm(forms.Form):
    status = forms.CharField(required=False)
    pattern = forms.CharField(required=False)
    asker = forms.CharField(required=False)
    node = forms.CharField(required=False)
    before = forms.IntegerField(required=False, min_value=0, max_value=2**62)
    after = forms.IntegerField(required=False, min_value=0, max_value=2**62)

    def narrow(self, runs: RunQuerySet) -> RunQuerySet:
        """A field that is not valid is left out, and its error is shown."""
        self.is_valid()
        given = self.cleaned_data
        if not given.get("node"):  # a pipeline runs on no node, and its jobs do
            runs = runs.without_jobs()
        if status := plain_name(given.get("status", "")):
            runs = runs.filter(state=status) if status in set(State) else runs.filter(outcome=status)
        if asker := given.get("asker"):
            runs = runs.filter(asker__iexact=asker)
        return runs.filter(**{name: plain_name(given[name]) for name in ("pattern", "node") if given.get(name)})
