from django.urls import path

from . import views

urlpatterns = [
    path("projects/<slug:project>/patterns/", views.patterns, name="patterns"),
    path("projects/<slug:project>/install-pattern/", views.install, name="pattern-install"),
    path("projects/<slug:project>/new-pattern/", views.edit, name="pattern-new"),
    path("projects/<slug:project>/edit-pattern/<path:name>/", views.edit, name="pattern-edit"),
    path("projects/<slug:project>/remove-pattern/<path:name>/", views.remove, name="pattern-remove"),
    path("projects/<slug:project>/patterns/<path:name>/", views.pattern, name="pattern"),
]
