"""A Flink cluster of one JobManager and one TaskManager, with small heaps."""

import json
import os
import signal
from pathlib import Path
from typing import Any
from urllib.error import URLError

from .gateway import fetch
from .manual import PROJECT
from .network import Host
from .process import Process, run
from .wait import until

LOG = """
rootLogger.level = WARN
rootLogger.appenderRef.console.ref = console
appender.console.name = console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1} %m %ex{3}%n
"""


def build_jar(folder: Path) -> Path:
    jar = folder / "transom-flink.jar"
    run(PROJECT / "adapters/flink/build-jar", os.environ["FLINK_HOME"], jar)
    return jar


class Flink:
    """Only its REST API listens on the host's first address. Making one starts it."""

    def __init__(self, host: Host, slots: int = 2, trusted: Path | None = None) -> None:
        self._host = host
        self.url = f"http://{host.addresses[0]}:8081"
        self.checkpoints = (host.folder / "checkpoints").as_uri()
        # Short runs on few cores are over before the optimising compiler has paid for itself.
        java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        if trusted:
            store, password = host.folder / "trusted.p12", "not-a-secret"
            keytool = ["keytool", "-importcert", "-noprompt", "-storepass", password]
            run(*keytool, "-file", trusted, "-keystore", store)
            java += f" -Djavax.net.ssl.trustStore={store}"
            java += f" -Djavax.net.ssl.trustStorePassword={password}"
        settings = {
            "env.java.opts.all": f"{java} --add-opens=java.base/java.util=ALL-UNNAMED",
            "env.log.dir": host.folder,
            "env.pid.dir": host.folder,
            "io.tmp.dirs": host.folder,
            "web.tmpdir": host.folder,
            "rest.address": host.addresses[0],
            "rest.bind-address": host.addresses[0],
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "jobmanager.memory.heap.size": "512m",
            "jobmanager.memory.jvm-metaspace.size": "512m",
            "taskmanager.host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
            "taskmanager.memory.task.heap.size": "384m",
            "taskmanager.memory.managed.size": f"{16 * slots}m",
            "taskmanager.memory.network.min": "128m",
            "taskmanager.memory.network.max": "128m",
            "taskmanager.numberOfTaskSlots": slots,
            "heartbeat.interval": "1 s",
            "web.refresh-interval": "500 ms",
        }
        host.write("conf/config.yaml", "".join(f"{k}: {v}\n" for k, v in settings.items()))
        host.write("conf/log4j-console.properties", LOG)
        self.job_manager = self._start("jobmanager")
        self.start_task_manager()

    def _start(self, role: str) -> Process:
        script = Path(os.environ["FLINK_HOME"]) / "bin" / f"{role}.sh"
        env = {"FLINK_CONF_DIR": str(self._host.folder / "conf")}
        return self._host.start(role, script, "start-foreground", env=env)

    def start_task_manager(self) -> None:
        self.task_manager = self._start("taskmanager")

    def kill_task_manager(self) -> None:
        self.task_manager.stop(signal.SIGKILL)

    def get(self, path: str) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(fetch(self.url + path))
        return answer

    def jobs(self, state: str) -> dict[str, str]:
        """The IDs of the jobs in this state, by name."""
        listed = self.get("/jobs/overview")["jobs"]
        return {job["name"]: job["jid"] for job in listed if job["state"] == state}

    def cancel(self, job: str) -> None:
        fetch(f"{self.url}/jobs/{job}?mode=cancel", method="PATCH")

    def checkpoint_counts(self, job: str) -> dict[str, int]:
        counts: dict[str, int] = self.get(f"/jobs/{job}/checkpoints")["counts"]
        return counts

    def ready(self) -> "Flink":
        def has_slots() -> bool:
            try:
                return bool(self.get("/overview")["slots-total"])
            except URLError:
                return False

        until("Flink to have slots", has_slots)
        return self
