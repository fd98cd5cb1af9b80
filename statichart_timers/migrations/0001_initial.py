import django.db.models.functions.text
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import statichart_timers.models._fields


def skip_unsupported(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    # On MySQL, Django queues `None` for each constraint that it cannot build, and fails on it.
    schema_editor.deferred_sql[:] = filter(None, schema_editor.deferred_sql)


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="LateCancel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="TimerJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "scope",
                    statichart_timers.models._fields.NameField(
                        max_length=255, verbose_name="scope"
                    ),
                ),
                ("ordinal", models.BigIntegerField(verbose_name="ordinal")),
                (
                    "send_id",
                    statichart_timers.models._fields.NameField(
                        max_length=255, verbose_name="send id"
                    ),
                ),
                (
                    "event",
                    statichart_timers.models._fields.NameField(
                        max_length=255, verbose_name="event"
                    ),
                ),
                (
                    "queue",
                    statichart_timers.models._fields.NameField(
                        max_length=255, verbose_name="queue"
                    ),
                ),
                (
                    "delivery",
                    statichart_timers.models._fields.NameField(
                        max_length=255, verbose_name="delivery"
                    ),
                ),
                ("timeout", models.FloatField(null=True, verbose_name="timeout")),
                (
                    "state",
                    statichart_timers.models._fields.NameField(
                        choices=[
                            ("scheduled", "scheduled"),
                            ("available", "available"),
                            ("retryable", "retryable"),
                            ("suspended", "suspended"),
                            ("executing", "executing"),
                            ("delivered", "delivered"),
                            ("discarded", "discarded"),
                            ("cancelled", "cancelled"),
                            ("failed", "failed"),
                        ],
                        db_default="scheduled",
                        default="scheduled",
                        max_length=16,
                        verbose_name="state",
                    ),
                ),
                ("attempts", models.IntegerField(db_default=0, default=0, verbose_name="attempts")),
                (
                    "discard_status",
                    models.CharField(
                        db_default="", default="", max_length=255, verbose_name="discard status"
                    ),
                ),
                (
                    "last_error",
                    models.TextField(db_default="", default="", verbose_name="last error"),
                ),
                (
                    "created_at",
                    statichart_timers.models._fields.InstantField(verbose_name="created at"),
                ),
                ("due_at", statichart_timers.models._fields.InstantField(verbose_name="due at")),
                (
                    "run_at",
                    statichart_timers.models._fields.InstantField(verbose_name="next try at"),
                ),
                (
                    "attempted_at",
                    statichart_timers.models._fields.InstantField(
                        null=True, verbose_name="last tried at"
                    ),
                ),
                (
                    "suspended_at",
                    statichart_timers.models._fields.InstantField(
                        null=True, verbose_name="suspended at"
                    ),
                ),
                (
                    "finished_at",
                    statichart_timers.models._fields.InstantField(
                        null=True, verbose_name="finished at"
                    ),
                ),
                ("delay_ms", models.BigIntegerField()),
                ("id_from_author", models.BooleanField()),
                ("payload", models.BinaryField()),
                ("claim", models.BigIntegerField(null=True)),
                ("superseded", models.BooleanField(db_default=False, default=False)),
            ],
            options={
                "verbose_name": "timer",
                "verbose_name_plural": "timers",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("state__in", ("scheduled", "available", "retryable"))),
                        fields=["queue", "run_at", "id"],
                        name="statichart_timers_due",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("state__in", ("scheduled", "available", "retryable", "suspended"))
                        ),
                        fields=["scope", "queue", "run_at", "id"],
                        name="statichart_timers_pending",
                    ),
                    models.Index(
                        django.db.models.functions.text.Substr("scope", 1),
                        models.F("send_id"),
                        condition=models.Q(
                            ("finished_at", None),
                            models.Q(("state", "failed"), ("superseded", False)),
                            _connector="OR",
                        ),
                        name="statichart_timers_cancellable",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("state__in", ("delivered", "discarded", "cancelled", "failed"))
                        ),
                        fields=["state", "finished_at"],
                        name="statichart_timers_finished",
                    ),
                    models.Index(
                        condition=models.Q(("state__in", ("available", "retryable", "suspended"))),
                        fields=["state", "attempted_at"],
                        name="statichart_timers_sidelined",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("scope", "ordinal"), name="statichart_timers_dedup"
                    ),
                    models.UniqueConstraint(
                        django.db.models.functions.text.Substr("scope", 1),
                        condition=models.Q(("state", "executing")),
                        name="statichart_timers_executing",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("attempted_at", None),
                            ("finished_at", None),
                            ("ordinal__gt", 9007199254740992),
                        ),
                        fields=("scope", "send_id"),
                        name="statichart_timers_armed",
                    ),
                ],
            },
        ),
        migrations.RunPython(
            skip_unsupported, migrations.RunPython.noop, hints={"model_name": "timerjob"}
        ),
    ]
