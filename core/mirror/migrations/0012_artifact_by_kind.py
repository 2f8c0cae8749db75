from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mirror", "0011_paused_projects"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="artifact",
            index=models.Index(fields=["project", "kind", "id"], name="artifact_by_kind"),
        ),
    ]
