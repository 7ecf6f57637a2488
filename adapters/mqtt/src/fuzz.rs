//! What the targets in `fuzz/` do with their input. A panic is a finding.

use transom_sdk::{Column, Options, Schema, Setting, Type, Zone};

use crate::discovery::{home_assistant, zigbee2mqtt};
use crate::sparkplug::Sparkplug;
use crate::topic::Filter;

/// Two filters and a topic, a line each. Filters that are merged miss nothing that either matched.
pub fn mqtt_topics(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let [a, b, topic] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let (Ok(a), Ok(b)) = (a.parse::<Filter>(), b.parse::<Filter>()) else { return };
    if let Some(merged) = a.merge(&b) {
        assert!(merged.matches(topic) || !a.matches(topic) && !b.matches(topic), "{merged}");
    }
}

/// A description of devices on one line, and then a message from them.
pub fn mqtt_discovery(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (description, message) = text.split_once('\n').unwrap_or((&text, "ON"));
    let Ok(description) = description.parse() else { return };
    let paths = ["sensor/a/config", "light/a/b/config", "cover/a/config", "device/a/config"];
    let entities = paths.map(|path| home_assistant::devices(path, &description, &Zone::UTC));
    let listed = zigbee2mqtt::Bridge::new("z").read("bridge/devices", &description);
    let listed = listed.into_iter().flatten().map(|(_, devices)| devices);
    let devices = entities.into_iter().flatten().chain(listed).flatten().flatten();
    for device in devices.filter(|device| device.check().is_ok()) {
        for report in device.properties.iter().filter_map(|property| property.report.as_ref()) {
            if let Ok(Some(said)) = report.read(message, message) {
                _ = [Type::Boolean, Type::Float].map(|ty| report.typed(&said, ty, &Zone::UTC));
            }
        }
    }
}

/// A payload, which is taken as each kind of message in turn.
pub fn mqtt_sparkplug(data: &[u8]) {
    let columns = vec![Column::new("metric", Type::Text), Column::new("value", Type::Float)];
    let topic = ("topic".into(), Setting::Plain("spBv1.0/#".into()));
    let mut options = Options::new(vec![topic], Zone::UTC);
    let Ok(source) = Sparkplug::new(&Schema::new("t", columns, true), &mut options) else { return };
    for end in ["DDATA/n/d", "NBIRTH/n", "DBIRTH/n/d", "NDATA/n", "DDEATH/n/d", "NDEATH/n"] {
        source.decode(&format!("spBv1.0/g/{end}"), data.to_vec().into());
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn mqtt_topics() {
        mutate("../../fuzz/seeds/mqtt_topics", 2000, super::mqtt_topics);
    }

    #[test]
    fn mqtt_sparkplug() {
        mutate("../../fuzz/seeds/mqtt_sparkplug", 2000, super::mqtt_sparkplug);
    }

    #[test]
    fn mqtt_discovery() {
        mutate("../../fuzz/seeds/mqtt_discovery", 2000, super::mqtt_discovery);
    }
}
