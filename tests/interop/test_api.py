"""The HTTP API, against schemathesis and Prometheus's own parser."""

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from rig.gateway import Gateway, fetch
from rig.network import Lan

RULES = """
    CREATE TABLE rooms (id INTEGER PRIMARY KEY, name TEXT, photo BLOB);
    CREATE STREAM air (room INTEGER, co2 INTEGER);
    CREATE QUERY stuffy AS SELECT room, co2 FROM air WHERE co2 > 1000;
"""


@pytest.mark.parametrize("token", [None, "s3cret"])
def test_the_api_does_what_its_description_says(lan: Lan, token: str | None) -> None:
    gateway = Gateway(
        lan.gateway, RULES, env={"TRANSOM_ADMIN_TOKEN": token} if token else None
    ).ready()
    lan.gateway.run(
        *["env", f"--chdir={lan.gateway.folder}"],
        *["schemathesis", "run", f"{gateway.URL}/openapi.json", "--no-color"],
        *["--seed=1", "--max-examples=25", "--generation-database=none"],
        *["--suppress-health-check=all", "--checks=all"],
        # No schema can say which texts are SQL, or rows of a table.
        "--exclude-checks=positive_data_acceptance",
        # Their answers have no end.
        "--exclude-path-regex=/(changes|live|recording)$",
        *([f"--header=Authorization: Bearer {token}"] if token else []),
    )
    assert b"ready" in fetch(f"{gateway.URL}/healthz")


def test_prometheus_reads_the_metrics_whatever_the_names(lan: Lan) -> None:
    gateway = Gateway(lan.gateway, RULES).ready()
    name = 'a "b" \\ }\né'
    quoted = '"' + name.replace('"', '""') + '"'
    gateway.sql(f"""
        CREATE QUERY {quoted} AS SELECT * FROM air [ROWS 5];
        CREATE SERVICE INTERFACE lamp {{ ACTION flash() : (done BOOLEAN) }};
        CREATE SERVICE {quoted} IMPLEMENTS lamp USING http WITH (url = '{gateway.URL}',
          flash.method = 'GET', flash.path = '/v1/access');
        CALL {quoted}.flash()
    """)
    fetch(f"{gateway.URL}/v1/tables/air/rows", "room,co2\n1,400\n2,500")

    page = fetch(f"{gateway.URL}/metrics").decode()
    families = text_string_to_metric_families(page)  # type: ignore[no-untyped-call]
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["transom_source_rows_total", "air"] == 2
    assert values["transom_query_rows", name] == 2
    assert values["transom_service_call_seconds_count", name] == 1
