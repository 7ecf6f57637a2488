use std::collections::VecDeque;

use transom_sdk::{Interval, Timestamp, Value, Zone};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, consolidate, pick};
use crate::engine::saved::{Item, ItemKind};
use crate::engine::time::{Stamp, Timers};
use crate::expr::{Env, calendar};

/// The start of a wait that is over, whatever its length.
const LONG_AGO: Timestamp = Timestamp::from_nanos(i64::MIN);
const NEVER: Timestamp = Timestamp::from_nanos(i64::MAX);

/// `HELD FOR` a length that a column gives. Unlike [`Held`](super::held::Held) it remembers when
/// each wait began, even after its end, since a row whose length changes goes on with the same wait.
#[derive(Debug, Clone)]
pub struct VariableHeld {
    length: usize,
    key: Option<Vec<usize>>,
    rows: Map<Row, Copies>,
    /// With `BY`: since when each key has had rows, and how many it has.
    keys: Map<Row, (Timestamp, i64)>,
    due: Timers<Row>,
    /// Up to when waits have ended. It stands still while timers are paused.
    reached: Timestamp,
    longest: Option<Interval>,
}

#[derive(Debug, Clone, Default)]
struct Copies {
    /// When each began to wait, oldest first. The first `shown` have waited long enough.
    starts: VecDeque<Timestamp>,
    shown: usize,
    timer: Option<Timestamp>,
}

fn end_of_wait(start: Timestamp, length: &Value, zone: &Zone) -> Option<Timestamp> {
    let Value::Interval(length) = length else { return None };
    calendar::add(start, (*length).max(Interval::default()), zone)
}

fn start_noted_in(item: &Item) -> Option<Timestamp> {
    if let Value::Timestamp(start) = item.notes.first()? { Some(*start) } else { None }
}

impl VariableHeld {
    pub fn new(length: usize, key: Option<Vec<usize>>) -> Self {
        let (rows, keys, due, longest) = Default::default();
        Self { length, key, rows, keys, due, reached: LONG_AGO, longest }
    }

    /// The longest wait so far. There is none before the first instant of a plan.
    pub fn longest(&self) -> Option<Interval> {
        self.longest
    }

    /// The start and the end of each wait that is due by `now`.
    pub fn due_by(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.due.due_by(now).filter_map(|(end, row)| {
            let copies = self.rows.get(row)?;
            Some((*copies.starts.get(copies.shown)?, end))
        })
    }

    /// What must stay for a wait to go on: the key, or else all of the row but its length.
    fn identity(&self, row: &Row) -> Row {
        let others = row.iter().enumerate().filter(|(column, _)| *column != self.length);
        match &self.key {
            Some(key) => pick(row, key),
            None => others.map(|(_, value)| value.clone()).collect(),
        }
    }

    fn add_copy(&mut self, row: &Row, mut start: Timestamp) {
        if let Some(key) = &self.key {
            let (since, rows) = self.keys.entry(pick(row, key)).or_insert((start, 0));
            (start, *rows) = (*since, *rows + 1);
        }
        if let Value::Interval(length) = row[self.length] {
            self.longest = self.longest.max(Some(length));
        }
        let starts = &mut self.rows.entry(row.clone()).or_default().starts;
        starts.insert(starts.partition_point(|other| *other <= start), start);
    }

    /// Takes away the newest copy, and says when its wait began.
    fn remove_copy(&mut self, row: &Row) -> Option<Timestamp> {
        let start = self.rows.get_mut(row)?.starts.pop_back()?;
        let key = self.key.as_ref().map(|key| pick(row, key));
        if let Some(key) = key
            && let Some((_, rows)) = self.keys.get_mut(&key)
        {
            *rows -= 1;
            if *rows == 0 {
                self.keys.swap_remove(&key);
            }
        }
        Some(start)
    }

    /// Shows as many copies of `row` as have waited long enough, and sets the timer for the next.
    fn show(&mut self, row: Row, zone: &Zone, output: &mut Batch) {
        let Some(copies) = self.rows.get_mut(&row) else { return };
        let end = |start: &Timestamp| end_of_wait(*start, &row[self.length], zone);
        let ripe = copies.starts.partition_point(|it| end(it).is_some_and(|at| at <= self.reached));
        self.due.reset(&mut copies.timer, copies.starts.get(ripe).and_then(end), &row);
        let more = ripe as i64 - std::mem::replace(&mut copies.shown, ripe) as i64;
        if copies.starts.is_empty() {
            self.rows.swap_remove(&row);
        }
        output.extend((more != 0).then_some((row, more)));
    }

    /// The starts of the waits that began before the query was edited, by identity.
    fn resume(&mut self, cx: &mut Context<'_>) -> Map<Row, Vec<Timestamp>> {
        let mut starts = Map::<_, Vec<_>>::default();
        for (row, items) in std::mem::take(&mut cx.carried) {
            for item in items {
                let start = start_noted_in(&item).or(item.time).unwrap_or(LONG_AGO);
                // What was shown does not wait for a source to catch up.
                if item.time.is_none()
                    && let Some(end) = end_of_wait(start, &row[self.length], cx.zone())
                    && end <= cx.now()
                {
                    self.reached = self.reached.max(end);
                }
                starts.entry(self.identity(&row)).or_default().push(start);
            }
        }
        starts
    }
}

impl Operator for VariableHeld {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        self.reached = self.reached.max(cx.elapsed());
        // What takes over from a failed call stands for a row that has been held already.
        let (mut vacated, now) = match cx.moment.is_revising {
            true => (Map::default(), LONG_AGO),
            false => (self.resume(cx), cx.now()),
        };
        let changes = consolidate(changes);
        for (row, weight) in changes.iter().filter(|(_, weight)| *weight < 0) {
            let starts = vacated.entry(self.identity(row)).or_default();
            starts.extend((*weight..0).filter_map(|_| self.remove_copy(row)));
        }
        vacated.values_mut().for_each(|starts| starts.sort_unstable_by(|a, b| b.cmp(a)));
        for (row, weight) in changes.iter().filter(|(_, weight)| *weight > 0) {
            let starts = vacated.entry(self.identity(row)).or_default();
            (0..*weight).for_each(|_| self.add_copy(row, starts.pop().unwrap_or(now)));
        }
        let mut output = Batch::new();
        changes.into_iter().for_each(|(row, _)| self.show(row, cx.zone(), &mut output));
        while let Some(row) = self.due.pop_due(self.reached) {
            self.show(row, cx.zone(), &mut output);
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.due.next().map(Stamp::from)
    }

    /// Each copy of a row, noting its start. One that is not shown has its row's timer. Then the
    /// time that has been reached.
    fn save(&self, save: Save<'_>) {
        for (row, Copies { starts, shown, timer }) in &self.rows {
            for (place, start) in starts.iter().enumerate() {
                let timer = (place >= *shown).then(|| timer.unwrap_or(NEVER));
                save(Item::row(row, 1).at(timer).noting([(*start).into()]));
            }
        }
        if !self.rows.is_empty() {
            save(Item::timer(Some(self.reached)));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for item in items {
            if item.kind == ItemKind::Timer {
                self.reached = item.time.unwrap_or(LONG_AGO);
                continue;
            }
            self.add_copy(&item.row, start_noted_in(&item).unwrap_or(LONG_AGO));
            let copies = self.rows.entry(item.row.clone()).or_default();
            copies.shown += usize::from(item.time.is_none());
            self.due.reset(&mut copies.timer, item.time.filter(|at| *at != NEVER), &item.row);
        }
    }
}
