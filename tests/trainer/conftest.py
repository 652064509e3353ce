"""Runs real supervisors, and ends those that a test leaves behind."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest

from tests.harness.daemons import free_ports
from tests.harness.waiting import wait_until

MODULE = (sys.executable, "-m", "disttrain_trainer")


class Supervisor:
    def __init__(self, folder, command, plan, env, launcher, options):
        (self.port,) = free_ports(1)
        folder.mkdir()
        self._final, self._out, self._err = folder / "final.json", folder / "stdout", folder / "stderr"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        if plan is not None:
            plan = {"format": 1, "listen": f"127.0.0.1:{self.port}", "finalFile": str(self._final), **plan}
            environment["DISTTRAIN_PLAN"] = json.dumps(plan)
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                [*launcher, *options, "--", *command],
                env={**environment, **env},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
            )

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    def wait(self):
        self.process.stdin.close()
        return self.process.wait(timeout=400)

    def wait_for_line(self):
        wait_until(lambda: "\n" in self.stdout, "the command's first line", interval=0.02)
        return self.stdout.splitlines()[0]

    def final(self, status=0):
        assert self.wait() == status, self.stderr
        assert self._final.stat().st_size <= 3000
        return json.loads(self._final.read_text())

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as answer:
            return json.load(answer)


@pytest.fixture(scope="module")
def supervise(tmp_path_factory):
    """Start a supervisor. A string is Python source; `plan` adds to one that serves and leaves a record."""
    started = []

    def start(command, plan=(), env=(), launcher=MODULE, options=()):
        if isinstance(command, str):
            command = [sys.executable, "-c", command]
        folder = tmp_path_factory.mktemp("supervisor") / "work"
        started.append(
            Supervisor(folder, command, None if plan is None else dict(plan), dict(env), launcher, options)
        )
        return started[-1]

    yield start
    for supervisor in started:
        with suppress(OSError):
            supervisor.process.stdin.close()
        supervisor.process.kill()
        supervisor.process.wait()
