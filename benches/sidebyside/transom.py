"""Transom's rules for each job. It runs with its default settings, and so with durability on."""

import os

from .contender import Contender, new_topics
from .process import Process
from .report import OURS

BINARY = os.environ["TRANSOM_BINARY"]

FILTER = "SELECT seq, device, temperature FROM readings WHERE temperature > 25"
AVERAGE = """
    SELECT RSTREAM device, count(*) AS n, avg(temperature) AS mean
    FROM readings [RANGE 1 SECOND SLIDE 1 SECOND] GROUP BY device"""
BATCHES = """
    SELECT RSTREAM device, count(*) AS n, avg(temperature) AS mean
    FROM readings [ROWS 1000 SLIDE 1000] GROUP BY device"""

CAMERAS = """
    CREATE SERVICE INTERFACE cameras {
      FUNCTION checkCoverage(place INTEGER) : (answer BOOLEAN)
      FUNCTION checkCost(place INTEGER)     : (answer FLOAT)
      ACTION   takePhoto(place INTEGER)     : (answer BOOLEAN)
    };
    CREATE VIRTUAL TABLE camera (
      place INTEGER VIRTUAL, covers BOOLEAN VIRTUAL, cost FLOAT VIRTUAL, taken BOOLEAN VIRTUAL
    ) BINDING PATTERNS FOR camera USING cameras {
      FUNCTION checkCoverage(place) : (covers)
      FUNCTION checkCost(place)     : (cost)
      ACTION   takePhoto(place)     : (taken)
    };"""
SHOTS = """
    SELECT r.place, best.taken FROM readings r, camera c WHERE c.place = r.place AND c.covers
    GROUP BY r.place COLLAPSE (c.taken) INTO best USING c.cost ASC"""

METERS = """
    CREATE SERVICE INTERFACE meters {
      FUNCTION echo(seq INTEGER) : (seq INTEGER) TIMEOUT 30 SECONDS
    };
    CREATE DISCOVERY found IMPLEMENTS meters USING coap WITH (match = 'kind=meter', admit = 'auto');
    CREATE VIRTUAL TABLE meter (asked INTEGER VIRTUAL, answered INTEGER VIRTUAL)
    BINDING PATTERNS FOR meter USING meters { FUNCTION echo(asked) : (answered) };
    CREATE QUERY present AS SELECT count(*) AS meters FROM meter;"""
POLL = "SELECT m.service, m.answered FROM readings r, meter m WHERE m.asked = r.seq"


def start(
    query: str,
    *flags: str,
    name: str = OURS,
    columns: str = "seq INTEGER, device TEXT, temperature FLOAT",
    declarations: str = "",
    qos: int = 0,
    port: int = 0,
    broker_port: int = 1883,
) -> Contender:
    topics = new_topics()
    rules = f"""{declarations}
        CREATE STREAM readings ({columns}) USING mqtt WITH (topic = '{topics[0]}', qos = {qos});
        CREATE QUERY results AS {query};
        CREATE SINK published FROM results USING mqtt WITH (topic = '{topics[1]}', qos = {qos});"""
    flags += ("--data", "data", "--listen", f"127.0.0.1:{port}")
    if broker_port == 1883:
        flags += ("--mqtt", "mqtt://127.0.0.1")
    else:
        flags += ("--mqtt-listen", f"127.0.0.1:{broker_port}")
    process = Process(BINARY, "run", "rules.sql", *flags, files={"rules.sql": rules})
    return Contender(name, topics, [process], port=broker_port)


def motion(protocol: str, ports: range, name: str) -> Contender:
    services = "".join(
        f"CREATE SERVICE camera{port} IMPLEMENTS cameras "
        f"USING {protocol} WITH (url = '{protocol}://127.0.0.1:{port}');"
        for port in ports
    )
    return start(SHOTS, name=name, columns="place INTEGER", declarations=CAMERAS + services)
