"""What a gateway takes before it has any work."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from . import node_red, transom
from .bench import Bench
from .contender import Contender
from .report import Table
from .streams import HOT

# As long as the period of an MQTT ping.
QUIET_SECONDS = 10


def milliseconds_to_relay(contender: Contender) -> float:
    """From starting the process until it has passed on a message."""
    return (contender.await_output(HOT) - contender.processes[0].started) / 1e6


def idle(bench: Bench) -> None:
    bench.clear()
    starters: list[Callable[[], Contender]] = [lambda: transom.start(transom.FILTER)]
    if "node-red" not in bench.without:
        starters.append(lambda: node_red.start(node_red.FILTER))
    columns = "Resident MiB", "Of that, not files", "CPU ms a minute", "ms to the first result"
    table = Table("Idle, with the filter's rules", *columns)
    with ExitStack() as stack:
        started = []
        for start in starters * bench.rounds:
            contender = start()
            stack.callback(contender.stop)
            started.append((contender, milliseconds_to_relay(contender)))
        # Node.js tidies its heap some seconds after it falls idle.
        time.sleep(QUIET_SECONDS)
        before = [contender.cpu_seconds() for contender, _ in started]
        time.sleep(QUIET_SECONDS)
        for (contender, start_time), spent in zip(started, before, strict=True):
            cpu = (contender.cpu_seconds() - spent) * 60_000 / QUIET_SECONDS
            memory = contender.mebibytes("VmRSS"), contender.mebibytes("RssAnon")
            table.add(contender.name, *memory, cpu, start_time)
    table.show()
