"""The tables keep their names, by which a rollback carries their rows over."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("care", "0001_machines")]
    operations = [
        migrations.AlterModelTable("notice", "care_notice"),
        migrations.RenameModel("Notice", "Notification"),
    ]
