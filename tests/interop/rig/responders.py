"""Two mDNS responders behind one interface."""

import json
import os
import signal
from dataclasses import asdict, dataclass, field
from typing import Protocol
from xml.sax.saxutils import escape

from .network import Host
from .process import daemon, peer


@dataclass(frozen=True)
class Service:
    instance: str
    txt: dict[str, str] = field(default_factory=dict)
    port: int = 5683
    kind: str = "_coap._udp"


class Responder(Protocol):
    """A host's responder. Making one starts it, with nothing to announce."""

    def announce(self, *services: Service) -> None:
        """Makes these all of the host's services, at its present addresses."""

    def follow_addresses(self) -> None:
        """Does what a device must do after its addresses have changed."""

    def wait_until_announced(self) -> None:
        """Waits until the first services that it was given are established."""


class Zeroconf:
    """python-zeroconf."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._services: tuple[Service, ...] = ()
        self._process = host.start("zeroconf", *peer("announcer"), host.name, *host.addresses)
        self._process.wait_for("ready")

    def announce(self, *services: Service) -> None:
        self._services = services
        order = {"addresses": self._host.addresses, "services": [asdict(s) for s in services]}
        self._process.tell(json.dumps(order))

    def follow_addresses(self) -> None:
        self.announce(*self._services)

    def wait_until_announced(self) -> None:
        self._process.wait_for("announced")


class Avahi:
    """avahi-daemon with static services and no D-Bus. It sees an /etc and a /run of its own."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._services: tuple[Service, ...] = ()
        self._version = 0
        self._folder = host.folder / "etc/avahi/services"
        self._folder.mkdir(parents=True)
        host.write("etc/passwd", "avahi:x:0:0::/:/bin/false\n")
        host.write("etc/group", "avahi:x:0:\n")
        config = f"[server]\nhost-name={host.name}\nenable-dbus=no\ndeny-interfaces=lo\n"
        host.write("etc/avahi/avahi-daemon.conf", config + "[wide-area]\nenable-wide-area=no\n")
        private = 'mount --bind "$0" /etc && mount -t tmpfs run /run && exec "$@"'
        self._process = host.start(
            "avahi",
            *["unshare", "--mount", "sh", "-c", private, str(host.folder / "etc")],
            *daemon("avahi-daemon"),
            *["--no-drop-root", "--no-chroot", "--no-rlimits"],
        )
        self._process.wait_for("Server startup complete")

    def announce(self, *services: Service) -> None:
        # Avahi loads each file as it appears, so it is held while they do.
        self._process.send(signal.SIGSTOP)
        self._version += 1
        for old in {s.instance for s in self._services} - {s.instance for s in services}:
            (self._folder / f"{old}.service").unlink()
        for service in services:
            if service not in self._services:
                path = self._folder / f"{service.instance}.service"
                path.write_text(_service_file(service))
                # It tells a changed file by its time, in whole seconds.
                os.utime(path, (self._version, self._version))
        self._services = services
        self._process.send(signal.SIGCONT)
        self._process.send(signal.SIGHUP)

    def follow_addresses(self) -> None:
        """Avahi watches the interfaces itself."""

    def wait_until_announced(self) -> None:
        self._process.wait_for("successfully established", times=len(self._services))


def _service_file(service: Service) -> str:
    txt = "".join(f"<txt-record>{escape(f'{k}={v}')}</txt-record>" for k, v in service.txt.items())
    return (
        f"<service-group><name>{escape(service.instance)}</name><service>"
        f"<type>{service.kind}</type><port>{service.port}</port>{txt}</service></service-group>"
    )
