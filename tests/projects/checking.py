"""Running `timers_check`."""

import json
from io import StringIO

from django.core.management import CommandError, call_command


def check(*arguments):
    """The output, and whether it failed."""
    output = StringIO()
    try:
        call_command("timers_check", *arguments, stdout=output)
    except CommandError as error:
        return output.getvalue(), error.returncode
    return output.getvalue(), 0


def problems(*arguments):
    output, status = check("--json", *arguments)
    found = json.loads(output)["problems"]
    assert status == (1 if found else 0)
    return [tuple(each.values())[:5] for each in found]


def unchecked():
    return json.loads(check("--json")[0])["unchecked"]
