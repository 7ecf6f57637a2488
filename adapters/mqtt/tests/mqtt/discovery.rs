//! Devices found by Zigbee2MQTT's list and by Home Assistant's configs.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use rumqttc::{Packet, Publish, QoS, SubAck, SubscribeReasonCode};
use serde_json::json;
use transom_devices::{Fault, Gadget, GadgetQuirk, Make};
use transom_sdk::Type::{Boolean, Float, Text};
use transom_sdk::testing::{Recorder, action, configure};
use transom_sdk::{Adapter, Error, Event, Found, Function, Interface, Registry, Service, Value};

use crate::puppet::Puppet;
use crate::rig::{Rig, Running, call, event, function, within};

type Finds = Arc<Mutex<HashMap<String, Found>>>;

struct Keeper(Arc<Recorder>, Finds);

#[transom_sdk::async_trait]
impl Registry for Keeper {
    async fn found(&self, device: Found) {
        self.1.lock().unwrap().insert(device.name.to_string(), device.clone());
        self.0.found(device).await;
    }

    async fn lost(&self, name: &str) {
        self.0.lost(name).await;
    }

    async fn report(&self, problem: Error) {
        self.0.report(problem).await;
    }
}

struct Search {
    running: Running,
    finds: Finds,
}

impl Search {
    fn start(rig: &Rig, functions: &[&Function], events: &[Event], given: &[(&str, &str)]) -> Self {
        let functions = functions.iter().copied().cloned().collect();
        let interface = Interface::new("i", functions, events.to_vec());
        let discovery = configure(given, |it| rig.mqtt.discovery(&interface, it)).unwrap();
        let (finds, host) = (Finds::default(), rig.host.clone());
        let keeper = |heard| Arc::new(Keeper(heard, finds.clone()));
        let running = Running::start(|heard| {
            let run = discovery.run(host, keeper(heard));
            async { run.await.unwrap() }
        });
        Self { running, finds }
    }

    async fn expect_in_any_order(&self, expected: &[impl ToString]) {
        let mut heard = BTreeSet::new();
        for _ in expected {
            heard.insert(self.running.heard.next().await);
        }
        assert_eq!(heard, expected.iter().map(ToString::to_string).collect());
    }

    async fn finds(&self, id: &str, topic: &str) -> Arc<dyn Service> {
        self.running.expect(&[&format!("found {id}/i at mqtt:{topic}")]).await;
        self.finds.lock().unwrap()[&format!("{id}/i")].service.clone()
    }
}

const ZIGBEE: &[(&str, &str)] = &[("browse", "zigbee2mqtt")];
const HOME_ASSISTANT: &[(&str, &str)] = &[("browse", "homeassistant")];

fn turn() -> Function {
    action("turn", &[("state", Boolean)], &[("done", Boolean)])
}

fn quirky(rig: &Rig, make: Make, quirks: &[GadgetQuirk]) -> Gadget {
    Gadget::with_quirks(make, "hall", &rig.url(), quirks).unwrap()
}

async fn ask(
    rig: &Rig,
    service: &Arc<dyn Service>,
    function: &Function,
    inputs: &[Value],
) -> Vec<Value> {
    within(service.call(&rig.host, &call(function, inputs))).await.unwrap().remove(0)
}

#[tokio::test]
async fn a_battery_report_that_repeats_old_motion_is_no_event() {
    let rig = Rig::new();
    let bridge = Gadget::start(Make::Zigbee2Mqtt, "hall", &rig.url()).unwrap();
    let search = Search::start(&rig, &[], &[event("moved", &[("occupancy", Boolean)])], ZIGBEE);
    let sensor = search.finds("0x00124b0000000001", "zigbee2mqtt/hall/pir").await;
    let attributes = search.finds.lock().unwrap()["0x00124b0000000001/i"].attributes.clone();
    assert!(attributes.contains(&("name".into(), "hall/pir".into())));
    let watch = rig.watch(&sensor);
    bridge.sense(true);
    bridge.report(20.0);
    bridge.sense(false);
    watch.expect(&["moved(true)", "moved(false)"]).await;

    for (word, line) in [("offline", "lost 0x"), (r#"{"state":"online"}"#, "found 0x")] {
        rig.publish("zigbee2mqtt/hall/pir/availability", word, true).await;
        assert!(search.running.heard.next().await.starts_with(line));
    }
    bridge.faults().set(Fault::Off);
    search.running.expect(&["lost 0x00124b0000000001/i"]).await;
}

#[tokio::test]
async fn a_zigbee_plug_is_asked_and_switched_and_leaves_with_the_list() {
    let rig = Rig::new();
    let bridge = Gadget::start(Make::Zigbee2Mqtt, "hall", &rig.url()).unwrap();
    let read = function("read", &[], &[("state", Boolean)]);
    let turn = action("turn", &[("on", Boolean)], &[("power", Float), ("done", Boolean)]);
    let search =
        Search::start(&rig, &[&read, &turn], &[], &[ZIGBEE[0], ("turn.on.property", "state")]);
    let plug = search.finds("0x00124b0000000002", "zigbee2mqtt/hall/plug").await;
    assert_eq!(ask(&rig, &plug, &read, &[]).await, [false.into()]);
    assert_eq!(ask(&rig, &plug, &turn, &[true.into()]).await, [40.5.into(), true.into()]);
    within(bridge.switched(true)).await;

    rig.publish("zigbee2mqtt/bridge/devices", "[{", true).await;
    assert!(
        search.running.heard.next().await.starts_with("! zigbee2mqtt/bridge/devices: not JSON")
    );
    rig.publish("zigbee2mqtt/bridge/devices", "[]", true).await;
    search.running.expect(&["lost 0x00124b0000000002/i"]).await;
}

#[tokio::test]
async fn esphome_s_entities_fit_by_class_and_its_retained_state_is_no_event() {
    let rig = Rig::new();
    let node = crate::service::power_up(&rig, Make::EspHome, "hall/status").await;
    let turn = turn();
    let relay = Search::start(&rig, &[&turn], &[], HOME_ASSISTANT);
    let switch = relay.finds("hall-relay", "hall/switch/relay/state").await;
    // The second changes nothing, and so is not answered.
    for _ in 0..2 {
        assert_eq!(ask(&rig, &switch, &turn, &[true.into()]).await, [true.into()]);
    }

    let fields = [("temperature", Float)];
    let air = Search::start(&rig, &[], &[event("measured", &fields)], HOME_ASSISTANT);
    let watch = rig.watch(&air.finds("hall-air", "hall/sensor/air/state").await);
    node.report(19.0);
    node.report(f64::NAN);
    watch.expect(&["measured(19)", "measured(NULL)"]).await;
    rig.publish("homeassistant/sensor/hall/air/config", "", true).await;
    air.running.expect(&["lost hall-air/i"]).await;
}

#[tokio::test]
async fn a_device_config_shares_its_topics_and_templates_pick_the_values() {
    let rig = Rig::new();
    let sensor = |id, template| {
        json!({ "p": "binary_sensor", "uniq_id": id, "dev_cla": "door", "val_tpl": template,
                "pl_on": false, "pl_off": true })
    };
    let config = json!({
        "~": "site/r12", "dev": { "sa": "Lobby" }, "stat_t": "~/state",
        "avty": [{ "t": "~/up", "val_tpl": "{{ value_json.up }}", "pl_avail": 1, "pl_not_avail": 0 }],
        "cmps": {
            "good": sensor("good", "{{ value_json.contact }}"),
            "nosy": sensor("nosy", "{{ is_state('a.b', 'on') }}"),
            "removed": { "p": "binary_sensor" },
            "other": { "p": "vacuum", "uniq_id": "other" },
        },
    });
    rig.publish("ha/device/r12/config", &config.to_string(), true).await;
    let given = [HOME_ASSISTANT[0], ("topic", "ha"), ("match", "area=Lobby")];
    let search = Search::start(&rig, &[], &[event("opened", &[("door", Boolean)])], &given);
    assert!(search.running.heard.next().await.ends_with("function `is_state` is not supported"));
    search.running.expect(&["! skipped `other`: the component `vacuum` is not supported"]).await;
    rig.publish("site/r12/up", r#"{"up":1}"#, true).await;
    let watch = rig.watch(&search.finds("good", "site/r12/state").await);
    for payload in [r#"{"contact":false}"#, r#"{"battery":9}"#, r#"{"contact":true}"#] {
        rig.publish("site/r12/state", payload, false).await;
    }
    watch.expect(&["opened(true)", "opened(false)"]).await;
}

#[tokio::test]
async fn a_sensor_goes_off_by_itself_and_a_button_repeats() {
    let rig = Rig::new();
    let config = json!({ "stat_t": "pir", "off_dly": 1 }).to_string();
    rig.publish("homeassistant/binary_sensor/pir/config", &config, true).await;
    rig.publish("homeassistant/event/bell/config", r#"{"stat_t":"bell"}"#, true).await;
    let sensors = Search::start(&rig, &[], &[event("moved", &[("pir", Boolean)])], HOME_ASSISTANT);
    let watch = rig.watch(&sensors.finds("binary_sensor/pir", "pir").await);
    rig.publish("pir", "ON", false).await;
    watch.expect(&["moved(true)", "moved(false)"]).await;

    let bells = Search::start(&rig, &[], &[event("rang", &[("event", Text)])], HOME_ASSISTANT);
    let watch = rig.watch(&bells.finds("event/bell", "bell").await);
    for _ in 0..2 {
        rig.publish("bell", r#"{"event_type":"press"}"#, false).await;
        watch.expect(&["rang(press)"]).await;
    }
}

#[tokio::test]
async fn a_lock_or_a_valve_is_a_relay_only_to_a_discovery_that_asks_for_its_kind() {
    let rig = Rig::new();
    let _bridge = quirky(&rig, Make::Zigbee2Mqtt, &[GadgetQuirk::LockAndValve]);
    let relays = Search::start(&rig, &[&turn()], &[], ZIGBEE);
    relays.running.expect(&[&unasked("hall/door", "lock"), &unasked("hall/valve", "valve")]).await;
    relays.finds("0x00124b0000000002", "zigbee2mqtt/hall/plug").await;

    let locks = Search::start(&rig, &[&turn()], &[], &[ZIGBEE[0], ("match", "kind=lock|siren")]);
    let door = locks.finds("0x00124b0000000003", "zigbee2mqtt/hall/door").await;
    let attributes = locks.finds.lock().unwrap()["0x00124b0000000003/i"].attributes.clone();
    assert!(attributes.contains(&("kind".into(), "lock".into())));
    assert_eq!(ask(&rig, &door, &turn(), &[true.into()]).await, [true.into()]);

    let charge = function("charge", &[], &[("battery", Float)]);
    let batteries = Search::start(&rig, &[&charge], &[], &[ZIGBEE[0], ("match", "model=L1")]);
    batteries.finds("0x00124b0000000003", "zigbee2mqtt/hall/door").await;
}

#[tokio::test]
async fn a_home_assistant_switch_that_is_something_else_is_no_relay() {
    let rig = Rig::new();
    for (object, mut config) in [
        ("lamp", json!({})),
        ("bolt", json!({ "pl_on": "LOCK", "pl_off": "UNLOCK" })),
        ("restart", json!({ "ent_cat": "config" })),
        ("horn", json!({ "name": "Yard siren" })),
        ("main", json!({ "dev": { "mdl": "Smart water valve" } })),
    ] {
        (config["cmd_t"], config["uniq_id"]) = (object.into(), object.into());
        rig.publish(&format!("homeassistant/switch/{object}/config"), &config.to_string(), true)
            .await;
    }
    let turn = turn();
    let relays = Search::start(&rig, &[&turn], &[], HOME_ASSISTANT);
    let expected = [
        unasked("bolt", "lock"),
        unasked("horn", "siren"),
        unasked("main", "valve"),
        unasked("restart", "setting"),
        "found lamp/i at mqtt:lamp".into(),
    ];
    relays.expect_in_any_order(&expected).await;
}

fn unasked(name: &str, kind: &str) -> String {
    let why = format!("joins only a discovery that asks for it, by match = 'kind={kind}'");
    format!("! skipped `{name}`: the kind `{kind}` {why}")
}

#[tokio::test]
async fn a_second_node_with_the_same_unique_id_is_a_service_of_its_own() {
    let rig = Rig::new();
    let node =
        |name| Gadget::with_quirks(Make::EspHome, name, &rig.url(), &[GadgetQuirk::SharedIds]);
    let search = Search::start(&rig, &[&turn()], &[], HOME_ASSISTANT);
    let lobby = node("lobby").unwrap();
    let relay = search.finds("ESPswitchrelay", "lobby/switch/relay/state").await;
    let _boiler = node("boiler").unwrap();
    assert!(search.running.heard.next().await.ends_with("so this one is `switch/boiler/relay/i`"));
    search.finds("switch/boiler/relay", "boiler/switch/relay/state").await;
    ask(&rig, &relay, &turn(), &[true.into()]).await;
    within(lobby.switched(true)).await;
}

#[tokio::test]
async fn each_channel_is_a_relay_and_so_is_a_group_that_is_asked_for() {
    let rig = Rig::new();
    let bridge = quirky(&rig, Make::Zigbee2Mqtt, &[GadgetQuirk::TwoGang, GadgetQuirk::Group]);
    let relays = Search::start(&rig, &[&turn()], &[], ZIGBEE);
    let expected = [
        "! skipped `hall/all`: a group joins only a discovery that asks for it, by match = 'group'",
        "found 0x00124b0000000002/l1/i at mqtt:zigbee2mqtt/hall/plug",
        "found 0x00124b0000000002/l2/i at mqtt:zigbee2mqtt/hall/plug",
    ];
    relays.expect_in_any_order(&expected).await;
    let first = relays.finds.lock().unwrap()["0x00124b0000000002/l1/i"].service.clone();
    ask(&rig, &first, &turn(), &[true.into()]).await;
    within(bridge.switched(true)).await;

    let groups = Search::start(&rig, &[&turn()], &[], &[ZIGBEE[0], ("match", "group")]);
    let all = groups.finds("zigbee2mqtt/group/1", "zigbee2mqtt/hall/all").await;
    ask(&rig, &all, &turn(), &[false.into()]).await;
    within(bridge.switched(false)).await;
}

#[tokio::test]
async fn a_sleeping_sensor_reads_null_until_it_reports() {
    let rig = Rig::new();
    let bridge = quirky(&rig, Make::Zigbee2Mqtt, &[GadgetQuirk::Sleepy]);
    let fields = [("temperature", Float)];
    let now = function("now", &[], &fields);
    let search = Search::start(&rig, &[&now], &[event("measured", &fields)], ZIGBEE);
    let sensor = search.finds("0x00124b0000000001", "zigbee2mqtt/hall/pir").await;
    for _ in 0..4 {
        assert_eq!(ask(&rig, &sensor, &now, &[]).await, [Value::Null]);
    }
    bridge.report(2.5);
    rig.watch(&sensor).expect(&["measured(2.5)"]).await;
    assert_eq!(ask(&rig, &sensor, &now, &[]).await, [2.5.into()]);
}

#[tokio::test]
async fn the_cached_state_of_a_bridge_that_starts_is_no_event() {
    let rig = Rig::new();
    let first = quirky(&rig, Make::Zigbee2Mqtt, &[]);
    let search = Search::start(&rig, &[], &[event("moved", &[("occupancy", Boolean)])], ZIGBEE);
    let watch = rig.watch(&search.finds("0x00124b0000000001", "zigbee2mqtt/hall/pir").await);
    drop(first);
    search.running.expect(&["lost 0x00124b0000000001/i"]).await;
    let second = quirky(&rig, Make::Zigbee2Mqtt, &[GadgetQuirk::CachedStart]);
    second.sense(false);
    watch.expect(&["moved(false)"]).await;
}

#[tokio::test]
async fn each_press_of_each_sort_of_button_is_one_event() {
    let rig = Rig::new();
    let node = quirky(&rig, Make::EspHome, &[GadgetQuirk::Buttons]);
    for (property, id, topic) in [
        ("bell", "hall-bell", "hall/sensor/bell/state"),
        ("knob", "hall-knob", "hall/event/knob/state"),
        ("trigger", "hall-press", "hall/sensor/bell/state"),
    ] {
        let search = Search::start(&rig, &[], &[event("e", &[(property, Text)])], HOME_ASSISTANT);
        let watch = rig.watch(&search.finds(id, topic).await);
        (0..3).for_each(|_| node.sense(true));
        watch.expect(&["e(single)"; 3]).await;
    }
}

#[tokio::test]
async fn templates_and_other_senders_on_its_topic_leave_a_sensor_true() {
    for quirk in [GadgetQuirk::SharedTopic, GadgetQuirk::Templates] {
        let rig = Rig::new();
        let node = quirky(&rig, Make::EspHome, &[quirk]);
        let search =
            Search::start(&rig, &[], &[event("e", &[("motion", Boolean)])], HOME_ASSISTANT);
        let watch = rig.watch(&search.finds("hall-pir", "hall/binary_sensor/pir/state").await);
        [true, true, false, true].into_iter().for_each(|has_motion| node.sense(has_motion));
        watch.expect(&["e(true)", "e(false)", "e(true)"]).await;
        assert_eq!(search.running.heard.take_all().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_lock_is_done_only_once_it_says_that_it_is_locked() {
    let rig = Rig::new();
    let config = r#"{"stat_t":"door","cmd_t":"door/set"}"#;
    rig.publish("homeassistant/lock/door/config", config, true).await;
    let lock = action("turn", &[("state", Boolean)], &[("lock", Text)]);
    let search = Search::start(&rig, &[&lock], &[], &[HOME_ASSISTANT[0], ("match", "kind=lock")]);
    let door = search.finds("lock/door", "door").await;
    let commands =
        rig.listen(&transom_sdk::testing::stream(&[("topic", Text)]), "{topic}/set").await;
    let bolt = async {
        commands.heard.next().await;
        for state in ["LOCKING", "LOCKED"] {
            rig.publish("door", state, false).await;
        }
    };
    let inputs = [true.into()];
    assert_eq!(tokio::join!(ask(&rig, &door, &lock, &inputs), bolt).0, ["locked".into()]);
}

#[tokio::test]
async fn a_lock_that_jams_fails_the_call_and_says_so() {
    let rig = Rig::new();
    let _node = quirky(&rig, Make::EspHome, &[GadgetQuirk::JammingLock]);
    let lock = action("turn", &[("lock", Boolean)], &[("done", Boolean)]);
    let search = Search::start(&rig, &[&lock], &[], &[HOME_ASSISTANT[0], ("match", "kind=lock")]);
    let door = search.finds("hall-door", "hall/lock/door/state").await;
    let outcome = within(door.call(&rig.host, &call(&lock, &[true.into()]))).await;
    let jammed = transom_sdk::CallError::Refused(Error::new("it says that it is jammed"));
    assert_eq!(outcome, Err(jammed));
}

#[tokio::test]
async fn a_template_can_add_to_the_state_of_its_entity() {
    let rig = Rig::new();
    let node = quirky(&rig, Make::EspHome, &[GadgetQuirk::RunningTotal]);
    let search = Search::start(&rig, &[], &[event("e", &[("visits", Text)])], HOME_ASSISTANT);
    let watch = rig.watch(&search.finds("hall-visits", "hall/sensor/visits/state").await);
    (0..3).for_each(|_| node.sense(true));
    watch.expect(&["e(1)", "e(2)", "e(3)"]).await;
}

#[tokio::test]
async fn configs_that_the_broker_drops_from_a_long_replay_are_asked_for_again() {
    let (rig, puppet) = (Rig::new(), Puppet::new().await);
    let given = [HOME_ASSISTANT[0], ("url", &puppet.url)];
    let search = Search::start(&rig, &[], &[event("e", &[("temperature", Float)])], &given);
    let broker = async {
        let (mut talk, mut length) = (puppet.admit(false).await.0, 1000);
        // A broker whose queue is full drops even its answer to a subscription.
        talk.receive().await;
        loop {
            let Packet::Subscribe(request) = talk.receive().await else { continue };
            let granted = vec![SubscribeReasonCode::Success(QoS::AtMostOnce)];
            talk.say(Packet::SubAck(SubAck::new(request.pkid, granted))).await;
            if request.filters[0].path == "homeassistant/sensor/+/config" {
                for number in 0..std::mem::replace(&mut length, 1001) {
                    let class = if number % 1000 == 0 { "temperature" } else { "power" };
                    let config = json!({ "stat_t": "s", "dev_cla": class }).to_string();
                    let topic = format!("homeassistant/sensor/{number}/config");
                    let message = Publish::new(topic, QoS::AtMostOnce, config);
                    talk.say(Packet::Publish(Publish { retain: true, ..message })).await;
                }
            }
        }
    };
    let expected = ["found sensor/0/i at mqtt:s", "found sensor/1000/i at mqtt:s"];
    tokio::select! {
        () = search.expect_in_any_order(&expected) => {}
        () = broker => {}
    }
}

#[tokio::test]
async fn a_discovery_that_finds_nothing_says_why() {
    let rig = Rig::new();
    let list = json!([
        { "ieee_address": "1", "friendly_name": "new" },
        { "ieee_address": "2", "friendly_name": "pir", "definition": { "exposes": [] } },
    ]);
    rig.publish("zigbee2mqtt/bridge/devices", &list.to_string(), true).await;
    let search = Search::start(&rig, &[], &[event("e", &[("ocupancy", Boolean)])], ZIGBEE);
    search.running.expect(&["! no device fits so far: it has no `ocupancy` (1)"]).await;
    assert!(search.running.heard.next().await.starts_with("! skipped `new`: Zigbee2MQTT has no"));
}

#[tokio::test]
async fn a_sensor_that_falls_silent_expires() {
    let rig = Rig::new();
    let config = r#"{"stat_t":"air","exp_aft":"1"}"#;
    rig.publish("homeassistant/sensor/air/config", config, true).await;
    let search = Search::start(&rig, &[], &[event("e", &[("air", Float)])], HOME_ASSISTANT);
    let report = async {
        loop {
            rig.publish("air", "21", false).await;
        }
    };
    tokio::select! {
        _ = search.finds("sensor/air", "air") => {}
        () = report => {}
    }
    search.running.expect(&["lost sensor/air/i"]).await;
}
