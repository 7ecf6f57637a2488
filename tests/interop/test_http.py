"""The HTTP adapter against ntfy and lighttpd, and its forms against Python's parsers."""

import email
import email.policy
import json
import os
import threading
from collections.abc import Iterator
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

import pytest

from rig.gateway import Gateway, fetch
from rig.manual import PROJECT
from rig.network import Lan
from rig.process import daemon
from rig.wait import PATIENCE, until

NTFY, TELEGRAM = "http://127.0.0.1:2586", "http://127.0.0.1:8080"
PHOTO = b"\xff\xd8\xff\xe0\0\x10JFIF\0" + b"\r\n--\r\n" * 1000 + b"\xff\xd9"
PLACE = "Entrée & hall #2: 100%\nsure"


@pytest.fixture
def ntfy(lan: Lan) -> None:
    files = ["--attachment-cache-dir", lan.gateway.folder / "attachments"]
    address = ["--listen-http", NTFY.removeprefix("http://"), "--base-url", NTFY]
    program = Path(os.environ["TRANSOM_INTEROP_PEERS"]) / "conda/ntfy/bin/ntfy"
    lan.gateway.start("ntfy", program, "serve", *address, *map(str, files))
    until("ntfy", lambda: lan.gateway.run("ss", "-Hltn", "sport = 2586"))


@pytest.fixture
def telegram(lan: Lan) -> Iterator[SimpleQueue[EmailMessage]]:
    """Stands in for `sendPhoto`, and gives the forms that are posted to it."""
    forms: SimpleQueue[EmailMessage] = SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            form = email.message_from_bytes(head + body, policy=email.policy.HTTP)
            assert isinstance(form, EmailMessage)
            forms.put(form)
            self.send_response(200 if self.path == "/bot1:a/sendPhoto" else 404)
            self.end_headers()
            self.wfile.write(b'{"ok": true, "result": {"message_id": 7}}')

    with ThreadingHTTPServer(("127.0.0.1", 8080), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield forms
        server.shutdown()


@pytest.mark.usefixtures("ntfy")
def test_the_recipe_sends_a_photo(lan: Lan, telegram: SimpleQueue[EmailMessage]) -> None:
    rules = (PROJECT / "examples/photo-messenger/rules.sql").read_text()
    env = {"NTFY_URL": NTFY, "TELEGRAM_URL": f"{TELEGRAM}/bot1:a"}
    gateway = Gateway(lan.gateway, rules, env=env).ready()
    alerts = gateway.watch("alerts")
    gateway.sql(f"INSERT INTO shots VALUES ('{PLACE}', x'{PHOTO.hex()}')")
    ids = {row["name"]: row["id"] for row in [alerts.next().row, alerts.next().row]}
    gateway.sql("CALL ntfy.send('change-this-topic', 'No photo', NULL)")

    photo, text = map(json.loads, fetch(f"{NTFY}/change-this-topic/json?poll=1").splitlines())
    assert ids == {"guard": photo["id"], "caretaker": "7"}
    assert (photo["message"], photo["priority"]) == (f"Motion: {PLACE}", 4)
    assert (photo["attachment"]["type"], fetch(photo["attachment"]["url"])) == ("image/jpeg", PHOTO)
    assert (text["message"], text.get("attachment")) == ("No photo", None)

    form = telegram.get(timeout=PATIENCE)
    parts = [(part.get_filename(), part.get_payload(decode=True)) for part in form.iter_parts()]
    assert parts == [(None, b"1234567"), (None, f"Motion: {PLACE}".encode()), ("photo.jpg", PHOTO)]
    assert (form.defects, gateway.errors()) == ([], [])


@pytest.mark.usefixtures("ntfy")
def test_ntfy_s_events_are_heard_and_its_keep_alives_are_not(lan: Lan) -> None:
    """Its stream starts with an event named `open`, and its messages have no name."""
    rules = f"""
        CREATE SERVICE INTERFACE pager {{ EVENT paged : (message TEXT) }};
        CREATE SERVICE desk IMPLEMENTS pager
          USING http WITH (url = '{NTFY}', paged.path = '/desk/sse?since=all');
        CREATE STREAM pages (message TEXT) FROM EVENT pager.paged;
        CREATE QUERY heard AS SELECT message FROM pages [ROWS 10];
        CREATE STREAM notes (text TEXT);
        CREATE SINK onward FROM notes USING http WITH (url = '{NTFY}/desk', payload = '{{text}}');
    """
    gateway = Gateway(lan.gateway, rules).ready()
    gateway.sql("INSERT INTO notes VALUES ('Lift stuck')")
    assert until("the page", lambda: gateway.sql("SELECT * FROM heard")) == [
        {"message": "Lift stuck"}
    ]


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_lighttpd_takes_our_digest_login(lan: Lan, algorithm: str) -> None:
    host, command = lan.gateway, daemon("lighttpd")
    page = host.write("site/status", '{"celsius": 21.5}')
    settings = f"""
        server.bind = "127.0.0.1"
        server.port = 8080
        server.document-root = "{page.parent}"
        server.modules = ("mod_auth", "mod_authn_file")
        auth.backend = "plain"
        auth.backend.plain.userfile = "{host.write("users", "admin:sesame")}"
        auth.require = ("/status" => ("method" => "digest", "algorithm" => "{algorithm}",
                                      "realm" => "relay", "require" => "valid-user"))
    """
    modules = Path(str(command[-1])).parents[1] / "lib/lighttpd"
    flags = ["-D", "-m", str(modules), "-f", str(host.write("lighttpd.conf", settings))]
    host.start("lighttpd", *command, *flags).wait_for("server started")
    rules = """
        CREATE SERVICE INTERFACE probe {
          FUNCTION heat(room TEXT) : (celsius FLOAT) TIMEOUT 1 MINUTE
        };
        CREATE SERVICE porch IMPLEMENTS probe USING http WITH (
          url = 'http://127.0.0.1:8080', user = 'admin', password = 'sesame',
          heat.method = 'GET', heat.path = '/status');
    """
    gateway = Gateway(host, rules).ready()
    for room in ["hall", "the café"]:
        assert gateway.sql(f"CALL porch.heat('{room}')") == [{"celsius": 21.5}]
