"""Events that lead to calls of devices."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

from . import node_red, transom
from .bench import Bench, listens
from .contender import Contender, floor
from .process import NATIVE, Process, require
from .report import Table, percentile

CAMERA_PORTS = range(9000, 9010)
MOTIONS_A_SECOND = 20
CALLS_A_DEVICE = 10
API_PORT = 7420


def watchers(bench: Bench) -> Iterator[Contender]:
    yield transom.motion("coap", CAMERA_PORTS, "Transom")
    yield floor("motion-foreseen")
    yield floor("motion", "The whole job by hand")
    yield transom.motion("http", CAMERA_PORTS, "Transom, by HTTP")
    if "node-red" not in bench.without:
        yield node_red.start(node_red.motion(CAMERA_PORTS), name="Node-RED, by HTTP")


def photograph(contender: Contender, cameras: Process, count: int, rate: int) -> list[float]:
    """Milliseconds from publishing each motion until the right camera is asked for its photo."""
    known = len(cameras.output())
    sent = contender.send([{"place": place} for place in range(count)], rate=rate, expect=0).sent
    cameras.wait_until(lambda: cameras.output().count("\n", known) >= count, contender.name)
    photos = [json.loads(line) for line in cameras.output()[known:].splitlines()]
    right = sorted(photo["place"] for photo in photos if photo["is_right"])
    require(right == list(range(count)) and len(photos) == count, f"{contender.name} chose wrongly")
    return [(photo["at"] - sent[photo["place"]]) / 1e6 for photo in photos]


def warm_up(contender: Contender, cameras: Process) -> None:
    def has_acted() -> bool:
        known = cameras.output()
        contender.send([{"place": 0}], expect=0)
        time.sleep(0.3)
        return cameras.output() != known

    contender.processes[0].wait_until(has_acted, f"the first photo of {contender.name}")
    photograph(contender, cameras, 50 * contender.warm_up_seconds, 50)


def motion(bench: Bench) -> None:
    table = Table("From motion to takePhoto, with ten cameras", "p50 ms", "p95 ms")
    with ExitStack() as stack:
        cameras = Process(NATIVE, "cameras")
        stack.callback(cameras.stop)
        stack.callback(bench.clear)
        cameras.wait_until(lambda: listens(CAMERA_PORTS[-1]), "the cameras")
        for contender in bench.field(watchers):
            warm_up(contender, cameras)
        for contender in bench.turns(bench.field(watchers)):
            count = MOTIONS_A_SECOND * bench.seconds
            waits = photograph(contender, cameras, count, MOTIONS_A_SECOND)
            table.add(contender.name, percentile(waits, 0.5), percentile(waits, 0.95))
    table.show()


def meters_present() -> int:
    url = f"http://127.0.0.1:{API_PORT}/v1/tables/present/rows"
    with build_opener(ProxyHandler({})).open(url) as rows:
        return int(json.load(rows)[0]["meters"])


def poll_crowd(size: int) -> tuple[float, ...]:
    with ExitStack() as stack:
        contender = transom.start(
            transom.POLL, "--mdns", "loopback", declarations=transom.METERS, port=API_PORT
        )
        stack.callback(contender.stop)
        gateway = contender.processes[0]
        gateway.wait_until(lambda: " ready" in gateway.output(), "Transom")
        empty, at_start = gateway.mebibytes("RssAnon"), gateway.cpu_seconds()

        crowd = Process(NATIVE, "crowd", size, CALLS_A_DEVICE)
        stack.callback(crowd.stop)
        gateway.wait_until(lambda: meters_present() == size, f"{size} devices")
        found, when_found = gateway.mebibytes("RssAnon"), gateway.cpu_seconds()

        calls = size * CALLS_A_DEVICE
        record = contender.send([{"seq": seq} for seq in range(CALLS_A_DEVICE)], expect=calls)
        answers = {(row["service"], row["answered"]) for row in record.rows()}
        require(len(answers) == calls, f"{len(answers)} of {calls} calls were answered")
        peak = gateway.mebibytes("VmHWM") - gateway.mebibytes("RssFile")
        return (
            (gateway.cpu_seconds() - when_found) * 1e3,
            (int(crowd.output()) - record.sent[0]) / 1e6,
            peak - found,
            (when_found - at_start) * 1e3,
            found - empty,
        )


def devices(bench: Bench) -> None:
    bench.clear()
    columns = ["CPU ms for the calls", "ms until all are in flight", "MiB for the calls"]
    columns += ["CPU ms to discover", "MiB for the devices"]
    table = Table("Discovered devices, with ten calls each in flight", *columns, subject="1,000")
    for size in [1000, 100] * bench.rounds:
        table.add(f"{size:,}", *poll_crowd(size))
    table.show()
