//! Carries letters between the engine and the MQTT broker, which need keep none of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;
use transom_sdk::{
    Blob, Change, Column, Error, Host, Inlet, Message, Reading, Schema, Sink, SinkError, Text,
    Timestamp, Type, Value, async_trait,
};

use crate::adapters::{Access, Part};
use crate::campus::wire::{self, Topic};
use crate::campus::{Courier, HEARTBEAT, Letter};
use crate::catalog::{Connection, End};
use crate::gateway::allowance::Allowance;
use crate::gateway::driver::Driver;
use crate::gateway::port::{Port, Task};
use crate::gateway::{Failure, Handle};
use crate::sql::Span;
use crate::sql::ast::{Name, OptionValue, WithOption};
use crate::store::Barrier;

/// What `sys.errors` calls the source of a problem here.
const SOURCE: &str = "bridges";
/// A letter that takes longer to hand to the broker is as good as lost.
const PATIENCE: Duration = Duration::from_secs(5);
/// What stands for any peer in a mailbox's topic.
const PEER: &str = "{peer}";

pub async fn run(handle: &Handle) -> Result<(), Failure> {
    let (courier, mailboxes, complaints) = (Arc::default(), BTreeMap::new(), Allowance::new());
    let mut office = Office { handle, courier, mailboxes, sink: None, complaints };
    loop {
        let courier = office.courier.clone();
        let (letters, wanted, stored) =
            handle.ask(move |driver| driver.collect_mail(&courier)).await?;
        office.listen_to(wanted).await?;
        // What is on its way must be what a restart would send again.
        if !letters.is_empty() && stored.wait().await.is_ok() {
            office.send(letters).await?;
        }
        let mail = handle.facilities.roster.mail.notified();
        if office.mailboxes.is_empty() {
            office.sink = None;
            mail.await;
        } else {
            _ = timeout(HEARTBEAT / 4, mail).await;
        }
    }
}

/// The topics to listen to, each with the shape of its bridge's rows.
type Wanted = BTreeMap<Topic, Arc<Schema>>;

impl Driver {
    fn collect_mail(&mut self, courier: &Mutex<Courier>) -> (Vec<Letter>, Wanted, Barrier) {
        // Only a later instant shows that the last one is complete.
        self.instant(|_| ());
        let wanted = self.engine.bridge_ends().map(|end| {
            let (deployment, to, bridge) =
                (end.deployment.clone(), end.node.clone(), end.bridge.number);
            let topic =
                Topic { deployment, to, bridge, from: PEER.into(), has_rows: end.outlet.is_none() };
            (topic, end.bridge.schema.clone())
        });
        (courier.lock().collect(&self.engine), wanted.collect(), self.journal.store().barrier())
    }
}

struct Office<'a> {
    handle: &'a Handle,
    courier: Arc<Mutex<Courier>>,
    mailboxes: BTreeMap<Topic, Option<Task>>,
    sink: Option<Box<dyn Sink>>,
    complaints: Allowance,
}

impl Office<'_> {
    async fn listen_to(&mut self, mut wanted: Wanted) -> Result<(), Failure> {
        self.mailboxes.retain(|topic, _| wanted.remove(topic).is_some());
        for (topic, schema) in wanted {
            let end = End::Source(message_schema(&["peer"]));
            let task =
                match self.link(end, &topic.levels().each_ref().map(Text::as_str), &[]).await? {
                    Some(Part::Source(source)) => {
                        let (topic, courier) = (topic.clone(), self.courier.clone());
                        let handle = self.handle.clone();
                        Some(self.handle.ports().spawn(SOURCE.into(), |port| {
                            source.run(
                                port.host(),
                                Arc::new(Mailbox { handle, port, topic, schema, courier }),
                            )
                        }))
                    }
                    _ => None,
                };
            self.mailboxes.insert(topic, task);
        }
        Ok(())
    }

    /// Sends as many as the broker takes. The courier will have the others sent again.
    async fn send(&mut self, letters: Vec<Letter>) -> Result<(), Failure> {
        if self.sink.is_none() {
            let end = End::Sink(message_schema(&["a", "b", "c", "d", "e"]));
            let link =
                self.link(end, &["{a}", "{b}", "{c}", "{d}", "{e}"], &[("payload", "{payload}")]);
            if let Some(Part::Sink(sink, _)) = link.await? {
                self.sink = Some(sink);
            }
        }
        let host: Arc<dyn Host> = self.handle.facilities.clone();
        for mut letter in letters {
            fill_blobs(&mut letter, self.handle).await;
            let (topic, payload) = wire::encode(letter);
            let row =
                topic.levels().map(Value::from).into_iter().chain([Blob::new(payload).into()]);
            let change = Change::new(Timestamp::default(), row.collect(), false);
            let Some(sink) = &mut self.sink else { break };
            match timeout(PATIENCE, sink.write(&host, &change)).await {
                Ok(Ok(())) => {}
                Ok(Err(SinkError::Refused(why))) => self.complain(why).await?,
                // The mailboxes report an outage.
                _ => break,
            }
        }
        Ok(())
    }

    async fn link(
        &mut self,
        end: End,
        levels: &[&str],
        more: &[(&str, &str)],
    ) -> Result<Option<Part>, Failure> {
        let (topic, span) = (format!("{}/{}", Topic::ROOT, levels.join("/")), Span::default());
        let broker = self.handle.facilities.roster.broker.as_deref().map(|url| ("url", url));
        let options = [("topic", topic.as_str()), ("qos", "0")]
            .into_iter()
            .chain(broker)
            .chain(more.iter().copied());
        let option = |(name, value): (&str, &str)| WithOption {
            name: Name::new(name, span),
            value: OptionValue::Literal(value.into()),
            span,
        };
        let connection = Connection {
            name: SOURCE.into(),
            adapter: Name::new("mqtt", span),
            options: options.map(option).collect(),
            end,
        };
        match self
            .handle
            .ask(move |driver| driver.adapters.link(&connection, Access::Request))
            .await?
        {
            Ok(link) => Ok(Some(link.part)),
            Err(why) => self.complain(why).await.map(|()| None),
        }
    }

    async fn complain(&mut self, why: impl std::fmt::Display) -> Result<(), Failure> {
        match self.complaints.pass(Instant::now(), why) {
            Some(message) => self.handle.report(SOURCE, message).await,
            None => Ok(()),
        }
    }
}

/// A photo that is damaged goes as NULL.
async fn fill_blobs(letter: &mut Letter, handle: &Handle) {
    let Letter::Parcel(_, parcel) = letter else { return };
    for carried in &mut parcel.rows {
        if let Ok(Some(filled)) = handle.facilities.blobs.filled(&carried.row).await {
            carried.row = filled.into();
        }
    }
}

/// A message as a row: some levels of its topic, and its payload.
fn message_schema(levels: &[&str]) -> Arc<Schema> {
    let mut payload = Column::new("payload", Type::Blob);
    payload.path = Some("$".into());
    let columns = levels.iter().map(|level| Column::new(*level, Type::Text)).chain([payload]);
    Schema::new(SOURCE, columns.collect(), true).into()
}

struct Mailbox {
    handle: Handle,
    port: Arc<Port>,
    topic: Topic,
    schema: Arc<Schema>,
    courier: Arc<Mutex<Courier>>,
}

impl Mailbox {
    async fn take(&self, from: &Text, payload: &[u8]) {
        let topic = Topic { from: from.clone(), ..self.topic.clone() };
        let mut letter = match wire::decode(topic, payload, &self.schema) {
            Ok(letter) => letter,
            Err(why) => {
                return self
                    .port
                    .problem(format!("a message from `{from}` was left out: {why}"))
                    .await;
            }
        };
        let handle = &self.handle;
        if let Letter::Parcel(_, parcel) = &mut letter {
            let rows = parcel.rows.iter_mut().filter_map(|carried| Arc::get_mut(&mut carried.row));
            handle.facilities.blobs.stow(rows.flatten().collect()).await;
        }
        let courier = self.courier.clone();
        let open = move |driver: &mut Driver| {
            let input = courier.lock().open(letter, &driver.engine);
            driver.feed(SOURCE, [input]);
            driver.facilities.roster.note_mail();
        };
        _ = handle.tell(open).await;
    }
}

#[async_trait]
impl Inlet for Mailbox {
    fn ready(&self) {}

    async fn deliver(&self, Message { readings, problems, .. }: Message) {
        for problem in problems {
            self.port.problem(problem).await;
        }
        for reading in readings {
            if let Reading::Row(values) = reading
                && let [Some(Value::Text(from)), Some(Value::Blob(payload))] = &values[..]
            {
                self.take(from, payload.content().map_or(&[], |bytes| bytes)).await;
            }
        }
    }

    /// Receipts say what is stored, and the broker need not know.
    async fn stored(&self) -> Result<(), Error> {
        Ok(())
    }
}
