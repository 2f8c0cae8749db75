from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mirror", "0010_rebuilds"),
    ]

    operations = [
        migrations.AddField(
            model_name="project",
            name="paused_until",
            field=models.DateTimeField(help_text="One of its runs could not start, so none is offered.", null=True),
        ),
        migrations.AddField(
            model_name="project",
            name="start_fault",
            field=models.TextField(
                db_default="", default="", help_text="Why Fossil refused that `started`, if it did."
            ),
        ),
    ]
