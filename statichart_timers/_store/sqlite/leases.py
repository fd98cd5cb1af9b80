"""Leases on SQLite: a file for each process, beside the database, with the claims that it holds.

A row would not do, since a slow delivery would keep the write lock from whoever has to renew it.
"""

import glob
import json
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from ..base import CANCELLED_LATE, Claim
from .rows import JOBS, WritesRows, as_text

_LASTS = 8.0  # seconds


class Leases(WritesRows):
    def renew(self, owner: str, claims: list[Claim]) -> dict[int, str]:
        if path := self._path():
            file = Path(f"{path}-lease-{owner.split()[-1]}")
            if not claims:
                file.unlink(missing_ok=True)
                return {}
            (new := Path(f"{path}-renewing-{owner.split()[-1]}")).write_text(
                json.dumps([time.monotonic(), *(claim.token for claim in claims)])
            )
            new.replace(file)
        found = self.query(
            f"SELECT id, claim, id IN ({CANCELLED_LATE}) FROM {JOBS} "
            "WHERE id IN (SELECT value FROM json_each(%s))",
            [json.dumps([claim.job_id for claim in claims])],
        )
        is_cancelled = {(job_id, token): cancelled for job_id, token, cancelled in found}
        return {
            claim.job_id: "cancelled" if claim[:2] in is_cancelled else "lost"
            for claim in claims
            if is_cancelled.get(claim[:2], True)
        }

    def expired_leases(self) -> list[int]:
        if not (path := self._path()):
            return []  # no other process can have a database that is in memory
        held = self.query(
            f"SELECT claim FROM {JOBS} WHERE state = 'executing' AND runner <> '' "
            "AND attempted_at < %s",
            [as_text(self.now() - timedelta(seconds=_LASTS))],
        )
        renewed = set()
        for file in map(Path, glob.glob(f"{glob.escape(path)}-lease-*")):
            with suppress(FileNotFoundError):  # its owner has just finished
                written_at, *claims = json.loads(file.read_text() or "[0]")  # after a power cut
                # The wall clock can be set, and the other is not shared with a virtual machine.
                ages = time.time() - file.stat().st_mtime, time.monotonic() - written_at
                if min(map(abs, ages)) < _LASTS:
                    renewed.update(claims)
                else:
                    file.unlink()
        return list({token for (token,) in held} - renewed)
