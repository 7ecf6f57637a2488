//! Which descriptions cover which interfaces, and how.

use std::sync::Arc;

use serde_json::{Value as Tree, json};
use transom_sdk::testing::{action, configure};
use transom_sdk::{Announcement, Blob, Event, Field, Function, Interface, Type, Value};

use crate::cover::{Cover, Gap, Listening, Way};
use crate::description::{Description, Operation};
use crate::home::Home;
use crate::offer;
use crate::security::{Account, Login, Means, TokenPlace};
use crate::transports::{Protocols, Transports};

fn transports(given: &[(&str, &str)]) -> Result<Transports, String> {
    let (http, coap) = (transom_http::Http::default(), transom_coap::Coap::default());
    let protocols = Arc::new(Protocols { http: Box::new(http), coap: Box::new(coap) });
    configure(given, |options| Transports::new(protocols, options))
}

fn announced() -> Home {
    let address = "192.0.2.7:8080".parse().unwrap();
    Home::announced(address, "_wot._tcp", &Announcement::default()).unwrap()
}

fn described(mut terms: Tree) -> Description {
    terms["title"] = "Thing".into();
    Description::parse(terms.to_string().as_bytes()).unwrap()
}

fn cover(terms: Tree, functions: Vec<Function>, events: Vec<Event>) -> Result<Vec<Way>, Gap> {
    let (description, home) = (&described(terms), &announced());
    let transports = &transports(&[("token", "t")]).unwrap();
    Cover { description, home, transports }.interface(&Interface::new("i", functions, events))
}

/// How an action `aim` with these terms would be called, or why it would not.
fn aim(mut terms: Tree, inputs: &[(&str, Type, Value)]) -> String {
    terms.as_object_mut().unwrap().entry("forms").or_insert(json!([{ "href": "/aim" }]));
    let fields: Vec<_> = inputs.iter().map(|(name, ty, _)| (*name, *ty)).collect();
    let values: Vec<_> = inputs.iter().map(|(.., value)| value.clone()).collect();
    let security = json!({ "b": { "scheme": "bearer" }, "p": { "scheme": "basic" } });
    let thing = json!({ "actions": { "aim": terms }, "securityDefinitions": security });
    match cover(thing, vec![action("aim", &fields, &[("done", Type::Boolean)])], Vec::new()) {
        Ok(ways) => {
            let Way { method, endpoint, path, .. } = &ways[0];
            let sent: Vec<_> = ways[0].inputs(&values).iter().map(Value::to_string).collect();
            format!("{method} {}{path} {}", endpoint.origin, sent.join(" ")).trim().into()
        }
        Err(gap) => gap.why.replace("its description does not cover `i`: `aim`: ", "no: "),
    }
}

#[test]
fn inputs_go_into_the_url_and_the_body() {
    let pan = ("pan", Type::Float, Value::float(1.5));
    let (number, here) = (json!({ "type": "number" }), "http://192.0.2.7:8080");
    let object = json!({ "type": "object", "properties": { "Pan": number, "tilt_angle": number } });
    let no_tilt = ("tiltAngle", Type::Float, Value::Null);
    let sent = aim(json!({ "input": object }), &[pan.clone(), no_tilt]);
    assert_eq!(sent, format!(r#"POST {here}/aim {{"Pan":1.5}}"#));
    let by_url = json!([{ "href": "/aim{?pan,zoom}", "htv:methodName": "PUT" }]);
    let photo = ("photo", Type::Blob, Blob::new(vec![1, 2]).into());
    let sent = aim(json!({ "input": { "type": "string" }, "forms": by_url }), &[photo, pan]);
    assert_eq!(sent, format!(r#"PUT {here}/aim?pan={{v0}} 1.5 "AQI=""#));
}

#[test]
fn what_does_not_fit_is_named() {
    let pan = [("pan", Type::Float, Value::Null)];
    let needs_tilt = json!({ "properties": { "pan": {} }, "required": ["pan", "tilt"] });
    let form = |form: Tree| json!({ "input": {}, "forms": [form] });
    for (terms, why) in [
        (json!({}), "it takes no `pan`"),
        (json!({ "input": { "type": "string" } }), "`pan` is FLOAT, where it has string"),
        (json!({ "input": needs_tilt }), "it needs `tilt`"),
        (json!({ "input": {}, "output": { "properties": {} } }), "it gives no `done`"),
        (json!({ "forms": 7 }), "it has no form for invokeaction"),
        (form(json!({ "href": "mqtt://192.0.2.7/aim" })), "it is by neither HTTP nor CoAP"),
        (form(json!({ "href": "/", "contentType": "text/xml" })), "it takes text/xml"),
        (form(json!({ "href": "/", "security": "x" })), "the security scheme `x` is not supported"),
        (
            form(json!({ "href": "/", "security": ["b", "p"] })),
            "its security scheme is `basic`: give the option `user`",
        ),
    ] {
        assert_eq!(aim(terms, &pan), format!("no: {why}"));
    }
}

#[test]
fn an_announced_description_leads_only_to_its_own_address() {
    let by = |hrefs: &[&str]| {
        let forms: Tree = hrefs.iter().map(|href| json!({ "href": href })).collect();
        aim(json!({ "forms": forms }), &[])
    };
    for elsewhere in ["http://127.0.0.1:7420/v1/sql", "//192.0.2.8/", "http://192.0.2.7@a.test/"] {
        assert_eq!(by(&[elsewhere]), "no: it is on another host than its description");
    }
    assert_eq!(by(&["http://192.0.2.8/a", "coap://192.0.2.7/b"]), "POST coap://192.0.2.7/b");
    assert_eq!(by(&["http://thing.local:81/a"]), "POST http://192.0.2.7:81/a");
    for td in ["//192.0.2.8/td", "@192.0.2.8/td", "\\\\192.0.2.8/td"] {
        assert_eq!(announced().at(Some(&td.into())).unwrap().url.host_str(), Some("192.0.2.7"));
    }
}

#[test]
fn a_function_changes_nothing_and_an_event_may_be_a_property() {
    let forms = json!([{ "href": "/a" }, { "href": "/b", "op": "observeproperty" }]);
    let thing = json!({
        "properties": { "level": { "type": "integer", "readOnly": true, "forms": forms } },
        "actions": { "reset": { "output": {}, "forms": forms } },
    });
    let level = vec![Field::new("percent", Type::Integer)];
    let function = |name, is_action| Function::new(name, Vec::new(), level.clone(), is_action);
    let events = vec![Event::new("level", level.clone())];
    let ways = cover(thing.clone(), vec![function("getLevel", false)], events).unwrap();
    let ways: Vec<_> = ways.iter().map(|way| (way.path.as_str(), way.listening.clone())).collect();
    assert_eq!(ways, [("/a", None), ("/b", Some(Listening::LongPoll))]);

    for (function, why, is_unrelated) in [
        (function("reset", false), "it is not marked `safe`, so declare an ACTION", false),
        (function("set_level", true), "it has no form for writeproperty", false),
        (function("open", true), "it has nothing of that name", true),
    ] {
        let gap = cover(thing.clone(), vec![function], Vec::new()).err().unwrap();
        assert!(gap.why.ends_with(why) && gap.is_unrelated == is_unrelated, "{gap:?}");
    }
}

#[test]
fn a_security_scheme_is_met_or_refused_by_name() {
    let login = |scheme: Tree| {
        let schemes = json!({
            "it": scheme, "basic": { "scheme": "basic" }, "oauth": { "scheme": "oauth2" },
            "key": { "scheme": "apikey", "name": "k" },
        });
        let actions = json!({ "aim": { "forms": [{ "href": "/" }] } });
        let thing = described(
            json!({ "actions": actions, "security": "it", "securityDefinitions": schemes }),
        );
        let form = thing.affordance(Operation::Invoke, "aim").unwrap().forms().next().unwrap();
        Login::for_form(form, &Means { has: &|_| true, protocol: "http" })
    };
    let key = || Some(TokenPlace::Query("k".into()));
    for (scheme, account, token) in [
        (json!({ "scheme": "digest" }), Some(Account::Digest), None),
        (json!({ "scheme": "bearer", "name": "Authorization" }), None, Some(TokenPlace::Bearer)),
        (json!({ "scheme": "bearer", "name": "X" }), None, Some(TokenPlace::Header("X".into()))),
        (json!({ "scheme": "combo", "oneOf": ["oauth", "key", "basic"] }), None, key()),
        (json!({ "scheme": "combo", "allOf": ["key", "basic"] }), Some(Account::Basic), key()),
    ] {
        assert_eq!(login(scheme), Ok(Login { account, token }));
    }
    for (scheme, named) in [
        (json!({ "scheme": "combo", "allOf": ["basic", "oauth"] }), "`oauth2`"),
        (json!({ "scheme": "combo", "allOf": ["it"] }), "`combo`"),
        (json!({ "scheme": "basic", "in": "query" }), "`basic` in this `query`"),
        (json!({ "scheme": "apikey", "in": "body", "name": "/k" }), "`apikey` in this `body`"),
        (json!({ "scheme": "basic", "proxy": "http://p" }), "`basic` of a proxy"),
    ] {
        assert_eq!(login(scheme), Err(format!("the security scheme {named} is not supported")));
    }
}

#[test]
fn the_widest_interface_has_all_that_can_be_called() {
    let forms = json!([{ "href": "/a" }]);
    let jpeg = json!([{ "href": "/a", "response": { "contentType": "image/jpeg" } }]);
    let description = described(json!({
        "properties": { "on": { "type": "boolean", "forms": forms }, "broken": 7 },
        "actions": { "snap": { "forms": jpeg } },
        "events": { "hot": { "data": { "properties": { "c": { "type": "number" } } }, "forms": forms } },
    }));
    let offered = offer::widest(&"i".into(), &description, &announced(), &transports(&[]).unwrap());
    let value = [("value", Type::Boolean)];
    let mut read = action("on", &[], &value);
    read.is_action = false;
    let snap = action("snap", &[], &[("value", Type::Blob)]);
    assert_eq!(
        offered.functions,
        [read, snap, action("set_on", &value, &[("done", Type::Boolean)])]
    );
    assert_eq!(offered.events, [Event::new("hot", vec![Field::new("c", Type::Float)])]);
}

#[test]
fn credentials_are_checked_before_any_thing_is_met() {
    assert!(transports(&[("psk_identity", "a"), ("psk_hex", "unread:")]).is_ok());
    let wrong = transports(&[("psk_identity", "a"), ("psk_hex", "xy")]).err().unwrap();
    assert_eq!(wrong, "option `psk_hex`: expected pairs of hexadecimal digits");
    assert!(transports(&[("password", "p")]).is_err());
}
