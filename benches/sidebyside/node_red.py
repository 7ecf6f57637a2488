"""Node-RED's flows for each job, made of its core nodes. It runs with no editor."""

import json

from .contender import Contender, new_topics
from .load import Row
from .process import PEERS, Process

NAME = "Node-RED"
SETTINGS = {
    "flowFile": "flows.json",
    "uiHost": "127.0.0.1",
    "httpAdminRoot": False,
    "httpNodeRoot": False,
    "credentialSecret": False,
    "telemetry": {"enabled": False, "updateNotification": False},
}


def function(code: str) -> Row:
    return {"type": "function", "func": code, "outputs": 1}


REQUEST: Row = {"type": "http request", "method": "POST", "ret": "obj", "persist": True}
JOIN: Row = {"type": "join", "mode": "auto"}
TICK: Row = {"type": "inject", "repeat": "1", "props": [{"p": "tick", "v": "true", "vt": "bool"}]}

FILTER: list[Row] = [
    {
        "type": "switch",
        "property": "payload.temperature",
        "propertyType": "msg",
        "rules": [{"t": "gt", "v": "25", "vt": "num"}],
        "outputs": 1,
    },
    {
        "type": "change",
        "rules": [
            {"t": "delete", "p": "payload.humidity", "pt": "msg"},
            {"t": "delete", "p": "payload.battery", "pt": "msg"},
        ],
    },
]

AVERAGE = [
    function("""
        const sums = context.get("sums") ?? {};
        if (msg.tick) {
            context.set("sums", {});
            return [Object.entries(sums).map(([device, { n, sum }]) =>
                ({ payload: { device, n, mean: sum / n } }))];
        }
        const entry = (sums[msg.payload.device] ??= { n: 0, sum: 0 });
        entry.n += 1;
        entry.sum += msg.payload.temperature;
        context.set("sums", sums);""")
]


def motion(ports: range) -> list[Row]:
    def ask(name: str, cameras: str) -> list[Row]:
        fan_out = f"""
            const place = msg.place ?? msg.payload.place;
            const asked = {cameras};
            return [asked.map((port, index) => ({{
                place, asked, payload: {{ place }}, url: `http://127.0.0.1:${{port}}/{name}`,
                parts: {{ id: msg._msgid, type: "array", index, count: asked.length }},
            }}))];"""
        return [function(fan_out), REQUEST, JOIN]

    costs = "msg.payload.map((cost) => cost.answer)"
    return [
        *ask("checkCoverage", str(list(ports))),
        *ask("checkCost", "msg.asked.filter((_, index) => msg.payload[index].answer)"),
        *ask("takePhoto", f"[msg.asked[{costs}.indexOf(Math.min(...{costs}))]]"),
    ]


def start(steps: list[Row], *, ticks: bool = False, name: str = NAME) -> Contender:
    """Wires `steps` in a line between the topics. The first may also get a tick each second."""
    topics = new_topics()
    mqtt = {"broker": "broker", "qos": "0"}
    line: list[Row] = [
        {"type": "mqtt in", "topic": topics[0], "datatype": "json", **mqtt},
        *steps,
        {"type": "mqtt out", "topic": topics[1], **mqtt},
    ]
    nodes = [
        {**node, "id": f"n{place}", "wires": [[f"n{place + 1}"]] if place <= len(steps) else []}
        for place, node in enumerate(line)
    ]
    if ticks:
        nodes.append({**TICK, "id": "tick", "wires": [["n1"]]})
    flows = [
        {"type": "tab", "id": "flow"},
        {"type": "mqtt-broker", "id": "broker", "broker": "127.0.0.1", "port": "1883"},
        *({**node, "z": "flow", "x": 0, "y": 0} for node in nodes),
    ]
    files = {
        "flows.json": json.dumps(flows),
        "settings.js": f"module.exports = {json.dumps(SETTINGS)};",
    }
    red = PEERS / "node-red/node_modules/node-red/red.js"
    process = Process("node", red, "--no-telemetry", "--userDir", ".", files=files)
    return Contender(name, topics, [process], warm_up_seconds=3)
