"""xknx as the devices on a bus: `knx_devices.py INTERFACE`.

A lamp takes commands on 1/1/1 and reports on 1/1/2, and a thermometer answers on 17/2/3.
Each line of input is JSON: `["write", ADDRESS, TYPE, VALUE]` or `["decode", ADDRESS, TYPE]`.
"""

import asyncio
import json
import sys

from xknx import XKNX
from xknx.dpt.dpt import DPTBase, DPTComplexData, DPTEnumData
from xknx.io import ConnectionConfig, ConnectionType
from xknx.telegram import Telegram
from xknx.telegram.apci import GroupValueRead, GroupValueResponse, GroupValueWrite
from xknx.tools import group_value_response, group_value_write


def plain(value: object) -> object:
    if isinstance(value, DPTComplexData):
        return value.as_dict()
    return value.name.lower() if isinstance(value, DPTEnumData) else value


async def main(interface: str) -> None:
    values: dict[str, tuple[str, object]] = {"1/1/2": ("1.001", False), "17/2/3": ("9.001", 21.5)}
    types = {"1/1/1": "1.001"}

    def hear(telegram: Telegram) -> None:
        address, payload = str(telegram.destination_address), telegram.payload
        if isinstance(payload, GroupValueRead) and address in values:
            dpt, value = values[address]
            group_value_response(xknx, address, value, dpt)
        elif isinstance(payload, GroupValueWrite | GroupValueResponse) and address in types:
            codec = DPTBase.parse_transcoder(types[address])
            assert codec
            value = plain(codec.from_knx(payload.value))
            print(f"heard {address} {json.dumps(value)}")
            if address == "1/1/1" and values["1/1/2"][1] != (value == "on"):
                write("1/1/2", "1.001", value == "on")

    def write(address: str, dpt: str, value: object) -> None:
        values[address] = (dpt, value)
        group_value_write(xknx, address, value, dpt)

    config = ConnectionConfig(connection_type=ConnectionType.TUNNELING, gateway_ip=interface)
    async with XKNX(connection_config=config, telegram_received_cb=hear) as xknx:
        print("connected")
        while line := await asyncio.to_thread(sys.stdin.readline):
            verb, address, dpt, *rest = json.loads(line)
            if verb == "write":
                write(address, dpt, *rest)
                await xknx.join()
            else:
                types[address] = dpt
            print("done")


asyncio.run(main(sys.argv[1]))
