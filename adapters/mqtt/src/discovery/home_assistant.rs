//! The configs that devices publish for Home Assistant. Each entity is a device of one property.

use std::time::Duration;

use serde_json::Value as Tree;
use transom_sdk::Error;

use super::device::{Command, Device, Origin, Place, Property, Report, attributes, bare};
use super::kind::Kind;
use super::skipped::Skipped;
use crate::availability::{Availability, Mode, Signal};
use crate::jinja::Jinja;

/// The keys that are read and have a short form.
const ABBREVIATIONS: &[(&str, &str)] = &[
    ("availability", "avty"),
    ("availability_mode", "avty_mode"),
    ("availability_template", "avty_tpl"),
    ("availability_topic", "avty_t"),
    ("command_template", "cmd_tpl"),
    ("command_topic", "cmd_t"),
    ("components", "cmps"),
    ("device", "dev"),
    ("device_class", "dev_cla"),
    ("entity_category", "ent_cat"),
    ("expire_after", "exp_aft"),
    ("identifiers", "ids"),
    ("manufacturer", "mf"),
    ("model", "mdl"),
    ("off_delay", "off_dly"),
    ("payload_available", "pl_avail"),
    ("payload_not_available", "pl_not_avail"),
    ("payload_off", "pl_off"),
    ("payload_on", "pl_on"),
    ("payload_press", "pl_prs"),
    ("platform", "p"),
    ("state_off", "stat_off"),
    ("state_on", "stat_on"),
    ("state_topic", "stat_t"),
    ("state_value_template", "stat_val_tpl"),
    ("suggested_area", "sa"),
    ("topic", "t"),
    ("unique_id", "uniq_id"),
    ("unit_of_measurement", "unit_of_meas"),
    ("value_template", "val_tpl"),
];

/// The entities of the config on `path`, which is `COMPONENT/[NODE/]OBJECT/config`.
pub fn devices(path: &str, config: &Tree) -> Result<Vec<Result<Device, Skipped>>, Error> {
    let (component, id) = path.trim_end_matches("/config").split_once('/').unwrap_or_default();
    let root = Config { own: config, shared: None };
    if !config.is_object() {
        return Err(Error::new("expected a JSON object"));
    } else if component != "device" {
        return Ok(entity(component, id, root).into_iter().map(Ok).collect());
    }
    let components = root.get("components").and_then(Tree::as_object).into_iter().flatten();
    // One that is left with only its platform is being removed.
    let kept = components.filter(|(_, own)| own.as_object().is_some_and(|keys| keys.len() > 1));
    let entities = kept.filter_map(|(key, own)| {
        let config = Config { own, shared: Some(config) };
        entity(config.text("platform")?, &format!("{id}/{key}"), config)
    });
    Ok(entities.map(Ok).collect())
}

fn entity(component: &str, id: &str, config: Config) -> Option<Device> {
    let object = id.rsplit('/').next()?;
    let device = Config { own: config.get("device").unwrap_or(&Tree::Null), shared: None };
    let class = config.text("device_class");
    let names = ["state", component, object].into_iter().chain(class).map(str::to_owned).collect();
    let path = format!("{component}/{id}");
    let uid = config.text("unique_id").unwrap_or(&path).to_owned();
    let hardware = device.get("identifiers").map(bare);
    let hardware = hardware.or(config.topic("command_topic")).or(config.topic("state_topic"));
    Some(Device {
        label: uid.clone(),
        origin: hardware.filter(|_| uid != path).map(|hardware| Origin { path, hardware }),
        kind: kind(component, object, config, device),
        attributes: attributes([
            ("name", config.text("name").or(device.text("name")).or(Some(object))),
            ("uid", Some(&uid)),
            ("component", Some(component)),
            ("device_class", class),
            ("unit", config.text("unit_of_measurement")),
            ("device", device.text("name")),
            ("area", device.text("suggested_area")),
            ("vendor", device.text("manufacturer")),
            ("model", device.text("model")),
        ]),
        id: uid,
        availability: availability(config)?,
        properties: vec![Property { names, ..property(component, config)? }],
        confirms_repeats: false,
        expiry: config.seconds("expire_after"),
        off_delay: config.seconds("off_delay"),
    })
}

fn kind(component: &str, object: &str, config: Config, device: Config) -> Kind {
    match component {
        "switch" if config.get("entity_category").is_some() => Kind::Setting,
        "switch" => {
            let name = config.text("name").unwrap_or(object);
            let described = [Some(name), device.text("model")].into_iter().flatten();
            let worded = config.text("payload_on").and_then(Kind::commanded_by);
            let kind = worded.into_iter().chain(described.filter_map(Kind::described_as)).max();
            kind.unwrap_or(Kind::Switch)
        }
        "number" | "select" | "text" => Kind::Control,
        "event" => Kind::Button,
        _ => component.parse().unwrap_or_default(),
    }
}

/// None for a component whose state is more than one value.
fn property(component: &str, config: Config) -> Option<Property> {
    let is_binary = matches!(component, "binary_sensor" | "switch" | "light" | "fan");
    let member = match (component, config.text("schema")) {
        ("light", Some("json")) => Some("state"),
        ("light", Some("template")) => return None,
        ("event", _) if config.get("value_template").is_none() => Some("event_type"),
        ("sensor" | "number" | "select" | "text" | "button", _) => None,
        _ if is_binary => None,
        _ => return None,
    };
    let place = |template: Option<Jinja>| match (member, template) {
        (Some(key), _) => Place::Member(key.to_owned()),
        (None, template) => template.map_or(Place::Whole, Place::Template),
    };
    let word = |key, usual: Tree| config.get(key).cloned().unwrap_or(usual);
    let on = match component {
        "button" => word("payload_press", "PRESS".into()),
        _ => word("payload_on", "ON".into()),
    };
    let off = word("payload_off", "OFF".into());
    let report = config.topic("state_topic").map(|topic| Report {
        topic,
        place: place(config.template("state_value_template").or(config.template("value_template"))),
        words: is_binary.then(|| [word("state_on", on.clone()), word("state_off", off.clone())]),
    });
    let command = config.topic("command_topic").map(|topic| Command {
        topic,
        place: place(config.template("command_template")),
        words: (is_binary || component == "button").then_some([on, off]),
    });
    Some(Property {
        report: report.filter(|_| component != "button"),
        command: command.filter(|_| !matches!(component, "sensor" | "binary_sensor" | "event")),
        is_binary,
        is_momentary: matches!(component, "event" | "button"),
        ..Property::default()
    })
}

fn availability(config: Config) -> Option<Availability> {
    let signal = |entry: Config, topic, template| {
        let word = |key, usual: &str| entry.get(key).map_or(usual.to_owned(), bare);
        let words = [word("payload_available", "online"), word("payload_not_available", "offline")];
        let filter = config.expand(entry.text(topic)?).parse().ok()?;
        Some(Signal::worded(filter, entry.template(template), words))
    };
    let signals = match config.get("availability") {
        Some(list) => {
            let entries = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
            let signal = |own| signal(Config { own, shared: None }, "topic", "value_template");
            entries.iter().map(signal).collect::<Option<_>>()?
        }
        None => Vec::from_iter(signal(config, "availability_topic", "availability_template")),
    };
    let mode = match config.text("availability_mode") {
        Some("all") => Mode::All,
        Some("any") => Mode::Any,
        _ => Mode::Latest,
    };
    Some(Availability::new(signals, mode))
}

#[derive(Clone, Copy)]
struct Config<'a> {
    own: &'a Tree,
    /// What all the components of a device have in common.
    shared: Option<&'a Tree>,
}

impl<'a> Config<'a> {
    fn get(self, key: &str) -> Option<&'a Tree> {
        let short = ABBREVIATIONS.iter().find(|(long, _)| *long == key).map(|(_, short)| *short);
        let find = |object: &'a Tree| object.get(key).or_else(|| object.get(short?));
        find(self.own).or_else(|| find(self.shared?)).filter(|value| !value.is_null())
    }

    fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    fn template(self, key: &str) -> Option<Jinja> {
        self.text(key).map(|text| Jinja(text.to_owned()))
    }

    fn seconds(self, key: &str) -> Option<Duration> {
        let seconds = bare(self.get(key)?).parse::<u32>().ok().filter(|&seconds| seconds > 0);
        seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }

    fn topic(self, key: &str) -> Option<String> {
        self.text(key).map(|topic| self.expand(topic))
    }

    /// A `~` at either end of a topic stands for the value of the key `~`.
    fn expand(self, topic: &str) -> String {
        match (self.text("~"), topic.strip_prefix('~'), topic.strip_suffix('~')) {
            (Some(base), Some(rest), _) => format!("{base}{rest}"),
            (Some(base), _, Some(start)) => format!("{start}{base}"),
            _ => topic.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use transom_sdk::Value;

    use super::super::device::messages;
    use super::*;

    #[test]
    fn each_kind_of_entity_is_commanded_in_its_own_form() {
        let cases: [(_, _, Value, _); 5] = [
            ("switch", json!({ "pl_off": 0 }), false.into(), "0"),
            ("light", json!({ "schema": "json" }), true.into(), r#"{"state":"ON"}"#),
            ("button", json!({}), true.into(), "PRESS"),
            ("number", json!({ "cmd_tpl": r#"{"t":{{ value }}}"# }), 21.0.into(), r#"{"t":21}"#),
            ("text", json!({ "cmd_tpl": "{{ value | tojson }}" }), "\"".into(), r#""\"""#),
        ];
        for (component, mut config, value, expected) in cases {
            (config["~"], config["cmd_t"]) = ("lobby".into(), "set/~".into());
            let found = devices(&format!("{component}/x/config"), &config).unwrap();
            let command = found[0].as_ref().unwrap().properties[0].command.as_ref().unwrap();
            let sent = messages(&[(command, &value)]).unwrap();
            assert_eq!(sent, [("set/lobby".to_owned(), expected.to_owned())]);
        }
    }

    #[test]
    fn a_config_of_any_shape_gives_at_most_one_entity() {
        let values = json!([null, true, -1, 1e30, "", "~", "a/#/b", "{{", "é~", [], [7], [{}], {}]);
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut config = json!({ "stat_t": "s", "~": "b" });
            for _ in 0..5 {
                let value = rng.choice(values.as_array().unwrap()).unwrap().clone();
                config[rng.choice(ABBREVIATIONS).unwrap().1] = value;
            }
            let component = rng.choice(["switch", "event", "device"]).unwrap();
            let found = devices(&format!("{component}/x/config"), &config).unwrap();
            assert!(found.len() <= 1, "{config}");
            found.iter().flatten().for_each(|device| drop(device.filters()));
        }
    }
}
