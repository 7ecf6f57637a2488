"""Child processes, whose output is shown when a case fails."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from .wait import PATIENCE, until

Word = str | int | Path


def run(*command: Word) -> str:
    """Runs a command that must succeed, and returns its standard output."""
    words = [str(word) for word in command]
    ended = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False)
    sys.stderr.write(ended.stderr)
    assert ended.returncode == 0, f"{words} ended with {ended.returncode}"
    return ended.stdout


def daemon(name: str) -> list[Word]:
    """The command for a program from the packages that `install.sh` unpacks."""
    root = Path(os.environ["TRANSOM_INTEROP_PEERS"]) / "root"
    folders = [root / "usr/sbin", root / "usr/bin", *root.glob("usr/lib/postgresql/*/bin")]
    program = shutil.which(name, path=":".join(map(str, folders)))
    assert program, f"{name} is missing from {root}"
    libraries = ":".join(map(str, [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*")]))
    return ["env", f"LD_LIBRARY_PATH={libraries}", program]


def peer(name: str) -> list[Word]:
    """The command for a script in `peers`."""
    return [sys.executable, "-u", Path(__file__).parent.parent / "peers" / f"{name}.py"]


class Process:
    """A running program, and the lines that it has written to either stream."""

    def __init__(self, label: str, command: list[Word], env: Mapping[str, str]) -> None:
        self.label = label
        self.lines: list[str] = []
        own = {name: value for name, value in os.environ.items() if not name.startswith("TRANSOM_")}
        self._child = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**own, **env},
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        assert self._child.stdout
        for line in self._child.stdout:
            print(f"{self.label} | {line}", end="")
            self.lines.append(line.rstrip("\n"))

    def said(self, words: str) -> list[str]:
        """What follows `words` in each line that has them."""
        return [line.partition(words)[2] for line in self.lines if words in line]

    def wait_for(self, words: str, times: int = 1) -> str:
        """Waits until `words` have been said so many times, and returns what followed."""

        def look() -> list[str]:
            has_ended = not self._reader.is_alive()
            found = self.said(words)[times - 1 :]
            assert found or not has_ended, f"{self.label} ended without saying {words!r}"
            return found

        return until(f"{self.label} to say {words!r}", look)[0]

    def tell(self, line: str) -> None:
        assert self._child.stdin
        print(line, file=self._child.stdin, flush=True)

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        """Ends it, and returns its exit status."""
        self.send(number)
        status = self._child.wait(PATIENCE)
        self._reader.join()
        return status
