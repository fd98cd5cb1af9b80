import django_fsm
from django.db import migrations, models

import example_project.billing.models
import statichart_timers.contrib.fsm


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Subscription",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("email", models.EmailField(max_length=254)),
                ("card", models.CharField(max_length=40)),
                ("state", django_fsm.FSMField(default="trial", max_length=50)),
                (
                    "bill_at",
                    models.DateTimeField(default=example_project.billing.models.end_of_trial),
                ),
            ],
            bases=(statichart_timers.contrib.fsm.TimedFSM, models.Model),
        ),
    ]
