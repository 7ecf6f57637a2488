//! Server-sent events, and coming back for them.

use serde_json::{Value, json};

use crate::support::{Gateway, Lines};

const RULES: &str = "CREATE TABLE t (n INTEGER); CREATE STREAM s (n INTEGER);";

struct Events {
    lines: Lines,
    last_id: String,
}

impl Events {
    /// Reads as far as the first id, and returns the name of any event that came with it.
    async fn open(gateway: &Gateway, table: &str, last_id: &str) -> (Self, Option<String>) {
        let request = gateway.get(&format!("/v1/tables/{table}/changes"));
        let request =
            request.header("accept", "text/event-stream").header("last-event-id", last_id);
        let mut events = Self { lines: Lines::of(request).await, last_id: String::new() };
        let (name, _) = events.next().await;
        (events, name)
    }

    async fn next(&mut self) -> (Option<String>, Value) {
        let (mut name, mut data) = (None, Value::Null);
        loop {
            match self.lines.line().await.unwrap().split_once(':') {
                Some(("event", value)) => name = Some(value.trim().to_owned()),
                Some(("data", value)) => data = value.parse().unwrap(),
                Some(("id", value)) => self.last_id = value.trim().to_owned(),
                None if name.is_some() || !self.last_id.is_empty() => return (name, data),
                _ => {}
            }
        }
    }

    async fn number(&mut self) -> Value {
        loop {
            let (name, mut data) = self.next().await;
            assert_eq!(name, None, "{data}");
            if !data.is_null() {
                return data["row"]["n"].take();
            }
        }
    }
}

#[tokio::test]
async fn a_client_that_comes_back_misses_nothing_and_sees_nothing_twice() {
    let gateway = Gateway::start(RULES).await;
    let mut last_id = Events::open(&gateway, "s", "").await.0.last_id;
    for round in 0..3 {
        gateway.insert("s", (0..700).map(|n| json!({ "n": round * 700 + n })).collect()).await;
        let (mut events, name) = Events::open(&gateway, "S", &last_id).await;
        assert_eq!(name, None);
        for n in round * 600..(round + 1) * 600 {
            assert_eq!(events.number().await, n);
        }
        last_id = events.last_id;
    }
}

#[tokio::test]
async fn a_client_takes_over_from_its_own_dead_connection() {
    let gateway = Gateway::start(RULES).await;
    let (mut dead, _) = Events::open(&gateway, "s", "").await;
    gateway.insert("s", json!([{ "n": 1 }, { "n": 2 }])).await;
    assert_eq!(dead.number().await, 1);

    let (mut events, _) = Events::open(&gateway, "s", &dead.last_id).await;
    gateway.sql("INSERT INTO s VALUES (3); DROP STREAM s").await;
    assert_eq!([events.number().await, events.number().await], [2, 3]);
    let end = json!({ "error": "the table was dropped or replaced" });
    assert_eq!(events.next().await, (Some("end".into()), end));
}

#[tokio::test]
async fn where_it_cannot_resume_it_says_so_and_starts_over() {
    let gateway = Gateway::start(RULES).await;
    let (mut events, _) = Events::open(&gateway, "t", "").await;
    let too_old = events.last_id.clone();
    gateway.insert("t", (0..10_001).map(|n| json!({ "n": n })).collect()).await;
    while events.number().await != 10_000 {}

    let of_another_table = Events::open(&gateway, "s", "").await.0.last_id;
    let in_the_future = format!("{}0", events.last_id);
    for id in [&too_old, &of_another_table, &in_the_future, "0123456789abcdef-1", "junk"] {
        let (mut events, name) = Events::open(&gateway, "t", id).await;
        assert_eq!((name.as_deref(), events.number().await), (Some("reset"), json!(0)), "{id}");
    }
}

#[tokio::test]
async fn clients_that_never_come_back_leave_room_for_others() {
    let gateway = Gateway::start(RULES).await;
    for _ in 0..300 {
        assert_eq!(Events::open(&gateway, "t", "").await.1, None);
    }
}
