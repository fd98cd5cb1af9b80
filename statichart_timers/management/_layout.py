"""Figures as a terminal shows them."""

from collections.abc import Iterator, Sequence

from .._operating.formatting import printable


def table(*rows: Sequence[object]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def timers_in_words(count: int) -> str:
    return "1 timer" if count == 1 else f"{count} timers"
