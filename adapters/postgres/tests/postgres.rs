//! The adapter against a server that speaks the protocol and runs no SQL. The interop suite has a real one.

#![cfg(test)]

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use transom_postgres::Postgres;
use transom_sdk::conformance::{Behaviour, Device, Kit};
use transom_sdk::testing::{TestHost, change, configure, stream};
use transom_sdk::{Adapter, Sink, SinkError, Type, async_trait};

struct Server {
    how: Mutex<Behaviour>,
    /// The SQLSTATE with which it answers an `INSERT`, if any.
    error: Option<&'static str>,
    inserts: Mutex<Vec<String>>,
}

#[async_trait]
impl Device for Server {
    async fn behave(&self, how: Behaviour) {
        *self.how.lock().unwrap() = how;
    }
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// The answer to a look at a table: it is in the schema `s`, and has no columns.
fn bare_table() -> Vec<u8> {
    const TEXT: u32 = 25;
    const TEXTS: u32 = 1009;
    let (mut fields, mut row) = (vec![0, 5], vec![0, 5]);
    let none = [0, 0, TEXT].map(u32::to_be_bytes).concat();
    for (ty, value) in
        [(TEXT, &b"s"[..]), (TEXT, b""), (TEXTS, &none), (TEXTS, &none), (TEXTS, &none)]
    {
        fields.extend([&[0; 7][..], &ty.to_be_bytes(), &[0; 8]].concat());
        row.extend([&(value.len() as u32).to_be_bytes(), value].concat());
    }
    [message(b'T', &fields), message(b'D', &row)].concat()
}

async fn read_body(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut body = vec![0; socket.read_u32().await? as usize - 4];
    socket.read_exact(&mut body).await.map(|_| body)
}

impl Server {
    async fn start(error: Option<&'static str>) -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://me@{}/d", listener.local_addr().unwrap());
        let server =
            Arc::new(Self { how: Behaviour::Well.into(), error, inserts: Mutex::default() });
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(socket));
            }
        });
        (server, url)
    }

    async fn serve(self: Arc<Self>, mut socket: TcpStream) -> io::Result<()> {
        let (ready, done) = (message(b'Z', b"I"), message(b'C', b"SELECT 0\0"));
        read_body(&mut socket).await?;
        socket.write_all(&[message(b'R', &[0; 4]), ready.clone()].concat()).await?;
        let mut statement = String::new();
        loop {
            let (kind, body) = (socket.read_u8().await?, read_body(&mut socket).await?);
            let answer = match (kind, self.error.filter(|_| statement.starts_with("INSERT"))) {
                (b'P', _) => {
                    statement = String::from_utf8_lossy(&body[1..]).into_owned();
                    continue;
                }
                (b'Q', _) => done.clone(),
                (b'S', Some(code)) => message(b'E', format!("SERROR\0C{code}\0Mno\0\0").as_bytes()),
                (b'S', None) => {
                    let is_look = statement.contains("pg_attribute");
                    let rows = if is_look { bare_table() } else { message(b'n', b"") };
                    [message(b'1', b""), message(b'2', b""), rows, done.clone()].concat()
                }
                _ => continue,
            };
            let how = *self.how.lock().unwrap();
            match how {
                Behaviour::Well => {}
                Behaviour::Slow => tokio::time::sleep(Duration::from_secs(1)).await,
                Behaviour::Hung => std::future::pending().await,
                Behaviour::Garbage => return socket.write_all(b"?\0\0\0\x05!").await,
                Behaviour::Off => return Ok(()),
            }
            let statement = std::mem::take(&mut statement);
            self.inserts
                .lock()
                .unwrap()
                .extend(statement.starts_with("INSERT").then_some(statement));
            socket.write_all(&[answer, ready.clone()].concat()).await?;
        }
    }
}

fn sink(given: &[(&str, &str)]) -> Result<Box<dyn Sink>, String> {
    configure(given, |options| Postgres::default().sink(&stream(&[("a\"b", Type::Text)]), options))
}

#[tokio::test]
async fn it_conforms() {
    let (server, url) = Server::start(None).await;
    let sink = sink(&[("url", &url), ("table", "s.x; --")]).unwrap();
    let arrived = async || server.inserts.lock().unwrap().len();
    Kit::new(&*server).sink(sink, &change(&["x".into()], false), arrived).await.unwrap();
    assert!(server.inserts.lock().unwrap()[0].starts_with(r#"INSERT INTO "s"."x; --" ("a""b")"#));
}

#[tokio::test]
async fn a_row_waits_unless_it_is_at_fault() {
    for (code, is_at_fault) in [
        ("22003", true),
        ("23514", true),
        ("P0001", true),
        ("53100", false),
        ("42501", false),
        ("40P01", false),
    ] {
        let (_server, url) = Server::start(Some(code)).await;
        let (mut sink, host) = (sink(&[("url", &url)]).unwrap(), TestHost::default().shared());
        match sink.write(&host, &change(&["x".into()], false)).await {
            Err(SinkError::Refused(_)) if is_at_fault => {}
            Err(SinkError::Away(why)) if !is_at_fault => {
                assert_eq!(why.to_string(), "PostgreSQL: no")
            }
            other => panic!("{code}: {other:?}"),
        }
    }
}

#[test]
fn a_mistake_in_the_options_is_named() {
    let (url, long) = (("url", "postgres://db.test/d?sslmode=verify-full"), "x".repeat(64));
    for (given, why) in [
        (&[("url", "mysql://db.test/d")][..], "expected a URL"),
        (&[("url", "postgres://db.test/d?sslrootcert=x")], "unknown option `sslrootcert`"),
        (&[("url", "postgres:///d?host=/run/postgresql")], "Unix socket"),
        (&[url, ("table", &long)], "63 bytes"),
        (&[url, ("time_column", "A\"B")], "of its own"),
        (&[url, ("ca", "ca.pem")], "expected a PEM certificate"),
    ] {
        let refusal = sink(given).err().unwrap();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert!(sink(&["url", "password", "ca", "table"].map(|name| (name, "unread:"))).is_ok());
}
