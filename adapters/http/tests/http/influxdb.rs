use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use transom_http::InfluxDb;
use transom_sdk::conformance::{Behaviour, Device, Kit};
use transom_sdk::testing::{TestHost, change, configure, stream};
use transom_sdk::{Adapter, Position, Sink, SinkError, Type, Value, async_trait};

use crate::{listen, mock};

fn sink(given: &[(&str, &str)]) -> Result<Box<dyn Sink>, String> {
    let columns =
        [("the room", Type::Text), ("n", Type::Integer), ("x", Type::Float), ("a=b", Type::Text)];
    configure(given, |options| InfluxDb::default().sink(&stream(&columns), options))
}

fn line(row: [Value; 4]) -> Result<String, String> {
    let given = [
        ("url", "http://a.test"),
        ("database", "d"),
        ("measurement", "a, b"),
        ("tags", "The Room"),
    ];
    let sent = sink(&given).unwrap().dry_run(&change(&row, false));
    sent.map(|sent| String::from_utf8(sent.payload).unwrap()).map_err(|why| why.to_string())
}

#[test]
fn values_are_escaped_and_nulls_are_left_out() {
    let full = line(["a b,c=d\\e".into(), 1.into(), 2.0.into(), "\"\\".into()]);
    assert_eq!(full.unwrap(), r#"a\,\ b,the\ room=a\ b\,c\=d\e n=1i,x=2,a\=b="\"\\" 0"#);
    let empty = line(["".into(), Value::Null, Value::Null, Value::Null]);
    assert_eq!(empty.unwrap(), r"a\,\ b present=true 0");
    for tag in ["a\nb n=1", "a\\", "a\\ b"] {
        let refusal = line([tag.into(), 1.into(), Value::Null, Value::Null]).unwrap_err();
        assert!(refusal.contains("InfluxDB cannot take"), "{refusal}");
    }
}

#[tokio::test]
async fn version_2_is_sent_a_token_and_only_its_known_words_are_shown() {
    let mut server = mock(422, "hush: field type conflict").await;
    let url = format!("{}/influx/", server.url);
    let mut sink =
        sink(&[("url", &url), ("bucket", "a&b"), ("org", "o"), ("token", "hush")]).unwrap();
    let row = change(&[Value::Null, 1.into(), Value::Null, Value::Null], false);
    let outcome = sink.write(&TestHost::default().shared(), &row).await;
    let Err(SinkError::Refused(why)) = outcome else { panic!("{outcome:?}") };
    assert!(why.to_string().ends_with("Entity: field type conflict"), "{why}");
    let request = r"POST /influx/api/v2/write?bucket=a%26b&org=o Token hush t n=1i 0\n";
    assert_eq!(server.requests.recv().await.unwrap(), request);
}

#[test]
fn a_mistake_in_the_options_is_named() {
    for (given, why) in [
        (&[("bucet", "b")][..], "did you mean `bucket`"),
        (&[], "add database"),
        (&[("bucket", "b"), ("database", "d")], "not both"),
        (&[("database", "d"), ("tags", "n, the rom")], "did you mean `the room`"),
        (&[("database", "d"), ("time_column", "n")], "not a TIMESTAMP"),
        (&[("database", "d"), ("measurement", "#m")], "start with"),
    ] {
        let refusal = sink(&[given, &[("url", "http://a.test")]].concat()).err().unwrap();
        assert!(refusal.contains(why), "{refusal}");
    }
}

/// A server's behaviour, and the lines that it has taken.
struct Server(Mutex<Behaviour>, Mutex<Vec<String>>);

#[async_trait]
impl Device for Server {
    async fn behave(&self, how: Behaviour) {
        *self.0.lock().unwrap() = how;
    }
}

async fn serve() -> (Arc<Server>, Box<dyn Sink>) {
    let server = Arc::new(Server(Behaviour::Well.into(), Mutex::default()));
    let shared = server.clone();
    let write = async move |lines: String| {
        let how = *shared.0.lock().unwrap();
        match how {
            Behaviour::Well => {}
            Behaviour::Slow => tokio::time::sleep(Duration::from_secs(1)).await,
            Behaviour::Hung => std::future::pending().await,
            Behaviour::Garbage => return (StatusCode::OK, "<html>"),
            Behaviour::Off => return (StatusCode::BAD_GATEWAY, ""),
        }
        shared.1.lock().unwrap().extend(lines.lines().map(str::to_owned));
        (StatusCode::NO_CONTENT, "")
    };
    let (listener, url) = listen().await;
    let router = axum::Router::new().route("/write", axum::routing::post(write));
    tokio::spawn(axum::serve(listener, router).into_future());
    (server, sink(&[("url", &url), ("database", "d")]).unwrap())
}

#[tokio::test]
async fn it_conforms() {
    let (server, sink) = serve().await;
    let row = change(&["lab".into(), 1.into(), Value::Null, Value::Null], false);
    Kit::new(&*server).sink(sink, &row, async || server.1.lock().unwrap().len()).await.unwrap();
}

#[tokio::test]
async fn equal_rows_of_one_instant_are_points_of_their_own_however_they_are_batched() {
    let ((server, mut sink), host) = (serve().await, TestHost::default().shared());
    let rows = vec![change(&["lab".into(), 1.into(), Value::Null, Value::Null], false); 3000];
    for (first, count) in [(0, 2000), (1500, 1500), (7, 1)] {
        sink.write_batch(&host, Position::new(4, first), &rows[..count]).await.unwrap();
    }
    assert_eq!(server.1.lock().unwrap().iter().collect::<HashSet<_>>().len(), 3000);
}
