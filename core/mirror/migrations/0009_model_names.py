"""The tables keep their names, by which a rollback carries their rows over."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("mirror", "0008_broken_push")]
    operations = [
        migrations.AlterModelTable("pulse", "mirror_pulse"),
        migrations.RenameModel("Pulse", "Heartbeat"),
    ]
