"""One table of 10,000 points on 200 simulated BACnet devices: how fresh it stays, and at what cost.

Most of the points show the time, so a row's age is the present less its value. It needs
TRANSOM_BINARY and a network namespace, which benches/run makes. See docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEVICES = 200
# Each device has seven other points.
CLOCKS = 43
POINTS = DEVICES * (CLOCKS + 7)
# Every clock changes this often, so an age is up to this much more than the gateway's own delay.
TICK_SECONDS = 20
MAX_AGE_SECONDS = 60
MAX_CPU_PERCENT = 5
START_TIMEOUT_SECONDS = 120
DAY = 86_400

RULES = """
    CREATE TABLE points (
      device INTEGER, object TEXT, name TEXT, units TEXT, value FLOAT, status TEXT,
      PRIMARY KEY (device, object)
    ) USING bacnet WITH (interface = 'loopback');"""
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def running(folder: Path, *arguments: str) -> Iterator[int]:
    """Transom with these arguments, as its process id."""
    with (folder / f"{arguments[0]}.log").open("w") as log:
        command = [os.environ["TRANSOM_BINARY"], *arguments]
        child = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield child.pid
    finally:
        child.kill()
        child.wait()


def number(query: str) -> int:
    with HTTP.open("http://127.0.0.1:7420/v1/sql", query.encode()) as answer:
        [row] = json.load(answer)["results"][0]["rows"]
    return int(*row.values())


def has_all_points() -> bool:
    try:
        return number("SELECT count(value) FROM points") == POINTS
    except OSError:
        return False


def oldest_age() -> int:
    # A value may be from the second after this was asked, or from before midnight.
    soon = int(time.time()) % DAY + DAY + TICK_SECONDS
    ages = f"({soon} - value::INTEGER) % {DAY} - {TICK_SECONDS}"
    return number(f"SELECT max({ages}) FROM points WHERE units = 'seconds'")


def cpu_seconds(process: int) -> float:
    """User and system time of all its threads, from the clock of clock_getcpuclockid(3)."""
    return time.clock_gettime(~process << 3 | 2)


def measure(name: str, quirks: list[str], seconds: int) -> bool:
    """Prints a row of the table, and says whether it meets the targets."""
    devices = f"--count={DEVICES}", f"--clocks={CLOCKS}", f"--tick={TICK_SECONDS}s", *quirks
    # Not in /tmp, which may be memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="transom-bench-", dir="/var/tmp") as scratch:
        folder, started = Path(scratch), time.monotonic()
        (folder / "rules.sql").write_text(RULES)
        with (
            running(folder, "sim", "bacnet", *devices),
            running(folder, "run", "rules.sql", "--data=data", "--mdns=off") as gateway,
        ):
            while not has_all_points():
                if time.monotonic() - started > START_TIMEOUT_SECONDS:
                    logs = "".join(log.read_text() for log in folder.glob("*.log"))
                    sys.exit(f"error: not all the points became rows:\n{logs[-4000:]}")
                time.sleep(0.5)
            began, spent, age = time.monotonic(), cpu_seconds(gateway), 0
            while time.monotonic() - began < seconds:
                time.sleep(5)
                if not has_all_points():
                    sys.exit("error: a point has left the table")
                age = max(age, oldest_age())
            percent = 100 * (cpu_seconds(gateway) - spent) / (time.monotonic() - began)
            status = Path(f"/proc/{gateway}/status").read_text()
    memory = int(status.split("VmHWM:")[1].split()[0]) / 1024
    print(f"| {name} | {percent:.1f} | {age} | {began - started:.1f} | {memory:.0f} |", flush=True)
    return age <= MAX_AGE_SECONDS and percent <= MAX_CPU_PERCENT


def main() -> None:
    parser = argparse.ArgumentParser("benches/run bacnet", description=__doc__)
    parser.add_argument("--seconds", type=int, default=160, help="of each row (default: 160)")
    seconds = max(1, parser.parse_args().seconds)
    if os.getpid() != 1:
        parser.error("start this with benches/run, which keeps its traffic off the network")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(f"{POINTS:,} points on {DEVICES} devices\n")
    print(
        "| The devices | Percent of a core | Oldest value, s | Until all are rows, s | Peak MiB |"
    )
    print("|---|---|---|---|---|")
    met = [
        measure("report changes", [], seconds),
        measure("must be polled", ["--quirks=no-cov"], seconds),
    ]
    targets = f"{MAX_AGE_SECONDS} s and {MAX_CPU_PERCENT} percent"
    print(f"\nThe targets of {targets} are {'met' if all(met) else 'missed'}.")


main()
