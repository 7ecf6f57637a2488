"""A building's month of history in Transom, in SQLite, and in DuckDB on one thread.

The same rows go into all three, and their answers are checked against each other. It needs the
module `duckdb`, and TRANSOM_BINARY. See docs/performance.md.
"""

import argparse
import json
import math
import os
import sqlite3
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import duckdb

T = TypeVar("T")

POINTS = 2000
MINUTES_A_DAY = 1440
RULES = "CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '1 year');"

# Each point reports once a minute, at a second of its own and up to 50 ms late. Its value follows
# the day, with noise, to two decimals. Times are microseconds.
ROWS = f"""
    SELECT point,
           $start + minute * 60000000 + point * 29000 + (hash(minute, point) % 50000)::BIGINT AS t,
           round(15 + point % 10 + 3 * sin(minute / 229.2 + point)
                 + (hash(point, minute) % 40) / 100, 2) AS value
    FROM range($first, $end) minutes(minute), range({POINTS}) points(point) ORDER BY t"""

ONE_POINT = "SELECT {time}, value FROM reading WHERE point = 1234 ORDER BY 1"
MEANS = "SELECT point, {hour} AS h, avg(value) AS mean FROM reading GROUP BY point, h"
# Summing the means keeps the cost of handing rows to Python out of the comparison.
ALL_MEANS = f"SELECT count(*) AS n, sum(mean) AS total FROM ({MEANS}) m"

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Gateway:
    """`transom run` on the data in a folder."""

    def __init__(self, folder: Path) -> None:
        (folder / "rules.sql").write_text(RULES)
        log, began = folder / "log", time.perf_counter()
        flags = ["--data=data", "--listen=127.0.0.1:0", "--mdns=off", "--zone=UTC"]
        command = [os.environ["TRANSOM_BINARY"], "run", "rules.sql", *flags]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, cwd=folder, stderr=file)
        while "INFO ready" not in log.read_text():
            if self.process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.001)
        self.start_seconds = time.perf_counter() - began
        self.url = log.read_text().split("listening on ")[1].split()[0]

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def post(self, path: str, body: bytes) -> bytes:
        with HTTP.open(f"{self.url}/v1/{path}", body) as response:
            answer: bytes = response.read()
            return answer

    def sql(self, statement: str) -> bytes:
        return self.post("sql", statement.encode())

    def mebibytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


def rows_of(answer: bytes) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in json.loads(answer)["results"][0]["rows"]]


def timed(rounds: int, work: Callable[[], T]) -> tuple[float, T]:
    """The median of the seconds that `work` takes, and what it gives."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def await_merges(segments: Path) -> None:
    before = None
    while (now := {(it.name, it.stat().st_size) for it in os.scandir(segments)}) != before:
        before = now
        time.sleep(3)


def fill(
    minutes: int, folder: Path, lite: sqlite3.Connection, duck: duckdb.DuckDBPyConnection
) -> None:
    """Gives all three the same rows, a day at a time."""
    start = (int(time.time()) // 3600 * 3600 - minutes * 60) * 1_000_000
    csv = folder / "day.csv"
    duck.execute("CREATE TABLE reading (point BIGINT, t BIGINT, value DOUBLE)")
    lite.execute(
        "CREATE TABLE reading (point INTEGER, t INTEGER, value REAL, PRIMARY KEY (point, t))"
        " WITHOUT ROWID"
    )
    with Gateway(folder) as gateway:
        for first in range(0, minutes, MINUTES_A_DAY):
            day = {"start": start, "first": first, "end": min(first + MINUTES_A_DAY, minutes)}
            duck.execute(f"CREATE OR REPLACE TEMP TABLE one_day AS {ROWS}", day)
            duck.execute("INSERT INTO reading SELECT * FROM one_day")
            duck.execute(f"""COPY (SELECT make_timestamp(t) AS "at", point, value FROM one_day)
                             TO '{csv}' (HEADER)""")
            gateway.post("tables/reading/history", csv.read_bytes())
        await_merges(folder / "data" / "segments")
        print(f"Transom's memory after the load: {gateway.mebibytes():.0f} MiB")
    duck.execute("CHECKPOINT")
    # In the order of its key, which packs SQLite's pages best.
    duck.execute("SELECT * FROM reading ORDER BY point, t")
    while rows := duck.fetchmany(100_000):
        lite.executemany("INSERT INTO reading VALUES (?, ?, ?)", rows)
    lite.commit()


def show(what: str, figures: list[float], digits: int) -> None:
    ratios = "".join(f"{figures[0] / other:12.2f}" for other in figures[1:])
    print(f"{what:28}" + "".join(f"{it:12.{digits}f}" for it in figures) + ratios)


def compare(folder: Path, minutes: int, rounds: int) -> None:
    lite, duck = sqlite3.connect(folder / "sqlite.db"), duckdb.connect(folder / "duck.db")
    fill(minutes, folder, lite, duck)
    duck.execute("SET threads = 1")
    count = minutes * POINTS
    print(f"{count:,} rows; SQLite {sqlite3.sqlite_version}, DuckDB {duckdb.__version__}")
    headings = ["Transom", "SQLite", "DuckDB", "/ SQLite", "/ DuckDB"]
    print(f"{'':28}" + "".join(f"{it:>12}" for it in headings))
    ours = sum(it.stat().st_size for it in (folder / "data" / "segments").iterdir())
    theirs = [(folder / name).stat().st_size for name in ["sqlite.db", "duck.db"]]
    show("Bytes a row", [size / count for size in [ours, *theirs]], 2)

    def ask(query: str) -> list[tuple[float, list[Any]]]:
        own = query.format(time="at", hour="time_bucket(1 HOUR, at)")
        seconds, answer = timed(rounds, lambda: gateway.sql(own))
        for_lite, for_duck = (
            query.format(time="t", hour=f"t {sign} 3600000000") for sign in ["/", "//"]
        )
        return [
            (seconds, rows_of(answer)),
            timed(rounds, lambda: lite.execute(for_lite).fetchall()),
            timed(rounds, lambda: duck.execute(for_duck).fetchall()),
        ]

    (folder / "empty").mkdir()
    with Gateway(folder / "empty") as empty, Gateway(folder) as gateway:
        footprints = [(it.mebibytes(), it.start_seconds * 1e3) for it in [gateway, empty]]
        results = ask(ONE_POINT)
        values = [[value for _, value in rows] for _, rows in results]
        assert len(values[0]) == minutes
        assert values[0] == values[1] == values[2]
        show("One point's rows, ms", [seconds * 1e3 for seconds, _ in results], 1)

        results = ask(ALL_MEANS)
        (groups, total), *others = (rows[0] for _, rows in results)
        assert all(it[0] == groups and math.isclose(it[1], total) for it in others), results
        show("Hourly means of all, s", [seconds for seconds, _ in results], 2)
        whole, _ = timed(1, lambda: gateway.sql(MEANS.format(hour="time_bucket(1 HOUR, at)")))
        print(f"Transom sends all {groups:,} means, sorted, as JSON in {whole:.2f} s")
    for name, (memory, start) in zip(["this history", "none"], footprints, strict=True):
        print(f"With {name} it starts in {start:.0f} ms, and then takes {memory:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30 * MINUTES_A_DAY * POINTS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), max(arguments.rows // POINTS, 1), arguments.rounds)


if __name__ == "__main__":
    main()
