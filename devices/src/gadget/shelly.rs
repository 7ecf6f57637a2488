//! A second-generation Shelly, which speaks JSON-RPC.

use serde_json::{Value, json};

use super::{Firmware, Message, State, live, retained};

pub struct Shelly(pub String);

impl Shelly {
    /// It holds only what changed.
    fn notify(&self, component: &str, status: Value) -> Message {
        let notice =
            json!({ "src": self.0, "method": "NotifyStatus", "params": { component: status } });
        live(format!("{}/events/rpc", self.0), notice)
    }
}

impl Firmware for Shelly {
    fn will(&self) -> Message {
        retained(format!("{}/online", self.0), false)
    }

    fn commands(&self) -> String {
        format!("{}/rpc", self.0)
    }

    fn hello(&self, _: State) -> Vec<Message> {
        vec![retained(self.will().topic, true)]
    }

    fn motion(&self, state: State) -> Vec<Message> {
        vec![self.notify("input:0", json!({ "id": 0, "state": state.has_motion }))]
    }

    fn telemetry(&self, state: State) -> Vec<Message> {
        vec![self.notify("temperature:100", json!({ "id": 100, "tC": state.celsius }))]
    }

    fn obey(&self, _: &str, payload: &str, state: &mut State) -> Vec<Message> {
        let call: Value = payload.parse().unwrap_or_default();
        let Some(caller) = call["src"].as_str().filter(|it| !it.contains(['+', '#'])) else {
            return Vec::new();
        };
        let was_on = state.is_on;
        let (kind, body) = match (call["method"].as_str(), call["params"]["on"].as_bool()) {
            (Some("Switch.Set"), Some(is_on)) => {
                state.is_on = is_on;
                ("result", json!({ "was_on": was_on }))
            }
            (Some("Switch.Set"), None) => {
                ("error", json!({ "code": -103, "message": "Invalid argument 'on'" }))
            }
            (Some("Switch.GetStatus"), _) => ("result", json!({ "id": 0, "output": was_on })),
            _ => ("error", json!({ "code": 404, "message": "No handler" })),
        };
        let answer = json!({ "id": call["id"], "src": self.0, "dst": caller, kind: body });
        let change = (state.is_on != was_on)
            .then(|| self.notify("switch:0", json!({ "id": 0, "output": state.is_on })));
        [live(format!("{caller}/rpc"), answer)].into_iter().chain(change).collect()
    }
}
