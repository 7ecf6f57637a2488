"""The KNX adapter against knxd, with xknx as the devices, and the simulated router against xknx."""

import json
import signal

import pytest

from rig.gateway import Gateway, transom
from rig.manual import PROJECT, examples
from rig.network import Host, Lan
from rig.process import daemon, peer
from rig.wait import until

ROUTER = "192.0.2.10"
TUNNEL = f"url = 'knx://{ROUTER}'"
ROUTING = "url = 'knx://224.0.23.12', interface = 'eth0'"

KNXD = """
[main]
addr = 1.1.250
client-addrs = 1.1.251:4
connections = bus,server
[bus]
driver = dummy
[server]
server = ets_router
interface = eth0
discover = true
tunnel = tunnel
router = router
[tunnel]
[router]
"""

MOMENT = {"year": 2030, "month": 5, "day": 1, "hour": 7, "minutes": 30, "seconds": 5}

# A type, a value as xknx has it, and as we show it.
SAMPLES: list[tuple[str, object, str]] = [
    ("1.001", "on", "true"),
    ("2.001", {"control": True, "value": "off"}, "2"),
    ("3.007", {"control": "decrease", "step_code": 3}, "-3"),
    ("5.001", 50, "50"),
    ("5.003", 360, "360"),
    ("5.010", 1, "1"),
    ("6.010", -100, "-100"),
    ("7.003", 1230, "1230"),
    ("8.001", -30000, "-30000"),
    ("8.010", -12.5, "-12.5"),
    ("9.001", -20.48, "-20.48"),
    ("10.001", {"hour": 22, "minutes": 5, "seconds": 9}, "22:05:09"),
    ("11.001", {"year": 2030, "month": 5, "day": 1}, "2030-05-01"),
    ("12.001", 4_000_000_000, "4000000000"),
    ("13.010", -2_000_000_000, "-2000000000"),
    ("14.056", 230.1, "230.1"),
    ("16.001", "Tür zu", "Tür zu"),
    ("17.001", 64, "64"),
    ("18.001", {"scene_number": 2, "learn": True}, "-2"),
    ("19.001", MOMENT, "2030-05-01T07:30:05Z"),
    ("20.102", "economy", "economy"),
    ("29.010", -(2**40), str(-(2**40))),
    ("232.600", {"red": 1, "green": 2, "blue": 3}, "66051"),
]


class Devices:
    """xknx, on a tunnel of its own."""

    def __init__(self, host: Host, interface: str) -> None:
        self.process = host.start("xknx", *peer("knx_devices"), interface)
        self.process.wait_for("connected")

    def order(self, *words: object) -> None:
        done = len(self.process.said("done"))
        self.process.tell(json.dumps(words))
        self.process.wait_for("done", done + 1)

    def heard(self, address: str) -> object:
        return json.loads(self.process.wait_for(f"heard {address} "))


class Bus:
    """knxd and the devices behind it, on a host that can be unplugged."""

    def __init__(self, lan: Lan) -> None:
        self.host = lan.host("router", f"{ROUTER}/24")
        self.host.run("ip", "route", "add", "224.0.0.0/4", "dev", "eth0")
        self.power_on()

    def power_on(self) -> None:
        self.host.start("knxd", *daemon("knxd"), self.host.write("knxd.ini", KNXD))
        until("knxd to listen", lambda: ":3671" in self.host.run("ss", "-uln"))
        self.devices = Devices(self.host, ROUTER)


def rules(route: str) -> str:
    return f"""
        CREATE STREAM button (pressed BOOLEAN) USING knx WITH ({route}, pressed.at = '2/0/1 1.001');
        CREATE TABLE rooms (room TEXT PRIMARY KEY, celsius FLOAT, lit BOOLEAN) USING knx WITH (
          {route}, celsius.hall.at = '17/2/3 9.001', lit.hall.at = '1/1/2 1.001');
        CREATE SERVICE INTERFACE relay {{ ACTION turn(state BOOLEAN) : (done BOOLEAN) }};
        CREATE SERVICE lamp IMPLEMENTS relay
          USING knx WITH ({route}, state.at = '1/1/1 1.001 state 1/1/2');
    """


def expect_hall(gateway: Gateway, celsius: float, *, lit: bool) -> None:
    hall = [{"room": "hall", "celsius": celsius, "lit": lit}]
    until(str(hall), lambda: gateway.sql("SELECT * FROM rooms") == hall)


def expect_all_to_work(gateway: Gateway, bus: Bus) -> None:
    gateway.service("lamp", state="present")
    presses = gateway.watch("button")
    bus.devices.order("write", "2/0/1", "1.001", True)
    assert presses.next().row["pressed"] is True
    assert gateway.sql("CALL lamp.turn(true)") == [{"done": True}]
    assert bus.devices.process.said("heard 1/1/1 ") == ['"on"']


@pytest.mark.parametrize("route", [TUNNEL, ROUTING], ids=["tunnel", "routing"])
def test_each_type_in_both_directions(lan: Lan, route: str) -> None:
    bus = Bus(lan)
    points = "".join(f"\n4/0/{n} {dpt}" for n, (dpt, _, _) in enumerate(SAMPLES))
    statements = f"""
        CREATE STREAM heard (type TEXT, text TEXT) USING knx WITH ({route}, points = '{points}');
        CREATE SERVICE INTERFACE sender {{ ACTION send(value TEXT) : (done BOOLEAN) }};
    """
    for n, (dpt, _, _) in enumerate(SAMPLES):
        options = f"{route}, value.at = '5/0/{n} {dpt}'"
        statements += f"CREATE SERVICE s{n} IMPLEMENTS sender USING knx WITH ({options});"
    gateway = Gateway(lan.gateway, statements, "--zone", "UTC").ready()
    heard = gateway.watch("heard")
    for n, (dpt, theirs, ours) in enumerate(SAMPLES):
        bus.devices.order("write", f"4/0/{n}", dpt, theirs)
        assert heard.next().row.items() >= {"type": dpt, "text": ours}.items()
        bus.devices.order("decode", f"5/0/{n}", dpt)
        assert gateway.sql(f"CALL s{n}.send('{ours}')") == [{"done": True}]
        got = bus.devices.heard(f"5/0/{n}")
        if isinstance(got, dict) and isinstance(theirs, dict):
            got = {key: got[key] for key in theirs}
        assert got == theirs, dpt
    assert gateway.errors() == []


@pytest.mark.parametrize("route", [TUNNEL, ROUTING], ids=["tunnel", "routing"])
def test_a_cut_link_is_an_outage_and_values_are_read_again(lan: Lan, route: str) -> None:
    bus = Bus(lan)
    gateway = Gateway(lan.gateway, rules(route)).ready()
    expect_hall(gateway, 21.5, lit=False)
    bus.host.unplug()
    gateway.service("lamp", state="absent")
    outages = "SELECT source FROM sys.outages WHERE ended IS NULL"
    until("both outages", lambda: len(gateway.sql(outages)) == 2)
    bus.devices.order("write", "17/2/3", "9.001", 18)
    bus.host.plug_in()
    expect_hall(gateway, 18, lit=False)
    until("their end", lambda: not gateway.sql(outages))
    expect_all_to_work(gateway, bus)


def test_an_interface_reboots(lan: Lan) -> None:
    bus = Bus(lan)
    gateway = Gateway(lan.gateway, rules(TUNNEL)).ready()
    bus.devices.order("write", "17/2/3", "9.001", 18)
    expect_hall(gateway, 18, lit=False)
    bus.host.power_off()
    bus.power_on()
    # The gateway can be back before the devices are, and its first reads then go unanswered.
    ended = "SELECT reason FROM sys.outages WHERE source = 'button' AND ended IS NOT NULL"
    until("the outage", lambda: any("knx://" in str(row["reason"]) for row in gateway.sql(ended)))
    expect_all_to_work(gateway, bus)


def test_a_gateway_gives_its_tunnel_back_unless_it_is_killed(lan: Lan) -> None:
    bus = Bus(lan)
    # knxd has four tunnels, and the devices take one.
    for ending in [signal.SIGTERM] * 3 + [signal.SIGKILL]:
        gateway = Gateway(lan.gateway, rules(TUNNEL)).ready()
        expect_hall(gateway, 21.5, lit=False)
        gateway.process.stop(ending)
    bus.devices.order("write", "17/2/3", "9.001", 18)
    gateway = Gateway(lan.gateway, rules(TUNNEL)).ready()
    expect_hall(gateway, 18, lit=False)
    expect_all_to_work(gateway, bus)


def test_knxd_is_found_and_an_export_becomes_rules(lan: Lan) -> None:
    bus = Bus(lan)
    found = until("an answer", lambda: lan.gateway.run(transom(), "discover", "--for", "1s"))
    assert f"tunnelling: {TUNNEL}" in found
    assert f"routing: {ROUTING}" in found

    export = lan.gateway.folder / "export.csv"
    sample = PROJECT / "adapters/knx/tests/knx/export.csv"
    export.write_bytes(sample.read_text().replace("Lamp", "Küche").encode("cp1252"))
    statements = lan.gateway.run(transom(), "discover", "--ets", export)
    gateway = Gateway(lan.gateway, statements, env={"KNX_URL": f"knx://{ROUTER}"}).ready()
    assert gateway.sql('CALL "Küche on/off".turn(true)') == [{"done": True}]
    assert bus.devices.heard("1/1/1") == "on"
    values = [{"name": "Hall Temperature", "value": 21.5}, {"name": "Küche status", "value": 1}]
    until("the values", lambda: gateway.sql("SELECT name, value FROM knx_values") == values)


def test_the_manual_s_example_with_xknx_on_our_router(lan: Lan) -> None:
    lan.gateway.start("router", transom(), "sim", "knx", "--every", "1s").wait_for("listening on")
    gateway = Gateway(lan.gateway, "".join(examples("adapters/knx.md"))).ready()
    assert gateway.watch("button").next().row["pressed"] is True
    assert gateway.sql("CALL lamp.turn(true)") == [{"done": True}]
    rooms = [
        {"room": "hall", "celsius": 21.5, "lit": True},
        {"room": "roof", "celsius": None, "lit": None},
    ]
    until("the rooms", lambda: gateway.sql("SELECT * FROM rooms") == rooms)

    devices = Devices(lan.gateway, "127.0.0.1")
    devices.order("decode", "1/2/2", "5.001")
    devices.order("write", "1/2/1", "5.001", 40)
    assert devices.heard("1/2/2") == 40
    readings = [{"name": "Hall lamp", "value": 1}, {"name": "Hall temperature", "value": 21.5}]
    until("the readings", lambda: gateway.sql("SELECT name, value FROM readings") == readings)
