use serde_json::{Value as Tree, json};
use transom_sdk::{Error, Type, Value, Zone};

use super::super::device::Device;
use super::devices;

fn entity(component: &str, config: &Tree) -> Device {
    devices(&format!("{component}/x/config"), config, &Zone::UTC).unwrap().remove(0).unwrap()
}

/// The messages that make these settings, each as its topic and its payload.
fn sent(device: &Device, settings: &[(&str, Value)]) -> Result<Vec<String>, Error> {
    let settings = settings.iter().map(|(name, it)| (device.property(name).unwrap().0, it.clone()));
    let messages = device.messages(&device.complete(settings.collect()))?;
    Ok(messages.iter().map(|(topic, payload)| format!("{topic} {payload}")).collect())
}

fn read(device: &Device, name: &str, ty: Type, payload: &str) -> Option<Value> {
    let report = device.property(name).unwrap().1.report.as_ref().unwrap();
    report
        .read(payload, "unknown")
        .unwrap()
        .map(|said| report.typed(&said, ty, &Zone::UTC).unwrap())
}

#[test]
fn each_kind_of_entity_is_commanded_in_its_own_form() {
    let siren = json!({ "cmd_tpl": "{{ tone | default('a') }}", "cmd_off_tpl": "hush" });
    let cases: [(_, _, _, Value, _); 17] = [
        ("switch", json!({ "pl_off": 0 }), "state", false.into(), "0"),
        ("light", json!({ "schema": "json" }), "state", true.into(), r#"{"state":"ON"}"#),
        ("button", json!({}), "state", true.into(), "PRESS"),
        ("number", json!({ "cmd_tpl": "t={{ value }}" }), "state", 21.0.into(), "t=21"),
        ("text", json!({ "cmd_tpl": "{{ value | tojson }}" }), "state", "\"".into(), r#""\"""#),
        ("lock", json!({ "pl_unlk": "U" }), "state", false.into(), "U"),
        ("lock", json!({ "pl_lock": "L" }), "state", "lock".into(), "L"),
        ("cover", json!({ "pl_cls": "down" }), "state", false.into(), "down"),
        ("cover", json!({}), "state", "stop".into(), "STOP"),
        ("valve", json!({}), "state", true.into(), "OPEN"),
        ("valve", json!({ "pos": true, "pos_open": 255 }), "position", 20.into(), "51"),
        ("valve", json!({ "pos": true, "pos_open": 255 }), "state", true.into(), "255"),
        ("siren", json!({}), "state", false.into(), r#"{"state":"OFF"}"#),
        ("siren", json!({}), "duration", 5.into(), r#"{"duration":5,"state":"ON"}"#),
        ("siren", siren.clone(), "tone", "b".into(), "b"),
        ("siren", siren, "state", false.into(), "hush"),
        ("climate", json!({ "temp_cmd_t": "set/~" }), "target_temperature", 20.5.into(), "20.5"),
    ];
    for (component, mut config, property, value, expected) in cases {
        (config["~"], config["cmd_t"]) = ("lobby".into(), "set/~".into());
        let messages = sent(&entity(component, &config), &[(property, value)]);
        assert_eq!(messages.unwrap(), [format!("set/lobby {expected}")], "{component} {config}");
    }
}

#[test]
fn a_light_of_each_schema_is_dimmed() {
    let basic = json!({ "cmd_t": "c", "bri_cmd_t": "b", "bri_stat_t": "s", "bri_scl": 100 });
    let dimmer = json!({ "cmd_t": "c", "bri_cmd_t": "b", "on_cmd_type": "brightness" });
    let whole = json!({ "cmd_t": "c", "schema": "json", "sup_clrm": ["xy"], "bri_scl": 254 });
    let template = json!({ "cmd_t": "c", "schema": "template", "bri_tpl": "{{ value }}",
                           "cmd_on_tpl": "on,{{ brightness | d }}", "cmd_off_tpl": "off" });
    for (config, level, expected) in [
        (&basic, 128, &["b 50", "c ON"][..]),
        (&basic, 1, &["b 1", "c ON"]),
        (&basic, 0, &["c OFF"]),
        (&dimmer, 128, &["b 128"]),
        (&whole, 255, &[r#"c {"brightness":254,"state":"ON"}"#]),
        (&template, 9, &["c on,9"]),
        (&template, 0, &["c off"]),
    ] {
        let messages = sent(&entity("light", config), &[("brightness", level.into())]);
        assert_eq!(messages.unwrap(), expected, "{config}");
    }
    let light = entity("light", &basic);
    let off = sent(&light, &[("state", false.into()), ("brightness", 200.into())]);
    assert_eq!(off.unwrap(), ["c OFF"]);
    assert_eq!(read(&light, "brightness", Type::Integer, "100"), Some(255.into()));
}

#[test]
fn a_cover_s_position_is_a_percentage_whichever_way_it_counts() {
    let config = json!({ "pos_t": "p", "set_pos_t": "s", "pos_open": 0, "pos_clsd": 200,
                         "set_pos_tpl": "{{ value }} of {{ position_closed }} is {{ position }}" });
    let cover = entity("cover", &config);
    assert_eq!(sent(&cover, &[("position", 25.into())]).unwrap(), ["s 150 of 200 is 25"]);
    for (payload, expected) in [("150", 25), (r#"{"position":200}"#, 0), ("-3", 100)] {
        assert_eq!(read(&cover, "position", Type::Integer, payload), Some(expected.into()));
    }
}

#[test]
fn a_value_that_an_entity_does_not_take_is_refused() {
    let cases: [(_, _, Value, _); 4] = [
        ("number", json!({ "min": 5, "max": "30" }), 31.into(), "a number from 5 to 30"),
        ("select", json!({ "ops": ["eco", "off"] }), "max".into(), "only `eco`, `off`"),
        ("cover", json!({ "pl_cls": null }), false.into(), "only `open`, `stop`"),
        ("lock", json!({}), "ON".into(), "only `lock`, `unlock`"),
    ];
    for (component, mut config, value, expected) in cases {
        config["cmd_t"] = "c".into();
        let why = sent(&entity(component, &config), &[("state", value)]).unwrap_err();
        assert_eq!(why.to_string(), format!("`state`: it takes {expected}"));
    }
}

#[test]
fn each_kind_of_entity_is_read_in_its_own_form() {
    use Type::{Boolean, Float, Text};
    let radio = json!({ "val_tpl": "{{ value_json.code }}", "pl_on": "A1" });
    let cases: [(_, _, _, _, Option<Value>); 15] = [
        ("binary_sensor", radio.clone(), Boolean, r#"{"code":"A1"}"#, Some(true.into())),
        ("binary_sensor", radio, Boolean, r#"{"code":"1"}"#, None),
        ("sensor", json!({ "unit_of_meas": "W" }), Float, "unavailable", Some(Value::Null)),
        ("sensor", json!({ "unit_of_meas": "W" }), Float, "", None),
        ("sensor", json!({}), Float, "", Some(Value::Null)),
        ("sensor", json!({ "ops": ["a"] }), Text, "b", None),
        ("lock", json!({ "stat_locked": "L" }), Boolean, "L", Some(true.into())),
        ("lock", json!({}), Boolean, "JAMMED", Some(false.into())),
        ("lock", json!({ "stat_jam": "J" }), Text, "J", Some("jammed".into())),
        ("cover", json!({}), Boolean, "closing", Some(true.into())),
        ("cover", json!({}), Boolean, "stopped", Some(Value::Null)),
        ("valve", json!({}), Text, r#"{"state":"closed"}"#, Some("closed".into())),
        ("siren", json!({}), Boolean, r#"{"state":"ON","tone":"a"}"#, Some(true.into())),
        ("event", json!({ "evt_typ": ["a"] }), Text, r#"{"event_type":"a"}"#, Some("a".into())),
        ("event", json!({ "evt_typ": ["a"] }), Text, r#"{"event_type":"b"}"#, None),
    ];
    for (component, mut config, ty, payload, expected) in cases {
        config["stat_t"] = "s".into();
        let value = read(&entity(component, &config), "state", ty, payload);
        assert_eq!(value, expected, "{component} {payload}");
    }
}

#[test]
fn a_config_of_any_shape_gives_at_most_one_entity() {
    let keys = "avty avty_t avty_tpl bri_cmd_t bri_scl cdevs cmd_t cmd_tpl cmps dev exp_aft max min \
                o ops pl_on pos pos_open pos_t schema stat_t t uniq_id val_tpl ~";
    let keys: Vec<_> = keys.split_whitespace().collect();
    let values =
        json!([null, true, -1, 1e30, "", "~", "a/#/b", "{{", "é~", "json", [], [7], [{}], {}]);
    let (paths, mut rng) = (Vec::from_iter(super::paths()), fastrand::Rng::with_seed(3));
    for _ in 0..2000 {
        let mut config = json!({ "stat_t": "s", "cmd_t": "c", "~": "b" });
        for _ in 0..5 {
            config[*rng.choice(&keys).unwrap()] =
                rng.choice(values.as_array().unwrap()).unwrap().clone();
        }
        let found = devices(rng.choice(&paths).unwrap(), &config, &Zone::UTC).unwrap();
        assert!(found.len() <= 1, "{config}");
        for device in found.iter().flatten().filter(|device| device.check().is_ok()) {
            _ = device.messages(&device.complete(vec![(0, 50.into())]));
        }
    }
}
