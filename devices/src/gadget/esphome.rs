//! An ESPHome node with its MQTT client on. It retains its states, as plain text.

use serde_json::{Value, json};

use super::{Firmware, Message, State, on_off, retained, switched};

pub struct Node(pub String);

impl Node {
    fn config(&self, component: &str, object: &str, mut config: Value) -> Message {
        let node = &self.0;
        config["name"] = object.into();
        config["stat_t"] = format!("{node}/{component}/{object}/state").into();
        config["avty_t"] = self.will().topic.into();
        config["uniq_id"] = format!("{node}-{object}").into();
        config["dev"] = json!({ "ids": node, "name": node, "mf": "Simulated", "sa": "Hall" });
        retained(format!("homeassistant/{component}/{node}/{object}/config"), config)
    }

    fn relay(&self, state: State) -> Message {
        retained(format!("{}/switch/relay/state", self.0), on_off(state.is_on))
    }
}

impl Firmware for Node {
    fn will(&self) -> Message {
        retained(format!("{}/status", self.0), "offline")
    }

    fn commands(&self) -> String {
        format!("{}/switch/relay/command", self.0)
    }

    fn hello(&self, state: State) -> Vec<Message> {
        let greeting = vec![retained(self.will().topic, "online"), self.relay(state)];
        let configs = vec![
            self.config("binary_sensor", "pir", json!({ "dev_cla": "motion" })),
            self.config("sensor", "air", json!({ "dev_cla": "temperature", "unit_of_meas": "°C" })),
            self.config("switch", "relay", json!({ "cmd_t": self.commands() })),
        ];
        [greeting, self.motion(state), self.telemetry(state), configs]
            .into_iter()
            .flatten()
            .collect()
    }

    fn motion(&self, state: State) -> Vec<Message> {
        vec![retained(format!("{}/binary_sensor/pir/state", self.0), on_off(state.has_motion))]
    }

    fn telemetry(&self, state: State) -> Vec<Message> {
        let reading = format!("{:.1}", state.celsius).to_lowercase();
        vec![retained(format!("{}/sensor/air/state", self.0), reading)]
    }

    /// A command that changes nothing is not answered.
    fn obey(&self, _: &str, payload: &str, state: &mut State) -> Vec<Message> {
        let was_on = state.is_on;
        state.is_on = switched(payload, was_on).unwrap_or(was_on);
        Vec::from_iter((state.is_on != was_on).then(|| self.relay(*state)))
    }
}
