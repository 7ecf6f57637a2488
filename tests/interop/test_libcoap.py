"""Our simulated camera, as libcoap's client sees it."""

import json
import re
from pathlib import Path

import pytest

from rig.gateway import transom
from rig.network import Host, Lan
from rig.process import Word

CAMERA = "192.0.2.11:5683"


def start_camera(lan: Lan, speed: int) -> None:
    flags = ["--listen", CAMERA, "--places", "hall,yard", "--speed", str(speed)]
    host = lan.host("camera", "192.0.2.11/24")
    host.start("sim", transom(), "sim", "camera", *flags).wait_for("is listening")


def request(host: Host, path: str, *flags: Word) -> str:
    return host.run("coap-client-notls", "-B", 20, *flags, f"coap://{CAMERA}/{path}")


def call(host: Host, function: str, place: str, *flags: Word) -> str:
    inputs = json.dumps({"target": place})
    return request(host, function, "-m", "post", "-t", "json", "-e", inputs, *flags)


def photograph(host: Host, path: str, place: str, *flags: Word) -> tuple[bytes, str]:
    """The photo, and libcoap's account of each message."""
    file: Path = host.folder / "photo.jpg"
    file.unlink(missing_ok=True)
    trace = call(host, path, place, "-v", 7, "-o", file, *flags)
    photo = file.read_bytes()
    assert (photo[:2], photo[-2:]) == (b"\xff\xd8", b"\xff\xd9"), "a whole JPEG"
    return photo, trace


@pytest.fixture
def client(lan: Lan) -> Host:
    start_camera(lan, speed=1000)
    return lan.gateway


def test_functions(client: Host) -> None:
    assert json.loads(call(client, "checkCoverage", "yard")) == {"status": True}
    assert json.loads(call(client, "checkCoverage", "vault")) == {"status": False}
    at_rest, turning = (json.loads(call(client, "checkCost", place)) for place in ["hall", "yard"])
    assert 0 < at_rest["seconds"] < turning["seconds"]
    assert "c:4.00" in call(client, "checkCost", "vault", "-v", 7)
    assert "c:4.04" in call(client, "selfDestruct", "hall", "-v", 7)


def test_a_photo_is_the_same_in_blocks_of_any_size(client: Host) -> None:
    photo, trace = photograph(client, "takePhoto?key=1", "yard")
    assert "Content-Format:22," in trace
    assert f"Block2:{(len(photo) - 1) // 1024}/_/1024" in trace

    again, trace = photograph(client, "takePhoto?key=1", "yard", "-O", "23,0x02")
    assert f"Block2:{(len(photo) - 1) // 64}/_/64" in trace
    assert again == photo


def test_a_slow_photo_comes_after_the_request_is_acknowledged(lan: Lan) -> None:
    start_camera(lan, speed=30)
    assert json.loads(call(lan.gateway, "checkCost", "yard"))["seconds"] > 1.5
    # libcoap 4.3.1 fetches no later block of a separate response, so this reads only the first.
    trace = call(lan.gateway, "takePhoto?key=1", "yard", "-v", 7, "-o", "/dev/null")
    assert re.search(r"t:ACK c:0\.00 .*t:CON c:2\.0\d [^\n]*Block2:0/M/1024", trace, re.DOTALL)
    photograph(lan.gateway, "takePhoto", "hall", "-N")


def test_an_observation_is_registered_and_answered_with_the_state(client: Host) -> None:
    trace = request(client, "tampered", "-s", 1, "-v", 7)
    assert re.search(r"""c:2\.05 .*Observe:\d+.* :: '\{"level":0\.0\}'""", trace)


def test_its_resources_are_listed(client: Host) -> None:
    links = request(client, ".well-known/core").strip()
    paths = re.findall("<(.*?)>", links)
    assert sorted(paths) == ["/checkCost", "/checkCoverage", "/takePhoto", "/tampered"]
    assert re.search("</tampered>[^,]*;obs", links)
