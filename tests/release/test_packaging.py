"""What a user installs works in a new project, away from the checkout."""

import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.processes import ROOT
from tests.support.reader import Reader, blocks

pytestmark = [pytest.mark.once, pytest.mark.slow]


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


def oldest_dependencies():
    """The least version of each that we name, as pip's pins."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [each.replace(">=", "==") for each in project["dependencies"]]


@pytest.mark.parametrize(("source", "versions"), [("wheel", "oldest"), ("git", "newest")])
def test_it_installs_with_no_extra_and_the_tutorial_works_as_written(
    source, versions, wheel, repository, tmp_path
):
    venv, folder = tmp_path / "venv", tmp_path / "project"
    python = venv / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", venv)

    def install(*requirements):
        run(sys.executable, "-m", "pip", "--python", python, "install", *requirements)

    pins = oldest_dependencies() if versions == "oldest" else []
    install(wheel if source == "wheel" else f"git+{repository.as_uri()}", *pins)
    folder.mkdir()
    reader = Reader(folder, python, install)
    reader.follow(blocks(ROOT / "docs/tutorial.md"))
    assert str(venv) in reader.run("python", "-c", "import statichart_timers as s; print(s)")
