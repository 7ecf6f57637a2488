"""A program under measurement, as the kernel accounts for it."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

PEERS = Path(os.environ["TRANSOM_INTEROP_PEERS"])
NATIVE = os.environ["TRANSOM_BENCH"]
PATIENCE = 90

T = TypeVar("T")


class FailureError(Exception):
    """A contender did not start, or its output is wrong."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise FailureError(complaint)


class Process:
    """It runs in a folder of its own, which starts with `files`."""

    def __init__(
        self,
        *command: str | int | Path,
        files: Mapping[str, str] = {},
        environment: Mapping[str, str] = {},
    ) -> None:
        # Not in /tmp, which may be memory, where a sync costs nothing.
        self._folder = tempfile.TemporaryDirectory(prefix="transom-bench-", dir="/var/tmp")
        self.folder = Path(self._folder.name)
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.started = time.time_ns()
        with (self.folder / "output").open("w") as output:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def output(self) -> str:
        return (self.folder / "output").read_text()

    def wait_until(self, holds: Callable[[], T], what: str) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (outcome := holds()):
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise FailureError(f"waited in vain for {what}:\n{self.output()[-4000:]}")
            time.sleep(0.05)
        return outcome

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, from the clock of clock_getcpuclockid(3)."""
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def mebibytes(self, field: str) -> float:
        """A field of its status in /proc, such as VmRSS."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()
        self._folder.cleanup()
