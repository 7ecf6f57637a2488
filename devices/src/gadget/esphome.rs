//! An ESPHome node with its MQTT client on. It retains its states, as plain text.
//!
//! Its quirks are those of anything that describes itself to Home Assistant.

use serde_json::{Value, json};

use super::GadgetQuirk::{
    self, Buttons, Crowd, JammingLock, RunningTotal, SharedIds, SharedTopic, Templates,
};
use super::{Firmware, Message, State, live, on_off, retained, switched};

const CROWD: usize = 5500;

pub struct Node {
    pub name: String,
    pub quirks: Vec<GadgetQuirk>,
}

impl Node {
    fn has(&self, quirk: GadgetQuirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn topic(&self, entity: &str) -> String {
        format!("{}/{entity}/state", self.name)
    }

    fn config(&self, component: &str, object: &str, mut config: Value) -> Message {
        let node = &self.name;
        config["name"] = object.into();
        config["stat_t"] = self.topic(&format!("{component}/{object}")).into();
        config["avty_t"] = self.will().topic.into();
        config["uniq_id"] = match self.has(SharedIds) {
            true => format!("ESP{component}{object}").into(),
            false => format!("{node}-{object}").into(),
        };
        config["dev"] = json!({ "ids": node, "name": node, "mf": "Simulated", "sa": "Hall" });
        retained(format!("homeassistant/{component}/{node}/{object}/config"), config)
    }

    fn configs(&self) -> Vec<Message> {
        let mut pir = json!({ "dev_cla": "motion" });
        let mut air = json!({ "dev_cla": "temperature", "unit_of_meas": "°C" });
        if self.has(SharedTopic) {
            pir["val_tpl"] = "{{ value_json.RfReceived.Data }}".into();
            (pir["pl_on"], pir["pl_off"]) = ("E5A10A".into(), "E5A10E".into());
        } else if self.has(Templates) {
            pir["val_tpl"] = "{{ iif(value_json.get('pir') | bool, 'ON', 'OFF') }}".into();
        }
        if self.has(Templates) {
            air["val_tpl"] = "{{ value_json.tenths | int(base=16) / 10 }}".into();
        }
        let others = (0..CROWD).filter(|_| self.has(Crowd));
        let others = others.map(|it| self.config("sensor", &format!("level{it}"), json!({})));
        let mut all: Vec<_> = others.collect();
        all.extend([
            self.config("binary_sensor", "pir", pir),
            self.config("sensor", "air", air),
            self.config("switch", "relay", json!({ "cmd_t": self.commands() })),
        ]);
        if self.has(RunningTotal) {
            let sum = "{{ this.state | int(0) + value | int }}";
            all.push(self.config("sensor", "visits", json!({ "val_tpl": sum })));
        }
        if self.has(JammingLock) {
            all.push(self.config("lock", "door", json!({ "cmd_t": self.commands() })));
        }
        if self.has(Buttons) {
            let event = "{{ {'event_type': value_json.action} | tojson }}";
            let trigger = json!({ "atype": "trigger", "t": self.topic("sensor/bell"), "pl": "single",
                                  "type": "button_short_press", "stype": "bell" });
            all.extend([
                self.config("sensor", "bell", json!({})),
                self.config("event", "knob", json!({ "evt_typ": ["single"], "val_tpl": event })),
                self.config("device_automation", "press", trigger),
            ]);
        }
        all
    }

    fn relay(&self, state: State) -> Message {
        retained(self.topic("switch/relay"), on_off(state.is_on))
    }
}

impl Firmware for Node {
    fn will(&self) -> Message {
        retained(format!("{}/status", self.name), "offline")
    }

    fn commands(&self) -> String {
        format!("{}/switch/relay/command", self.name)
    }

    fn hello(&self, state: State) -> Vec<Message> {
        let greeting = vec![retained(self.will().topic, "online"), self.relay(state)];
        [greeting, self.motion(state), self.telemetry(state), self.configs()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn motion(&self, state: State) -> Vec<Message> {
        let (topic, word) = (self.topic("binary_sensor/pir"), on_off(state.has_motion));
        let code = |data| live(topic.clone(), json!({ "RfReceived": { "Data": data } }));
        let mut all = if self.has(SharedTopic) {
            let own = if state.has_motion { "E5A10A" } else { "E5A10E" };
            vec![code(own), code("77C301"), live(topic.clone(), json!({ "IrReceived": {} }))]
        } else if self.has(Templates) {
            vec![retained(topic, json!({ "pir": word.to_lowercase() }))]
        } else {
            vec![retained(topic, word)]
        };
        if self.has(RunningTotal) && state.has_motion {
            all.push(live(self.topic("sensor/visits"), 1));
        }
        if self.has(Buttons) && state.has_motion {
            all.extend(["single", ""].map(|action| live(self.topic("sensor/bell"), action)));
            all.push(live(self.topic("event/knob"), json!({ "action": "single" })));
        }
        all
    }

    fn telemetry(&self, state: State) -> Vec<Message> {
        let reading = match self.has(Templates) {
            true => json!({ "tenths": format!("{:X}", (state.celsius * 10.0) as u16) }).to_string(),
            false => format!("{:.1}", state.celsius).to_lowercase(),
        };
        vec![retained(self.topic("sensor/air"), reading)]
    }

    /// A command that changes nothing is not answered.
    fn obey(&self, _: &str, payload: &str, state: &mut State) -> Vec<Message> {
        if self.has(JammingLock) && payload == "LOCK" {
            return ["LOCKING", "JAMMED"]
                .map(|word| retained(self.topic("lock/door"), word))
                .into();
        }
        let was_on = state.is_on;
        state.is_on = switched(payload, was_on).unwrap_or(was_on);
        Vec::from_iter((state.is_on != was_on).then(|| self.relay(*state)))
    }
}
