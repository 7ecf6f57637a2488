"""pymodbus as unit 7: `modbus_server.py tcp`, or with the path of a serial port."""

import asyncio
import sys

from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice


async def main(where: str) -> None:
    def bits() -> list[SimData]:
        return [SimData(0, values=[False, True] + [False] * 14, datatype=DataType.BITS)]

    holding = [
        SimData(10, values=230.1, datatype=DataType.FLOAT32),
        SimData(12, values=-53, datatype=DataType.INT16),
        SimData(20, values=1200, datatype=DataType.UINT16),
        SimData(24, values=-2, datatype=DataType.INT16),
        SimData(30, values="Acme  \0\0", datatype=DataType.STRING),
    ]
    inputs = [SimData(0, values=-(2**40), datatype=DataType.INT64)]
    device = SimDevice(7, simdata=(bits(), bits(), holding, inputs))
    server = (
        ModbusTcpServer(device, address=("127.0.0.1", 5020))
        if where == "tcp"
        else ModbusSerialServer(device, port=where, baudrate=9600)
    )
    await server.serve_forever(background=True)
    print("serving")
    await asyncio.Event().wait()


asyncio.run(main(sys.argv[1]))
