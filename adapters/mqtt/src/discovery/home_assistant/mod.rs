//! The configs that devices publish for Home Assistant. Each entity is a device here.

mod components;
mod config;

use serde_json::Value as Tree;
use transom_sdk::{Error, Zone};

use self::config::Config;
use super::device::{Confirmation, Device, Listing, Origin, attributes};
use super::kind::Kind;
use super::payload::bare;
use super::skipped::Skipped;
use crate::availability::{Availability, Mode, Signal};

/// All that Home Assistant has, the most numerous last.
const COMPONENTS: &str = "lock siren valve cover climate light switch fan humidifier water_heater \
    alarm_control_panel camera image infrared lawn_mower vacuum notify device_tracker date datetime \
    time scene tag event device_automation text update button select device binary_sensor number sensor";

/// The filters for configs, under the discovery prefix.
///
/// Mosquitto drops what it retains for a subscription once 1,000 messages wait for the client. With
/// a subscription for each component, fewer wait at once, and sensors cannot crowd out the rest.
pub fn paths() -> impl Iterator<Item = String> {
    let components = COMPONENTS.split_whitespace();
    components.flat_map(|it| [format!("{it}/+/config"), format!("{it}/+/+/config")])
}

/// The entities of the config on `path`, which is `COMPONENT/[NODE/]OBJECT/config`.
pub fn devices(path: &str, json: &Tree, zone: &Zone) -> Result<Listing, Error> {
    let (component, id) = path.trim_end_matches("/config").split_once('/').unwrap_or_default();
    let root = Config::new(json, zone);
    if json.is_null() || root.is_set("migrate_discovery") {
        return Ok(Vec::new());
    } else if !json.is_object() {
        return Err(Error::new("expected a JSON object"));
    } else if component != "device" {
        return Ok(vec![entity(component, id, &root)]);
    }
    let children = root.list("child_devices").iter().map(|it| root.part(it).get("components"));
    let maps = children.chain([root.get("components")]).filter_map(|it| it?.as_object());
    // One that is left with only its platform is being removed.
    let kept = maps.flatten().filter(|(_, own)| own.as_object().is_some_and(|keys| keys.len() > 1));
    let entities = kept.map(|(key, own)| {
        let config = root.component(own);
        entity(config.text("platform").unwrap_or_default(), &format!("{id}/{key}"), &config)
    });
    Ok(entities.collect())
}

fn entity(component: &str, id: &str, config: &Config) -> Result<Device, Skipped> {
    let (path, object) = (format!("{component}/{id}"), id.rsplit('/').next().unwrap_or(id));
    let uid = config.text("unique_id").unwrap_or(&path).to_owned();
    let skip = |why| Skipped::new(&uid, why);
    let device = config.part(config.get("device").unwrap_or(&Tree::Null));
    let class = config.text("device_class");
    let mut properties = components::properties(component, config).map_err(skip)?;
    if let Some(main) = properties.iter_mut().find(|it| matches!(it.name(), "state" | "trigger")) {
        main.names.extend([component, object].into_iter().chain(class).map(str::to_owned));
        main.is_momentary |= component == "sensor" && matches!(object, "action" | "click");
    }
    let topic = ["command_topic", "state_topic"].into_iter().find_map(|key| config.topic(key));
    let hardware = device.list("identifiers").first().map(bare).or(topic);
    Ok(Device {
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
            ("type", config.text("type")),
            ("subtype", config.text("subtype")),
        ]),
        kind: match component {
            "switch" => switch_kind(object, config, &device),
            "number" | "select" | "text" | "date" | "datetime" | "time" => Kind::Control,
            "scene" => Kind::Button,
            "humidifier" | "water_heater" => Kind::Climate,
            _ if properties.iter().any(|it| it.is_momentary) => Kind::Button,
            _ => component.parse().unwrap_or_default(),
        },
        origin: (uid != path)
            .then(|| Origin { hardware: hardware.unwrap_or(path.clone()), path: path.clone() }),
        availability: availability(config).map_err(skip)?,
        properties,
        confirmation: match config.is_set("optimistic") {
            true => Confirmation::None,
            false => Confirmation::Changes,
        },
        expiry: config.seconds("expire_after"),
        off_delay: config.seconds("off_delay"),
        label: uid.clone(),
        id: uid,
        ..Device::default()
    })
}

/// What a switch really works.
fn switch_kind(object: &str, config: &Config, device: &Config) -> Kind {
    let origin = config.part(config.get("origin").unwrap_or(&Tree::Null));
    let topic = config.topic("command_topic").unwrap_or_default();
    // Zigbee2MQTT makes a switch of each flag of a device, and sets it on a topic of its own.
    let flag = topic
        .rsplit_once("/set/")
        .map(|(_, flag)| flag)
        .filter(|flag| origin.text("name") == Some("Zigbee2MQTT") && !flag.starts_with("state"));
    let name = config.text("name").unwrap_or(object).to_lowercase();
    let is_lamp = ["light", "lights", "lamp"].iter().any(|word| name.ends_with(word));
    let clues = [
        config.text("payload_on").and_then(Kind::commanded_by),
        // Whoever names a relay "Heater" means it to be switched.
        Kind::described_as(&name).filter(|&kind| !is_lamp && kind != Kind::Climate),
        device.text("model").and_then(Kind::described_as),
        flag.map(|flag| if flag == "alarm" { Kind::Siren } else { Kind::Setting }),
    ];
    match config.get("entity_category") {
        Some(_) => Kind::Setting,
        None => clues.into_iter().flatten().max().unwrap_or(Kind::Switch),
    }
}

fn availability(config: &Config) -> Result<Availability, Error> {
    let signal = |entry: &Config, topic, template| {
        let words = [("payload_available", "online"), ("payload_not_available", "offline")];
        let words = words.map(|(key, usual)| bare(&entry.word(key, usual)));
        let filter = config.expand(entry.text(topic)?).parse();
        Some(filter.map(|filter| Signal::worded(filter, entry.template(template), words)))
    };
    let listed = config.list("availability").iter();
    let listed = listed.filter_map(|entry| signal(&config.part(entry), "topic", "value_template"));
    let signals = listed.chain(signal(config, "availability_topic", "availability_template"));
    let mode = match config.text("availability_mode") {
        Some("all") => Mode::All,
        Some("any") => Mode::Any,
        _ => Mode::Latest,
    };
    Ok(Availability::new(signals.collect::<Result<_, _>>()?, mode))
}

#[cfg(test)]
mod tests;
