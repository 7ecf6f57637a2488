"""What a large building takes in memory and disk, and what heavy work does to its alarms."""

import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from . import transom
from .bench import Bench
from .contender import Contender
from .load import readings
from .process import require
from .report import Table
from .streams import HOT, delays

PORT = 7420
ROWS = 500_000
COLUMNS = "n INTEGER, device TEXT, value FLOAT"
TABLES = f"""
    CREATE TABLE points ({COLUMNS}, PRIMARY KEY (n));
    CREATE TABLE few (n INTEGER PRIMARY KEY);
    CREATE STREAM samples ({COLUMNS});"""
WINDOW = f"""
    CREATE STREAM samples ({COLUMNS});
    CREATE QUERY recent AS
    SELECT device, sum(value) AS total, sum(n) AS numbers
    FROM samples [RANGE 1 HOUR] GROUP BY device;"""
# Its window is state, so each result waits for the disk.
ALARM = "SELECT ISTREAM seq, device, temperature FROM readings [ROWS 1]"
PAIRS = "SELECT count(*) AS n FROM few a, few b WHERE (a.n + 1) * (b.n + 1) = 12"


def request(path: str, body: str | None = None, kind: str = "text/plain") -> bytes:
    data, url = None if body is None else body.encode(), f"http://127.0.0.1:{PORT}{path}"
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": kind})) as reply:
        answer: bytes = reply.read()
        return answer


def sql(statement: str) -> bytes:
    return request("/v1/sql", statement)


def spreadsheet(numbers: range, turn: int = 0) -> str:
    lines = (f"{n},sensor-{n % 2000},{(n + turn) % 997 / 10}" for n in numbers)
    return "\n".join(["n,device,value", *lines])


def fill(table: str, rows: int, at_once: int = 2000, turn: int = 0) -> None:
    for first in range(0, rows, at_once):
        body = spreadsheet(range(first, first + at_once), turn)
        request(f"/v1/tables/{table}/rows", body, "text/csv")


@contextmanager
def gateway(declarations: str, query: str = transom.FILTER, qos: int = 0) -> Iterator[Contender]:
    contender = transom.start(query, declarations=declarations, port=PORT, qos=qos)
    try:
        contender.await_output(HOT)
        yield contender
    finally:
        contender.stop()


def settled_bytes(contender: Contender) -> float:
    """What it holds once any checkpoint has ended, and given back its memory."""
    for _ in range(30):
        contender.send([HOT], expect=1)
        time.sleep(0.1)
    return contender.mebibytes("RssAnon") * 2**20


def memory(bench: Bench) -> None:
    bench.clear()
    table = Table("Memory", "Bytes each", "At the peak", subject=None)
    devices = transom.CAMERAS + "".join(
        f"CREATE SERVICE c{n} IMPLEMENTS cameras USING coap WITH (url = 'coap://127.0.0.1:{n}');"
        for n in range(20_000, 22_000)
    )
    for _ in range(bench.rounds):
        with gateway("") as empty:
            idle, peak = settled_bytes(empty), empty.mebibytes("VmHWM")
        for name, rules, relation, things in [
            ("A row in a table", TABLES, "points", ROWS),
            ("A row in a window", WINDOW, "samples", ROWS),
            ("A declared device", devices, None, 2000),
        ]:
            with gateway(rules) as contender:
                if relation:
                    fill(relation, things)
                held = settled_bytes(contender) - idle
                most = (contender.mebibytes("VmHWM") - peak) * 2**20
                table.add(name, held / things, most / things)
    table.show()


def written(contender: Contender) -> int:
    counts = Path(f"/proc/{contender.processes[0].pid}/io").read_text()
    return int(counts.split("\nwrite_bytes:")[1].split()[0])


def disk(bench: Bench) -> None:
    bench.clear()
    table, rate = Table("Written by 2,000 points a minute", "GB a day", subject=None), 33
    latest = "SELECT device, temperature FROM readings [PARTITION BY device ROWS 1]"
    for qos in [0, 1] * bench.rounds:
        with gateway("", transom.FILTER + " AND device = 'probe'", qos) as contender:
            sql(f"CREATE QUERY latest AS {latest}")
            before, messages = written(contender), readings(rate * 3 * bench.seconds)
            contender.send(messages, rate=rate, qos=qos, expect=0)
            time.sleep(1.5)
            each = (written(contender) - before) / len(messages)
            table.add(f"QoS {qos}", each * 2000 * 1440 / 1e9)
    table.show()


def longest_delay(contender: Contender, work: Callable[[], object]) -> float:
    """In milliseconds, of 200 alarms a second for as long as `work` takes."""

    def soon() -> None:
        time.sleep(0.1)
        work()

    waits: list[float] = []
    with ThreadPoolExecutor() as pool:
        working = pool.submit(soon)
        while not working.done() or not waits:
            waits += delays(contender.send(readings(400), rate=200, expect=400))
        working.result()
    return max(waits)


def isolation(bench: Bench) -> None:
    bench.clear()
    table = Table("The longest delay of an alarm", "ms", subject=None)
    with gateway(TABLES, ALARM) as contender:
        folder, turns = contender.processes[0].folder, count(1)
        fill("points", ROWS)
        sql("INSERT INTO few VALUES " + ", ".join(f"({n})" for n in range(5000)))

        def command(*words: str) -> None:
            subprocess.run([transom.BINARY, *words], cwd=folder, check=True, capture_output=True)

        def heavy_query() -> None:
            sql(f"CREATE QUERY heavy AS {PAIRS}")
            require(b'"n":6' in request("/v1/tables/heavy/rows"), "the heavy query is wrong")
            sql("DROP QUERY heavy")

        def reload() -> None:
            with (folder / "rules.sql").open("a") as rules:
                rules.write(f"CREATE QUERY more{next(turns)} AS SELECT n FROM samples WHERE n > 9;")
            command("reload")

        jobs: dict[str, Callable[[], object]] = {
            "Nothing else": lambda: None,
            "A `SELECT` that compares 25 million pairs": lambda: sql(PAIRS),
            "A `SELECT` that groups the large table": lambda: sql(
                "SELECT device, avg(value) FROM points GROUP BY device"
            ),
            "Reading the large table": lambda: request("/v1/tables/points/rows"),
            "A continuous query that compares 25 million pairs": heavy_query,
            "Rewriting the large table, with its checkpoints": lambda: fill(
                "points", ROWS, turn=next(turns)
            ),
            "Loading 100,000 rows in one request": lambda: fill(
                "points", 100_000, 100_000, next(turns)
            ),
            "A reload that adds a rule": reload,
            "A scrape of the metrics": lambda: request("/metrics"),
            "A backup": lambda: command("backup", "--data", "data", f"copy{next(turns)}"),
        }
        for name, job in [*jobs.items()] * bench.rounds:
            table.add(name, longest_delay(contender, job))
    table.show()
