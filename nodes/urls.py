from django.urls import include, path

from . import views

urlpatterns = [
    path("projects/<slug:project>/nodes/", views.nodes, name="nodes"),
    path("projects/<slug:project>/pattern-secret/", views.set_secret, name="pattern-secret"),
    path("projects/<slug:project>/pattern-secret/remove/", views.remove_secret, name="pattern-secret-remove"),
    path("projects/<slug:project>/test-pattern/", views.test_pattern, name="pattern-test"),
    path("node/v1/", include("nodes.node_api.views")),
]
