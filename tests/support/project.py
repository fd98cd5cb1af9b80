"""A new Django project, filled from the Python examples of a page of the docs.

An example that starts with a comment such as `# settings.py` or `# shop/models.py` is appended to
that file. The others are run in order, as one script, once the project has been migrated.
"""

import os
import re
import sys

from .processes import ROOT, output_of

README = ROOT / "README.md"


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
        self.env = {**os.environ, "DJANGO_SETTINGS_MODULE": ""}
        self.run("-m", "django", "startproject", "mysite", ".")
        self.env["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
        self.manage("startapp", "shop")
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
        self.manage("makemigrations", "shop")
        self.manage("migrate")
        if (self.folder / "script.py").exists():
            self.run("-c", "import django; django.setup(); import script")
        if "def test" in (self.folder / "shop/tests.py").read_text():
            self.run("-m", "pytest", "shop/tests.py")

    def manage(self, *arguments):
        return self.run("manage.py", *arguments)

    def run(self, *arguments):
        return output_of([sys.executable, *arguments], self.folder, self.env)
