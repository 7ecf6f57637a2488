"""A camera made of aiocoap."""

import random

from .network import Host
from .process import peer
from .responders import Service


class Camera:
    """Serves CoAP on every address of its host. A responder must announce its `service`."""

    def __init__(self, host: Host, number: int, *, covers: str = "hall", cost: float = 1) -> None:
        self.name = f"camera-{number}"
        txt = {"kind": "camera", "uid": self.name, "id": str(number)}
        self.service = Service(f"Camera on {host.name}", txt)
        # Noise, so that a block that is lost, repeated or out of place shows. It fills 98 of them.
        self.photo = b"\xff\xd8\xff\xe0" + random.Random(host.name).randbytes(100_000) + b"\xff\xd9"
        path = host.folder / "photo.jpg"
        path.write_bytes(self.photo)
        anywhere = "::" if ":" in host.addresses[0] else "0.0.0.0"
        self.process = host.start("aiocoap", *peer("camera"), anywhere, path, covers, str(cost))
        self.process.wait_for("ready")

    def calls(self) -> list[str]:
        """The functions that it was asked for, in order."""
        return self.process.said("called ")

    def tamper(self, level: float) -> None:
        self.process.tell(str(level))
