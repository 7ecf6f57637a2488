"""Steps of the wall clock, which libfaketime makes for the gateway alone."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from rig.gateway import Gateway
from rig.network import Lan
from rig.wait import until

HOLD = 6
RULES = f"""
CREATE STREAM readings (n INTEGER) WITH (retain = '1 day');
CREATE TABLE doors (door TEXT PRIMARY KEY);
CREATE TABLE stamps (n INTEGER PRIMARY KEY, seen TIMESTAMP DEFAULT now());
CREATE QUERY ajar AS SELECT door FROM doors HELD FOR {HOLD} SECONDS;
"""
DECADE = 3650 * 86_400


def set_clock(lan: Lan, ahead: int) -> dict[str, str]:
    """Puts the false clock so many seconds ahead, and returns the environment that has it."""
    file = lan.gateway.folder / "clock"
    lan.gateway.write("clock.new", f"{ahead:+d}\n").replace(file)
    return {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def start(lan: Lan, ahead: int) -> Gateway:
    return Gateway(lan.gateway, RULES, "--mdns", "off", env=set_clock(lan, ahead)).ready()


def seconds_ahead(gateway: Gateway, n: int) -> float:
    query = f"INSERT INTO stamps (n) VALUES ({n}); SELECT seen FROM stamps WHERE n = {n}"
    return datetime.fromisoformat(gateway.sql(query)[0]["seen"]).timestamp() - time.time()


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("step", [DECADE, -DECADE])
def test_a_step_and_its_undoing_change_no_wait_history_or_timestamp(
    lan: Lan, step: int, restarts: bool
) -> None:
    gateway = start(lan, 0)
    gateway.sql("INSERT INTO readings VALUES (1), (2), (3); SELECT 1")
    opened = time.monotonic()
    gateway.sql("INSERT INTO doors VALUES ('back'); SELECT 1")
    for n, ahead in enumerate([step, 0]):
        if restarts:
            gateway.process.stop()
            gateway = start(lan, ahead)
        else:
            set_clock(lan, ahead)
        assert seconds_ahead(gateway, n) == pytest.approx(ahead, abs=60)
        gateway.sql("INSERT INTO readings VALUES (0); SELECT 1")

    until("the door to be reported", lambda: gateway.sql("SELECT door FROM ajar"))
    assert time.monotonic() - opened >= HOLD - 0.1
    assert gateway.sql("SELECT count(*) FROM readings WHERE n > 0") == [{"count": 3}]
