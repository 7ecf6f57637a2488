"""Random rules, and random things that happen to them, from a seed."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from .devices import PING, Answer
from .premises import Layout, Step

GATEWAY = "gateway"
ROOMS = ["lab", "hall", "yard"]
RETAINED = "WITH (retain = '1 year')"
# Time passes only at restarts, in whole hours, and nothing in the rules falls due near a start. So
# the seconds that a run really takes decide nothing.
FIRST_START = datetime(2020, 3, 2, 8, 10, tzinfo=UTC)

RELATIONS = f"""
CREATE STREAM air (n INTEGER, room TEXT, co2 INTEGER) {RETAINED};
CREATE STREAM meter (taken TIMESTAMP, n INTEGER) TIME BY taken LATENESS 90 MINUTES;
CREATE TABLE limits (room TEXT PRIMARY KEY, most INTEGER);
CREATE SINK limits_out FROM limits
  USING http WITH (url = env('SINK_LIMITS_URL'), timeout = '1 hour');
"""
WINDOWS = [
    *("ROWS 3", "ROWS 4 SLIDE 3", "PARTITION BY room ROWS 1", "UNBOUNDED", "RANGE 90 MINUTES"),
    *("PARTITION BY room ROWS 2 RANGE 150 MINUTES", "RANGE 2 HOURS SLIDE 1 HOUR", "RANGE 5 ON n"),
    "RANGE 300 ON co2 BY room",
]
BATCHES = ["SESSION 90 MINUTES BY room", "BATCH 3 ROWS SLIDE 2 BY room", "BATCH 4 ON n SLIDE 2"]
AGGREGATES = [
    *("count(*)", "count(DISTINCT co2)", "sum(co2)", "sum(co2 * 0.1)", "avg(co2)", "min(co2)"),
    *("max(room)", "first(co2)", "last(co2)", "stddev(co2)", "median(co2)", "bool_or(co2 > 900)"),
    *("array_agg(n)", "string_agg(room, ',')", "percentile_disc(co2, 0.3)"),
]
RECALLS = ["lag(co2)", "changed(co2)", "increase(n)", "latch(co2 > 900, co2 < 600)", "row_number()"]
CONDITIONS = ["true", "room = 'lab'", "co2 > 700", "co2 <= 900", "room = 'hall' OR co2 >= 1100"]

TABLES = [
    "SELECT n, co2 FROM air [{window}] WHERE {condition}",
    "SELECT room, {aggregate} AS a, {other_aggregate} AS b FROM air [{window}] GROUP BY room",
    "SELECT {aggregate} FROM air [{window}] WHERE {condition}",
    "SELECT DISTINCT room, co2 FROM air [{window}]",
    "SELECT n, co2 FROM air [{window}] ORDER BY co2 DESC, n LIMIT 2",
    "SELECT room, n, most FROM air [{window}] {join} JOIN limits USING (room)",
    "SELECT a.n, b.n AS m FROM air [{window}] a {join} JOIN air [ROWS 2] b ON a.co2 < b.co2",
    "SELECT room FROM air [{window}] {set_operation} SELECT room FROM limits",
    "SELECT room FROM limits WHERE room NOT IN (SELECT room FROM air [{window}] WHERE {condition})",
    "SELECT room, (SELECT max(co2) FROM air [{window}] a WHERE a.room = l.room) FROM limits l",
    "SELECT room, top.n FROM air [{window}] GROUP BY room COLLAPSE (n) INTO top USING co2 DESC",
    "SELECT room, most FROM limits HELD FOR 90 MINUTES BY room",
]
STREAMS = [
    "SELECT n FROM air WHERE {condition}",
    "SELECT n FROM air WHERE {condition} THROTTLE 90 MINUTES BY room",
    "SELECT n, {recall} OVER (PARTITION BY room) FROM air WHERE {condition}",
    "SELECT n, most FROM air JOIN limits USING (room) WHERE co2 > most",
    "SELECT n, row_number() OVER () FROM meter",
    "SELECT ISTREAM room, {aggregate} FROM air [{batch}] GROUP BY room",
    "SELECT ISTREAM {aggregate} FROM air [{window}]",
    "SELECT DSTREAM n FROM air [{window}]",
    """SELECT RSTREAM room, window_end(), {aggregate}
       FROM air [RANGE 2 HOURS SLIDE 1 HOUR] GROUP BY room""",
    'AQL $$ air : Filter({condition}), Aggregate(sum(co2), window = "size 3") : {name}_out $$',
    "AQL $$ air : Filter(co2 > previous(co2), partition = room), Map(n) : {name}_out $$",
]

# Each query that calls has two devices of its own, so that queries do not race for them.
DEVICES = """
CREATE SERVICE INTERFACE {name}_kind {{
  FUNCTION cost(room TEXT) : (cost FLOAT) TIMEOUT 1 YEAR EXPIRE 1 YEAR {cache}
  ACTION act(n INTEGER) : (done BOOLEAN) TIMEOUT 1 YEAR EXPIRE {expiry} {delivery}
}};
CREATE VIRTUAL TABLE {name}_devices
  (room TEXT VIRTUAL, cost FLOAT VIRTUAL, n INTEGER VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR {name}_devices USING {name}_kind
  {{ FUNCTION cost(room) : (cost) ACTION act(n) : (done) }};
"""
SERVICE = """CREATE SERVICE {device} IMPLEMENTS {name}_kind
  USING http WITH (url = env('{variable}_URL'), heartbeat = '1 day');"""
ACT = "SELECT a.n, d.service, d.done FROM air a, {name}_devices d WHERE d.n = a.n AND a.co2 > 700"
KEEP = "SELECT l.most, d.done FROM limits l, {name}_devices d WHERE d.n = l.most AND l.room = 'lab'"
CHOOSE = """SELECT a.n, best.service, best.done
  FROM air a LEFT JOIN {name}_devices d ON d.room = a.room AND d.n = a.n WHERE a.n % 3 = 0
  GROUP BY a.n COLLAPSE (d.service, d.done) INTO best USING d.cost"""
DONE: Answer = {"done": True}


@dataclass
class History:
    """With `is_repeatable`, it comes out the same however often the gateway crashes in mid-call."""

    seed: int
    is_repeatable: bool
    rules: str = RELATIONS
    before: list[Step] = field(default_factory=list)
    after: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)
        self._clock = FIRST_START
        self._count = 0
        self._results = ["air", "limits"]
        self._devices = ["sink_limits"]
        # The answers that each path may give. The first is a success.
        self._answers: dict[str, list[Answer]] = {"/sink_limits": [200, None]}
        for _ in range(8):
            self.rules += self._query(has_sink=self._random.random() < 0.4)
        for _ in range(2):
            self.rules += self._calling_query()
        successes = {path: answers[0] for path, answers in self._answers.items()}
        self.signal = self._random.choice(["TERM", "KILL"])
        self.before = [self._start() | {"answers": successes | {PING: 200}}]
        self.before += [self._step(is_before=True) for _ in range(self._random.randrange(5, 50))]
        self.after = [self._start() | {"answers": successes | {PING: 200}}]
        self.after += [self._step(is_before=False) for _ in range(15)]
        self.after += [{"answers": {path: answer}} for path, answer in successes.items()]
        self.after.append(self._start() | {"stop": [GATEWAY]})

    def layout(self, keys: list[str]) -> Layout:
        selects = [f"SELECT * FROM {name}" for name in self._results]
        selects += [
            "SELECT name, state FROM sys.queries",
            "SELECT query, service, function, input, outcome FROM sys.calls",
            "SELECT message FROM sys.errors WHERE message LIKE '%journal%'",
        ]
        return Layout({GATEWAY: selects}, self._devices, keys)

    def _number(self) -> int:
        self._count += 1
        return self._count

    def _query(self, has_sink: bool) -> str:
        pick, name = self._random.choice, f"q{self._number()}"
        shape = pick(TABLES + STREAMS)
        body = shape.format(
            name=name,
            window=pick(WINDOWS),
            batch=pick(BATCHES),
            aggregate=pick(AGGREGATES),
            other_aggregate=pick(AGGREGATES),
            recall=pick(RECALLS),
            condition=pick(CONDITIONS),
            join=pick(["INNER", "LEFT", "RIGHT", "FULL"]),
            set_operation=pick(["UNION", "EXCEPT", "INTERSECT"]) + pick(["", " ALL"]),
        )
        result = f"{name}_out" if shape.startswith("AQL") else name
        self._results.append(result)
        text = f"CREATE QUERY {name} {RETAINED if shape in STREAMS else ''} AS {body};\n"
        if has_sink:
            self._devices.append(sink := f"sink_{name}")
            self._answers[f"/{sink}"] = [200, None]
            options = f"url = env('{sink.upper()}_URL'), timeout = '1 hour'"
            text += f"CREATE SINK {sink} FROM {result} USING http WITH ({options});\n"
        return text

    def _calling_query(self) -> str:
        pick, name = self._random.choice, f"q{self._number()}"
        shape = pick([ACT, KEEP] if self.is_repeatable else [ACT, KEEP, CHOOSE, CHOOSE])
        text = DEVICES.format(
            name=name,
            cache=pick(["", "CACHE 90 MINUTES"]),
            expiry="1 YEAR" if self.is_repeatable else pick(["1 YEAR", "90 MINUTES"]),
            delivery="AT LEAST ONCE" if self.is_repeatable else pick(["", "AT LEAST ONCE"]),
        )
        # How often a kept action fails would depend on the real clock.
        failures = [] if shape == KEEP else [503, 500]
        for cost, device in enumerate([f"{name}_a", f"{name}_b"]):
            text += SERVICE.format(name=name, device=device, variable=device.upper())
            self._devices.append(device)
            self._answers[f"/{device}/act"] = [DONE, None, None, *failures]
            if shape == CHOOSE:
                self._answers[f"/{device}/cost"] = [{"cost": cost}, {"cost": 5}, 503]
        self._results.append(name)
        terms = "KEEP" if shape == KEEP else RETAINED
        return f"{text}\nCREATE QUERY {name} {terms} AS {shape.format(name=name)};\n"

    def _start(self) -> Step:
        self._clock += timedelta(hours=self._random.choice([1, 1, 2]))
        return {"clock": self._clock.isoformat(), "start": [GATEWAY]}

    def _step(self, is_before: bool) -> Step:
        pick, roll = self._random.choice, self._random.random()
        room, level = pick(ROOMS), self._random.randrange(400, 1300, 100)
        if roll < 0.35:
            # Two rows in one instant would race each other to the devices.
            return {"rows": {"air": [{"n": self._number(), "room": room, "co2": level}]}}
        if roll < 0.45:
            return {"sql": f"INSERT INTO air VALUES ({self._number()}, '{room}', {level})"}
        if roll < 0.55:
            return {"rows": {"limits": [{"room": room, "most": level}]}}
        if roll < 0.62:
            change = pick(["DELETE FROM limits", "UPDATE limits SET most = most + 1"])
            return {"sql": f"{change} WHERE room = '{room}'"}
        if roll < 0.68:
            taken = self._clock + timedelta(minutes=pick([-45, -15, 15, 45]))
            return {"rows": {"meter": [{"taken": taken.isoformat(), "n": self._number()}]}}
        if roll < 0.73 and is_before:
            return {"sql": self._query(has_sink=False)}
        if roll < 0.76 and is_before:
            return self._start() | {"stop": [GATEWAY]}
        path = pick(list(self._answers))
        return {"answers": {path: pick(self._answers[path])}}
