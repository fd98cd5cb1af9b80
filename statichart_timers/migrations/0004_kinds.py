from typing import Any

from django.db import migrations, models
from django.db.models import BinaryField, Q
from django.db.models.functions import Substr
from django.db.models.lookups import Exact

import statichart_timers.models._fields
from statichart_timers._store.postgresql import routines

HINTS = {"model_name": "timerjob"}


def timers(apps: Any, schema_editor: Any) -> Any:
    return apps.get_model("statichart_timers", "TimerJob").objects.using(
        schema_editor.connection.alias
    )


def fill_new_columns(apps: Any, schema_editor: Any) -> None:
    stored = timers(apps, schema_editor)
    with_extras = stored.filter(extras__isnull=False)
    # Release 1.1.0 gave each timer that has extras a `v2` payload. Beside any other they are left
    # over, from when 1.0.0 armed an ordinary timer in that row's place.
    is_version_1 = Exact(Substr("payload", 1, 3, output_field=BinaryField()), b"v1 ")
    with_extras.filter(is_version_1).update(extras=None, chain_id=None)
    is_invocation = Q(extras__has_key="invocation")
    with_extras.filter(is_invocation).update(kind="invocation")
    with_extras.filter(~is_invocation, extras__has_key="function").update(kind="function")
    stored.filter(send_id__regex=r"^_post\.[0-9a-f]{32}$").update(kind="message")
    stored.filter(state="executing", claim__lt=0).update(in_batch=True)


def empty_new_columns(apps: Any, schema_editor: Any) -> None:
    stored = timers(apps, schema_editor)
    flags = {"function": {"function": True}, "invocation": {"function": True, "invocation": True}}
    for job in stored.filter(Q(kind__in=flags) | Q(extras__isnull=False)).iterator():
        extras = {"v": 1, **(job.extras or {}), **flags.get(job.kind, {})}
        stored.filter(pk=job.pk).update(extras=extras, payload=b"v2" + bytes(job.payload)[2:])


def install_routines(apps: Any, schema_editor: Any) -> None:
    """Now, and not only when `migrate` ends, since a host's own migration may arm timers."""
    routines.install(schema_editor.connection)


def drop_routines(apps: Any, schema_editor: Any) -> None:
    routines.uninstall(schema_editor.connection)


class Migration(migrations.Migration):
    dependencies = [("statichart_timers", "0003_indexes")]

    operations = [
        # Under a new name, so that the workers of older releases fail on SQLite too.
        migrations.RemoveIndex(model_name="timerjob", name="statichart_timers_due"),
        migrations.AddField(
            model_name="timerjob",
            name="kind",
            field=statichart_timers.models._fields.NameField(
                default="handler", max_length=16, verbose_name="kind"
            ),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="timerjob",
            name="in_batch",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="wait_until",
            field=statichart_timers.models._fields.InstantField(null=True),
        ),
        migrations.RunPython(fill_new_columns, empty_new_columns, hints=HINTS),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("state__in", ("scheduled", "available", "retryable"))),
                fields=["queue", "delivery", "run_at", "id"],
                name="statichart_timers_ready",
            ),
        ),
        migrations.RunPython(install_routines, drop_routines, hints=HINTS),
    ]
