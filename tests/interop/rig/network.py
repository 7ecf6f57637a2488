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
    """A machine whose first network interface is `eth0`."""

    def __init__(self, name: str, folder: Path, entry: list[Word]) -> None:
        self.name = name
        self.folder = folder / name
        self.folder.mkdir()
        # The addresses that it was given, without their prefix lengths.
        self.addresses: list[str] = []
        self._entry = entry
        self._cables: list[str] = []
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
        """Replaces the addresses of `eth0`. It has an IPv6 link-local one only if that is given."""
        self.run("ip", "address", "flush", "dev", "eth0")
        self.addresses = []
        self._add_addresses("eth0", addresses)

    def add_interface(self, *addresses: str) -> None:
        """Plugs in one more interface, `eth1` after `eth0`, with these addresses."""
        interface, cable = f"eth{len(self._cables)}", f"{self.name}-{len(self._cables)}"
        far_end = ["peer", "name", cable, "netns", "switch"]
        self.run("ip", "link", "add", "name", interface, "type", "veth", *far_end)
        self._cables.append(cable)
        self.run("sh", "-c", f"echo 0 >/proc/sys/net/ipv6/conf/{interface}/accept_dad")
        self.run("ip", "link", "set", "dev", interface, "addrgenmode", "none")
        self.run("ip", "link", "set", "dev", interface, "up")
        self.plug_in(len(self._cables) - 1)
        self._add_addresses(interface, addresses)

    def _add_addresses(self, interface: str, addresses: tuple[str, ...]) -> None:
        for address in addresses:
            self.run("ip", "address", "add", address, "dev", interface)
            self.addresses = [*self.addresses, address.partition("/")[0]]

    def unplug(self, interface: int = 0) -> None:
        run("ip", "-n", "switch", "link", "set", "dev", self._cables[interface], "down")

    def plug_in(self, interface: int = 0) -> None:
        """Each host's `eth0` is on one segment, and each `eth1` on another."""
        segment = ["master", f"lan{interface}", "up"]
        run("ip", "-n", "switch", "link", "set", "dev", self._cables[interface], *segment)

    def power_off(self) -> None:
        for process in self._processes:
            process.stop(signal.SIGKILL)


class Lan:
    """The switch, with the gateway's host plugged in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hosts: list[Host] = []
        run("ip", "netns", "add", "switch")
        for segment in ["lan0", "lan1"]:
            bridge = ["name", segment, "up", "type", "bridge", "mcast_snooping", "0"]
            run("ip", "-n", "switch", "link", "add", *bridge)
        self.gateway = self._connect(Host("gateway", folder, []), *GATEWAY)

    def host(self, name: str, *addresses: str) -> Host:
        """Another machine. Its name has at most 13 characters."""
        run("ip", "netns", "add", name)
        return self._connect(Host(name, self._folder, ["ip", "netns", "exec", name]), *addresses)

    def _connect(self, host: Host, *addresses: str) -> Host:
        self._hosts.append(host)
        host.run("ip", "link", "set", "dev", "lo", "up")
        host.add_interface(*addresses)
        return host

    def close(self) -> None:
        for host in self._hosts:
            host.power_off()
        run("ip", "-all", "netns", "delete")
