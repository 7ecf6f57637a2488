use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use tokio::net::TcpListener;
use transom_http::Http;
use transom_sdk::testing::{Recorder, TestHost, action, configure};
use transom_sdk::{Adapter, Announcement, Call, CallError, Event, Field, Function, Interface};
use transom_sdk::{Found, Registry, Service, Sighting, Type, Value};

use crate::{listen, mock};

fn open() -> Function {
    action("open", &[("door", Type::Text)], &[("done", Type::Boolean)])
}

fn service(events: Vec<Event>, given: &[(&str, &str)]) -> Arc<dyn Service> {
    let interface = Interface::new("i", vec![open()], events);
    configure(given, |options| Http::default().service(&interface, options)).unwrap()
}

async fn call(given: &[(&str, &str)]) -> Result<Vec<Vec<Value>>, CallError> {
    let call = Call::new(open().into(), vec!["a b".into()], "key-1");
    service(Vec::new(), given).call(&TestHost::default().shared(), &call).await
}

fn watch(service: Arc<dyn Service>) -> Arc<Recorder> {
    let heard = Recorder::new();
    let link = heard.clone();
    tokio::spawn(async move { service.watch(&TestHost::default().shared(), link).await });
    heard
}

#[tokio::test]
async fn an_action_is_a_post_with_its_key_unless_remapped() {
    let mut device = mock(200, r#"{"done":true}"#).await;
    assert_eq!(call(&[("url", &device.url)]).await, Ok(vec![vec![true.into()]]));
    assert_eq!(device.requests.recv().await.unwrap(), r#"POST /open key-1 {"door":"a b"}"#);
    let url = format!("{}/api/?v=2", device.url);
    let given = [("url", &*url), ("token", "t"), ("open.method", "GET"), ("open.path", "/relay")];
    call(&given).await.unwrap();
    assert_eq!(
        device.requests.recv().await.unwrap(),
        "GET /api/relay?v=2&door=a%20b Bearer t key-1"
    );
}

#[tokio::test]
async fn each_status_has_its_outcome_after_one_request() {
    for (status, is_sure) in [(409, true), (501, true), (307, true), (303, false), (500, false)] {
        let device = mock(status, "jammed").await;
        let error = call(&[("url", &device.url)]).await.unwrap_err();
        assert_eq!(matches!(error, CallError::Refused(_)), is_sure, "{error:?}");
        assert_eq!(matches!(error, CallError::Unclear(_)), !is_sure, "{error:?}");
        assert!(error.to_string().ends_with(": jammed"), "{error}");
        assert_eq!(device.requests.len(), 1);
    }
}

#[tokio::test]
async fn a_busy_device_is_away_for_as_long_as_it_asks() {
    let (host, call) =
        (TestHost::default().shared(), Call::new(open().into(), vec!["a".into()], "k"));
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE] {
        for (pause, expected) in [("0", 2), ("600", 1), ("18446744073709551615", 1)] {
            let ((listener, url), requests) = (listen().await, Arc::new(AtomicUsize::new(0)));
            let counted = requests.clone();
            let busy = async move || {
                counted.fetch_add(1, Ordering::Relaxed);
                (status, [("retry-after", pause)])
            };
            tokio::spawn(axum::serve(listener, axum::Router::new().fallback(busy)).into_future());
            let device = service(Vec::new(), &[("url", &url)]);
            for _ in 0..2 {
                assert!(matches!(device.call(&host, &call).await, Err(CallError::Unreachable(_))));
            }
            assert_eq!(requests.load(Ordering::Relaxed), expected, "{status}, {pause}");
        }
    }
}

#[tokio::test]
async fn garbage_and_an_oversized_answer_are_unclear() {
    for (answer, why) in [("<html>".into(), "unreadable"), (vec![b' '; 17 << 20], "16 MiB")] {
        let error = call(&[("url", &mock(200, answer).await.url)]).await.unwrap_err();
        assert!(matches!(&error, CallError::Unclear(it) if it.to_string().contains(why)));
    }
}

#[tokio::test]
async fn a_link_that_is_lost_differs_from_one_never_made() {
    let (listener, url) = listen().await;
    let given = [("url", &*url)];
    let (lost, ()) = tokio::join!(call(&given), async move {
        let (socket, _) = listener.accept().await.unwrap();
        socket.readable().await.unwrap();
    });
    let refused = call(&given).await;
    assert!(matches!((lost, refused), (Err(CallError::Lost(_)), Err(CallError::Unreachable(_)))));
}

#[tokio::test]
async fn errors_quote_no_secret() {
    let device = mock(403, "hunter2 is wrong").await;
    let secret = format!("secret:{}/hunter2", device.url);
    let with_login = device.url.replace("//", "//me:hunter2@");
    for url in [secret, with_login] {
        let error = call(&[("url", &url)]).await.unwrap_err().to_string();
        assert!(error.ends_with("answered 403 Forbidden") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn events_resume_after_their_stream_ends() {
    let mut device = mock(200, "data: {\"n\":\"x\"}\n\nid: 7\ndata: {\"n\":1}\n\ndata: {").await;
    let rang = Event::new("rang", vec![Field::new("n", Type::Integer)]);
    let heard = watch(service(vec![rang], &[("url", &device.url)]));
    let problem = "! event `rang`: `n`: `x` is not an INTEGER: expected a number";
    for expected in ["rang(NULL)", problem, "rang(1)"].repeat(2) {
        assert_eq!(heard.next().await, expected);
    }
    let requests: Vec<_> = std::iter::from_fn(|| device.requests.try_recv().ok()).collect();
    assert!(requests.contains(&"GET /rang 7".into()), "{requests:?}");
}

#[tokio::test]
async fn a_declared_device_is_absent_while_it_cannot_be_reached() {
    let (listener, url) = listen().await;
    let address = listener.local_addr().unwrap();
    drop(listener);
    let heard = watch(service(Vec::new(), &[("url", &url), ("heartbeat", "20 ms")]));
    assert_eq!(heard.next().await, "absent");
    let listener = TcpListener::bind(address).await.unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
    assert_eq!(heard.next().await, "present");
}

#[tokio::test]
async fn an_announced_device_is_found_and_pinged_without_the_login() {
    let mut device = mock(404, "").await;
    let mut host = TestHost::default();
    for kind in ["lamp", "door"] {
        let txt = vec![("kind".into(), Some(kind.into()))];
        host.sightings.push(Sighting::Seen(Announcement::new(kind, vec![device.address], txt)));
    }
    let interface = Interface::new("i", vec![open()], Vec::new());
    let given = [("match", "kind=door"), ("token", "hunter2")];
    let discovery = configure(&given, |it| Http::default().discovery(&interface, it)).unwrap();
    let heard = Recorder::new();
    tokio::spawn(discovery.run(host.shared(), heard.clone()));
    assert_eq!(heard.next().await, format!("found door at {}", device.url));
    assert_eq!(device.requests.recv().await.unwrap(), "OPTIONS /");
}

/// A device whose `/pressed` gives these answers, each after so many milliseconds, and then none.
async fn scripted(answers: &'static [(u64, &'static str)]) -> String {
    let asked = Arc::new(AtomicUsize::new(0));
    let answer = async move || {
        let Some(&(millis, body)) = answers.get(asked.fetch_add(1, Ordering::Relaxed)) else {
            return std::future::pending().await;
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
        body
    };
    let (listener, url) = listen().await;
    let routes = axum::Router::new().route("/pressed", axum::routing::get(answer));
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

fn pressed() -> Vec<Event> {
    vec![Event::new("pressed", vec![Field::new("times", Type::Integer)])]
}

#[tokio::test]
async fn a_long_poll_is_an_event_for_each_answer_of_a_burst() {
    let url = scripted(&[(150, "2"), (0, "2"), (150, "2"), (0, "3")]).await;
    let heard = watch(service(pressed(), &[("url", &url), ("pressed.longpoll", "true")]));
    for times in [2, 2, 2, 3] {
        assert_eq!(heard.next().await, format!("pressed({times})"));
    }
}

#[tokio::test]
async fn a_polled_state_is_an_event_when_one_of_its_fields_changes() {
    let url = scripted(&[
        (0, r#"{"times":1,"uptime":1}"#),
        (0, r#"{"times":1,"uptime":2}"#),
        (0, r#"{"times":2,"uptime":3}"#),
        (0, r#"{"times":2,"uptime":4}"#),
        (0, r#"{"times":1,"uptime":5}"#),
    ]);
    let heard = watch(service(pressed(), &[("url", &url.await), ("pressed.every", "20 ms")]));
    assert_eq!([heard.next().await, heard.next().await], ["pressed(2)", "pressed(1)"]);
}

#[tokio::test]
async fn a_shared_stream_is_sorted_by_the_names_of_its_events() {
    let stream =
        "event: ping\ndata: 0\n\nevent: log\ndata: 1\n\nevent: Pressed\ndata: 2\n\ndata: 3\n\n";
    let device = mock(200, stream).await;
    let shared = ("pressed.path", "/events");
    let cases: [(&[_], _); 4] = [
        (&[], [1, 2, 3]),
        (&[shared], [2, 3, 2]),
        (&[shared, ("pressed.name", "log")], [1, 3, 1]),
        (&[shared, ("pressed.name", "*")], [1, 2, 3]),
    ];
    for (given, expected) in cases {
        let heard = watch(service(pressed(), &[given, &[("url", &device.url)]].concat()));
        for times in expected {
            assert_eq!(heard.next().await, format!("pressed({times})"), "{given:?}");
        }
    }
}

#[tokio::test]
async fn a_refusal_that_comes_as_a_success_has_failed() {
    let device = mock(200, r#"{"error":"jammed"}"#).await;
    let error = call(&[("url", &device.url), ("failed_if", "$.error")]).await.unwrap_err();
    let why =
        format!(r#"{} answered 200 OK, but `failed_if` holds: {{"error":"jammed"}}"#, device.url);
    assert_eq!(error, CallError::Refused(transom_sdk::Error::new(why)));
}

#[tokio::test]
async fn an_announced_device_is_called_below_its_path_with_the_user_s_headers() {
    struct Caller;
    #[transom_sdk::async_trait]
    impl Registry for Caller {
        async fn found(&self, device: Found) {
            let call = Call::new(open().into(), vec!["a".into()], "k");
            device.service.call(&TestHost::default().shared(), &call).await.unwrap();
        }
        async fn lost(&self, _: &str) {}
        async fn report(&self, _: transom_sdk::Error) {}
    }
    let mut device = mock(200, "true").await;
    let mut host = TestHost::default();
    let txt = vec![("path".into(), Some("/api/".into()))];
    host.sightings.push(Sighting::Seen(Announcement::new("door", vec![device.address], txt)));
    let interface = Interface::new("i", vec![open()], Vec::new());
    let given = [("header.X-Api-Key", "secret:hunter2\n")];
    let discovery = configure(&given, |it| Http::default().discovery(&interface, it)).unwrap();
    tokio::spawn(discovery.run(host.shared(), Arc::new(Caller)));
    let mut requests =
        [device.requests.recv().await.unwrap(), device.requests.recv().await.unwrap()];
    requests.sort();
    assert_eq!(requests, ["OPTIONS /", r#"POST /api/open hunter2 k {"door":"a"}"#]);
}

#[tokio::test]
async fn a_device_that_wants_digest_is_given_nothing_else() {
    let (listener, url) = listen().await;
    let answer = async |headers: HeaderMap| match headers.get("authorization") {
        Some(login) if login.as_bytes().starts_with(br#"Digest username="me""#) => {
            "true".into_response()
        }
        Some(_) => (StatusCode::BAD_REQUEST, "the password was given away").into_response(),
        None => {
            let challenge = r#"Digest realm="x", nonce="y", qop="auth", algorithm=SHA-256"#;
            (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response()
        }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let done = Ok(vec![vec![true.into()]]);
    assert_eq!(call(&[("url", &url), ("user", "me"), ("password", "p")]).await, done);
    assert_eq!(call(&[("url", &url.replace("//", "//me:p@"))]).await, done);
}

#[tokio::test]
async fn a_sole_input_can_travel_as_a_bare_value() {
    let mut device = mock(200, "true").await;
    call(&[("url", &device.url), ("open.format", "value")]).await.unwrap();
    assert_eq!(device.requests.recv().await.unwrap(), r#"POST /open key-1 "a b""#);
}
