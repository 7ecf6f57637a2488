"""The adapters' pages: all their SQL, and the examples that have no peer of their own."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

import pytest

from rig.gateway import Gateway, transom
from rig.manual import adapter_pages, example, examples
from rig.network import Lan
from rig.wait import PATIENCE, until

URL = "http://127.0.0.1:8080"

ANSWERS = {
    "/status": ("application/json", '{"tmp": {"tC": 21.5}}'),
    "/relay/0?turn=on": ("application/json", '{"ison": true}'),
    "/pressed": ("text/event-stream", 'data: {"times": 2}\n\n'),
}


@pytest.fixture
def chat(lan: Lan) -> Iterator[SimpleQueue[bytes]]:
    """Serves a relay and a chat's webhook, and gives what is posted to that."""
    posts: SimpleQueue[bytes] = SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            kind, body = ANSWERS[self.path]
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_POST(self) -> None:
            posts.put(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 8080), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield posts
        server.shutdown()


@pytest.mark.parametrize("page", [*adapter_pages(), "discovery.md"])
def test_all_the_sql_of_a_page_passes_the_check(page: str, tmp_path: Path) -> None:
    rules = tmp_path / "rules.sql"
    rules.write_text("".join(examples(page)))
    ended = subprocess.run([transom(), "check", rules], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_http(lan: Lan, chat: SimpleQueue[bytes]) -> None:
    rules = example("adapters/http.md").replace("http://192.168.1.20", URL)
    gateway = Gateway(lan.gateway, rules, env={"CHAT_HOOK": f"{URL}/chat"}).ready()
    assert gateway.sql("CALL porch.heat()") == [{"celsius": 21.5}]
    assert gateway.sql("CALL porch.turn('on')") == [{"ison": True}]
    assert json.loads(chat.get(timeout=PATIENCE)) == {"text": "Pressed 2 times"}


def test_exec(lan: Lan) -> None:
    # In the place of the real one, so that the system's log is left alone.
    logger = lan.gateway.write("bin/logger", '#!/bin/sh\nprintf %s "$2" >"$0.out"\n')
    logger.chmod(0o755)
    env = {"PATH": f"{logger.parent}:{os.environ['PATH']}"}
    gateway = Gateway(lan.gateway, example("adapters/exec.md"), env=env).ready()
    file = lan.gateway.write("five bytes", "12345")
    assert gateway.sql(f"CALL edge.size('{file}')") == [{"bytes": 5}]
    assert gateway.sql("CALL edge.note('$HOME; true')") == [{"done": True}]
    assert logger.with_suffix(".out").read_text() == "$HOME; true"


def test_file(lan: Lan) -> None:
    folder = lan.gateway.folder
    rules = example("adapters/file.md").replace("/var/lib/transom", str(folder))
    Gateway(lan.gateway, rules, "--zone", "UTC").ready().sql("INSERT INTO air VALUES ('lab', 900)")
    [file] = until("a row", lambda: [f for f in folder.glob("air/*") if "900" in f.read_text()])
    header, row = file.read_text().splitlines()
    assert header == "at,room,co2"
    assert row.startswith(file.stem)
    assert row.endswith(",lab,900")


def test_webhook(lan: Lan) -> None:
    env = {"BADGE_SECRET": "b4dge", "DOOR_SECRET": "d0+or/="}
    gateway = Gateway(lan.gateway, example("adapters/webhook.md"), env=env).ready()
    badges = gateway.watch("badges")
    [calls] = examples("adapters/webhook.md", "sh")
    lan.gateway.run("env", "no_proxy=*", *map("=".join, env.items()), "sh", "-ec", calls)
    badges.expect("+", {"card": 4711, "door": "east"})
    contacts = gateway.sql("SELECT * FROM contacts ORDER BY door")
    assert contacts == [{"door": "east", "open": True}, {"door": "west", "open": False}]


def test_a_program_as_a_sink(lan: Lan) -> None:
    passes = lan.gateway.write("passes.txt", "")
    [program] = examples("adapters/program.md", "python")
    script = lan.gateway.write("print_pass.py", program.replace("passes.txt", str(passes)))
    rules = example("adapters/program.md").replace(script.name, str(script))
    Gateway(lan.gateway, rules).ready().sql("INSERT INTO visits VALUES ('Ada'), ('Bo')")
    until("both passes", lambda: passes.read_text() == "Ada\nBo\n")
