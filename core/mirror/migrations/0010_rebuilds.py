from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mirror", "0009_model_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="project",
            name="generation",
            field=models.BigIntegerField(db_default=0, default=0, help_text="How often it has become ready."),
        ),
        migrations.AddField(
            model_name="project",
            name="has_old_rows",
            field=models.BooleanField(db_default=False, default=False, help_text="A rebuild is yet to delete them."),
        ),
        migrations.AddField(
            model_name="project",
            name="held_up",
            field=models.BooleanField(db_default=False, default=False, help_text="Another program has its write lock."),
        ),
        migrations.AlterField(
            model_name="project",
            name="ready",
            field=models.BooleanField(default=False, help_text="The first sync, or the last rebuild, is over."),
        ),
    ]
