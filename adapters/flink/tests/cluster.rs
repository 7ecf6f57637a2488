//! Against a stand-in for the JobManager. The interop suite has a real one.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use transom_flink::{Cluster, Job};
use transom_sdk::{OptionError, Options, Setting, Zone};

const TRACE: &str = "org.apache.flink.JobException: Recovery is suppressed\n\tat a.B(B.java:1)\n\
                     Caused by: java.io.IOException: rows are lost\n\tat c.D(D.java:2)";

#[derive(Default)]
struct Flink {
    slots: usize,
    config: Vec<Value>,
    exceptions: Vec<Value>,
    jars: Vec<Value>,
    jobs: Vec<Value>,
    /// Every run that it took, even those of jobs that it no longer lists.
    runs: Vec<Value>,
}

type Shared = Arc<Mutex<Flink>>;

async fn answer(
    State(flink): State<Shared>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let mut flink = flink.lock().unwrap();
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let answer = match (method.as_str(), path.as_slice()) {
        ("GET", ["overview"]) => {
            let running = flink.jobs.iter().filter(|job| job["state"] == "RUNNING").count();
            json!({"slots-total": flink.slots, "slots-available": flink.slots.saturating_sub(2 * running)})
        }
        ("GET", ["jobmanager", "config"]) => json!(flink.config),
        ("GET", ["jars"]) => json!({"files": flink.jars}),
        ("GET", ["jobs", "overview"]) => {
            let answer = json!({"jobs": flink.jobs});
            let new = flink.jobs.iter_mut().filter(|job| job["state"] == "INITIALIZING");
            new.for_each(|job| job["state"] = "RUNNING".into());
            answer
        }
        ("GET", ["jobs", _, "exceptions"]) => {
            json!({"exceptionHistory": {"entries": flink.exceptions}})
        }
        ("POST", ["jars", "upload"]) => {
            let form = String::from_utf8_lossy(&body);
            flink.jars.push(json!({"id": "ours", "name": form.split('"').nth(3), "uploaded": 1}));
            json!({})
        }
        ("POST", ["jars", "ours", "run"]) => {
            let run: Value = serde_json::from_slice(&body).unwrap();
            if flink.runs.iter().any(|earlier| earlier["jobId"] == run["jobId"]) {
                let errors = json!({"errors": ["Job has already been submitted."]});
                return (StatusCode::BAD_REQUEST, Json(errors));
            }
            let name = &run["flinkConfiguration"]["pipeline.name"];
            flink.jobs.push(json!({"jid": run["jobId"], "name": name, "state": "INITIALIZING"}));
            flink.runs.push(run);
            json!({})
        }
        ("PATCH", ["jobs", id]) => {
            flink.jobs.iter_mut().find(|job| job["jid"] == *id).unwrap()["state"] =
                "CANCELED".into();
            json!({})
        }
        _ => return (StatusCode::NOT_FOUND, Json(json!({"errors": ["Not found"]}))),
    };
    (StatusCode::OK, Json(answer))
}

fn cluster(given: &[(&str, &str)]) -> Result<Cluster, OptionError> {
    let given = given.iter().map(|(name, text)| ((*name).into(), Setting::Plain((*text).into())));
    Cluster::new(&mut Options::new(given.collect(), Zone::UTC))
}

async fn start(more: &[(&str, &str)]) -> (Cluster, Shared) {
    let flink = Shared::new(Mutex::new(Flink { slots: 4, ..Flink::default() }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().fallback(answer).with_state(flink.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (cluster(&[&[("url", &*url), ("broker", "mqtt://broker")], more].concat()).unwrap(), flink)
}

async fn start_with_jar() -> (Cluster, Shared) {
    let (cluster, flink) = start(&[]).await;
    let jar = json!({"id": "ours", "name": "transom-flink.jar", "uploaded": 1});
    flink.lock().unwrap().jars.push(jar);
    (cluster, flink)
}

#[test]
fn options_are_checked_and_no_login_is_shown() {
    let (url, broker) = (("url", "http://ann:secret@flink:8081/"), ("broker", "mqtt://broker"));
    assert_eq!(cluster(&[url, broker]).unwrap().address(), "http://flink:8081");
    for wrong in [
        ("url", "flink:8081"),
        ("broker", "http://broker"),
        ("parallelism", "0"),
        ("checkpoint_interval", "1 ms"),
        ("checkpoint_folder", "checkpoints"),
    ] {
        assert_eq!(cluster(&[wrong, url, broker]).err().unwrap().option(), Some(wrong.0));
    }
}

#[tokio::test]
async fn a_check_names_what_is_missing() {
    let (cluster, flink) = start(&[]).await;
    assert!(
        cluster.check(1, "q").await.unwrap_err().to_string().contains("has no transom-flink.jar")
    );
    flink.lock().unwrap().slots = 1;
    assert!(cluster.check(1, "q").await.unwrap_err().to_string().contains("needs 2 task slots"));
}

#[tokio::test]
async fn a_full_cluster_takes_only_a_replacement() {
    let (cluster, _flink) = start_with_jar().await;
    assert!(cluster.check(3, "peak:").await.is_err());
    cluster.submit("peak:1", "d1", "big", "SELECT 1;").await.unwrap();
    cluster.submit("mean:1", "d2", "big", "SELECT 1;").await.unwrap();
    let refusal = cluster.check(1, "other:").await.unwrap_err().to_string();
    assert!(refusal.ends_with("has 0 free of 4"), "{refusal}");
    cluster.check(1, "peak:").await.unwrap();
    assert!(cluster.check(2, "peak:").await.is_err());
}

#[tokio::test]
async fn only_our_jar_is_uploaded_and_only_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (cluster, flink) = start(&[("jar", file.path().to_str().unwrap())]).await;
    std::fs::write(&file, "something private").unwrap();
    assert!(cluster.check(1, "q").await.unwrap_err().to_string().contains("is not a jar"));
    std::fs::write(&file, "PK transom/flink/Runner.class").unwrap();
    cluster.check(1, "q").await.unwrap();
    cluster.check(1, "q").await.unwrap();
    assert_eq!(flink.lock().unwrap().jars.len(), 1);
}

#[tokio::test]
async fn a_job_starts_once_until_it_is_cancelled() {
    let (cluster, flink) = start_with_jar().await;
    let submit = || cluster.submit("peak", "d1", "big", "SELECT 1;");
    tokio::try_join!(submit(), submit()).unwrap();
    submit().await.unwrap();
    let jobs = cluster.jobs().await.unwrap();
    assert!(matches!(&jobs[..], [Job { name, failure: None, .. }] if name == "peak"), "{jobs:?}");

    cluster.cancel("peak").await.unwrap();
    assert_eq!(cluster.jobs().await.unwrap(), []);
    flink.lock().unwrap().jobs.clear();
    submit().await.unwrap();
    assert_eq!(cluster.jobs().await.unwrap().len(), 1);
    assert_eq!(flink.lock().unwrap().runs.len(), 2);
}

#[tokio::test]
async fn a_failed_job_says_why() {
    let (cluster, flink) = start_with_jar().await;
    cluster.submit("peak", "d1", "big", "SELECT 1;").await.unwrap();
    flink.lock().unwrap().exceptions.push(json!({"stacktrace": TRACE}));
    flink.lock().unwrap().jobs[0]["state"] = "FAILED".into();
    assert_eq!(cluster.jobs().await.unwrap()[0].failure.as_deref(), Some("rows are lost"));
}

#[tokio::test]
async fn a_cluster_that_starts_its_task_managers_gets_a_job_with_no_slot_free() {
    let (cluster, flink) = start_with_jar().await;
    flink.lock().unwrap().slots = 0;
    cluster.check(1, "peak:").await.unwrap();
    cluster.submit("peak:1", "d1", "big", "SELECT 1;").await.unwrap();

    flink.lock().unwrap().slots = 2;
    assert!(cluster.check(1, "mean:").await.is_err());
    let target = json!({"key": "execution.target", "value": "kubernetes-session"});
    flink.lock().unwrap().config.push(target);
    cluster.submit("mean:1", "d2", "big", "SELECT 1;").await.unwrap();
    assert_eq!(flink.lock().unwrap().runs.len(), 2);
}

#[tokio::test]
async fn a_job_that_restarts_runs_only_once_it_has_lasted() {
    let (cluster, flink) = start_with_jar().await;
    flink.lock().unwrap().exceptions.push(json!({"stacktrace": TRACE}));
    let restarting = Some("is restarting: rows are lost");
    for (state, since, expected) in
        [("RESTARTING", 0, restarting), ("RUNNING", 99_000, restarting), ("RUNNING", 70_000, None)]
    {
        flink.lock().unwrap().jobs = vec![json!({
            "jid": "1", "name": "peak", "state": state,
            "start-time": 1000, "duration": 99_000, "last-modification": since,
        })];
        let [job] = &cluster.jobs().await.unwrap()[..] else { unreachable!() };
        assert_eq!((job.obstacle.as_deref(), &job.failure), (expected, &None));
    }
}
