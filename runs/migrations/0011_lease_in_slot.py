from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0010_checkins"),
    ]

    operations = [
        migrations.AddField(
            model_name="lease",
            name="in_slot",
            field=models.BooleanField(db_default=True, default=True, help_text="False while only its result waits."),
        ),
    ]
