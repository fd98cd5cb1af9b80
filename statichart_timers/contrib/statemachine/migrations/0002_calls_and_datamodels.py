"""Adds calls and outcomes, and labels the datamodels of inline children.

A child's `<content>` is stored with its row, where no edit of the file can reach it.

Up to release 1.1.0 it ran as Python, whatever its `datamodel` said. So that is what it now says.
"""

import re
from typing import Any

from django.db import migrations, models, router


def say_python(apps: Any, schema_editor: Any) -> None:
    model = apps.get_model("statichart_timers_charts", "ChildChart")
    database = schema_editor.connection.alias
    if not router.allow_migrate_model(database, model):
        return
    rows = model._base_manager.using(database).filter(chart_source__contains="datamodel")
    for source in list(rows.values_list("chart_source", flat=True).distinct()):
        labelled = re.sub(
            r"""(<[^<>]*scxml\b[^<>]*\sdatamodel\s*=\s*["'])[^"']*""", r"\1python", source
        )
        rows.filter(chart_source=source).update(chart_source=labelled)


class Migration(migrations.Migration):
    dependencies = [("statichart_timers_charts", "0001_initial")]
    operations = [
        migrations.CreateModel(
            name="StoredCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.CharField(max_length=255)),
                ("visit", models.CharField(max_length=16)),
                ("number", models.IntegerField()),
                ("remaining", models.IntegerField(default=0)),
                ("child", models.CharField(default="", max_length=255)),
                ("undo", models.CharField(default="", max_length=255)),
                ("turn", models.BigIntegerField(default=0)),
                ("data", models.BinaryField(null=True)),
                ("result", models.BinaryField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["scope"], name="statichart_call_scope"),
                    models.Index(
                        condition=models.Q(("undo", ""), _negated=True),
                        fields=["scope", "turn", "id"],
                        name="statichart_call_undo",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("visit", "number"), name="statichart_call_once")
                ],
            },
        ),
        migrations.AddField(
            "storedstep", "error_type", models.TextField(db_default="", default="")
        ),
        migrations.RunPython(say_python, migrations.RunPython.noop, elidable=True),
    ]
