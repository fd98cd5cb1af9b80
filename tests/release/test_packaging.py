"""What a user installs works in a new project, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import ROOT
from tests.support.project import README, Project

pytestmark = [pytest.mark.once, pytest.mark.slow]

FIRE_ONE = """
from django.core.management import call_command
from shop.models import Order
order = Order.objects.create()
order.timers.arm("expire", after="0s")
call_command("timers_fire")
order.refresh_from_db()
import statichart_timers
print(order.status, statichart_timers.__file__)
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]:
        run(*git, *arguments)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)  # by way of the sdist
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_app_and_nothing_else(wheel, repository):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(run("git", "ls-files", "statichart_timers", cwd=repository).split())
    assert "statichart_timers/py.typed" in packed


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_with_no_extra_and_fires_a_timer(source, wheel, repository, tmp_path):
    venv, folder = tmp_path / "venv", tmp_path / "project"
    python = venv / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    folder.mkdir()
    project = Project(folder, python)
    project.follow(README)
    status, installed_at = project.manage("shell", "-c", FIRE_ONE).split()[-2:]
    assert (status, Path(installed_at).is_relative_to(venv)) == ("expired", True)
    assert "No timer is overdue" in project.manage("timers_status")
