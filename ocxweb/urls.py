from django.contrib import admin
from django.urls import include, path, re_path

from core.api import views as api
from core.mirror import project_views
from core.tools import views as tools
from core.web import views

admin.autodiscover()  # only here, so that the processes that serve no page are spared it

urlpatterns = [
    path("node/v1/", include("nodes.node_api.views")),  # first, because most requests are these
    path("healthz", views.healthz, name="healthz"),
    path("", include("core.accounts.urls")),
    path("new-project/", project_views.new, name="project-new"),
    path("admin/", admin.site.urls),
    path("api/v1/", include("core.api.urls")),
    re_path(r"^mcp/?$", api.Mcp.as_view(), name="mcp"),
    path("llms.txt", api.manual, name="manual"),
    re_path(r"^tools/(?:(?P<name>[\w-]+)/)?$", tools.in_dashboard, name="tools-at-home"),
    path("projects/<slug:project>/tools/", tools.in_dashboard, name="tools"),
    path("projects/<slug:project>/tools/<slug:name>/", tools.in_dashboard, name="tool"),
    re_path(r"^ext/ocx/?(?P<name>[\w-]*)/?$", tools.in_fossil, name="tools-in-fossil"),
    path("", include("patterns.urls")),
    path("", include("runs.urls")),
    path("", include("nodes.urls")),
    path("", include("pipelines.urls")),
    path("", include("releases.urls")),
    path("", include("changes.urls")),
    path("", include("comparisons.urls")),
    path("", include("gitbridge.urls")),
    path("", include("knowledge.urls")),
    path("", include("ops.urls")),
]
handler400 = views.bad_request
handler404 = views.not_found
handler500 = views.bug
