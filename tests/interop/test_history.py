"""DuckDB reads the files of history as they are."""

import json
from datetime import date

import duckdb

from rig.gateway import Gateway, fetch
from rig.network import Lan
from rig.wait import until

RULES = """
CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '200 years');
CREATE STREAM kinds (room TEXT, is_open BOOLEAN, day DATE, tags JSON, wait INTERVAL)
  WITH (retain = '200 years');
"""


def load(stream: str, body: str) -> None:
    fetch(f"{Gateway.URL}/v1/tables/{stream}/history", body)


def test_duckdb_gives_the_same_totals_through_merges_and_edits(lan: Lan) -> None:
    gateway = Gateway(lan.gateway, RULES, "--mdns", "off", "--zone", "UTC").ready()
    for day in range(1, 9):
        rows = (
            f"2020-01-0{day} {n // 3600:02}:{n // 60 % 60:02}:{n % 60:02},{n % 50},{n * day / 4}\n"
            for n in range(9000)
        )
        load("reading", "at,point,value\n" + "".join(rows))
    folder = lan.gateway.folder / "data" / "history" / "reading"
    until("a merge", lambda: len(list(folder.glob("*"))) == 1)
    gateway.sql("ALTER STREAM reading ADD COLUMN unit TEXT")
    load("reading", "at,point,value,unit\n2020-02-01,7,,K\n")
    until("a second file", lambda: len(list(folder.glob("*"))) == 2)

    totals = "SELECT point, count(*) AS n, sum(value) AS total, max(unit) AS unit"
    ours = gateway.sql(f"{totals} FROM reading GROUP BY point")
    files = f"read_parquet('{folder}/*.parquet', union_by_name = true)"
    theirs = (
        duckdb.connect().execute(f"{totals} FROM {files} GROUP BY point ORDER BY point").fetchall()
    )
    assert len(theirs) == 50
    assert [tuple(row.values()) for row in ours] == theirs


def test_duckdb_knows_each_type(lan: Lan) -> None:
    Gateway(lan.gateway, RULES, "--mdns", "off").ready()
    row = {"room": "café", "is_open": True, "day": "1969-07-20", "tags": [1], "wait": "2 days"}
    load("kinds", json.dumps({"at": "2020-01-01T00:00:01.5Z", **row}))
    folder = lan.gateway.folder / "data" / "history" / "kinds"
    until("a file", lambda: list(folder.glob("*")))
    columns = """epoch_ms("at"::TIMESTAMPTZ), room, is_open, day, tags ->> 0, wait ->> 'days'"""
    read = duckdb.connect().execute(f"SELECT {columns} FROM '{folder}/*.parquet'").fetchall()
    assert read == [(1577836801500, "café", True, date(1969, 7, 20), "1", "2")]
