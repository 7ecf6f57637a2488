//! Zigbee2MQTT's lists of devices and of groups, which it retains under `bridge/`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use serde_json::{Value as Tree, json};
use transom_sdk::Error;

use super::device::{Device, Listing, Property, attributes};
use super::kind::Kind;
use super::payload::{Command, Form, Report, Source, Target, Word, bare};
use super::skipped::Skipped;
use crate::availability::{Availability, Mode, Signal};
use crate::topic::Filter;

const DEVICES: &str = "bridge/devices";
const GROUPS: &str = "bridge/groups";
const INFO: &str = "bridge/info";
pub const PATHS: [&str; 3] = [DEVICES, GROUPS, INFO];

// The bits of a feature's `access`.
const PUBLISHED: u64 = 1;
const SETTABLE: u64 = 2;
const GETTABLE: u64 = 4;

/// The features that a group has, if one of its members does.
const GROUP_FEATURES: &[&str] = &["state", "brightness", "color_temp", "color", "position", "tilt"];

/// What must be remembered of one list to make sense of the other.
pub struct Bridge {
    base: String,
    groups: Vec<Tree>,
    /// What each device would bring to a group, by its address.
    members: HashMap<String, Vec<Feature>>,
}

/// One thing that a device exposes.
#[derive(Clone)]
struct Feature {
    json: Tree,
    kind: Option<Kind>,
    /// The endpoint, such as `l1` or `left`, of a device that has several alike.
    channel: Option<String>,
}

impl Bridge {
    pub fn new(base: &str) -> Self {
        Self { base: base.to_owned(), groups: Vec::new(), members: HashMap::new() }
    }

    /// The lists that a message changes, each with its path. A list that is removed is null.
    pub fn read(&mut self, path: &str, json: &Tree) -> Result<Vec<(String, Listing)>, Error> {
        if path == INFO {
            return match json.pointer("/config/advanced/output").is_some_and(|it| it == "attribute")
            {
                true => Err(Error::new("no state can be read until `advanced.output` has JSON")),
                false => Ok(Vec::new()),
            };
        }
        let list = match json {
            Tree::Array(list) => list.as_slice(),
            Tree::Null => &[],
            _ => return Err(Error::new("expected a list")),
        };
        let mut listings = Vec::new();
        if path == GROUPS {
            self.groups = list.to_vec();
        } else {
            self.members.clear();
            let devices = list.iter().flat_map(|entry| self.device_and_channels(entry));
            listings.push((DEVICES.into(), devices.collect()));
        }
        listings
            .push((GROUPS.into(), self.groups.iter().filter_map(|it| self.group(it)).collect()));
        Ok(listings)
    }

    fn device_and_channels(&mut self, entry: &Tree) -> Listing {
        let text = |pointer| entry.pointer(pointer).and_then(Tree::as_str);
        let Some((id, name)) = text("/ieee_address").zip(text("/friendly_name")) else {
            return vec![Err(Skipped::new(entry.to_string(), "it has no address or no name"))];
        };
        let skip = |why: &str| vec![Err(Skipped::new(name, why))];
        let exposes = match entry["definition"]["exposes"].as_array() {
            _ if entry["type"] == "Coordinator" || name == "Coordinator" => return Vec::new(),
            _ if entry["disabled"] == true => return skip("it is disabled in Zigbee2MQTT"),
            None => {
                return skip("Zigbee2MQTT has no definition of it; it may need to be paired again");
            }
            Some(exposes) => exposes,
        };
        let description = text("/definition/description").unwrap_or_default();
        let features = features(exposes, description);
        let is_grouped =
            |it: &&Feature| it.kind.is_some() && GROUP_FEATURES.contains(&it.short_key());
        self.members.insert(id.to_owned(), features.iter().filter(is_grouped).cloned().collect());

        let (topic, blank) = match self.blank(name) {
            Ok(both) => both,
            Err(skipped) => return vec![Err(skipped)],
        };
        let device = |channel: Option<&str>, properties: Vec<Property>| {
            let suffix = channel.map(|channel| format!("/{channel}")).unwrap_or_default();
            let (id, label) = (format!("{id}{suffix}"), format!("{name}{suffix}"));
            Ok(Device {
                attributes: attributes([
                    ("name", Some(&label)),
                    ("uid", Some(&id)),
                    ("device", Some(name)),
                    ("channel", channel),
                    ("vendor", text("/definition/vendor")),
                    ("model", text("/definition/model")),
                    ("description", text("/description")),
                    ("power_source", text("/power_source")),
                ]),
                kind: device_kind(&properties, description),
                sleeps: entry["power_source"] == "Battery" || entry["type"] == "EndDevice",
                id,
                label,
                properties,
                ..blank.clone()
            })
        };
        let mut whole: Vec<_> =
            features.iter().filter_map(|it| it.property(&topic, it.key())).collect();
        name_the_siren(&mut whole);
        let channels: BTreeSet<_> =
            features.iter().filter_map(|it| it.channel.as_deref()).collect();
        let channels = channels.into_iter().map(|channel| {
            let own = features.iter().filter(|it| it.channel.as_deref() == Some(channel));
            let own = own.filter_map(|feature| {
                let names = vec![feature.short_key().to_owned()];
                Some(Property { names, ..feature.property(&topic, feature.key())? })
            });
            // These cannot be set through a channel, or a rule would set them once for each.
            let shared = features.iter().filter(|it| it.channel.is_none() && it.kind.is_none());
            let shared = shared.filter_map(|feature| feature.property(&topic, feature.key()));
            let shared = shared.map(|it| Property { command: None, is_shared: true, ..it });
            device(Some(channel), own.chain(shared).collect())
        });
        std::iter::once(device(None, whole)).chain(channels).collect()
    }

    /// Nothing for a group with no member that can be commanded.
    fn group(&self, entry: &Tree) -> Option<Result<Device, Skipped>> {
        let (number, name) = (entry["id"].as_u64()?, entry["friendly_name"].as_str()?);
        let addresses =
            entry["members"].as_array()?.iter().filter_map(|it| it["ieee_address"].as_str());
        let mut features: Vec<_> =
            addresses.filter_map(|it| self.members.get(it)).flatten().collect();
        // A command to a group reaches every member, so it is of the kind that needs the most care.
        features.sort_by_key(|feature| Reverse(feature.kind));
        let kind = features.first()?.kind?;
        Some(self.blank(name).map(|(topic, blank)| {
            let properties = GROUP_FEATURES.iter().filter_map(|&key| {
                let feature = features.iter().find(|it| it.short_key() == key)?;
                Some(Property { kind: None, request: None, ..feature.property(&topic, key)? })
            });
            let id = format!("{}/group/{number}", self.base);
            Device {
                attributes: attributes([
                    ("name", Some(name)),
                    ("uid", Some(&id)),
                    ("group", Some(&number.to_string())),
                    ("description", entry["description"].as_str()),
                ]),
                id,
                label: name.to_owned(),
                kind,
                is_group: true,
                properties: properties.collect(),
                ..blank
            }
        }))
    }

    /// The topic of the device or group of this name, and what follows from that alone.
    fn blank(&self, name: &str) -> Result<(Filter, Device), Skipped> {
        let filter = |path: &str| {
            Filter::exactly(&format!("{}/{path}", self.base)).map_err(|why| Skipped::new(name, why))
        };
        let bridge = filter("bridge/state")?;
        let signals = vec![
            Signal::usual(bridge.clone(), false),
            // Zigbee2MQTT reports this only if it is told to.
            Signal::usual(filter(&format!("{name}/availability"))?, true),
        ];
        let availability = Availability::new(signals, Mode::All);
        Ok((filter(name)?, Device { availability, bridge: Some(bridge), ..Device::default() }))
    }
}

fn features(exposes: &[Tree], description: &str) -> Vec<Feature> {
    let (switch, mut all) = (switch_kind(exposes, description), Vec::new());
    for expose in exposes {
        // A light's or a switch's properties are its features. Those of a composite are its parts.
        let features = match expose["features"].as_array() {
            Some(features) if expose["property"].is_null() => features.as_slice(),
            _ => std::slice::from_ref(expose),
        };
        all.extend(features.iter().map(|json| {
            let channel =
                [json, expose].map(|it| &it["endpoint"]).into_iter().find(|it| !it.is_null());
            Feature {
                json: json.clone(),
                kind: kind(expose, json, switch),
                channel: channel.map(bare),
            }
        }));
    }
    all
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
        // Many a valve or door has its on and off under a name of its maker's.
        ("binary", name) if is_settable && switch.guards_actions() => {
            let stem = name.trim_end_matches(|c: char| c == '_' || c.is_ascii_digit());
            ["trigger", "valve", "switch"].contains(&stem).then_some(switch)
        }
        _ => None,
    }
}

fn device_kind(properties: &[Property], description: &str) -> Kind {
    let has_button = properties.iter().any(|property| property.is_momentary);
    let usual = if has_button { Kind::Button } else { Kind::Sensor };
    // A smoke alarm has a siren, but is a sensor.
    let is_siren = Kind::described_as(description) == Some(Kind::Siren);
    let parts = properties.iter().filter_map(|property| property.kind);
    parts.filter(|&kind| kind != Kind::Siren || is_siren).max().unwrap_or(usual)
}

/// Makers call a siren's on and off `warning` or `alarm`. It is also `state`, if nothing else is.
fn name_the_siren(properties: &mut [Property]) {
    if !properties.iter().any(|property| property.is_called("state"))
        && let Some(siren) =
            properties.iter_mut().find(|it| it.kind == Some(Kind::Siren) && it.is_binary)
    {
        siren.names.push("state".into());
    }
}

impl Feature {
    /// Its key in messages, such as `state_l1`.
    fn key(&self) -> &str {
        self.json["property"].as_str().unwrap_or_default()
    }

    /// Its key without its channel.
    fn short_key(&self) -> &str {
        let stem =
            self.channel.as_ref().and_then(|it| self.key().strip_suffix(it)?.strip_suffix('_'));
        stem.unwrap_or(self.key())
    }

    fn property(&self, topic: &Filter, key: &str) -> Option<Property> {
        let access = self.json["access"].as_u64().filter(|_| !key.is_empty())?;
        let words = self.words();
        let is_binary =
            self.json["type"] == "binary" || words.iter().any(|it| it.flag == Some(false));
        let form = Form::Known(words);
        let source = Source::Member(key.to_owned());
        let report = Report { topic: topic.clone(), source, form: form.clone() };
        let target = Target::Member(key.to_owned());
        let command = Command { topic: format!("{topic}/set"), target, form };
        let request = (format!("{topic}/get"), json!({ key: "" }).to_string());
        // Zigbee2MQTT does not cache these.
        let is_detail = key.starts_with("action_") && access & SETTABLE == 0;
        Some(Property {
            names: vec![key.to_owned()],
            kind: self.kind,
            report: (access & PUBLISHED != 0).then_some(report),
            command: (access & SETTABLE != 0).then_some(command),
            request: (access & GETTABLE != 0).then_some(request),
            is_binary,
            is_momentary: key == "action" || is_detail,
            ..Property::default()
        })
    }

    /// The values that stand for true and false, or for a press.
    fn words(&self) -> Vec<Word> {
        let json = &self.json;
        let values = |json: &Tree| json["values"].as_array().cloned().unwrap_or_default();
        match (json["type"].as_str().unwrap_or_default(), self.kind, &values(json)[..]) {
            // A boolean stays as it is sent, although `contact` calls false "on".
            ("binary", ..) if json["value_on"].is_boolean() => Vec::new(),
            ("binary", ..) => Word::pair(json["value_on"].clone(), json["value_off"].clone()),
            ("enum", _, [only]) => vec![Word::flag(only.clone(), true)],
            ("enum", Some(Kind::Cover), all) if all.contains(&"OPEN".into()) => {
                [Word::pair("OPEN".into(), "CLOSE".into()), vec![Word::plain("STOP".into())]]
                    .concat()
            }
            ("composite", ..) if json["name"] == "warning" => {
                let mut parts = json["features"].as_array().into_iter().flatten();
                let modes = parts.find(|it| it["name"] == "mode").map(values).unwrap_or_default();
                let usual = modes.iter().find(|mode| *mode == "emergency");
                let mode = usual.or(modes.iter().find(|mode| *mode != "stop"));
                let words =
                    mode.map(|it| Word::pair(json!({ "mode": it }), json!({ "mode": "stop" })));
                words.unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }
}
