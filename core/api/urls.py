from importlib import import_module

from django.apps import apps
from django.urls import path, re_path
from django.utils.module_loading import module_has_submodule
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from core.tools import registry
from ocxlib import PACKAGES

from . import views

_router = SimpleRouter()
_apps = [app for app in apps.get_app_configs() if app.name.partition(".")[0] in PACKAGES]
for _module in (import_module(f"{app.name}.api") for app in _apps if module_has_submodule(app.module, "api")):
    for _name, _resource in _module.RESOURCES.items():
        _router.register(_name, _resource, basename=f"api-{_name}")

urlpatterns = [
    path("", views.Root.as_view(), name="api"),
    path("schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),
    path("docs/", views.Docs.as_view(url_name="api-schema"), name="api-docs"),
    path("projects/", views.ProjectList.as_view(), name="api-projects-list"),
    path("projects/<str:name>/", views.ProjectDetail.as_view(), name="api-projects-detail"),
    path("tools/", views.ToolList.as_view(), name="api-tools"),
    *(path(f"tools/{name}/", views.view_of(name), name=f"api-tool-{name}") for name in registry.all_tools()),
    path("tools/<name>/", views.AnyTool.as_view(), name="api-any-tool"),
    *(each for each in _router.urls if getattr(each, "name", "") != "api-tags-detail"),
    re_path("", views.nowhere, name="api-nowhere"),
]
