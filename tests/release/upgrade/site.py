"""One project with one database, and two sets of code that can run it."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.release.stored_rows import FERNET
from tests.support.processes import ROOT, Cluster, Command

#: The commit of release 1.0.0.
RELEASE = "01e0602"

SETTINGS = {
    "INSTALLED_APPS": ["django_q", "statichart_timers", "tests.apps.release", "host"],
    "MIDDLEWARE": [],
    "ROOT_URLCONF": None,
    "STATICHART_TIMERS": {
        "CODEC": FERNET,
        "DELIVERIES": {
            "default": {"BACKEND": "host.deliveries.ToModels"},
            "plain": {"BACKEND": "host.deliveries.Plain"},
        },
    },
}


def release_is_in_the_history():
    found = ["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"]
    return shutil.which("git") and subprocess.run(found, cwd=ROOT).returncode == 0


def install_release(folder):
    """Unpack the release into `folder`/source, and install it into `folder`/venv."""
    archive, source, venv = folder / "source.zip", folder / "source", folder / "venv"
    subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # A deploy of this app leaves the other packages as they are.
    libraries = "django", "django-q2", "django-fsm-2", "python-statemachine"
    subprocess.run(
        [
            *(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"),
            *("--quiet", "--no-compile", f"{source}[postgres,fsm,statemachine,fernet]"),
            *(f"{name}=={version(name)}" for name in libraries),
        ],
        env=os.environ | {"PYTHONPATH": ""},
        check=True,
    )


class Site:
    """The release's test settings and hosts, and the app `host`, on an empty database."""

    def __init__(self, folder, release, database, keep):
        shutil.copytree(release / "source/tests", folder / "tests")
        shutil.copytree(Path(__file__).with_name("host"), folder / "host")
        options = {"cwd": folder, "database": {"NAME": database.settings_dict["NAME"]}, **SETTINGS}
        self.old = Code("old", keep, python=release / "venv/bin/python", path="", **options)
        self.new = Code("new", keep, python=sys.executable, path=str(ROOT), **options)
        self._database = database

    def sql(self, statement, *params):
        with self._database.cursor() as cursor:
            cursor.execute(statement, params or None)
            return cursor.fetchall()


class Code:
    """Starts the site's processes with one version of the app."""

    def __init__(self, name, keep, path, **options):
        self._keep = keep
        env = {"CODE": name, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
        self._options = {"env": env, **options}

    def start_cluster(self):
        return self._keep(Cluster(**self._options)).ready()

    def start(self, call):
        """Begin a call of a function of `host.steps`."""
        program = f"from host.steps import *; {call}"
        return self._keep(Command("shell", "--no-imports", "-c", program, **self._options))

    def run(self, call):
        return output_of(self.start(call))

    def manage(self, *arguments):
        return output_of(self._keep(Command(*arguments, **self._options)))

    def report(self):
        return json.loads(self.run("report()").splitlines()[-1])


def output_of(command):
    assert command.wait(timeout=180) == 0, command.log
    return command.log
