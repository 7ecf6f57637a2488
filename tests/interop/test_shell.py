"""`transom sql` on a real terminal."""

from pathlib import Path

import pexpect

from rig.gateway import Gateway, transom
from rig.network import Lan
from rig.wait import PATIENCE, until

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


def shell(home: Path) -> "pexpect.spawn[str]":
    environment = {"HOME": str(home), "TERM": "xterm"}
    return pexpect.spawn(
        str(transom()), ["sql"], env=environment, timeout=PATIENCE, encoding="utf-8"
    )


def enter(terminal: "pexpect.spawn[str]", keys: str, answer: str) -> None:
    terminal.expect_exact("transom> ")
    terminal.send(keys)
    terminal.expect_exact(answer)


def test_lines_completion_live_results_and_history(lan: Lan, tmp_path: Path) -> None:
    rules = "CREATE TABLE rooms (name TEXT PRIMARY KEY, celsius FLOAT);"
    gateway = Gateway(lan.gateway, rules, "--mdns", "off").ready()
    terminal = shell(tmp_path)
    enter(terminal, "INSERT INTO rooms\rVALUES ('=hall;', 21.5);\r", "1 row")
    enter(
        terminal,
        "SELECT name, cel\t FROM roo\t;\r",
        "name    celsius\r\n------  -------\r\n=hall;     21.5",
    )
    enter(terminal, "SELECT nmae FROM rooms;\r", "did you mean `name`?")

    enter(terminal, "WATCH SELECT max(celsius) AS most FROM rooms;\r", "+   21.5")
    gateway.sql("INSERT INTO rooms VALUES ('lab', 30.5)")
    terminal.expect_exact("+   30.5")
    terminal.send(CTRL_C)
    until("the live query to go", lambda: gateway.sql("SHOW QUERIES") == [])

    enter(terminal, "\\format csv\r", "\r\n")
    enter(terminal, "SELECT * FROM rooms WHERE celsius < 25;\r", 'name,celsius\r\n"\'=hall;",21.5')
    enter(terminal, CTRL_D, "\r\n")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0

    enter(shell(tmp_path), f"{UP}\r", "=hall;     21.5")
