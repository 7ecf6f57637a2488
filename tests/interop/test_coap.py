"""The CoAP adapter against aiocoap's and libcoap's servers, and our sensor against libcoap."""

import hashlib
import signal
from time import monotonic

import cbor2
import pytest

from rig.figures import record
from rig.gateway import Gateway, transom
from rig.manual import example
from rig.network import Host, Lan
from rig.process import Process, peer
from rig.responders import Service, Zeroconf

KEY = "correct horse"

ROOMS = """
    CREATE SERVICE INTERFACE room {
      ACTION show(line INTEGER, icon BLOB) : (shown BLOB)
      EVENT climate : (celsius FLOAT, humidity INTEGER, occupied BOOLEAN)
    };
    CREATE DISCOVERY rooms IMPLEMENTS room USING coap WITH (
      admit = 'auto', encoding = 'cbor', show.rt = 'example.display',
      climate.rt = 'example.climate', climate.accept = 'senml+cbor');
    CREATE STREAM air (celsius FLOAT, humidity INTEGER, occupied BOOLEAN) FROM EVENT room.climate;
"""


def start_room(host: Host) -> Process:
    room = host.start("aiocoap", *peer("room"))
    room.wait_for("ready")
    return room


def test_aiocoap_in_cbor_and_senml_at_listed_paths_and_across_a_reboot(lan: Lan) -> None:
    gateway = Gateway(lan.gateway, ROOMS).ready()
    air, host = gateway.watch("air"), lan.host("room", "192.0.2.11/24")
    room = start_room(host)
    Zeroconf(host).announce(Service("office"))
    room.wait_for("observers: 1")
    room.tell("21.5")
    air.expect("+", {"celsius": 21.5, "humidity": 40, "occupied": True})

    [answer] = gateway.sql("CALL office.show(2, CAST('abc' AS BLOB))")
    assert room.wait_for("showing ") == "{'line': 2, 'icon': b'abc'}"
    assert answer["shown"]["sha256"] == hashlib.sha256(b"cba").hexdigest()
    assert "/s/0 rt=example.climate obs" in lan.gateway.run(transom(), "discover", "_coap._udp")

    # With the cable out, not even ICMP tells that it was away.
    host.unplug()
    room.stop(signal.SIGKILL)
    room = start_room(host)
    host.plug_in()
    start = monotonic()
    room.wait_for("observers: 1")
    record("observed again after a reboot, aiocoap", monotonic() - start)
    # It came back with another reading, and no notification told of that.
    air.expect("+", {"celsius": 20.0, "humidity": 40, "occupied": True})
    room.tell("-3.1")
    air.expect("+", {"celsius": -3.1, "humidity": 40, "occupied": True})


def libcoap_gateway(lan: Lan, key: str) -> Gateway:
    rules = """
        CREATE SERVICE INTERFACE server {
          ACTION store(data TEXT) : (done BOOLEAN)
          FUNCTION fetch() : (data TEXT)
          EVENT tick : (time TEXT)
        };
        CREATE SERVICE libcoap IMPLEMENTS server USING coap WITH (
          url = 'coaps://192.0.2.11', psk_identity = 'gateway', psk = env('KEY'), send_key = false,
          store.method = 'PUT', store.path = '/example_data', store.payload = '{data}',
          fetch.method = 'GET', fetch.path = '/example_data', tick.rt = 'ticks');
        CREATE STREAM ticks (time TEXT) FROM EVENT server.tick;
    """
    return Gateway(lan.gateway, rules, env={"KEY": key}).ready()


def start_libcoap(host: Host, library: str) -> Process:
    server = host.start("libcoap", f"coap-server-{library}", "-k", KEY, "-v", 7)
    server.wait_for("created DTLS endpoint")
    return server


@pytest.mark.parametrize("library", ["openssl", "gnutls"])
def test_libcoap_behind_dtls_in_blocks_and_across_a_reboot(lan: Lan, library: str) -> None:
    host = lan.host("server", "192.0.2.11/24")
    server = start_libcoap(host, library)
    gateway = libcoap_gateway(lan, KEY)
    assert gateway.watch("ticks").next().row["time"]
    data = " ".join(map(str, range(2000)))
    gateway.sql(f"CALL libcoap.store('{data}')")
    assert gateway.sql("CALL libcoap.fetch()") == [{"data": data}]

    host.unplug()
    server.stop(signal.SIGKILL)
    start_libcoap(host, library)
    ticks = gateway.watch("ticks")
    host.plug_in()
    start = monotonic()
    record(f"observed again after a reboot, DTLS by {library}", ticks.next().heard - start)


def test_a_wrong_key_is_reported_and_not_shown(lan: Lan) -> None:
    start_libcoap(lan.host("server", "192.0.2.11/24"), "openssl")
    gateway = libcoap_gateway(lan, "wrong pony")
    gateway.error("check the identity and the key")
    gateway.service("libcoap", state="absent")
    assert "pony" not in "".join(gateway.process.lines + gateway.errors())


def start_sensor(lan: Lan, number: int, *flags: str) -> None:
    host = lan.host(f"sensor{number}", f"192.0.2.{10 + number}/24")
    command = ["sim", "coap-motion", "--id", str(number), "--listen", "0.0.0.0:5684", *flags]
    host.start("sim", transom(), *command).wait_for("is listening")


def test_libcoap_reads_our_sensor_through_dtls(lan: Lan) -> None:
    start_sensor(lan, 1, "--psk", KEY, "--encoding", "senml+cbor", "--every", "1 hour")
    file = lan.gateway.folder / "reading"
    login = ["-u", "gateway", "-k", KEY]
    lan.gateway.run("coap-client-openssl", *login, "-o", file, "coaps://192.0.2.11/motion")
    assert cbor2.loads(file.read_bytes()) == [{-2: "urn:dev:motion:1:", 0: "accel_x", 2: 0.0}]


def test_the_example_of_the_page(lan: Lan) -> None:
    gateway = Gateway(lan.gateway, example("adapters/coap.md"), env={"SENSOR_KEY": KEY}).ready()
    start_sensor(lan, 1, "--every", "100ms", "--encoding", "senml+cbor")
    start_sensor(lan, 2, "--every", "100ms", "--location", "vault", "--psk", KEY)
    moves, seen = gateway.watch("moves"), set[str]()
    deadline = monotonic() + 60
    while len(seen) < 2 and monotonic() < deadline:
        row = moves.next().row
        assert row["accel_x"] > 500
        seen.add(row["location"])
    assert seen == {"hall", "vault"}
