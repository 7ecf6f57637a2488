"""Our Twilio adapter and simulated carrier, against Twilio's own SDK on loopback."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
from twilio.base.exceptions import TwilioRestException
from twilio.http.http_client import TwilioHttpClient
from twilio.rest import Client

from rig.gateway import Carrier, Gateway, fetch
from rig.network import Lan

SENDER, GUARD = "+15555550100", "+15555550101"
BODY = "Entrée & hall: 100% + more?"
PICTURE = b"\xff\xd8\xff\xd9"


def sdk(url: str, token: str = Carrier.TOKEN, user: str = Carrier.ACCOUNT) -> Client:
    http = TwilioHttpClient(timeout=30)
    http.session.trust_env = False
    client = Client(user, token, Carrier.ACCOUNT, http_client=http)
    client.api.base_url = url
    return client


@dataclass(frozen=True)
class Request:
    path: str
    authorization: str
    content_type: str
    fields: dict[str, list[str]]


class Recorder(HTTPServer):
    """Accepts every message and keeps its request. It also serves one picture."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []


class Handler(BaseHTTPRequestHandler):
    server: Recorder

    def do_GET(self) -> None:
        self._answer(200, "image/jpeg", PICTURE)

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        headers = self.headers["Authorization"], self.headers["Content-Type"]
        self.server.requests.append(Request(self.path, *headers, form))
        self._answer(201, "application/json", json.dumps({"sid": "MM1"}).encode())

    def _answer(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def recorder() -> Iterator[Recorder]:
    with Recorder() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("user", "secret"), [(Carrier.ACCOUNT, "token"), ("SK1", "api_key = 'SK1', api_secret")]
)
def test_our_request_is_the_one_that_the_sdk_makes(
    lan: Lan, recorder: Recorder, user: str, secret: str
) -> None:
    rules = f"""
        CREATE SERVICE INTERFACE messenger {{
          ACTION send(number TEXT, body TEXT, photo BLOB) : (id TEXT)
        }};
        CREATE SERVICE carrier IMPLEMENTS messenger USING twilio WITH (
          url = '{recorder.url}', from = '{SENDER}',
          account = '{Carrier.ACCOUNT}', {secret} = '{Carrier.TOKEN}');
    """
    gateway = Gateway(lan.gateway, rules).ready()
    sent = gateway.sql(f"CALL carrier.send('{GUARD}', '{BODY}', CAST('a photo' AS BLOB))")
    assert sent == [{"id": "MM1"}]
    [ours] = recorder.requests
    [link] = ours.fields["MediaUrl"]
    assert fetch(link) == b"a photo"

    messages = sdk(recorder.url, user=user).messages
    messages.create(to=GUARD, from_=SENDER, body=BODY, media_url=[link])
    assert recorder.requests == [ours, ours]


def test_the_sdk_sends_through_our_carrier(lan: Lan, recorder: Recorder) -> None:
    carrier = Carrier(lan.gateway)
    messages = sdk(carrier.URL).messages
    sent = messages.create(to=GUARD, from_=SENDER, body=BODY, media_url=[recorder.url])
    assert (sent.status, sent.num_media) == ("queued", "1")

    delivered = carrier.message(1)
    assert (delivered["sid"], delivered["body"]) == (sent.sid, BODY)
    assert carrier.pictures(delivered) == [("image/jpeg", PICTURE)]
    assert messages(sent.sid).fetch().status == "delivered"
    assert [message.sid for message in messages.list(to=GUARD)] == [sent.sid]


@pytest.mark.parametrize(
    ("token", "to", "status", "code"),
    [("wrong", GUARD, 401, 20003), (Carrier.TOKEN, "the guard", 400, 21211)],
)
def test_the_sdk_reads_our_carrier_s_refusals(
    lan: Lan, token: str, to: str, status: int, code: int
) -> None:
    messages = sdk(Carrier(lan.gateway).URL, token).messages
    with pytest.raises(TwilioRestException) as refusal:
        messages.create(to=to, from_=SENDER, body=BODY)
    assert (refusal.value.status, refusal.value.code) == (status, code)
