from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("statichart_timers", "0006_long_functions_and_limits"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="timerjob",
            name="statichart_timers_ready",
        ),
        migrations.AddField(
            model_name="timerjob",
            name="rank",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("state__in", ("scheduled", "available", "retryable"))),
                fields=["queue", "delivery", "runner", "rank", "run_at", "id"],
                name="statichart_timers_ready",
            ),
        ),
    ]
