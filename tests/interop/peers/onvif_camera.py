"""An ONVIF camera made of zeep and ONVIF's own WSDL files, which WSDiscovery announces.

Arguments: its address, its password and its picture. A request must parse strictly by them, and
its token must be the one that zeep computes.
"""

import base64
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import onvif
import zeep
from lxml import etree
from wsdiscovery import QName, Scope
from wsdiscovery.publishing import ThreadedWSPublishing
from zeep.wsse.username import UsernameToken

ADDRESS, PASSWORD, PICTURE = sys.argv[1:]
WSDL = Path(onvif.__file__).parent / "wsdl"
SERVICES = {
    "http://www.onvif.org/ver10/device/wsdl": "devicemgmt",
    "http://www.onvif.org/ver10/media/wsdl": "media",
    "http://www.onvif.org/ver20/ptz/wsdl": "ptz",
}
SOAP = "http://www.w3.org/2003/05/soap-envelope"
CLOCK_LEAD = timedelta(hours=5)

SETTINGS = zeep.Settings(strict=True, xml_huge_tree=True, xsd_ignore_sequence_order=False)
CLIENTS = {
    namespace: zeep.Client(str(WSDL / f"{name}.wsdl"), settings=SETTINGS)
    for namespace, name in SERVICES.items()
}
position: Any = {"PanTilt": {"x": 0.0, "y": 0.0}, "Zoom": {"x": 0.0}}


def check_token(envelope: etree._Element) -> None:
    def text(within: etree._Element, name: str) -> str:
        return str(within.findtext(f".//{{*}}{name}"))

    created = datetime.fromisoformat(text(envelope, "Created"))
    assert abs(datetime.now(UTC) + CLOCK_LEAD - created) < timedelta(minutes=1)
    token = UsernameToken("guard", PASSWORD, use_digest=True, created=created, zulu_timestamp=True)
    token.nonce = RawNonce(base64.b64decode(text(envelope, "Nonce")))
    expected, _ = token.apply(etree.Element(f"{{{SOAP}}}Envelope"), {})
    for name in ["Username", "Password", "Nonce", "Created"]:
        tag = expected.find(f".//{{*}}{name}").tag
        assert envelope.findtext(f".//{tag}") == text(expected, name), name


class RawNonce:
    """zeep takes a nonce as text, and encodes it."""

    def __init__(self, raw: bytes) -> None:
        self._raw = raw

    def encode(self, _: str) -> bytes:
        return self._raw


def answer(operation: str, request: zeep.xsd.CompoundValue) -> dict[str, Any]:
    global position
    now = datetime.now(UTC) + CLOCK_LEAD
    match operation:
        case "GetSystemDateAndTime":
            date = {"Year": now.year, "Month": now.month, "Day": now.day}
            time = {"Hour": now.hour, "Minute": now.minute, "Second": now.second}
            clock = {"DateTimeType": "NTP", "DaylightSavings": False}
            return {"SystemDateAndTime": {**clock, "UTCDateTime": {"Date": date, "Time": time}}}
        case "GetServices":
            version = {"Major": 2, "Minor": 60}
            return {
                "Service": [
                    {
                        "Namespace": namespace,
                        "XAddr": f"http://{ADDRESS}/{name}",
                        "Version": version,
                    }
                    for namespace, name in SERVICES.items()
                ]
            }
        case "GetProfiles":
            ptz = {"token": "c", "Name": "PTZ", "UseCount": 1, "NodeToken": "n"}
            return {"Profiles": [{"token": "p&1", "Name": "Main", "PTZConfiguration": ptz}]}
    assert request.ProfileToken == "p&1"
    match operation:
        case "GetSnapshotUri":
            lasting = {"InvalidAfterConnect": False, "InvalidAfterReboot": False}
            uri = f"http://{ADDRESS}/picture?a=1&b=2"
            return {"MediaUri": {"Uri": uri, "Timeout": timedelta(0), **lasting}}
        case "GetPresets":
            return {"Preset": [{"token": "t7", "Name": "Hall"}]}
        case "GetStatus":
            return {"PTZStatus": {"Position": position, "UtcTime": now}}
        case "GotoPreset":
            print("preset", request.PresetToken)
        case "AbsoluteMove":
            position = request.Position
            print("moved to", position.PanTilt.x, position.PanTilt.y, position.Zoom.x)
    return {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        assert self.path == "/picture?a=1&b=2"
        self.reply("image/jpeg", Path(PICTURE).read_bytes())

    def do_POST(self) -> None:
        envelope = etree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
        [body] = envelope.find(f"{{{SOAP}}}Body")
        name = etree.QName(body)
        client = CLIENTS[name.namespace]
        assert self.path == f"/{SERVICES[name.namespace]}"
        if name.localname != "GetSystemDateAndTime":
            check_token(envelope)
        request = client.get_element(body.tag).parse(body, client.wsdl.types)

        element = client.get_element(f"{body.tag}Response")
        response = etree.Element(f"{{{SOAP}}}Envelope")
        content = element(**answer(name.localname, request))
        element.render(etree.SubElement(response, f"{{{SOAP}}}Body"), content)
        self.reply("application/soap+xml", etree.tostring(response))

    def reply(self, media_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


server = ThreadingHTTPServer((ADDRESS, 80), Handler, bind_and_activate=False)
server.socket.bind((ADDRESS, 80))
server.server_activate()
publisher = ThreadedWSPublishing()
publisher.start()
publisher.publishService(
    [QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter")],
    [Scope("onvif://www.onvif.org/name/Lobby")],
    [f"http://{ADDRESS}/devicemgmt"],
)
print("ready as", publisher.uuid.removeprefix("urn:uuid:"))
server.serve_forever()
