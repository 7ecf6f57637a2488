"""Gateways with their devices: what can be done to them, and what they then show.

tests/transom/upgrade.rs plays the same steps, and looks in the same way.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypedDict

from .devices import Answer, Devices
from .gateway import PATIENCE, Gateway, clock_at

# Each thing that can be seen, by a name that says where.
View = dict[str, Any]


class Step(TypedDict, total=False):
    on: str  # The gateway that takes `sql` or `rows`. By default it is the last.
    sql: str
    rows: dict[str, list[dict[str, Any]]]
    unanswered: list[tuple[str, str]]  # Requests, by path and body, that nothing waits for.
    answers: dict[str, Answer]
    stop: list[str]
    start: list[str]
    clock: str  # What the gateways that start from now on take the time to be.
    shows: View  # What has changed once all is quiet again.


@dataclass
class Layout:
    # The gateways in the order of their start, each with the SELECTs that show its state.
    gateways: dict[str, list[str]]
    # Each is at /NAME of the devices' server, which the rules know as env('NAME_URL').
    devices: list[str]
    # The idempotency keys that were used before the upgrade. Later ones are not compared.
    keys: list[str]


class Premises:
    def __init__(self, binary: Path, folder: Path, layout: Layout, signal: str = "TERM") -> None:
        """`signal` is that with which a step stops a gateway."""
        self._binary, self._folder, self._layout, self.signal = binary, folder, layout, signal
        self.devices = Devices({})
        self.running: dict[str, Gateway] = {}
        self.env = {f"{name.upper()}_URL": f"{self.devices.url}/{name}" for name in layout.devices}
        self._hub: Gateway | None = None

    def __enter__(self) -> Self:
        if len(self._layout.gateways) > 1:
            rules = "CREATE STREAM unused (n INTEGER) USING mqtt WITH (topic = 'unused')"
            (self._folder / "hub.sql").write_text(rules)
            self._hub = Gateway(self._binary, self._folder, "hub", {})
            self.env["TRANSOM_BRIDGE_BROKER"] = self._hub.after("the MQTT broker listens on ")
        return self

    def __exit__(self, *_: object) -> None:
        for gateway in filter(None, [*self.running.values(), self._hub]):
            gateway.end("KILL")
        self.devices.close()

    def launch(self, name: str) -> Gateway:
        self.running[name] = Gateway(self._binary, self._folder, name, self.env)
        return self.running[name]

    def take(self, step: Step) -> None:
        for name in step.get("stop", []):
            self.running[name].end(self.signal)
            del self.running[name]
        if "clock" in step:
            self.env |= clock_at(datetime.fromisoformat(step["clock"]))
        self.devices.answer(step.get("answers", {}))
        for name in step.get("start", []):
            gateway = self.launch(name)
            gateway.after("INFO ready")
            self.env[f"{name.upper()}_URL"] = gateway.url
        name = step.get("on", list(self._layout.gateways)[-1])
        if "sql" in step:
            self.running[name].sql(step["sql"])
        for table, rows in sorted(step.get("rows", {}).items()):
            self.running[name].request(f"/v1/tables/{table}/rows", json.dumps(rows))
        for path, body in step.get("unanswered", []):
            self.running[name].abandon(path, body)

    def view(self) -> View:
        view: View = {}
        for name, gateway in self.running.items():
            selects = self._layout.gateways[name]
            for select, rows in zip(selects, gateway.sql(";".join(selects)), strict=True):
                view[f"{name}: {select}"] = rows
            decisions = gateway.request("/v1/decisions?limit=1000")
            view[f"{name}: decisions"] = sorted(map(outline, decisions))
        for path, body, key in list(self.devices.requests):
            heard = view.setdefault(path, [])
            if not path.startswith("/sink"):
                # Calls may overtake each other.
                heard.append(f"{body} {key if key in self._layout.keys else ''}".rstrip())
                heard.sort()
            elif body not in heard:
                # A sink keeps its order, but may repeat a row.
                heard.append(body)
        return view

    def settle(self, quiet: float) -> View:
        """What is to be seen once it has not changed for `quiet` seconds."""
        earlier = None
        while (view := self.view()) != earlier:
            earlier = view
            time.sleep(quiet)
        return view

    def record(self, steps: Iterable[Step], quiet: float) -> list[Step]:
        """Takes the steps, and gives them back with what each shows."""
        recorded: list[Step] = []
        seen: View = {}
        for step in steps:
            self.take(step)
            view = self.settle(quiet)
            news = {name: value for name, value in view.items() if seen.get(name) != value}
            recorded.append(step | {"shows": news})
            seen = view
        return recorded

    def check(self, steps: Iterable[Step], ignored: tuple[str, ...] = ()) -> str | None:
        """Takes recorded steps, and tells of the first that does not come to show the same."""
        expected: View = {}
        for number, step in enumerate(steps):
            self.take(step)
            expected |= step["shows"]
            deadline = time.monotonic() + PATIENCE / 4
            while differences := compare(expected, self.view(), ignored):
                if time.monotonic() > deadline:
                    taken = {name: value for name, value in step.items() if name != "shows"}
                    return "\n".join([f"after step {number}, {taken}:", *differences])
                time.sleep(0.05)
        return None


def outline(decision: dict[str, Any]) -> str:
    """A decision record without its times, and without the order in which answers came."""
    steps = sorted(f"{step['step']}:{step.get('service') or ''}" for step in decision["steps"])
    marks = [mark for mark in ("finished", "failed") if decision[mark]]
    return " ".join([decision["query"] or "", *marks, *steps])


def compare(expected: View, seen: View, ignored: tuple[str, ...]) -> list[str]:
    return [
        f"{name}\n  expected {expected.get(name)}\n  but saw  {seen.get(name)}"
        for name in sorted(expected | seen)
        if expected.get(name) != seen.get(name) and not any(word in name for word in ignored)
    ]
