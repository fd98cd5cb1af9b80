import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("statichart_timers", "0002_follow_ups")]

    operations = [
        migrations.AddIndex(
            model_name="latecancel",
            index=models.Index(fields=["chain_id"], name="statichart_timers_late_chain"),
        ),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                django.db.models.functions.text.Substr("scope", 1),
                models.F("send_id"),
                models.F("id"),
                condition=models.Q(("finished_at__isnull", False)),
                name="statichart_timers_used",
            ),
        ),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("chain_id__isnull", False)),
                fields=["chain_id"],
                name="statichart_timers_chain",
            ),
        ),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("dismissed_at__isnull", False)),
                fields=["dismissed_at"],
                name="statichart_timers_dismissed",
            ),
        ),
    ]
