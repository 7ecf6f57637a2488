"""What a source makes of Mosquitto's repeats, queue and retained messages."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import pytest

from rig.gateway import Gateway, Row
from rig.mosquitto import Mosquitto, Mqtt
from rig.network import Lan
from rig.wait import until

VERSIONS = pytest.mark.parametrize("version", ["3.1.1", "5"])


class Link:
    """A way to the broker that can lose what the gateway sends, or be cut."""

    def __init__(self, broker: Mosquitto) -> None:
        self.loses_acks = False
        self.is_cut = False
        self._broker = broker
        self._sockets: list[socket.socket] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                if self.is_cut:
                    near.close()
                    continue
                far = socket.create_connection((self._broker.address, 1883))
                self._sockets += [near, far]
                for way in [(near, far, True), (far, near, False)]:
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source: socket.socket, target: socket.socket, is_upward: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if not (is_upward and self.loses_acks):
                    target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def cut(self) -> None:
        self.is_cut = True
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self.is_cut = self.loses_acks = False


@pytest.fixture
def broker(lan: Lan) -> Mosquitto:
    return Mosquitto(lan.host("broker", "192.0.2.2/24")).queue_without_limit().start()


@pytest.fixture
def link(broker: Mosquitto) -> Iterator[Link]:
    link = Link(broker)
    with link.listener:
        yield link
        link.cut()


def expect(gateway: Gateway, query: str, rows: list[Row]) -> None:
    until(f"{query} to give {rows}", lambda: gateway.sql(query) == rows)


def caught_up(gateway: Gateway) -> None:
    expect(gateway, "SELECT source FROM sys.outages WHERE ended IS NULL", [])


@VERSIONS
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM, None], ids=["kill", "stop", "cut"])
def test_a_repeat_counts_once_and_an_equal_message_again(
    lan: Lan, broker: Mosquitto, link: Link, version: str, end: signal.Signals | None
) -> None:
    rules = """
        CREATE STREAM pulses (kwh INTEGER) USING mqtt WITH (topic = 'pulses', qos = 2);
        CREATE QUERY used AS SELECT sum(kwh) AS kwh FROM pulses;
        CREATE TABLE notes (n INTEGER);
    """
    flags = ["--mqtt", f"{link.url}?version={version}"]
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    with Mqtt(broker, "none") as meter:

        def pulse() -> None:
            for qos in [1, 2, 1, 2]:
                meter.publish("pulses", {"kwh": 1}, qos=qos)

        link.loses_acks = True
        pulse()
        expect(gateway, "SELECT * FROM used", [{"kwh": 4}])
        # Its answer shows that the pulses are on disk too.
        gateway.sql("INSERT INTO notes VALUES (1); SELECT 1")
        if end:
            gateway.process.stop(end)
        link.cut()
        pulse()
        link.mend()
    if end:
        gateway = Gateway(lan.gateway, rules, *flags).ready()
    until("the repeats", lambda: len(broker.process.said("(d1,")) >= 4)
    until("the queue", lambda: gateway.sql("SELECT * FROM used WHERE kwh >= 8"))
    caught_up(gateway)
    assert gateway.sql("SELECT * FROM used") == [{"kwh": 8}]


@VERSIONS
@pytest.mark.parametrize("restarts", [True, False], ids=["restart", "cut"])
def test_a_long_queue_is_read_before_overdue_timers(
    lan: Lan, broker: Mosquitto, link: Link, version: str, restarts: bool
) -> None:
    rules = """
        CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN)
          USING mqtt WITH (topic = 'doors/{door}');
        CREATE QUERY ajar WITH (retain = '1 day') AS
          SELECT ISTREAM door FROM doors WHERE open HELD FOR 3 SECONDS;
    """
    flags = ["--mqtt", f"{link.url}?version={version}"]
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    with Mqtt(broker, "none") as sensors:
        for door in ["shut", "stuck"]:
            sensors.publish(f"doors/{door}", {"open": True})
        expect(gateway, "SELECT count(*) AS n FROM doors", [{"n": 2}])
        due = time.monotonic() + 3
        if restarts:
            gateway.process.stop()
        link.cut()
        for door in [*range(900), "shut"]:
            sensors.publish(f"doors/{door}", {"open": False})
    time.sleep(max(0, due - time.monotonic()))
    link.mend()
    if restarts:
        gateway = Gateway(lan.gateway, rules, *flags)
    caught_up(gateway)
    assert gateway.sql("SELECT door FROM ajar") == [{"door": "stuck"}]
    assert gateway.sql("SELECT source FROM sys.outages") == [{"source": "doors"}]


@pytest.mark.parametrize(("version", "qos"), [("5", 0), ("5", 1), ("3.1.1", 1)])
def test_a_retained_message_counts_only_if_it_is_newer(
    lan: Lan, broker: Mosquitto, version: str, qos: int
) -> None:
    rules = """
        CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN)
          USING mqtt WITH (topic = 'doors/{door}');
        CREATE STREAM reports (door TEXT)
          USING mqtt WITH (topic = 'doors/{door}', retain = '1 day');
    """
    flags = ["--mqtt", f"{broker.url}?version={version}"]
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    with Mqtt(broker, "none") as sensors:
        for door, retains_shut in [("back", False), ("front", True)]:
            sensors.publish(f"doors/{door}", {"open": True}, retain=True, qos=qos)
            sensors.publish(f"doors/{door}", {"open": False}, retain=retains_shut, qos=qos)
        expect(gateway, "SELECT count(*) AS n FROM reports", [{"n": 4}])
        gateway.process.stop()
        sensors.publish("doors/front", {"open": True}, retain=True, qos=qos)
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    assert gateway.sql("SELECT door FROM doors WHERE open") == [{"door": "front"}]
    # Only at QoS 1 was the last one queued. A replay is no event.
    assert gateway.sql("SELECT count(*) AS n FROM reports") == [{"n": 4 + qos}]


@VERSIONS
def test_a_topic_is_edited_under_load(lan: Lan, broker: Mosquitto, version: str) -> None:
    def stream(topic: str) -> str:
        options = f"topic = '{topic}', retain = '1 day'"
        return (
            f"CREATE OR REPLACE STREAM pulses (kwh INTEGER) USING mqtt WITH ({options}); SELECT 1"
        )

    rules = "CREATE TABLE notes (n INTEGER);"
    gateway = Gateway(lan.gateway, rules, "--mqtt", f"{broker.url}?version={version}").ready()
    gateway.sql(stream("meters/a"))
    sent, is_done = 0, threading.Event()
    with Mqtt(broker, "none") as meter:

        def report() -> None:
            nonlocal sent
            while not is_done.is_set():
                meter.publish("meters/a", {"kwh": 1})
                sent += 1

        reporter = threading.Thread(target=report)
        reporter.start()
        try:
            for topic in ["meters/+", "+/a", "meters/#", "meters/a"] * 15:
                gateway.sql(stream(topic))
        finally:
            is_done.set()
            reporter.join()
        meter.publish("meters/a", {"kwh": 0})
    until("the last", lambda: gateway.sql("SELECT * FROM pulses WHERE kwh = 0"))
    assert gateway.sql("SELECT sum(kwh) AS kwh FROM pulses") == [{"kwh": sent}]
