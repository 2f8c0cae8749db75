from typing import Any

from django.db import migrations, models


def fill(apps: Any, editor: Any) -> None:
    alias = editor.connection.alias
    rows, versions = (
        apps.get_model(*name).objects.using(alias) for name in (("releases", "App"), ("mirror", "WikiVersion"))
    )
    for app in rows.all():
        if (app.last_good or {}).get("serve") != "ocx":
            written = versions.filter(project=app.project_id, key=f"app/{app.name}", trusted=True)
            emptied = [at for at, text in written.values_list("artifact__position", "text") if not text.strip()]
            rows.filter(pk=app.pk).update(since=max(emptied, default=0))


class Migration(migrations.Migration):
    dependencies = [("releases", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="app",
            name="since",
            field=models.BigIntegerField(
                db_default=0,
                default=0,
                help_text="Where its page was last emptied. What came before was another app's.",
            ),
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
