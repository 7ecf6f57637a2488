//! What a gateway tells its service manager. `tests/install/systemd` has a real one.

use tempfile::TempDir;
use tokio::net::UnixDatagram;

use crate::support::{Gateway, folder, within};

const RULES: &str = "CREATE STREAM s (n INTEGER);";

struct Manager {
    socket: UnixDatagram,
    folder: TempDir,
}

impl Manager {
    fn new() -> Self {
        let folder = folder(&[]);
        Self { socket: UnixDatagram::bind(folder.path().join("notify")).unwrap(), folder }
    }

    async fn start(&self, rules: &str, variables: &[(&str, &str)]) -> Gateway {
        let socket = self.folder.path().join("notify");
        Gateway::launch(rules, |it| it.env("NOTIFY_SOCKET", &socket).envs(variables.to_vec())).await
    }

    async fn next(&self) -> String {
        let mut message = [0; 256];
        let length = within("a notification", self.socket.recv(&mut message)).await.unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    }
}

#[tokio::test]
async fn the_start_each_reload_and_the_stop_are_told_and_nothing_else() {
    let manager = Manager::new();
    let gateway = manager.start(RULES, &[]).await;
    assert_eq!(manager.next().await, "READY=1\n");
    for (rules, status) in [("CREATE", "the last reload failed; the old rules go on"), (RULES, "")]
    {
        std::fs::write(gateway.folder.path().join("rules.sql"), rules).unwrap();
        gateway.process.send("HUP").await;
        assert!(manager.next().await.starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(manager.next().await, format!("READY=1\nSTATUS={status}\n"));
    }
    gateway.end("TERM").await;
    assert_eq!(manager.next().await, "STOPPING=1\n");
}

#[tokio::test]
async fn a_gateway_whose_broker_is_away_starts_and_feeds_the_watchdog() {
    let mute = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let broker = format!("mqtt://{}", mute.local_addr().unwrap());
    let rules = "CREATE STREAM s (n INTEGER) USING mqtt WITH (topic = 's');";
    let manager = Manager::new();
    let variables = [("TRANSOM_MQTT", broker.as_str()), ("WATCHDOG_USEC", "80000")];
    let _gateway = manager.start(rules, &variables).await;
    assert_eq!(manager.next().await, "READY=1\n");
    for _ in 0..10 {
        assert_eq!(manager.next().await, "WATCHDOG=1\n");
    }
}
