from django.urls import path

from core.web import diffs

from . import badges, checkin_views, human_run_views, log_views, services, usage_views, views

_RUNS = "projects/<slug:project>/runs/"

urlpatterns = [
    path("", views.overview, name="overview"),
    path("projects/<slug:project>/", views.overview, name="project"),
    path(_RUNS, views.runs, name="runs"),
    path(_RUNS + "new/", views.create, name="run-create"),
    path(_RUNS + "<slug:run>/", views.run, name="run"),
    path(_RUNS + "<slug:run>/log/", log_views.log, name="run-log"),
    path(_RUNS + "<slug:run>/log/part/", log_views.log_part, name="run-log-part"),
    path(_RUNS + "<slug:run>/files/<int:number>/", views.kept_file, name="run-file"),
    path(_RUNS + "<slug:run>/texts/<slug:name>/", views.text, name="run-text"),
    path(_RUNS + "<slug:run>/start/", views.act, {"verb": services.start}, name="run-start"),
    path(_RUNS + "<slug:run>/stop/", views.act, {"verb": services.stop}, name="run-stop"),
    path(_RUNS + "<slug:run>/again/", views.act, {"verb": services.again}, name="run-again"),
    path(_RUNS + "<slug:run>/newest/", views.act, {"verb": services.again_on_newest}, name="run-newest"),
    path(_RUNS + "<slug:run>/reply/", views.reply, name="run-reply"),
    path(_RUNS + "<slug:run>/take/", human_run_views.take, name="run-take"),
    path(_RUNS + "<slug:run>/work/", human_run_views.work, name="run-work"),
    path("projects/<slug:project>/checkins/<slug:id>/", checkin_views.checkin, name="checkin"),
    path("projects/<slug:project>/usage/", usage_views.page, name="usage"),
    path("projects/<slug:project>/usage/cap/", usage_views.set_cap, name="usage-cap"),
    path("projects/<slug:project>/diff/", diffs.part, name="diff"),
    path("projects/<slug:project>/badges/<path:name>.svg", badges.badge, name="badge"),
]
