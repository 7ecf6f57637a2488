//! Secrets reach their peer, and nothing else.

use std::path::Path;

use axum::extract::Request;
use axum::http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use transom_mdns::{Interfaces, Mdns};

use crate::support::{Ended, Gateway, folder, transom, within};

/// A peer that refuses every request and quotes it back. It also hands each over.
async fn tell_tale() -> (u16, mpsc::UnboundedReceiver<String>) {
    let (heard, requests) = mpsc::unbounded_channel();
    let refuse = async move |request: Request| {
        let login = request.headers().get("authorization").map(|login| login.to_str().unwrap());
        let words = format!("{} {} {}", request.method(), request.uri(), login.unwrap_or("-"));
        _ = heard.send(words.clone());
        (StatusCode::BAD_REQUEST, words)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    (port, requests)
}

fn all_text_in(folder: &Path) -> String {
    let text = |path: &Path| match path.is_dir() {
        true => all_text_in(path),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned(),
    };
    std::fs::read_dir(folder).unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

#[tokio::test]
async fn a_secret_is_in_no_log_error_answer_or_stored_file() {
    let (port, mut requests) = tell_tale().await;
    let keys = folder(&[("token", "hush-file\r\n")]);
    let rules = format!(
        "CREATE STREAM s (n INTEGER);
        CREATE SINK hook FROM s USING http WITH (url = env('HOOK'));
        CREATE SERVICE INTERFACE i {{ FUNCTION f() : (x TEXT) }};
        CREATE SERVICE device IMPLEMENTS i USING http
          WITH (url = 'http://127.0.0.1:{port}', token = file('{}'));
        CREATE SERVICE program IMPLEMENTS i USING exec WITH (command = env('COMMAND'));",
        keys.path().join("token").display()
    );
    let gateway = Gateway::start_with(&rules, |run| {
        run.env("HOOK", format!("http://127.0.0.1:{port}/hush-path"));
        run.env("COMMAND", "ls hush-argument").env("TRANSOM_LOG", "transom=trace");
        run.args(["--data", "data"])
    })
    .await;
    let mut errors = gateway.watch("sys.errors").await;
    let mut shown = String::new();
    for call in ["INSERT INTO s VALUES (1)", "CALL device.f()", "CALL program.f()"] {
        shown += &Gateway::answer(gateway.post("/v1/sql", call)).await.1.to_string();
    }
    errors.find(|error| error["source"] == "hook").await;
    let mut heard = String::new();
    while !(heard.contains("/hush-path") && heard.contains("Bearer hush-file")) {
        heard += &within("the secrets at their peer", requests.recv()).await.unwrap();
    }

    let looks = "SHOW SINKS; SHOW SERVICES; DESCRIBE device; DESCRIBE program;
        SELECT * FROM sys.errors; SELECT * FROM sys.calls";
    shown += &Gateway::success(gateway.post("/v1/sql", looks)).await.to_string();
    shown += &Gateway::success(gateway.get("/v1/decisions")).await.to_string();
    shown += &gateway.process.signal("TERM").await.stderr;
    assert!(shown.contains("env('HOOK')") && !shown.contains("hush"), "{shown}");
    assert!(!all_text_in(&gateway.folder.path().join("data")).contains("hush"));
}

#[tokio::test]
async fn a_password_typed_into_a_statement_is_not_shown_back() {
    let sink = "CREATE SINK out FROM s USING http WITH (url = 'http://me:hush@127.0.0.1:1'";
    let gateway = Gateway::start(&format!("CREATE STREAM s (n INTEGER); {sink})")).await;
    let definition = gateway.sql("SHOW SINKS").await[0]["definition"].take();
    assert_eq!(definition, format!("{})", sink.replace("hush", "***")));

    let folder = folder(&[("rules.sql", &format!("{sink}, password = 'hush' oops)"))]);
    let ended = Ended::of(&mut transom(&folder, &["check", "rules.sql"])).await;
    ended.expect(1, &["password = '****' oops"]);
    assert!(!ended.stderr.contains("hush"), "{}", ended.stderr);
}

#[tokio::test]
async fn a_typed_secret_works_after_a_restart_and_a_backup_asks_for_it_again() {
    let (port, mut requests) = tell_tale().await;
    let service = |name| {
        format!(
            "CREATE SERVICE {name} IMPLEMENTS i USING http WITH (url = 'http://127.0.0.1:{port}/?key=hush-{name}');"
        )
    };
    let rules =
        format!("CREATE SERVICE INTERFACE i {{ FUNCTION f() : (x TEXT) }}; {}", service("filed"));
    let gateway = Gateway::start_with(&rules, |run| run.arg("--data=data")).await;
    gateway.sql(&service("sent")).await;
    let gateway = Gateway::resume(gateway.end("KILL").await, |run| run.arg("--data=data")).await;
    let mut shown = gateway.sql("DESCRIBE sent").await.to_string();
    for name in ["filed", "sent"] {
        let call = gateway.post("/v1/sql", format!("CALL {name}.f()"));
        shown += &Gateway::answer(call).await.1.to_string();
        while !within("a call", requests.recv())
            .await
            .unwrap()
            .contains(&format!("key=hush-{name}"))
        {}
    }
    shown += &gateway.rows("sys.calls").await.to_string();
    Ended::of(&mut gateway.command(&["backup", "copy", "--data=data"])).await.expect(0, &[]);
    let folder = gateway.end("TERM").await;
    shown.extend(["data", "copy"].map(|name| all_text_in(&folder.path().join(name))));
    assert!(shown.contains("key=***") && !shown.contains("hush"));

    let restored = Gateway::resume(folder, |run| run.arg("--data=copy")).await;
    restored.process.stderr.after("sent: not connected: the secret that was typed in `url`").await;
    Gateway::answer(restored.post("/v1/sql", "CALL filed.f()")).await;
    while !within("a call", requests.recv()).await.unwrap().contains("key=hush-filed") {}
}

#[tokio::test]
async fn another_host_that_takes_an_admitted_name_waits_and_is_sent_no_login() {
    let Some(_network) = transom_netns::confine() else { return };
    let ((own_port, mut own), (other_port, mut other)) = (tell_tale().await, tell_tale().await);
    let mdns = Mdns::new(Interfaces::Loopback);
    let door = mdns.announce("_http._tcp", "door", own_port, &[("uid", "front")]).unwrap();
    let rules = "CREATE SERVICE INTERFACE i { EVENT opened : (n INTEGER) };
        CREATE DISCOVERY doors IMPLEMENTS i USING http WITH (token = 'hush');
        ADMIT SERVICE front;";
    let gateway = Gateway::start_with(rules, |run| run.arg("--mdns=loopback")).await;
    while !within("the login", own.recv()).await.unwrap().contains("hush") {}

    let folder = gateway.end("TERM").await;
    drop(door);
    let _laptop = mdns.announce("_http._tcp", "laptop", other_port, &[("uid", "front")]).unwrap();
    let gateway = Gateway::resume(folder, |run| run.arg("--mdns=loopback")).await;
    gateway.process.stderr.after("front: it was admitted as the host").await;
    assert_eq!(gateway.rows("sys.services").await[0]["state"], "waiting");
    let mut next = async || within("a request", other.recv()).await.unwrap();
    assert_eq!([next().await, next().await], ["OPTIONS / -"; 2]);
    gateway.sql("ADMIT SERVICE front").await;
    while next().await != "GET /opened Bearer hush" {}
}

#[tokio::test]
async fn a_discovered_device_is_sent_the_login_only_while_it_is_admitted() {
    let Some(_network) = transom_netns::confine() else { return };
    let (port, mut requests) = tell_tale().await;
    let mdns = Mdns::new(Interfaces::Loopback);
    let _announced = mdns.announce("_http._tcp", "door", port, &[]).unwrap();
    let rules = "CREATE SERVICE INTERFACE i { EVENT opened : (n INTEGER) };
        CREATE DISCOVERY doors IMPLEMENTS i USING http WITH (token = env('LOGIN'));";
    let gateway =
        Gateway::start_with(rules, |run| run.arg("--mdns=loopback").env("LOGIN", "hush")).await;
    let mut next = async || within("a request", requests.recv()).await.unwrap();
    const PING: &str = "OPTIONS / -";

    // Pings are seconds apart, so a request for events would come between two.
    assert_eq!([next().await, next().await], [PING; 2]);
    gateway.sql("ADMIT SERVICE door").await;
    while next().await != "GET /opened Bearer hush" {}

    // It is refused, and so would be made again and again.
    gateway.sql("REVOKE SERVICE door").await;
    while [next().await, next().await] != [PING; 2] {}
    assert_eq!(next().await, PING);
}
