"""A plain device on aiocoap: camera.py BIND PHOTO PLACE COST.

Each line of standard input is the level of a `tampered` event.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiocoap import CHANGED, Context, Message
from aiocoap.numbers import ContentFormat
from aiocoap.resource import ObservableResource, Resource, Site

JPEG = 22
# aiocoap acknowledges a request after 0.1 s, and then answers it with a separate response.
SLEW_SECONDS = 0.4


def as_json(**fields: object) -> Message:
    return Message(payload=json.dumps(fields).encode(), content_format=ContentFormat.JSON)


class Function(Resource):  # type: ignore[misc]
    def __init__(self, name: str, answer: Callable[[str], Awaitable[Message]]) -> None:
        super().__init__()
        self._name = name
        self._answer = answer

    async def render_post(self, request: Message) -> Message:
        print("called", self._name)
        return await self._answer(json.loads(request.payload)["target"])


class Tampered(ObservableResource):  # type: ignore[misc]
    level = 0.0

    def update_observation_count(self, count: int) -> None:
        print("observers:", count)

    async def render_get(self, _request: Message) -> Message:
        return as_json(level=self.level)


async def main(bind: str, photo: Path, place: str, cost: float) -> None:
    async def check_coverage(target: str) -> Message:
        return as_json(status=target == place)

    async def check_cost(_target: str) -> Message:
        return as_json(seconds=cost)

    async def take_photo(_target: str) -> Message:
        await asyncio.sleep(SLEW_SECONDS)
        return Message(code=CHANGED, payload=photo.read_bytes(), content_format=JPEG)

    site = Site()
    answers = {"checkCoverage": check_coverage, "checkCost": check_cost, "takePhoto": take_photo}
    for name, answer in answers.items():
        site.add_resource([name], Function(name, answer))
    tampered = Tampered()
    site.add_resource(["tampered"], tampered)
    await Context.create_server_context(site, bind=(bind, None), transports=["udp6"])
    print("ready")
    while line := await asyncio.to_thread(sys.stdin.readline):
        tampered.level = float(line)
        tampered.updated_state()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], float(sys.argv[4])))
