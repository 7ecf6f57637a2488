"""The senders that carry the picture, against aiosmtpd and tshark's MMS decoder."""

import email
import email.policy
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email.message import EmailMessage

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, Envelope, LoginPassword, Session

from rig.gateway import Carrier, Gateway
from rig.manual import example
from rig.mosquitto import certify
from rig.network import Lan
from rig.wait import PATIENCE

GUARD = "+15555550101"
BODY = "Entrée: 100% sure"
PHOTO = "GIF89a" + "\n.\n" * 100
SEND = f"CALL carrier.send('{GUARD}', '{BODY}', CAST('{PHOTO}' AS BLOB))"


def gateway_with(lan: Lan, using: str) -> Gateway:
    rules = f"""
        CREATE SERVICE INTERFACE messenger {{
          ACTION send(number TEXT, body TEXT, photo BLOB) : (id TEXT) TIMEOUT 1 MINUTE
        }};
        CREATE SERVICE carrier IMPLEMENTS messenger USING {using};
    """
    return Gateway(lan.gateway, rules).ready()


class Mailbox:
    """aiosmtpd's handler."""

    def __init__(self) -> None:
        self.envelopes: list[Envelope] = []
        self.greeting: str | None = None

    async def handle_DATA(self, _: object, session: Session, envelope: Envelope) -> str:  # noqa: N802
        self.greeting = session.host_name
        self.envelopes.append(envelope)
        return "250 OK"


def authenticate(*arguments: object) -> AuthResult:
    return AuthResult(success=arguments[-1] == LoginPassword(b"gateway", b"sesame"), handled=False)


@pytest.mark.parametrize("security", ["none", "starttls", "smtps"])
def test_aiosmtpd_takes_our_mail(lan: Lan, security: str) -> None:
    address, ca, mailbox = lan.gateway.addresses[0], certify(lan.gateway, "ca"), Mailbox()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(ca.with_name("ca-server.pem"), ca.with_name("ca-server.key"))
    relay = Controller(
        mailbox,
        hostname=address,
        port=2525,
        ready_timeout=PATIENCE,
        server_hostname="relay.test",
        ssl_context=tls if security == "smtps" else None,
        tls_context=tls if security == "starttls" else None,
        authenticator=authenticate,
        auth_required=security == "starttls",
        auth_require_tls=security != "smtps",
    )
    login = f"user = 'gateway', password = 'sesame', ca = file('{ca}')"
    options = "tls = false" if security == "none" else login
    url = f"{'smtps' if security == 'smtps' else 'smtp'}://{address}:2525"
    addresses = "from = 'Alarms <alarms@example.org>', to = '{digits}@mms.example'"
    gateway = gateway_with(lan, f"smtp WITH (url = '{url}', {options}, {addresses})")
    relay.start()
    try:
        [sent] = gateway.sql(SEND)
    finally:
        relay.stop()

    assert mailbox.greeting == f"[{address}]"
    [envelope] = mailbox.envelopes
    assert envelope.rcpt_tos == ["15555550101@mms.example"]
    mail = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
    assert isinstance(mail, EmailMessage)
    assert (mail["Subject"], mail["Message-ID"], mail.defects) == (BODY, sent["id"], [])
    assert mail["Date"]
    text, photo = mail.iter_parts()
    assert text.get_content().strip() == BODY
    assert (photo.get_content_type(), photo.get_content()) == ("image/gif", PHOTO.encode())


def capture(*segments: bytes) -> bytes:
    """A pcap file in which each of these is an IP packet to port 80."""
    pcap = struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)
    for port, segment in enumerate(segments, 40000):
        packet = struct.pack(">BBHIBBHII", 0x45, 0, 40 + len(segment), 0, 64, 6, 0, 1, 2)
        packet += struct.pack(">HHIIHHI", port, 80, 1, 1, 0x5018, 65535, 0) + segment
        pcap += struct.pack("<IIII", 0, 0, len(packet), len(packet)) + packet
    return pcap


def test_tshark_decodes_our_request_and_our_carrier_s_answer(lan: Lan) -> None:
    Carrier(lan.gateway)
    gateway = gateway_with(lan, "mmsc WITH (url = 'http://127.0.0.1:8080/mmsc', from = '+100')")
    with socket.create_server(("127.0.0.1", 8080)) as server, ThreadPoolExecutor() as pool:
        sent = pool.submit(gateway.sql, SEND)
        with (
            closing(server.accept()[0]) as ours,
            socket.create_connection(("127.0.0.1", 7421)) as theirs,
        ):
            request = answer = b""
            while not request.endswith(BODY.encode()):
                request += ours.recv(65536)
            theirs.sendall(request)
            while b"\x8b" not in answer or not answer.endswith(b"\0"):
                answer += theirs.recv(65536)
            ours.sendall(answer)
        [row] = sent.result()

    pcap = lan.gateway.folder / "mms.pcap"
    pcap.write_bytes(capture(request, answer))
    decoded = lan.gateway.run("tshark", "-n", "-r", pcap, "-V", "-O", "mmse")
    print(decoded)
    assert "Malformed" not in decoded
    for line in [
        "X-Mms-Message-Type: m-send-req",
        "From: +100/TYPE=PLMN",
        f"To: {GUARD}/TYPE=PLMN",
        "application/vnd.wap.multipart.related",
        "Part: 1, content-type: application/smil",
        "Part: 2, content-type: image/gif",
        "Content-Location: photo.gif",
        "Part: 3, content-type: text/plain",
        "Response-Status: Ok",
        f"Message-Id: {row['id']}",
    ]:
        assert line in decoded


def test_the_manual_s_example(lan: Lan) -> None:
    carrier = Carrier(lan.gateway)
    [sent] = Gateway(lan.gateway, example("adapters/mms.md")).ready().sql(SEND)
    delivered = carrier.message(1)
    assert (delivered["sid"], delivered["to"], delivered["body"]) == (sent["id"], GUARD, BODY)
    assert carrier.pictures(delivered) == [("image/gif", PHOTO.encode())]
