from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial")]

    operations = [
        migrations.RenameField("subscription", "bill_at", "trial_ends_at"),
        migrations.AddField("subscription", "zone", models.CharField(default="UTC", max_length=60)),
    ]
