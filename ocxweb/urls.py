from django.contrib.auth.views import LogoutView
from django.urls import include, path

from .accounts import api
from .accounts.views import SignIn
from .web import views

urlpatterns = [
    path("healthz", views.healthz),
    path("sign-in/", SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("api/v1/", api.root),
    path("", include("patterns.urls")),
    path("", include("runs.urls")),
    path("", include("nodes.urls")),
    path("", include("releases.urls")),
]
handler404 = views.not_found
handler500 = views.bug
