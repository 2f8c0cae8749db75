from django.urls import path

from runs import views as run_views

from . import services, views

_RUN = "projects/<slug:project>/runs/<slug:run>/"

urlpatterns = [
    path("pipeline.schema.json", views.json_schema, name="pipeline-schema"),
    path(_RUN + "retry/", run_views.act, {"verb": services.retry}, name="run-retry"),
    path(_RUN + "steps/<int:number>/", views.step_log, name="job-step"),
    path(_RUN + "artifacts/", views.artifacts, name="job-artifacts"),
    path(_RUN + "artifacts/<int:number>/", views.artifact, name="job-artifact"),
]
