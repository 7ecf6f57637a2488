"""What happens to each fixture before the upgrade, and after it.

The time before is in March 2020, on a false clock. So whatever lasts for days in the rules falls
due at the upgrade, whenever that is, and whatever lasts for 100 years does not.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .devices import PING, Answer
from .premises import Step

FIXTURES = Path(__file__).parent.parent / "fixtures/format-1"


@dataclass
class Scenario:
    selects: dict[str, list[str]]
    devices: list[str]
    # It ends with a restart, which leaves all that it did in a checkpoint.
    earlier: list[Step]
    # It is in the journal of a gateway that is killed.
    lately: list[Step]
    afterwards: list[Step]
    # The seconds that calls and bridges get after each step before the upgrade.
    pause: float


def every_query(rules: str) -> list[str]:
    text = (FIXTURES / rules).read_text()
    return select_all(*re.findall(r"CREATE QUERY (?!aql_|failed_)(\w+)", text))


def select_all(*names: str) -> list[str]:
    return [f"SELECT * FROM {name}" for name in names]


def air(*readings: tuple[int, str, int | None]) -> list[dict[str, Any]]:
    return [
        {"n": n, "room": room, "co2": co2, "warmth": 18 + n * 0.1, "tags": [room, n]}
        for n, room, co2 in readings
    ]


def restart(*names: str) -> Step:
    return {"stop": list(names), "start": list(names)}


MONDAY, WEDNESDAY, FRIDAY = (f"2020-03-0{day}T10:00+01:00" for day in (2, 4, 6))
FOREVER = "WITH (retain = '100 years')"
SYSTEM = [
    "SELECT name, state FROM sys.queries",
    "SELECT name, interface, state, attributes FROM sys.services",
    "SELECT query, service, function, input, outcome FROM sys.calls",
    "SELECT message FROM sys.errors WHERE message LIKE '%journal%'",
]
DONE: Answer = {"done": True}
# Only a photo of over 4 KiB is a file.
LARGE_PHOTO: Answer = {"photo": "pixels " * 700}
SMALL_PHOTO: Answer = {"photo": "pixel"}
FLOOD = [{"n": n << 40} for n in range(400)]
LOCKS: dict[str, Answer] = {
    **{f"/{name}/free": {"yes": True} for name in ("gate", "hatch", "wicket")},
    "/gate/open": DONE,
    "/hatch/open": 500,
}


def requests(name: str) -> str:
    """Statements that make an object of each kind."""
    return f"""
        CREATE TABLE {name}_limits (room TEXT PRIMARY KEY, most INTEGER DEFAULT 700);
        INSERT INTO {name}_limits (room) VALUES ('lab'), ('hall');
        CREATE STREAM {name}_notes (note TEXT) {FOREVER};
        INSERT INTO {name}_notes VALUES ('{name}');
        CREATE FUNCTION {name}_excess(a INTEGER, b INTEGER) AS a - b;
        CREATE QUERY {name}_over AS SELECT room, sum({name}_excess(co2, most))
          FROM air [ROWS 4] JOIN {name}_limits USING (room) GROUP BY room;
        CREATE QUERY {name}_graph {FOREVER} AS AQL $$
          air : Aggregate(sum(co2), window = "size 4") : {name}_fours $$;
        CREATE SERVICE INTERFACE {name}_horn {{ ACTION blow(n INTEGER) : (done BOOLEAN) }};
        CREATE VIRTUAL TABLE {name}_horns (n INTEGER VIRTUAL, done BOOLEAN VIRTUAL)
          BINDING PATTERNS FOR {name}_horns USING {name}_horn {{ ACTION blow(n) : (done) }};
        CREATE QUERY {name}_failed WITH (max_state = '1 KB') AS SELECT n FROM flood [ROWS 1000];
        CREATE QUERY {name}_dropped AS SELECT room FROM latest;
        DROP QUERY {name}_dropped;
        CREATE SERVICE {name}_post IMPLEMENTS {name}_horn USING mqtt
          WITH (topic = '{name}', blow.reply = 'none');
        CREATE TABLE {name}_blown (n INTEGER PRIMARY KEY) USING mqtt WITH (topic = '{name}/blow');
        CREATE QUERY {name}_honked {FOREVER} AS
          SELECT h.n, h.done FROM {name}_notes, {name}_horns h WHERE h.n = length(note);
        CREATE SINK {name}_out FROM {name}_notes USING mqtt WITH (topic = '{name}/notes');
        CREATE TABLE {name}_echo (note TEXT PRIMARY KEY) USING mqtt WITH (topic = '{name}/notes');
    """


BUILDING = Scenario(
    selects={
        "building": [
            *every_query("building/building.sql"),
            *select_all("doors", "rooms", "settings", "album", "visits"),
            *select_all("pairs", "merged", "jumps", "high_of_three", "by_value", "daily", "aired"),
            *(
                f"SELECT * FROM {name}_{relation}"
                for name in ("saved", "logged")
                for relation in ("limits", "notes", "over", "fours", "blown", "honked", "echo")
            ),
            "SELECT at, * FROM air WHERE at < TIMESTAMP '2021-01-01'",
            "SELECT name, to_char(day, 'YYYY-MM-DD HH24:MI') FROM holidays",
            *SYSTEM,
        ]
    },
    devices=[
        *("east", "west", "bell", "gong", "chime", "relay", "valve", "siren"),
        *("gate", "hatch", "wicket"),
        *("sink_air", "sink_doors"),
    ],
    earlier=[
        {
            "clock": MONDAY,
            "answers": {
                PING: 200,
                **LOCKS,
                "/east/cost": {"seconds": 1},
                "/west/cost": {"seconds": 2},
                "/east/shoot": LARGE_PHOTO,
                "/bell/ring": DONE,
                "/relay/turn": DONE,
                "/sink_air": 200,
                "/sink_doors": 200,
            },
            "start": ["building"],
            "sql": requests("saved")
            + """
                ADMIT SERVICE "lamp-1" ATTRIBUTES (floor = 7); ADMIT SERVICE "lamp-9";
                INSERT INTO doors VALUES ('front', true), ('back', false);
                INSERT INTO holidays VALUES ('spring', DATE '2020-03-20');
                INSERT INTO night VALUES (1), (2);
                INSERT INTO motion VALUES ('hall');
                INSERT INTO presses VALUES (1);
                INSERT INTO badges VALUES (1, 1), (2, 2), (3, 9);
            """,
            "rows": {
                "air": air((1, "lab", 900), (2, "hall", 400), (3, "lab", 1250)),
                "album": [{"photo": "album " * 900, "taken": MONDAY, "exposure": "2 seconds"}],
                "flood": FLOOD,
                "heat": [{"room": "lab", "celsius": 21.5}],
            },
        },
        {"answers": {"/sink_air": 503, "/sink_doors": 503}},
        restart("building") | {"clock": WEDNESDAY, "rows": {"air": air((4, "hall", 820))}},
        {
            "sql": "INSERT INTO doors VALUES ('side', true); INSERT INTO night VALUES (3)",
            "rows": {
                "air": air((5, "lab", None), (6, "attic", 1100)),
                "meter": [{"taken": "2020-03-04T10:20+01:00", "kwh": 3.5}],
            },
        },
        # Three calls with no answer make a device count as hung.
        {"answers": {PING: None}, "sql": "INSERT INTO alarms VALUES (1), (2), (3)"},
        {},
        {},
        restart("building"),
    ],
    lately=[
        {
            "sql": requests("logged")
            + """
                ADMIT SERVICE "lamp-2"; ADMIT SERVICE "lamp-3"; REVOKE SERVICE "lamp-3";
                UPDATE settings SET level = 1; DELETE FROM doors WHERE door = 'back';
                INSERT INTO holidays VALUES ('summer', DATE '2020-06-21');
                INSERT INTO saved_notes VALUES ('one');
            """,
            "rows": {
                "air": air((7, "lab", 700), (8, "hall", 950)),
                "meter": [{"taken": "2020-03-04T10:10+01:00", "kwh": 1.25}],
                "album": [{"photo": "small", "taken": WEDNESDAY, "exposure": "1 month 2 days"}],
                "flood": FLOOD,
                "heat": [{"room": "cellar", "celsius": 9}],
            },
        },
        {
            "answers": {
                "/east/shoot": 503,  # It fails over to west, which holds the call.
                "/bell/ring": None,  # One is sent, and the others are queued.
                "/chime/strike": 503,  # It rests before a retry.
                "/valve/turn": 503,  # It is kept, and rests.
            },
            "sql": """
                INSERT INTO motion VALUES ('hall');
                INSERT INTO presses VALUES (2); INSERT INTO presses VALUES (3), (4);
                INSERT INTO hours VALUES (1);
                INSERT INTO badges VALUES (4, 1), (5, 2), (6, 3), (7, 9);
                INSERT INTO wanted VALUES ('valve', true);
            """,
        },
        {
            "answers": {"/west/cost": None},
            "sql": "INSERT INTO motion VALUES ('yard'); INSERT INTO hours VALUES (2)",
            "unanswered": [
                ("/v1/sql", "CALL bell.ring(99)"),
                ("/v1/sql", "SELECT cost FROM cameras WHERE place = 'roof'"),
                ("/v1/live", "SELECT n FROM air"),
            ],
        },
    ],
    afterwards=[
        {
            "answers": {PING: 200, "/sink_air": 200, "/sink_doors": 200, **LOCKS},
            "start": ["building"],
        },
        {
            "answers": {
                "/west/shoot": SMALL_PHOTO,
                "/bell/ring": DONE,
                "/gong/strike": DONE,
                "/chime/strike": DONE,
                "/relay/turn": DONE,
                "/valve/turn": DONE,
                "/wicket/open": DONE,
                "/east/shoot": SMALL_PHOTO,
                "/east/cost": {"seconds": 1},
            }
        },
        {
            "answers": {"/west/cost": {"seconds": 0.5}},
            "rows": {
                "air": air((9, "lab", 1400), (10, "hall", 450), (11, "cellar", 1001)),
                "heat": [{"room": "attic", "celsius": 30}, {"room": "lab", "celsius": 22}],
            },
        },
        {
            "sql": """
                INSERT INTO motion VALUES ('hall'); INSERT INTO presses VALUES (5);
                INSERT INTO badges VALUES (8, 3), (9, 1), (10, 4);
                UPDATE wanted SET state = false; UPDATE doors SET open = false WHERE door = 'front';
                INSERT INTO visits VALUES ('ann'); DELETE FROM visits WHERE who = 'bob';
                UPDATE saved_limits SET most = 0; INSERT INTO logged_notes VALUES ('later');
                ADMIT SERVICE "lamp-3"; INSERT INTO saved_notes VALUES ('four');
            """,
            "rows": {"air": air((12, "lab", 900), (13, "attic", 300), (14, "hall", 1200))},
        },
        restart("building")
        | {
            "sql": "INSERT INTO presses VALUES (6)",
            "rows": {"air": air((15, "lab", 600), (16, "lab", 1600))},
        },
    ],
    pause=1.8,
)


def readings(node: str, *rows: tuple[int, str, int]) -> Step:
    return {"on": node, "rows": {"air": [row | {"building": node} for row in air(*rows)]}}


GATEWAYS = ["north", "south", "manager"]
PARTS = "SELECT count(*), min(state), max(state) FROM sys.queries"

CAMPUS = Scenario(
    selects={
        "north": [PARTS, SYSTEM[-1]],
        "south": [PARTS, SYSTEM[-1]],
        "manager": [
            *every_query("campus/manager.sql"),
            *select_all("fours", "requested"),
            "SELECT name, kind, state FROM sys.nodes",
            SYSTEM[0],
            SYSTEM[-1],
        ],
    },
    devices=["bell"],
    earlier=[
        {"clock": MONDAY, "answers": {PING: 200, "/bell/ring": DONE}, "start": GATEWAYS},
        {
            "sql": """
                CREATE QUERY requested AS
                  SELECT building, sum(co2) FROM air [ROWS 5] GROUP BY building;
                INSERT INTO limits VALUES ('lab', 1000), ('hall', 500);
            """
        },
        readings("north", (1, "lab", 1100), (2, "hall", 400)),
        readings("south", (3, "lab", 1300), (4, "hall", 650)),
        restart(*GATEWAYS),
    ],
    lately=[
        readings("south", (5, "lab", 700)),
        # What north sends now, subtotals too, waits at the manager, until that hears from south.
        {"stop": GATEWAYS, "clock": WEDNESDAY, "start": ["north", "manager"]},
        readings("north", (6, "lab", 1500), (7, "hall", 900)),
        {"sql": "UPDATE limits SET most = 100 WHERE room = 'hall'"},
        # What north sends now waits there.
        {"stop": ["north", "manager"], "clock": FRIDAY, "start": ["north"]},
        readings("north", (8, "lab", 1050)) | {"sql": "INSERT INTO presses VALUES (1)"},
        {"on": "north", "rows": {"photos": [{"photo": "north " * 900}]}},
    ],
    afterwards=[
        {"answers": {PING: 200, "/bell/ring": DONE}, "start": GATEWAYS},
        readings("south", (9, "hall", 1200), (10, "lab", 300)),
        restart(*GATEWAYS)
        | readings("north", (11, "hall", 200), (12, "lab", 2000))
        | {"sql": "INSERT INTO presses VALUES (2)"},
    ],
    pause=2.5,
)


def wrong_queries(name: str) -> str:
    """Those of the rules under another name, and one that the release took for an inner join."""
    _, queries = (FIXTURES / "corrected/corrected.sql").read_text().split("over HTTP.")
    strangers = (
        f"CREATE QUERY filed_strangers {FOREVER} AS SELECT x FROM a ANTI JOIN members USING (x)"
    )
    return (queries + strangers).replace("filed_", f"{name}_")


# The release is no judge of what comes afterwards here, so the test says that itself.
CORRECTED = Scenario(
    selects={"corrected": []},
    devices=["gate"],
    earlier=[
        {"clock": MONDAY, "answers": {PING: 200, "/gate/open": DONE}, "start": ["corrected"]},
        {"sql": wrong_queries("saved"), "rows": {"holidays": [{"day": "2020-05-01"}]}},
        restart("corrected"),
    ],
    lately=[
        {"sql": wrong_queries("logged")},
        {"rows": {"meter": [{"total": 9_000_000}, {"total": 9_000_040}], "b": [{"x": 1}]}},
    ],
    afterwards=[],
    pause=0.5,
)

SCENARIOS = {"building": BUILDING, "campus": CAMPUS, "corrected": CORRECTED}
