//! Zigbee2MQTT 2, with availability switched on.

use serde_json::{Value, json};

use super::GadgetQuirk::{self, CachedStart, Group, LockAndValve, Sleepy, TwoGang};
use super::{Firmware, Message, State, live, on_off, retained, switched};

const PLUG: &str = "0x00124b0000000002";

pub struct Bridge {
    pub name: String,
    pub quirks: Vec<GadgetQuirk>,
}

impl Bridge {
    fn has(&self, quirk: GadgetQuirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn topic(&self, rest: &str) -> String {
        format!("zigbee2mqtt/{}/{rest}", self.name)
    }

    /// The property that works the relay.
    fn relay(&self) -> &'static str {
        if self.has(TwoGang) { "state_l1" } else { "state" }
    }

    fn plug(&self, state: State) -> Message {
        let power = if state.is_on { 40.5 } else { 0.0 };
        live(self.topic("plug"), json!({ self.relay(): on_off(state.is_on), "power": power }))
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
                "ieee_address": id, "friendly_name": format!("{}/{name}", self.name),
                "supported": true, "disabled": false, "power_source": power,
                "definition": {
                    "vendor": "Simulated", "model": model, "description": name, "exposes": exposes,
                },
            })
        };
        let part = |kind, on: &str, off: &str| json!({ "type": kind, "features": [binary("state", 7, on.into(), off.into())] });
        let gang = |channel| {
            let mut switch = part("switch", "ON", "OFF");
            switch["endpoint"] = json!(channel);
            switch["features"][0]["property"] = format!("state_{channel}").into();
            switch
        };
        let occupancy = binary("occupancy", 1, true.into(), false.into());
        let temperature = number("temperature", if self.has(Sleepy) { 5 } else { 1 });
        let plug = match self.has(TwoGang) {
            true => json!([gang("l1"), gang("l2"), number("power", 5)]),
            false => json!([part("switch", "ON", "OFF"), number("power", 5)]),
        };
        let pir = json!([occupancy, temperature, number("battery", 1)]);
        let mut all = vec![
            json!({ "ieee_address": "0x00124b0000000000", "friendly_name": "Coordinator", "type": "Coordinator" }),
            device("0x00124b0000000001", "pir", "Battery", "P1", pir),
            device(PLUG, "plug", "Mains (single phase)", "S1", plug),
        ];
        if self.has(LockAndValve) {
            let lock = json!([part("lock", "LOCK", "UNLOCK"), number("battery", 1)]);
            let valve = json!([part("switch", "ON", "OFF")]);
            all.push(device("0x00124b0000000003", "door", "Battery", "L1", lock));
            all.push(device("0x00124b0000000004", "valve", "Battery", "V1", valve));
        }
        all.into()
    }

    fn groups(&self) -> Value {
        let (name, plug) =
            (format!("{}/all", self.name), json!({ "ieee_address": PLUG, "endpoint": 1 }));
        let group = json!({ "id": 1, "friendly_name": name, "members": [plug] });
        self.has(Group).then_some(group).into_iter().collect()
    }
}

impl Firmware for Bridge {
    fn will(&self) -> Message {
        retained("zigbee2mqtt/bridge/state".into(), json!({ "state": "offline" }))
    }

    fn commands(&self) -> String {
        self.topic("+/+")
    }

    fn hello(&self, state: State) -> Vec<Message> {
        let online = |topic| retained(topic, json!({ "state": "online" }));
        let mut all = vec![
            online(self.will().topic),
            retained("zigbee2mqtt/bridge/devices".into(), self.devices()),
            retained("zigbee2mqtt/bridge/groups".into(), self.groups()),
            online(self.topic("pir/availability")),
            online(self.topic("plug/availability")),
        ];
        if self.has(CachedStart) {
            all.extend(self.motion(State { has_motion: true, ..state }));
        }
        all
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
        let mut switch = |key| {
            let is_on = order[key].as_str().and_then(|word| switched(word, state.is_on));
            is_on.map(|is_on| state.is_on = is_on).is_some()
        };
        match topic.strip_prefix(&self.topic("")).and_then(|rest| rest.split_once('/')) {
            Some(("plug", "get")) => vec![self.plug(*state)],
            Some(("plug", "set")) if switch(self.relay()) => vec![self.plug(*state)],
            Some(("all", "set")) if self.has(Group) && switch("state") => {
                vec![
                    self.plug(*state),
                    live(self.topic("all"), json!({ "state": on_off(state.is_on) })),
                ]
            }
            // The others do as they are told, and remember nothing.
            Some((name @ ("plug" | "door" | "valve"), "set")) if !self.quirks.is_empty() => {
                vec![live(self.topic(name), order)]
            }
            _ => Vec::new(),
        }
    }
}
