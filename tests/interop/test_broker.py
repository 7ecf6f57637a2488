"""The embedded broker under Mosquitto's clients and paho, on each version of MQTT."""

import json
import signal
import threading
from queue import SimpleQueue

import pytest
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from rig.gateway import Gateway
from rig.network import Host, Lan
from rig.process import Word, daemon
from rig.wait import PATIENCE, until

RULES = """
CREATE STREAM pulse (n INTEGER) USING mqtt WITH (topic = 'pulse', retain = '1 day');
CREATE TABLE states (device TEXT PRIMARY KEY, state TEXT PATH '$')
  USING mqtt WITH (topic = 'homie/{device}/$state');
"""
PROTOCOLS = [MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5]


def start(host: Host) -> Gateway:
    return Gateway(host, RULES, "--mdns", "off").ready()


def crash(host: Host, gateway: Gateway) -> Gateway:
    gateway.process.stop(signal.SIGKILL)
    return start(host)


def persistent(name: str, protocol: MQTTProtocolVersion) -> Client:
    """A client with a session that lasts. It connects, and connects again, once its loop runs."""
    if protocol == MQTTProtocolVersion.MQTTv5:
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=protocol)
        session = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        session.SessionExpiryInterval = 3600
        client.connect_async("127.0.0.1", clean_start=False, properties=session)
    else:
        client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False, protocol=protocol)
        client.connect_async("127.0.0.1")
    client.reconnect_delay_set(1, 1)
    return client


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv5"])
def test_mosquitto_s_clients_find_their_messages_after_a_kill(lan: Lan, version: str) -> None:
    host = lan.gateway
    gateway = start(host)
    options: list[Word] = ["-h", "127.0.0.1", "-V", version]
    publish, subscribe = [*daemon("mosquitto_pub"), *options], [*daemon("mosquitto_sub"), *options]
    sleeper: list[Word] = [*subscribe, "-c", "-i", "sleeper", "-q", 2, "-t", "orders/#"]
    host.run(*sleeper, "-E")
    host.run(*publish, "-t", "homie/lamp/$state", "-m", "ready", "-r", "-q", 1)
    for qos in range(3):
        host.run(*publish, "-t", f"orders/{qos}", "-m", "open", "-q", qos)
    gateway = crash(host, gateway)

    queued = host.run(*sleeper, "-C", 2, "-F", "%t %q %p").splitlines()
    assert queued == ["orders/1 1 open", "orders/2 2 open"]
    retained = host.run(*subscribe, "-t", "homie/+/$state", "-C", 1, "-F", "%t %r %p")
    assert retained == "homie/lamp/$state 1 ready\n"
    assert gateway.sql("SELECT * FROM states") == [{"device": "lamp", "state": "ready"}]

    will: list[Word] = ["--will-topic", "homie/lamp/$state", "--will-payload", "lost"]
    lamp = host.start("lamp", *subscribe, "-t", "homie/#", *will)
    lamp.wait_for("ready")
    lamp.stop(signal.SIGKILL)
    until("the will", lambda: gateway.sql("SELECT * FROM states WHERE state = 'lost'"))


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_paho_s_messages_count_once_through_kills(
    lan: Lan, protocol: MQTTProtocolVersion, qos: int
) -> None:
    gateway, total = start(lan.gateway), 900
    heard: list[int] = []
    subscribed, acknowledged = threading.Event(), threading.Semaphore(0)
    panel, meter = persistent("panel", protocol), persistent("meter", protocol)
    panel.on_connect = lambda client, *_: client.subscribe("pulse", qos)
    panel.on_subscribe = lambda *_: subscribed.set()
    panel.on_message = lambda _, __, message: heard.append(json.loads(message.payload)["n"])
    panel.loop_start()
    assert subscribed.wait(PATIENCE)
    meter.on_publish = lambda *_: acknowledged.release()
    for n in range(total):
        meter.publish("pulse", json.dumps({"n": n}), qos)
    meter.loop_start()
    for count in range(total):
        assert acknowledged.acquire(timeout=PATIENCE)
        if count in (100, 500):
            gateway = crash(lan.gateway, gateway)

    assert sorted(row["n"] for row in gateway.sql("SELECT n FROM pulse")) == list(range(total))
    until("the subscriber to have them all", lambda: len(set(heard)) == total)
    assert qos == 1 or len(heard) == total
    for client in (panel, meter):
        client.disconnect()
        client.loop_stop()


def test_a_version_5_request_keeps_its_properties_across_a_kill(lan: Lan) -> None:
    host = lan.gateway
    gateway = start(host)
    options: list[Word] = ["-h", "127.0.0.1", "-V", "mqttv5", "-q", 1, "-t", "ask"]
    host.run(*daemon("mosquitto_sub"), *options, "-c", "-i", "door", "-E")
    properties: list[Word] = ["-D", "publish", "response-topic", "answer"]
    properties += ["-D", "publish", "correlation-data", "42"]
    properties += ["-D", "publish", "user-property", "from", "lobby"]
    host.run(*daemon("mosquitto_pub"), *options, *properties, "-m", "open?")
    crash(host, gateway)

    heard: SimpleQueue[MQTTMessage] = SimpleQueue()
    door = persistent("door", MQTTProtocolVersion.MQTTv5)
    door.on_message = lambda _, __, message: heard.put(message)
    door.loop_start()
    assert (
        vars(heard.get(timeout=PATIENCE).properties).items()
        >= {
            "ResponseTopic": "answer",
            "CorrelationData": b"42",
            "UserProperty": [("from", "lobby")],
        }.items()
    )
    door.disconnect()
    door.loop_stop()
