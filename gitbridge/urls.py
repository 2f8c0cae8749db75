from django.urls import path, re_path

from . import following, git_http, settings_views, views

_STORE = r"^git/(?P<project>[\w-]+)(?:\.git)?"

urlpatterns = [
    path("projects/<slug:project>/git/", views.about, name="git-project"),
    path("projects/<slug:project>/git/settings/", settings_views.page, name="git-settings"),
    path("projects/<slug:project>/git/settings/<slug:verb>/", settings_views.act, name="git-act"),
    re_path(r"^git/(?P<project>[\w-]+)/hook/(?P<secret>[\w-]+)/?$", following.hook, name="git-hook"),
    path("imports/<slug:name>/cancel/", views.cancel, name="git-cancel"),
    path("imports/", views.imports, name="git-imports"),
    path("imports/<slug:name>/update/", views.update, name="git-update"),
    path("imports/<slug:name>/dismiss/", views.dismiss, name="git-dismiss"),
    re_path(rf"{_STORE}(?:/(?P<step>info/refs|git-upload-pack|git-receive-pack|))?$", git_http.serve, name="git-serve"),
]
