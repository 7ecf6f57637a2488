//! The example of an adapter in Python.

use std::fs;

use serde_json::json;

use crate::support::{Gateway, folder, project};

#[tokio::test]
async fn the_python_adapter_announces_answers_reports_and_withdraws() {
    let switches = folder(&[("hall-lamp", "0")]);
    let rules = fs::read_to_string(project("examples/python-adapter/rules.sql")).unwrap();
    let script = project("examples/python-adapter/switches.py");
    let arguments = format!("{script:?} {:?}", switches.path());
    let gateway = Gateway::start(&rules.replace("switches.py switches", &arguments)).await;

    gateway.sql("CREATE QUERY lamps AS SELECT service, room FROM lamp").await;
    let mut lamps = gateway.watch("lamps").await;
    let (mut lights, mut changes) =
        (gateway.watch("lights").await, gateway.watch("switched").await);
    assert_eq!(lamps.row("+").await, json!({ "service": "hall-lamp", "room": "hall" }));

    gateway.insert("motion", json!({ "room": "hall" })).await;
    assert_eq!(lights.row("+").await, json!({ "service": "hall-lamp", "is_on": true }));
    assert_eq!(changes.row("+").await, json!({ "room": "hall", "is_on": true }));

    fs::remove_file(switches.path().join("hall-lamp")).unwrap();
    assert_eq!(lamps.row("-").await["service"], "hall-lamp");
}
