"""An InfluxDB 1 server."""

import json
import signal
import urllib.parse
from typing import Any

from .gateway import fetch
from .network import Host
from .process import daemon

SETTINGS = """
reporting-enabled = false
reporting-disabled = true
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
log-enabled = false
"""


class InfluxDB:
    def __init__(self, host: Host) -> None:
        self.url = f"http://{host.addresses[0]}:8086"
        self._host = host
        self._settings = host.write("influxdb.conf", SETTINGS.format(folder=host.folder))
        self.start()

    def start(self) -> None:
        self._server = self._host.start("influxd", *daemon("influxd"), "-config", self._settings)
        self._server.wait_for("Listening for signals")

    def crash(self) -> None:
        self._server.stop(signal.SIGKILL)

    def query(self, text: str) -> list[dict[str, Any]]:
        """The points of the database `building`, with their times in milliseconds."""
        form = urllib.parse.urlencode({"db": "building", "epoch": "ms", "q": text})
        [result] = json.loads(fetch(f"{self.url}/query", form))["results"]
        assert "error" not in result, result
        return [
            dict(zip(series["columns"], values, strict=True))
            for series in result.get("series", [])
            for values in series["values"]
        ]
