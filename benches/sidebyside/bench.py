"""What the rows share: the broker, the settings, and the contenders that are running."""

import os
import socket
from collections.abc import Callable, Iterator
from typing import Self

from .contender import Contender
from .process import PEERS, Process

# Nagle's algorithm would hide every latency, and a bounded queue would hide who falls behind.
MOSQUITTO = """
user root
listener 1883 127.0.0.1
allow_anonymous true
set_tcp_nodelay true
max_queued_messages 0
"""


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bench:
    def __init__(self, rounds: int, seconds: int, without: list[str]) -> None:
        self.rounds, self.seconds, self.without = rounds, seconds, without
        self._starter: object = None
        self._contenders: list[Contender] = []

    def __enter__(self) -> Self:
        unpacked = PEERS / "root"
        environment = {
            "PATH": f"{os.environ['PATH']}:{unpacked}/usr/sbin",
            "LD_LIBRARY_PATH": ":".join(map(str, unpacked.glob("usr/lib/*-linux-*"))),
        }
        self.broker = Process(
            "mosquitto", "-c", "conf", files={"conf": MOSQUITTO}, environment=environment
        )
        self.broker.wait_until(lambda: listens(1883), "Mosquitto")
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        self.broker.stop()

    def field(self, start: Callable[[Self], Iterator[Contender]]) -> list[Contender]:
        """The contenders of `start`, which stay warm until a row asks for others."""
        if start is not self._starter:
            self.clear()
            self._starter = start
            self._contenders.extend(start(self))
        return self._contenders

    def turns(self, contenders: list[Contender]) -> list[Contender]:
        """They take turns round by round, so that a slow spell of the machine hits them all."""
        return contenders * self.rounds

    def clear(self) -> None:
        while self._contenders:
            self._contenders.pop().stop()
        self._starter = None
