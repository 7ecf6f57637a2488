"""An ONVIF camera made of zeep and ONVIF's own WSDL files, which WSDiscovery announces.

Arguments: its address, its password and its picture. A request must parse strictly by them, and
its token must be the one that zeep computes.
"""

import base64
import sys
import time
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
    "http://www.onvif.org/ver10/events/wsdl": "events",
}
SOAP = "http://www.w3.org/2003/05/soap-envelope"
ADDRESSING = "http://www.w3.org/2005/08/addressing"
SCHEMA = "http://www.onvif.org/ver10/schema"
# Its subscriptions share an address, and are told apart by this header.
SUBSCRIPTION_ID = "{urn:example:events}SubscriptionId"
CLOCK_LEAD = timedelta(hours=5)

SETTINGS = zeep.Settings(strict=True, xml_huge_tree=True, xsd_ignore_sequence_order=False)
CLIENTS = {
    namespace: zeep.Client(str(WSDL / f"{name}.wsdl"), settings=SETTINGS)
    for namespace, name in SERVICES.items()
}
position: Any = {"PanTilt": {"x": 0.0, "y": 0.0}, "Zoom": {"x": 0.0}}
unsent: list[dict[str, Any]] = []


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


def motion(now: datetime) -> dict[str, Any]:
    """A notification, made by ONVIF's schema."""
    client = CLIENTS["http://www.onvif.org/ver20/ptz/wsdl"]
    element, holder = client.get_element(f"{{{SCHEMA}}}Message"), etree.Element("holder")
    source = {"SimpleItem": [{"Name": "Source", "Value": "video&1"}]}
    data = {"SimpleItem": [{"Name": "State", "Value": "true"}]}
    element.render(
        holder, element(UtcTime=now, PropertyOperation="Changed", Source=source, Data=data)
    )
    dialect = "http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet"
    topic = "tns1:VideoSource/MotionAlarm"
    return {"Topic": {"Dialect": dialect, "_value_1": topic}, "Message": {"_value_1": holder[0]}}


def answer_about_events(operation: str, request: zeep.xsd.CompoundValue) -> dict[str, Any]:
    now = datetime.now(UTC) + CLOCK_LEAD
    times = {"CurrentTime": now, "TerminationTime": now + timedelta(minutes=2)}
    if operation == "CreatePullPointSubscription":
        identifier = etree.Element(SUBSCRIPTION_ID)
        identifier.text = "7"
        parameters = {"_value_1": [identifier]}
        reference = {"Address": f"http://{ADDRESS}/events", "ReferenceParameters": parameters}
        return {"SubscriptionReference": reference, **times}
    assert operation == "PullMessages"
    assert request.Timeout > timedelta(0)
    time.sleep(0.2)
    return {**times, "NotificationMessage": [unsent.pop() for _ in list(unsent)]}


def answer(operation: str, request: zeep.xsd.CompoundValue) -> dict[str, Any]:
    global position
    now = datetime.now(UTC) + CLOCK_LEAD
    match operation:
        case "GetSystemDateAndTime":
            date = {"Year": now.year, "Month": now.month, "Day": now.day}
            hour = {"Hour": now.hour, "Minute": now.minute, "Second": now.second}
            clock = {"DateTimeType": "NTP", "DaylightSavings": False}
            return {"SystemDateAndTime": {**clock, "UTCDateTime": {"Date": date, "Time": hour}}}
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
        case "GetConfigurationOptions":
            assert request.ConfigurationToken == "c"
            timeout = {"Min": timedelta(seconds=1), "Max": timedelta(seconds=60)}
            return {"PTZConfigurationOptions": {"Spaces": {}, "PTZTimeout": timeout}}
        case "CreatePullPointSubscription" | "PullMessages":
            return answer_about_events(operation, request)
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
            unsent.append(motion(now))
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
        if name.localname == "PullMessages":
            assert envelope.findtext(f".//{SUBSCRIPTION_ID}") == "7"
            assert envelope.findtext(f".//{{{ADDRESSING}}}Action").endswith("/PullMessagesRequest")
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
