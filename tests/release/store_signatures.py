"""Adds this version's signatures to stored/. Run it with pytest, once for each release."""

import json
from importlib.metadata import version

from .signatures import describe
from .stored_rows import FOLDER


def test_store(transactional_db):
    lines = [f" {json.dumps(subject)}: {json.dumps(each)}" for subject, each in describe().items()]
    with (FOLDER / f"{version('statichart-timers')}-signatures.json").open("x") as file:
        print("{", ",\n".join(lines), "}", sep="\n", file=file)
