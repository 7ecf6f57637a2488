"""Sparkplug B against an edge node whose payloads are Eclipse Tahu's."""

import json
import signal
from pathlib import Path
from queue import SimpleQueue
from threading import Event

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from rig.gateway import Gateway, Row
from rig.manual import example
from rig.mosquitto import Mosquitto
from rig.network import Lan
from rig.wait import PATIENCE, until

NOW = 1_900_000_000_000
SESSION = {"name": "bdSeq", "type": "Int64", "value": 3}

# A type, a value, and how we show it.
SAMPLES: list[tuple[str, object, str | None]] = [
    ("Int8", -128, "-128"),
    ("Int16", -300, "-300"),
    ("Int32", -(2**31), str(-(2**31))),
    ("Int64", -(2**40), str(-(2**40))),
    ("UInt8", 255, "255"),
    ("UInt32", 2**32 - 1, str(2**32 - 1)),
    ("UInt64", 2**40, str(2**40)),
    ("Float", 21.3, "21.3"),
    ("Double", 0.1, "0.1"),
    ("Boolean", False, "false"),
    ("String", "Tür", "Tür"),
    ("DateTime", NOW, "2030-03-17T17:46:40Z"),
    ("Int32", None, None),
]


class Node:
    """The edge node `edge1`, whose will is its death."""

    def __init__(self, lan: Lan, broker: str) -> None:
        self._codec = lan.gateway.start(
            "tahu", "node", Path(__file__).parent / "peers/sparkplug.js"
        )
        self._commands: SimpleQueue[bytes | bytearray] = SimpleQueue()
        self.seq = 0
        subscribed = Event()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _, __, got: self._commands.put(got.payload)
        will = self._encode({"metrics": [SESSION]})
        self._client.will_set("spBv1.0/plant/NDEATH/edge1", will, qos=1)
        self._client.connect(broker)
        self._client.subscribe("spBv1.0/plant/NCMD/edge1")
        self._client.loop_start()
        assert subscribed.wait(PATIENCE)

    def _translate(self, line: str) -> str:
        answers = len(self._codec.said("answer "))
        self._codec.tell(line)
        return self._codec.wait_for("answer ", answers + 1)

    def _encode(self, payload: Row) -> bytes:
        return bytes.fromhex(self._translate(json.dumps(payload)))

    def send(self, kind: str, device: str, *metrics: Row) -> None:
        self.seq = 0 if kind == "NBIRTH" else self.seq + 1
        payload = self._encode({"timestamp": NOW, "seq": self.seq, "metrics": metrics})
        topic = f"spBv1.0/plant/{kind}/edge1/{device}".rstrip("/")
        self._client.publish(topic, payload, qos=1).wait_for_publish(PATIENCE)

    def be_born(self, rpm: int) -> None:
        self.send("NBIRTH", "", SESSION)
        self.send(
            "DBIRTH",
            "fan1",
            {"name": "RPM", "alias": 1, "type": "Int16", "value": rpm},
            {"name": "Motor/Running", "alias": 2, "type": "Boolean", "value": True},
        )

    def expect_rebirth(self) -> None:
        command = json.loads(self._translate(self._commands.get(timeout=PATIENCE).hex()))
        [metric] = command["metrics"]
        assert (metric["name"], metric["value"]) == ("Node Control/Rebirth", True)

    def forget_commands(self) -> None:
        self._commands = SimpleQueue()

    def die(self) -> None:
        """Closes its socket with no goodbye."""
        self._client.loop_stop()
        socket = self._client.socket()
        assert socket
        socket.close()


def expect_fans(gateway: Gateway, *rpms: int) -> None:
    fans = [{"device": "fan1", "rpm": rpm, "running": True} for rpm in rpms]
    until(str(fans), lambda: gateway.sql("SELECT * FROM fans") == fans)


@pytest.mark.parametrize("broker", ["embedded", "mosquitto"])
def test_the_manual_s_example(lan: Lan, broker: str) -> None:
    address, flags = "127.0.0.1", []
    if broker == "mosquitto":
        mosquitto = Mosquitto(lan.host("broker", "192.0.2.10/24")).start()
        address, flags = mosquitto.address, ["--mqtt", mosquitto.url]
    gateway = Gateway(lan.gateway, example("adapters/sparkplug.md"), *flags).ready()
    metrics = gateway.watch("metrics")
    node = Node(lan, address)

    node.send("DDATA", "fan1", {"alias": 1, "type": "Int16", "value": -5})
    node.expect_rebirth()
    node.be_born(-5)
    expect_fans(gateway, -5)
    rows = [metrics.next().row for _ in range(2)]
    assert [(row["metric"], row["value"]) for row in rows] == [("RPM", -5), ("Motor/Running", 1)]
    assert rows[0]["timestamp"] == "2030-03-17T17:46:40Z"

    for n, (kind, value, shown) in enumerate(SAMPLES):
        node.send("NDATA", "", {"name": f"m{n}", "type": kind, "value": value})
        wanted = {"node": "edge1", "device": "", "metric": f"m{n}", "text": shown}
        assert metrics.next().row.items() >= wanted.items()

    node.forget_commands()
    node.seq += 1
    node.send("DDATA", "fan1", {"alias": 1, "type": "Int16", "value": 900})
    expect_fans(gateway, 900)
    gateway.error("was due, so some may be lost")
    node.expect_rebirth()
    node.die()
    expect_fans(gateway)


def test_a_death_while_the_gateway_is_down_removes_the_rows(lan: Lan) -> None:
    mosquitto = Mosquitto(lan.host("broker", "192.0.2.10/24")).start()
    node = Node(lan, mosquitto.address)
    rules = example("adapters/sparkplug.md")
    gateway = Gateway(lan.gateway, rules, "--mqtt", mosquitto.url).ready()
    node.expect_rebirth()
    node.be_born(100)
    expect_fans(gateway, 100)
    saved = (lan.gateway.folder / "data").rglob
    until("the names", lambda: sum("RPM" in f.read_text() for f in saved("*sparkplug*.json")) == 2)
    gateway.process.stop(signal.SIGTERM)
    node.die()
    expect_fans(Gateway(lan.gateway, rules, "--mqtt", mosquitto.url).ready())
