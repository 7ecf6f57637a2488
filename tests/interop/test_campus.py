"""Three gateways, Mosquitto and a Flink cluster give what one `replay` of their history gives.

It is one case, since a cluster and its jobs take far longer to start than to check.
"""

import json
import signal
import time
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from urllib.error import HTTPError
from urllib.parse import quote

import pytest

from rig import figures
from rig.campus import Building
from rig.flink import Flink, build_jar
from rig.gateway import Gateway, Row, transom
from rig.mosquitto import Mosquitto
from rig.network import Lan
from rig.process import run
from rig.wait import until

STREAMS = {
    "air": "id INTEGER, sent TIMESTAMP, room TEXT, co2 INTEGER, temp FLOAT",
    "doors": "id INTEGER, sent TIMESTAMP, room TEXT, open BOOLEAN, note JSON, lag INTERVAL",
}

# Rows bring their own times, so that they tie and fall on the very edges of windows.
BUILDING_RULES = "".join(
    f"CREATE STREAM {name} ({columns}) TIME BY sent LATENESS 2 SECONDS WITH (retain = '1 day');"
    for name, columns in STREAMS.items()
)

# Each is one job, with what its plan on Flink must have. All but `UNPINNED` are pinned there.
QUERIES = {
    "expressions": (
        "Calc",
        """SELECT room, co2 * 3 - co2 / (co2 % 7) AS n, abs(-temp) / 3 + co2 AS x,
                  CASE WHEN room < '\uff5a' THEN 'it''s; low'
                       WHEN temp IS NULL THEN room END AS word,
                  coalesce(CAST(temp AS INTEGER), -1) AS whole, at + 1 SECOND AS later,
                  NULL AS note, NULL AS lag
           FROM air WHERE co2 > 500 OR temp < 20.5 OR room IS NULL
           UNION ALL
           SELECT room, id, NULL, NULL, NULL, sent, note, lag FROM doors WHERE NOT open""",
    ),
    "tumbling": (
        "TUMBLE",
        """SELECT RSTREAM count(*) AS n, count(DISTINCT room) AS rooms, bool_or(co2 > 900) AS high,
                  bool_and(temp > 0) AS mild, min(sent) AS earliest, window_end() AS ending
           FROM air [RANGE 1 SECOND SLIDE 1 SECOND] HAVING count(*) > 0""",
    ),
    "hopping": (
        "HOP",
        """SELECT RSTREAM room, window_start() AS since, sum(co2) AS total, avg(co2) AS mean,
                  sum(temp) AS heat, avg(temp) AS warmth, min(temp) AS least, max(co2) AS most,
                  count(*) FILTER (WHERE co2 > 900) AS stuffy
           FROM air [RANGE 4 SECONDS SLIDE 1 SECOND] GROUP BY room HAVING count(temp) > 1""",
    ),
    "ungrouped": (
        "WindowTableFunction",
        "SELECT RSTREAM room, open FROM doors [RANGE 2 SECONDS SLIDE 1 SECOND]",
    ),
    "lookup": (
        "IntervalJoin",
        """SELECT air.id, room, co2, open
           FROM air JOIN doors [RANGE 2 SECONDS] USING (room) WHERE open OR co2 > 900""",
    ),
    "meeting": (
        "IntervalJoin",
        """SELECT ISTREAM room, co2 > 900 AS stuffy, open
           FROM air [RANGE 1 SECOND] JOIN doors [RANGE 3 SECONDS] USING (room)""",
    ),
    "leaving": ("Correlate", "SELECT DSTREAM room FROM air [RANGE 1 SECOND]"),
}
UNPINNED = "lookup"

SECOND = 10**9
# No result comes later than this after the last row.
LONGEST_RANGE = 4 * SECOND
PARALLELISM = 2
PASSWORD = "p@ss word+"

ROOMS = ["lab", "hall", "", "Lab ", "café", "😀", None]
CO2 = [400, 401, 700, 901, 1200, -13, 0, 2**63 - 1, -(2**63), None]
TEMPS = [20.5, 0.1, 0.2, -2.5, 21.3, 1e-300, 1e17, -1e17, 1.7e308, None]
NOTES = [{"by": 'a "key"'}, [1, 2.5], None]
LAGS = ["1 month 2 days", "3 seconds", None]


def written(nanos: int) -> str:
    seconds, fraction = divmod(nanos, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"


class Campus:
    def __init__(self, lan: Lan) -> None:
        self.broker = Mosquitto(lan.host("hub", "192.0.2.10/24"))
        authority = self.broker.add_tls("flink", PASSWORD)
        self.broker.start()
        self.cluster = lan.host("big", "192.0.2.20/24")
        self.flink = Flink(self.cluster, PARALLELISM * len(QUERIES), authority)
        self.north = Building(lan.host("north", "192.0.2.11/24"), BUILDING_RULES, self.broker)
        self.south = Building(lan.host("south", "192.0.2.12/24"), BUILDING_RULES, self.broker)
        self._home = lan.gateway
        self._rules = self._declarations()
        self._random = Random(1)
        self._rows = 0
        self._latest = 0
        self.flink.ready()
        self.start_manager()

    def _declarations(self) -> str:
        nodes = [
            f"""CREATE NODE {it.host.name} USING transom
                WITH (url = '{it.url}', token = '{it.TOKEN}');"""
            for it in [self.north, self.south]
        ]
        cluster = f"""CREATE NODE big USING flink WITH (
            url = '{self.flink.url}', jar = '{build_jar(self._home.folder)}',
            broker = 'mqtts://flink:{quote(PASSWORD)}@{self.broker.address}',
            parallelism = {PARALLELISM},
            checkpoint_interval = '2 s', checkpoint_folder = '{self.flink.checkpoints}');"""
        streams = [
            f"CREATE STREAM {name} ({columns}) AT north, south WITH (rate = 500000);"
            for name, columns in STREAMS.items()
        ]
        return "\n".join([*nodes, cluster, *streams])

    def start_manager(self) -> None:
        self.manager = Gateway(self._home, self._rules, "--bridge-broker", self.broker.url).ready()

    @staticmethod
    def _definition(name: str) -> str:
        """The query, and a log of its rows with their times and their order."""
        pin = "" if name == UNPINNED else "WITH (pin = 'big')"
        return f"""CREATE QUERY {name} {pin} AS {QUERIES[name][1]};
                   CREATE QUERY {name}_log WITH (retain = '1 day') AS
                   SELECT row_number() OVER () AS number, at AS time, * FROM {name};"""

    def deploy(self, name: str) -> str:
        """Creates a query, and returns the ID of its job."""
        self.manager.sql(self._definition(name))

        def running() -> list[str]:
            return [it for part, it in self.flink.jobs("RUNNING").items() if f":{name}:" in part]

        [job] = until(f"the job of {name}", running)
        return job

    def feed(self, *buildings: Building) -> None:
        """Gives each some rows whose times are within the next two seconds."""
        choose, step = self._random.choice, SECOND // 4
        for building in buildings:
            start = time.time_ns() // step * step
            times = [start + n * step + off for n in range(8) for off in [-1, 0, 0, 0, 1, 500_000]]
            self._latest = max(times)
            kinds: dict[str, dict[str, list[object]]] = {
                "air": {"room": [*ROOMS], "co2": [*CO2], "temp": [*TEMPS]},
                "doors": {
                    "room": [*ROOMS],
                    "open": [True, False, None],
                    "note": [*NOTES],
                    "lag": [*LAGS],
                },
            }
            for stream, columns in kinds.items():
                rows = [
                    {"id": self._rows + n, "sent": written(choose(times))}
                    | {column: choose(values) for column, values in columns.items()}
                    for n in range(20)
                ]
                self._rows += len(rows)
                building.insert(stream, rows)

    def _replay(self) -> dict[str, list[Row]]:
        """What one engine makes of all the rows that the buildings have taken."""
        time.sleep(max(0, self._latest / SECOND + 2.5 - time.time()))
        events = [
            {"at": row["sent"], "table": stream, "row": row}
            for building in [self.north, self.south]
            for stream in STREAMS
            for row in building.sql(f"SELECT * FROM {stream} ORDER BY id")
        ]
        events.sort(key=lambda it: it["at"].removesuffix("Z"))
        rules = self._home.write("whole.sql", self._rules + "".join(map(self._definition, QUERIES)))
        history = self._home.write("history.jsonl", "\n".join(map(json.dumps, events)))
        end = written(self._latest + LONGEST_RANGE)
        changes = run(transom(), "replay", rules, "--events", history, "--until", end)
        lines = [json.loads(line) for line in changes.splitlines()]
        return {q: [it["row"] for it in lines if it["table"] == f"{q}_log"] for q in QUERIES}

    def expect_the_replay(self, after: str) -> None:
        began = time.monotonic()
        for name, expected in self._replay().items():
            assert expected, f"the history gives {name} nothing to do"
            self._await_rows(name, len(expected))
            assert self.manager.sql(f"SELECT * FROM {name}_log") == expected, f"{name}, {after}"
        figures.record(f"Flink's results are complete {after}", time.monotonic() - began)

    def _await_rows(self, name: str, rows: int) -> None:
        count = f"SELECT count(*) AS n FROM {name}_log"
        # The comparison that follows says more.
        with suppress(AssertionError):
            until(name, lambda: self.manager.sql(count)[0]["n"] >= rows)

    def await_checkpoints(self, jobs: list[str]) -> None:
        """Waits until each job has completed one more."""

        def completed() -> list[int]:
            return [self.flink.checkpoint_counts(job)["completed"] for job in jobs]

        before = completed()
        until("checkpoints", lambda: all(map(int.__gt__, completed(), before)))


def test_a_campus_with_flink_equals_one_replay_whatever_fails(lan: Lan) -> None:
    campus = Campus(lan)
    flink, north, south = campus.flink, campus.north, campus.south
    began = time.monotonic()
    jobs = {name: campus.deploy(name) for name in QUERIES}
    figures.record("a query starts on Flink", (time.monotonic() - began) / len(jobs))
    for name, job in jobs.items():
        plan = flink.get(f"/jobs/{job}/plan")["plan"]["nodes"]
        widths = [it["parallelism"] for it in plan if QUERIES[name][0] in it["description"]]
        assert PARALLELISM in widths, plan
        assert quote(PASSWORD) not in json.dumps(flink.get(f"/jobs/{job}/config"))

    campus.feed(north, south)
    campus.expect_the_replay("with no fault")

    campus.feed(north, south)
    north.host.unplug()
    campus.feed(south)
    waiting = "SELECT name FROM sys.queries WHERE reason = 'it waits for big'"
    until("the results to be held up", lambda: len(campus.manager.sql(waiting)) == len(jobs))
    north.host.plug_in()
    campus.cluster.unplug()
    campus.feed(north, south)
    state = "SELECT * FROM sys.nodes WHERE name = 'big' AND state = 'absent'"
    until("the cluster to be missed", lambda: campus.manager.sql(state))
    campus.cluster.plug_in()
    campus.expect_the_replay("after two links were cut")

    campus.feed(north, south)
    south.kill()
    campus.manager.process.stop(signal.SIGKILL)
    campus.feed(north)
    south.start()
    campus.feed(north, south)
    campus.start_manager()
    campus.expect_the_replay("after a node and the manager were killed")

    # Some rows are in the checkpoint, some have only been read, and some wait on the gateways.
    for _ in range(2):
        campus.feed(north, south)
        campus.await_checkpoints(list(jobs.values()))
    campus.feed(north, south)
    flink.kill_task_manager()
    campus.feed(north, south)
    flink.start_task_manager()
    campus.expect_the_replay("after the TaskManager was killed")
    campus.manager.error("it is held up: its Flink job is restarting")
    held = "SELECT name FROM sys.queries WHERE state = 'deploying'"
    until("the jobs to count as running", lambda: not campus.manager.sql(held))
    assert all(flink.checkpoint_counts(job)["restored"] for job in jobs.values())
    assert set(flink.jobs("RUNNING").values()) == set(jobs.values())
    assert not [error for error in campus.manager.errors() if "deployed anew" in error]

    one_more = "CREATE QUERY more WITH (pin = 'big') AS SELECT id FROM air"
    with pytest.raises(HTTPError) as refusal:
        campus.manager.sql(one_more)
    assert "needs 2 task slots" in json.load(refusal.value)["detail"]

    campus.manager.sql("DROP QUERY hopping_log; DROP QUERY hopping")
    cancelled = until("a job to be cancelled", lambda: flink.jobs("CANCELED"))
    assert list(cancelled.values()) == [jobs.pop("hopping")]
    assert set(flink.jobs("RUNNING").values()) == set(jobs.values())

    flink.cancel(jobs["leaving"])
    assert "is gone from `big`" in campus.manager.error("it is deployed anew")
    until("a new job", lambda: set(flink.jobs("RUNNING").values()) - set(jobs.values()))
