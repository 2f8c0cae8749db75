"""What pages show of runs. A pattern's page reaches this by name, since `patterns` may not import `runs`."""

from django import template

from runs import badges, history, schedules
from runs.models import Run, headline

register = template.Library()
register.simple_tag(badges.url, name="badge_url")
register.filter("due_at", schedules.due_at)
register.filter("prompt_for", Run.prompt_for)
register.filter("note_for", Run.note_for)
register.filter("source_for", Run.source_for)
register.filter("headline", headline)
register.filter("usual_seconds", history.usual_seconds)
