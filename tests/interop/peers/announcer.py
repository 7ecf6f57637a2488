"""A responder on python-zeroconf: announcer.py HOST ADDRESS….

Each line of standard input is JSON, with the host's `addresses` and all of its `services`.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable
from typing import Any

from zeroconf import IPVersion, ServiceInfo
from zeroconf.asyncio import AsyncZeroconf


def describe(host: str, addresses: list[str], service: dict[str, Any]) -> ServiceInfo:
    kind = f"{service['kind']}.local."
    return ServiceInfo(
        kind,
        f"{service['instance']}.{kind}",
        port=service["port"],
        properties=service["txt"],
        server=f"{host}.local.",
        parsed_addresses=addresses,
    )


async def main(host: str, addresses: list[str]) -> None:
    version = IPVersion.V6Only if ":" in addresses[0] else IPVersion.V4Only
    zeroconf = AsyncZeroconf(interfaces=addresses, ip_version=version)
    await zeroconf.zeroconf.async_wait_for_start()
    known: dict[str, ServiceInfo] = {}

    def publish(info: ServiceInfo) -> Awaitable[Awaitable[None]]:
        if info.name in known:
            return zeroconf.async_update_service(info)
        return zeroconf.async_register_service(info)

    print("ready")
    while line := await asyncio.to_thread(sys.stdin.readline):
        order = json.loads(line)
        infos = [describe(host, order["addresses"], service) for service in order["services"]]
        wanted = {info.name: info for info in infos}
        if order["addresses"] != addresses:
            addresses = order["addresses"]
            await zeroconf.async_update_interfaces(addresses)
        goodbyes = [zeroconf.async_unregister_service(known[n]) for n in known.keys() - wanted]
        broadcasts = await asyncio.gather(*goodbyes, *map(publish, infos))
        await asyncio.gather(*broadcasts)
        known = wanted
        print("announced")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
