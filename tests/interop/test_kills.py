"""`kill -9` again and again, under a load of every kind. TRANSOM_KILLS=1000 makes it a long run."""

import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MessageState

from rig.gateway import Gateway, fetch
from rig.mosquitto import Mosquitto
from rig.network import Lan
from rig.wait import until

KILLS = int(os.environ.get("TRANSOM_KILLS", "8"))
PAUSE = 0.02


def rules(broker: Mosquitto, port: int, edition: int) -> str:
    """Each edition changes a stream, a topic or a query, and none changes what is counted."""
    spare = ", spare TEXT" if edition & 1 else ""
    level = "#" if edition & 2 else "+"
    shown = ", n % 3 AS rest" if edition & 4 else ""
    return f"""
        CREATE STREAM posted (n INTEGER{spare});
        CREATE STREAM near (n INTEGER{spare}) USING mqtt WITH (topic = 'in/{level}');
        CREATE STREAM far (n INTEGER{spare})
          USING mqtt WITH (url = '{broker.url}', topic = 'in/{level}');
        CREATE QUERY arrivals WITH (retain = '1 day') AS
          SELECT n FROM posted UNION ALL SELECT n FROM near UNION ALL SELECT n FROM far;
        CREATE QUERY total AS SELECT count(*) AS n FROM arrivals [UNBOUNDED];
        CREATE QUERY sampled AS SELECT n{shown} FROM arrivals WHERE n % 4 = 0;
        CREATE SINK out FROM sampled USING http WITH (url = 'http://127.0.0.1:{port}/sink');

        CREATE SERVICE INTERFACE bell {{ ACTION ring(n INTEGER) : (ok BOOLEAN) TIMEOUT 1 MINUTE }};
        CREATE VIRTUAL TABLE bells (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
          BINDING PATTERNS FOR bells USING bell {{ ACTION ring(n) : (ok) }};
        CREATE SERVICE hall IMPLEMENTS bell USING http WITH (url = 'http://127.0.0.1:{port}/bell');
        CREATE QUERY rung AS SELECT b.ok FROM arrivals a, bells b WHERE b.n = a.n AND a.n % 8 = 0;
        CREATE QUERY unknowns WITH (retain = '1 day') AS
          SELECT CAST(input ->> 'n' AS INTEGER) AS n FROM sys.calls WHERE outcome = 'unknown';
    """


class Device(ThreadingHTTPServer):
    """A bell and a webhook, which count the numbers that they are sent."""

    def __init__(self) -> None:
        rung, posted = Counter[int](), Counter[int]()
        self.rung, self.posted = rung, posted

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                length = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(length)) < length:
                    return
                sent = json.loads(body)
                rows = sent if isinstance(sent, list) else [sent]
                heard = rung if self.path.startswith("/bell") else posted
                heard.update(row.get("row", row)["n"] for row in rows)
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(b'{"ok":true}')

            def log_message(self, *_: object) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """The gateway is killed in the middle of requests."""


class Publisher(Client):
    """When one try to connect fails, paho forgets that it had released a message at QoS 2, and
    publishes it anew. To any broker that is a second message, so this client remembers."""

    def _messages_reconnect_reset_out(self) -> None:
        messages = self._out_messages.values()
        released = [it for it in messages if it.state == MessageState.MQTT_MS_RESEND_PUBREL]
        super()._messages_reconnect_reset_out()
        for message in released:
            message.state = MessageState.MQTT_MS_RESEND_PUBREL


class Load:
    """Writers that each send numbers of their own, until they are stopped."""

    def __init__(self, broker: Mosquitto) -> None:
        self.acknowledged: list[int] = []
        self._numbers: Iterator[int] = itertools.count(1)
        self._stopped = threading.Event()
        targets = itertools.product([broker.address, "127.0.0.1"], [1, 2])
        self._writers = [threading.Thread(target=self._publish, args=it) for it in targets]
        self._writers.append(threading.Thread(target=self._post))
        for writer in self._writers:
            writer.daemon = True
            writer.start()

    def stop(self) -> None:
        self._stopped.set()
        until("the last acknowledgements", lambda: not any(it.is_alive() for it in self._writers))

    def _post(self) -> None:
        while not self._stopped.wait(PAUSE):
            n = next(self._numbers)
            try:
                fetch(f"{Gateway.URL}/v1/tables/posted/rows", json.dumps({"n": n}))
                self.acknowledged.append(n)
            except (OSError, HTTPException):
                pass

    def _publish(self, address: str, qos: int) -> None:
        """The client keeps its session, and sends again what was not acknowledged."""
        client = Publisher(CallbackAPIVersion.VERSION2, f"writer-{qos}", clean_session=False)
        client.reconnect_delay_set(1, 1)
        client.connect(address)
        client.loop_start()
        sent: dict[int, MQTTMessageInfo] = {}
        done: set[int] = set()
        client.on_publish = lambda _, __, mid, *___: done.add(mid)
        while not self._stopped.is_set() or sent:
            time.sleep(PAUSE)
            if len(sent) < 10 and not self._stopped.is_set():
                n = next(self._numbers)
                sent[n] = client.publish(f"in/{qos}", json.dumps({"n": n}), qos)
            for n in [n for n, message in sent.items() if message.mid in done]:
                done.remove(sent.pop(n).mid)
                self.acknowledged.append(n)
        client.disconnect()
        client.loop_stop()


def test_nothing_is_lost_counted_twice_or_done_twice(lan: Lan) -> None:
    broker = Mosquitto(lan.host("broker", "192.0.2.2/24")).queue_without_limit().start()
    device, seeded = Device(), random.Random(1)

    def edited() -> str:
        return rules(broker, device.server_port, seeded.randrange(8))

    gateway = Gateway(lan.gateway, edited(), "--mdns", "off").ready()
    broker.process.wait_for("(QoS ")
    load = Load(broker)
    for _ in range(KILLS):
        # The clients wait a second before they connect again.
        time.sleep(seeded.uniform(0, 0.8))
        if seeded.random() < 0.3:
            lan.gateway.write("rules.sql", edited())
            gateway.process.send(signal.SIGHUP)
            time.sleep(seeded.uniform(0, 0.2))
        gateway.process.stop(signal.SIGKILL)
        gateway = Gateway(lan.gateway, edited(), "--mdns", "off").ready()
    load.stop()

    def numbers(relation: str) -> Counter[int]:
        return Counter(row["n"] for row in gateway.sql(f"SELECT n FROM {relation}"))

    until("every acknowledged message", lambda: numbers("arrivals").keys() >= {*load.acknowledged})
    arrivals = numbers("arrivals")
    assert [n for n, times in arrivals.items() if times > 1] == []
    assert numbers("total") == {len(arrivals): 1}
    sampled, pressed = ({n for n in arrivals if n % nth == 0} for nth in (4, 8))
    until("every row of the sink", lambda: device.posted.keys() == sampled)
    until("every action", lambda: {*device.rung, *numbers("unknowns")} == pressed)
    assert [n for n, times in device.rung.items() if times > 1] == []
    print(
        f"{KILLS} kills: {len(load.acknowledged)} messages acknowledged,",
        f"{len(device.rung)} actions done, {len(numbers('unknowns'))} unknown,",
        f"{device.posted.total() - len(sampled)} of {len(sampled)} sink rows repeated",
    )
