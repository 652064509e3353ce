"""One replica: its supervisor's process, its log file and its final record."""

import asyncio
import codecs
import sys
import time
from contextlib import suppress
from pathlib import Path

from disttrain.contact import Line
from disttrain.lifecycle.review import Observed, State
from disttrain.local.invocation import Invocation
from disttrain.telemetry import records

STOP_GRACE_SECONDS = 3
"""Between SIGTERM and SIGKILL for the command."""
SAVING_GRACE_SECONDS = 30
"""The same where it has a checkpoint to write."""
_SUPERVISOR_GRACE_SECONDS = SAVING_GRACE_SECONDS + 15


class ReplicaProcess:
    def __init__(self, replica: str, attempt: int, line: Line, log_file: Path, final_file: Path) -> None:
        self.replica, self.attempt, self.line = replica, attempt, line
        self._log_file, self._final_file = log_file, final_file
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._read_to = 0
        self._end_time: float | None = None
        self._process: asyncio.subprocess.Process

    async def start(self, invocation: Invocation, folder: Path) -> None:
        self._final_file.unlink(missing_ok=True)
        with self._log_file.open("ab") as log:
            self._read_to = log.tell()
            # -P keeps the user's folder from shadowing the supervisor's imports. A session of its own keeps
            # Ctrl-C from reaching a replica before the launcher knows why it ended.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "disttrain_trainer", "--", *invocation.command),
                cwd=folder,
                env=invocation.env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    def new_output(self) -> str:
        with suppress(OSError), self._log_file.open("rb") as log:
            log.seek(self._read_to)
            data = log.read()
            self._read_to += len(data)
            return self._decoder.decode(data)
        return ""

    def final(self) -> records.Snapshot | None:
        with suppress(OSError):
            return records.parse(self._final_file.read_bytes())
        return None

    def observe(self) -> Observed:
        code = self._process.returncode
        if code is None:
            return self.line.completed(Observed(self.replica, self.attempt, State.RUNNING))
        final = self.final()
        self._end_time = self._end_time or (final and final.end_time) or time.time()
        return Observed(
            self.replica,
            self.attempt,
            State.ENDED,
            exit_code=code if code >= 0 else 128 - code,
            end_time=self._end_time,
            reason="OOMKilled" if final and final.out_of_memory else "",
            output=final.last_lines if final else "",
            run=final.attempt if final else None,
        )

    async def stop(self) -> None:
        """The supervisor ends the command and writes its final record. Killing it is the last resort."""
        with suppress(ProcessLookupError):
            self._process.terminate()
            try:
                await asyncio.wait_for(self._process.wait(), _SUPERVISOR_GRACE_SECONDS)
            except TimeoutError:
                self._process.kill()
        await self._process.wait()
