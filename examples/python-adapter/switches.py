"""An adapter in Python: each file in a folder is a switch, as in Linux's /sys/class/leds.

A file that appears is announced, and one that goes is withdrawn. `turn` writes 1 or 0 to it,
and a change of its content, whoever made it, is the event `changed`.
"""

import json
import sys
import threading
import time
from pathlib import Path
from typing import Any

OUTPUT = threading.Lock()


def say(op: str, **fields: object) -> None:
    with OUTPUT:
        print(json.dumps({"op": op, **fields}), flush=True)


def look(folder: Path) -> dict[str, bool]:
    states = {}
    for file in folder.iterdir():
        try:
            states[file.name] = file.read_bytes().strip() == b"1"
        except OSError:
            continue  # It went just now, or is no file.
    return states


def watch(folder: Path) -> None:
    known: dict[str, bool] = {}
    while True:
        now = look(folder)
        for name in sorted(known.keys() - now.keys()):
            say("withdraw", service=name)
        for name, is_on in sorted(now.items()):
            if name not in known:
                say("announce", service=name, attributes={"room": name.split("-")[0]})
            elif is_on != known[name]:
                say("emit", service=name, event="changed", row={"is_on": is_on})
        known = now
        time.sleep(0.1)


def carry_out(order: dict[str, Any], file: Path) -> list[dict[str, object]]:
    if order.get("function") == "turn":
        with file.open("r+") as switch:
            switch.write("1" if order["inputs"]["wanted"] else "0")
    return [{"is_on": file.read_bytes().strip() == b"1"}]


def main() -> None:
    folder = Path(sys.argv[1])
    threading.Thread(target=watch, args=[folder], daemon=True).start()
    for line in sys.stdin:
        order = json.loads(line)
        if order["op"] not in ("call", "ping"):
            continue
        try:
            say("answer", id=order["id"], rows=carry_out(order, folder / order["service"]))
        except OSError as error:
            say("answer", id=order["id"], error=error.strerror)


if __name__ == "__main__":
    main()
