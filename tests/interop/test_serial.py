"""The serial protocols against Python packages for them, and bridges against socat.

These packages are clients, as the adapters are. So each must agree with the adapter on where one
simulated head points, whichever of the two has sent it there.
"""

import os
import tty
from contextlib import suppress
from pathlib import Path

import serial
from adafruit_vc0706 import VC0706
from aio_ld2410.protocol import Report, ReportFrame
from ptz_control_lib import PtzControl
from visca_over_ip import Camera as ViscaCamera
from visca_over_ip.exceptions import NoQueryResponse

from rig.gateway import Gateway, transom
from rig.network import Host, Lan
from rig.process import Word
from rig.ptz import INTERFACE, position
from rig.responders import Service, Zeroconf
from rig.wait import PATIENCE, until


def simulate(host: Host, kind: str, port: Word, *flags: Word) -> None:
    host.start("sim", transom(), "sim", kind, "--port", port, *flags).wait_for("listening on")


def head(adapter: str, options: str) -> str:
    return INTERFACE + f"CREATE SERVICE head IMPLEMENTS ptz USING {adapter} WITH ({options});"


def test_visca_over_ip_and_the_adapter_agree(lan: Lan) -> None:
    host = lan.host("camera", "192.0.2.11/24")
    simulate(host, "visca", "udp://192.0.2.11:52381", "--snapshots", "192.0.2.11:80")

    def wait_until_at(client: ViscaCamera, *steps: int) -> None:
        def is_there() -> bool:
            with suppress(NoQueryResponse):
                return (*client.get_pantilt_position(), client.get_zoom_position()) == steps
            return False

        until(f"the head to be at {steps}", is_there)
        client.close_connection()

    client = ViscaCamera("192.0.2.11")
    client.pantilt(24, 20, pan_position=648, tilt_position=-144)
    client.zoom_to(0.5)
    wait_until_at(client, 648, -144, 0x2000)

    options = """port = 'udp://192.0.2.11', reply_port = 52381,
        snapshot = 'http://{host}/snapshot.jpg'"""
    gateway = Gateway(lan.gateway, head("visca", options)).ready()
    assert position(gateway, "head") == (45, -10, 0.5)
    gateway.sql("CALL head.shoot(-30, 5, 0.25)")
    gateway.process.stop()
    wait_until_at(ViscaCamera("192.0.2.11"), -432, 72, 0x1000)


def test_pyptzcontroller_and_the_adapter_agree(lan: Lan, tmp_path: Path) -> None:
    port = tmp_path / "tty"
    simulate(lan.gateway, "pelco-d", port, "--address", 2, "--snapshots", "127.0.0.1:80")
    client = PtzControl(str(port), address=2)
    assert client.connect()
    client.move_to_pan_tilt(300, 10)
    until("the head to arrive", lambda: client.get_position() == (300, 10))
    client.disconnect()

    options = f"port = '{port}', address = 2, snapshot = 'http://127.0.0.1/snapshot.jpg'"
    gateway = Gateway(lan.gateway, head("pelco_d", options)).ready()
    assert position(gateway, "head") == (-60, 10, 0)
    gateway.sql("CALL head.shoot(5.11, -30, 0)")
    gateway.process.stop()
    assert client.connect()
    until("the same position", lambda: client.get_position() == (5.11, -30))


def test_adafruit_s_driver_reads_the_simulated_vc0706(lan: Lan, tmp_path: Path) -> None:
    simulate(lan.gateway, "vc0706", tmp_path / "tty")

    class Uart(serial.Serial):  # type: ignore[misc]
        """The driver empties the line by reading 100 bytes, and waits only for real replies."""

        def readinto(self, buffer: memoryview) -> int:
            self.timeout = 0.05 if len(buffer) == 100 else PATIENCE
            return int(super().readinto(buffer))

    with Uart(str(tmp_path / "tty")) as uart:
        camera = VC0706(uart)
        assert camera.take_picture()
        length, picture, piece = camera.frame_length, b"", bytearray(92)
        while len(picture) < length:
            assert camera.read_picture_into(piece) == len(piece)
            picture += piece
    assert (picture[:2], picture[length - 2 : length]) == (b"\xff\xd8", b"\xff\xd9")


def test_reports_that_aio_ld2410_builds_are_read(lan: Lan) -> None:
    radar, port = os.openpty()
    tty.setraw(port)
    rules = f"""CREATE STREAM room (moving BOOLEAN, moving_distance FLOAT, still_distance FLOAT,
        still_energy INTEGER) USING ld2410 WITH (port = '{os.ttyname(port)}');"""
    room = Gateway(lan.gateway, rules).ready().watch("room")
    basic = {"moving_distance": 150, "moving_energy": 72, "static_distance": 310}
    basic |= {"static_energy": 40, "detection_distance": 160}
    gates = {"moving_max_distance_gate": 8, "moving_gate_energy": [1] * 9}
    gates |= {"static_max_distance_gate": 8, "static_gate_energy": [2] * 9}
    gates |= {"photosensitive_value": 128, "out_pin_status": 1}

    for kind, state, engineering in [(2, 3, None), (1, 2, gates)]:
        data = {"basic": {**basic, "target_status": state}, "engineering": engineering}
        os.write(radar, ReportFrame.build({"data": Report.build({"type": kind, "data": data})}))
    still = {"still_distance": 3.1, "still_energy": 40}
    room.expect("+", {"moving": True, "moving_distance": 1.5, **still})
    room.expect("+", {"moving": False, "moving_distance": None, **still})


def test_a_head_behind_socat_is_discovered_and_outlasts_its_cable(lan: Lan) -> None:
    host = lan.host("bridge", "192.0.2.11/24")
    simulate(host, "visca", host.folder / "tty", "--snapshots", "192.0.2.11:80")
    # It serves one caller, and gives up on one that has been silent for 5 s.
    ends = ["TCP4-LISTEN:4001,reuseaddr,fork,max-children=1", f"OPEN:{host.folder / 'tty'},rawer"]
    host.start("socat", "socat", "-T", 5, *ends)
    Zeroconf(host).announce(Service("attic", port=4001, kind="_iostream._tcp"))
    rules = """CREATE DISCOVERY heads IMPLEMENTS ptz USING visca WITH (admit = 'auto',
        places = 'hall: preset 2', snapshot = 'http://{host}/snapshot.jpg');"""
    gateway = Gateway(lan.gateway, INTERFACE + rules).ready()
    gateway.service("attic", state="present", address="tcp://192.0.2.11:4001 #1")
    until("socat to listen", lambda: f":{4001:04X} " in host.run("cat", "/proc/net/tcp"))
    assert gateway.sql("CALL attic.takePhoto('hall')")[0]["photo"]["type"] == "image/jpeg"

    host.unplug()
    until(
        "it to leave", lambda: not gateway.sql("SELECT * FROM sys.services WHERE state = 'present'")
    )
    host.plug_in()
    gateway.service("attic", state="present")
    assert position(gateway, "attic")[0] == 35.56
