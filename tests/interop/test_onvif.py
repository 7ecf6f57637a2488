"""ONVIF against zeep, ONVIF's WSDL files and the WSDiscovery package."""

import asyncio
import hashlib

from onvif import ONVIFCamera
from wsdiscovery import QName
from wsdiscovery.discovery import ThreadedWSDiscovery

from rig.gateway import Gateway, transom
from rig.network import Lan
from rig.process import peer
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
        every = '2 seconds', admit = 'auto', user = 'guard', password = 'pass&word');"""
    gateway = Gateway(lan.gateway, INTERFACE + rules).ready()
    gateway.service(name, state="present", address="http://192.0.2.11")

    [row] = gateway.sql(f'CALL "{name}".shoot(45, -9, 0.5)')
    assert row["photo"]["sha256"] == hashlib.sha256(PICTURE).hexdigest()
    assert camera.wait_for("moved to ") == "0.25 -0.1 0.5"
    assert position(gateway, name) == (45, -9, 0.5)
    gateway.sql(f"CALL \"{name}\".takePhoto('hall')")
    assert camera.wait_for("preset ") == "t7"


def test_the_simulated_camera_is_one_to_other_clients(lan: Lan) -> None:
    flags = ["--listen", "192.0.2.11:80", "--user", "guard", "--password", "secret"]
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
        finally:
            await camera.close()

    asyncio.run(asyncio.wait_for(drive(), 60))
