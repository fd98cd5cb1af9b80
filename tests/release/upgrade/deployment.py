"""One project with one database, and the code of each release that can run it."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.release.stored_rows import FERNET
from tests.support.processes import ROOT, Cluster, Command

COMMITS = {"1.0.0": "01e0602", "1.1.0": "15e0419"}
#: The apps that came with 1.1.0.
ADDED_APPS = ["statichart_timers.contrib.statemachine", "tests.apps.release_1_1"]

SETTINGS = {
    "MIDDLEWARE": [],
    "ROOT_URLCONF": None,
    # The release writes the project's migrations, and today's code has to accept them.
    "MIGRATION_MODULES": {app: f"host.migrations_{app}" for app in ("release", "release_1_1")},
    "STATICHART_TIMERS": {
        "CODEC": FERNET,
        "RETENTION": None,
        "DELIVERIES": {
            "default": {"BACKEND": "host.deliveries.ToModels"},
            "plain": {"BACKEND": "host.deliveries.Plain"},
        },
    },
}


def is_in_the_history(commit):
    found = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    return shutil.which("git") and subprocess.run(found, cwd=ROOT).returncode == 0


def unpack(commit, folder):
    archive = folder / "source.zip"
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)


class Site:
    """The app `host`, and the hosts in tests/apps/release*, on an empty database.

    `sources` has the folder of each release. A process finds that first on its path, and takes
    `statichart_timers` and `tests` from there. The other packages are today's, as in a deploy.
    """

    def __init__(self, folder, sources, database, keep):
        shutil.copytree(Path(__file__).with_name("host"), folder / "host")
        self._folder, self._sources, self._database, self._keep = folder, sources, database, keep

    def released(self, release):
        return self._code(self._sources[release], release)

    def upgraded_from(self, release):
        """Today's code, in the project as it was under that release."""
        return self._code(ROOT, release)

    def _code(self, source, release):
        apps = ["django_q", "statichart_timers", "tests.apps.release", "host"]
        return Code(
            self._keep,
            cwd=self._folder,
            env={"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""},
            database={"NAME": self._database.settings_dict["NAME"]},
            INSTALLED_APPS=apps if release == "1.0.0" else apps + ADDED_APPS,
            **SETTINGS,
        )

    def sql(self, statement, *params):
        with self._database.cursor() as cursor:
            cursor.execute(statement, params or None)
            return cursor.fetchall()


class Code:
    """Starts the site's processes with one version of the app."""

    def __init__(self, keep, **options):
        self._keep, self._options = keep, options

    def start_cluster(self):
        return self._keep(Cluster(**self._options))

    def start(self, program):
        """Begin a program that calls the functions of `host.steps`."""
        program = f"from host.steps import *; {program}"
        return self._keep(Command("shell", "--no-imports", "-c", program, **self._options))

    def run(self, program):
        command = self.start(program)
        assert command.wait(timeout=180) == 0, command.log
        return command.log

    def report_after(self, program):
        return json.loads(self.run(f"{program}; report()").splitlines()[-1])
