"""The example of an adapter in Python."""

import shlex

from rig.gateway import EXAMPLE, Gateway
from rig.network import Lan

ADAPTER = EXAMPLE.parent / "python-adapter"


def test_it_announces_answers_reports_and_withdraws(lan: Lan) -> None:
    switch = lan.gateway.write("switches/hall-lamp", "0")
    arguments = shlex.join([str(ADAPTER / "switches.py"), str(switch.parent)]).replace("'", "''")
    rules = (ADAPTER / "rules.sql").read_text().replace("switches.py switches", arguments)
    gateway = Gateway(lan.gateway, rules, "--mdns", "off").ready()
    gateway.sql("CREATE QUERY lamps AS SELECT service, room FROM lamp")
    lamps, lights, changes = map(gateway.watch, ["lamps", "lights", "switched"])
    lamps.expect("+", {"service": "hall-lamp", "room": "hall"})

    gateway.sql("INSERT INTO motion VALUES ('hall')")
    lights.expect("+", {"service": "hall-lamp", "is_on": True})
    changes.expect("+", {"room": "hall", "is_on": True})

    switch.unlink()
    lamps.expect("-", {"service": "hall-lamp", "room": "hall"})
