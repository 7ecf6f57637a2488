"""The messages that every contender is sent, and what came back."""

import json
import random
import subprocess
from dataclasses import dataclass
from functools import cache
from typing import Any

from .process import NATIVE

Row = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """Times are in nanoseconds."""

    sent: list[int]
    heard: list[tuple[int, Row]]

    def rows(self) -> list[Row]:
        return [row for _, row in self.heard]

    def seconds(self) -> float:
        return (self.heard[-1][0] - self.sent[0]) / 1e9


@cache
def readings(count: int) -> list[Row]:
    """Of ten devices. Half of them are above 25 degrees."""
    draw = random.Random(1)
    return [
        {
            "seq": seq,
            "device": f"sensor-{draw.randrange(10)}",
            "temperature": draw.randrange(2001, 3001) / 100,
            "humidity": draw.randrange(30, 70),
            "battery": draw.randrange(100),
        }
        for seq in range(count)
    ]


def send(messages: list[Row], topics: tuple[str, str], **options: int | bool | None) -> Record:
    """Publishes on one topic and listens on the other. `transom-bench load` has the options."""
    command = [NATIVE, "load", "--publish", topics[0], "--listen", topics[1]]
    for name, value in options.items():
        if value is not None and value is not False:
            command.append(f"--{name}" if value is True else f"--{name}={value}")
    lines = "\n".join(map(json.JSONEncoder(separators=(",", ":")).encode, messages))
    done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)
    record = json.loads(done.stdout)
    return Record(record["sent"], [(at, json.loads(text)) for at, text in record["heard"]])
