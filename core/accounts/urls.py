from django.urls import path, re_path

from . import people_views, settings_views, token_views, views

urlpatterns = [
    path("sign-in/", views.SignIn.as_view(), name="sign-in"),
    path("sign-in/code/", views.code, name="sign-in-code"),
    path("sign-in/provider/", views.provider, name="sign-in-provider"),
    path("sign-in/provider/done/", views.provider_done, name="sign-in-provider-done"),
    path("sign-in/fossil/", views.to_fossil, name="sign-in-fossil"),
    path("admin/logout/", views.sign_out, name="sign-out-admin"),  # in place of Django's, which knows no Fossil
    path("sign-out/", views.sign_out, name="sign-out"),
    path("sign-out/fossil/", views.sign_out_from_fossil, name="sign-out-fossil"),
    path("sign-out/token/", token_views.revoke_presented, name="sign-out-token"),
    path("invitation/<slug:key>/", views.invitation, name="invitation"),
    path("settings/", token_views.settings, name="settings"),
    path("settings/tokens/<int:token>/revoke/", token_views.revoke, name="token-revoke"),
    re_path(r"^settings/terminal/(?P<digest>[0-9a-f]{64})/$", token_views.approve, name="token-approve"),
    path("settings/password/", settings_views.password, name="own-password"),
    path("settings/fossil-password/", settings_views.fossil_password, name="own-fossil-password"),
    path("settings/second-factor/", settings_views.factor_on, name="own-factor-on"),
    path("settings/second-factor/off/", settings_views.factor_off, name="own-factor-off"),
    path("settings/recovery-codes/", settings_views.recovery_codes, name="own-recovery-codes"),
    path("settings/provider/", settings_views.connect, name="own-provider"),
    path("settings/provider/off/", settings_views.disconnect, name="own-provider-off"),
    path("settings/link/", settings_views.link, name="own-link"),
    path("people/", people_views.everyone, name="people"),
    path("people/invite/", people_views.invite, name="people-invite"),
    path("people/<int:uid>/", people_views.person, name="person"),
    path("people/<int:uid>/link/", people_views.send_link, name="person-link"),
    path("people/<int:uid>/second-factor/off/", people_views.factor_off, name="person-factor-off"),
    path("people/<int:uid>/remove/", people_views.remove, name="person-remove"),
]
