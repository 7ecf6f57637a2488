//! Data folders that the first release wrote open whole, and carry on as they do under that release.
//!
//! `tests/upgrade/make-fixtures` made the folders, and recorded what the release shows after each of
//! some further steps. Its `premises.py` takes steps, and looks, in the same way as this file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::watch;

use crate::support::{Gateway, PATIENCE, folder, project, until};

/// Each thing that can be seen, by a name that says where.
type View = BTreeMap<String, Value>;
/// For a path, a status or a row to answer with.
type Answers = BTreeMap<String, Value>;

#[derive(Deserialize)]
struct Script {
    /// Each with the `SELECT`s that show its state.
    gateways: BTreeMap<String, Vec<String>>,
    devices: Vec<String>,
    /// The idempotency keys that were used before the upgrade. Later ones are not compared.
    keys: Vec<String>,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    stop: Vec<String>,
    answers: Answers,
    start: Vec<String>,
    /// The gateway that takes `sql` and `rows`. By default it is the last to have started.
    on: Option<String>,
    sql: Option<String>,
    /// In the order of their tables' names.
    rows: BTreeMap<String, Value>,
    /// What has changed once all is quiet again.
    shows: View,
}

/// One server for all devices and webhooks. A request waits until its path has an answer.
#[derive(Clone)]
struct Devices {
    url: String,
    answers: watch::Sender<Answers>,
    known_keys: Arc<[String]>,
    heard: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl Devices {
    async fn start(known_keys: &[String]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let devices = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            answers: watch::Sender::default(),
            known_keys: known_keys.into(),
            heard: Arc::default(),
        };
        let own = devices.clone();
        let serve = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            if method == Method::OPTIONS {
                return own.answer("ping").await;
            }
            let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
            own.note(uri.path(), body, key);
            own.answer(uri.path()).await
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        devices
    }

    fn note(&self, path: &str, body: String, key: Option<&str>) {
        let mut heard = self.heard.lock().unwrap();
        let heard = heard.entry(path.to_owned()).or_default();
        if !path.starts_with("/sink") {
            // Calls may overtake each other.
            heard.push(match self.known_keys.iter().find(|known| Some(known.as_str()) == key) {
                Some(key) => format!("{body} {key}"),
                None => body,
            });
            heard.sort();
        } else if !heard.contains(&body) {
            // A sink keeps its order, but may repeat a row.
            heard.push(body);
        }
    }

    async fn answer(&self, path: &str) -> (StatusCode, String) {
        let mut answers = self.answers.subscribe();
        let answers = answers.wait_for(|answers| answers.contains_key(path)).await.unwrap();
        match answers[path].as_u64() {
            Some(status) => (status.to_string().parse().unwrap(), "{}".to_owned()),
            None => (StatusCode::OK, answers[path].to_string()),
        }
    }
}

/// The gateways of a fixture, each in a folder of its own, with their devices.
struct Premises {
    stopped: BTreeMap<String, TempDir>,
    running: Vec<(String, Gateway)>,
    devices: Devices,
    env: BTreeMap<String, String>,
}

impl Premises {
    async fn unpack(home: &Path, ending: &str, script: &Script) -> Self {
        let mut stopped = BTreeMap::new();
        for name in script.gateways.keys() {
            stopped.insert(name.clone(), unpack(home, ending, name).await);
        }
        let devices = Devices::start(&script.keys).await;
        let url = |name: &String| (url_variable(name), format!("{}/{name}", devices.url));
        Self {
            stopped,
            running: Vec::new(),
            env: script.devices.iter().map(url).collect(),
            devices,
        }
    }

    async fn take(&mut self, step: &Step) {
        for name in &step.stop {
            let (name, gateway) = self.running.remove(self.place_of(name));
            self.stopped.insert(name, gateway.end("TERM").await);
        }
        self.devices.answers.send_modify(|answers| answers.extend(step.answers.clone()));
        for name in &step.start {
            let folder = self.stopped.remove(name).unwrap();
            let gateway = Gateway::resume(folder, |run| as_made(run, name).envs(&self.env)).await;
            self.env.insert(url_variable(name), gateway.url.clone());
            self.running.push((name.clone(), gateway));
        }
        let place = step.on.as_ref().map_or(self.running.len() - 1, |name| self.place_of(name));
        let (_, gateway) = &self.running[place];
        if let Some(statements) = &step.sql {
            gateway.sql(statements).await;
        }
        for (table, rows) in &step.rows {
            gateway.insert(table, rows.clone()).await;
        }
    }

    fn place_of(&self, name: &str) -> usize {
        self.running.iter().position(|(running, _)| running == name).unwrap()
    }

    async fn view(&self, script: &Script) -> View {
        let mut view = View::new();
        for (name, gateway) in &self.running {
            let selects = &script.gateways[name];
            let answer = Gateway::success(gateway.post("/v1/sql", selects.join(";"))).await;
            for (select, result) in selects.iter().zip(items(&answer["results"])) {
                view.insert(format!("{name}: {select}"), result["rows"].clone());
            }
            let decisions = Gateway::success(gateway.get("/v1/decisions?limit=1000")).await;
            let mut decisions: Vec<_> = items(&decisions).map(outline).collect();
            // A query that is planned anew makes one for the rows that it takes over.
            decisions.retain(|outline| !outline.ends_with("kept finished result:"));
            decisions.sort();
            view.insert(format!("{name}: decisions"), json!(decisions));
        }
        let heard = self.devices.heard.lock().unwrap();
        view.extend(heard.iter().map(|(path, bodies)| (path.clone(), json!(bodies))));
        view
    }

    /// Gives the differences that are left when patience runs out.
    async fn await_view(&self, script: &Script, expected: &View, was_killed: bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let [mut expected, mut seen] = [expected.clone(), self.view(script).await];
            // A journal holds no records, and an old plan that plays it may make none.
            for view in [&mut expected, &mut seen].into_iter().filter(|_| was_killed) {
                view.retain(|name, _| !name.ends_with(": decisions"));
            }
            let differences = compare(&expected, &seen);
            if differences.is_empty() || Instant::now() > deadline {
                return differences;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Every photo that a row shows can be fetched whole.
    async fn check_photos(&self, view: &View) {
        let mut count = 0;
        for (name, gateway) in &self.running {
            let tables = view.iter().filter(|(place, _)| place.starts_with(name.as_str()));
            for photo in tables.flat_map(|(_, rows)| items(rows)).map(|row| &row["photo"]) {
                let Some(hash) = photo["sha256"].as_str() else { continue };
                let response = gateway.get(&format!("/v1/blobs/{hash}")).send().await.unwrap();
                let bytes = response.error_for_status().unwrap().bytes().await.unwrap();
                assert_eq!(photo["bytes"], bytes.len());
                count += 1;
            }
        }
        assert!(count > 0);
    }
}

/// A folder with the rules and the data of one gateway of a fixture.
async fn unpack(home: &Path, ending: &str, name: &str) -> TempDir {
    let folder = folder(&[]);
    fs::copy(home.join(format!("{name}.sql")), folder.path().join("rules.sql")).unwrap();
    for program in crate::project::files(home, "sh") {
        fs::copy(&program, folder.path().join(program.file_name().unwrap())).unwrap();
    }
    let mut tar = Command::new("tar");
    tar.arg("-xozf").arg(home.join(format!("{ending}.tar.gz"))).arg(name).current_dir(&folder);
    assert!(tar.status().await.unwrap().success());
    folder
}

/// The settings with which the fixtures were made.
fn as_made<'c>(run: &'c mut Command, name: &str) -> &'c mut Command {
    run.args(["--data", name, "--name", name, "--zone", "Europe/Paris"])
}

fn url_variable(name: &str) -> String {
    format!("{}_URL", name.to_uppercase())
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

/// A decision record without its times, and without the order in which answers came.
fn outline(decision: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let step = |step: &Value| format!("{}:{}", text(&step["step"]), text(&step["service"]));
    let mut steps: Vec<_> = items(&decision["steps"]).map(step).collect();
    steps.sort();
    let marks = ["finished", "failed"].into_iter().filter(|mark| decision[mark] == true);
    let words = [text(&decision["query"])].into_iter().chain(marks.map(String::from)).chain(steps);
    words.collect::<Vec<_>>().join(" ")
}

fn compare(expected: &View, seen: &View) -> String {
    let unexpected = seen.keys().filter(|name| !expected.contains_key(*name));
    let differences = expected.keys().chain(unexpected).filter_map(|name| {
        let [expected, seen] = [expected, seen].map(|view| view.get(name).unwrap_or(&Value::Null));
        (expected != seen).then(|| format!("{name}\n  expected {expected}\n  but saw  {seen}\n"))
    });
    differences.collect()
}

async fn carry_on(fixture: &str, ending: &str) {
    let home = project("tests/fixtures/format-1").join(fixture);
    let script = fs::read(home.join(format!("{ending}.json"))).unwrap();
    let script: Script = serde_json::from_slice(&script).unwrap();
    let mut premises = Premises::unpack(&home, ending, &script).await;
    let hub = "CREATE STREAM unused (n INTEGER) USING mqtt WITH (topic = 'unused')";
    let hub = if script.gateways.len() > 1 { Some(Gateway::start(hub).await) } else { None };
    if let Some(hub) = &hub {
        premises.env.insert("TRANSOM_BRIDGE_BROKER".to_owned(), hub.broker().await);
    }
    let mut expected = View::new();
    for (number, step) in script.steps.iter().enumerate() {
        premises.take(step).await;
        expected.extend(step.shows.clone());
        let differences = premises.await_view(&script, &expected, ending != "stopped").await;
        assert!(differences.is_empty(), "after step {number}:\n{differences}");
    }
    premises.check_photos(&expected).await;
}

#[tokio::test]
async fn a_building_that_was_stopped_carries_on() {
    carry_on("building", "stopped").await;
}

#[tokio::test]
async fn a_building_that_was_killed_in_mid_call_carries_on() {
    carry_on("building", "killed").await;
}

#[tokio::test]
async fn a_building_that_was_killed_while_it_stopped_carries_on() {
    carry_on("building", "killed-stopping").await;
}

#[tokio::test]
async fn a_campus_that_was_stopped_with_rows_on_its_bridges_carries_on() {
    carry_on("campus", "stopped").await;
}

#[tokio::test]
async fn a_campus_that_was_killed_with_rows_on_its_bridges_carries_on() {
    carry_on("campus", "killed").await;
}

/// The fixture has each of some queries that the release got wrong three times: from the rules, and
/// made over HTTP before and after the last checkpoint.
async fn stored_queries_are_corrected(ending: &str) {
    let folder = unpack(&project("tests/fixtures/format-1/corrected"), ending, "corrected").await;
    let devices = Devices::start(&[]).await;
    let answers = json!({ "ping": 200, "/gate/open": { "done": true } });
    devices.answers.send_replace(serde_json::from_value(answers).unwrap());
    let gate = format!("{}/gate", devices.url);
    let gateway =
        Gateway::resume(folder, |run| as_made(run, "corrected").env("GATE_URL", &gate)).await;
    gateway
        .sql(
            r#"INSERT INTO b VALUES (7); INSERT INTO a VALUES (7); INSERT INTO b VALUES (2);
               INSERT INTO meter VALUES (9000039); INSERT INTO meter VALUES (9000070);
               INSERT INTO probes VALUES ('{"t": 10}');
               INSERT INTO badges VALUES (1, false); INSERT INTO badges VALUES (2, true);
               INSERT INTO wishes VALUES ('warm'); INSERT INTO wishes VALUES ('21')"#,
        )
        .await;
    gateway.insert("holidays", json!({ "day": "2020-05-02T08:44:00Z" })).await;

    for origin in ["filed", "saved", "logged"] {
        for (columns, query, rows) in [
            ("x", "paired", json!([{ "x": 7 }])),
            ("x", "scheduled", json!([])),
            ("*", "today", json!([{ "count": 2 }])),
            ("sum(wh)", "used", json!([{ "sum": 70 }])),
            ("warm", "warm", json!([{ "warm": true }])),
            ("n", "opened", json!([{ "n": 2 }])),
            ("n", "wished", json!([{ "n": 21 }])),
        ] {
            let select = format!("SELECT {columns} FROM {origin}_{query}");
            let is_right = async || gateway.sql(&select).await == rows;
            until(&format!("{select} to give {rows}"), is_right).await;
        }
    }
    let calls = [[r#"{"n":21}"#; 3], [r#"{"n":2}"#; 3]].concat();
    assert_eq!(devices.heard.lock().unwrap()["/gate/open"], calls);
    let days = json!([{ "day": "2020-05-01" }, { "day": "2020-05-02" }]);
    assert_eq!(gateway.rows("holidays").await, days);
    // `ANTI JOIN` ran as an inner join. It now leaves out the member, and gives the stranger.
    gateway.sql("INSERT INTO a VALUES (8)").await;
    let strangers = "SELECT x FROM saved_strangers UNION ALL SELECT x FROM logged_strangers";
    let are_right = async || gateway.sql(strangers).await == json!([{ "x": 8 }, { "x": 8 }]);
    until("the strangers to be found", are_right).await;
}

#[tokio::test]
async fn stored_queries_are_corrected_after_a_stop() {
    stored_queries_are_corrected("stopped").await;
}

#[tokio::test]
async fn stored_queries_are_corrected_after_a_kill() {
    stored_queries_are_corrected("killed").await;
}
