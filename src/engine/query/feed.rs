//! The inputs of a query on their way to its circuit: gathered into instants, and let in on time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Schema, Text, Timestamp, Zone};

use crate::catalog::fold_case;
use crate::engine::batch::{Bag, Batch, row_size, state_size};
use crate::engine::circuit::{ExecutionContext, Schedule};
use crate::engine::exchange::{Exchange, MAX_SENDER_LAG};
use crate::engine::saved::{DecisionId, InstantInput, Program, Start};
use crate::engine::table::ServiceRows;
use crate::engine::time::{Stamp, WallClock};
use crate::engine::trace::{MAX_ROWS, excerpt};
use crate::expr::calendar::Hours;

/// How far back a query that spans nodes makes up for the ticks that it missed.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone)]
pub struct Feed {
    pub sources: Vec<Source>,
    /// How far it runs behind, so that `TIME BY` rows can be sorted.
    pub lateness: Duration,
    hours: Option<Hours>,
    /// Whether it is outside its hours, and when that changes.
    pub(super) schedule: (bool, Option<Timestamp>),
    has_calls: bool,
    is_bridged: bool,
    /// The rows of its tables, for whichever instant comes first.
    pub(super) first_rows: Option<Vec<(usize, Batch)>>,
    pub(super) waiting: BTreeMap<Stamp, InstantInput>,
    /// The inputs that other nodes fill, each with the time before which it is complete.
    pub(super) frontiers: Vec<(Text, Timestamp)>,
}

/// Where a relation's changes enter a circuit.
#[derive(Debug, Clone)]
pub struct Source {
    pub node: usize,
    /// In lower case.
    pub relation: Text,
    pub is_stream: bool,
    /// Whether it has yet to be given its table's rows, which stand for all the changes until then.
    pub(super) is_unloaded: bool,
    /// The rows that it has let in, if it is a table on other nodes. An edit must know which stood.
    pub(super) remote_rows: Option<Bag>,
    /// Whether the query can go on without an absent node's rows, and take them when they come.
    takes_late: bool,
    services: Option<ServiceRows>,
}

impl Source {
    /// Whether it takes its relation's rows as they are.
    pub(super) fn is_plain(&self) -> bool {
        self.services.is_none()
    }

    /// Its relation's changes as it takes them.
    pub(super) fn read(&self, changes: Batch) -> Batch {
        match self.services {
            Some(rows) => rows.read(changes),
            None => changes,
        }
    }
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
    pub fn new(program: &Program, lateness: Duration, exchange: Option<&Exchange>) -> Self {
        // A bridge carries rows in the order of their times.
        let has_output = exchange.is_some_and(|it| it.output.is_some());
        let sources = program.scans().map(|(node, scan)| Source {
            node,
            relation: fold_case(&scan.schema.name),
            is_stream: scan.is_stream,
            is_unloaded: !scan.is_stream && !scan.is_remote,
            takes_late: !has_output && program.is_row_wise(node),
            services: ServiceRows::of(scan),
            remote_rows: (!scan.is_stream && scan.is_remote).then(Bag::default),
        });
        Self {
            sources: sources.collect(),
            lateness,
            hours: program.schedule.clone(),
            schedule: (false, None),
            has_calls: program.calls().next().is_some(),
            is_bridged: exchange.is_some(),
            first_rows: Some(Vec::new()),
            waiting: BTreeMap::new(),
            frontiers: Vec::new(),
        }
    }

    /// The first instant for which input waits.
    pub(super) fn next_input(&self) -> Option<Stamp> {
        self.waiting.first_key_value().map(|(stamp, _)| *stamp)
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

    /// Whether the query can take the rows of this relation after later ones.
    pub fn takes_late(&self, relation: &str) -> bool {
        let mut sources = self.sources.iter().filter(|it| it.relation.as_str() == relation);
        sources.all(|source| source.takes_late)
    }

    /// From when the instant `stamp` need not wait for other nodes. With no time it needs their rows.
    pub(super) fn ready_at(&self, stamp: Stamp) -> Option<Timestamp> {
        let mut incomplete = self.frontiers.iter().filter(|(_, frontier)| *frontier <= stamp.time);
        incomplete.try_fold(Timestamp::from_nanos(i64::MIN), |ready, (input, frontier)| {
            self.takes_late(input).then(|| ready.max(frontier.saturating_add(MAX_SENDER_LAG)))
        })
    }

    /// The earliest time that rows can have which the query would take late, if there can be any.
    pub fn late_from(&self) -> Option<Timestamp> {
        let late = self.frontiers.iter().filter(|(input, _)| self.takes_late(input));
        let frontier = late.map(|(_, frontier)| *frontier).min()?;
        Some(self.waiting.keys().next().map_or(frontier, |first| frontier.min(first.time)))
    }

    /// Whether `opening` has only other nodes' rows, which can be taken after later ones.
    pub(super) fn may_be_late(&self, opening: &InstantInput) -> bool {
        let takes_late = |node| self.sources.iter().any(|it| it.node == node && it.takes_late);
        !self.frontiers.is_empty()
            && !opening.wakes_all
            && !opening.inputs.is_empty()
            && opening.inputs.iter().all(|(node, _)| takes_late(*node))
    }

    /// By scan, the rows of the tables on other nodes.
    pub(super) fn remote_tables(&self) -> impl Iterator<Item = (usize, &Bag)> {
        self.sources.iter().filter_map(|it| Some((it.node, it.remote_rows.as_ref()?)))
    }

    /// Goes on from the inputs of an earlier plan that had the same bridges.
    pub(super) fn take_remote_tables(&mut self, earlier: &[Source]) {
        for source in &mut self.sources {
            if let Some(earlier) = earlier.iter().find(|it| it.relation == source.relation) {
                source.remote_rows.clone_from(&earlier.remote_rows);
            }
        }
    }

    /// Once every sender has given its first result, makes those the first rows of the tables on
    /// other nodes. Says whether that is done.
    pub(super) fn load_remote_tables(
        &mut self,
        exchange: Option<&Exchange>,
        start: &mut Start,
    ) -> bool {
        let scans: Vec<_> = self.remote_tables().map(|(node, _)| node).collect();
        let Some(exchange) = exchange.filter(|_| !scans.is_empty()) else { return true };
        let frontier = exchange.frontiers().filter_map(|(_, frontier)| frontier).min();
        let Some(frontier) = frontier.filter(|it| it.nanos() > i64::MIN) else {
            return false;
        };
        let latest = exchange.senders().map(|(_, sender)| sender.until).fold(frontier, Ord::max);
        let resent_by = *start.resent_by.get_or_insert(latest);
        if frontier <= resent_by {
            return false;
        }
        for (_, opening) in self.waiting.range_mut(..=Stamp::from(resent_by)) {
            let rows = opening.inputs.extract_if(.., |(node, _)| scans.contains(node));
            self.first_rows.get_or_insert_default().extend(rows);
        }
        true
    }

    /// Notes that the rows which have come for `stamp` are ones that an edit has let in.
    pub fn note_edit(&mut self, stamp: Stamp) {
        self.waiting.entry(stamp).and_modify(|opening| opening.is_edit = true);
    }

    /// When it next enters or leaves its hours.
    pub fn schedule_change(&self) -> Option<Timestamp> {
        self.schedule.1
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

    /// How far the query has got when the engine is at `stamp`.
    pub fn behind(&self, stamp: Stamp) -> Stamp {
        Stamp { time: stamp.time.saturating_sub(self.lateness), ..stamp }
    }

    /// Whether it is outside its schedule.
    pub fn is_closed(&self) -> bool {
        self.schedule.0
    }

    /// Hours that were missed are skipped, but a STOP that was missed still empties the windows.
    pub(super) fn next_change(&self, clock: WallClock) -> Option<Stamp> {
        let change = Stamp::from(self.schedule.1?);
        Some(if self.is_closed() { clock.skip_missed(change) } else { change })
    }

    pub fn receive(&mut self, changes: Batch, delivery: &Delivery<'_>) {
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
        let is_reader = |it: &&Source| it.relation.as_str() == delivery.relation && !it.is_unloaded;
        let mut sources = self.sources.iter().filter(is_reader);
        let Some(last) = sources.next_back() else { return };
        let opening = self.waiting.entry(stamp).or_default();
        opening.causes.extend_from_slice(delivery.causes);
        sources.for_each(|source| opening.inputs.push((source.node, source.read(changes.clone()))));
        let changes = last.read(changes);
        if self.has_calls {
            let room = MAX_ROWS - opening.event.len();
            opening.event.extend(excerpt(delivery.schema, &changes).take(room));
        }
        opening.inputs.push((last.node, changes));
    }

    /// The rows that wait for the scan `node`.
    pub(super) fn waiting_rows(&self, node: usize) -> Bag {
        let inputs = self.waiting.values().flat_map(|opening| &opening.inputs);
        let mut rows = Bag::default();
        rows.extend(inputs.filter(|(scan, _)| *scan == node).flat_map(|(_, it)| it).cloned());
        rows
    }

    /// What it was sent for the instant `stamp` is as old as `origin`.
    pub fn backdate(&mut self, stamp: Stamp, origin: Timestamp) {
        if let Some(opening) = self.waiting.get_mut(&stamp) {
            opening.origin = Some(opening.origin.map_or(origin, |it| it.min(origin)));
        }
    }

    /// Has every operator look at the clock again at `stamp`.
    pub fn wake_all(&mut self, stamp: Stamp) {
        self.waiting.entry(stamp).or_default().wakes_all = true;
    }

    /// Makes `opening` ready for the instant `stamp`, less any stream rows outside the schedule.
    pub(super) fn open(
        &mut self,
        stamp: Stamp,
        mut opening: InstantInput,
        exec: &ExecutionContext<'_>,
    ) -> (InstantInput, Schedule) {
        if let Some(rows) = self.first_rows.take() {
            opening.inputs.splice(..0, rows);
            opening.wakes_all = true;
        }
        for source in &mut self.sources {
            if let Some(rows) = &mut source.remote_rows {
                let own = opening.inputs.iter().filter(|(node, _)| *node == source.node);
                rows.extend(own.flat_map(|(_, changes)| changes).cloned());
            }
        }
        let (was_closed, next_change) = self.schedule;
        if let Some(hours) = &self.hours
            && (opening.wakes_all || next_change.is_some_and(|change| change <= stamp.time))
        {
            let (wall, zone) = (exec.clock.to_wall(stamp.time), &exec.evaluator.env.zone);
            let next_change = hours.next_change(wall, zone).map(|it| exec.clock.to_engine(it));
            self.schedule = (!hours.contains(wall, zone), next_change);
        }
        self.admit(opening, Schedule { is_closed: self.is_closed(), was_closed })
    }

    /// The same for an instant that later ones have passed. Its own time says if it is in the hours.
    pub(super) fn open_late(
        &self,
        stamp: Stamp,
        opening: InstantInput,
        exec: &ExecutionContext<'_>,
    ) -> (InstantInput, Schedule) {
        let (wall, zone) = (exec.clock.to_wall(stamp.time), &exec.evaluator.env.zone);
        let is_closed = self.hours.as_ref().is_some_and(|hours| !hours.contains(wall, zone));
        self.admit(opening, Schedule { is_closed, was_closed: is_closed })
    }

    fn admit(&self, mut opening: InstantInput, schedule: Schedule) -> (InstantInput, Schedule) {
        if schedule.is_closed {
            let is_stream = |node| self.sources.iter().any(|it| it.node == node && it.is_stream);
            opening.inputs.retain(|(node, _)| !is_stream(*node));
        }
        (opening, schedule)
    }

    pub(super) fn state_size(&self) -> usize {
        let inputs = self.waiting.values().flat_map(|opening| &opening.inputs);
        let history = self.waiting.values().flat_map(|opening| &opening.history);
        let sizes = inputs.map(|(_, it)| state_size(it)).chain(history.map(|it| row_size(&it.row)));
        sizes.map(|size| size_of::<Timestamp>() + size).sum()
    }
}
