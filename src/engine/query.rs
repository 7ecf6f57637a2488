//! A running query: gathers its inputs into instants, and feeds them to its circuit on time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Schema, Text, Timestamp, Zone};

use super::batch::Batch;
use super::circuit::{Circuit, Opening, Source, World};
use super::decision::{Change, MAX_ROWS};
use super::dispatch::{CallId, DecisionId, Ending};
use super::gauge::Gauge;
use super::time::{RunKey, Stamp, WallClock};
use crate::expr::calendar::Hours;
use crate::plan::Reading;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Query {
    pub circuit: Circuit,
    pub destination: Destination,
    pub feed: Feed,
    /// How many queries lie between it and the stored tables. The shallower go first.
    pub depth: usize,
    pub gauge: Gauge,
    /// Its place in the engine's agenda.
    pub timer: Option<Stamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Destination {
    /// Its result is this table. If it has just replaced another query, that one's rows are still there.
    Table { name: Text, is_stale: bool },
    /// A one-time `SELECT`, with these columns.
    Answer(Vec<Text>),
}

/// The inputs of a query on their way to its circuit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Feed {
    pub sources: Vec<Source>,
    /// How far it runs behind, so that `TIME BY` rows can be sorted.
    pub lateness: Duration,
    schedule: Option<Schedule>,
    has_calls: bool,
    start: Start,
    waiting: BTreeMap<Stamp, Opening>,
    /// The inputs that other nodes fill, each with the time before which it is complete.
    #[serde(default)]
    frontiers: Vec<(Text, Timestamp)>,
    #[serde(default)]
    pub is_bridged: bool,
}

/// How far back a query that spans nodes makes up for the ticks that it missed.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Start {
    /// It has yet to be given the present rows of its tables.
    Unloaded,
    /// It has them, for whichever instant comes first.
    Loaded(Vec<(usize, Batch)>),
    Running,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Schedule {
    hours: Hours,
    is_closed: bool,
    next_change: Option<Timestamp>,
}

/// What a relation's readers are told with its changes of one instant.
pub struct Delivery<'a> {
    /// In lower case.
    pub relation: &'a str,
    pub schema: &'a Arc<Schema>,
    /// The column that gives each row's own timestamp, and the zone in which a DATE is read.
    pub time_by: Option<(usize, Zone)>,
    pub clock: WallClock,
    pub stamp: Stamp,
    pub causes: &'a [DecisionId],
}

impl Feed {
    pub fn new(
        sources: Vec<Source>,
        lateness: Duration,
        hours: Option<Hours>,
        has_calls: bool,
    ) -> Self {
        let schedule = hours.map(|hours| Schedule { hours, is_closed: false, next_change: None });
        Self {
            sources,
            lateness,
            schedule,
            has_calls,
            start: Start::Unloaded,
            waiting: BTreeMap::new(),
            frontiers: Vec::new(),
            is_bridged: false,
        }
    }

    /// The time before which other nodes have nothing more for it, if it depends on any.
    pub fn frontier(&self) -> Option<Timestamp> {
        self.frontiers.iter().map(|(_, frontier)| *frontier).min()
    }

    /// Notes how far an input is complete, or that it always is, and says whether that is news.
    pub fn wait_for(&mut self, input: &Text, frontier: Option<Timestamp>) -> bool {
        let earlier = self.frontiers.extract_if(.., |(other, _)| other == input).last();
        self.frontiers.extend(frontier.map(|frontier| (input.clone(), frontier)));
        earlier.map(|(_, earlier)| earlier) != frontier
    }

    fn is_complete_at(&self, stamp: &Stamp) -> bool {
        self.frontiers.iter().all(|(_, frontier)| stamp.time < *frontier)
    }

    /// The gateway's clock as it is to this query. Its own outage must not change what it gives
    /// other nodes, unless that would be calls that are long overdue.
    pub fn clock(&self, clock: WallClock) -> WallClock {
        if self.frontiers.is_empty() && (!self.is_bridged || self.has_calls) {
            return clock;
        }
        let present = self.frontier().or(clock.stepped_at);
        WallClock { stepped_at: present.map(|time| time.saturating_sub(LONGEST_OUTAGE)), ..clock }
    }

    /// Whether it is outside its schedule.
    pub fn is_closed(&self) -> bool {
        self.schedule.as_ref().is_some_and(|schedule| schedule.is_closed)
    }

    pub fn is_loaded(&self) -> bool {
        !matches!(self.start, Start::Unloaded)
    }

    /// Starts it at `stamp`, with the rows that `rows_of` gives for each source that is not a stream.
    pub fn load(&mut self, stamp: Stamp, mut rows_of: impl FnMut(&str) -> Batch) {
        let tables = self.sources.iter().filter(|source| source.reading != Reading::Stream);
        self.start =
            Start::Loaded(tables.map(|source| (source.node, rows_of(&source.relation))).collect());
        self.waiting.entry(stamp).or_default();
    }

    pub fn receive(&mut self, changes: Batch, delivery: &Delivery<'_>) {
        // Until it is loaded, a table's changes are among the rows that it is yet to be given.
        if !delivery.schema.is_stream && !self.is_loaded() {
            return;
        }
        let Some((column, zone)) = &delivery.time_by else {
            return self.add(delivery.stamp, changes, delivery);
        };
        for change in changes {
            if let Some(time) = change.0[*column].as_timestamp(zone) {
                self.add(delivery.clock.to_engine(time).into(), vec![change], delivery);
            }
        }
    }

    fn add(&mut self, stamp: Stamp, changes: Batch, delivery: &Delivery<'_>) {
        let opening = self.waiting.entry(stamp).or_default();
        opening.causes.extend(delivery.causes);
        if self.has_calls {
            let change = |(row, weight): &(super::Row, i64)| Change {
                relation: delivery.schema.clone(),
                row: row.clone(),
                weight: *weight,
            };
            opening.event.extend(changes.iter().take(MAX_ROWS - opening.event.len()).map(change));
        }
        let mut sources =
            self.sources.iter().filter(|source| source.relation.as_str() == delivery.relation);
        let Some(last) = sources.next_back() else { return };
        opening.inputs.extend(sources.map(|source| (source.node, changes.clone())));
        opening.inputs.push((last.node, changes));
    }

    /// Has every operator look at the clock again at `stamp`.
    pub fn wake_all(&mut self, stamp: Stamp) {
        self.waiting.entry(stamp).or_default().wakes_all = true;
    }

    /// Takes what there is for the instant `stamp`, less any stream rows outside the schedule.
    fn take(&mut self, stamp: Stamp, world: &World<'_>) -> Opening {
        let mut opening = self.waiting.remove(&stamp).unwrap_or_default();
        let start = std::mem::replace(&mut self.start, Start::Running);
        if let Start::Loaded(rows) = start {
            opening.inputs.splice(..0, rows);
            opening.wakes_all = true;
        }
        let Some(schedule) = &mut self.schedule else { return opening };
        opening.was_closed = schedule.is_closed;
        if opening.wakes_all || schedule.next_change.is_some_and(|change| change <= stamp.time) {
            let (wall, zone) = (world.clock.to_wall(stamp.time), &world.evaluator.env.zone);
            schedule.is_closed = !schedule.hours.contains(wall, zone);
            schedule.next_change =
                schedule.hours.next_change(wall, zone).map(|change| world.clock.to_engine(change));
        }
        opening.is_closed = schedule.is_closed;
        if schedule.is_closed {
            let is_stream = |node: usize| {
                self.sources
                    .iter()
                    .any(|source| source.node == node && source.reading == Reading::Stream)
            };
            opening.inputs.retain(|(node, _)| !is_stream(*node));
        }
        opening
    }

    pub fn saved_size(&self) -> usize {
        if self.waiting.is_empty() { 0 } else { super::saved_size(&self.waiting) }
    }
}

impl Query {
    fn next_timer(&self, clock: WallClock) -> Option<Stamp> {
        // Hours that were missed are skipped, but a STOP that was missed still empties the windows.
        let change = self.feed.schedule.as_ref().and_then(|schedule| {
            let change = Stamp::from(schedule.next_change?);
            Some(if schedule.is_closed { clock.skip_missed(change) } else { change })
        });
        self.circuit.next_deadline(clock).into_iter().chain(change).min()
    }

    /// When it next has something to do, in the engine's time.
    pub fn next_deadline(&self, clock: WallClock) -> Option<Stamp> {
        let next = self
            .feed
            .waiting
            .keys()
            .next()
            .copied()
            .into_iter()
            .chain(self.next_timer(self.feed.clock(clock)))
            .min()
            .filter(|next| self.feed.is_complete_at(next))?;
        Some(Stamp { time: next.time.saturating_add(self.feed.lateness), ..next })
    }

    /// Runs every instant that is complete at `now`, with timers only as far as `timers_until`.
    pub fn advance(&mut self, now: Stamp, timers_until: Stamp, world: &mut World<'_>) {
        let behind =
            |stamp: Stamp, lateness| Stamp { time: stamp.time.saturating_sub(lateness), ..stamp };
        let (horizon, timers_until) =
            (behind(now, self.feed.lateness), behind(timers_until, self.feed.lateness));
        while !self.circuit.meter.has_overflowed {
            let input = self.feed.waiting.keys().next().copied().filter(|stamp| *stamp <= horizon);
            let timer = self.next_timer(world.clock).filter(|stamp| *stamp <= timers_until);
            let next = input.into_iter().chain(timer).min();
            let Some(stamp) = next.filter(|next| self.feed.is_complete_at(next)) else { return };
            let opening = self.feed.take(stamp, world);
            self.circuit.open(stamp, opening, world);
        }
    }

    /// Hands over how a call ended.
    pub fn answer(&mut self, run: RunKey, call: CallId, ending: Ending, world: &mut World<'_>) {
        let Some(ending) = self.circuit.answer(run, call, ending, world) else { return };
        self.circuit.inheritance.record(call, ending.clone());
        // A kept call that succeeds at last shows at the latest timestamp, so that results stay in order.
        if let Some(latest) = self.circuit.latest().filter(|_| ending.is_ok()) {
            let is_closed = self.feed.is_closed();
            self.circuit.open(
                latest,
                Opening {
                    late_answers: vec![(call, ending)],
                    is_closed,
                    was_closed: is_closed,
                    ..Opening::default()
                },
                world,
            );
        }
    }
}
