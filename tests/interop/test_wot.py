"""The Web of Things adapter against node-wot, and the simulated lamp."""

import hashlib
import random
from pathlib import Path

import pytest

from rig.gateway import Gateway, transom
from rig.manual import example
from rig.network import Lan
from rig.process import Process
from rig.responders import Avahi, Service
from rig.wait import until

# node-wot's CoAP server cannot send an answer in blocks.
PHOTO = b"\xff\xd8\xff\xe0" + random.Random(1).randbytes(600) + b"\xff\xd9"
ANNOUNCED = {"http": ("_wot._tcp", 8080), "coap": ("_wot._udp", 5683)}


def start_thing(lan: Lan, protocol: str) -> Process:
    """node-wot announces no address record, so Avahi speaks for it."""
    host = lan.host("thing", "192.0.2.11/24")
    photo = host.folder / "photo.jpg"
    photo.write_bytes(PHOTO)
    thing = host.start(
        "node-wot", "node", Path(__file__).parent / "peers/thing.js", protocol, photo
    )
    thing.wait_for("ready")
    kind, port = ANNOUNCED[protocol]
    avahi = Avahi(host)
    avahi.announce(Service("eye", {"td": "/camera"}, port, kind))
    avahi.wait_until_announced()
    return thing


@pytest.mark.parametrize("protocol", list(ANNOUNCED))
def test_a_thing_implements_an_interface_with_no_mapping(lan: Lan, protocol: str) -> None:
    thing = start_thing(lan, protocol)
    rules = f"""
        CREATE SERVICE INTERFACE camera {{
          FUNCTION covers(target TEXT)    : (status BOOLEAN)
          FUNCTION zoom()                 : (factor FLOAT)
          ACTION   setZoom(factor FLOAT)  : (done BOOLEAN)
          ACTION   takePhoto(target TEXT) : (photo BLOB)
        }};
        CREATE DISCOVERY things IMPLEMENTS camera USING wot
          WITH (browse = '{ANNOUNCED[protocol][0]}', admit = 'auto');
    """
    gateway = Gateway(lan.gateway, rules).ready()
    gateway.service("eye", state="present")

    for place, status in [("hall", True), ("the yard", False)]:
        assert gateway.sql(f"CALL eye.covers('{place}')") == [{"status": status}]
    gateway.sql("CALL eye.setZoom(2.5)")
    assert gateway.sql("CALL eye.zoom()") == [{"factor": 2.5}]
    [answer] = gateway.sql("CALL eye.takePhoto('hall')")
    assert answer["photo"]["sha256"] == hashlib.sha256(PHOTO).hexdigest()
    assert thing.said("photographing ") == ['{"target":"hall"}']
    assert gateway.errors() == []


def test_events_come_by_long_polling(lan: Lan) -> None:
    """Over CoAP, node-wot 0.8.16 ends each observation as it registers it."""
    rules = """
        CREATE SERVICE INTERFACE guarded { EVENT tampered : (level FLOAT) };
        CREATE DISCOVERY things IMPLEMENTS guarded USING wot WITH (admit = 'auto');
        CREATE STREAM tamper (title TEXT, level FLOAT) FROM EVENT guarded.tampered;
    """
    thing = start_thing(lan, "http")
    gateway = Gateway(lan.gateway, rules).ready()
    tamper = gateway.watch("tamper")
    for number, level in enumerate([0.25, 0.75], start=1):
        thing.wait_for("subscribed", times=number)
        thing.tell(str(level))
        tamper.expect("+", {"title": "camera", "level": level})
    assert gateway.errors() == []


def test_discover_prints_an_interface_that_the_thing_covers(lan: Lan) -> None:
    start_thing(lan, "http")
    gateway = Gateway(lan.gateway, lan.gateway.run(transom(), "discover")).ready()
    gateway.service("eye", state="present")
    gateway.sql("CALL eye.set_zoom(4)")
    assert gateway.sql("CALL eye.zoom()") == [{"value": 4}]


def test_the_example_of_the_page(lan: Lan) -> None:
    gateway = Gateway(lan.gateway, example("adapters/wot.md")).ready()
    flags = ["--name", "porch", "--listen", "0.0.0.0:80", "--every", "200ms"]
    lan.host("lamp", "192.0.2.11/24").start("sim", transom(), "sim", "lamp", *flags)
    gateway.service("porch", state="waiting")
    gateway.sql("ADMIT SERVICE porch")
    until("a dark lamp", lambda: gateway.sql("CALL porch.brightness()") == [{"percent": 0}])
