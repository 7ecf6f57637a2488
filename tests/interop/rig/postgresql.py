"""A PostgreSQL server, and the values that it gives to expressions."""

import json
import signal
from typing import Any

from .network import Host
from .process import Word, daemon

# PostgreSQL refuses to be root. This gives it another name and leaves it root's files.
NOT_ROOT: list[Word] = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]

EVALUATE = """
CREATE FUNCTION evaluate(expression text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    result jsonb;
BEGIN
    EXECUTE 'SELECT jsonb_build_array(pg_typeof(v)::text, v) FROM (SELECT ' || expression
        || ' AS v) AS t' INTO result;
    RETURN result;
EXCEPTION
    -- A mistake in the case itself must not pass for a refusal of its values.
    WHEN undefined_function OR ambiguous_function OR undefined_column THEN
        RETURN jsonb_build_array('mistake', SQLERRM);
    WHEN OTHERS THEN
        RETURN jsonb_build_array('error', SQLERRM);
END $$;
"""


def number(digits: str) -> int | float:
    """A decimal that is whole keeps all its digits."""
    whole, _, fraction = digits.partition(".")
    return float(digits) if fraction.strip("0") else int(whole)


class PostgreSQL:
    """A server on loopback, which sorts text by code point as Transom does.

    With `--listen_addresses` among its `settings`, other hosts can log in by password.
    """

    def __init__(self, host: Host, zone: str, *settings: Word) -> None:
        self._host = host
        data = host.folder / "postgresql"
        cluster = ["--no-sync", "--auth=trust", "--username=test", "--locale=C.UTF-8"]
        host.run(*NOT_ROOT, *daemon("initdb"), *cluster, data)
        with (data / "pg_hba.conf").open("a") as access:
            print("host all all 192.0.2.0/24 scram-sha-256", file=access)
        usual = [f"--timezone={zone}", "--unix_socket_directories=", "--fsync=off", "--jit=off"]
        self._command = [*NOT_ROOT, *daemon("postgres"), "-D", data, *usual, *settings]
        self.start()
        self.lines(EVALUATE)

    def start(self) -> None:
        self._server = self._host.start("postgres", *self._command)
        self._server.wait_for("ready to accept connections")

    def crash(self) -> None:
        """Ends all its processes at once, so that the next start must recover."""
        self._server.stop(signal.SIGQUIT)

    def lines(self, script: str) -> list[str]:
        """The rows of a script's results."""
        login = ["--host=127.0.0.1", "--username=test", "--dbname=postgres"]
        plain = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        file = self._host.write("script.sql", script)
        return self._host.run(*daemon("psql"), *login, *plain, "--file", file).split("\n")[:-1]

    def evaluate(self, expressions: list[str]) -> list[tuple[str, Any]]:
        """The type and value of each, or `error` and the message."""
        script = "".join(f"SELECT evaluate($case${each}$case$);\n" for each in expressions)
        rows = (json.loads(line, parse_float=number) for line in self.lines(script))
        return [(kind, value) for kind, value in rows]

    def stop(self) -> None:
        """Ends it cleanly, since a kill would leave its shared memory behind."""
        self._server.stop(signal.SIGINT)
