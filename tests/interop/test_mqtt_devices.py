"""MQTT services and discovery through Mosquitto, and the embedded broker under paho."""

import json
from queue import SimpleQueue

import pytest
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from rig.gateway import Gateway, transom
from rig.manual import PROJECT, example
from rig.mosquitto import Mosquitto, Mqtt, certify
from rig.network import Lan
from rig.process import daemon
from rig.wait import PATIENCE, until


@pytest.mark.parametrize("make", ["zigbee2mqtt", "tasmota", "shelly", "esphome"])
def test_each_maker_s_example_switches_its_light(lan: Lan, make: str) -> None:
    broker = Mosquitto(lan.gateway).start()
    rules = (PROJECT / "examples" / "mqtt-devices" / f"{make}.sql").read_text()
    gateway = Gateway(lan.gateway, rules, "--mqtt", broker.url).ready()
    switched = gateway.watch("switched")
    flags = ["--mqtt", broker.url, "--every", "300ms"]
    device = lan.gateway.start(make, transom(), "sim", "mqtt", make, *flags)
    assert {switched.next().row["lit"], switched.next().row["lit"]} == {True, False}
    device.wait_for('{"relay":false}')
    [row] = until(
        "a temperature", lambda: gateway.sql("SELECT * FROM climate WHERE temperature > 21")
    )
    assert row["room"] == "hall"
    assert gateway.errors() == []

    device.stop()
    until("the light to leave", lambda: gateway.sql("SELECT service FROM light") == [])


def test_the_manual_s_door_is_called_by_mqtt_5_s_request_and_response(lan: Lan) -> None:
    broker = Mosquitto(lan.gateway).start()
    heard: SimpleQueue[object] = SimpleQueue()

    def respond(client: Client, _: object, message: MQTTMessage) -> None:
        asked, inputs = vars(message.properties), json.loads(message.payload)
        if "ResponseTopic" not in asked:
            heard.put((message.topic, inputs))
            return
        answer = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        answer.CorrelationData = asked["CorrelationData"]
        allowed = json.dumps({"allowed": inputs["badge"] == "7"})
        client.publish(asked["ResponseTopic"], allowed, properties=answer)

    door = Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5)
    door.on_connect = lambda client, *_: client.subscribe("doors/lobby/+", qos=1)
    door.on_subscribe = lambda *_: heard.put("subscribed")
    door.on_message = respond
    door.connect(broker.address)
    door.loop_start()
    assert heard.get(timeout=PATIENCE) == "subscribed"

    gateway = Gateway(
        lan.gateway, example("adapters/mqtt-devices.md"), "--mqtt", broker.url
    ).ready()
    assert gateway.sql("CALL lobby.check('7')") == [{"allowed": True}]
    assert gateway.sql("CALL lobby.check('8')") == [{"allowed": False}]
    assert gateway.sql("CALL lobby.unlock(5)") == [{"sent": True}]
    assert heard.get(timeout=PATIENCE) == ("doors/lobby/unlock", {"seconds": 5})
    door.loop_stop()


@pytest.mark.parametrize("protocol", [MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5])
def test_paho_logs_in_to_the_embedded_broker(lan: Lan, protocol: MQTTProtocolVersion) -> None:
    host, ca = lan.gateway, certify(lan.gateway, "ca")
    passwords = host.folder / "passwords"
    host.run(*daemon("mosquitto_passwd"), "-c", "-b", passwords, "sensor", "sesame")
    Gateway(
        host,
        example("adapters/mqtt.md"),
        *("--mqtt-passwords", passwords, "--mqtt-tls-listen", f"{host.addresses[0]}:8883"),
        *(
            "--mqtt-tls-cert",
            ca.with_name("ca-server.pem"),
            "--mqtt-tls-key",
            ca.with_name("ca-server.key"),
        ),
    ).ready()
    heard: SimpleQueue[object] = SimpleQueue()

    def log_in(password: str) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, protocol=protocol, reconnect_on_failure=False)
        client.tls_set(str(ca))
        client.username_pw_set("sensor", password)
        client.on_connect = lambda _, __, ___, reason, ____: heard.put(reason.is_failure)
        client.on_message = lambda _, __, message: heard.put(json.loads(message.payload))
        client.connect(host.addresses[0], 8883)
        client.loop_start()
        return client

    log_in("wrong")
    assert heard.get(timeout=PATIENCE) is True
    client = log_in("sesame")
    assert heard.get(timeout=PATIENCE) is False
    client.subscribe("warnings/#")
    client.publish("climate/lab", '{"temperature": 31}')
    assert heard.get(timeout=PATIENCE) == {"text": "lab is hot", "c": 31}
    client.loop_stop()


def test_the_embedded_broker_does_not_start_off_loopback_without_passwords(lan: Lan) -> None:
    rules = lan.gateway.write("rules.sql", example("adapters/mqtt.md"))
    flags = ["--mqtt-listen", f"{lan.gateway.addresses[0]}:1883", "--mdns", "off"]
    lan.gateway.start("transom", transom(), "run", rules, *flags).wait_for("--mqtt-passwords")


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_relay_is_found_among_more_configs_than_mosquitto_queues(lan: Lan, version: str) -> None:
    broker = Mosquitto(lan.host("broker", "192.0.2.2/24")).start()
    flags = ["--mqtt", broker.url, "--quirks", "crowd"]
    with Mqtt(broker, "homeassistant/switch/#") as client:
        lan.gateway.start("esphome", transom(), "sim", "mqtt", "esphome", *flags)
        client.next()
    rules = """
    CREATE SERVICE INTERFACE relay { ACTION turn(state BOOLEAN) : (done BOOLEAN) };
    CREATE DISCOVERY relays IMPLEMENTS relay USING mqtt WITH (browse = 'homeassistant');
    """
    gateway = Gateway(lan.gateway, rules, "--mqtt", f"{broker.url}?version={version}")
    gateway.service("hall-relay/relay", state="waiting")
