"""bacpypes3 as device 1001: `bacnet_device.py ADDRESS [--bbmd | --routed] [--many]`.

It prints the damper's priority 10 when that changes, and takes temperatures on standard input. On
`overwrite` it puts another value in that priority.
"""

import asyncio
import sys

from bacpypes3.app import Application
from bacpypes3.argparse import SimpleArgumentParser
from bacpypes3.basetypes import PriorityValue
from bacpypes3.local.analog import AnalogInputObject, AnalogOutputObject, AnalogValueObject
from bacpypes3.local.binary import BinaryOutputObject
from bacpypes3.local.device import DeviceObject
from bacpypes3.local.networkport import NetworkPortObject
from bacpypes3.vlan import VirtualNetwork

# So many that their list would need segments.
SPARE_VALUES = 400


def behind_a_router(address: str) -> Application:
    """A device with the MAC 7 on network 5, to which a router at `address` leads."""
    VirtualNetwork("trunk")

    def virtual_port(instance: int, mac: int) -> NetworkPortObject:
        return NetworkPortObject(
            objectIdentifier=("network-port", instance),
            objectName=f"trunk {mac}",
            networkType="virtual",
            networkInterfaceName="trunk",
            macAddress=bytes([mac]),
            networkNumber=5,
            networkNumberQuality="configured",
            protocolLevel="bacnet-application",
        )

    ip_port = NetworkPortObject(
        address,
        objectIdentifier=("network-port", 1),
        objectName="IP",
        networkNumber=1,
        networkNumberQuality="configured",
    )
    router = DeviceObject(objectIdentifier=("device", 1), objectName="Router")
    Application.from_object_list([router, ip_port, virtual_port(2, 1)])
    device = DeviceObject(objectIdentifier=("device", 1001), objectName="Plant")
    return Application.from_object_list([device, virtual_port(1, 7)])


async def main(address: str, *flags: str) -> None:
    if "--routed" in flags:
        app = behind_a_router(address)
    else:
        words = ["--address", address, "--instance", "1001", "--name", "Plant"]
        words += ["--bbmd", address.partition("/")[0]] if "--bbmd" in flags else []
        app = Application.from_args(SimpleArgumentParser().parse_args(words))
    well = {"statusFlags": [0, 0, 0, 0]}
    sensor = AnalogInputObject(
        objectIdentifier="analog-input,1",
        objectName="Room °C",
        description="North wall",
        presentValue=21.3,
        units="degrees-celsius",
        covIncrement=0.1,
        **well,
    )
    damper = AnalogOutputObject(
        objectIdentifier="analog-output,1",
        objectName="Damper",
        presentValue=20.0,
        units="percent",
        covIncrement=1.0,
        **well,
    )
    fan = BinaryOutputObject(
        objectIdentifier="binary-output,1", objectName="Fan", presentValue="inactive", **well
    )
    spare = [
        AnalogValueObject(
            objectIdentifier=("analog-value", n), objectName=f"Spare {n}", presentValue=n, **well
        )
        for n in range(SPARE_VALUES if "--many" in flags else 0)
    ]
    for point in [sensor, damper, fan, *spare]:
        app.add_object(point)

    def obey() -> None:
        line = sys.stdin.readline().strip()
        if line == "overwrite":
            damper.priorityArray[9] = PriorityValue(real=7.0)
        else:
            sensor.presentValue = float(line)

    asyncio.get_running_loop().add_reader(sys.stdin, obey)
    await asyncio.sleep(0.2)
    app.i_am()
    print("serving")
    held = None
    while True:
        if held != (held := damper.priorityArray[9].real):
            print("released" if held is None else f"held at {held}")
        await asyncio.sleep(0.01)


asyncio.run(main(*sys.argv[1:]))
