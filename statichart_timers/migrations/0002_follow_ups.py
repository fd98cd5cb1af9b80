from django.db import migrations, models

import statichart_timers.models._fields
from statichart_timers._store.schema_changes import InstallRoutines, lock_tables


class Migration(migrations.Migration):
    """Every new column is nullable and has no default, so no table is rewritten."""

    dependencies = [("statichart_timers", "0001_initial")]

    operations = [
        migrations.RunPython(
            lock_tables, migrations.RunPython.noop, hints={"model_name": "timerjob"}
        ),
        migrations.AddField(
            model_name="latecancel",
            name="chain_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="chain_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="dismissed_at",
            field=statichart_timers.models._fields.InstantField(
                null=True, verbose_name="dismissed at"
            ),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="extras",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="key_scope",
            field=statichart_timers.models._fields.NameField(max_length=255, null=True),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="resumed_at",
            field=statichart_timers.models._fields.InstantField(
                null=True, verbose_name="resumed at"
            ),
        ),
        InstallRoutines("0002_follow_ups"),
    ]
