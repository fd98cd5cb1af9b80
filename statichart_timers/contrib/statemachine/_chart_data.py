"""The text of the `chart_data` column. This is a stored format: see docs/reference/charts.md."""

from typing import Any

from statichart_timers import InvalidTimer

from .._internals import tagged_json
from ._errors import ChartError
from ._plain import Rebuilder

_HEADER = "v2:"
_READABLE = ("v1:", _HEADER)  # version 1 is the same, but never has "family"


def read_data(scope: str, text: str) -> dict[str, Any]:
    if not text.startswith(_READABLE):
        raise ChartError(
            f"The chart_data of {scope!r} starts with {text[:8]!r}, and this release reads only "
            f"{' and '.join(map(repr, _READABLE))}. If that is a later format version, upgrade "
            "statichart_timers here."
        )
    try:
        [data] = tagged_json.loads(text[len(_HEADER) :].encode())
        keys = ["progress", "history", "variables", "deleted"]
        if "family" in data:
            keys.append("family")
        return {key: data[key] for key in keys}
    except (ValueError, LookupError, TypeError) as error:
        raise ChartError(f"The chart_data of {scope!r} is damaged: {error!r}.") from error


def read_datamodel(scope: str, text: str) -> dict[str, Any]:
    rebuild = Rebuilder(None, None, None)
    variables = read_data(scope, text)["variables"]["model"]
    return {name: rebuild(value) for name, value in variables.items()}


def write_data(scope: str, data: dict[str, Any]) -> str:
    try:
        encoded = tagged_json.dumps(chart_data=data)
    except InvalidTimer as error:
        raise ChartError(
            f"{scope!r} cannot be stored: {_culprit(data['variables']) or error} What is no "
            "part of the machine's memory can be a class attribute or a property."
        ) from None
    # No database takes a lone surrogate, and JSON reads its escape.
    text = encoded.decode("utf-8", "surrogatepass").encode("utf-8", "backslashreplace")
    return _HEADER + text.decode()


def _culprit(variables: dict[str, dict[str, Any]]) -> InvalidTimer | None:
    for kind, values in variables.items():
        for name, value in values.items():
            try:
                tagged_json.dumps(**{f"the variable {name!r} of its {kind}": [[[value]]]})
            except InvalidTimer as error:
                return error
    return None
