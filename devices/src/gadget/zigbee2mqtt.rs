//! Zigbee2MQTT 2, with availability switched on.

use serde_json::{Value, json};

use super::{Firmware, Message, State, live, on_off, retained, switched};

pub struct Bridge(pub String);

impl Bridge {
    fn topic(&self, rest: &str) -> String {
        format!("zigbee2mqtt/{}/{rest}", self.0)
    }

    fn plug(&self, state: State) -> Vec<Message> {
        let power = if state.is_on { 40.5 } else { 0.0 };
        vec![live(self.topic("plug"), json!({ "state": on_off(state.is_on), "power": power }))]
    }

    fn devices(&self) -> Value {
        let number = |name, access| json!({ "type": "numeric", "name": name, "property": name, "access": access });
        let binary = |name, access, on: Value, off: Value| {
            json!({
                "type": "binary", "name": name, "property": name, "access": access,
                "value_on": on, "value_off": off,
            })
        };
        let device = |id, name, power, model, exposes: Value| {
            json!({
                "ieee_address": id, "friendly_name": format!("{}/{name}", self.0),
                "supported": true, "disabled": false, "power_source": power,
                "definition": { "vendor": "Simulated", "model": model, "exposes": exposes },
            })
        };
        let occupancy = binary("occupancy", 1, true.into(), false.into());
        let switch = json!({ "type": "switch", "features": [binary("state", 7, "ON".into(), "OFF".into())] });
        json!([
            { "ieee_address": "0x00124b0000000000", "friendly_name": "Coordinator", "definition": null },
            device("0x00124b0000000001", "pir", "Battery", "P1",
                json!([occupancy, number("temperature", 1), number("battery", 1)])),
            device("0x00124b0000000002", "plug", "Mains (single phase)", "S1",
                json!([switch, number("power", 5)])),
        ])
    }
}

impl Firmware for Bridge {
    fn will(&self) -> Message {
        retained("zigbee2mqtt/bridge/state".into(), json!({ "state": "offline" }))
    }

    fn commands(&self) -> String {
        self.topic("plug/+")
    }

    fn hello(&self, _: State) -> Vec<Message> {
        let online = |topic| retained(topic, json!({ "state": "online" }));
        vec![
            online(self.will().topic),
            retained("zigbee2mqtt/bridge/devices".into(), self.devices()),
            online(self.topic("pir/availability")),
            online(self.topic("plug/availability")),
        ]
    }

    fn motion(&self, state: State) -> Vec<Message> {
        let all =
            json!({ "occupancy": state.has_motion, "temperature": state.celsius, "battery": 87 });
        vec![live(self.topic("pir"), all)]
    }

    /// Every report repeats all that the bridge has cached, old motion included.
    fn telemetry(&self, state: State) -> Vec<Message> {
        self.motion(state)
    }

    fn obey(&self, topic: &str, payload: &str, state: &mut State) -> Vec<Message> {
        let order: Value = payload.parse().unwrap_or_default();
        match (
            topic.rsplit('/').next(),
            order["state"].as_str().and_then(|it| switched(it, state.is_on)),
        ) {
            (Some("set"), Some(is_on)) => state.is_on = is_on,
            (Some("get"), _) => {}
            _ => return Vec::new(),
        }
        self.plug(*state)
    }
}
