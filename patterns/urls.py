from django.urls import path

from . import views

urlpatterns = [
    path("projects/<slug:project>/patterns/", views.patterns, name="patterns"),
    path("projects/<slug:project>/install-pattern/", views.install, name="pattern-install"),
    path("projects/<slug:project>/patterns/<path:name>/", views.pattern, name="pattern"),
]
