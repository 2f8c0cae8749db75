from django.contrib import admin

from core.admin.pages import PageSection

from .forms import TaskForm
from .models import Task


@admin.register(Task)
class TaskSection(PageSection):
    page_form = TaskForm
    list_display = ("name", "project", "active")
