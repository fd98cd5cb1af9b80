"""What `reencrypt` does to the variables of machines, and to what is kept of their calls."""

from typing import Any

from django.db import connections, router, transaction

from statichart_timers import CorruptPayload

from ..._internals import config, envelope, in_chunks, logger, tenancy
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


def reencrypt_calls(model: Any, database: str, newest: bytes) -> None:
    for prefix in tenancy.current.prefixes(model):
        with tenancy.current.entered(prefix, database):
            if model._meta.db_table in connections[database].introspection.table_names():
                for column in "data", "result":
                    _repack(model.objects.using(database).exclude(**{column: None}), column)


def _repack(calls: Any, column: str) -> None:
    codec = config().codec
    for chunk in in_chunks(calls.values_list("pk", column, named=True)):
        for pk, packed in chunk:
            try:
                afresh = envelope.pack(*envelope.unpack(bytes(packed), codec), codec)
                calls.filter(pk=pk).update(**{column: afresh})
            except CorruptPayload as error:
                logger.error("The %s of call %d was left as it is. %s", column, pk, error)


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
