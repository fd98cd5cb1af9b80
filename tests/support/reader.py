"""Does what a page tells its reader to do, block by block, and checks what the page shows.

| block   | the reader                                                                |
|---------|---------------------------------------------------------------------------|
| python  | adds it to the file that its first line names                             |
| console | runs each `$` line in a shell, and looks for the lines below it           |
| pycon   | types it into `manage.py shell`, and gets exactly the output that it shows |
| text    | waits until the cluster has printed it                                    |

`qcluster` is left running, as in a second terminal. `...` stands for any text. Other blocks, such
as the `sh` that makes a virtual environment, are for the caller.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .processes import output_of
from .waiting import wait_until

DOCTEST = """
import doctest, sys
test = doctest.DocTestParser().get_doctest({text!r}, {{}}, "page", None, 0)
sys.exit(doctest.DocTestRunner(verbose=False).run(test).failed)
"""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shows(output, lines):
    """Whether the output has each of these lines, whole."""
    patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines)
    return all(re.search(f"^{pattern}$", output, re.MULTILINE) for pattern in patterns)


class Reader:
    """`install` gets the arguments of each `pip install`. Without it, nothing is installed."""

    def __init__(self, folder, python=sys.executable, install=None):
        self.folder = folder
        self.install = install
        self.cluster = None
        self.cluster_log = folder / "qcluster.log"
        self.env = {
            **os.environ,
            "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
        }
        self.env.pop("DJANGO_SETTINGS_MODULE", None)
        if python != sys.executable:
            self.env.pop("PYTHONPATH", None)  # it may lead to the checkout

    def follow(self, blocks):
        steps = {
            "python": self.write_file,
            "console": self.type_commands,
            "pycon": self.type_python,
            "text": lambda text: self.wait_for_cluster(text.splitlines()),
        }
        try:
            for language, text in blocks:
                if language in steps:
                    steps[language](text)
        finally:
            if self.cluster:
                with suppress(ProcessLookupError):
                    os.killpg(self.cluster.pid, signal.SIGKILL)
                self.cluster.wait()

    def write_file(self, text):
        with (self.folder / re.match(r"# (\S+\.py)\n", text)[1]).open("a") as file:
            file.write(text)

    def type_commands(self, text):
        for typed in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *expected = typed.splitlines()
            if command.endswith(" qcluster"):
                self.start_cluster(command)
                self.wait_for_cluster(expected)
            elif command.startswith("pip install "):
                if self.install:
                    self.install(*command.split()[2:])
            else:
                output = self.run("sh", "-c", command)
                assert shows(output, expected), output

    def type_python(self, text):
        self.run("python", "manage.py", "shell", "-c", DOCTEST.format(text=text))

    def start_cluster(self, command):
        with self.cluster_log.open("w") as log:
            self.cluster = subprocess.Popen(
                command.split(),
                cwd=self.folder,
                env=self.env,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_for_cluster(self, lines):
        with suppress(AssertionError):  # the next line fails too, and shows the log
            wait_until(lambda: shows(self.cluster_log.read_text(), lines), timeout=60)
        assert shows(output := self.cluster_log.read_text(), lines), output

    def run(self, *command):
        return output_of(command, self.folder, self.env)
