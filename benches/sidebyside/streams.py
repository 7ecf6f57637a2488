"""Readings in by MQTT, and results out."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from . import flink, node_red, transom
from .bench import Bench, listens
from .contender import Contender, floor, new_topics
from .load import Record, Row, readings
from .process import require
from .report import Table, percentile

RATE = 10_000
HOT: Row = {"seq": 0, "device": "probe", "temperature": 30.5, "humidity": 0, "battery": 0}


def warmed(contender: Contender) -> Contender:
    contender.await_output(HOT)
    contender.send(readings(RATE * contender.warm_up_seconds), rate=RATE, expect=0)
    return contender


def filters(bench: Bench) -> Iterator[Contender]:
    yield warmed(transom.start(transom.FILTER))
    yield warmed(floor("filter"))
    if "flink" not in bench.without:
        yield warmed(flink.start(flink.FILTER))
    if "node-red" not in bench.without:
        yield warmed(node_red.start(node_red.FILTER))
    time.sleep(1)


def averages(bench: Bench) -> Iterator[Contender]:
    yield warmed(transom.start(transom.AVERAGE))
    yield warmed(floor("average"))
    if "flink" not in bench.without:
        yield warmed(flink.start(flink.AVERAGE))
    if "node-red" not in bench.without:
        yield warmed(node_red.start(node_red.AVERAGE, ticks=True))
    # The last window of the warm-up must have closed.
    time.sleep(2)


def send_to_filter(contender: Contender, count: int, rate: int | None) -> Record:
    """Checks that just the hot readings come out, in order."""
    hot = [
        {key: reading[key] for key in ("seq", "device", "temperature")}
        for reading in readings(count)
        if reading["temperature"] > 25
    ]
    record = contender.send(readings(count), rate=rate, expect=len(hot))
    complaint = f"{contender.name} gave {len(record.heard)} rows that are not the {len(hot)} due"
    require(record.rows() == hot, complaint)
    return record


def send_to_average(contender: Contender, count: int, rate: int | None, qos: int = 0) -> Record:
    """Each contender's windows close at other moments, so their totals are checked."""
    record = contender.send(readings(count), rate=rate, qos=qos, expect=count, weigh=True)
    counts = Counter(reading["device"] for reading in readings(count))
    sums: dict[str, float] = defaultdict(float)
    for reading in readings(count):
        sums[reading["device"]] += reading["temperature"]
    for row in record.rows():
        counts[row["device"]] -= row["n"]
        sums[row["device"]] -= row["n"] * row["mean"]
    agree = not any(counts.values()) and all(
        math.isclose(x, 0, abs_tol=1e-3) for x in sums.values()
    )
    require(agree, f"{contender.name} is out by these counts and sums: {counts}, {dict(sums)}")
    return record


def delays(record: Record) -> list[float]:
    """Milliseconds from publishing a reading to hearing its result, through the broker twice."""
    return [(at - record.sent[row["seq"]]) / 1e6 for at, row in record.heard]


def filtering(bench: Bench) -> None:
    title = "Filter and republish, at 10,000 a second"
    table, count = (
        Table(title, "CPU µs a message", "p50 ms", "p99 ms", "Peak MiB"),
        RATE * bench.seconds,
    )
    for contender in bench.turns(bench.field(filters)):
        before = contender.cpu_seconds()
        waits = delays(send_to_filter(contender, count, RATE))
        cost = (contender.cpu_seconds() - before) / count * 1e6
        p50, p99 = percentile(waits, 0.5), percentile(waits, 0.99)
        table.add(contender.name, cost, p50, p99, contender.mebibytes("VmHWM"))
    table.show()


def embedded(bench: Bench) -> None:
    """The others need a broker, which counts as theirs."""
    title = "Filter and republish at 10,000 a second, with the broker"
    table, count = Table(title, "CPU µs a message", "p50 ms", "p99 ms"), RATE * bench.seconds
    others, own = bench.field(filters), transom.start(transom.FILTER, broker_port=1884)
    own.processes[0].wait_until(lambda: listens(1884), "Transom's broker")
    for contender in bench.turns([warmed(own), *others]):
        before = contender.cpu_seconds() + bench.broker.cpu_seconds()
        waits = delays(send_to_filter(contender, count, RATE))
        cost = (contender.cpu_seconds() + bench.broker.cpu_seconds() - before) / count * 1e6
        name = contender.name if contender is own else f"{contender.name} and Mosquitto"
        table.add(name, cost, percentile(waits, 0.5), percentile(waits, 0.99))
    own.stop()
    table.show()


def averaging(bench: Bench) -> None:
    title = "A tumbling average, at 10,000 a second"
    table, count = Table(title, "CPU µs a message", "Peak MiB"), RATE * bench.seconds
    for contender in bench.turns(bench.field(averages)):
        before = contender.cpu_seconds()
        send_to_average(contender, count, RATE)
        cost = (contender.cpu_seconds() - before) / count * 1e6
        table.add(contender.name, cost, contender.mebibytes("VmHWM"))
    table.show()


def latency(bench: Bench) -> None:
    """Its rounds are twice as long, since only half of the readings give a figure."""
    table = Table("Filter and republish, at 100 a second", "p99 ms", "p50 ms")
    for contender in bench.turns(bench.field(filters)):
        waits = delays(send_to_filter(contender, 200 * bench.seconds, 100))
        table.add(contender.name, percentile(waits, 0.99), percentile(waits, 0.5))
    table.show()


def broker_alone(count: int, qos: int) -> Record:
    topic = new_topics()[0]
    alone = Contender("Mosquitto", (topic, topic), [])
    record = alone.send(readings(count), qos=qos, expect=count)
    require(record.rows() == readings(count), "Mosquitto lost messages")
    return record


def unpaced(bench: Bench) -> None:
    title = "Filter and republish, unpaced"
    table = Table(title, "Messages a second", "CPU µs a message", "The broker's CPU µs")
    contenders, count = bench.field(filters), 30_000 * bench.seconds
    for _ in range(bench.rounds):
        for contender in [*contenders, None]:
            spend = [contender.cpu_seconds if contender else float, bench.broker.cpu_seconds]
            before = [seconds() for seconds in spend]
            record = send_to_filter(contender, count, None) if contender else broker_alone(count, 0)
            costs = [(now() - then) / count * 1e6 for now, then in zip(spend, before, strict=True)]
            name = contender.name if contender else "Mosquitto alone"
            table.add(name, count / record.seconds(), *costs)
    table.show()


def batches(_: Bench) -> Iterator[Contender]:
    contender = transom.start(transom.BATCHES, qos=1)
    gateway = contender.processes[0]
    # A probe would leave the window part full.
    gateway.wait_until(lambda: " ready" in gateway.output(), "Transom")
    yield contender


def durable(bench: Bench) -> None:
    """A window's result leaves only once it is on disk, so the last one marks the end."""
    table, count = Table("QoS 1 into a window", "Messages a second"), 20_000 * bench.seconds
    for contender in bench.turns(bench.field(batches)):
        table.add(contender.name, count / send_to_average(contender, count, None, qos=1).seconds())
        table.add("Mosquitto alone", count / broker_alone(count, qos=1).seconds())
    table.show()
