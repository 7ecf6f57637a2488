"""The Modbus adapter and the simulated meter, against pymodbus."""

import pytest
from pymodbus import FramerType
from pymodbus.client import ModbusTcpClient

from rig.gateway import Gateway, transom
from rig.manual import example
from rig.network import Lan
from rig.process import peer
from rig.wait import until


def rules(line: str) -> str:
    common = f"{line}, unit = 7, reply_timeout = '20 seconds'"
    return f"""
        CREATE TABLE meter (
          unit INTEGER PRIMARY KEY, volts FLOAT, celsius FLOAT, count INTEGER,
          lit BOOLEAN, shut BOOLEAN, missing INTEGER, amps FLOAT, maker TEXT
        ) USING modbus WITH ({common}, every = '100 milliseconds',
          volts.at = '40011 float32', celsius.at = 'holding 12 int16 scale 0.1',
          count.at = 'input 0 int64', lit.at = 'coil 0', shut.at = 'discrete 1',
          missing.at = 'holding 99',
          amps.at = 'holding 20 sf 24', maker.at = 'holding 30 string 4');
        CREATE SERVICE INTERFACE panel {{
          ACTION adjust(volts FLOAT, celsius FLOAT, lit BOOLEAN) : (ok BOOLEAN)
        }};
        CREATE SERVICE hall IMPLEMENTS panel USING modbus WITH ({common},
          volts.at = '40011 float32', celsius.at = 'holding 12 int16 scale 0.1', lit.at = 'coil 0');
    """


@pytest.mark.parametrize("framing", ["tcp", "rtu"])
def test_we_read_and_write_a_pymodbus_server(lan: Lan, framing: str) -> None:
    where, line = "tcp", "url = 'tcp://127.0.0.1:5020'"
    if framing == "rtu":
        ends = [lan.gateway.folder / name for name in ("theirs", "ours")]
        ptys = [f"pty,raw,echo=0,link={end}" for end in ends]
        lan.gateway.start("socat", "socat", "-d", "-d", *ptys).wait_for("starting data transfer")
        where, line = str(ends[0]), f"port = '{ends[1]}'"
    lan.gateway.start("pymodbus", *peer("modbus_server"), where).wait_for("serving")
    gateway = Gateway(lan.gateway, rules(line)).ready()
    row = {"unit": 7, "count": -(2**40), "shut": True, "missing": None, "amps": 12, "maker": "Acme"}
    gateway.watch("meter").expect("+", {**row, "volts": 230.1, "celsius": -5.3, "lit": False})
    gateway.error("reading 1 from holding 99: it has no such address")

    assert gateway.sql("CALL hall.adjust(110.5, -21.5, true)") == [{"ok": True}]
    written = [{**row, "volts": 110.5, "celsius": -21.5, "lit": True}]
    until("the written values", lambda: gateway.sql("SELECT * FROM meter") == written)


@pytest.mark.parametrize("framer", [FramerType.SOCKET, FramerType.RTU])
def test_pymodbus_reads_and_writes_our_meter(lan: Lan, framer: FramerType) -> None:
    flags = ["--rtu"] if framer == FramerType.RTU else []
    lan.gateway.start("meter", transom(), "sim", "modbus", *flags).wait_for("listening on")
    with ModbusTcpClient("127.0.0.1", port=5020, framer=framer, timeout=30) as client:
        client.write_coil(0, value=True)
        client.write_coils(2, [False, True])
        assert client.read_coils(0, count=4).bits[:4] == [True, False, False, True]
        assert client.read_input_registers(0, count=3).registers == [0x4366, 0x199A, 1000]
        client.write_registers(0, [1, 0x12])
        client.mask_write_register(address=1, and_mask=0xF2, or_mask=0x25)
        assert client.read_holding_registers(0, count=2).registers == [1, 0x17]
        assert client.read_holding_registers(16).exception_code == 2


def test_the_manual_s_example(lan: Lan) -> None:
    lan.gateway.start("meter", transom(), "sim", "modbus").wait_for("listening on")
    gateway = Gateway(lan.gateway, example("adapters/modbus.md")).ready()
    assert gateway.sql("CALL heater.turn(true)") == [{"done": True}]
    row = {"unit": 1, "volts": 230.1, "watts": 500, "kwh": 1234.56}
    until("the load", lambda: gateway.sql("SELECT * FROM meter") == [row])
