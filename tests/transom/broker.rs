//! The embedded broker together with the engine and the data folder.

use std::time::Duration;

use rumqttc::{Connect, Packet, PubAck, Publish, QoS, Subscribe};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Ended, Gateway, Mqtt, until, within};

/// An MQTT 3.1.1 client that says only what a test tells it to.
struct Client {
    socket: TcpStream,
    input: Vec<u8>,
}

impl Client {
    async fn connect(gateway: &Gateway, id: &str, clean_session: bool) -> Self {
        let socket = TcpStream::connect(&gateway.broker().await["mqtt://".len()..]).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Self { socket, input: Vec::new() };
        client
            .send(Packet::Connect(Connect { clean_session, keep_alive: 0, ..Connect::new(id) }))
            .await;
        assert!(matches!(client.receive().await, Some(Packet::ConnAck(_))));
        client
    }

    async fn send(&mut self, packet: Packet) {
        let mut bytes = Default::default();
        packet.write(&mut bytes, usize::MAX).unwrap();
        _ = self.socket.write_all(&bytes).await;
    }

    /// There is none once the broker has gone.
    async fn receive(&mut self) -> Option<Packet> {
        loop {
            let mut unread = self.input[..].into();
            if let Ok(packet) = Packet::read(&mut unread, usize::MAX) {
                self.input = unread.into();
                return Some(packet);
            }
            let read = within("the broker", self.socket.read_buf(&mut self.input)).await;
            read.ok().filter(|&bytes| bytes > 0)?;
        }
    }

    async fn subscribe(&mut self, filter: &str) {
        self.send(Packet::Subscribe(Subscribe {
            pkid: 1,
            ..Subscribe::new(filter, QoS::AtLeastOnce)
        }))
        .await;
        assert!(matches!(self.receive().await, Some(Packet::SubAck(_))));
    }

    async fn topic(&mut self) -> String {
        let Some(Packet::Publish(message)) = self.receive().await else { panic!("no message") };
        self.send(Packet::PubAck(PubAck::new(message.pkid))).await;
        String::from_utf8(message.topic.into()).unwrap()
    }
}

/// A meter whose pulses are all alike, so that only their packet ids tell them apart.
#[derive(Default)]
struct Meter {
    sent: u64,
    acknowledged: u64,
}

impl Meter {
    const WINDOW: u64 = 50;

    /// Sends until `total` pulses are acknowledged, or the broker has gone. It starts as if the last
    /// acknowledgements that it had were lost.
    async fn run(&mut self, mut client: Client, total: u64) {
        self.acknowledged =
            self.acknowledged.saturating_sub(10).max(self.sent.saturating_sub(2 * Self::WINDOW));
        let mut next = self.acknowledged;
        while self.acknowledged < total {
            while next < total.min(self.acknowledged + Self::WINDOW) {
                let (pkid, dup) = ((next % 65_535) as u16 + 1, next < self.sent);
                let pulse = Publish::new("pulse", QoS::AtLeastOnce, r#"{"kwh": 1}"#);
                client.send(Packet::Publish(Publish { pkid, dup, ..pulse })).await;
                next += 1;
                self.sent = self.sent.max(next);
            }
            let Some(Packet::PubAck(ack)) = client.receive().await else { return };
            assert_eq!(u64::from(ack.pkid), self.acknowledged % 65_535 + 1);
            self.acknowledged += 1;
        }
    }
}

/// `TRANSOM_KILLS=200` makes it a long run.
#[tokio::test(flavor = "multi_thread")]
async fn each_pulse_counts_once_in_each_source_through_kills_and_stops() {
    let kills = std::env::var("TRANSOM_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let mut gateway = Gateway::start(
        "CREATE STREAM a (kwh INTEGER) USING mqtt WITH (topic = 'pulse');
         CREATE STREAM b (kwh INTEGER) USING mqtt WITH (topic = '+');
         CREATE QUERY total_a AS SELECT sum(kwh) AS kwh FROM a [UNBOUNDED];
         CREATE QUERY total_b AS SELECT sum(kwh) AS kwh FROM b [UNBOUNDED]",
    )
    .await;
    let (mut meter, mut random) = (Meter::default(), fastrand::Rng::with_seed(1));
    for round in 0..kills {
        let client = Client::connect(&gateway, "meter", round % 2 == 0).await;
        let end = async {
            tokio::time::sleep(Duration::from_millis(random.u64(50..200))).await;
            gateway.process.send(if round % 6 == 5 { "TERM" } else { "KILL" }).await;
        };
        tokio::join!(meter.run(client, u64::MAX), end);
        gateway.process.end().await;
        gateway = Gateway::resume(gateway.folder, |command| command).await;
    }
    let total = meter.sent + 1;
    meter.run(Client::connect(&gateway, "meter", true).await, total).await;
    for query in ["total_a", "total_b"] {
        assert_eq!(gateway.rows(query).await, json!([{ "kwh": total }]));
    }
    println!("{kills} kills and stops: each of {total} pulses counted once");
}

#[tokio::test]
async fn a_backup_has_the_retained_messages_and_the_queues_of_a_gateway_with_only_a_sink() {
    let rules = "CREATE STREAM orders (n INTEGER);
        CREATE SINK sent FROM orders USING mqtt WITH (topic = 'orders/{n}', retain = true)";
    let gateway = Gateway::start_with(rules, |run| run.args(["--data", "data"])).await;
    Client::connect(&gateway, "valve", false).await.subscribe("orders/#").await;
    let mut panel = Client::connect(&gateway, "panel", true).await;
    panel.subscribe("orders/#").await;
    gateway.insert("orders", json!({ "n": 1 })).await;
    assert_eq!(panel.topic().await, "orders/1");
    Mqtt::connect(&gateway.broker().await).publish("orders/2", "{}").await;
    Ended::of(&mut gateway.command(&["backup", "copy", "--data", "data"])).await.expect(0, &[]);

    let gateway =
        Gateway::resume(gateway.end("KILL").await, |run| run.args(["--data", "copy"])).await;
    let mut valve = Client::connect(&gateway, "valve", false).await;
    assert_eq!([valve.topic().await, valve.topic().await], ["orders/1", "orders/2"]);
    let mut panel = Client::connect(&gateway, "panel", true).await;
    panel.subscribe("orders/#").await;
    assert_eq!(panel.topic().await, "orders/1");
}

#[tokio::test]
async fn nothing_is_written_for_pings_or_for_messages_that_leave_nothing_behind() {
    let rules = "CREATE STREAM s (n INTEGER) USING mqtt WITH (topic = 's');
        CREATE QUERY high WITH (retain = '1 day') AS SELECT n FROM s WHERE n > 10";
    let gateway = Gateway::start_with(rules, |run| run.args(["--data", "data"])).await;
    let log = || std::fs::read(gateway.folder.path().join("data/transom.db-wal")).unwrap();
    let mut sensor = Mqtt::connect(&gateway.broker().await);
    let mut panel = Client::connect(&gateway, "panel", true).await;
    panel.subscribe("s").await;
    sensor.publish("s", r#"{"n": 11}"#).await;
    assert_eq!(panel.topic().await, "s");

    let before = log();
    for _ in 0..20 {
        sensor.publish("s", r#"{"n": 1}"#).await;
        assert_eq!(panel.topic().await, "s");
        panel.send(Packet::PingReq).await;
        assert_eq!(panel.receive().await, Some(Packet::PingResp));
    }
    assert!(log() == before);
    sensor.publish("s", r#"{"n": 12}"#).await;
    assert!(log() != before);
}

#[tokio::test]
async fn a_queue_gives_way_to_the_disk_budget_and_says_so() {
    let rules = "CREATE STREAM s (n INTEGER) USING mqtt WITH (topic = 's')";
    let gateway = Gateway::start_with(rules, |run| run.args(["--disk-budget", "4MB"])).await;
    Client::connect(&gateway, "sleeper", false).await.subscribe("camera").await;
    let (mut camera, mut random) =
        (Mqtt::connect(&gateway.broker().await), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        camera.publish("camera", (0..9000).map(|_| random.u8(..)).collect::<Vec<_>>()).await;
    }
    let reports = "SELECT message FROM sys.errors WHERE source = 'broker'";
    until("the report", async || gateway.sql(reports).await != json!([])).await;
    let report = gateway.sql(reports).await[0]["message"].to_string();
    assert!(report.contains("too much waits for the client `sleeper`"), "{report}");
}

#[tokio::test]
async fn after_an_edit_a_retained_message_fills_only_the_new_columns() {
    let gateway = Gateway::start("CREATE STREAM s (n INTEGER) USING mqtt WITH (topic = 's')").await;
    let define = |columns| {
        format!(
            "CREATE OR REPLACE TABLE doors (id TEXT PRIMARY KEY, {columns}) USING mqtt WITH (topic = 'd/{{id}}')"
        )
    };
    gateway.sql(&define("state TEXT, alarm TEXT")).await;
    let mut sensor = Client::connect(&gateway, "sensor", true).await;
    for (pkid, topic) in [(1, "d/back"), (2, "d/front")] {
        let payload = r#"{"state": "open", "alarm": "forced", "floor": 2}"#;
        let message = Publish::new(topic, QoS::AtLeastOnce, payload);
        sensor.send(Packet::Publish(Publish { pkid, retain: true, ..message })).await;
        assert_eq!(sensor.receive().await, Some(Packet::PubAck(PubAck::new(pkid))));
    }
    gateway.sql("DELETE FROM doors WHERE id = 'back'").await;
    gateway.sql("UPDATE doors SET state = 'shut', alarm = NULL").await;
    gateway.sql(&define("state TEXT, alarm TEXT, floor INTEGER DEFAULT 0")).await;
    let front = json!({ "id": "front", "state": "shut", "alarm": null, "floor": 2 });
    assert_eq!(gateway.rows("doors").await, json!([front]));
}
