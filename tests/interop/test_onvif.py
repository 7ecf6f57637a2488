"""ONVIF against zeep, ONVIF's WSDL files and the WSDiscovery package."""

import asyncio
import hashlib
from datetime import timedelta
from pathlib import Path

import pytest
from onvif import ONVIFCamera
from wsdiscovery import QName
from wsdiscovery.discovery import ThreadedWSDiscovery

from rig.gateway import Gateway, transom
from rig.network import Lan
from rig.process import peer, run
from rig.ptz import INTERFACE, position
from rig.wait import until

PICTURE = b"\xff\xd8\xff\xe0" + bytes(range(256)) * 100 + b"\xff\xd9"


def test_a_camera_made_of_zeep_is_found_aimed_and_photographed(lan: Lan) -> None:
    host = lan.host("camera", "192.0.2.11/24")
    picture = host.folder / "picture.jpg"
    picture.write_bytes(PICTURE)
    camera = host.start("zeep", *peer("onvif_camera"), "192.0.2.11", "pass&word", picture)
    name = camera.wait_for("ready as ")
    rules = """CREATE DISCOVERY domes IMPLEMENTS ptz USING onvif WITH (match = 'name=Lobby',
        every = '2 seconds', admit = 'auto', user = 'guard', password = 'pass&word');
        CREATE STREAM motion (source TEXT) FROM EVENT ptz.motion;"""
    interface = INTERFACE.replace("};", "EVENT motion : (source TEXT) };")
    gateway = Gateway(lan.gateway, interface + rules).ready()
    motion = gateway.watch("motion")
    gateway.service(name, state="present", address="http://192.0.2.11")

    [row] = gateway.sql(f'CALL "{name}".shoot(45, -9, 0.5)')
    assert row["photo"]["sha256"] == hashlib.sha256(PICTURE).hexdigest()
    assert camera.wait_for("moved to ") == "0.25 -0.1 0.5"
    assert position(gateway, name) == (45, -9, 0.5)
    gateway.sql(f"CALL \"{name}\".takePhoto('hall')")
    assert camera.wait_for("preset ") == "t7"
    assert motion.next().row["source"] == "video&1"
    assert gateway.errors() == []


@pytest.mark.parametrize("option", ["fingerprint", "ca"])
def test_a_factory_certificate_is_pinned(lan: Lan, option: str) -> None:
    host = lan.gateway
    key, own, other = (host.folder / name for name in ["key.pem", "own.pem", "other.pem"])
    for certificate in [other, own]:
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=IPC"]
        run("openssl", *request, "-keyout", key, "-out", certificate)
    flags = ["--listen", "127.0.0.1:8080", "--hidden"]
    host.start("sim", transom(), "sim", "onvif", *flags).wait_for("listening on")
    listen = f"OPENSSL-LISTEN:8443,bind=127.0.0.1,fork,verify=0,cert={own},key={key}"
    host.start("tls", "socat", "-d", "-d", listen, "TCP:127.0.0.1:8080").wait_for("listening on")

    def printed(certificate: Path) -> str:
        return run("openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", certificate)

    def declared(name: str, trusted: Path | None) -> str:
        value = trusted and (trusted.read_text() if option == "ca" else printed(trusted))
        options = "url = 'https://127.0.0.1:8443'" + (f", {option} = '{value}'" if value else "")
        return f"CREATE SERVICE {name} IMPLEMENTS ptz USING onvif WITH ({options});"

    rules = declared("pinned", own) + declared("replaced", other) + declared("unpinned", None)
    gateway = Gateway(host, INTERFACE + rules).ready()
    assert gateway.sql("CALL pinned.takePhoto('yard')")[0]["photo"]["type"] == "image/jpeg"
    for name in ["replaced", "unpinned"]:
        gateway.service(name, state="absent")
    fingerprint = printed(own).strip().partition("=")[2].replace(":", "").lower()
    assert [why.partition("; ")[2] for why in gateway.errors()] == 2 * [
        f"if it is the camera's own, add fingerprint = '{fingerprint}'"
    ]


def test_the_simulated_camera_is_one_to_other_clients(lan: Lan) -> None:
    flags = ["--listen", "192.0.2.11:80", "--user", "guard", "--password", "secret"]
    flags += ["--motion-every", "1 second"]
    host = lan.host("camera", "192.0.2.11/24")
    host.start("sim", transom(), "sim", "onvif", *flags).wait_for("listening on")

    search = ThreadedWSDiscovery()
    search.start()
    try:
        kind = QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter")
        [found] = until("the camera", lambda: search.searchServices(types=[kind], timeout=1))
    finally:
        search.stop()
    assert found.getXAddrs() == ["http://192.0.2.11:80/onvif/device_service"]

    async def drive() -> None:
        camera = ONVIFCamera("192.0.2.11", 80, "guard", "secret", no_cache=True)
        try:
            await camera.update_xaddrs()
            media, ptz = await camera.create_media_service(), await camera.create_ptz_service()
            [token] = [it.token for it in await media.GetProfiles() if it.PTZConfiguration]
            profile = {"ProfileToken": token}
            assert (await ptz.GetPresets(profile))[1].Name == "hall"
            await ptz.AbsoluteMove({**profile, "Position": {"PanTilt": {"x": 0.25, "y": -0.5}}})
            while (status := await ptz.GetStatus(profile)).MoveStatus.PanTilt != "IDLE":
                await asyncio.sleep(0.05)
            assert (status.Position.PanTilt.x, status.Position.PanTilt.y) == (0.25, -0.5)
            assert (await camera.get_snapshot(token)).startswith(b"\xff\xd8\xff")
            manager = await camera.create_pullpoint_manager(timedelta(minutes=1), lambda: None)
            pull = {"Timeout": timedelta(seconds=30), "MessageLimit": 10}
            states: set[str] = set()
            while states != {"true", "false"}:
                for it in (await manager.get_service().PullMessages(pull)).NotificationMessage:
                    states.add(it.Message._value_1.Data.SimpleItem[0].Value)
            await manager.shutdown()
        finally:
            await camera.close()

    asyncio.run(asyncio.wait_for(drive(), 60))
