from django.urls import path

from runs import views as run_views

from . import services, setup_views, views

_RUN = "projects/<slug:project>/runs/<slug:run>/"

urlpatterns = [
    path("pipeline.schema.json", views.json_schema, name="pipeline-schema"),
    path("projects/<slug:project>/set-up-pipeline/", setup_views.set_up, name="pipeline-set-up"),
    path(_RUN + "allow-host/", setup_views.allow_host, name="run-allow-host"),
    path(_RUN + "retry/", run_views.act, {"verb": services.retry}, name="run-retry"),
    path(_RUN + "steps/<int:number>/", views.step_log, name="job-step"),
    path(_RUN + "artifacts/", views.artifacts, name="job-artifacts"),
    path(_RUN + "artifacts/<int:number>/", views.artifact, name="job-artifact"),
]
