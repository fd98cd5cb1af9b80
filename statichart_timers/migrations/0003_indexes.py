import django.db.models.functions.text
from django.db import migrations, models

from statichart_timers._store.schema_changes import AddIndexConcurrently


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("statichart_timers", "0002_follow_ups")]

    operations = [
        AddIndexConcurrently(
            model_name="latecancel",
            index=models.Index(fields=["chain_id"], name="statichart_timers_late_chain"),
        ),
        AddIndexConcurrently(
            model_name="timerjob",
            index=models.Index(
                django.db.models.functions.text.Substr("scope", 1),
                models.F("send_id"),
                models.F("id"),
                condition=models.Q(("finished_at__isnull", False)),
                name="statichart_timers_used",
            ),
        ),
        AddIndexConcurrently(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("chain_id__isnull", False)),
                fields=["chain_id"],
                name="statichart_timers_chain",
            ),
        ),
        AddIndexConcurrently(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("dismissed_at__isnull", False)),
                fields=["dismissed_at"],
                name="statichart_timers_dismissed",
            ),
        ),
    ]
