use std::time::Duration;

use axum::http::StatusCode;
use transom_http::Http;
use transom_sdk::testing::{TestHost, change, configure, stream, table};
use transom_sdk::{Adapter, Position, Sink, SinkError, Type};

use crate::{listen, mock};

fn sink(given: &[(&str, &str)]) -> Result<Box<dyn Sink>, String> {
    configure(given, |options| Http::default().sink(&stream(&[("room", Type::Text)]), options))
}

async fn write(given: &[(&str, &str)]) -> Result<(), SinkError> {
    let row = change(&["a/b?".into()], false);
    sink(given).unwrap().write(&TestHost::default().shared(), &row).await
}

#[tokio::test]
async fn a_row_is_posted_and_stays_data_in_the_url() {
    let mut hook = mock(204, "").await;
    assert_eq!(write(&[("url", &format!("{}/rooms/{{room}}", hook.url))]).await, Ok(()));
    assert_eq!(hook.requests.recv().await.unwrap(), r#"POST /rooms/a%2Fb%3F {"room":"a/b?"}"#);
}

#[tokio::test]
async fn a_row_stays_data_in_a_form() {
    let mut hook = mock(204, "").await;
    for (option, body) in [
        (("format", "form"), "room=a%2Fb%3F"),
        (("payload", "k=1&m=In {room}"), "k=1&m=In%20a%2Fb%3F"),
    ] {
        write(&[("url", &hook.url), ("header.X-Api-Key", "key"), option]).await.unwrap();
        assert_eq!(hook.requests.recv().await.unwrap(), format!("POST / key {body}"));
    }
}

#[tokio::test]
async fn a_row_that_is_refused_with_a_success_is_offered_again() {
    let hook = mock(200, r#"{"ok":false}"#).await;
    let outcome = write(&[("url", &hook.url), ("ok_if", "$.ok")]).await;
    assert!(matches!(outcome, Err(SinkError::Failed(_))), "{outcome:?}");
}

#[test]
fn a_header_cannot_break_the_request() {
    for (header, why) in [
        (("header.X-A", "a\r\nX-B: b"), "no header can carry"),
        (("header.X A", "a"), "no header can have that name"),
        (("header.Content-Length", "0"), "the adapter sets this header itself"),
    ] {
        assert!(sink(&[("url", "http://a.test"), header]).err().unwrap().ends_with(why));
    }
}

#[tokio::test]
async fn a_row_waits_unless_it_is_at_fault() {
    let kind = |outcome| match outcome {
        Err(SinkError::Away(_)) => "away",
        Err(SinkError::Failed(_)) => "failed",
        Err(SinkError::Refused(_)) => "refused",
        other => panic!("{other:?}"),
    };
    for (statuses, expected) in [
        (&[400, 413, 422][..], "refused"),
        (&[401, 429, 503], "away"),
        (&[301, 302, 403, 404, 410, 500, 502], "failed"),
    ] {
        for status in statuses {
            let outcome = write(&[("url", &mock(*status, "").await.url)]).await;
            assert_eq!(kind(outcome), expected, "{status}");
        }
    }
    let (hung, url) = listen().await;
    assert_eq!(kind(write(&[("url", &url), ("timeout", "50 ms")]).await), "failed");
    let too_long = format!("{url}/{}/{{room}}", "x".repeat(70_000));
    assert_eq!(kind(write(&[("url", &too_long)]).await), "refused");
    drop(hung);
    assert_eq!(kind(write(&[("url", &url)]).await), "away");
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_as_a_date_by_the_server_s_clock() {
    for (header, seconds) in [
        ("120", Some(120)),
        ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
        ("soon", None),
    ] {
        let headers = [("retry-after", header), ("date", "Sun, 06 Nov 1994 08:49:37 GMT")];
        let busy = async move || (StatusCode::TOO_MANY_REQUESTS, headers);
        let (listener, url) = listen().await;
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(busy)).into_future());
        let pause = match write(&[("url", &url)]).await {
            Err(SinkError::Busy(_, pause)) => Some(pause),
            _ => None,
        };
        assert_eq!(pause, seconds.map(Duration::from_secs), "{header}");
    }
}

#[test]
fn a_row_cannot_choose_the_host() {
    for url in ["http://{room}/x", "https://a.test{room}", "http:{room}", "{room}"] {
        assert!(sink(&[("url", url)]).is_err(), "{url}");
    }
    assert!(sink(&["url", "token", "ca", "payload"].map(|name| (name, "unread:"))).is_ok());
}

#[tokio::test]
async fn a_batch_is_a_json_array_or_a_line_for_each_row() {
    let mut hook = mock(204, "").await;
    let (host, schema) = (TestHost::default().shared(), table(&[("room", Type::Text)]));
    let changes = [change(&["a\nb".into()], false), change(&["c".into()], true)];
    for (payload, body) in [
        (r#"{"{op}":{room}}"#, r#"[{"+":"a\nb"},{"-":"c"}]"#),
        ("{op} {room}", r"+ a b\n- c\n"),
        (r#"{"r":{room}}"#, r#"[{"r":"a\nb"}]"#),
    ] {
        let given = [("url", hook.url.as_str()), ("batch", "10"), ("payload", payload)];
        let mut sink = configure(&given, |options| Http::default().sink(&schema, options)).unwrap();
        sink.write_batch(&host, Position::new(1, 0), &changes).await.unwrap();
        assert_eq!(hook.requests.recv().await.unwrap(), format!("POST / {body}"));
    }
}

#[test]
fn a_batch_needs_one_url_and_a_body_that_can_hold_it() {
    for (url, option, why) in [
        ("http://a.test/{room}", ("method", "PUT"), "one URL"),
        ("http://a.test", ("method", "GET"), "no body"),
        ("http://a.test", ("format", "form"), "a form"),
    ] {
        assert!(sink(&[("url", url), ("batch", "10"), option]).err().unwrap().contains(why));
    }
}
