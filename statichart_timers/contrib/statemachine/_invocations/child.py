from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from django.apps import apps

from .._errors import ChartError

_Fields = Mapping[str, Any] | Callable[..., Mapping[str, Any]]


class Child:
    """For `State(invoke=...)`: a new row of a `ChartModel`, which runs while the state is active.

        shipping = State(invoke=Child("shop.Shipment", fields=lambda order: {"order": order}))

    `model` is the class or its label. `fields` are those of the new row, or a function of the
    parent's row that returns them. The child's final state is the parent's `done.invoke`.
    In an `Each`, that function gets `(row, item)`.
    """

    def __init__(self, model: type | str, *, fields: _Fields | None = None) -> None:
        if not isinstance(model, str | type):
            raise ChartError(f"Child takes a ChartModel or its label, not {model!r}.")
        if not (fields is None or callable(fields) or isinstance(fields, Mapping)):
            raise ChartError(f"fields must be a dict, or a function of the row, not {fields!r}.")
        self._model = model
        self._fields = fields or {}

    def __repr__(self) -> str:
        return f"Child({self._model if isinstance(self._model, str) else self._model.__name__!r})"

    def run(self, context: object) -> NoReturn:
        """python-statemachine knows an invoke handler by this method. Only a row can have one."""
        raise ChartError(f"{self!r} works only in the chart of a ChartModel.")

    def _model_class(self) -> Any:
        try:
            model = apps.get_model(self._model) if isinstance(self._model, str) else self._model
        except (LookupError, ValueError) as error:
            raise ChartError(f"{self!r} names no installed model: {error}") from None
        if not hasattr(model, "chart_post") or model._meta.abstract:  # type: ignore[attr-defined]
            raise ChartError(f"{self!r} must name a concrete ChartModel.")
        return model

    def _new_row(self, parent: object, *item: object) -> Any:
        fields = self._fields(parent, *item) if callable(self._fields) else self._fields
        return self._model_class()(**fields)
