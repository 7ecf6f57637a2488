"""The example's night surveillance, with Mosquitto and cameras of aiocoap and python-zeroconf."""

import hashlib
from datetime import UTC, datetime

from rig.camera import Camera
from rig.gateway import EXAMPLE, Carrier, Gateway
from rig.mosquitto import Mosquitto, Mqtt
from rig.network import Lan
from rig.responders import Zeroconf


def zone_at_night() -> str:
    """A zone where it is past one in the morning. Its name gives the hours west of Greenwich."""
    return f"Etc/GMT{(datetime.now(UTC).hour + 11) % 24 - 12:+}"


def mount(lan: Lan, number: int, covers: str, cost: float) -> tuple[Camera, Zeroconf]:
    host = lan.host(f"camera{number}", f"192.0.2.{10 + number}/24")
    camera, responder = Camera(host, number, covers=covers, cost=cost), Zeroconf(host)
    responder.announce(camera.service)
    return camera, responder


def test_motion_brings_the_best_camera_s_photo_to_the_guard(lan: Lan) -> None:
    broker = Mosquitto(lan.host("broker", "192.0.2.2/24")).start()
    carrier = Carrier(lan.gateway)
    gateway = Gateway(
        lan.gateway,
        (EXAMPLE / "rules.sql").read_text() + (EXAMPLE / "sender.sql").read_text(),
        *["--mqtt", broker.url, "--zone", zone_at_night()],
        env={"MMS_URL": carrier.URL, "MMS_ACCOUNT": carrier.ACCOUNT, "MMS_TOKEN": carrier.TOKEN},
    ).ready()
    watching = gateway.watch("watching")
    far, _ = mount(lan, 1, "hall", cost=2)
    near, near_responder = mount(lan, 2, "hall", cost=0.5)
    blind, _ = mount(lan, 3, "yard", cost=0.1)
    assert {watching.next().row["id"] for _ in range(3)} == {1, 2, 3}

    def walk(client: Mqtt, message_number: int, expected: Camera) -> None:
        client.publish("sensors/7", "{not JSON")
        client.publish("sensors/7", {"accel_x": 80.5, "location": "hall"})
        client.publish("sensors/7", {"accel_x": 712.4, "location": "hall"})
        message = carrier.message(message_number)
        assert (message["to"], message["body"]) == ("+15555550101", "Motion: hall")
        assert carrier.pictures(message) == [("image/jpeg", expected.photo)]
        topic, alarm = client.next()
        assert topic == "alarms/hall"
        assert alarm["photo"]["sha256"] == hashlib.sha256(expected.photo).hexdigest()

    with Mqtt(broker, "alarms/#") as client:
        walk(client, 1, near)
        assert near.calls() == ["checkCoverage", "checkCost", "takePhoto"]
        assert far.calls() == ["checkCoverage", "checkCost"]
        assert blind.calls() == ["checkCoverage"]

        # Its server goes on answering, so only the goodbye can delete the row.
        near_responder.announce()
        watching.expect("-", {"service": near.name, "id": 2})
        walk(client, 2, far)

    assert len(gateway.errors()) == 2, "the two malformed messages, and nothing else"
    assert gateway.process.stop() == 0


def test_an_aiocoap_device_s_notifications_are_events(lan: Lan) -> None:
    rules = """
        CREATE SERVICE INTERFACE guarded { EVENT tampered : (level FLOAT) };
        CREATE DISCOVERY devices IMPLEMENTS guarded USING coap WITH (admit = 'auto');
        CREATE STREAM tamper (id INTEGER, level FLOAT) FROM EVENT guarded.tampered;
    """
    events = Gateway(lan.gateway, rules).ready().watch("tamper")
    camera, _ = mount(lan, 1, "hall", cost=1)
    camera.process.wait_for("observers: 1")
    for level in [0.25, 0.75]:
        camera.tamper(level)
        events.expect("+", {"id": 1, "level": level})
