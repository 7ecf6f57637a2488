//! What a `KEEP` holds on a BACnet controller, and when it is released.

use serde_json::json;
use transom_devices::{BacnetConfig, BacnetControllers, Fault};
use transom_netns::confine;

use crate::support::{Ended, Gateway, until};

const TABLES: &str = "
    CREATE TABLE wanted (who TEXT PRIMARY KEY, percent FLOAT);
    CREATE SERVICE INTERFACE positioner { ACTION adjust(percent FLOAT) : (done BOOLEAN) };
    CREATE VIRTUAL TABLE dampers (percent FLOAT VIRTUAL, done BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR dampers USING positioner { ACTION adjust(percent) : (done) };";

fn service(name: &str, priority: u8) -> String {
    format!(
        "CREATE SERVICE {name} IMPLEMENTS positioner USING bacnet WITH (
           interface = 'loopback', device = 1001, percent.at = 'analog-output 1', priority = {priority});"
    )
}

fn query(name: &str, service: &str) -> String {
    format!(
        "CREATE QUERY {name} KEEP AS SELECT d.done FROM wanted w, dampers d
         WHERE w.who = '{name}' AND d.service = '{service}' AND d.percent = w.percent;"
    )
}

fn rules(priority: u8) -> String {
    [TABLES, &service("damper", priority), &query("a", "damper")].concat()
}

fn controller() -> BacnetControllers {
    BacnetControllers::start(&BacnetConfig::default()).unwrap()
}

async fn holds(device: &BacnetControllers, commands: &[(u8, f32)]) {
    until(&format!("{commands:?}"), async || device.damper_commands() == commands).await;
}

async fn is_done(gateway: &Gateway, query: &str) {
    until("the result", async || gateway.rows(query).await == json!([{ "done": true }])).await;
}

async fn reload(gateway: &Gateway, rules: &str) {
    std::fs::write(gateway.folder.path().join("rules.sql"), rules).unwrap();
    Ended::of(&mut gateway.command(&["reload"])).await.expect(0, &[]);
}

#[tokio::test]
async fn an_output_is_held_without_a_gap_until_its_row_or_its_query_goes() {
    let Some(_network) = confine() else { return };
    let (device, gateway) = (controller(), Gateway::start(&rules(10)).await);
    gateway.sql("INSERT INTO wanted VALUES ('a', 30)").await;
    is_done(&gateway, "a").await;
    gateway.sql("UPDATE wanted SET percent = 40").await;
    holds(&device, &[(10, 40.0)]).await;
    is_done(&gateway, "a").await;
    let gateway = gateway.restart("TERM").await;
    gateway.sql("DELETE FROM wanted").await;
    holds(&device, &[]).await;
    assert_eq!(device.writes(), 3);

    gateway.sql("INSERT INTO wanted VALUES ('a', 50)").await;
    holds(&device, &[(10, 50.0)]).await;
    reload(&gateway, &rules(9)).await;
    holds(&device, &[(9, 50.0)]).await;
    reload(&gateway, &[TABLES, &service("damper", 9)].concat()).await;
    holds(&device, &[]).await;
}

#[tokio::test]
async fn an_output_does_not_stay_at_the_value_of_a_row_that_has_left() {
    let Some(_network) = confine() else { return };
    let rules = rules(10).replace("w.who = 'a'", "true");
    let (device, gateway) = (controller(), Gateway::start(&rules).await);
    gateway.sql("INSERT INTO wanted VALUES ('a', 30)").await;
    is_done(&gateway, "a").await;
    gateway.sql("INSERT INTO wanted VALUES ('b', 70)").await;
    holds(&device, &[(10, 70.0)]).await;
    gateway.sql("DELETE FROM wanted WHERE who = 'b'").await;
    holds(&device, &[(10, 30.0)]).await;
}

#[tokio::test]
async fn an_output_is_released_after_a_crash_though_no_rule_is_left() {
    let Some(_network) = confine() else { return };
    let (device, gateway) = (controller(), Gateway::start(&rules(10)).await);
    gateway.sql("INSERT INTO wanted VALUES ('a', 30)").await;
    holds(&device, &[(10, 30.0)]).await;
    let folder = gateway.end("KILL").await;
    std::fs::write(folder.path().join("rules.sql"), "CREATE TABLE other (n INTEGER);").unwrap();

    // The release is still owed after a second crash.
    device.faults().set(Fault::Garbage);
    let folder = Gateway::resume(folder, |command| command).await.end("KILL").await;
    device.faults().set(Fault::None);
    assert_eq!(device.damper_commands(), [(10, 30.0)]);
    let _gateway = Gateway::resume(folder, |command| command).await;
    holds(&device, &[]).await;
}

#[tokio::test]
async fn an_output_is_set_again_after_a_power_cut_to_the_whole_site() {
    let Some(_network) = confine() else { return };
    let (device, gateway) = (controller(), Gateway::start(&rules(10)).await);
    gateway.sql("INSERT INTO wanted VALUES ('a', 30)").await;
    is_done(&gateway, "a").await;
    let folder = gateway.end("TERM").await;
    device.faults().reboot().await;
    holds(&device, &[]).await;
    let _gateway = Gateway::resume(folder, |command| command).await;
    holds(&device, &[(10, 30.0)]).await;
}

#[tokio::test]
async fn queries_that_share_an_output_are_ordered_by_priority_or_refused() {
    let Some(_network) = confine() else { return };
    let others =
        [service("twin", 10), query("b", "twin"), service("urgent", 8), query("c", "urgent")];
    let (device, gateway) = (controller(), Gateway::start(&(rules(10) + &others.concat())).await);
    gateway.sql("INSERT INTO wanted VALUES ('a', 30)").await;
    is_done(&gateway, "a").await;
    gateway.sql("INSERT INTO wanted VALUES ('b', 40), ('c', 50)").await;
    let refusal =
        "priority 10 of analog-output 1 of device 1001 on loopback is held by the query `a`";
    gateway.process.stderr.after(&format!("b: its action is refused while {refusal}")).await;
    let (_, answer) = Gateway::answer(gateway.post("/v1/sql", "CALL damper.adjust(99)")).await;
    assert!(answer.to_string().contains(refusal), "{answer}");
    holds(&device, &[(8, 50.0), (10, 30.0)]).await;

    gateway.sql("DELETE FROM wanted WHERE who <> 'b'").await;
    holds(&device, &[(10, 40.0)]).await;
}

#[tokio::test]
async fn the_rows_of_a_device_that_went_while_the_gateway_was_down_leave() {
    let Some(_network) = confine() else { return };
    let rules = "CREATE TABLE points (value FLOAT, object TEXT, device INTEGER, PRIMARY KEY (device, object))
        USING bacnet WITH (interface = 'loopback', reply_timeout = '500 milliseconds');";
    let (device, gateway) = (controller(), Gateway::start(rules).await);
    let has_rows = async |gateway: &Gateway, count| {
        let is_so = async || gateway.rows("points").await.as_array().unwrap().len() == count;
        until("the rows", is_so).await;
    };
    has_rows(&gateway, 7).await;
    let folder = gateway.end("TERM").await;
    drop(device);
    has_rows(&Gateway::resume(folder, |command| command).await, 0).await;
}
