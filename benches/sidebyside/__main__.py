"""Runs Transom beside its peers, on the same work, and prints ratios."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable

from . import building, calls, footprint, streams
from .bench import Bench
from .process import FailureError

ROWS: dict[str, Callable[[Bench], None]] = {
    "filter": streams.filtering,
    "embedded": streams.embedded,
    "latency": streams.latency,
    "unpaced": streams.unpaced,
    "average": streams.averaging,
    "durable": streams.durable,
    "motion": calls.motion,
    "devices": calls.devices,
    "idle": footprint.idle,
    "memory": building.memory,
    "disk": building.disk,
    "isolation": building.isolation,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("benches/run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=positive, default=3, help="of each row (default: 3)")
    parser.add_argument("--seconds", type=positive, default=3, help="of a round (default: 3)")
    parser.add_argument("--without", action="append", default=[], choices=["flink", "node-red"])
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    if os.getpid() != 1:
        parser.error("start this with benches/run, which keeps its traffic off the network")
    # The first process of a namespace ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    subprocess.run(["ip", "link", "set", "lo", "up", "multicast", "on"], check=True)
    try:
        with Bench(arguments.rounds, arguments.seconds, arguments.without) as bench:
            for name, row in ROWS.items():
                if name in arguments.rows or not arguments.rows:
                    row(bench)
    except FailureError as failure:
        sys.exit(f"error: {failure}")


main()
