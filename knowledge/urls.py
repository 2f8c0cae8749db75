from django.urls import path

from . import search_views, views
from .imports import views as import_views
from .memory import views as memory_views

_TOP = "projects/<slug:project>/"

urlpatterns = [
    path(_TOP + "knowledge/", views.catalogue, name="catalogue"),
    path(_TOP + "search/", search_views.search, name="search"),
    path(_TOP + "sources/<slug:version>/", search_views.source, name="source"),
    path(_TOP + "new-pack/", views.define, name="pack-new"),
    path(_TOP + "edit-pack/<path:name>/", views.define, name="pack-edit"),
    path(_TOP + "upload-pack/", import_views.upload, name="pack-new-upload"),
    path(_TOP + "upload-pack/<path:name>/", import_views.upload, name="pack-upload"),
    path(_TOP + "remove-pack/<path:name>/", import_views.remove, name="pack-remove"),
    path(_TOP + "approve/<path:name>/", views.approve, name="pack-approve"),
    path(_TOP + "packs/<path:name>/", views.pack, name="pack"),
    path(_TOP + "ask/", views.ask, name="answer-ask"),
    path(_TOP + "answers/<slug:run>/", views.answer, name="answer"),
    path(_TOP + "memory/", memory_views.review, name="memory"),
    path(_TOP + "memory/decide/", memory_views.decide, name="memory-decide"),
]
