"""What `reencrypt` does to the variables of machines."""

from typing import Any

from django.db import connections, router, transaction

from ..._internals import in_chunks, logger, tenancy
from .._errors import ChartError
from .chart_data import read_data


def reencrypt_rows(model: Any, timers_database: str, newest: bytes) -> None:
    """Encode afresh all but those whose encoded form starts with `newest`."""
    if model._meta.proxy or model._meta.get_field("chart_data").model is not model:
        return  # another model has its table
    for database in {timers_database, router.db_for_write(model)}:
        for prefix in tenancy.current.prefixes(model):
            with tenancy.current.entered(prefix, database):
                if model._meta.db_table in connections[database].introspection.table_names():
                    _reencrypt(model._base_manager.using(database), newest)


def _reencrypt(rows: Any, newest: bytes) -> None:
    for chunk in in_chunks(rows.values_list("pk", "chart_data", named=True)):
        for pk, data in chunk:
            name, row = f"{rows.model._meta.label_lower}:{pk}", rows.filter(pk=pk)
            try:
                stored = read_data(name, data)
                if stored.encoded.startswith(newest) or not any(stored.variables.values()):
                    continue
                # A step that leaves the variables alone would write their old form back.
                with transaction.atomic(rows.db):
                    for locked in row.select_for_update().values_list("chart_data", flat=True):
                        stored = read_data(name, locked)
                        stored.encode_afresh()
                        row.update(chart_data=stored.columns().chart_data)
            except ChartError as error:
                logger.error("The variables of a machine were left as they are. %s", error)
