//! The adapter, and the gateway that has it, against a simulated projector.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use projector_gateway::PjLink;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use transom_sdk::conformance::{Behaviour, Case, Device, Kit};
use transom_sdk::testing::{action, configure};
use transom_sdk::{Adapter, Call, Interface, Type, async_trait};

/// A projector in standby, which takes any order and stays so.
struct Simulated {
    address: String,
    behaviour: watch::Sender<Behaviour>,
}

impl Simulated {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (behaviour, now) = watch::channel(Behaviour::Well);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, *now.borrow()));
            }
        });
        Self { address, behaviour }
    }
}

async fn answer(mut stream: TcpStream, how: Behaviour) -> std::io::Result<()> {
    if how == Behaviour::Off {
        return Ok(());
    }
    stream.write_all(b"PJLINK 0\r").await?;
    let mut order = [0; 9];
    stream.read_exact(&mut order).await?;
    match how {
        Behaviour::Slow => tokio::time::sleep(Duration::from_secs(1)).await,
        Behaviour::Hung => std::future::pending().await,
        Behaviour::Garbage => return stream.write_all(b"\xff%1P\r").await,
        Behaviour::Well | Behaviour::Off => {}
    }
    stream.write_all(if &order == b"%1POWR ?\r" { b"%1POWR=0\r" } else { b"%1POWR=OK\r" }).await
}

#[async_trait]
impl Device for Simulated {
    async fn behave(&self, how: Behaviour) {
        self.behaviour.send_replace(how);
    }
}

#[tokio::test]
async fn the_adapter_conforms() {
    let projector = Simulated::start().await;
    let is_on = action("isOn", &[], &[("is_on", Type::Boolean)]);
    let power = action("power", &[("wanted", Type::Boolean)], &[("done", Type::Boolean)]);
    let interface = Interface::new("projector", vec![is_on.clone(), power.clone()], vec![]);
    let service =
        configure(&[("address", &projector.address)], |with| PjLink.service(&interface, with));
    let cases = [
        Case::new(Call::new(is_on.into(), vec![], "a"), vec![vec![false.into()]]),
        Case::new(Call::new(power.into(), vec![true.into()], "b"), vec![vec![true.into()]]),
    ];
    Kit::new(&projector).service(service.unwrap(), &cases).await.unwrap();
}

#[tokio::test]
async fn the_gateway_calls_the_projector() {
    let projector = Simulated::start().await;
    let answer = tokio::task::spawn_blocking(move || {
        let binary = || Command::new(env!("CARGO_BIN_EXE_projector-gateway"));
        let data = concat!(env!("CARGO_TARGET_TMPDIR"), "/projector-data");
        _ = std::fs::remove_dir_all(data);
        let mut gateway = binary()
            .args(["run", "rules.sql", "--listen", "127.0.0.1:0", "--mdns", "off", "--data", data])
            .env("PROJECTOR", &projector.address)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(gateway.stderr.take().unwrap()).lines().map(Result::unwrap);
        let url =
            log.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned())).unwrap();
        let call = ["sql", "--url", &url, "--format", "json", "CALL auditorium.power(true)"];
        let answer = binary().args(call).output();
        gateway.kill().unwrap();
        gateway.wait().unwrap();
        String::from_utf8(answer.unwrap().stdout).unwrap()
    });
    assert_eq!(answer.await.unwrap().trim(), r#"{"done":true}"#);
}
