//! The sources that are running, and the way by which their rows reach the driver.
//!
//! An edit that leaves a source's columns and options alone leaves it running. After any other, a
//! new one takes its place with no gap, and what the old one had read follows by column name.

use std::collections::{BTreeSet, HashMap};
use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle as Runtime;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::coop::unconstrained;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{
    Declined, Error, Inlet, Message, Outage, Reading, Schema, Source, Text, Value, Zone,
    async_trait,
};

use super::Failure;
use super::port::{Event, Layout, Port, Ports, SourceEvent, Successor};
use super::renames::{former_name, places, renames};
use crate::catalog::{Catalog, fold_case};
use crate::sql::ast::ObjectKind;
use crate::store::Barrier;

type Work = BoxFuture<'static, ()>;
/// Keeps in order what a source and its successors tell the driver.
type Turn = Arc<Mutex<()>>;

pub struct Sources {
    ports: Ports,
    /// By name in lower case.
    running: HashMap<Text, Running>,
    /// Those that the open instant has taken out. They run until it ends, since another may yet
    /// take over.
    leaving: HashMap<Text, Running>,
    /// The same by name, with any that had not been started.
    stopped: Vec<Text>,
}

struct Running {
    layout: Arc<Layout>,
    settings: [u8; 32],
    /// It passes from a source to its successor, so that what either has sent stays valid.
    lease: Arc<()>,
    turn: Turn,
    runner: Runner,
}

/// The time after a freeze, in which sources read what has waited in their sockets.
pub struct Thaw {
    pub began: Instant,
    /// By name in lower case, the sources that know of no outage, and so will not say when it ends.
    pub sources: BTreeSet<Text>,
}

impl Sources {
    pub fn new(ports: Ports) -> Self {
        Self { ports, running: HashMap::new(), leaving: HashMap::new(), stopped: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// The names of those that run, in lower case.
    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.running.keys()
    }

    /// Starts the source of a relation, in the place of any that it had, even by another name.
    pub fn start(
        &mut self,
        source: Box<dyn Source>,
        schema: Arc<Schema>,
        settings: [u8; 32],
        catalog: &Catalog,
    ) {
        let (name, key) = (schema.name.clone(), fold_case(&schema.name));
        let mut old = self.running.remove(&key).or_else(|| self.leaving.remove(&key));
        if old.is_none() {
            let former = former_name(catalog, ObjectKind::Stream, &name);
            old = former.and_then(|former| self.leaving.remove(&former));
        }
        // A file is read again, since rows that were refused may fit now.
        let follows_file = catalog.relation(&name).is_some_and(|it| it.follows_file);
        let is_same = |old: &mut Running| {
            !follows_file
                && old.settings == settings
                && old.layout.schema == schema
                && !old.runner.has_ended()
        };
        if let Some(same) = old.take_if(is_same) {
            self.running.insert(key, same);
            return;
        }

        let layout = Layout::new(schema);
        if let Some(old) = &old {
            let (from, to) = (&old.layout.schema, &layout.schema);
            let places = places(from, to, &renames(catalog, from, to));
            _ = old.layout.successor.set(Successor { layout: layout.clone(), places });
        }
        self.ports.shared.status.not_ready.send_modify(|names| {
            if let Some(old) = &old {
                names.remove(&old.layout.schema.name);
            }
            names.insert(name.clone());
        });

        let inherited = old.as_ref().map(|old| (old.lease.clone(), old.turn.clone()));
        let (lease, turn) = inherited.unwrap_or_default();
        let (port, is_light) = (self.ports.open(name, &lease), source.is_light());
        let inlet = Arc::new(SourceInlet {
            port: port.clone(),
            layout: layout.clone(),
            turn: turn.clone(),
        });
        let run = source.run(port.host(), inlet.clone());
        let work = async move {
            port.supervise(run).await;
            inlet.interrupted(Outage::new(Error::new("the source has stopped"))).await;
        };
        let work = work.boxed();
        let runner = match old {
            Some(old) => old.runner.hand_over(work, is_light, &self.ports),
            None => Runner::spawn(work, is_light, &self.ports),
        };
        self.running.insert(key, Running { layout, settings, lease, turn, runner });
    }

    pub fn stop(&mut self, name: &str) {
        self.stopped.push(fold_case(name));
        self.leaving.extend(self.running.remove_entry(&fold_case(name)));
    }

    /// Ends the sources that were stopped, and that nothing has taken over from, and names them.
    pub fn end_instant(&mut self) -> Vec<Text> {
        for (_, Running { layout, lease, .. }) in std::mem::take(&mut self.leaving) {
            drop(lease);
            let not_ready = &self.ports.shared.status.not_ready;
            not_ready.send_if_modified(|names| names.remove(&layout.schema.name));
        }
        self.stopped.drain(..).filter(|key| !self.running.contains_key(key)).collect()
    }
}

/// The task of a source and of its successors. It drops one and starts the next in a single turn,
/// so that a connection which they share on that thread never has both, or neither.
struct Runner {
    successors: mpsc::UnboundedSender<Work>,
    is_light: bool,
    _task: AbortOnDropHandle<()>,
}

impl Runner {
    fn spawn(mut work: Work, is_light: bool, ports: &Ports) -> Self {
        let (successors, mut waiting) = mpsc::unbounded_channel::<Work>();
        let run = async move {
            loop {
                let successor = tokio::select! {
                    biased;
                    successor = waiting.recv() => successor,
                    () = &mut work => {
                        waiting.close();
                        waiting.recv().await
                    }
                };
                let Some(successor) = successor else { return };
                work = successor;
                // A channel that is closed and empty would end the successor at once.
                if waiting.is_closed() && waiting.is_empty() {
                    return work.await;
                }
            }
        };
        let task = AbortOnDropHandle::new(ports.runtime(is_light).spawn(run));
        Self { successors, is_light, _task: task }
    }

    fn has_ended(&self) -> bool {
        self.successors.is_closed()
    }

    fn hand_over(self, work: Work, is_light: bool, ports: &Ports) -> Self {
        let sent = match self.is_light == is_light {
            true => self.successors.send(work).map_err(|unsent| unsent.0),
            false => Err(work),
        };
        match sent {
            Ok(()) => self,
            Err(work) => {
                drop(self);
                Self::spawn(work, is_light, ports)
            }
        }
    }
}

/// `readings`, which have this `layout`, in the columns of their relation as it is now.
pub fn migrate(mut layout: &Layout, mut readings: Vec<Reading>, zone: &Zone) -> Vec<Reading> {
    while let Some(Successor { layout: next, places }) = layout.successor.get() {
        for reading in &mut readings {
            let (Reading::Row(values) | Reading::Deletion(values)) = reading else { continue };
            let columns = places.iter().zip(&next.schema.columns);
            let moved = columns.map(|(place, column)| {
                values.get((*place)?)?.as_ref()?.convert(column.ty, zone).ok()
            });
            *values = moved.collect();
        }
        layout = next;
    }
    readings
}

struct SourceInlet {
    port: Arc<Port>,
    layout: Arc<Layout>,
    turn: Turn,
}

/// A message on its way to the driver. It goes on by itself if its source is replaced meanwhile,
/// since the sender may then be told that it has arrived.
struct Delivery(Option<Work>);

impl Delivery {
    async fn finish(mut self) {
        if let Some(work) = &mut self.0 {
            work.await;
        }
        self.0 = None;
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Runtime::try_current()
        {
            runtime.spawn(work);
        }
    }
}

impl SourceInlet {
    /// Tells the driver, after all that was told before.
    fn tell(&self, event: SourceEvent) -> Delivery {
        let mut event = Event::Source(self.layout.clone(), event);
        if blobs_in(readings_of(&mut event)).next().is_none()
            && let Ok(_turn) = self.turn.try_lock()
        {
            match self.port.try_tell(event) {
                Some(untold) => event = untold,
                None => return Delivery(None),
            }
        }
        let (port, turn) = (self.port.clone(), self.turn.clone());
        let work = async move {
            let _turn = turn.lock().await;
            offload_blobs(&port, readings_of(&mut event)).await;
            port.tell(event).await;
        };
        Delivery(Some(work.boxed()))
    }

    /// Waits at the barrier that the driver gives for `ask`, after all that was told before.
    async fn barrier(&self, ask: fn(oneshot::Sender<Barrier>) -> Event) -> Result<(), Error> {
        drop(self.turn.lock().await);
        let (reply, barrier) = oneshot::channel();
        self.port.tell(ask(reply)).await;
        let barrier = barrier.await.map_err(|_| Error::new(Failure::Stopped))?;
        barrier.wait().await.map_err(Error::new)
    }
}

fn readings_of(event: &mut Event) -> &mut [Reading] {
    match event {
        Event::Source(_, SourceEvent::Message(message)) => &mut message.readings,
        _ => &mut [],
    }
}

fn blobs_in(readings: &mut [Reading]) -> impl Iterator<Item = &mut Value> {
    let values = readings.iter_mut().flat_map(|reading| match reading {
        Reading::Row(values) => values.as_mut_slice(),
        _ => &mut [],
    });
    values.flatten().filter(|value| matches!(value, Value::Blob(_)))
}

async fn offload_blobs(port: &Port, readings: &mut [Reading]) {
    let blobs = blobs_in(readings).collect();
    port.shared.blobs.offload(blobs).await;
}

#[async_trait]
impl Inlet for SourceInlet {
    fn ready(&self) {
        let not_ready = &self.port.shared.status.not_ready;
        not_ready.send_if_modified(|names| self.is_current() && names.remove(&self.port.name));
        if self.is_current() {
            // It takes its turn now, and goes on by itself if it has to wait.
            unconstrained(self.tell(SourceEvent::Ready).finish()).now_or_never();
        }
    }

    async fn interrupted(&self, outage: Outage) {
        self.tell(SourceEvent::Interrupted(outage)).finish().await;
    }

    async fn confirmed(&self, before: u64) {
        self.tell(SourceEvent::Confirmed(before)).finish().await;
    }

    fn is_current(&self) -> bool {
        self.port.is_current() && self.layout.successor.get().is_none()
    }

    async fn submit(&self, mut readings: Vec<Reading>) -> Result<(), Declined> {
        offload_blobs(&self.port, &mut readings).await;
        let (reply, outcome) = oneshot::channel();
        self.port.tell(Event::Submitted(self.layout.clone(), readings, reply)).await;
        outcome.await.unwrap_or(Err(Declined::Closed))
    }

    async fn deliver(&self, message: Message) {
        // Its sender keeps what is not acknowledged, for the next start.
        if self.port.shared.status.is_stopping() {
            return pending().await;
        }
        self.tell(SourceEvent::Message(message)).finish().await;
    }

    async fn stored(&self) -> Result<(), Error> {
        let _waiting = self.port.shared.status.hold_ack(self.port.name.clone(), Instant::now());
        self.barrier(Event::Stored).await
    }

    async fn next_commit(&self) {
        _ = self.barrier(Event::NextCommit).await;
    }

    async fn rows(&self) -> Vec<Vec<transom_sdk::Value>> {
        drop(self.turn.lock().await);
        let (reply, answer) = oneshot::channel();
        self.port.tell(Event::Rows(reply)).await;
        let Ok(answer) = answer.await else { return Vec::new() };
        let place = |name| answer.columns.iter().position(|column| column == name);
        let places: Vec<_> = self.layout.schema.columns.iter().map(|it| place(&it.name)).collect();
        let rows = answer.rows.iter().map(|row| {
            places.iter().map(|place| place.map(|it| row[it].clone()).unwrap_or_default()).collect()
        });
        rows.collect()
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::{Column, Type};

    use super::*;

    fn layout(name: &str, columns: &[(&str, Type)]) -> Arc<Layout> {
        let columns = columns.iter().map(|(name, ty)| Column::new(*name, *ty)).collect();
        Layout::new(Schema::new(name, columns, true).into())
    }

    #[tokio::test]
    async fn a_delivery_outlasts_its_source() {
        let (inbox, mut driver) = mpsc::channel(1);
        inbox.send("first").await.unwrap();
        let work = async move { inbox.send("second").await.unwrap() };
        assert_eq!(Delivery(Some(work.boxed())).finish().now_or_never(), None);
        assert_eq!([driver.recv().await, driver.recv().await], [Some("first"), Some("second")]);
    }

    #[test]
    fn what_was_read_before_two_edits_fits_the_relation_after_them() {
        let first = layout("s", &[("n", Type::Integer), ("gone", Type::Text)]);
        let second = layout("s", &[("added", Type::Text), ("n", Type::Integer)]);
        let third = layout("renamed", &[("added", Type::Text), ("n", Type::Text)]);
        _ = second.successor.set(Successor { layout: third, places: vec![Some(0), Some(1)] });
        _ = first.successor.set(Successor { layout: second, places: vec![None, Some(0)] });

        let read = vec![Reading::Row(vec![Some(7.into()), Some("x".into())])];
        assert_eq!(first.latest().schema.name.as_str(), "renamed");
        assert_eq!(migrate(&first, read, &Zone::UTC), [Reading::Row(vec![None, Some("7".into())])]);
    }
}
