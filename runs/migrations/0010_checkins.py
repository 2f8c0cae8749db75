import re
from itertools import islice
from typing import Any

from django.db import migrations, models
from django.db.models.functions import Coalesce, Left

PLAIN = {"pattern", "checkout", "asker", "cause", "manual", "scheduled", "retry", "tag"}


def fill(apps: Any, editor: Any) -> None:
    runs, checkins = (
        apps.get_model(*name).objects.using(editor.connection.alias)
        for name in (("runs", "Run"), ("mirror", "Checkin"))
    )
    keys = iter(list(runs.values_list("pk", flat=True)))
    while some := list(islice(keys, 500)):
        rows = []
        for run in runs.filter(pk__in=some).defer("plan", "ended"):
            started, asked = run.started or {}, run.request.get("checkout")
            is_hash = isinstance(asked, str) and re.fullmatch(r"[0-9a-f]{40}(?:[0-9a-f]{24})?", asked)
            checkin = started.get("checkin") or (asked if is_hash else "")
            is_plain = run.pattern and run.request.keys() <= PLAIN and not (run.person or started.get("user"))
            was_tried = started or (checkin and run.role == "own" and run.sent_by == "ocx")
            rows.append((checkin, bool(is_plain and was_tried and run.outcome not in ("", "stopped")), run.pk))
        with editor.connection.cursor() as cursor:
            cursor.executemany('UPDATE runs_run SET checkin = %s, is_verdict = %s WHERE "key" = %s', rows)
    row = checkins.filter(artifact__project=models.OuterRef("project"), artifact__hash=models.OuterRef("checkin"))
    runs.exclude(checkin="").update(
        checkin_branch=Coalesce(row.values(cut=Left("branch", 300)), models.Value(""), output_field=models.TextField()),
        checkin_position=Coalesce(row.values("artifact__position"), 0),
    )


class Migration(migrations.Migration):
    dependencies = [
        ("mirror", "0009_model_names"),
        ("runs", "0009_tokens"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="checkin",
            field=models.CharField(
                db_default="",
                default="",
                help_text="That of its `started`, or one that it asked for by hash.",
                max_length=64,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="checkin_branch",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="checkin_position",
            field=models.BigIntegerField(db_default=0, default=0, help_text="Orders a branch's check-ins."),
        ),
        migrations.AddField(
            model_name="run",
            name="is_verdict",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="It was a plain check, so its outcome is that of its check-in.",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["checkin", "position"], name="runs_of_checkin"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["project", "checkin_branch", "position"], name="runs_of_branch"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("is_verdict", True)),
                fields=["project", "pattern", "checkin_branch", "checkin_position", "position"],
                name="runs_verdicts",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["project", "outcome", "ended_at"],
                name="runs_ended",
            ),
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
