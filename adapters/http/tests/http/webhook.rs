use transom_http::Http;
use transom_sdk::testing::{TestHost, change, configure, stream};
use transom_sdk::{Adapter, Sink, SinkError, Type};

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
async fn a_row_waits_unless_it_is_at_fault() {
    for (status, waits) in [(400, false), (401, true), (429, true), (502, true)] {
        let error = write(&[("url", &mock(status, "").await.url)]).await.unwrap_err();
        assert_eq!(matches!(error, SinkError::Away(_)), waits, "{error:?}");
    }
    let (_hung, url) = listen().await;
    let outcome = write(&[("url", &url), ("timeout", "50 ms")]).await;
    assert!(matches!(outcome, Err(SinkError::Away(_))));
}

#[test]
fn a_row_cannot_choose_the_host() {
    for url in ["http://{room}/x", "https://a.test{room}", "http:{room}", "{room}"] {
        assert!(sink(&[("url", url)]).is_err(), "{url}");
    }
    assert!(sink(&["url", "token", "ca", "payload"].map(|name| (name, "unread:"))).is_ok());
}
