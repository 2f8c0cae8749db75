from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.utils import timezone


def offer_again(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """The next sweep gives each its queue."""
    runs = apps.get_model("runs", "Run").objects.using(schema_editor.connection.alias)
    runs.filter(offered=True).update(offered=False, due=timezone.now())


class Migration(migrations.Migration):
    dependencies = [("runs", "0011_lease_in_slot")]

    operations = [
        migrations.RemoveIndex(model_name="run", name="runs_offered"),
        migrations.AddField(
            model_name="run",
            name="queue",
            field=models.CharField(
                db_default="",
                default="",
                help_text="While it is offered: one for each person and demand.",
                max_length=32,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("offered", True)), fields=["queue", "asked_at", "position"], name="runs_queued"
            ),
        ),
        migrations.AddIndex(model_name="run", index=models.Index(fields=["project", "ended_at"], name="runs_by_end")),
        migrations.RunPython(offer_again, migrations.RunPython.noop),
    ]
