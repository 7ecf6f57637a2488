//! Stand-ins for the gateway, for the tests of an adapter.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, mpsc, watch};

#[doc(hidden)]
pub use crate::mutation::mutate;
use crate::{Blob, Change, Column, Error, Field, Found, Function, Host, Inlet, Message};
use crate::{OptionError, Options, Reading, Registry, Schema, ServiceLink, Setting, Sighting};
use crate::{Timestamp, Type, Value, Zone};

/// Hands `read` these options as the gateway would, and refuses any that it leaves.
///
/// A value that starts with `secret:` stands for `env()`, and `unread:` for one that is not read.
pub fn configure<T>(
    given: &[(&str, &str)],
    read: impl FnOnce(&mut Options) -> Result<T, OptionError>,
) -> Result<T, String> {
    let setting = |value: &str| match value.split_once(':') {
        Some(("secret", secret)) => Setting::Secret(secret.into()),
        Some(("unread", _)) => Setting::Unread,
        _ => Setting::Plain(value.into()),
    };
    let given = given.iter().map(|&(name, value)| (name.into(), setting(value)));
    let mut options = Options::new(given.collect(), Zone::UTC);
    let outcome = read(&mut options).and_then(|made| options.finish().map(|()| made));
    outcome.map_err(|error| error.to_string())
}

/// A stream of these columns.
pub fn stream(columns: &[(&str, Type)]) -> Schema {
    Schema::new("t", columns.iter().map(|&(name, ty)| Column::new(name, ty)).collect(), true)
}

/// A table of these columns, whose key is the first.
pub fn table(columns: &[(&str, Type)]) -> Schema {
    let mut schema = Schema { is_stream: false, ..stream(columns) };
    schema.columns.iter_mut().take(1).for_each(|column| column.is_key = true);
    schema
}

/// A row that enters, or leaves if `is_deletion`.
pub fn change(row: &[Value], is_deletion: bool) -> Change {
    Change::new(Timestamp::default(), row.into(), is_deletion)
}

/// An action with these inputs and outputs.
pub fn action(name: &str, inputs: &[(&str, Type)], outputs: &[(&str, Type)]) -> Function {
    let fields =
        |all: &[(&str, Type)]| all.iter().map(|&(name, ty)| Field::new(name, ty)).collect();
    Function::new(name, fields(inputs), fields(outputs), true)
}

/// A host that gives what it is told to. It publishes a blob at `https://blobs.test/SHA256`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TestHost {
    /// The URL of its broker.
    pub broker: Option<String>,
    /// What any browsing finds.
    pub sightings: Vec<Sighting>,
}

impl TestHost {
    /// The host in the form that adapters take.
    pub fn shared(self) -> Arc<dyn Host> {
        Arc::new(self)
    }
}

#[async_trait]
impl Host for TestHost {
    fn identity(&self) -> &str {
        "test"
    }

    fn browse(&self, _: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        Ok(stream::iter(self.sightings.clone()).chain(stream::pending()).boxed())
    }

    async fn broker(&self) -> Result<String, Error> {
        self.broker.clone().ok_or_else(|| Error::new("there is no broker"))
    }

    async fn publish(&self, blob: &Blob) -> Result<String, Error> {
        Ok(format!("https://blobs.test/{}", blob.digest()))
    }
}

/// A line per reading (`+ 7, on` or `- 7, _`, where `_` is a column left out) and problem (`! …`).
pub fn describe(message: &Message) -> Vec<String> {
    let readings = message.readings.iter().map(|reading| {
        let (sign, row) = match reading {
            Reading::Row(row) => ('+', row),
            Reading::Deletion(row) => ('-', row),
        };
        let cells = row.iter().map(|cell| cell.as_ref().map_or("_".into(), Value::to_string));
        format!("{sign} {}", cells.collect::<Vec<_>>().join(", "))
    });
    readings.chain(message.problems.iter().map(|problem| format!("! {problem}"))).collect()
}

/// Takes down all that an adapter reports, a line each.
#[derive(Debug)]
pub struct Recorder {
    sender: mpsc::UnboundedSender<String>,
    lines: Mutex<mpsc::UnboundedReceiver<String>>,
    is_behind: watch::Sender<bool>,
}

impl Recorder {
    /// A recorder that has heard nothing.
    pub fn new() -> Arc<Self> {
        let (sender, lines) = mpsc::unbounded_channel();
        Arc::new(Self { sender, lines: lines.into(), is_behind: watch::Sender::new(false) })
    }

    /// The next line, or `nothing` if none comes for a long time.
    pub async fn next(&self) -> String {
        let mut lines = self.lines.lock().await;
        let line = tokio::time::timeout(Duration::from_secs(30), lines.recv()).await;
        line.ok().flatten().unwrap_or_else(|| "nothing".into())
    }

    /// The lines that have come and not yet been taken.
    pub async fn take_all(&self) -> Vec<String> {
        let mut lines = self.lines.lock().await;
        std::iter::from_fn(|| lines.try_recv().ok()).collect()
    }

    /// Makes deliveries wait, or lets them through again.
    pub fn set_behind(&self, is_behind: bool) {
        self.is_behind.send_replace(is_behind);
    }

    fn record(&self, line: impl Into<String>) {
        _ = self.sender.send(line.into());
    }
}

#[async_trait]
impl Inlet for Recorder {
    fn ready(&self) {
        self.record("ready");
    }

    async fn deliver(&self, message: Message) {
        _ = self.is_behind.subscribe().wait_for(|is_behind| !is_behind).await;
        describe(&message).into_iter().for_each(|line| self.record(line));
    }

    async fn stored(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl ServiceLink for Recorder {
    async fn presence(&self, is_present: bool) {
        self.record(if is_present { "present" } else { "absent" });
    }

    async fn event(&self, name: &str, values: Vec<Value>) {
        let values: Vec<String> = values.iter().map(Value::to_string).collect();
        self.record(format!("{name}({})", values.join(", ")));
    }

    async fn report(&self, problem: Error) {
        self.record(format!("! {problem}"));
    }
}

#[async_trait]
impl Registry for Recorder {
    async fn found(&self, device: Found) {
        self.record(format!("found {} at {}", device.name, device.service.address()));
    }

    async fn lost(&self, name: &str) {
        self.record(format!("lost {name}"));
    }

    async fn report(&self, problem: Error) {
        ServiceLink::report(self, problem).await;
    }
}
