"""The MQTT source and sink against Mosquitto."""

import signal

import pytest

from rig.gateway import Gateway
from rig.mosquitto import Mosquitto, Mqtt, certify
from rig.network import Lan
from rig.responders import Avahi, Service
from rig.wait import until

PASSWORD = "p@ss/w:rd"


def relay(options: str = "") -> str:
    """Rules that pass `in/ROOM` on to `out/ROOM`."""
    return f"""
        CREATE STREAM readings (room TEXT, n INTEGER)
          USING mqtt WITH (topic = 'in/{{room}}' {options});
        CREATE SINK copies FROM readings USING mqtt WITH (topic = 'out/{{room}}' {options});
    """


def secure_relay(lan: Lan, broker: Mosquitto, ca: object, password: str) -> Gateway:
    rules = relay(f", user = 'gateway', password = env('PASSWORD'), ca = file('{ca}')")
    url = f"mqtts://{broker.address}"
    return Gateway(lan.gateway, rules, "--mqtt", url, env={"PASSWORD": password})


def expect_relayed(broker: Mosquitto, n: int) -> None:
    with Mqtt(broker, "out/#") as client:
        client.publish("in/hall", {"n": n})
        assert client.next() == ("out/hall", {"room": "hall", "n": n})


@pytest.fixture
def broker(lan: Lan) -> Mosquitto:
    return Mosquitto(lan.host("broker", "192.0.2.2/24"))


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_source_and_sink_carry_on_after_a_restart(
    lan: Lan, broker: Mosquitto, end: signal.Signals
) -> None:
    rules = f"""{relay()}
        CREATE STREAM notes (text TEXT);
        CREATE SINK board FROM notes USING mqtt WITH (topic = 'board', retain = true);
    """
    gateway = Gateway(lan.gateway, rules, "--mqtt", broker.start().url).ready()
    expect_relayed(broker, 1)

    broker.process.stop(end)
    gateway.error(broker.address)
    gateway.sql("INSERT INTO notes VALUES ('written meanwhile')")
    broker.start().process.wait_for("in/+ (QoS 1)")

    expect_relayed(broker, 2)
    with Mqtt(broker, "board") as client:
        assert client.next() == ("board", {"text": "written meanwhile"})


def test_a_retained_message_fills_a_table_and_is_no_event(lan: Lan, broker: Mosquitto) -> None:
    rules = f"""{relay()}
        CREATE TABLE latest (room TEXT PRIMARY KEY, n INTEGER)
          USING mqtt WITH (topic = 'in/{{room}}');
    """
    with Mqtt(broker.start(), "out/#") as client:
        client.publish("in/hall", {"n": 1}, retain=True)
        gateway = Gateway(lan.gateway, rules, "--mqtt", broker.url).ready()
        gateway.watch("latest").expect("+", {"room": "hall", "n": 1})
        client.publish("in/hall", {"n": 2})
        assert client.next() == ("out/hall", {"room": "hall", "n": 2})


def test_tls_with_a_login(lan: Lan, broker: Mosquitto) -> None:
    ca = broker.add_tls("gateway", PASSWORD)
    secure_relay(lan, broker.start(), ca, PASSWORD).ready()
    expect_relayed(broker, 1)
    assert broker.process.said("u'gateway'")


def test_a_wrong_password_is_reported_and_not_shown(lan: Lan, broker: Mosquitto) -> None:
    ca = broker.add_tls("gateway", "another")
    gateway = secure_relay(lan, broker.start(), ca, PASSWORD)
    gateway.error("refused")
    assert not gateway.process.said("INFO ready")
    assert PASSWORD not in "".join(gateway.process.lines + gateway.errors())


def test_a_broker_that_another_authority_vouches_for_is_refused(
    lan: Lan, broker: Mosquitto
) -> None:
    broker.add_tls("gateway", PASSWORD)
    gateway = secure_relay(lan, broker.start(), certify(broker.host, "other"), PASSWORD)
    gateway.error("certificate")
    assert not broker.process.said("u'gateway'")


def test_a_broker_that_avahi_announces_is_found(lan: Lan, broker: Mosquitto) -> None:
    gateway = Gateway(lan.gateway, relay(), "--mqtt", "mdns")
    Avahi(broker.start().host).announce(Service("Mosquitto", port=1883, kind="_mqtt._tcp"))
    gateway.ready()
    expect_relayed(broker, 1)


def test_the_authority_can_be_given_as_a_flag(lan: Lan, broker: Mosquitto) -> None:
    ca = broker.add_tls("gateway", "sesame")
    url = f"mqtts://gateway:sesame@{broker.start().address}"
    Gateway(lan.gateway, relay(), "--mqtt", url, "--mqtt-ca", ca).ready()
    expect_relayed(broker, 1)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_nothing_is_lost_while_the_gateway_is_killed_and_the_broker_restarts(
    lan: Lan, broker: Mosquitto, version: str
) -> None:
    rules = "CREATE TABLE seen (n INTEGER PRIMARY KEY) USING mqtt WITH (topic = 'seen');"
    flags = ["--mqtt", f"{broker.persist().start().url}?version={version}"]
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    with Mqtt(broker, "none") as client:
        for n in range(200):
            client.publish("seen", {"n": n})
            if n == 100:
                gateway.process.stop(signal.SIGKILL)
    broker.process.stop()
    broker.start()

    gateway = Gateway(lan.gateway, rules, *flags).ready()
    until("every row", lambda: gateway.sql("SELECT count(*) AS n FROM seen") == [{"n": 200}])


def test_a_clean_stop_under_load_neither_loses_nor_repeats(lan: Lan, broker: Mosquitto) -> None:
    rules = """
        CREATE STREAM seen (n INTEGER) USING mqtt WITH (topic = 'seen');
        CREATE QUERY total AS SELECT count(*) AS rows, sum(n) AS sum, max(n) AS last FROM seen;
    """
    flags = ["--mqtt", broker.start().url]
    gateway = Gateway(lan.gateway, rules, *flags).ready()
    with Mqtt(broker, "none") as client:
        for n in range(1, 501):
            client.publish("seen", {"n": n})
            if n == 200:
                gateway.process.send(signal.SIGTERM)
    gateway.process.stop()

    gateway = Gateway(lan.gateway, rules, *flags).ready()
    total = until("the last row", lambda: gateway.sql("SELECT * FROM total WHERE last = 500"))
    assert total == [{"rows": 500, "sum": 125250, "last": 500}]
