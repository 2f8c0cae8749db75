from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0012_run_queue"),
    ]

    operations = [
        migrations.CreateModel(
            name="FetchFailure",
            fields=[
                (
                    "run",
                    models.CharField(help_text="That run's key.", max_length=120, primary_key=True, serialize=False),
                ),
                ("count", models.SmallIntegerField(default=0)),
                ("cause", models.TextField(help_text="The last one.")),
                ("at", models.DateTimeField(auto_now=True)),
            ],
        ),
    ]
