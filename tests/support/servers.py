"""Throwaway servers on loopback, for the tests, the soak and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psutil

from .waiting import wait_until

# PostgreSQL and PgBouncer refuse to run as root.
USER = "nobody" if os.geteuid() == 0 else None


def find_program(name):
    """Debian keeps some server programs off the PATH."""
    debian = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian, "/usr/sbin"]))


class Server:
    program = None

    @classmethod
    def is_installed(cls):
        return find_program(cls.program) is not None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.program}-"))
        if USER:
            shutil.chown(self.folder, USER)
        # Keep the port bound until the end. Otherwise another test process could be given it before
        # the server starts, or while it is down. The server can still listen there, because both
        # sockets allow reuse and this one never listens.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self.folder)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def processes(self):
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]

    def prepare(self):
        pass

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [find_program(self.program), *self.arguments()],
                cwd=self.folder,
                user=USER,
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: self.process.poll() is not None or self.answers(), timeout=60)
        assert self.process.poll() is None, self.log

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class PostgreSQL(Server):
    program = "postgres"

    def __init__(self, *, durable=False, **settings):
        self.settings = {"fsync": "on" if durable else "off", **settings}

    @property
    def address(self):
        """As Django's DATABASES takes it."""
        return {"HOST": "127.0.0.1", "PORT": self.port, "USER": "postgres"}

    def prepare(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8"]
        self._run("initdb", *options, "--no-sync", "data", check=True)

    def arguments(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", **self.settings}
        return ["-D", "data", "-k", "", *(f"--{name}={value}" for name, value in settings.items())]

    def answers(self):
        return (
            self._run("pg_isready", "-Upostgres", "-h127.0.0.1", f"-p{self.port}").returncode == 0
        )

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast")
        self.process.wait()

    def crash(self):
        """`kill -9` of every server process: commits that were not flushed are lost."""
        psutil.Process(self.process.pid).suspend()  # so that it starts no more
        kill_all(self.processes)
        self.process.wait()
        (self.folder / "data/postmaster.pid").unlink()

    def _run(self, tool, *arguments, check=False):
        path = Path(find_program("postgres")).resolve().with_name(tool)
        return subprocess.run(
            [path, *arguments], cwd=self.folder, user=USER, capture_output=True, check=check
        )


class PgBouncer(Server):
    """In transaction mode, in front of a PostgreSQL."""

    program = "pgbouncer"

    def __init__(self, postgresql):
        self.postgresql = postgresql

    def arguments(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgresql.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            # Each transaction on another server connection, wiped after it.
            "server_round_robin = 1\nmin_pool_size = 4\nserver_reset_query_always = 1\n"
        )
        return ["pgbouncer.ini"]


class Redis(Server):
    program = "redis-server"

    def arguments(self):
        return ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]


def kill_all(processes):
    for process in processes:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    wait_until(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
