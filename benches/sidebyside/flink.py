"""Flink's SQL for each job, on a cluster of its own that takes no checkpoints."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from .bench import listens
from .contender import Contender, new_topics
from .process import Process

PORT = 8081
# All else is as Flink ships it.
SETTINGS = [
    "rest.bind-address=127.0.0.1",
    "pipeline.object-reuse=true",
    "io.tmp.dirs=.",
    "web.tmpdir=.",
]

FILTER = (
    "seq BIGINT, device STRING, temperature DOUBLE",
    "SELECT seq, device, temperature FROM readings WHERE temperature > 25",
)
AVERAGE = (
    "device STRING, n BIGINT, mean DOUBLE",
    """SELECT device, count(*), avg(temperature)
    FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(arrival), INTERVAL '1' SECOND))
    GROUP BY device, window_start, window_end""",
)


def post(path: str, media_type: str, body: bytes) -> Any:  # noqa: ANN401
    request = Request(f"http://127.0.0.1:{PORT}{path}", body, {"Content-Type": media_type})
    with build_opener(ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def launch(role: str) -> Process:
    script = Path(os.environ["FLINK_HOME"]) / "bin" / f"{role}.sh"
    flags = [word for setting in SETTINGS for word in ("-D", setting)]
    folders = {"FLINK_LOG_DIR": ".", "FLINK_PID_DIR": "."}
    return Process(script, "start-foreground", *flags, environment=folders)


def start(job: tuple[str, str]) -> Contender:
    (columns, query), topics = job, new_topics()
    script = f"""
        CREATE TABLE readings (seq BIGINT, device STRING, temperature DOUBLE, arrival AS PROCTIME())
        WITH ('connector' = 'topic', 'format' = 'json', 'topic' = '{topics[0]}');
        CREATE TABLE results ({columns})
        WITH ('connector' = 'topic', 'format' = 'json', 'topic' = '{topics[1]}');
        INSERT INTO results {query};"""
    manager, worker = launch("jobmanager"), launch("taskmanager")
    manager.wait_until(lambda: listens(PORT), "Flink's JobManager")
    worker.wait_until(lambda: "Successful registration" in worker.output(), "Flink's TaskManager")

    part = b'--edge\r\nContent-Disposition: form-data; name="jarfile"; filename="job.jar"\r\n\r\n'
    form = part + Path(os.environ["TRANSOM_BENCH_JAR"]).read_bytes() + b"\r\n--edge--\r\n"
    jar = Path(post("/jars/upload", "multipart/form-data; boundary=edge", form)["filename"]).name
    post(f"/jars/{jar}/run", "application/json", json.dumps({"programArgsList": [script]}).encode())
    return Contender("Flink", topics, [manager, worker], warm_up_seconds=15)
