//! Makes rows of what is read from devices and of what they report.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bacnet_types::primitives::ObjectIdentifier;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use transom_sdk::{Error, Host, Inlet, Message, OptionError, Options, Outage, Reading};
use transom_sdk::{Schema, Source, Value, async_trait};

use crate::device::Device;
use crate::follower::{Follower, Update};
use crate::layout::{Layout, RowKey};
use crate::peer::Samples;
use crate::property::{Property, Sample};
use crate::site::{self, Finding, Instances, Site};

const POLL_PERIOD: Duration = Duration::from_secs(30);
/// How long the first values may keep the source from being ready.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// How many notifications may wait for the gateway, and how many of them share an instant.
const MAX_NOTIFICATIONS: usize = 16_384;
const NOTIFICATIONS_PER_MESSAGE: usize = 256;
/// The most problems that one message tells, since one cause can touch every point.
const MAX_PROBLEMS: usize = 5;

pub struct Points {
    site: Arc<Site>,
    wanted: Instances,
    layout: Arc<Layout>,
    every: Duration,
    subscribes: bool,
}

impl Points {
    pub fn new(
        site: Arc<Site>,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let (layout, wanted) = (Layout::new(schema, options)?, Instances::new(options)?);
        // The same place means different things on different devices.
        if !layout.is_by_point && !options.has("device") && !options.has("devices") {
            return Err(options.missing("device", "1001"));
        }
        let every = site::period(options, POLL_PERIOD)?;
        let subscribes = options.boolean("cov")?.unwrap_or(true);
        Ok(Self { site, wanted, layout: layout.into(), every, subscribes })
    }
}

/// The rows of all devices, as the gateway has last been told them.
struct Rows {
    layout: Arc<Layout>,
    devices: HashMap<ObjectIdentifier, DeviceRows>,
}

#[derive(Default)]
struct DeviceRows {
    rows: HashMap<RowKey, Row>,
    /// Whether it answers. Before its first answer or failure that is not known.
    is_there: Option<bool>,
}

#[derive(Default)]
struct Row {
    samples: HashMap<Property, (Instant, Sample)>,
    cells: Vec<Value>,
    /// The columns whose problem has been told.
    failing: HashSet<usize>,
}

fn deletion(cells: Vec<Value>) -> Reading {
    Reading::Deletion(cells.into_iter().map(Some).collect())
}

impl Rows {
    /// Takes over the rows of an earlier run, and deletes those that no device will vouch for.
    fn inherit(&mut self, stored: Vec<Vec<Value>>, wanted: &Instances) -> Message {
        let mut message = Message::default();
        for cells in stored {
            match self.layout.owner(&cells).filter(|(device, _)| wanted.contains(*device)) {
                Some((device, key)) => {
                    let row = Row { cells, ..Row::default() };
                    self.devices.entry(device).or_default().rows.insert(key, row);
                }
                None => message.readings.push(deletion(cells)),
            }
        }
        message
    }

    fn is_any_there(&self) -> bool {
        self.devices.values().any(|device| device.is_there != Some(false))
    }

    fn update(&mut self, id: ObjectIdentifier, update: Update) -> Message {
        let (device, mut message) = (self.devices.entry(id).or_default(), Message::default());
        let mut left = Vec::new();
        match update {
            Update::Listed(keys) => {
                let keys: HashSet<_> = keys.into_iter().collect();
                left.extend(device.rows.extract_if(|key, _| !keys.contains(key)));
            }
            Update::Polled(samples) => {
                device.is_there = Some(true);
                self.take(samples, true, &mut message);
            }
            Update::Problem(problem) => message.problems.push(problem),
            Update::Gone(why) => {
                left.extend(device.rows.drain());
                message
                    .problems
                    .extend((device.is_there.replace(false) != Some(false)).then_some(why));
            }
        }
        let deletions = left.into_iter().map(|(_, row)| deletion(row.cells));
        message.readings.extend(deletions.filter(|_| !self.layout.is_stream));
        message
    }

    /// Adds to `message` the rows that `samples` change. Each poll is news to a stream.
    fn take(
        &mut self,
        Samples { device, at, values }: Samples,
        is_poll: bool,
        message: &mut Message,
    ) {
        let Some(DeviceRows { rows, .. }) = self.devices.get_mut(&device) else { return };
        let mut keys = Vec::new();
        for (property, sample) in values {
            let key = self.layout.key_of(property.object);
            let row = if is_poll { Some(rows.entry(key).or_default()) } else { rows.get_mut(&key) };
            let Some(row) = row else { continue };
            // A notification can overtake a poll, and counts only for what has been polled.
            if row.samples.get(&property).map_or(is_poll, |(known, _)| *known <= at) {
                row.samples.insert(property, (at, sample));
            }
            if keys.last() != Some(&key) && !row.samples.is_empty() {
                keys.push(key);
            }
        }
        for key in keys {
            let Some(Row { samples, cells, failing }) = rows.get_mut(&key) else { continue };
            let read = |property: Property| samples.get(&property).map(|(_, sample)| sample);
            let latest =
                self.layout.cells((device, key), read).enumerate().map(|(column, cell)| {
                    match cell {
                        Ok(_) => _ = failing.remove(&column),
                        Err(ref why) if failing.insert(column) => {
                            message.problems.push(why.clone())
                        }
                        Err(_) => {}
                    }
                    cell.unwrap_or_default()
                });
            let latest: Vec<_> = latest.collect();
            if latest != *cells || (is_poll && self.layout.is_stream) {
                message.readings.push(Reading::Row(latest.iter().cloned().map(Some).collect()));
                *cells = latest;
            }
        }
    }

    /// Notifications share a message, but no two of one row do, so that a short pulse is seen.
    fn take_notifications(&mut self, notifications: impl Iterator<Item = Samples>) -> Vec<Message> {
        let (mut messages, mut message, mut seen) =
            (Vec::new(), Message::default(), HashSet::new());
        for samples in notifications {
            let key = samples.values.first().map(|(it, _)| self.layout.key_of(it.object));
            if !seen.insert((samples.device, key)) {
                messages.push(std::mem::take(&mut message));
                seen = HashSet::from([(samples.device, key)]);
            }
            self.take(samples, false, &mut message);
        }
        messages.push(message);
        messages
    }
}

async fn deliver(inlet: &dyn Inlet, mut message: Message) {
    if let more @ 1.. = message.problems.len().saturating_sub(MAX_PROBLEMS) {
        message.problems.truncate(MAX_PROBLEMS);
        message.problems.push(Error::new(format!("and {more} more cannot be read")));
    }
    if !message.readings.is_empty() || !message.problems.is_empty() {
        inlet.deliver(message).await;
    }
}

#[async_trait]
impl Source for Points {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let mut rows = Rows { layout: self.layout.clone(), devices: HashMap::new() };
        if !self.layout.is_stream {
            deliver(&*inlet, rows.inherit(inlet.rows().await, &self.wanted)).await;
        }
        let (finder, mut findings) = mpsc::channel(16);
        let (updater, mut updates) = mpsc::channel(16);
        let (notifier, mut notifications) = mpsc::channel(MAX_NOTIFICATIONS);
        let (mut tasks, mut followed) = (JoinSet::new(), HashSet::new());
        // A device that is named is searched for by its own follower.
        let (site, wanted) = (self.site.clone(), self.wanted.ranges());
        tasks.spawn(async move { match site.search(&wanted, finder).await {} });
        let mut follow = |id| {
            if followed.insert(id) {
                let device = Device::new(self.site.clone(), id);
                device.peer.listen(notifier.clone());
                let (layout, updates) = (self.layout.clone(), updater.clone());
                let (every, subscribes) = (self.every, self.subscribes);
                tasks.spawn(Follower { device, layout, every, subscribes, updates }.run());
            }
        };
        rows.devices.keys().copied().chain(self.wanted.named()).for_each(&mut follow);

        // Timers that fell due while the gateway was down wait for the first values, but not long.
        let (mut start, mut is_starting) = (pin!(sleep(FIRST_POLL_TIMEOUT)), true);
        let (mut is_interrupted, mut received) = (false, Vec::new());
        loop {
            tokio::select! {
                () = &mut start, if is_starting => {
                    is_starting = false;
                    inlet.ready();
                }
                Some(finding) = findings.recv() => match finding {
                    Finding::Device(id) => follow(id),
                    Finding::Problem(why) => {
                        let mut message = Message::default();
                        message.problems.push(why);
                        inlet.deliver(message).await;
                    }
                },
                Some((id, update)) = updates.recv() => {
                    deliver(&*inlet, rows.update(id, update)).await;
                    if !is_starting && is_interrupted == rows.is_any_there() {
                        is_interrupted = !is_interrupted;
                        match is_interrupted {
                            true => inlet.interrupted(Outage::new(Error::new("no device answers"))).await,
                            false => inlet.ready(),
                        }
                    }
                }
                _ = notifications.recv_many(&mut received, NOTIFICATIONS_PER_MESSAGE) => {
                    for message in rows.take_notifications(received.drain(..)) {
                        deliver(&*inlet, message).await;
                    }
                }
            }
        }
    }
}
