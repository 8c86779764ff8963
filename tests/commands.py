"""Runs `platform` as a user does, in a home of its own."""

import atexit
import json
import os
import random
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader

SMALL_DEMO = ["demo", "--demo-speakers", "40", "--demo-clips", "3"]
_started = []


@atexit.register
def _end_what_failed_tests_left():
    for process in _started:
        process.kill()


def quiet_port():
    """One that stays free while unused: not the 5000 of `platform ui`, nor one that the system or Ray hands out."""
    for port in random.SystemRandom().sample(range(5100, 5900), 50):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no free port on loopback")


class Platform:
    def __init__(self, folder: Path, **environment):
        self.folder, self.home = folder, Home(folder / "home")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_"))}
        self.environment = {**inherited, "PLATFORM_HOME": str(self.home.root), **environment}

    def start(self, *arguments, **options):
        command = [Path(sys.executable).with_name("platform"), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        process = subprocess.Popen(command, env=self.environment, cwd=self.folder, **pipes, **options)
        _started.append(process)
        return process

    def finish(self, process, status=0):
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def search_folder(self, name):
        return SearchFolder.named(self.home, name)

    def record(self, name):
        return JournalReader(self.search_folder(name)).read()

    def wait_for(self, process, name, condition):
        """Until the running search's record meets the condition."""
        while not (self.search_folder(name).journal.exists() and condition(self.record(name))):
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)

    @property
    def mlflow_uri(self):
        return f"sqlite:///{self.home.mlflow / 'mlflow.db'}"

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(self.mlflow_uri, self.mlflow_uri)

    def sql(self, query):
        with closing(sqlite3.connect(self.home.mlflow / "mlflow.db")) as database:
            return database.execute(query).fetchall()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name
