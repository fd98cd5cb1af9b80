from django.db import migrations, models

import statichart_timers.models._fields


class Migration(migrations.Migration):
    dependencies = [("statichart_timers", "0001_initial")]

    operations = [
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
    ]
