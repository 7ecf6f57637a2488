"""The BACnet adapter and the simulated controller, against bacpypes3."""

import signal

import pytest

from rig.gateway import Gateway, transom
from rig.manual import examples
from rig.network import Host, Lan
from rig.process import Process, peer
from rig.wait import until


def rules(site: str = "") -> str:
    """Only notifications can bring a change in time."""
    site = f"interface = 'eth0', device = 1001{site}"
    return f"""
        CREATE TABLE points (
          device INTEGER, object TEXT, name TEXT, description TEXT, units TEXT, value FLOAT,
          status TEXT, PRIMARY KEY (device, object)
        ) USING bacnet WITH ({site}, every = '1 hour');
        CREATE SERVICE INTERFACE positioner {{
          ACTION adjust(percent FLOAT) : (done BOOLEAN)
          ACTION switch(running BOOLEAN) : (done BOOLEAN, priority INTEGER)
        }};
        CREATE SERVICE vav IMPLEMENTS positioner USING bacnet WITH ({site},
          percent.at = 'analog-output 1', running.at = 'binary-output 1', priority = 10);
        CREATE VIRTUAL TABLE damper (percent FLOAT VIRTUAL, done BOOLEAN VIRTUAL)
        BINDING PATTERNS FOR damper USING positioner {{ ACTION adjust(percent) : (done) }};
        CREATE TABLE wanted (percent FLOAT);
        CREATE QUERY held KEEP AS SELECT d.done FROM wanted w JOIN damper d USING (percent);
    """


def start(host: Host, *flags: str) -> Process:
    device = host.start("bacpypes3", *peer("bacnet_device"), "192.0.2.2/24", *flags)
    device.wait_for("serving")
    return device


def shows(gateway: Gateway, point: str, value: float | None) -> None:
    """Waits until a point has this value, or with none, no row."""
    query = f"SELECT value FROM points WHERE object = '{point}'"
    rows = [] if value is None else [{"value": value}]
    until(f"{point} to be {value}", lambda: gateway.sql(query) == rows)


@pytest.mark.parametrize("way", ["--many", "--routed", "--bbmd"])
def test_we_follow_and_command_a_device(lan: Lan, way: str) -> None:
    device = start(lan.host("plant", "192.0.2.2/24"), way)
    # On another port, the gateway shares no broadcasts with the device.
    site = ", port = 47900, bbmd = '192.0.2.2:47808'" if way == "--bbmd" else ""
    gateway = Gateway(lan.gateway, rules(site)).ready()
    shows(gateway, "analog-input 1", 21.3)
    [row] = gateway.sql("SELECT name, description, units, status FROM points WHERE value = 21.3")
    assert list(row.values()) == ["Room °C", "North wall", "degrees-celsius", "ok"]
    shows(gateway, "analog-value 399", 399 if way == "--many" else None)
    device.tell("-4.5")
    shows(gateway, "analog-input 1", -4.5)
    assert gateway.sql("CALL vav.switch(true)") == [{"done": True, "priority": 10}]
    shows(gateway, "binary-output 1", 1)
    assert gateway.errors() == []


def test_a_device_that_reboots_is_commanded_and_subscribed_to_again(lan: Lan) -> None:
    host = lan.host("plant", "192.0.2.2/24")
    device, gateway = start(host), Gateway(lan.gateway, rules()).ready()
    gateway.sql("INSERT INTO wanted VALUES (55)")
    shows(gateway, "analog-output 1", 55)
    host.power_off()
    device = start(host)
    device.wait_for("held at 55")
    device.tell("30")
    shows(gateway, "analog-input 1", 30)


def test_a_held_output_is_not_lost_to_another_writer(lan: Lan) -> None:
    device = start(lan.host("plant", "192.0.2.2/24"))
    gateway = Gateway(lan.gateway, rules()).ready()
    gateway.sql("INSERT INTO wanted VALUES (55)")
    until("the write", lambda: gateway.sql("SELECT done FROM held"))
    device.wait_for("held at 55")
    device.tell("overwrite")
    device.wait_for("held at 55", times=2)
    gateway.error("was lost, and is set again")


def test_a_cut_link_freezes_no_value_and_loses_no_release(lan: Lan) -> None:
    host = lan.host("plant", "192.0.2.2/24")
    hasty = rules(", reply_timeout = '500 milliseconds'").replace("1 hour", "1 second")
    device, gateway = start(host), Gateway(lan.gateway, hasty).ready()
    gateway.sql("INSERT INTO wanted VALUES (55)")
    shows(gateway, "analog-output 1", 55)
    host.unplug()
    gateway.sql("DELETE FROM wanted")
    shows(gateway, "analog-output 1", None)
    gateway.error("device 1001")
    host.plug_in()
    device.wait_for("released")
    shows(gateway, "analog-output 1", 20)


def test_a_killed_gateway_releases_what_its_rules_no_longer_keep(lan: Lan) -> None:
    device, gateway = (
        start(lan.host("plant", "192.0.2.2/24")),
        Gateway(lan.gateway, rules()).ready(),
    )
    gateway.sql("INSERT INTO wanted VALUES (55)")
    device.wait_for("held at 55")
    gateway.process.stop(signal.SIGKILL)
    Gateway(lan.gateway, "CREATE TABLE other (n INTEGER);").ready()
    device.wait_for("released")


def test_what_discover_prints_makes_the_points_rows(lan: Lan) -> None:
    start(lan.host("plant", "192.0.2.2/24"))
    found = lan.gateway.run(transom(), "discover", "bacnet")
    assert '--   analog-input 1 "Room °C" is 21.3 degrees-celsius' in found
    offered = found.partition("choose a priority:\n")[2].replace("-- ", "")
    gateway = Gateway(lan.gateway, found + offered).ready()
    assert gateway.sql("CALL output_of_1001.adjust(70)") == [{"done": True}]
    shows(gateway, "analog-output 1", 70)


@pytest.mark.parametrize("flags", [[], ["--network", "5"]])
def test_bacpypes3_reads_and_commands_our_controller(lan: Lan, flags: list[str]) -> None:
    sim = ["sim", "bacnet", "--listen", "192.0.2.2:47808", *flags]
    lan.host("plant", "192.0.2.2/24").start("sim", transom(), *sim).wait_for("listening on")
    said = lan.gateway.run(*peer("bacnet_client"), "192.0.2.1/24")
    assert said.splitlines() == ["Room °C, degrees-celsius", "20.0", "55.0", "20.0"]


def test_the_manual_s_examples(lan: Lan) -> None:
    lan.gateway.start("sim", transom(), "sim", "bacnet").wait_for("listening on")
    gateway = Gateway(lan.gateway, "".join(examples("adapters/bacnet.md"))).ready()
    gateway.sql("INSERT INTO purge VALUES (100)")
    shows(gateway, "analog-input 2", 100)
    gateway.sql("DELETE FROM purge")
    shows(gateway, "analog-input 2", 20)
    room = [{"device": 1001, "celsius": 21.3, "occupied": True}]
    until("the room", lambda: gateway.sql("SELECT * FROM rooms") == room)
    gateway.service("fan-1001", state="waiting")
    gateway.sql('ADMIT SERVICE "fan-1001"')
    assert gateway.sql('CALL "fan-1001".switch(true)') == [{"done": True}]
