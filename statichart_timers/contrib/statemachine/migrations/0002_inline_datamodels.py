"""A child's `<content>` is stored with its row, where no edit of the file can reach it.

Up to release 1.1.0 it ran as Python, whatever its `datamodel` said. So that is what it now says.
"""

import re
from typing import Any

from django.db import migrations, router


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
    operations = [migrations.RunPython(say_python, migrations.RunPython.noop, elidable=True)]
