"""Zigbee2MQTT's own device definitions, each discovered, read and set through Mosquitto.

Every tenth is tried, or all with `TRANSOM_ALL_DEFINITIONS=1`. Pytest's `-n0 -s` shows the share.
"""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig.gateway import Gateway, Row
from rig.mosquitto import Mosquitto, Mqtt
from rig.network import Lan

PUBLISHED, SETTABLE = 1, 2
KINDS = "sensor|button|light|switch|fan|climate|breaker|cover|valve|siren|lock"
DEVICES_AT_ONCE = 200


@dataclass(frozen=True)
class Sample:
    """A value of a property, as the device has it and as SQL does."""

    key: str
    access: int
    type: str
    sent: object
    value: object

    @staticmethod
    def of(feature: Row) -> "Sample":
        key, access = feature["property"], feature["access"]
        match feature["type"]:
            case "binary":
                on = feature["value_on"]
                return Sample(key, access, "BOOLEAN", on, on is not False)
            case "numeric":
                return Sample(key, access, "FLOAT", 2.5, 2.5)
            case "enum" | "text":
                word = (feature.get("values") or ["word"])[-1]
                if isinstance(word, str):
                    return Sample(key, access, "TEXT", word, word)
                return Sample(key, access, "FLOAT", word, word)
        return Sample(key, access, "JSON", [1], [1])

    def literal(self) -> str:
        text = self.value if isinstance(self.value, str) else json.dumps(self.value)
        quoted = text.replace("'", "''")
        return f"CAST('{quoted}' AS {self.type})"


class Device:
    """One definition, with a bridge and an interface of its own that has all its properties."""

    def __init__(self, number: int, definition: Row) -> None:
        self.name, self.definition = f"d{number}", definition
        features: dict[str, Row] = {}
        for expose in definition["exposes"]:
            for feature in [expose] if "property" in expose else expose["features"]:
                features.setdefault(feature["property"].lower(), feature)
        samples = [Sample.of(feature) for feature in features.values()]
        self.read = [sample for sample in samples if sample.access & PUBLISHED]
        self.set = [sample for sample in samples if sample.access & SETTABLE]

    def rules(self) -> str:
        def fields(samples: list[Sample]) -> str:
            return ", ".join(f"p{n} {sample.type}" for n, sample in enumerate(samples))

        members = [f"FUNCTION look() : ({fields(self.read)})"] if self.read else []
        members += [f"ACTION put({fields(self.set)}) : (done BOOLEAN)"] if self.set else []
        options = [f"browse = 'zigbee2mqtt', topic = '{self.name}', admit = 'auto'"]
        options += [f"match = 'kind={KINDS}'"]
        for member, samples in [("look", self.read), ("put", self.set)]:
            options += [f"{member}.p{n}.property = '{it.key}'" for n, it in enumerate(samples)]
        return (
            f"CREATE SERVICE INTERFACE {self.name} {{ {' '.join(members)} }};\n"
            f"CREATE DISCOVERY all_{self.name} IMPLEMENTS {self.name}\n"
            f"  USING mqtt WITH ({', '.join(options)});\n"
        )

    def announce(self, bridge: Mqtt) -> None:
        entry = {"ieee_address": "0x1", "friendly_name": "it", "definition": self.definition}
        bridge.publish(f"{self.name}/bridge/state", "online", retain=True)
        bridge.publish(f"{self.name}/bridge/devices", json.dumps([entry]), retain=True)
        bridge.publish(f"{self.name}/it", {it.key: it.sent for it in self.read}, retain=True)

    def flaw(self, gateway: Gateway, bridge: Mqtt, pool: ThreadPoolExecutor) -> str | None:
        """What is wrong with reading and setting all that it has, if anything."""
        call = f'CALL "0x1/{self.name}"'
        if self.read:
            expected = [{f"p{n}": sample.value for n, sample in enumerate(self.read)}]
            if (rows := gateway.sql(f"{call}.look()")) != expected:
                return f"it was read as {rows}"
        if self.set:
            inputs = ", ".join(sample.literal() for sample in self.set)
            done = pool.submit(gateway.sql, f"{call}.put({inputs})")
            _, command = bridge.next()
            bridge.publish(f"{self.name}/it", command)
            if command != {it.key: it.sent for it in self.set} or not done.result():
                return f"it was sent {command}"
        return None


def test_nearly_all_of_zigbee2mqtt_s_definitions_are_usable(lan: Lan) -> None:
    lines = lan.gateway.run("node", Path(__file__).parent / "peers/zigbee-definitions.js")
    step = 1 if os.environ.get("TRANSOM_ALL_DEFINITIONS") else 10
    devices = [Device(*it) for it in enumerate(map(json.loads, lines.splitlines()[::step]))]
    # Most of the others are range extenders.
    exposing = [device for device in devices if device.read or device.set]
    broker, flaws = Mosquitto(lan.gateway).start(), []
    with Mqtt(broker, "+/it/set") as bridge, ThreadPoolExecutor(1) as pool:
        for start in range(0, len(exposing), DEVICES_AT_ONCE):
            batch = exposing[start : start + DEVICES_AT_ONCE]
            for device in batch:
                device.announce(bridge)
            gateway = Gateway(
                lan.gateway, "".join(it.rules() for it in batch), "--mqtt", broker.url
            )
            for device in batch:
                gateway.service(f"0x1/{device.name}", state="present")
                if flaw := device.flaw(gateway, bridge, pool):
                    flaws.append(f"{device.definition['model']}: {flaw}")
            gateway.process.stop()
            shutil.rmtree(lan.gateway.folder / "data")
    usable = len(exposing) - len(flaws)
    properties = sum(len({it.key for it in device.read + device.set}) for device in exposing)
    print(f"{usable} of {len(devices)} definitions are usable, with {properties} properties")
    assert flaws == []
    assert usable >= 0.98 * len(devices)
