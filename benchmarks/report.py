"""Rounds, tables and targets. They are printed and saved as each section ends."""

import json
import time
import traceback
from collections import defaultdict
from statistics import median


class NotMeasuredError(Exception):
    pass


class Report:
    def __init__(self, path, rounds, without=()):
        self.rounds, self._path, self._without = rounds, path, without
        self.sections = json.loads(path.read_text()) if path.exists() else {}

    @property
    def tables(self):
        """Each round's figure, by title, row and column."""
        return {k: v for section in self.sections.values() for k, v in section["tables"].items()}

    def run(self, name, section, machine):
        began = time.monotonic()
        self._section = {"machine": machine, "tables": {}, "targets": [], "errors": []}
        self.sections[name] = self._section
        try:
            section(self)
        except Exception:
            self._note_error(name)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(self.sections, indent=1))
        print(f"({name} took {time.monotonic() - began:.0f} s)", flush=True)

    def wants(self, row):
        return not any(text in row for text in self._without)

    def compare(self, title, measure, contenders, rounds=None):
        """A row for each contender. They take turns, since a machine's speed drifts."""
        rows = {each.name: defaultdict(list) for each in contenders if self.wants(each.name)}
        for number in range(rounds or self.rounds):
            for each in contenders[:: -1 if number % 2 else 1]:
                if each.name not in rows:
                    continue
                try:
                    for column, figure in measure(each).items():
                        rows[each.name][column].append(figure)
                except Exception:
                    self._note_error(f"{title}: {each.name}")
                    del rows[each.name]
        return self.table(title, rows)

    def table(self, title, rows):
        """Returns a function from a row and a column to their median."""
        self._section["tables"][title] = rows
        _show_table(title, rows)

        def figure(row, column="/s"):
            if row not in rows:
                raise NotMeasuredError(row)
            return median(rows[row][column])

        return figure

    def target(self, what, figure, *, at_least=None, at_most=None):
        """`figure` is a function, since a row that it needs may have been left out."""
        bound = f"at most {at_most:g}" if at_least is None else f"at least {at_least:g}"
        try:
            value = figure()
        except NotMeasuredError:
            verdict, value = "not measured", None
        else:
            is_met = value <= at_most if at_least is None else value >= at_least
            verdict = "met" if is_met else "MISSED"
        self._section["targets"].append([verdict, what, value, bound])
        _show_target(verdict, what, value, bound)

    def sum_up(self, names):
        """Whether these sections ran with no error, and missed no target."""
        print("\nTargets")
        is_sound = True
        for name in names:
            for verdict, *target in self.sections[name]["targets"]:
                _show_target(verdict, *target)
                is_sound &= verdict != "MISSED"
            for error in self.sections[name]["errors"]:
                print(f"FAILED: {error}")
                is_sound = False
        return is_sound

    def _note_error(self, where):
        traceback.print_exc()
        self._section["errors"].append(where)


def _show_table(title, rows):
    print(f"\n{title}")
    for name, columns in rows.items():
        cells = (f"{column}: {_spread(figures)}" for column, figures in columns.items())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _show_target(verdict, what, value, bound):
    print(f"{verdict}: {what}: {'-' if value is None else _number(value)} ({bound})", flush=True)


def _spread(figures):
    middle = _number(median(figures))
    if len(figures) == 1:
        return middle
    return f"{middle} ({_number(min(figures))} to {_number(max(figures))})"


def _number(figure):
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"
