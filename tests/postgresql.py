"""A real PostgreSQL server, from conda-forge."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from dispatcher.sandbox import binaries
from dispatcher.sandbox.processes import LOOPBACK, free_port

PACKAGES = ("postgresql==18.6",)
PASSWORD = "not-for-logs"
NOBODY = 65534


def _programs():
    """They cannot be moved once installed, and no other user can read root's own cache."""
    with pytest.MonkeyPatch.context() as environment:
        if os.geteuid() == 0:
            environment.setenv("XDG_CACHE_HOME", "/var/cache")
        binaries.fetch(PACKAGES)
        return binaries.directory(PACKAGES)


class PostgreSql:
    def __init__(self, root):
        self._root, self._programs, self._port = root, _programs(), free_port()
        self._as_user, self._process = {"cwd": root}, None
        (root / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # It refuses to run as root.
            os.chown(root, NOBODY, NOBODY)
            self._as_user |= {"user": NOBODY, "group": NOBODY}
        command = [self._programs / "initdb", "-D", "data", "-U", "hubq", "--pwfile", "password"]
        command += ["--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._as_user)

    def url(self, database="postgres"):
        return f"postgresql://hubq:{PASSWORD}@{LOOPBACK}:{self._port}/{database}"

    def run(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self.run(f"CREATE DATABASE {(name := f'test_{os.urandom(4).hex()}')}")
        return self.url(name)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-p", str(self._port), "-k", ""]
        with (self._root / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "-h", LOOPBACK], stdout=log, stderr=log, **self._as_user
            )
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")
            time.sleep(0.1)
        raise AssertionError((self._root / "log").read_text())

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def running():
    with TemporaryDirectory() as root:
        server = PostgreSql(Path(root))
        server.start()
        try:
            yield server
        finally:
            server.stop()
