"""The sinks for PostgreSQL and InfluxDB, against those servers."""

import json
import signal
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from rig.gateway import Gateway, fetch
from rig.influxdb import InfluxDB
from rig.manual import example
from rig.network import Host, Lan
from rig.postgresql import PostgreSQL
from rig.process import run
from rig.wait import until

URL = "postgres://gateway:pony@192.0.2.11/postgres"
SINK = "USING postgres WITH (url = env('DATABASE_URL')"


def post(table: str, rows: object) -> None:
    fetch(f"{Gateway.URL}/v1/tables/{table}/rows", json.dumps(rows))


def reload(lan: Lan, rules: str) -> None:
    lan.gateway.write("rules.sql", rules)
    fetch(f"{Gateway.URL}/v1/reload", "")


def certificate(host: Host, name: str) -> Path:
    """One that is its own authority. Its key is beside it."""
    file = host.folder / f"{name}.pem"
    run(
        *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
        *["-noenc", "-subj", f"/CN={name}", "-addext", "basicConstraints=CA:FALSE"],
        *["-addext", "subjectAltName=IP:192.0.2.11"],
        *("-keyout", file.with_suffix(".key"), "-out", file),
    )
    return file


class Database(PostgreSQL):
    """A server on another host, with a login for the gateway."""

    def __init__(self, host: Host, *settings: str) -> None:
        super().__init__(host, "UTC", "--listen_addresses=*", *settings)
        self.lines("CREATE USER gateway PASSWORD 'pony'; GRANT ALL ON SCHEMA public TO gateway;")
        self.lines(ATTEMPT)

    def expect(self, query: str, *rows: str) -> None:
        """Waits until the query, whose table or column may not be there yet, gives these rows."""
        joined = f"(SELECT string_agg(q::text, ' ' ORDER BY q::text) FROM ({query}) AS q)"
        wanted = " ".join(sorted(rows))
        script = f"SELECT attempt($q${joined}$q$);"
        try:
            until(query, lambda: self.lines(script) == [wanted])
        finally:
            assert self.lines(script) == [wanted]


ATTEMPT = """
CREATE OR REPLACE FUNCTION attempt(expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE 'SELECT ' || expression INTO result;
    RETURN result;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;
"""


@pytest.fixture
def host(lan: Lan) -> Host:
    return lan.host("server", "192.0.2.11/24")


@pytest.fixture
def database(host: Host) -> Iterator[Database]:
    database = Database(host)
    yield database
    database.stop()


def start(lan: Lan, rules: str) -> Gateway:
    return Gateway(lan.gateway, rules, "--mdns", "off", env={"DATABASE_URL": URL}).ready()


def test_the_page_of_postgresql_through_edits(lan: Lan, database: Database) -> None:
    rules = example("adapters/postgres.md")
    gateway = start(lan, rules)
    post("doors", [{"name": "east", "locked": True}, {"name": "west"}, {"name": "old"}])
    for door in ["east", "east", None, None]:
        post("badges", {"card": 7, "door": door})
    database.expect("SELECT * FROM doors", "(east,t)", "(west,)", "(old,)")
    database.lines("ALTER TABLE doors ADD note text; UPDATE doors SET note = 'mine';")
    gateway.sql("UPDATE doors SET locked = false; DELETE FROM doors WHERE name = 'old'")
    database.expect("SELECT * FROM doors", "(east,f,mine)", "(west,f,mine)")
    database.expect("SELECT * FROM last_hour", "(east,2)", "(,2)")
    database.expect("SELECT count(DISTINCT at), count(door) FROM badges", "(4,2)")

    rules = rules.replace("door TEXT);", "door TEXT, pin BOOLEAN);")
    rules = rules.replace("locked BOOLEAN", "locked BOOLEAN, floor INTEGER DEFAULT 3")
    reload(lan, rules.replace("AS people", "AS people, upper(door) AS sign"))
    database.expect("SELECT name, floor, note FROM doors", "(east,3,mine)", "(west,3,mine)")
    post("badges", {"card": 8, "door": "east", "pin": True})
    database.expect("SELECT card FROM badges WHERE pin", "(8)")
    database.expect("SELECT * FROM last_hour", "(east,3,EAST)", "(,2,)")

    database.lines("INSERT INTO last_hour VALUES ('stale', 1);")
    gateway.sql("DROP SINK traffic")
    fetch(f"{Gateway.URL}/v1/reload", "")
    database.expect("SELECT * FROM last_hour", "(east,3,EAST)", "(,2,)")
    # The sink may have been dropped just before it heard that its last rows had arrived.
    assert [error for error in gateway.errors() if "discarded" not in error] == []


def test_copies_stay_true_through_edits_and_outages(lan: Lan, database: Database) -> None:
    rules = f"""
        CREATE TABLE point (id TEXT PRIMARY KEY, v INTEGER);
        CREATE QUERY q AS SELECT id, v FROM point;
        CREATE STREAM s (card INTEGER);
        CREATE SINK a FROM point {SINK});
        CREATE SINK b FROM q {SINK});
        CREATE SINK c FROM s {SINK});"""
    gateway = start(lan, rules)
    post("point", [{"id": "a", "v": 1}, {"id": "b", "v": 2}])
    database.expect("SELECT * FROM q", "(a,1)", "(b,2)")
    reload(lan, rules.replace("id, v FROM", "id FROM"))
    reload(lan, rules)
    gateway.sql("DELETE FROM point WHERE id = 'b'")
    database.expect("SELECT * FROM q", "(a,1)")

    database.crash()
    post("s", {"card": 1})
    post("point", {"id": "a", "v": 10})
    rules = rules.replace("card INTEGER", "card INTEGER, door TEXT")
    rules = rules.replace("id, v FROM", "id, v AS w FROM")
    reload(lan, rules)
    database.start()
    database.expect("SELECT card, door, at IS NULL FROM s", "(1,,f)")
    database.expect("SELECT id, w FROM q", "(a,10)")

    rules = rules.replace("v INTEGER", "v FLOAT")
    reload(lan, rules)
    post("point", {"id": "c", "v": 1.5})
    database.expect("SELECT * FROM point", "(a,10)", "(c,1.5)")
    rules = rules.replace("FROM point", "FROM spot")
    rules = rules.replace("TABLE point", "TABLE spot RENAMED FROM point")
    reload(lan, rules)
    database.expect("SELECT * FROM spot", "(a,10)", "(c,1.5)")
    database.expect("SELECT id, w FROM q", "(a,10)", "(c,1.5)")
    reload(lan, rules.replace("PRIMARY KEY, v FLOAT", ", v FLOAT, PRIMARY KEY (id, v)"))
    gateway.error("no longer that of the rules")


def test_every_type_and_any_name_arrive_as_they_are(lan: Lan, database: Database) -> None:
    columns = """"a""; --" TEXT, b BOOLEAN, i INTEGER, f FLOAT, t TIMESTAMP, d DATE,
                 v INTERVAL, x BLOB, j JSON"""
    gateway = start(
        lan, f"CREATE TABLE t ({columns}); CREATE SINK s FROM t {SINK}, table = 'O''d');"
    )
    text, document = "'\"\\\n é", {"k": [1, None]}
    row = {'a"; --': text, "b": True, "i": -(2**63), "f": 0.1 + 0.2, "j": document}
    times = {"t": "2026-01-05T08:00:00.1234567Z", "d": "2026-01-05", "v": "-1 day 02:00:00"}
    post("t", [{**row, **times, "x": {"base64": "AP8="}}] * 3 + [{}])
    database.expect('SELECT count(*) FROM "O\'d"', "(4)")
    [found] = database.lines('SELECT DISTINCT to_jsonb(o) FROM "O\'d" AS o WHERE b;')
    shown = {"t": "2026-01-05T08:00:00.123457+00:00", "v": "-1 days +02:00:00", "x": "\\x00ff"}
    assert json.loads(found) == {**row, **times, **shown}
    gateway.sql("DELETE FROM t")
    database.expect('SELECT count(*) FROM "O\'d"', "(0)")


def test_rows_that_a_table_refuses_hold_up_no_others(lan: Lan, database: Database) -> None:
    database.lines("""
        CREATE TABLE air (id serial, "CO2" smallint CHECK ("CO2" >= 0), room text, at timestamptz)
            PARTITION BY RANGE (at);
        CREATE TABLE air_all PARTITION OF air DEFAULT;
    """)
    rules = f"CREATE STREAM air (room TEXT, co2 INTEGER); CREATE SINK s FROM air {SINK});"
    gateway = start(lan, rules)
    rows: list[dict[str, Any]] = [{"room": "lab", "co2": n} for n in range(3000)]
    rows[0]["co2"], rows[1500]["co2"], rows[2999]["room"] = -1, 70_000, "a\0b"
    post("air", rows)
    gateway.error("permission denied")
    database.lines("GRANT INSERT ON air TO gateway; GRANT USAGE ON air_id_seq TO gateway;")
    database.expect('SELECT count(*), count(DISTINCT "CO2") FROM air', "(2997,2997)")
    letters = "SELECT reason FROM sys.dead_letters ORDER BY id"
    until("three dead letters", lambda: len(gateway.sql(letters)) == 3)
    for letter, why in zip(gateway.sql(letters), ["check", "range", "Unicode"], strict=True):
        assert why in letter["reason"]

    database.lines('ALTER TABLE air ALTER "CO2" TYPE integer;')
    gateway.sql("RESEND s")
    database.expect('SELECT count(*), max("CO2") FROM air', "(2998,70000)")


def test_tls_is_verified_and_a_password_is_not_shown(lan: Lan, host: Host) -> None:
    own, other = certificate(host, "own"), certificate(host, "other")
    files = [f"--ssl_cert_file={own}", f"--ssl_key_file={own.with_suffix('.key')}"]
    database = Database(host, "--ssl=on", *files)
    sinks = {
        "trusted": f"ca = file('{own}')",
        "impostor": f"ca = file('{other}')",
        "unknown": "table = 'unknown'",
        "guess": f"ca = file('{own}'), password = 'wrong pony'",
    }
    rules = "".join(f"CREATE SINK {name} FROM s {SINK}, {more});" for name, more in sinks.items())
    gateway = start(lan, "CREATE STREAM s (n INTEGER);" + rules)
    post("s", {"n": 1})
    database.expect("SELECT n FROM s", "(1)")
    sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'gateway'"
    database.expect(f"SELECT ssl FROM {sessions}", "(t)")
    for name, why in [("impostor", "`ca`"), ("unknown", "`ca`"), ("guess", "password is wrong")]:
        errors = partial(gateway.sql, f"SELECT message FROM sys.errors WHERE source = '{name}'")
        assert why in until(name, errors)[0]["message"]
    assert "pony" not in "".join(gateway.process.lines + gateway.errors())
    database.stop()


def disturb(lan: Lan, host: Host, server: Database | InfluxDB, boot: Callable[[], Gateway]) -> int:
    """Posts rows to `s` while one side or the link fails, and says how many."""
    gateway, count = boot(), 0

    def burst() -> None:
        nonlocal count
        for size in [1, 300, 1, 1, 40]:
            post("s", [{"k": n % 7, "n": n} for n in range(count, count + size)])
            count += size

    for _ in range(2):
        for _ in range(3):
            burst()
            gateway.process.stop(signal.SIGKILL)
            gateway = boot()
        burst()
        server.crash()
        burst()
        server.start()
        burst()
        host.unplug()
        burst()
        gateway.process.stop(signal.SIGKILL)
        gateway = boot()
        burst()
        host.plug_in()
    return count


def test_postgresql_gets_each_row_once_whatever_fails(
    lan: Lan, host: Host, database: Database
) -> None:
    rules = f"""
        CREATE STREAM s (k INTEGER, n INTEGER);
        CREATE QUERY totals AS SELECT k, count(*) AS n FROM s [UNBOUNDED] GROUP BY k;
        CREATE SINK a FROM s {SINK});
        CREATE SINK b FROM totals {SINK});
    """
    count = disturb(lan, host, database, lambda: start(lan, rules))
    database.expect("SELECT count(*), count(DISTINCT n) FROM s", f"({count},{count})")
    database.expect("SELECT count(*), sum(n) FROM totals", f"(7,{count})")


def test_a_commit_whose_answer_is_lost_is_not_repeated(lan: Lan, database: Database) -> None:
    database.lines("""
        CREATE TABLE s (n integer);
        GRANT INSERT ON s TO gateway;
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
            RETURN NULL;
        END $$ SECURITY DEFINER;
        CREATE TABLE gate ();
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON s INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION linger();
    """)
    rules = f"CREATE STREAM s (n INTEGER); CREATE SINK a FROM s {SINK});"
    gateway = start(lan, rules)
    post("s", [{"n": 1}, {"n": 1}])
    database.expect("SELECT query FROM pg_stat_activity WHERE wait_event = 'PgSleep'", "(COMMIT)")
    gateway.process.stop(signal.SIGKILL)
    start(lan, rules)
    post("s", {"n": 2})
    database.expect("SELECT count(*) FROM pg_locks WHERE NOT granted", "(1)")
    database.lines("INSERT INTO gate DEFAULT VALUES;")
    database.expect("SELECT n FROM s", "(1)", "(1)", "(2)")

    # As after an outage of a day: the last receipts from before it stay, and older ones go.
    database.lines("""
        UPDATE transom_receipts SET written = written - interval '1 day';
        INSERT INTO transom_receipts
        SELECT gateway, sink, -5, written - interval '1 hour', times FROM transom_receipts;
    """)
    post("s", {"n": 3})
    database.expect("SELECT min(last) > 0, max(last) FROM transom_receipts", "(t,3)")


def test_the_page_of_influxdb_with_awkward_rows(lan: Lan, host: Host) -> None:
    server = InfluxDB(host)
    rules = example("adapters/influxdb.md").replace("http://192.168.1.9:8086", server.url)
    rules = rules.replace("celsius FLOAT", 'celsius FLOAT, "a, b=c" TEXT')
    gateway = start(lan, rules)
    rooms = ["a b,c=d", 'q"u\\o', "é", "'", "#"]
    note = 'x"\\\ny z=1 \\'
    post("air", [{"room": room, "co2": 400, "celsius": 21, "a, b=c": note} for room in rooms])
    gateway.error("database not found")
    server.query("CREATE DATABASE building")
    post("air", [{"room": "lab", "co2": 1}] * 2 + [{"room": "a\nb", "co2": 2}, {}])
    points = until("the points", lambda: (p := server.query("SELECT * FROM air"))[7:] and p)
    whole = [(p["room"], p["co2"], p["celsius"], p["a, b=c"]) for p in points if p["celsius"]]
    assert sorted(whole) == sorted((room, 400, 21, note) for room in rooms)
    assert [p["co2"] for p in points if p["room"] == "lab"] == [1, 1]
    assert [p["room"] for p in points if p["present"]] == [None]

    reload(lan, rules.replace("co2 INTEGER", "co2 FLOAT"))
    post("air", [{"room": "hall", "celsius": n} for n in range(9)] + [{"co2": 0.5}])
    letters = "SELECT reason FROM sys.dead_letters ORDER BY id"
    until("two dead letters", lambda: len(gateway.sql(letters)) == 2)
    for letter, why in zip(gateway.sql(letters), ["line break", "type conflict"], strict=True):
        assert why in letter["reason"]
    until("the others", lambda: len(server.query("SELECT * FROM air WHERE room = 'hall'")) == 9)


def test_influxdb_gets_each_row_once_whatever_fails(lan: Lan, host: Host) -> None:
    server = InfluxDB(host)
    server.query("CREATE DATABASE building")
    rules = f"""
        CREATE STREAM s (k INTEGER, n INTEGER);
        CREATE SINK a FROM s USING influxdb WITH (url = '{server.url}', database = 'building');
    """
    count = disturb(lan, host, server, lambda: start(lan, rules))
    post("s", {"n": count})
    until("the last row", lambda: server.query(f"SELECT n FROM s WHERE n = {count}"))
    assert sorted(point["n"] for point in server.query("SELECT n FROM s")) == [*range(count + 1)]
