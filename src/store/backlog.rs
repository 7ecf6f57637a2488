//! The changes that wait for one sink. They are all in memory, and those that linger are on disk too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use transom_sdk::{Change, Timestamp, Value, Zone};

use super::Sequence;
use super::header::BacklogHeader;
use crate::engine::Row;

/// How much may wait, by [`weight`].
const MAX_WEIGHT: usize = 64 << 20;
/// How long a change may wait. It is counted while the gateway runs, so no clock's step affects it.
const MAX_AGE: Duration = Duration::from_secs(30 * 86_400);

/// Roughly the memory that a waiting change takes.
fn weight(change: &Change) -> usize {
    let bulk = |value: &Value| match value {
        Value::Text(text) => text.len(),
        Value::Json(json) => json.to_string().len(),
        Value::Blob(blob) => blob.content().map_or(0, |content| content.len()),
        _ => 0,
    };
    80 + change.row.iter().map(|value| 24 + bulk(value)).sum::<usize>()
}

#[derive(Serialize, Deserialize)]
pub struct SavedChange {
    at: Timestamp,
    row: Row,
    is_deletion: bool,
}

struct Waiting {
    change: Change,
    weight: usize,
    sequence: Sequence,
    /// Whether it may not go out before its instant is on disk, lest a crash take the cause back.
    is_held: bool,
    since: Instant,
}

/// Changes are numbered in order.
pub struct Backlog {
    pub header: BacklogHeader,
    queue: VecDeque<Waiting>,
    /// The number of the oldest that waits.
    head: i64,
    /// The numbers that the disk holds.
    saved: std::ops::Range<i64>,
    /// The header that the disk holds.
    saved_header: Option<BacklogHeader>,
    weight: usize,
    pub dropped: u64,
    pub wake: Arc<Notify>,
}

/// What the disk has yet to learn of a backlog.
pub struct Update {
    /// Only if it has changed.
    pub header: Option<BacklogHeader>,
    pub head: i64,
    /// The number of the first of `changes`.
    pub first: i64,
    pub changes: Vec<SavedChange>,
}

impl Backlog {
    pub fn new(header: BacklogHeader) -> Self {
        let (queue, wake) = Default::default();
        Self {
            header,
            queue,
            head: 0,
            saved: 0..0,
            saved_header: None,
            weight: 0,
            dropped: 0,
            wake,
        }
    }

    pub fn restore(header: BacklogHeader, head: i64, changes: Vec<SavedChange>) -> Self {
        let (saved, saved_header) = (head..head + changes.len() as i64, Some(header.clone()));
        let mut backlog = Self { head, saved, saved_header, ..Self::new(header) };
        let now = Instant::now();
        for SavedChange { at, row, is_deletion } in changes {
            backlog.enqueue(Change::new(at, row, is_deletion), 0, false, now);
        }
        backlog
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        let of_table = self.header.set_aside.iter().flat_map(|it| &it.table_rows);
        self.queue.iter().map(|waiting| &waiting.change.row).chain(of_table)
    }

    /// Gives it to another sink, or to none. Whoever was reading it gets no more.
    pub fn set_header(&mut self, header: BacklogHeader, now: Instant) {
        if self.header.set_aside.is_some() {
            self.queue.iter_mut().for_each(|waiting| waiting.since = now);
        }
        self.header = header;
        if self.queue.is_empty() {
            self.header.kept_as = None;
        }
        self.change_reader(Arc::default());
    }

    /// From now on its reader is the one that waits at `wake`.
    pub fn change_reader(&mut self, wake: Arc<Notify>) {
        std::mem::replace(&mut self.wake, wake).notify_one();
    }

    pub fn push(&mut self, mut change: Change, sequence: Sequence, is_held: bool, now: Instant) {
        change.row = self.header.keep(&change.row);
        self.enqueue(change, sequence, is_held, now);
    }

    fn enqueue(&mut self, change: Change, sequence: Sequence, is_held: bool, now: Instant) {
        let weight = weight(&change);
        self.weight += weight;
        self.queue.push_back(Waiting { change, weight, sequence, is_held, since: now });
        self.shed(now);
    }

    /// Drops the oldest changes, while there are too many or they are too old.
    pub fn shed(&mut self, now: Instant) {
        while self.queue.front().is_some_and(|oldest| {
            (self.weight > MAX_WEIGHT && self.queue.len() > 1) || now - oldest.since > MAX_AGE
        }) {
            self.forget(self.head + 1);
            self.dropped += 1;
        }
    }

    /// The oldest changes that may go out, with the number of the first.
    pub fn peek(&self, limit: usize, durable: Sequence, zone: &Zone) -> (i64, Vec<Change>) {
        let free = self.queue.iter().take_while(|next| !next.is_held || next.sequence <= durable);
        let fit = |Waiting { change, .. }: &Waiting| {
            Change::new(change.at, self.header.fit(&change.row, zone), change.is_deletion)
        };
        (self.head, free.take(limit).map(fit).collect())
    }

    /// Forgets the changes before the number `until`.
    pub fn forget(&mut self, until: i64) {
        while self.head < until
            && let Some(oldest) = self.queue.pop_front()
        {
            self.head += 1;
            self.weight -= oldest.weight;
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(1024);
            self.header.kept_as = None;
        }
    }

    fn first_unsaved(&self) -> i64 {
        self.saved.end.max(self.head)
    }

    fn unsaved(&self, until: Sequence) -> impl Iterator<Item = &Change> {
        let unsaved = self.queue.range((self.first_unsaved() - self.head) as usize..);
        unsaved.take_while(move |waiting| waiting.sequence <= until).map(|waiting| &waiting.change)
    }

    /// Whether a crash would lose a change of the instants up to `until`.
    pub fn has_unsaved(&self, until: Sequence) -> bool {
        self.unsaved(until).next().is_some()
    }

    /// Whether a crash would bring back changes that have been sent.
    pub fn has_moved_on(&self) -> bool {
        !self.saved.is_empty() && self.saved.start < self.head
    }

    pub fn update(&self, until: Sequence) -> Option<Update> {
        let save = |change: &Change| SavedChange {
            at: change.at,
            row: change.row.clone(),
            is_deletion: change.is_deletion,
        };
        let has_new_header = self.saved_header.as_ref() != Some(&self.header);
        (has_new_header || self.has_moved_on() || self.has_unsaved(until)).then(|| Update {
            header: has_new_header.then(|| self.header.clone()),
            head: self.head,
            first: self.first_unsaved(),
            changes: self.unsaved(until).map(save).collect(),
        })
    }

    pub fn updated(&mut self, update: &Update) {
        self.saved = update.head..update.first + update.changes.len() as i64;
        self.saved_header = update.header.clone().or(self.saved_header.take());
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::{Schema, Text};

    use super::*;

    fn backlog() -> Backlog {
        Backlog::new(BacklogHeader::new("out".into(), Schema::new("s", vec![], true).into()))
    }

    fn change(text: &Text) -> Change {
        Change::new(Timestamp::default(), Row::from([text.clone().into()]), false)
    }

    #[test]
    fn the_oldest_go_when_there_are_too_many_or_they_are_too_old() {
        let (mut backlog, start) = (backlog(), Instant::now());
        let megabyte = Text::from("x".repeat(1 << 20));
        (0..70).for_each(|_| backlog.push(change(&megabyte), 1, false, start));
        assert_eq!((backlog.len(), backlog.dropped), (63, 7));
        backlog.push(change(&"late".into()), 2, false, start + MAX_AGE);
        backlog.shed(start + MAX_AGE * 2);
        assert_eq!(backlog.peek(9, 0, &Zone::UTC), (70, vec![change(&"late".into())]));
    }

    #[test]
    fn a_held_change_waits_for_the_disk_and_holds_up_those_behind_it() {
        let mut backlog = backlog();
        for (sequence, is_held) in [(1, false), (2, true), (3, false)] {
            backlog.push(change(&"x".into()), sequence, is_held, Instant::now());
        }
        assert_eq!([0, 2].map(|durable| backlog.peek(9, durable, &Zone::UTC).1.len()), [1, 3]);
    }
}
