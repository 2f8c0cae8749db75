"""What a pattern's page shows of runs. It reaches this by name, since `patterns` may not import `runs`."""

from django import template

from .. import badges

register = template.Library()
register.simple_tag(badges.url, name="badge_url")
