//! The Twilio sender against a mock on loopback.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use transom_mms::Twilio;
use transom_sdk::testing::{TestHost, action, configure};
use transom_sdk::{Adapter, Blob, Call, CallError, Function, Interface, Service, Type, Value};

const INPUTS: &[(&str, Type)] = &[("to", Type::Text), ("body", Type::Text), ("photo", Type::Blob)];
const ACCEPTED: &str = r#"{"sid":"MM1","status":"queued","error_code":null}"#;

fn send() -> Function {
    action("send", INPUTS, &[("id", Type::Text)])
}

fn sender(function: Function, url: &str) -> Result<Arc<dyn Service>, String> {
    let given = [("url", url), ("account", "AC1"), ("token", "secret:hunter2"), ("from", "+100")];
    configure(&given, |options| {
        Twilio::default().service(&Interface::new("i", vec![function], vec![]), options)
    })
}

/// A sender whose API gives this answer, and the requests that the API gets.
async fn mock(status: u16, answer: &'static str) -> (Arc<dyn Service>, mpsc::Receiver<String>) {
    let (requests, received) = mpsc::channel(8);
    let handle = async move |uri: Uri, headers: HeaderMap, body: String| {
        let login = headers["authorization"].to_str().unwrap();
        requests.send(format!("{uri} {login} {body}")).await.unwrap();
        (StatusCode::from_u16(status).unwrap(), [("location", "/again")], answer)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
    (sender(send(), &url).unwrap(), received)
}

async fn call(service: &dyn Service, photo: Value) -> Result<Vec<Vec<Value>>, CallError> {
    let call = Call::new(send().into(), vec!["+200".into(), "a&To=b".into(), photo], "k");
    service.call(&TestHost::default().shared(), &call).await
}

#[tokio::test]
async fn a_photo_goes_by_url_and_a_null_one_leaves_the_text() {
    let (service, mut requests) = mock(201, ACCEPTED).await;
    let text = "/2010-04-01/Accounts/AC1/Messages.json Basic QUMxOmh1bnRlcjI= \
                To=%2B200&From=%2B100&Body=a%26To%3Db";
    assert_eq!(call(&*service, Value::Null).await, Ok(vec![vec!["MM1".into()]]));
    assert_eq!(requests.recv().await.unwrap(), text);
    let photo = Blob::new("jpeg");
    call(&*service, photo.clone().into()).await.unwrap();
    let media = format!("MediaUrl=https%3A%2F%2Fblobs.test%2F{}", photo.digest());
    assert_eq!(requests.recv().await.unwrap(), format!("{text}&{media}"));
}

#[tokio::test]
async fn each_status_has_its_outcome_after_one_request() {
    let answer = r#"{"code":20003,"message":"AC1 and hunter2 are wrong"}"#;
    for (status, is_sure) in [(401, true), (500, false), (307, false), (200, false)] {
        let (service, requests) = mock(status, answer).await;
        let error = call(&*service, Value::Null).await.unwrap_err();
        assert!(matches!(
            (&error, is_sure),
            (CallError::Refused(_), true) | (CallError::Unclear(_), false)
        ));
        assert!(error.to_string().ends_with("error 20003: … and … are wrong"), "{error}");
        assert_eq!(requests.len(), 1);
    }
}

#[tokio::test]
async fn a_busy_account_is_away() {
    for status in [429, 503] {
        let (service, _requests) = mock(status, "{}").await;
        assert!(matches!(call(&*service, Value::Null).await, Err(CallError::Unreachable(_))));
    }
}

#[tokio::test]
async fn a_link_that_is_lost_differs_from_one_never_made() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = sender(send(), &format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let hang_up = async move { listener.accept().await.unwrap().0.readable().await.unwrap() };
    let (outcome, ()) = tokio::join!(call(&*service, Value::Null), hang_up);
    assert!(matches!(outcome, Err(CallError::Lost(_))), "{outcome:?}");
    assert!(matches!(call(&*service, Value::Null).await, Err(CallError::Unreachable(_))));
}

#[test]
fn an_interface_that_does_not_fit_is_refused_with_the_form() {
    let mut function = send();
    function.is_action = false;
    let without_number = action("send", &INPUTS[2..], &[("id", Type::Text)]);
    for misfit in [function, without_number, action("send", INPUTS, &[("id", Type::Integer)])] {
        let error = sender(misfit, "unread:").err().unwrap();
        assert!(error.ends_with("ACTION send(number TEXT, body TEXT, photo BLOB) : (id TEXT)"));
    }
    assert!(sender(action("text", &INPUTS[..2], &[("ok", Type::Boolean)]), "unread:").is_ok());
}
