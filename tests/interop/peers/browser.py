"""A browser on python-zeroconf, which prints what comes and goes: browser.py TYPE."""

import json
import sys

from zeroconf import ServiceBrowser, ServiceListener, Zeroconf


class Printer(ServiceListener):
    def add_service(self, zc: Zeroconf, type_: str, name: str) -> None:
        info = zc.get_service_info(type_, name, timeout=10_000)
        assert info, f"{name} does not resolve"
        found = {"addresses": info.parsed_addresses(), "port": info.port}
        print("found", json.dumps({**found, "txt": info.decoded_properties}))

    def update_service(self, zc: Zeroconf, type_: str, name: str) -> None:
        print("changed", name)

    def remove_service(self, zc: Zeroconf, type_: str, name: str) -> None:
        print("gone", name)


if __name__ == "__main__":
    with Zeroconf() as zeroconf:
        ServiceBrowser(zeroconf, f"{sys.argv[1]}.local.", Printer())
        sys.stdin.read()
