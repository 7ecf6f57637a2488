//! Declared services.

use rumqttc_v5::{AsyncClient, Event, MqttOptions, Packet, PublishOptions, PublishProperties, QoS};
use transom_devices::{Fault, Gadget, Make};
use transom_sdk::Type::{Boolean, Integer, Text};
use transom_sdk::testing::{action, configure};
use transom_sdk::{Adapter, CallError, Function, Interface, Value};

use crate::rig::{Rig, call, event, function, within};

pub const SHELLY: &[(&str, &str)] = &[
    ("availability", "hall/online"),
    ("turn.topic", "hall/rpc"),
    (
        "turn.payload",
        r#"{"id":{call},"src":"{gateway}","method":"Switch.Set","params":{"id":0,"on":{on}}}"#,
    ),
    ("turn.reply", "{gateway}/rpc"),
    ("turn.match", "$.id"),
    ("turn.error", "$.error.message"),
    ("turn.was_on.path", "$.result.was_on"),
];

pub fn turn(output: &str) -> Function {
    action("turn", &[("on", Boolean)], &[(output, Boolean)])
}

/// Starts a device, and waits until it says on `topic` that it is there.
pub async fn power_up(rig: &Rig, make: Make, topic: &str) -> Gadget {
    let all = rig.listen_to_all().await;
    let gadget = Gadget::start(make, "hall", &rig.url()).unwrap();
    assert!(all.heard.next().await.starts_with(&format!("+ {topic},")));
    gadget
}

#[tokio::test]
async fn answers_find_their_calls_by_mqtt_5_s_correlation_data() {
    let rig = Rig::new();
    let port = rig.broker.as_ref().unwrap().address().port();
    let (device, mut events) =
        AsyncClient::builder(MqttOptions::new("echo", ("127.0.0.1", port))).build();
    device.subscribe("echo/say", QoS::AtLeastOnce).await.unwrap();
    while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::SubAck(_))) {}
    // More than there are response topics, and answered last first.
    const CALLS: i64 = 40;
    let echo = async {
        let mut requests = Vec::new();
        loop {
            if let Event::Incoming(Packet::Publish(request)) = events.poll().await.unwrap() {
                requests.push(request);
            }
            if requests.len() as i64 == CALLS {
                let (device, requests) = (device.clone(), std::mem::take(&mut requests));
                tokio::spawn(async move {
                    for request in requests.into_iter().rev() {
                        let PublishProperties { response_topic, correlation_data, .. } =
                            request.properties.unwrap();
                        let properties =
                            PublishProperties { correlation_data, ..Default::default() };
                        let how = PublishOptions::at_least_once().properties(properties);
                        device
                            .publish(response_topic.unwrap(), request.payload, how)
                            .await
                            .unwrap();
                    }
                });
            }
        }
    };
    let say = function("say", &[("n", Integer)], &[("n", Integer)]);
    let interface = Interface::new("i", vec![say.clone()], vec![]);
    let service = rig.service(&interface, &[("topic", "echo")]);
    let calls = (0..CALLS).map(async |n| service.call(&rig.host, &call(&say, &[n.into()])).await);
    let answers = tokio::select! {
        answers = within(futures_util::future::join_all(calls)) => answers,
        () = echo => unreachable!(),
    };
    assert_eq!(answers, Vec::from_iter((0..CALLS).map(|n| Ok(vec![vec![n.into()]]))));

    let old = rig.service(&interface, &[("topic", "echo"), ("version", "3.1.1")]);
    let error = old.call(&rig.host, &call(&say, &[1.into()])).await.unwrap_err();
    assert!(matches!(error, CallError::Refused(_)) && error.to_string().contains("`say.reply`"));
}

#[tokio::test]
async fn a_numbered_answer_gives_its_result_or_its_refusal() {
    let rig = Rig::new();
    let _shelly = power_up(&rig, Make::Shelly, "hall/online").await;
    let turn = turn("was_on");
    let service = rig.service(&Interface::new("i", vec![turn.clone()], vec![]), SHELLY);
    let ask = async |on: Value| within(service.call(&rig.host, &call(&turn, &[on]))).await;
    assert_eq!(ask(true.into()).await, Ok(vec![vec![false.into()]]));
    assert_eq!(ask(true.into()).await, Ok(vec![vec![true.into()]]));
    let refusal = ask(Value::Null).await.unwrap_err();
    assert!(matches!(refusal, CallError::Refused(_)));
    assert_eq!(refusal.to_string(), "the device refused: Invalid argument 'on'");
}

#[tokio::test]
async fn answers_events_and_presence_are_told_apart_on_tasmota_s_topics() {
    let rig = Rig::new();
    let tasmota = power_up(&rig, Make::Tasmota, "tele/hall/LWT").await;
    rig.publish("stat/hall/RESULT", r#"{"Switch1":{"Action":"OFF"},"POWER":"OFF"}"#, true).await;
    let interface =
        Interface::new("i", vec![turn("power")], vec![event("moved", &[("motion", Boolean)])]);
    let given = [
        ("availability", "tele/hall/LWT"),
        ("turn.topic", "cmnd/hall/POWER"),
        ("turn.payload", "{on}"),
        ("turn.reply", "stat/hall/RESULT"),
        ("moved.topic", "stat/hall/RESULT"),
        ("moved.motion.path", "$.Switch1.Action"),
    ];
    let service = rig.service(&interface, &given);
    let watch = rig.watch(&service);
    let on = call(&turn("power"), &[true.into()]);
    assert_eq!(within(service.call(&rig.host, &on)).await, Ok(vec![vec![true.into()]]));
    tasmota.sense(true);
    watch.expect(&["moved(true)"]).await;
    tasmota.faults().set(Fault::Off);
    watch.expect(&["absent"]).await;
    assert!(service.ping(&rig.host).await.is_err());
    tasmota.faults().set(Fault::None);
    watch.expect(&["present"]).await;
}

#[tokio::test]
async fn a_command_is_done_once_the_broker_has_it_and_its_values_stay_text() {
    let rig = Rig::new();
    let all = rig.listen_to_all().await;
    let show = action("show", &[("sign", Text), ("text", Text)], &[("ok", Boolean)]);
    let given = [
        ("show.topic", "signs/{sign}"),
        ("show.payload", r#"{"t":"{text}","k":"{key}"}"#),
        ("show.reply", "none"),
    ];
    let service = rig.service(&Interface::new("i", vec![show.clone()], vec![]), &given);
    let outcome = service.call(&rig.host, &call(&show, &["a/#".into(), "\"".into()])).await;
    assert_eq!(outcome, Ok(vec![vec![true.into()]]));
    all.expect(&[r#"+ signs/a%2F%23, {"t":"\"","k":"k"}"#]).await;
}

#[test]
fn mistakes_are_refused_without_a_broker() {
    let interface = Interface::new("i", vec![function("f", &[], &[("x", Integer)])], vec![]);
    let check = |given: &[_]| {
        configure(given, |it| transom_mqtt::Mqtt::default().service(&interface, it)).map(drop)
    };
    assert_eq!(
        check(&["topic", "f.reply", "f.match", "availability"].map(|it| (it, "unread:"))),
        Ok(())
    );
    assert!(check(&[]).unwrap_err().starts_with("missing option `f.topic`"));
    for (mistake, expected) in [
        (("f.reply", "none"), "only an ACTION"),
        (("f.match", "$.id"), "it needs a topic in `f.reply`"),
        (("f.error", "error"), "expected a path"),
        (("f.topic", "a/#"), "wildcards"),
        (("f.payload", "{cal}"), "did you mean `call`?"),
    ] {
        let error = check(&[("topic", "t"), mistake]).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
