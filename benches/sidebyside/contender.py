"""A program that does a job between two topics of its own."""

import itertools
from dataclasses import dataclass

from .load import Record, Row, send
from .process import NATIVE, Process

_serials = itertools.count()


def new_topics() -> tuple[str, str]:
    serial = next(_serials)
    return f"readings/{serial:03}", f"results/{serial:03}"


@dataclass(frozen=True)
class Contender:
    name: str
    topics: tuple[str, str]
    processes: list[Process]
    # How long it must work before it is as quick as it gets, where a compiler runs meanwhile.
    warm_up_seconds: int = 1
    # That of its broker.
    port: int = 1883

    def send(self, messages: list[Row], **options: int | bool | None) -> Record:
        return send(messages, self.topics, port=self.port, **options)

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in self.processes)

    def mebibytes(self, field: str) -> float:
        return sum(process.mebibytes(field) for process in self.processes)

    def await_output(self, message: Row) -> int:
        """Repeats a message until anything comes of it, and says when that was."""
        heard = self.processes[-1].wait_until(
            lambda: self.send([message] * 5000, rate=1000, expect=1, probe=True).heard,
            f"the first output of {self.name}",
        )
        return heard[0][0]

    def stop(self) -> None:
        for process in self.processes:
            process.stop()


def floor(job: str, name: str = "The floor") -> Contender:
    topics = new_topics()
    return Contender(name, topics, [Process(NATIVE, "floor", job, *topics)])
