"""A LAN of network namespaces: each host has a veth cable to one switch.

The case itself runs on the gateway's host, so it reaches the API on loopback.
"""

import ctypes
import os
import signal
from collections.abc import Mapping
from pathlib import Path

from .process import Process, Word, run

GATEWAY = ("192.0.2.1/24", "2001:db8::1/64", "fe80::1/64")

CLONE_NEWNS = 0x0002_0000
CLONE_NEWNET = 0x4000_0000


def isolate() -> None:
    """Gives this thread, and all that it starts, a network with only loopback, and its own /run."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET) != 0:
        raise OSError(f"no network namespace: {os.strerror(ctypes.get_errno())}")
    run("mount", "--make-rprivate", "/")
    # `ip netns` keeps its names there.
    run("mount", "-t", "tmpfs", "run", "/run")
    run("ip", "link", "set", "dev", "lo", "up")


class Host:
    """A machine with one network interface, `eth0`."""

    def __init__(self, name: str, folder: Path, entry: list[Word]) -> None:
        self.name = name
        self.folder = folder / name
        self.folder.mkdir()
        # The addresses that it was given, without their prefix lengths.
        self.addresses: list[str] = []
        self._entry = entry
        self._processes: list[Process] = []

    def run(self, *command: Word) -> str:
        return run(*self._entry, *command)

    def start(self, label: str, *command: Word, env: Mapping[str, str] | None = None) -> Process:
        process = Process(f"{self.name}/{label}", [*self._entry, *command], env or {})
        self._processes.append(process)
        return process

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def set_addresses(self, *addresses: str) -> None:
        """Replaces its addresses. It has an IPv6 link-local one only if that is given."""
        self.run("ip", "address", "flush", "dev", "eth0")
        for address in addresses:
            self.run("ip", "address", "add", address, "dev", "eth0")
        self.addresses = [address.partition("/")[0] for address in addresses]

    def unplug(self) -> None:
        run("ip", "-n", "switch", "link", "set", "dev", self.name, "down")

    def plug_in(self) -> None:
        run("ip", "-n", "switch", "link", "set", "dev", self.name, "master", "lan", "up")

    def power_off(self) -> None:
        for process in self._processes:
            process.stop(signal.SIGKILL)


class Lan:
    """The switch, with the gateway's host plugged in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hosts: list[Host] = []
        run("ip", "netns", "add", "switch")
        bridge = ["name", "lan", "up", "type", "bridge", "mcast_snooping", "0"]
        run("ip", "-n", "switch", "link", "add", *bridge)
        self.gateway = self._connect(Host("gateway", folder, []), *GATEWAY)

    def host(self, name: str, *addresses: str) -> Host:
        run("ip", "netns", "add", name)
        return self._connect(Host(name, self._folder, ["ip", "netns", "exec", name]), *addresses)

    def _connect(self, host: Host, *addresses: str) -> Host:
        far_end = ["peer", "name", host.name, "netns", "switch"]
        host.run("ip", "link", "add", "name", "eth0", "type", "veth", *far_end)
        self._hosts.append(host)
        host.run("sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad")
        host.run("ip", "link", "set", "dev", "eth0", "addrgenmode", "none")
        for interface in ["lo", "eth0"]:
            host.run("ip", "link", "set", "dev", interface, "up")
        host.plug_in()
        host.set_addresses(*addresses)
        return host

    def close(self) -> None:
        for host in self._hosts:
            host.power_off()
        run("ip", "-all", "netns", "delete")
