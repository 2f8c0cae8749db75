from django.urls import path

from . import secret_views, views

_TOP = "projects/<slug:project>/"

urlpatterns = [
    path(_TOP + "nodes/", views.nodes, name="nodes"),
    path(_TOP + "new-node/", views.edit, name="node-new"),
    path(_TOP + "edit-node/<path:name>/", views.edit, name="node-edit"),
    path(_TOP + "remove-node/<path:name>/", views.remove, name="node-remove"),
    path(_TOP + "pause-node/<path:name>/", views.set_paused, {"paused": True}, name="node-pause"),
    path(_TOP + "resume-node/<path:name>/", views.set_paused, {"paused": False}, name="node-resume"),
    path(_TOP + "node-token/<path:name>/", views.replace_token, name="node-token"),
    path(_TOP + "secrets/", secret_views.secrets, name="pattern-secrets"),
    path(_TOP + "pattern-secret/", secret_views.set_secret, name="pattern-secret"),
    path(_TOP + "pattern-secret/remove/", secret_views.remove_secret, name="pattern-secret-remove"),
    path(_TOP + "test-pattern/", secret_views.test_pattern, name="pattern-test"),
]
