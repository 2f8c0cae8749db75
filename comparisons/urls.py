from django.urls import path, re_path

from . import views

_TOP = "projects/<slug:project>/"

urlpatterns = [
    path(_TOP + "tasks/", views.tasks, name="tasks"),
    path(_TOP + "new-task/", views.define, name="task-new"),
    path(_TOP + "new-task/from-ticket/", views.from_ticket, name="task-from-ticket"),
    path(_TOP + "new-task/from-history/", views.from_history, name="task-from-history"),
    path(_TOP + "compare/", views.compare, name="tasks-compare"),
    path(_TOP + "comparison-sets/<slug:name>/", views.comparison_set, name="comparison-set"),
    path(_TOP + "comparison-sets/<slug:name>/stop/", views.stop_set, name="comparison-set-stop"),
    path(_TOP + "edit-task/<path:name>/", views.define, name="task-edit"),
    path(_TOP + "remove-task/<path:name>/", views.remove, name="task-remove"),
    path(_TOP + "compare/<path:name>/", views.compare, name="task-compare"),
    path(_TOP + "tasks/<path:name>/", views.task, name="task"),
    path(_TOP + "comparisons/<slug:id>/", views.comparison, name="comparison"),
    path(_TOP + "comparisons/<slug:id>/stop/", views.stop, name="comparison-stop"),
    re_path(r"^projects/(?P<project>[\w-]+)/attempts\.(?P<kind>json|csv)$", views.export, name="attempts"),
    re_path(
        r"^projects/(?P<project>[\w-]+)/comparisons/(?P<id>\w+)/attempts\.(?P<kind>json|csv)$",
        views.export,
        name="comparison-attempts",
    ),
]
