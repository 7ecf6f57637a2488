"""MATCH_RECOGNIZE gives the matches that Flink's own does, over the same random rows."""

import json
import os
import random
from pathlib import Path

from rig.gateway import transom
from rig.network import Lan
from rig.process import run

# Each has how to skip, a pattern that Flink accepts, and its conditions. Flink has no groups or
# alternatives, and no pattern may end in a greedy repeat.
PATTERNS = [
    ("PAST LAST ROW", "(a b+ c)", "a AS v < 2, b AS v >= 2 AND v < 5, c AS v = 5"),
    ("TO NEXT ROW", "(a+ b c)", "a AS v < 3, b AS v >= 3, c AS v > b.v"),
    ("TO LAST b", "(a b{2,} c)", "b AS v > 0 AND v < 5, c AS v = 5"),
    ("TO FIRST b", "(a b{1,3} c)", "a AS v < 3, b AS v > 1, c AS v <= 1"),
    ("PAST LAST ROW", "(a b*? c) WITHIN INTERVAL '9' SECOND", "a AS v = 0, c AS v = 5"),
    ("PAST LAST ROW", "(a b+? c)", "a AS v = 1, b AS sum(b.v) < 12, c AS v < FIRST(b.v)"),
    ("TO NEXT ROW", "(a b? c)", "a AS v > 3, b AS v = 2, c AS v < 2"),
]
MEASURES = "FIRST(a.id) AS starts, LAST(c.id) AS ends, count(b.id) AS n, max(b.v) AS most"
QUERY = " UNION ALL ".join(
    f"""SELECT {number} AS which, k, starts, ends, n, coalesce(most, -1) AS most
        FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY sent MEASURES {MEASURES} ONE ROW PER MATCH
        AFTER MATCH SKIP {skip} PATTERN {pattern} DEFINE {conditions})"""
    for number, (skip, pattern, conditions) in enumerate(PATTERNS)
)
Rows = list[tuple[int, ...]]


def ask_flink(lan: Lan, rows: Rows) -> Rows:
    host = lan.gateway
    given = host.write("rows.csv", "".join(f"{n},{k},{v}\n" for n, k, v in rows))
    results = host.folder / "results"
    script = f"""
        CREATE TABLE s (id INT, k INT, v INT, sent AS TO_TIMESTAMP_LTZ(id * 1000, 3),
                        WATERMARK FOR sent AS sent - INTERVAL '1' SECOND)
        WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{given.as_uri()}');
        CREATE TABLE results (which INT, k INT, starts INT, ends INT, n BIGINT, most INT)
        WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{results.as_uri()}');
        INSERT INTO results {QUERY}
    """
    jars = Path(os.environ["FLINK_HOME"]) / "lib/*"
    java = ["java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java += ["--add-opens=java.base/java.util=ALL-UNNAMED", f"-Djava.io.tmpdir={host.folder}"]
    program = Path(__file__).parent / "peers/FlinkSql.java"
    host.run(*java, "-cp", jars, program, host.write("job.sql", script))
    lines = [line for part in results.glob("part-*") for line in part.read_text().splitlines()]
    return [tuple(map(int, line.split(","))) for line in lines]


def ask_transom(lan: Lan, rows: Rows) -> Rows:
    stream = "CREATE STREAM s (id INTEGER, k INTEGER, v INTEGER);"
    query = QUERY.replace("ORDER BY sent", "ORDER BY at")
    rules = lan.gateway.write("patterns.sql", f"{stream} CREATE QUERY q AS {query};")
    changes = [{"at": n, "table": "s", "row": {"id": n, "k": k, "v": v}} for n, k, v in rows]
    events = lan.gateway.write("events.jsonl", "".join(f"{json.dumps(it)}\n" for it in changes))
    lines = run(transom(), "replay", rules, "--events", events).splitlines()
    return [tuple(json.loads(line)["row"].values()) for line in lines if line.startswith("{")]


def test_patterns_match_what_flink_matches(lan: Lan) -> None:
    dice = random.Random(1)
    rows: Rows = [(n, dice.randrange(3), dice.randrange(6)) for n in range(1, 3000)]
    ours, theirs = ask_transom(lan, rows), ask_flink(lan, rows)
    for number, pattern in enumerate(PATTERNS):
        found, expected = ([it for it in side if it[0] == number] for side in (ours, theirs))
        assert len(expected) > 20, pattern
        assert sorted(found) == sorted(expected), pattern
