from django.urls import path

from .metrics import Metrics

urlpatterns = [path("metrics", Metrics.as_view(), name="metrics")]
