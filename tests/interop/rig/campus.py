"""A building's gateway, which a manager and the case reach over the LAN."""

import json
import signal

from .gateway import Gateway, Row, fetch
from .mosquitto import Mosquitto
from .network import Host


class Building:
    """Making one starts it. It keeps its data when it is killed."""

    TOKEN = "a-token-that-is-long-enough-for-a-gateway"

    def __init__(self, host: Host, rules: str, broker: Mosquitto) -> None:
        self.host = host
        self.url = f"http://{host.addresses[0]}:7420"
        self._rules = rules
        self._flags = ["--listen", "0.0.0.0:7420", "--bridge-broker", broker.url]
        self.start()

    def start(self) -> None:
        env = {"TRANSOM_ADMIN_TOKEN": self.TOKEN}
        self._gateway = Gateway(self.host, self._rules, *self._flags, env=env).ready()

    def kill(self) -> None:
        self._gateway.process.stop(signal.SIGKILL)

    def sql(self, statement: str) -> list[Row]:
        answer = fetch(f"{self.url}/v1/sql", statement, self.TOKEN)
        rows: list[Row] = json.loads(answer)["results"][-1]["rows"]
        return rows

    def insert(self, stream: str, rows: list[Row]) -> None:
        fetch(f"{self.url}/v1/tables/{stream}/rows", json.dumps(rows), self.TOKEN)
