//! Zigbee2MQTT's list of devices, which it retains at `bridge/devices`.

use serde_json::{Value as Tree, json};
use transom_sdk::Error;

use super::device::{Command, Device, Place, Property, Report, attributes};
use super::kind::Kind;
use super::skipped::Skipped;
use crate::availability::{Availability, Mode, Signal};
use crate::topic::Filter;

// The bits of a property's `access`.
const PUBLISHED: u64 = 1;
const SETTABLE: u64 = 2;
const GETTABLE: u64 = 4;

pub fn devices(base: &str, list: &Tree) -> Result<Vec<Result<Device, Skipped>>, Error> {
    let list = list.as_array().ok_or_else(|| Error::new("expected a list of devices"))?;
    Ok(list.iter().filter_map(|entry| device(base, entry)).map(Ok).collect())
}

/// The coordinator, and devices that are disabled or not yet interviewed, give none.
fn device(base: &str, entry: &Tree) -> Option<Device> {
    let text = |pointer| entry.pointer(pointer).and_then(Tree::as_str);
    let (id, name) = (text("/ieee_address")?, text("/friendly_name")?);
    let exposes = entry.pointer("/definition/exposes").filter(|_| entry["disabled"] != true)?;
    let topic = format!("{base}/{name}");
    // A light's or a switch's properties are its features. Those of a composite are its parts.
    let (exposes, mut properties) = (exposes.as_array()?, Vec::new());
    let switch = switch_kind(exposes, text("/definition/description").unwrap_or_default());
    for expose in exposes {
        let features = match expose["features"].as_array() {
            Some(features) if expose["property"].is_null() => features.as_slice(),
            _ => std::slice::from_ref(expose),
        };
        properties.extend(features.iter().filter_map(|feature| {
            Some(Property { kind: kind(expose, feature, switch), ..property(&topic, feature)? })
        }));
    }
    let signals = vec![
        Signal::usual(Filter::exactly(&format!("{base}/bridge/state")).ok()?, false),
        // Zigbee2MQTT reports this only if it is told to.
        Signal::usual(Filter::exactly(&format!("{topic}/availability")).ok()?, true),
    ];
    Some(Device {
        id: id.to_owned(),
        label: name.to_owned(),
        kind: device_kind(&properties),
        attributes: attributes([
            ("name", Some(name)),
            ("uid", Some(id)),
            ("vendor", text("/definition/vendor")),
            ("model", text("/definition/model")),
            ("description", text("/description")),
            ("power_source", text("/power_source")),
        ]),
        availability: Availability::new(signals, Mode::All),
        properties,
        confirms_repeats: true,
        ..Device::default()
    })
}

/// What a device's on and off really works.
fn switch_kind(exposes: &[Tree], description: &str) -> Kind {
    let has = |kind: Kind| exposes.iter().any(|expose| expose["type"] == kind.to_string());
    // A "curtain switch with 1 gang switch" has a cover of its own to account for its description.
    let described = Kind::described_as(description).filter(|&kind| !has(kind));
    if has(Kind::Climate) { Kind::Climate } else { described.unwrap_or(Kind::Switch) }
}

/// The kind of the part that a feature belongs to. A battery or a setting belongs to none.
fn kind(expose: &Tree, feature: &Tree, switch: Kind) -> Option<Kind> {
    let is_settable = feature["access"].as_u64().is_some_and(|access| access & SETTABLE != 0);
    let worded = feature["value_on"].as_str().and_then(Kind::commanded_by);
    match (expose["type"].as_str()?, feature["name"].as_str().or(feature["property"].as_str())?) {
        (part @ ("light" | "fan" | "climate" | "cover" | "lock"), _) => part.parse().ok(),
        ("switch", _) => worded.or(Some(switch)),
        ("enum", "state") if is_settable => {
            let is_cover = feature["values"].as_array()?.contains(&"OPEN".into());
            Some(if is_cover { Kind::Cover } else { switch })
        }
        (_, "state") if is_settable => worded.or(Some(switch)),
        (_, "state") => worded.filter(|&kind| kind == Kind::Lock),
        (_, "warning" | "squawk" | "alarm") if is_settable => Some(Kind::Siren),
        (_, "trigger") if is_settable => Some(switch),
        _ => None,
    }
}

fn device_kind(properties: &[Property]) -> Kind {
    let has_button = properties.iter().any(|property| property.is_momentary);
    let usual = if has_button { Kind::Button } else { Kind::Sensor };
    properties.iter().filter_map(|property| property.kind).max().unwrap_or(usual)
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
        kind: None,
        report: (access & PUBLISHED != 0).then_some(report),
        command: (access & SETTABLE != 0).then_some(command),
        request: (access & GETTABLE != 0).then_some(request),
        is_binary,
        is_momentary: key == "action",
    })
}
