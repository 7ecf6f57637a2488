"""Discovery across a switch, with each of Avahi and python-zeroconf on the devices."""

import hashlib
import json
from dataclasses import dataclass, replace
from time import monotonic

import pytest

from rig.camera import Camera
from rig.figures import record
from rig.gateway import Gateway, Row, transom
from rig.network import Host, Lan
from rig.process import peer
from rig.responders import Avahi, Responder, Service, Zeroconf

Make = type[Avahi] | type[Zeroconf]

with_each_responder = pytest.mark.parametrize("make", [Avahi, Zeroconf])

# A device that has fallen silent is gone by then, so a row that lasts longer is not about to flap.
SILENCE_SECONDS = 10
CROWD = 500
CAMERA = {"service": "camera-1", "id": 1, "floor": None}


def rules(options: str = ", admit = 'auto'") -> str:
    return f"""
        CREATE SERVICE INTERFACE cameras {{ ACTION takePhoto(target TEXT) : (photo BLOB) }};
        CREATE DISCOVERY found IMPLEMENTS cameras USING coap WITH (match = 'kind=camera' {options});
        CREATE VIRTUAL TABLE camera (id INTEGER, floor TEXT, place TEXT VIRTUAL, photo BLOB VIRTUAL)
        BINDING PATTERNS FOR camera USING cameras {{ ACTION takePhoto(place) : (photo) }};
        CREATE QUERY watching AS SELECT service, id, floor FROM camera;
    """


@dataclass(frozen=True)
class Device:
    host: Host
    camera: Camera
    responder: Responder

    def announce(self, **more_txt: str) -> None:
        service = self.camera.service
        self.responder.announce(replace(service, txt=service.txt | more_txt))

    def is_called_by(self, gateway: Gateway) -> bool:
        [answer] = gateway.sql(f"""CALL "{self.camera.name}".takePhoto('hall')""")
        return bool(answer["photo"]["sha256"] == hashlib.sha256(self.camera.photo).hexdigest())


def device(lan: Lan, make: Make, address: str = "192.0.2.11/24", name: str = "first") -> Device:
    host = lan.host(name, address)
    return Device(host, Camera(host, 1), make(host))


@with_each_responder
def test_hello_changed_txt_and_goodbye(lan: Lan, make: Make) -> None:
    gateway = Gateway(lan.gateway, rules()).ready()
    watching, camera = gateway.watch("watching"), device(lan, make)

    start = monotonic()
    camera.announce()
    record(f"hello, {make.__name__}", watching.expect("+", CAMERA) - start)
    assert camera.is_called_by(gateway)
    camera.responder.wait_until_announced()

    start = monotonic()
    camera.announce(floor="2")
    upstairs = CAMERA | {"floor": "2"}
    watching.expect("-", CAMERA)
    record(f"changed TXT, {make.__name__}", watching.expect("+", upstairs) - start)

    start = monotonic()
    camera.responder.announce()
    record(f"goodbye, {make.__name__}", watching.expect("-", upstairs) - start)
    assert gateway.errors() == []


@with_each_responder
def test_a_pulled_cable_deletes_the_row_until_it_is_back(lan: Lan, make: Make) -> None:
    gateway = Gateway(lan.gateway, rules()).ready()
    watching, camera = gateway.watch("watching"), device(lan, make)
    camera.announce()
    watching.expect("+", CAMERA)
    camera.responder.wait_until_announced()

    start = monotonic()
    camera.host.unplug()
    record(f"cable pulled, {make.__name__}", watching.expect("-", CAMERA) - start)

    start = monotonic()
    camera.host.plug_in()
    record(f"cable put back, {make.__name__}", watching.expect("+", CAMERA) - start)
    assert camera.is_called_by(gateway)


@with_each_responder
def test_a_changed_address_leaves_the_row_alone(lan: Lan, make: Make) -> None:
    gateway = Gateway(lan.gateway, rules("") + 'ADMIT SERVICE "camera-1";').ready()
    watching, camera = gateway.watch("watching"), device(lan, make)
    camera.announce()
    watching.expect("+", CAMERA)
    camera.responder.wait_until_announced()

    start = monotonic()
    camera.host.set_addresses("192.0.2.99/24")
    camera.responder.follow_addresses()
    gateway.service("camera-1", state="present", address="coap://192.0.2.99:5683")
    record(f"changed address, {make.__name__}", monotonic() - start)
    assert camera.is_called_by(gateway)
    watching.expect_none(before=start + SILENCE_SECONDS)
    assert gateway.errors() == []


@with_each_responder
def test_a_device_on_two_networks_is_one_row_and_outlasts_either(lan: Lan, make: Make) -> None:
    lan.gateway.add_interface("198.51.100.1/24")
    gateway = Gateway(lan.gateway, rules("") + 'ADMIT SERVICE "camera-1";').ready()
    watching, host = gateway.watch("watching"), lan.host("first", "192.0.2.11/24")
    host.add_interface("198.51.100.11/24")
    camera = Device(host, Camera(host, 1), make(host))
    camera.announce()
    watching.expect("+", CAMERA)
    camera.responder.wait_until_announced()

    addresses = [f"coap://{address}:5683" for address in host.addresses]
    in_use = addresses.index(gateway.service("camera-1")["address"])
    start = monotonic()
    host.unplug(in_use)
    gateway.service("camera-1", state="present", address=addresses[1 - in_use])
    record(f"one of two cables pulled, {make.__name__}", monotonic() - start)
    assert camera.is_called_by(gateway)
    watching.expect_none(before=start + SILENCE_SECONDS)
    assert gateway.errors() == []


@with_each_responder
@pytest.mark.parametrize("address", ["2001:db8::11", "fe80::11"])
def test_a_device_with_only_ipv6_is_found_and_called(lan: Lan, make: Make, address: str) -> None:
    gateway = Gateway(lan.gateway, rules()).ready()
    camera = device(lan, make, f"{address}/64")
    camera.announce()
    assert f"[{address}" in gateway.service("camera-1", state="present")["address"]
    assert camera.is_called_by(gateway)


@with_each_responder
def test_an_admitted_name_is_not_trusted_at_a_second_address(lan: Lan, make: Make) -> None:
    gateway = Gateway(lan.gateway, rules("")).ready()
    watching, first = gateway.watch("watching"), device(lan, make)
    second = device(lan, make, "192.0.2.66/24", "second")
    first.announce()
    gateway.service("camera-1", state="waiting")
    gateway.sql('ADMIT SERVICE "camera-1"')
    watching.expect("+", CAMERA)

    second.announce(floor="9")
    gateway.error("192.0.2.66")
    assert "192.0.2.66" in gateway.service("camera-1", state="present")["reason"]
    assert first.is_called_by(gateway)

    first.responder.announce()
    watching.expect("-", CAMERA)
    gateway.service("camera-1", state="waiting", address="coap://192.0.2.66:5683")
    assert second.camera.calls() == []

    gateway.sql('ADMIT SERVICE "camera-1"')
    watching.expect("+", CAMERA | {"floor": "9"})
    assert second.is_called_by(gateway)


def test_python_zeroconf_sees_the_gateway_come_and_go(lan: Lan) -> None:
    laptop = lan.host("laptop", "192.0.2.50/24")
    browser = laptop.start("browser", *peer("browser"), "_transom._tcp")
    gateway = Gateway(
        lan.gateway, "", "--listen", "0.0.0.0:7420", "--admin-token", "t" * 32
    ).ready()
    found = json.loads(browser.wait_for("found "))
    assert "192.0.2.1" in found["addresses"]
    assert set(found["addresses"]) <= set(lan.gateway.addresses)
    assert (found["port"], found["txt"]["api"]) == (7420, "/v1")

    assert gateway.process.stop() == 0
    browser.wait_for("gone Transom")


def test_what_discover_prints_passes_check_and_admits_the_devices(lan: Lan) -> None:
    camera = device(lan, Zeroconf)
    camera.announce()
    lamp = Service('Zoë\'s "big" lamp; v1.2', {"note": "-- */ '"}, port=80, kind="_http._tcp")
    avahi = Avahi(lan.host("shed", "192.0.2.12/24"))
    avahi.announce(lamp, Service("Broker", port=1883, kind="_mqtt._tcp"))
    for responder in [camera.responder, avahi]:
        responder.wait_until_announced()

    statements = lan.gateway.run(transom(), "discover")
    assert "--mqtt mqtt://192.0.2.12:1883" in statements
    lan.gateway.run(transom(), "check", lan.gateway.write("found.sql", statements))

    gateway = Gateway(lan.gateway, statements).ready()
    for name in ["camera-1", lamp.instance]:
        gateway.service(name.replace("'", "''"), state="present")


@with_each_responder
def test_five_hundred_devices_become_rows_and_stay(lan: Lan, make: Make) -> None:
    host = lan.host("crowd", "192.0.2.11/24")
    host.start("crowd", *peer("crowd"), 20_000, CROWD).wait_for("ready")
    txt = [{"kind": "camera", "id": str(n)} for n in range(CROWD)]
    services = [Service(f"device-{n}", txt[n], port=20_000 + n) for n in range(CROWD)]
    rows: list[Row] = [{"service": f"device-{n}", "id": n, "floor": None} for n in range(CROWD)]

    def expect_all(gateway: Gateway, what: str, start: float) -> None:
        watching = gateway.watch("watching")
        changes = [watching.next() for _ in rows]
        assert {change.op for change in changes} == {"+"}
        assert sorted((change.row for change in changes), key=lambda row: row["id"]) == rows
        record(f"{CROWD} {what}, {make.__name__}", changes[-1].heard - start)
        watching.expect_none(before=start + SILENCE_SECONDS)
        assert gateway.errors() == []
        assert gateway.process.stop() == 0

    responder, gateway = make(host), Gateway(lan.gateway, rules()).ready()
    start = monotonic()
    responder.announce(*services)
    expect_all(gateway, "announced at once", start)

    start = monotonic()
    expect_all(Gateway(lan.gateway, rules()).ready(), "there before the gateway starts", start)
