"""Mosquitto, and a paho client to stand at the other end."""

import json
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Self

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from .gateway import Row
from .network import Host
from .process import daemon
from .wait import PATIENCE


def certify(host: Host, name: str) -> Path:
    """Makes the authority NAME.pem, which signs NAME-server.pem for the host's first address."""

    def issue(stem: str, *extra: str | Path) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{host.folder}/{stem}.key", "-out", f"{host.folder}/{stem}.pem"]
        host.run("openssl", "req", "-x509", "-subj", f"/CN={stem}", *key, *files, *extra)

    authority = host.folder / f"{name}.pem"
    issue(name)
    issue(
        f"{name}-server",
        *("-CA", authority, "-CAkey", authority.with_suffix(".key")),
        *["-addext", "basicConstraints=CA:FALSE"],
        *["-addext", f"subjectAltName=IP:{host.addresses[0]}"],
    )
    return authority


class Mosquitto:
    """A broker that admits anyone on port 1883. By default a restart empties it."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.address = host.addresses[0]
        self.url = f"mqtt://{self.address}"
        self._config = ["user root", "per_listener_settings true", "log_type all"]
        self._config += ["listener 1883", "allow_anonymous true"]

    def add_tls(self, user: str, password: str) -> Path:
        """Adds port 8883 for this one login, and returns the certificate to trust."""
        authority = certify(self.host, "ca")
        folder = self.host.folder
        self.host.run(*daemon("mosquitto_passwd"), "-c", "-b", folder / "logins", user, password)
        self._config += ["listener 8883", f"password_file {folder}/logins"]
        self._config += [f"certfile {folder}/ca-server.pem", f"keyfile {folder}/ca-server.key"]
        return authority

    def persist(self) -> Self:
        """Has it keep its sessions across a clean restart."""
        self._config += ["persistence true", f"persistence_location {self.host.folder}/"]
        return self

    def queue_without_limit(self) -> Self:
        """By default it drops what is beyond 1,000 messages for a client that is away."""
        self._config += ["max_queued_messages 0"]
        return self

    def start(self) -> Self:
        config = self.host.write("mosquitto.conf", "\n".join(self._config) + "\n")
        self.process = self.host.start("mosquitto", *daemon("mosquitto"), "-c", config)
        self.process.wait_for(" running")
        return self


class Mqtt:
    """A client that is subscribed to one filter while it is entered."""

    def __init__(self, broker: Mosquitto, topics: str) -> None:
        self._messages: SimpleQueue[tuple[str, bytes | bytearray]] = SimpleQueue()
        self._subscribed = Event()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda client, *_: client.subscribe(topics, qos=1)
        self._client.on_subscribe = lambda *_: self._subscribed.set()
        self._client.on_message = lambda _, __, got: self._messages.put((got.topic, got.payload))
        self._client.connect(broker.address)

    def __enter__(self) -> Self:
        self._client.loop_start()
        assert self._subscribed.wait(PATIENCE), "the broker took no subscription"
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def publish(
        self, topic: str, payload: Row | str, *, retain: bool = False, qos: int = 1
    ) -> None:
        text = payload if isinstance(payload, str) else json.dumps(payload)
        self._client.publish(topic, text, qos=qos, retain=retain).wait_for_publish(PATIENCE)

    def next(self) -> tuple[str, Row]:
        topic, payload = self._messages.get(timeout=PATIENCE)
        return topic, json.loads(payload)
