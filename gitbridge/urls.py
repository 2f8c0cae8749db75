from django.urls import path, re_path

from . import git_http, views

_STORE = r"^git/(?P<project>[\w-]+)(?:\.git)?"

urlpatterns = [
    path("projects/<slug:project>/git/", views.about, name="git-project"),
    path("imports/", views.imports, name="git-imports"),
    path("imports/<slug:name>/update/", views.update, name="git-update"),
    path("imports/<slug:name>/dismiss/", views.dismiss, name="git-dismiss"),
    re_path(rf"{_STORE}(?:/(?P<step>info/refs|git-upload-pack|git-receive-pack|))?$", git_http.serve, name="git-serve"),
]
