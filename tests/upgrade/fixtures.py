"""Makes the data folders under tests/fixtures/format-1 with the release that wrote format 1.

A scenario ends with SIGTERM, with SIGKILL, or with SIGKILL in the middle of a stop. The archive
holds the data folders, and the JSON what that release shows when it carries on from them.
"""

import argparse
import json
import shutil
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from .premises import Layout, Premises, Step
from .scenarios import FIXTURES, SCENARIOS, Scenario

ENDINGS = {"stopped": "TERM", "killed": "KILL", "killed-stopping": "TERM+KILL"}


def copy_rules(home: Path, folder: Path) -> None:
    shutil.copytree(home, folder, ignore=shutil.ignore_patterns("*.json", "*.tar.gz"))


def live(binary: Path, folder: Path, scenario: Scenario, signal: str) -> Layout:
    """Plays the time before the upgrade."""
    layout = Layout({name: [] for name in scenario.selects}, scenario.devices, [])
    with Premises(binary, folder, layout) as premises:
        for step in scenario.earlier:
            premises.take(step)
            time.sleep(scenario.pause)
        premises.signal = signal
        for step in scenario.lately:
            premises.take(step)
            time.sleep(scenario.pause)
        premises.take({"stop": list(premises.running)})
        keys = sorted({request.key for request in premises.devices.requests} - {""})
    return Layout(scenario.selects, scenario.devices, keys)


def journal_bytes(data: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        # SQLite would fold the write-ahead log into the original.
        copy = shutil.copytree(data, Path(scratch, "data"))
        with closing(sqlite3.connect(copy / "transom.db")) as database:
            return int(database.execute("SELECT total(length(steps)) FROM journal").fetchone()[0])


def write_script(path: Path, layout: Layout, steps: list[Step]) -> None:
    """Writes JSON with a line for each thing that is shown."""

    def lines(value: object, depth: int) -> str:
        indent = "\n" + " " * depth
        if isinstance(value, dict) and value and depth < 4:
            members = (f"{json.dumps(name)}: {lines(it, depth + 1)}" for name, it in value.items())
            return "{" + ",".join(f"{indent} {member}" for member in members) + indent + "}"
        if isinstance(value, list) and depth < 2:
            return "[" + ", ".join(lines(item, depth + 1) for item in value) + "]"
        return json.dumps(value, separators=(",", ":"))

    path.write_text(lines(asdict(layout) | {"steps": steps}, 0) + "\n")


def make(binary: Path, name: str, ending: str, scratch: Path) -> None:
    scenario, home = SCENARIOS[name], FIXTURES / name
    folder = scratch / "before"
    copy_rules(home, folder)
    layout = live(binary, folder, scenario, ENDINGS[ending])
    archive = home / f"{ending}.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        for gateway in layout.gateways:
            journal = journal_bytes(folder / gateway)
            print(f"{name}/{ending}: {gateway} has {journal} bytes of journal")
            if ending != "stopped" and not journal:
                raise SystemExit("a checkpoint came just before the kill; try again")
            tar.add(folder / gateway, gateway)
    if scenario.afterwards:
        with Premises(binary, folder, layout) as premises:
            # No call that is tried again rests for longer.
            steps = premises.record(scenario.afterwards, quiet=9)
        write_script(home / f"{ending}.json", layout, steps)


def main() -> None:
    parser = argparse.ArgumentParser("make-fixtures", description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("ending", choices=ENDINGS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        make(args.binary.resolve(), args.scenario, args.ending, Path(scratch))


if __name__ == "__main__":
    main()
