"""The tables keep their names, by which a rollback carries their rows over."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("nodes", "0004_versions")]
    operations = [
        migrations.AlterModelTable("presence", "nodes_presence"),
        migrations.RenameModel("Presence", "NodeStatus"),
        migrations.AlterModelTable("errand", "nodes_errand"),
        migrations.RenameModel("Errand", "CriticRequest"),
        migrations.AlterField(
            "nodestatus",
            "key",
            models.CharField(
                default="", help_text="The public one, to which Critics' requests are sealed.", max_length=64
            ),
        ),
    ]
