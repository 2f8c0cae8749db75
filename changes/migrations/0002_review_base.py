from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("changes", "0001_changes"),
    ]

    operations = [
        migrations.AddField(
            model_name="review",
            name="base",
            field=models.CharField(
                db_default="", default="", help_text="Where it left its target, if known.", max_length=64
            ),
        ),
    ]
