use std::collections::VecDeque;

use transom_sdk::{Interval, Timestamp};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Bag, Batch, Map, Row, consolidate, negate, pick};
use crate::engine::saved::Item;
use crate::engine::time::{Stamp, Timers};
use crate::expr::{Env, calendar};

/// `HELD FOR`: the rows that have stayed for a period. One that leaves just as it is due never shows.
#[derive(Debug, Clone)]
pub struct Held {
    period: Interval,
    holds: Holds,
    due: Timers<Row>,
}

#[derive(Debug, Clone)]
enum Holds {
    /// Each copy of a row waits for itself.
    OfRows(Map<Row, Copies>),
    /// `BY`: a key's rows show once the key has had some row all that time.
    OfKeys(Vec<usize>, Map<Row, Members>),
}

#[derive(Debug, Clone, Default)]
struct Copies {
    shown: i64,
    /// When each run of copies is due, soonest first.
    waiting: VecDeque<(Timestamp, i64)>,
    timer: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
struct Members {
    rows: Bag,
    is_shown: bool,
    timer: Option<Timestamp>,
}

impl Held {
    pub fn new(period: Interval, key: Option<Vec<usize>>) -> Self {
        let holds = match key {
            Some(key) => Holds::OfKeys(key, Map::default()),
            None => Holds::OfRows(Map::default()),
        };
        Self { period, holds, due: Timers::default() }
    }

    /// Takes in copies of a row that are due at `due`, or are shown already.
    fn hold(&mut self, row: Row, count: i64, due: Option<Timestamp>) {
        match &mut self.holds {
            Holds::OfRows(rows) => {
                let copies = rows.entry(row.clone()).or_default();
                match due {
                    Some(due) => {
                        let place = copies.waiting.partition_point(|(other, _)| *other <= due);
                        copies.waiting.insert(place, (due, count));
                    }
                    None => copies.shown += count,
                }
                self.due.reset(
                    &mut copies.timer,
                    copies.waiting.front().map(|(due, _)| *due),
                    &row,
                );
            }
            Holds::OfKeys(key, keys) => {
                let key = pick(&row, key);
                let members = keys.entry(key.clone()).or_default();
                members.rows.add(row, count);
                members.is_shown |= due.is_none();
                let due = members.timer.into_iter().chain(due).min().filter(|_| !members.is_shown);
                self.due.reset(&mut members.timer, due, &key);
            }
        }
    }

    /// Goes on with the waits that began, at their items' times, before the query was edited. Gives
    /// the rows that this makes show.
    fn resume(&mut self, changes: &mut Batch, cx: &mut Context<'_>) -> Batch {
        let mut shown: Batch = negate(&self.shown()).collect();
        for (row, items) in std::mem::take(&mut cx.carried) {
            changes.push((row.clone(), -(items.len() as i64)));
            for item in items {
                let due = item.time.and_then(|start| calendar::add(start, self.period, cx.zone()));
                let never = item.time.map(|_| Timestamp::from_nanos(i64::MAX));
                self.hold(row.clone(), 1, due.or(never));
            }
        }
        shown.extend(self.shown());
        consolidate(shown)
    }

    fn shown(&self) -> Batch {
        let mut shown = Batch::new();
        self.save(&mut |item| shown.extend(item.time.is_none().then_some((item.row, item.copies))));
        shown
    }
}

impl Copies {
    /// Takes away the newest copies, and says how many of those were shown.
    fn remove(&mut self, mut count: i64) -> i64 {
        while count > 0
            && let Some((due, copies)) = self.waiting.pop_back()
        {
            self.waiting.extend((copies > count).then_some((due, copies - count)));
            count -= copies.min(count);
        }
        self.shown -= count;
        count
    }

    fn fire_due(&mut self, now: Timestamp) -> i64 {
        let ripe = std::iter::from_fn(|| self.waiting.pop_front_if(|(due, _)| *due <= now));
        let count = ripe.map(|(_, copies)| copies).sum();
        self.shown += count;
        count
    }
}

/// When the changes are made, and when what enters with them will be due.
#[derive(Clone, Copy)]
struct Times {
    now: Timestamp,
    due: Timestamp,
}

fn hold_rows(
    rows: &mut Map<Row, Copies>,
    timers: &mut Timers<Row>,
    changes: Batch,
    times: Times,
) -> Batch {
    let mut output = Batch::new();
    let mut change = |row: Row, weight: i64, timers: &mut Timers<Row>| {
        let copies = rows.entry(row.clone()).or_default();
        copies.waiting.extend((weight > 0).then_some((times.due, weight)));
        let shown = -copies.remove(-weight.min(0)) + copies.fire_due(times.now);
        timers.reset(&mut copies.timer, copies.waiting.front().map(|(due, _)| *due), &row);
        if copies.shown == 0 && copies.waiting.is_empty() {
            rows.swap_remove(&row);
        }
        output.extend((shown != 0).then_some((row, shown)));
    };
    changes.into_iter().for_each(|(row, weight)| change(row, weight, timers));
    while let Some(row) = timers.pop_due(times.now) {
        change(row, 0, timers);
    }
    output
}

fn hold_keys(
    keys: &mut Map<Row, Members>,
    timers: &mut Timers<Row>,
    changes: Vec<(Row, (Row, i64))>,
    times: Times,
) -> Batch {
    let mut output = Batch::new();
    for (key, (row, weight)) in &changes {
        let members = keys.entry(key.clone()).or_default();
        members.rows.add(row.clone(), *weight);
        if members.is_shown {
            output.push((row.clone(), *weight));
        } else if members.timer.is_none() {
            timers.reset(&mut members.timer, Some(times.due), key);
        }
    }
    // Only now, so that a key whose one row was replaced by another has stayed.
    for (key, _) in &changes {
        if let Some(members) = keys.get_mut(key).filter(|members| members.rows.is_empty()) {
            timers.reset(&mut members.timer, None, key);
            keys.swap_remove(key);
        }
    }
    while let Some(members) = timers.pop_due(times.now).and_then(|key| keys.get_mut(&key)) {
        (members.is_shown, members.timer) = (true, None);
        output.extend(members.rows.to_batch());
    }
    output
}

impl Operator for Held {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        if !cx.carried.is_empty() && !cx.moment.is_revising {
            output = self.resume(&mut changes, cx);
        }
        let changes = consolidate(changes);
        // What takes over from a failed call stands for a row that has been held already.
        let due = if cx.moment.is_revising { cx.elapsed() } else { cx.after(self.period) };
        let times = Times { now: cx.elapsed(), due };
        output.extend(match &mut self.holds {
            Holds::OfRows(rows) => hold_rows(rows, &mut self.due, changes, times),
            Holds::OfKeys(key, keys) => {
                let keyed =
                    changes.into_iter().map(|change| (pick(&change.0, key), change)).collect();
                hold_keys(keys, &mut self.due, keyed, times)
            }
        });
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.due.next().map(Stamp::from)
    }

    /// Each row with the time when it is due, unless it is shown.
    fn save(&self, save: Save<'_>) {
        match &self.holds {
            Holds::OfRows(rows) => {
                for (row, Copies { shown, waiting, .. }) in rows {
                    (*shown > 0).then(|| save(Item::row(row, *shown)));
                    waiting.iter().for_each(|(due, copies)| save(Item::row(row, *copies).at(*due)));
                }
            }
            Holds::OfKeys(_, keys) => {
                for Members { rows, timer, .. } in keys.values() {
                    rows.iter().for_each(|(row, copies)| save(Item::row(row, copies).at(*timer)));
                }
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        items.into_iter().for_each(|item| self.hold(item.row, item.copies, item.time));
    }
}
