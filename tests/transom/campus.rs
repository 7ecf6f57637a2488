//! A manager and its nodes, joined by the broker of a gateway that does nothing else.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::api::operations::metric;
use crate::support::{Gateway, until};

const AIR: &str = "CREATE STREAM air (room TEXT, co2 INTEGER, photo BLOB)";

struct Hub {
    _gateway: Gateway,
    broker: String,
}

impl Hub {
    async fn start() -> Self {
        let rules = "CREATE STREAM unused (n INTEGER) USING mqtt WITH (topic = 'unused')";
        let gateway = Gateway::start(rules).await;
        Self { broker: gateway.broker().await, _gateway: gateway }
    }

    fn join<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.args(["--bridge-broker", &self.broker])
    }

    async fn node(&self, rules: &str) -> Gateway {
        Gateway::start_with(rules, |command| self.join(command)).await
    }

    /// It has `air` on both of these.
    async fn manager(&self, [north, south]: [&Gateway; 2], rules: &str) -> Gateway {
        let node = |name, it: &Gateway| {
            format!("CREATE NODE {name} USING transom WITH (url = '{}');", it.url)
        };
        let nodes = node("north", north) + &node("south", south);
        self.node(&format!("{nodes} {AIR} AT north, south; {rules}")).await
    }

    /// Kills a gateway, and starts it at the same address once `meanwhile` is done.
    async fn interrupt(&self, gateway: Gateway, meanwhile: impl Future<Output = ()>) -> Gateway {
        let address = gateway.url.replace("http://", "");
        let folder = gateway.end("KILL").await;
        meanwhile.await;
        Gateway::resume(folder, |it| self.join(it).args(["--listen", &address])).await
    }
}

async fn parts(node: &Gateway) -> usize {
    let parts = node.sql("SELECT name FROM sys.queries WHERE name LIKE 'part:%'").await;
    parts.as_array().unwrap().len()
}

async fn until_rows(gateway: &Gateway, select: &str, rows: Value) {
    until(&format!("{select} to give {rows}"), async || gateway.sql(select).await == rows).await;
}

async fn refusal(gateway: &Gateway, statement: &str) -> String {
    let (status, problem) = Gateway::answer(gateway.post("/v1/sql", statement.to_owned())).await;
    assert_eq!(status, 400);
    problem["detail"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn rows_and_photos_cross_once_each_whoever_is_killed() {
    let hub = Hub::start().await;
    let (north, south) = tokio::join!(hub.node(AIR), hub.node(AIR));
    let query = "CREATE QUERY stuffy WITH (retain = '1 day') AS SELECT * FROM air WHERE co2 > 1000";
    let manager = hub.manager([&north, &south], query).await;
    until_rows(&manager, "SELECT state FROM sys.queries", json!([{ "state": "running" }])).await;
    let breathe = async |node: &Gateway, co2: i64| {
        node.insert("air", json!([{ "room": "lab", "co2": co2 }, { "co2": 5 }])).await;
    };

    breathe(&north, 1001).await;
    let manager = hub.interrupt(manager, breathe(&south, 1002)).await;
    breathe(&north, 1003).await;
    let north = hub.interrupt(north, breathe(&south, 1004)).await;
    let photo = format!("x'{}'", "ab".repeat(1_000_000));
    north.sql(&format!("INSERT INTO air VALUES ('hall', 1005, {photo})")).await;

    let all = "SELECT array_agg(co2 ORDER BY at) AS co2 FROM stuffy";
    until_rows(&manager, all, json!([{ "co2": [1001, 1002, 1003, 1004, 1005] }])).await;
    let photos = manager.sql("SELECT photo FROM stuffy WHERE co2 = 1005").await;
    let path = format!("/v1/blobs/{}", photos[0]["photo"]["sha256"].as_str().unwrap());
    let photo = manager.get(&path).send().await.unwrap();
    assert_eq!(photo.bytes().await.unwrap(), vec![0xab; 1_000_000]);
}

#[tokio::test]
async fn a_request_deploys_and_drops_on_every_node_or_on_none() {
    let hub = Hub::start().await;
    let other_air = "CREATE STREAM air (room TEXT, co2 FLOAT)";
    let (north, south) = tokio::join!(hub.node(AIR), hub.node(other_air));
    let limits = "CREATE TABLE limits (room TEXT PRIMARY KEY); INSERT INTO limits VALUES ('lab')";
    let manager = hub.manager([&north, &south], limits).await;

    assert_eq!(
        refusal(&manager, "CREATE QUERY q AS SELECT co2 FROM air").await,
        "nothing was deployed: `south`: the manager expects a stream of (co2 INTEGER), and the \
         rules here make it a stream of (co2 FLOAT)"
    );
    assert!(refusal(&manager, "SELECT * FROM air").await.contains("lives on north, south"));
    assert_eq!((parts(&north).await, parts(&south).await), (0, 0));

    let query = "WITH known AS (SELECT room FROM air JOIN limits USING (room))
                 SELECT count(*) AS n FROM known [UNBOUNDED]";
    manager.sql(&format!("CREATE QUERY q WITH (pin = 'known AT south') AS {query}")).await;
    assert_eq!([parts(&north).await, parts(&south).await, parts(&manager).await], [1, 2, 1]);
    north.insert("air", json!([{ "room": "lab" }, { "room": "hall" }])).await;
    until_rows(&manager, "SELECT n FROM q", json!([{ "n": 1 }])).await;

    let states = "SELECT string_agg(state, ' ' ORDER BY name) AS states FROM sys.nodes";
    let dropping = async {
        manager.sql("DROP QUERY q").await;
        assert_eq!(manager.sql(states).await, json!([{ "states": "present absent" }]));
        metric(&manager, r#"node_up{node="north"} 1"#).await;
        metric(&manager, r#"node_up{node="south"} 0"#).await;
        assert_eq!((parts(&north).await, parts(&manager).await), (0, 0));
    };
    let south = hub.interrupt(south, dropping).await;
    until("the node to lose its parts", async || parts(&south).await == 0).await;
}

#[tokio::test]
async fn a_second_name_for_a_gateway_is_noticed_and_disturbs_no_part() {
    let hub = Hub::start().await;
    let (north, south) = tokio::join!(hub.node(AIR), hub.node(AIR));
    let manager = hub.manager([&north, &south], "CREATE QUERY q AS SELECT co2 FROM air").await;
    until_rows(&manager, "SELECT state FROM sys.queries", json!([{ "state": "running" }])).await;
    let names = "SELECT name FROM sys.queries";
    let before = (north.sql(names).await, south.sql(names).await);

    let alias = south.url.replace("127.0.0.1", "localhost");
    for (name, url) in [("twin", &north.url), ("alias", &alias)] {
        manager.sql(&format!("CREATE NODE {name} USING transom WITH (url = '{url}')")).await;
    }
    let seen = json!([
        { "name": "alias", "state": "absent", "reason": "`south` is the same gateway" },
        { "name": "north", "state": "absent", "reason": "`twin` has the same address" },
        { "name": "south", "state": "absent", "reason": "`alias` is the same gateway" },
        { "name": "twin", "state": "absent", "reason": "`north` has the same address" },
    ]);
    until_rows(&manager, "SELECT name, state, reason FROM sys.nodes ORDER BY name", seen).await;
    manager.sql("DROP NODE twin; DROP NODE alias").await;
    until_rows(&manager, "SELECT count(*) AS n FROM sys.nodes", json!([{ "n": 2 }])).await;
    assert_eq!((north.sql(names).await, south.sql(names).await), before);
}

#[tokio::test]
async fn a_query_writes_the_rows_of_nodes_to_a_table_of_the_manager() {
    let hub = Hub::start().await;
    let (north, south) = tokio::join!(hub.node(AIR), hub.node(AIR));
    let rules =
        "CREATE TABLE total (n INTEGER); INSERT INTO total VALUES (0) ON CONFLICT DO NOTHING;
        CREATE QUERY added AS UPDATE total SET n = n + (co2 - 400) FROM air WHERE co2 > 400";
    let manager = hub.manager([&north, &south], rules).await;
    until_rows(&manager, "SELECT state FROM sys.queries", json!([{ "state": "running" }])).await;
    north.insert("air", json!([{ "co2": 401 }, { "co2": 5 }, { "co2": 410 }])).await;
    let manager = hub.interrupt(manager, south.insert("air", json!({ "co2": 500 }))).await;
    until_rows(&manager, "SELECT n FROM total", json!([{ "n": 111 }])).await;
}
