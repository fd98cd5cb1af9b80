"""A pretend service with a ledger of its own, in files. No rollback of ours changes it."""

from pathlib import Path


class Refused(Exception):
    pass


class Ledger:
    """One saga's requests, a line each. An append is atomic, so a frozen caller holds no lock."""

    def __init__(self, saga):
        self._path = Path(saga.folder, str(saga.pk))

    def note(self, what, key, *, has_effect):
        with self._path.open("a") as file:
            file.write(f"{what},{key},{has_effect:d}\n")

    def requests(self, what):
        return sum(line[0] == what for line in self._lines())

    def effects(self):
        """In order. A key that has had its effect has no second one."""
        return list({key: what for what, key, done in self._lines() if done == "1"}.values())

    def _lines(self):
        text = self._path.read_text() if self._path.exists() else ""
        return [line.split(",") for line in text.splitlines()]
