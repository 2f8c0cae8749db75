from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("care", "0002_model_names"),
    ]

    operations = [
        migrations.CreateModel(
            name="Preference",
            fields=[
                ("login", models.TextField(primary_key=True, serialize=False)),
                ("topics", models.JSONField(help_text="Whether they want it, by topic.")),
            ],
        ),
        migrations.AlterField(
            model_name="notification",
            name="to",
            field=models.CharField(
                default="", help_text="An address, or the id of a project's webhook.", max_length=254
            ),
        ),
        migrations.CreateModel(
            name="Dismissal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("project", models.CharField(max_length=50)),
                ("login", models.TextField()),
                ("key", models.CharField(max_length=32)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("project", "login", "key"), name="one_dismissal")],
            },
        ),
    ]
