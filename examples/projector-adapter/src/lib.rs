//! `USING pjlink`: switches projectors that speak PJLink with no password.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use transom_sdk::{Adapter, Call, CallError, Discovery, DnsSd, Error, Host, Interface};
use transom_sdk::{OptionError, Options, Service, Value, async_trait, excerpt};

pub struct PjLink;

impl Adapter for PjLink {
    fn name(&self) -> &'static str {
        "pjlink"
    }

    fn service(&self, _: &Interface, with: &mut Options) -> Result<Arc<dyn Service>, OptionError> {
        Ok(Arc::new(Projector(with.required("address", "192.0.2.7:4352")?)))
    }

    fn discovery(
        &self,
        _: &Interface,
        with: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        Ok(Box::new(DnsSd::new(with, "_pjlink._tcp", |address| Arc::new(Projector(address)))?))
    }
}

struct Projector(SocketAddr);

#[async_trait]
impl Service for Projector {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let parameter = match (call.function.name.as_str(), call.inputs.as_slice()) {
            ("isOn", []) => '?',
            ("power", [Value::Boolean(true)]) => '1',
            ("power", [Value::Boolean(false)]) => '0',
            _ => return Err(CallError::Refused(Error::new("expected isOn() or power(BOOLEAN)"))),
        };
        match self.ask(parameter).await?.as_str() {
            // 2 is cooling down, and 3 is warming up.
            "%1POWR=OK" | "%1POWR=1" | "%1POWR=3" => Ok(vec![vec![true.into()]]),
            "%1POWR=0" | "%1POWR=2" => Ok(vec![vec![false.into()]]),
            no if no.starts_with("%1POWR=ERR") => Err(CallError::Refused(Error::new(excerpt(no)))),
            noise => Err(CallError::Unclear(Error::new(excerpt(noise)))),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.ask('?').await.map(drop).map_err(Error::new)
    }

    fn address(&self) -> String {
        self.0.to_string()
    }
}

impl Projector {
    /// Each question has its own connection, so a late answer cannot pass for the next one.
    async fn ask(&self, parameter: char) -> Result<String, CallError> {
        let unsent = |why| CallError::Unreachable(Error::new(why));
        let lost = |why| CallError::Lost(Error::new(why));
        let mut stream = BufReader::new(TcpStream::connect(self.0).await.map_err(unsent)?);
        if read_line(&mut stream).await.map_err(unsent)? != "PJLINK 0" {
            return Err(unsent(io::Error::other("it wants a password, or is no projector")));
        }
        stream.write_all(format!("%1POWR {parameter}\r").as_bytes()).await.map_err(lost)?;
        read_line(&mut stream).await.map_err(lost)
    }
}

async fn read_line(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut line = Vec::new();
    stream.take(256).read_until(b'\r', &mut line).await?;
    let line = line.strip_suffix(b"\r").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}
