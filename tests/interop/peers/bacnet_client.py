"""bacpypes3 as a workstation at `ADDRESS`, which finds device 1001 and prints what it reads."""

import asyncio
import sys

from bacpypes3.app import Application
from bacpypes3.argparse import SimpleArgumentParser
from bacpypes3.primitivedata import Null, ObjectIdentifier


async def main(address: str) -> None:
    app = Application.from_args(SimpleArgumentParser().parse_args(["--address", address]))
    while not (answers := await app.who_is(1001, 1001)):
        pass
    device, damper = answers[0].pduSource, ObjectIdentifier("analog-output,1")
    wanted = ["analog-input,1", ["object-name", "units"]]
    print(*(value for *_, value in await app.read_property_multiple(device, wanted)), sep=", ")
    async with app.change_of_value(device, damper, lifetime=60) as changes:

        async def next_value() -> object:
            while True:
                name, value = await changes.get_value()
                if str(name) == "present-value":
                    return value

        print(await next_value())
        for value in [55.0, Null(())]:
            await app.write_property(device, damper, "present-value", value, priority=8)
            print(await next_value())


asyncio.run(main(sys.argv[1]))
