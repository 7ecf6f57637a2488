use axum::http::{Method, StatusCode};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::within;

/// A bell or a webhook over HTTP, which notes the `n` of all that is posted to it.
#[derive(Clone)]
pub struct Device {
    pub url: String,
    heard: watch::Sender<Vec<i64>>,
    /// While this is unset, it takes nothing and says that it is away.
    pub is_up: watch::Sender<bool>,
    /// While this is unset, it holds back its answers.
    pub answers: watch::Sender<bool>,
}

impl Device {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (is_up, answers) = (watch::Sender::new(true), watch::Sender::new(true));
        let device = Self { url, heard: Default::default(), is_up, answers };
        let own = device.clone();
        let serve = async move |method: Method, body: String| {
            if !*own.is_up.borrow() {
                return (StatusCode::SERVICE_UNAVAILABLE, "");
            }
            if method == Method::POST {
                let n = body.parse::<Value>().unwrap()["n"].as_i64().unwrap();
                own.heard.send_modify(|heard| heard.push(n));
                _ = own.answers.subscribe().wait_for(|answers| *answers).await.map(drop);
            }
            (StatusCode::OK, r#"{"ok":true}"#)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        device
    }

    /// Rules by which it rings, at most once, for each row of the stream `presses`.
    pub fn as_bell(&self) -> String {
        format!(
            "CREATE SERVICE INTERFACE bell {{ ACTION ring(n INTEGER) : (ok BOOLEAN) TIMEOUT 1 MINUTE }};
             CREATE VIRTUAL TABLE bells (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
             BINDING PATTERNS FOR bells USING bell {{ ACTION ring(n) : (ok) }};
             CREATE SERVICE hall IMPLEMENTS bell USING http WITH (url = '{}');
             CREATE QUERY rung WITH (retain = '1 day') AS
                 SELECT p.n, b.ok FROM presses p, bells b WHERE b.n = p.n;",
            self.url
        )
    }

    /// Waits for `n`, and gives all that it has heard by then.
    pub async fn until(&self, n: i64) -> Vec<i64> {
        let mut heard = self.heard.subscribe();
        within("the device", heard.wait_for(|heard| heard.contains(&n))).await.unwrap().clone()
    }
}
