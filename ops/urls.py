from django.urls import path

from . import needs_you_views, notification_views
from .metrics import Metrics

_TOP = "projects/<slug:project>/"

urlpatterns = [
    path("metrics", Metrics.as_view(), name="metrics"),
    path("settings/notifications/", notification_views.choices, name="notifications"),
    path(_TOP + "needs-you/", needs_you_views.page, name="needs-you"),
    path(_TOP + "needs-you/dismiss/", needs_you_views.dismiss, name="needs-you-dismiss"),
    path(_TOP + "webhooks/", notification_views.webhook_list, name="webhooks"),
    path(_TOP + "webhooks/test/", notification_views.webhook_test, name="webhook-test"),
    path(_TOP + "webhooks/remove/", notification_views.webhook_remove, name="webhook-remove"),
]
