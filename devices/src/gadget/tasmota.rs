//! Tasmota with its default topics, and a motion sensor on a detached switch.

use serde_json::json;

use super::{Firmware, Message, State, live, on_off, retained, switched};

pub struct Tasmota(pub String);

impl Tasmota {
    fn topic(&self, prefix: &str, last: &str) -> String {
        format!("{prefix}/{}/{last}", self.0)
    }
}

impl Firmware for Tasmota {
    fn will(&self) -> Message {
        retained(self.topic("tele", "LWT"), "Offline")
    }

    fn commands(&self) -> String {
        self.topic("cmnd", "#")
    }

    fn hello(&self, _: State) -> Vec<Message> {
        vec![retained(self.topic("tele", "LWT"), "Online")]
    }

    fn motion(&self, state: State) -> Vec<Message> {
        vec![live(
            self.topic("stat", "RESULT"),
            json!({ "Switch1": { "Action": on_off(state.has_motion) } }),
        )]
    }

    fn telemetry(&self, state: State) -> Vec<Message> {
        let sensors = json!({
            "Time": "1970-01-01T00:05:00",
            "AM2301": { "Temperature": state.celsius, "Humidity": 44.0 },
            "TempUnit": "C",
        });
        vec![live(self.topic("tele", "SENSOR"), sensors)]
    }

    fn obey(&self, topic: &str, payload: &str, state: &mut State) -> Vec<Message> {
        let result = |json| live(self.topic("stat", "RESULT"), json);
        if !topic.to_uppercase().ends_with("/POWER") {
            return vec![result(json!({ "Command": "Unknown" }))];
        }
        let word = match payload.trim() {
            "1" | "true" => "ON",
            "0" | "false" => "OFF",
            word => word,
        };
        state.is_on = switched(word, state.is_on).unwrap_or(state.is_on);
        let power = on_off(state.is_on);
        vec![result(json!({ "POWER": power })), live(self.topic("stat", "POWER"), power)]
    }
}
