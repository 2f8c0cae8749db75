from django.urls import path

from .views import actions, gates, pages

# A branch may have any name, so nothing else can lie under changes/.
_CHANGE = "projects/<slug:project>/change/"
_VERBS = ("review", "reply", "resolve", "apply", "checks", "fix", "merge", "close", "reopen")

urlpatterns = [
    path("projects/<slug:project>/changes/", pages.changes, name="changes"),
    path("projects/<slug:project>/changes/<path:branch>/", pages.of_branch, name="change"),
    path("projects/<slug:project>/gates/", gates.gates, name="change-gates"),
    path("projects/<slug:project>/new-gate/", gates.edit, name="change-gate-new"),
    path("projects/<slug:project>/edit-gate/<path:name>/", gates.edit, name="change-gate-edit"),
    path("projects/<slug:project>/remove-gate/<path:name>/", gates.remove, name="change-gate-remove"),
    path(_CHANGE + "new/", pages.new, name="change-new"),
    path(_CHANGE + "propose/", actions.propose, name="change-propose"),
    path(_CHANGE + "follow/", pages.follow_line, name="change-follow"),
    path(_CHANGE + "<slug:id>/", pages.by_id, name="change-by-id"),
    *(path(f"{_CHANGE}<slug:id>/{verb}/", getattr(actions, verb), name=f"change-{verb}") for verb in _VERBS),
]
