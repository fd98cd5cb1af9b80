import django.db.models.deletion
from django.db import migrations, models

import statichart_timers.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Purchase",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "chart_states",
                    models.TextField(default="", editable=False, verbose_name="active states"),
                ),
                (
                    "chart_status",
                    models.TextField(default="", editable=False, verbose_name="machine status"),
                ),
                (
                    "chart_data",
                    models.TextField(default="", editable=False, verbose_name="machine data"),
                ),
                ("item", models.CharField(max_length=100)),
                ("cents", models.PositiveIntegerField()),
                ("card", models.CharField(max_length=40)),
                ("address", models.CharField(blank=True, max_length=200)),
            ],
            options={
                "abstract": False,
            },
            bases=(statichart_timers.models.TimerHost, models.Model),
        ),
        migrations.CreateModel(
            name="Payment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("cents", models.IntegerField()),
                (
                    "purchase",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="payments",
                        to="fulfilment.purchase",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Shipment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "chart_states",
                    models.TextField(default="", editable=False, verbose_name="active states"),
                ),
                (
                    "chart_status",
                    models.TextField(default="", editable=False, verbose_name="machine status"),
                ),
                (
                    "chart_data",
                    models.TextField(default="", editable=False, verbose_name="machine data"),
                ),
                ("tracking_number", models.CharField(blank=True, max_length=40)),
                (
                    "purchase",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="shipments",
                        to="fulfilment.purchase",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
            bases=(statichart_timers.models.TimerHost, models.Model),
        ),
    ]
