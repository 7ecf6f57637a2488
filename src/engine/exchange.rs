//! A query's remote inputs, each with a frontier, and its remote output, with acknowledgements.
//!
//! They are state like any other. So a row is as safe as the instant that made or took it, and
//! none is lost or doubled if a driver sends only what is stored.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use transom_sdk::{Text, Timestamp, Value};

use super::batch::{Batch, canonical, row_size};
use super::saved::{self, RemoteBatch, RemoteRow, Route, Sender};
use super::time::Stamp;
use crate::catalog::Bridge;

/// The most that may wait in an output, in bytes.
pub const MAX_WAITING: usize = 64 << 20;
/// A sender that is further behind than this is absent. A query that can take its rows late goes on.
pub const MAX_SENDER_LAG: Duration = Duration::from_secs(5);
/// A batch is closed once it has about this many bytes.
const BATCH_BYTES: usize = 64 << 10;
/// With this many rows held back, a query takes more only from the sender that it waits for.
const MAX_HELD: usize = 200_000;

/// Which bridges a query has.
#[derive(Debug, Clone, PartialEq)]
pub struct Bridges {
    pub deployment: Text,
    /// What the other ends call this node.
    pub node: Text,
    pub inputs: Vec<Bridge>,
    pub output: Option<Bridge>,
}

#[derive(Debug, Clone)]
pub struct Exchange {
    pub deployment: Text,
    pub node: Text,
    /// The prefix of call keys when it started. A gateway restored from a backup has another.
    pub key_prefix: Text,
    /// Senders are in the order of their names, which is that of an instant's rows.
    inputs: Vec<(Bridge, BTreeMap<Text, Sender>)>,
    pub output: Option<RemoteOutput>,
}

/// It keeps each row until every receiver has stored it.
#[derive(Debug, Clone)]
pub struct RemoteOutput {
    state: saved::RemoteOutput,
    bytes: usize,
}

/// The instants of one bridge that are no longer held back.
pub type Released<'a> = (&'a Bridge, BTreeMap<Stamp, Batch>);

fn size(remote: &RemoteRow) -> usize {
    size_of::<Timestamp>() + row_size(&remote.row)
}

impl Exchange {
    pub fn new(Bridges { deployment, node, inputs, output }: Bridges, key_prefix: Text) -> Self {
        let unheard =
            Sender { next: 0, until: Timestamp::from_nanos(i64::MIN), held: VecDeque::new() };
        let inputs = inputs.into_iter().map(|bridge| {
            let senders = bridge.peers.iter().map(|peer| (peer.clone(), unheard.clone())).collect();
            (bridge, senders)
        });
        let output = output.map(|bridge| saved::RemoteOutput {
            acknowledged: bridge.peers.iter().map(|peer| (peer.clone(), 0)).collect(),
            bridge,
            rows: VecDeque::new(),
            oldest: 0,
            full_since: None,
        });
        Self::restore(saved::Exchange {
            deployment,
            node,
            key_prefix,
            inputs: inputs.collect(),
            output,
        })
    }

    pub fn restore(saved: saved::Exchange) -> Self {
        let saved::Exchange { deployment, node, key_prefix, inputs, output } = saved;
        let output =
            output.map(|state| RemoteOutput { bytes: state.rows.iter().map(size).sum(), state });
        Self { deployment, node, key_prefix, inputs, output }
    }

    pub fn save(&self) -> saved::Exchange {
        let Self { deployment, node, key_prefix, inputs, output } = self.clone();
        saved::Exchange { deployment, node, key_prefix, inputs, output: output.map(|it| it.state) }
    }

    /// Whether it can go on as these bridges. Their columns may have changed type at an upgrade.
    pub fn serves(&self, bridges: &Bridges) -> bool {
        (&self.deployment, &self.node) == (&bridges.deployment, &bridges.node)
            && self.inputs().eq(&bridges.inputs)
            && self.output.as_ref().map(RemoteOutput::bridge) == bridges.output.as_ref()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Bridge> + Clone {
        self.inputs.iter().map(|(bridge, _)| bridge)
    }

    pub fn senders(&self) -> impl Iterator<Item = (&Text, &Sender)> {
        self.inputs.iter().flat_map(|(_, senders)| senders)
    }

    /// Each input, with the time before which all its rows have been released.
    pub fn frontiers(&self) -> impl Iterator<Item = (&Bridge, Option<Timestamp>)> {
        let released = |sender: &Sender| {
            sender.held.front().map_or(sender.until, |held| held.stamp.time.min(sender.until))
        };
        self.inputs.iter().map(move |(bridge, all)| (bridge, all.values().map(released).min()))
    }

    /// The time that every sender has got past, but for absent ones whose rows may come late.
    fn horizon(&self, takes_late: &dyn Fn(&Bridge) -> bool) -> Option<Timestamp> {
        let leader = self.senders().map(|(_, sender)| sender.until).max()?;
        let awaited = self.inputs.iter().flat_map(|(bridge, senders)| {
            let is_awaited = move |until: &Timestamp| {
                leader.since(*until) <= MAX_SENDER_LAG || !takes_late(bridge)
            };
            senders.values().map(|sender| sender.until).filter(is_awaited)
        });
        awaited.min()
    }

    fn input_of(&self, route: &Route) -> Option<usize> {
        let is_here = self.deployment == route.deployment && self.node == route.receiver;
        self.inputs().position(|bridge| is_here && bridge.number == route.bridge)
    }

    pub fn sender(&self, route: &Route) -> Option<&Sender> {
        self.inputs[self.input_of(route)?].1.get(&route.sender)
    }

    pub fn sends(&self, route: &Route) -> bool {
        let is_here = self.deployment == route.deployment && self.node == route.sender;
        self.output.as_ref().is_some_and(|output| is_here && output.bridge().number == route.bridge)
    }

    /// Takes the rows that are new, unless some are missing before them. They are held back until
    /// the other senders have got past their time, so the order in which they arrive decides
    /// nothing. Fails if the missing ones can never come.
    pub fn receive(
        &mut self,
        route: &Route,
        batch: RemoteBatch,
        takes_late: &dyn Fn(&Bridge) -> bool,
    ) -> Result<Vec<Released<'_>>, String> {
        let before = self.horizon(takes_late);
        let is_crowded = self.senders().map(|(_, it)| it.held.len()).sum::<usize>() >= MAX_HELD;
        let input = self.input_of(route).map(|input| &mut self.inputs[input].1);
        let Some(sender) = input.and_then(|senders| senders.get_mut(&route.sender)) else {
            return Ok(Vec::new());
        };
        if batch.oldest > sender.next {
            return Err(format!("rows from `{}` are missing here", route.sender));
        }
        let known = sender.next.checked_sub(batch.first).and_then(|it| usize::try_from(it).ok());
        if let Some(known) = known.filter(|_| !is_crowded || Some(sender.until) <= before) {
            for mut remote in batch.rows.into_iter().skip(known) {
                let last = sender.held.back().map_or(remote.stamp, |last| last.stamp);
                remote.stamp = remote.stamp.max(last).max(Stamp::first_of(sender.until));
                // A row that could not be read has no weight, and only uses up its number.
                sender.held.extend(Some(remote).filter(|remote| remote.weight != 0));
                sender.next += 1;
            }
            sender.until = sender.until.max(batch.until);
        }

        let Some(horizon) = self.horizon(takes_late) else { return Ok(Vec::new()) };
        let released = self.inputs.iter_mut().map(|(bridge, senders)| {
            let mut instants = BTreeMap::<_, Batch>::new();
            for Sender { held, until, .. } in senders.values_mut() {
                let end = horizon.min(*until);
                while let Some(remote) = held.pop_front_if(|it| it.stamp.time < end) {
                    instants.entry(remote.stamp).or_default().push((remote.row, remote.weight));
                }
            }
            if bridge.is_sorted || !bridge.schema.is_stream {
                instants.values_mut().for_each(|rows| *rows = canonical(std::mem::take(rows)));
            }
            (&*bridge, instants)
        });
        Ok(released.collect())
    }
}

impl RemoteOutput {
    pub fn bridge(&self) -> &Bridge {
        &self.state.bridge
    }

    /// Adds an instant, and says whether it was the first for which there is no room.
    pub(super) fn push(&mut self, stamp: Stamp, changes: &Batch) -> bool {
        let full_since = &mut self.state.full_since;
        if full_since.is_some() || self.bytes > MAX_WAITING {
            return full_since.replace(full_since.unwrap_or(stamp.time)).is_none();
        }
        for (row, weight) in changes {
            let remote = RemoteRow { stamp, row: row.clone(), weight: *weight };
            self.bytes += size(&remote);
            self.state.rows.push_back(remote);
        }
        false
    }

    /// `receiver` has stored all the rows before `count`. Fails if the output cannot go on.
    pub(super) fn acknowledge(&mut self, receiver: &str, count: u64) -> Result<(), String> {
        if count > self.end() {
            return Err(format!("`{receiver}` has rows that are missing here"));
        }
        let saved::RemoteOutput { rows, oldest, acknowledged, full_since, .. } = &mut self.state;
        acknowledged.get_mut(receiver).into_iter().for_each(|known| *known = count.max(*known));
        let by_all = acknowledged.values().copied().min().unwrap_or_default();
        while let Some(remote) = rows.pop_front_if(|_| *oldest < by_all) {
            self.bytes -= size(&remote);
            *oldest += 1;
        }
        match full_since.is_some() && rows.is_empty() {
            true => Err("its bridge was full".to_owned()),
            false => Ok(()),
        }
    }

    /// Each receiver, with the number of rows that it has stored.
    pub fn receivers(&self) -> impl Iterator<Item = (&Text, u64)> {
        self.state.acknowledged.iter().map(|(receiver, count)| (receiver, *count))
    }

    /// The number that the next row will have.
    pub fn end(&self) -> u64 {
        self.state.oldest + self.waiting() as u64
    }

    pub fn waiting(&self) -> usize {
        self.state.rows.len()
    }

    /// The rows from `first` on, if `has_room` and as many as fit, and roughly their bytes. The
    /// query has got to `progress`.
    pub fn batch(&self, first: u64, has_room: bool, progress: Timestamp) -> (RemoteBatch, usize) {
        let saved::RemoteOutput { oldest, full_since, .. } = self.state;
        let first = first.clamp(oldest, self.end());
        let mut unsent = self.state.rows.range((first - oldest) as usize..).peekable();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(remote) = unsent.next_if(|_| has_room && bytes < BATCH_BYTES) {
            let photos =
                remote.row.iter().map(|it| if let Value::Blob(it) = it { it.size() } else { 0 });
            bytes += size(remote) + photos.sum::<u64>() as usize;
            rows.push(remote.clone());
        }
        let bounds = unsent.next().map(|next| next.stamp.time).into_iter().chain(full_since);
        (RemoteBatch { oldest, first, until: bounds.fold(progress, Ord::min), rows }, bytes)
    }
}
