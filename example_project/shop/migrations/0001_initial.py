from django.db import migrations, models

import statichart_timers.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("item", models.CharField(max_length=100)),
                ("status", models.CharField(default="unpaid", max_length=20)),
            ],
            bases=(statichart_timers.models.TimerHost, models.Model),
        ),
    ]
