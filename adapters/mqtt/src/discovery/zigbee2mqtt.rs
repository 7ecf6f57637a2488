//! Zigbee2MQTT's list of devices, which it retains at `bridge/devices`.

use serde_json::{Value as Tree, json};
use transom_sdk::Error;

use super::device::{Command, Device, Place, Property, Report, attributes};
use crate::availability::{Availability, Mode, Signal};
use crate::topic::Filter;

// The bits of a property's `access`.
const PUBLISHED: u64 = 1;
const SETTABLE: u64 = 2;
const GETTABLE: u64 = 4;

pub fn devices(base: &str, list: &Tree) -> Result<Vec<Device>, Error> {
    let list = list.as_array().ok_or_else(|| Error::new("expected a list of devices"))?;
    Ok(list.iter().filter_map(|entry| device(base, entry)).collect())
}

/// The coordinator, and devices that are disabled or not yet interviewed, give none.
fn device(base: &str, entry: &Tree) -> Option<Device> {
    let text = |pointer| entry.pointer(pointer).and_then(Tree::as_str);
    let (id, name) = (text("/ieee_address")?, text("/friendly_name")?);
    let exposes = entry.pointer("/definition/exposes").filter(|_| entry["disabled"] != true)?;
    let topic = format!("{base}/{name}");
    // A light's or a switch's properties are its features. Those of a composite are its parts.
    let features =
        exposes.as_array()?.iter().flat_map(|expose| match expose["features"].as_array() {
            Some(features) if expose["property"].is_null() => features.as_slice(),
            _ => std::slice::from_ref(expose),
        });
    let signals = vec![
        Signal::usual(Filter::exactly(&format!("{base}/bridge/state")).ok()?, false),
        // Zigbee2MQTT reports this only if it is told to.
        Signal::usual(Filter::exactly(&format!("{topic}/availability")).ok()?, true),
    ];
    Some(Device {
        id: id.to_owned(),
        attributes: attributes([
            ("name", Some(name)),
            ("uid", Some(id)),
            ("vendor", text("/definition/vendor")),
            ("model", text("/definition/model")),
            ("description", text("/description")),
            ("power_source", text("/power_source")),
        ]),
        availability: Availability::new(signals, Mode::All),
        properties: features.filter_map(|feature| property(&topic, feature)).collect(),
        confirms_repeats: true,
        ..Device::default()
    })
}

fn property(topic: &str, feature: &Tree) -> Option<Property> {
    let (key, access) = (feature["property"].as_str()?, feature["access"].as_u64()?);
    let is_binary = feature["type"] == "binary";
    // A boolean stays as it is sent, although `contact` calls false "on".
    let has_words = is_binary && !feature["value_on"].is_boolean();
    let words = has_words.then(|| [feature["value_on"].clone(), feature["value_off"].clone()]);
    let place = Place::Member(key.to_owned());
    let report = Report { topic: topic.to_owned(), place: place.clone(), words: words.clone() };
    let command = Command { topic: format!("{topic}/set"), place, words };
    let request = (format!("{topic}/get"), json!({ key: "" }).to_string());
    Some(Property {
        names: vec![key.to_owned()],
        report: (access & PUBLISHED != 0).then_some(report),
        command: (access & SETTABLE != 0).then_some(command),
        request: (access & GETTABLE != 0).then_some(request),
        is_binary,
        is_momentary: key == "action",
    })
}
