"""A room sensor on aiocoap that speaks only CBOR and SenML, at paths that must be looked up.

Each line of standard input is a temperature.
"""

import asyncio
import sys

import cbor2
from aiocoap import CHANGED, NOT_ACCEPTABLE, UNSUPPORTED_CONTENT_FORMAT, Context, Message
from aiocoap.resource import ObservableResource, Resource, Site, WKCResource

CBOR, SENML_CBOR = 60, 112
BASE_NAME, NAME, UNIT, VALUE, BOOLEAN = -2, 0, 1, 2, 4


class Climate(ObservableResource):  # type: ignore[misc]
    rt = "example.climate"
    celsius = 20.0

    def update_observation_count(self, count: int) -> None:
        print("observers:", count)

    async def render_get(self, request: Message) -> Message:
        if request.opt.accept != SENML_CBOR:
            return Message(code=NOT_ACCEPTABLE)
        pack = [
            {BASE_NAME: "urn:dev:mac:0024befffe804ff1:", NAME: "celsius", VALUE: self.celsius},
            {NAME: "humidity", UNIT: "%RH", VALUE: 40},
            {NAME: "occupied", BOOLEAN: True},
        ]
        # The canonical form has half-precision floats wherever they are exact.
        return Message(payload=cbor2.dumps(pack, canonical=True), content_format=SENML_CBOR)


class Display(Resource):  # type: ignore[misc]
    rt = "example.display"

    async def render_post(self, request: Message) -> Message:
        if request.opt.content_format != CBOR:
            return Message(code=UNSUPPORTED_CONTENT_FORMAT)
        inputs = cbor2.loads(request.payload)
        print("showing", inputs)
        answer = cbor2.dumps({"shown": inputs["icon"][::-1]})
        return Message(code=CHANGED, payload=answer, content_format=CBOR)


async def main() -> None:
    site, climate = Site(), Climate()
    site.add_resource([".well-known", "core"], WKCResource(site.get_resources_as_linkheader))
    site.add_resource(["s", "0"], climate)
    site.add_resource(["a", "0"], Display())
    await Context.create_server_context(site, bind=("0.0.0.0", None), transports=["udp6"])
    print("ready")
    while line := await asyncio.to_thread(sys.stdin.readline):
        climate.celsius = float(line)
        climate.updated_state()


if __name__ == "__main__":
    asyncio.run(main())
