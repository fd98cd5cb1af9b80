"""A new Django project, filled from the Python examples of a page of the docs.

An example that starts with a comment such as `# settings.py` or `# shop/models.py` is appended to
that file. The others are run in order, as one script, once the project has been migrated.
The system checks must have nothing to report.
"""

import os
import re
import sys

from django.core.management import call_command

from .processes import ROOT, output_of

README = ROOT / "README.md"

# All in one process, since starting Django takes longer than any of these steps.
MIGRATE_AND_RUN = """
import django, importlib
from django.core.management import call_command

django.setup()
call_command("check", fail_level="DEBUG")
call_command("makemigrations", "shop")
importlib.invalidate_caches()
call_command("migrate", skip_checks=False)
import script
"""


def examples(page):
    """Each example's file, or None, and its code."""
    for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        file = re.match(r"# ([\w/]+\.py)\n", code)
        yield file and file[1], code
    # Other files, such as charts, name themselves on the fence: ```xml title="shop/ticket.scxml"
    yield from re.findall(
        r'^```\w+ title="(.+?)"\n(.*?)^```', page.read_text(), re.MULTILINE | re.DOTALL
    )


class Project:
    """What `startproject mysite` and `startapp shop` make, plus the README's settings."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {**os.environ, "DJANGO_SETTINGS_MODULE": "mysite.settings"}
        call_command("startproject", "mysite", folder)
        (folder / "shop").mkdir()
        call_command("startapp", "shop", folder / "shop")
        self.append("settings.py", "INSTALLED_APPS += ['shop']")
        self.append("settings.py", dict(examples(README))["settings.py"])

    def append(self, file, code):
        path = self.folder / ("mysite/settings.py" if file == "settings.py" else file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as opened:
            print(code, file=opened)

    def follow(self, page):
        for file, code in examples(page):
            if (page, file) != (README, "settings.py"):
                self.append(file or "script.py", code)
        self.append("script.py", "")
        self.run("-c", MIGRATE_AND_RUN)
        if "def test" in (self.folder / "shop/tests.py").read_text():
            self.run("-m", "pytest", "shop/tests.py")

    def run(self, *arguments):
        return output_of([sys.executable, *arguments], self.folder, self.env)
