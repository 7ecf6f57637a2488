"""A running `transom run`, on the real clock or a false one."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
import uuid
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

# Only a run that fails waits this many seconds.
PATIENCE = 60
ZONE = "Europe/Paris"
# Runs a command as after a reboot, given a file with the new boot's id. Within one boot, a gateway
# takes a false clock's jump for a step of the clock, and not for time that has passed.
REBOOTED = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"',
]


def clock_at(moment: datetime) -> dict[str, str]:
    """The environment of a process whose wall clock shows `moment` now, and runs on from there."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        raise SystemExit("this needs Debian's package `faketime`")
    offset = (moment - datetime.now(moment.tzinfo)) // timedelta(seconds=1)
    return {"LD_PRELOAD": str(library), "FAKETIME": f"{offset:+}", "DONT_FAKE_MONOTONIC": "1"}


class Gateway:
    """Runs NAME.sql of a folder, with its data in NAME and its log in NAME.log."""

    def __init__(self, binary: Path, folder: Path, name: str, env: dict[str, str]) -> None:
        self._log = folder / f"{name}.log"
        settings = {
            "PATH": os.environ["PATH"],
            "TRANSOM_LISTEN": "127.0.0.1:0",
            "TRANSOM_MQTT_LISTEN": "127.0.0.1:0",
            "TRANSOM_MDNS": "off",
            "TRANSOM_ZONE": ZONE,
        }
        boot = folder / f"{name}.boot"
        boot.write_text(str(uuid.uuid4()))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*REBOOTED, boot, binary, "run", f"{name}.sql", "--data", name, "--name", name],
                cwd=folder,
                env=settings | env,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def after(self, words: str) -> str:
        """Waits for `words` in the log, and gives the rest of their line."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(f"{words}(.*)\n", self._log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the gateway never said {words!r}:\n{self._log.read_text()}")
            time.sleep(0.01)
        return found[1]

    @property
    def url(self) -> str:
        return "http://" + self.after("listening on http://")

    def request(self, path: str, body: str | None = None) -> Any:  # noqa: ANN401
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        data = None if body is None else body.encode()
        try:
            with opener.open(self.url + path, data, PATIENCE) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            problem = json.load(error)
            raise RuntimeError(f"{path}: {problem['detail']}\n{problem.get('excerpt')}") from None

    def abandon(self, path: str, body: str) -> None:
        """Makes a request that will still be under way when the gateway ends."""

        def request() -> None:
            with contextlib.suppress(Exception):
                self.request(path, body)

        threading.Thread(target=request, daemon=True).start()

    def sql(self, statements: str) -> list[Any]:
        """The rows of each statement."""
        return [result["rows"] for result in self.request("/v1/sql", statements)["results"]]

    def end(self, how: str) -> None:
        """Sends TERM or KILL, or for TERM+KILL one and soon the other, and waits for the end."""
        if how == "TERM+KILL":
            self._process.terminate()
            # By then it holds back new calls, and waits for those that it has sent.
            time.sleep(2.5)
            how = "KILL"
        self._process.send_signal(signal.Signals[f"SIG{how}"])
        if self._process.wait(PATIENCE) != 0 and how == "TERM":
            raise RuntimeError(f"the gateway did not stop cleanly:\n{self._log.read_text()}")
