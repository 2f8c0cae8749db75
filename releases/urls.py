from django.urls import path

from .views import decisions, review_pages, settings

_APP = "projects/<slug:project>/apps/<app>/"

urlpatterns = [
    path("projects/<slug:project>/apps/", review_pages.apps, name="apps"),
    path("projects/<slug:project>/new-app/", settings.settings, name="app-new"),
    path(_APP, review_pages.app, name="app"),
    path(_APP + "settings/", settings.settings, name="app-settings"),
    path(_APP + "delete/", settings.delete, name="app-delete"),
    path(_APP + "secret/", settings.secret, name="app-secret"),
    path(_APP + "enter/", review_pages.enter, name="app-enter"),
    path(_APP + "stage/", decisions.stage, name="app-stage"),
    path(_APP + "accept/", decisions.accept, name="app-accept"),
    path(_APP + "rollback/", decisions.rollback, name="app-rollback"),
    path(_APP + "reject/", decisions.reject, name="app-reject"),
    path(_APP + "history/", review_pages.history_page, name="app-history"),
    path(_APP + "requests/<slug:name>/", review_pages.request_page, name="app-request"),
    path(_APP + "releases/<slug:release>/", review_pages.app, name="app-release"),
    path(_APP + "releases/<slug:release>/log/", review_pages.log, name="app-log"),
    path(_APP + "releases/<slug:release>/retry/", review_pages.retry, name="app-retry"),
]
