from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def first_line(text: str, most: int) -> str:
    line = text.strip().partition("\n")[0].strip()
    return line if len(line) <= most else line[: most - 1] + "…"


def fill(apps: Any, editor: Any) -> None:
    alias = editor.connection.alias
    releases, checkins = (
        apps.get_model(*name).objects.using(alias) for name in (("releases", "Release"), ("mirror", "Checkin"))
    )
    for project, name in set(releases.values_list("project", "checkin")):
        found = checkins.filter(artifact__project=project, artifact__hash=name)
        for each in found.select_related("artifact"):
            sender, claimed = each.artifact.sender, first_line(each.artifact.claimed_user, 60)
            releases.filter(project=project, checkin=name).update(
                branch=each.branch,
                message=first_line(each.comment, 100),
                author=sender if claimed == sender else f"{claimed} via {sender or 'a visitor'}",
                checkin_position=each.artifact.position,
            )


class Migration(migrations.Migration):
    dependencies = [
        ("mirror", "0009_model_names"),
        ("releases", "0002_app_since"),
    ]

    operations = [
        migrations.AddField(
            model_name="release",
            name="branch",
            field=models.TextField(db_default="", default="", help_text="Its check-in's, unless that was shunned."),
        ),
        migrations.AddField(
            model_name="release",
            name="message",
            field=models.TextField(db_default="", default="", help_text="How its check-in's comment begins."),
        ),
        migrations.AddField(
            model_name="release",
            name="author",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="release",
            name="checkin_position",
            field=models.BigIntegerField(
                db_default=0, default=0, help_text="Orders a branch's check-ins. A date could lie in the future."
            ),
        ),
        migrations.CreateModel(
            name="Execution",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hash", models.CharField(max_length=64)),
                ("position", models.BigIntegerField()),
                ("app", models.TextField()),
                ("release", models.CharField(max_length=64)),
                ("command", models.TextField()),
                ("person", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="mirror.project"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rejection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hash", models.CharField(max_length=64)),
                ("position", models.BigIntegerField()),
                ("app", models.TextField()),
                ("release", models.CharField(db_index=True, max_length=64)),
                ("request", models.CharField(max_length=64)),
                ("person", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="mirror.project"
                    ),
                ),
            ],
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
