from typing import Any

from django.db import migrations, models
from django.db.models import Value
from django.db.models.functions import StrIndex, Substr

from statichart_timers.models._fields import NameField

WAITING = "statichart_timers_first_scope"


def note_earlier_renames(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    timers, freed = (
        apps.get_model("statichart_timers", name).objects.using(connection.alias)
        for name in ("TimerJob", "FreedScope")
    )
    start = Substr("key_scope", 1, StrIndex("key_scope", Value(":")))
    starts = set(timers.exclude(key_scope=None).values_list(start, flat=True).distinct())
    if WAITING in connection.introspection.table_names():  # renamed earlier in this `migrate`
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT scope FROM {WAITING}")
            starts.update(f"{scope.partition(':')[0]}:" for (scope,) in cursor)
    freed.bulk_create(freed.model(start=each) for each in starts)


def key() -> tuple[str, Any]:
    return "id", models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    dependencies = [("statichart_timers", "0004_kinds")]

    operations = [
        migrations.AddField(
            model_name="timerjob", name="leaves_mark", field=models.BooleanField(null=True)
        ),
        migrations.CreateModel(
            name="Mark",
            fields=[
                key(),
                ("scope", NameField(max_length=255)),
                ("send_id", NameField(max_length=255)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["scope", "send_id"], name="statichart_timers_marked")
                ],
            },
        ),
        migrations.CreateModel(
            name="FreedScope",
            fields=[key(), ("start", NameField(max_length=255))],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["start"], name="statichart_timers_freed")],
            },
        ),
        migrations.RunPython(
            note_earlier_renames, migrations.RunPython.noop, hints={"model_name": "timerjob"}
        ),
    ]
