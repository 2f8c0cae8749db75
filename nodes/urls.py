from django.urls import include, path

from . import views

urlpatterns = [
    path("projects/<slug:project>/nodes/", views.nodes, name="nodes"),
    path("node/v1/", include("nodes.node_api.views")),
]
