from django.urls import path

from . import verbs
from .views import defining, reviewing

_APP = "projects/<slug:project>/apps/<app>/"

urlpatterns = [
    path("projects/<slug:project>/apps/", reviewing.apps, name="apps"),
    path("projects/<slug:project>/new-app/", defining.settings, name="app-new"),
    path(_APP, reviewing.app, name="app"),
    path(_APP + "settings/", defining.settings, name="app-settings"),
    path(_APP + "secret/", defining.secret, name="app-secret"),
    path(_APP + "enter/", reviewing.enter, name="app-enter"),
    path(_APP + "stage/", reviewing.stage, name="app-stage"),
    path(_APP + "accept/", reviewing.switch, {"verb": verbs.accept}, name="app-accept"),
    path(_APP + "rollback/", reviewing.switch, {"verb": verbs.rollback}, name="app-rollback"),
    path(_APP + "requests/<slug:name>/", reviewing.request_page, name="app-request"),
    path(_APP + "releases/<slug:release>/", reviewing.app, name="app-release"),
    path(_APP + "releases/<slug:release>/log/", reviewing.log, name="app-log"),
    path(_APP + "releases/<slug:release>/retry/", reviewing.retry, name="app-retry"),
]
