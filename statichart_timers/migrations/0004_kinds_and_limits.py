from typing import Any

from django.db import migrations, models
from django.db.models import BinaryField, Case, Q, Value, When
from django.db.models.functions import StrIndex, Substr
from django.db.models.lookups import Exact

from statichart_timers._store import STORES
from statichart_timers._store.postgresql import routines
from statichart_timers.models._fields import InstantField, NameField

HINTS = {"model_name": "timerjob"}
FIRST_SCOPES = "statichart_timers_first_scope"


def rows(apps: Any, schema_editor: Any, model: str = "TimerJob") -> Any:
    return apps.get_model("statichart_timers", model).objects.using(schema_editor.connection.alias)


def fill_new_columns(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor not in STORES:
        return  # it holds no timers, and may lack these lookups
    stored = rows(apps, schema_editor)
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
    stored = rows(apps, schema_editor)
    flags = {"function": {"function": True}, "invocation": {"function": True, "invocation": True}}
    for job in stored.filter(Q(kind__in=flags) | Q(extras__isnull=False)).iterator():
        extras = {"v": 1, **(job.extras or {}), **flags.get(job.kind, {})}
        stored.filter(pk=job.pk).update(extras=extras, payload=b"v2" + bytes(job.payload)[2:])


def note_earlier_renames(apps: Any, schema_editor: Any) -> None:
    connection, freed = schema_editor.connection, rows(apps, schema_editor, "FreedScope")
    start = Substr("key_scope", 1, StrIndex("key_scope", Value(":")))
    renamed = rows(apps, schema_editor).exclude(key_scope=None)
    starts = set(renamed.values_list(start, flat=True).distinct())
    if FIRST_SCOPES in connection.introspection.table_names():  # renamed earlier in this `migrate`
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT scope FROM {FIRST_SCOPES}")
            starts.update(f"{scope.partition(':')[0]}:" for (scope,) in cursor)
    freed.bulk_create(freed.model(start=each) for each in starts)


def install_routines(apps: Any, schema_editor: Any) -> None:
    """Now, and not only when `migrate` ends, since a host's own migration may arm timers."""
    routines.install(schema_editor.connection)


def drop_routines(apps: Any, schema_editor: Any) -> None:
    routines.uninstall(schema_editor.connection)


def table(name: str, *indexes: models.Index, **fields: Any) -> migrations.CreateModel:
    if not any(field.primary_key for field in fields.values()):
        key = models.BigAutoField(
            auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
        )
        fields = {"id": key, **fields}
    options = {"default_permissions": (), "indexes": list(indexes)}
    return migrations.CreateModel(name, list(fields.items()), options)


NEW_COLUMNS: dict[str, Any] = {
    "in_batch": models.BooleanField(db_default=False, default=False),
    "wait_until": InstantField(null=True),
    "leaves_mark": models.BooleanField(null=True),
    "losses": models.IntegerField(db_default=0, default=0),
    "progress": models.FloatField(null=True, verbose_name="progress"),
    "runner": NameField(db_default="", default="", max_length=8),
    "stored_checkpoint": models.BinaryField(null=True),
    "stored_result": models.BinaryField(null=True),
    "rank": models.SmallIntegerField(db_default=0, default=0),
}


class Migration(migrations.Migration):
    dependencies = [("statichart_timers", "0003_indexes")]

    operations = [
        table(
            "Mark",
            models.Index(fields=["scope", "send_id"], name="statichart_timers_marked"),
            scope=NameField(max_length=255),
            send_id=NameField(max_length=255),
        ),
        table(
            "FreedScope",
            models.Index(fields=["start"], name="statichart_timers_freed"),
            start=NameField(max_length=255),
        ),
        table(
            "Lease",
            claim=models.BigIntegerField(primary_key=True, serialize=False),
            owner=models.CharField(max_length=63),
            renewed_at=InstantField(),
            doubted_at=InstantField(null=True),
        ),
        table(
            "Pause",
            models.Index(
                condition=Q(unpaused_at=None), fields=["delivery"], name="statichart_timers_paused"
            ),
            delivery=NameField(max_length=255, primary_key=True, serialize=False),
            unpaused_at=InstantField(null=True),
        ),
        table(
            "Start",
            models.Index(fields=["delivery", "at"], name="statichart_timers_starts"),
            delivery=NameField(max_length=255),
            at=InstantField(),
            attempts=models.IntegerField(),
            keep_until=InstantField(),
        ),
        # It comes back under a new name, so that the workers of older releases fail on SQLite too.
        migrations.RemoveIndex("timerjob", "statichart_timers_due"),
        migrations.RemoveConstraint("timerjob", "statichart_timers_executing"),
        migrations.AddField(
            "timerjob",
            "kind",
            NameField(default="handler", max_length=16, verbose_name="kind"),
            preserve_default=False,
        ),
        *(migrations.AddField("timerjob", name, field) for name, field in NEW_COLUMNS.items()),
        migrations.RunPython(fill_new_columns, empty_new_columns, hints=HINTS),
        migrations.RunPython(note_earlier_renames, migrations.RunPython.noop, hints=HINTS),
        migrations.AddIndex(
            "timerjob",
            models.Index(
                condition=Q(state__in=("scheduled", "available", "retryable")),
                fields=["queue", "delivery", "runner", "rank", "run_at", "id"],
                name="statichart_timers_ready",
            ),
        ),
        migrations.AddConstraint(
            "timerjob",
            models.UniqueConstraint(
                Substr("scope", 1),
                Case(
                    When(runner="", then=Value("")),
                    default="send_id",
                    output_field=models.CharField(),
                ),
                condition=Q(state="executing"),
                name="statichart_timers_executing",
            ),
        ),
        migrations.RunPython(install_routines, drop_routines, hints=HINTS),
    ]
