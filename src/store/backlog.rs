//! The changes that wait for one sink. Only the oldest and the newest are in memory.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::Notify;
use transom_sdk::{Change, Digest, Value, Zone};

use super::Sequence;
use super::header::BacklogHeader;

/// The [`weight`] at which the newest changes leave memory, once they are on disk.
const MAX_TAIL: usize = 1 << 20;
/// The weight of the oldest changes that are read before the sink asks for them.
pub const READ_AHEAD: usize = 512 << 10;
/// The weight that memory holds while the disk takes no writes, and while it is merely behind.
const MAX_UNWRITABLE: usize = 64 << 20;
const MAX_UNWRITTEN: usize = 1 << 30;

/// Roughly the memory that a waiting change takes.
pub fn weight(change: &Change) -> usize {
    let bulk = |value: &Value| match value {
        Value::Text(text) => text.len(),
        Value::Json(json) => json.to_string().len(),
        Value::Blob(blob) => blob.content().map_or(0, |content| content.len()),
        _ => 0,
    };
    80 + change.row.iter().map(|value| 24 + bulk(value)).sum::<usize>()
}

struct Waiting {
    change: Change,
    weight: usize,
    sequence: Sequence,
    /// Whether it may not go out before its instant is on disk, lest a crash take the cause back.
    is_held: bool,
}

impl Waiting {
    fn new(change: Change, sequence: Sequence, is_held: bool) -> Self {
        Self { weight: weight(&change), change, sequence, is_held }
    }

    fn is_free(&self, released: Sequence) -> bool {
        !self.is_held || self.sequence <= released
    }
}

#[derive(Default)]
struct Queue {
    changes: VecDeque<Waiting>,
    weight: usize,
}

impl Queue {
    fn len(&self) -> i64 {
        self.changes.len() as i64
    }

    fn push(&mut self, waiting: Waiting) {
        self.weight += waiting.weight;
        self.changes.push_back(waiting);
    }

    fn pop(&mut self) -> Option<Waiting> {
        self.changes.pop_front().inspect(|oldest| self.weight -= oldest.weight)
    }

    /// Drops up to `count` of the oldest.
    fn discard(&mut self, count: i64) {
        (0..count.min(self.len())).for_each(|_| _ = self.pop());
        if self.changes.capacity() > 4 * self.changes.len().max(1024) {
            self.changes.shrink_to(1024);
        }
    }
}

/// Changes are numbered in order. From `head` on come the `front`, then those that are only on
/// disk, and from `sealed` on the `tail`.
pub struct Backlog {
    pub header: BacklogHeader,
    head: i64,
    front: Queue,
    sealed: i64,
    tail: Queue,
    /// The change before the tail, if it came in this run.
    last_sealed: Option<Change>,
    /// The files that sealed changes refer to, each with the number of the last that does.
    files: HashMap<Digest, i64>,
    /// The numbers that the disk holds.
    saved: Range<i64>,
    /// The header that the disk holds.
    saved_header: Option<BacklogHeader>,
    pub dropped: u64,
    pub wake: Arc<Notify>,
}

/// What the disk has yet to learn of a backlog.
pub struct Update {
    /// Only if it has changed.
    pub header: Option<BacklogHeader>,
    pub head: i64,
    /// The number of the first of `changes`. They replace any that the disk has from there on.
    pub first: i64,
    pub changes: Vec<Change>,
    /// Whether they are the whole tail. It came a few at a time, and takes less room in one piece.
    seals: bool,
}

impl Backlog {
    pub fn new(header: BacklogHeader) -> Self {
        Self { saved_header: None, ..Self::restore(header, 0..0) }
    }

    /// One whose changes with the numbers `saved` are on disk.
    pub fn restore(header: BacklogHeader, saved: Range<i64>) -> Self {
        Self {
            saved_header: Some(header.clone()),
            header,
            head: saved.start,
            front: Queue::default(),
            sealed: saved.end,
            tail: Queue::default(),
            last_sealed: None,
            files: HashMap::new(),
            saved,
            dropped: 0,
            wake: Arc::default(),
        }
    }

    fn end(&self) -> i64 {
        self.sealed + self.tail.len()
    }

    fn end_of_front(&self) -> i64 {
        self.head + self.front.len()
    }

    pub fn len(&self) -> usize {
        (self.end() - self.head) as usize
    }

    /// Notes the files that a change on disk refers to.
    pub fn note_files(&mut self, number: i64, change: &Change) {
        for value in change.row.iter() {
            if let Value::Blob(blob) = value
                && blob.content().is_none()
            {
                self.files.insert(blob.digest(), number);
            }
        }
    }

    /// The blobs that it refers to.
    pub fn blobs(&mut self) -> impl Iterator<Item = Digest> {
        self.files.retain(|_, last| *last >= self.head);
        let of_table = self.header.set_aside.iter().flat_map(|it| &it.table_rows);
        let rows = self.tail.changes.iter().map(|waiting| &waiting.change.row).chain(of_table);
        let in_rows = rows.flat_map(|row| row.iter()).filter_map(|value| match value {
            Value::Blob(blob) => Some(blob.digest()),
            _ => None,
        });
        self.files.keys().copied().chain(in_rows)
    }

    /// Gives it to another sink, or to none. Whoever was reading it gets no more.
    pub fn set_header(&mut self, header: BacklogHeader) {
        if header.set_aside.is_some() {
            (self.front, self.dropped) = (Queue::default(), 0);
        }
        self.header = header;
        if self.len() == 0 {
            self.header.kept_as = None;
        }
        self.change_reader(Arc::default());
    }

    /// From now on its reader is the one that waits at `wake`.
    pub fn change_reader(&mut self, wake: Arc<Notify>) {
        std::mem::replace(&mut self.wake, wake).notify_one();
    }

    /// Adds a change, or drops it if memory holds too many that the disk has not taken.
    pub fn push(&mut self, mut change: Change, sequence: Sequence, is_held: bool, can_write: bool) {
        if self.tail.weight > if can_write { MAX_UNWRITTEN } else { MAX_UNWRITABLE } {
            self.dropped += 1;
            return;
        }
        change.row = self.header.keep(&change.row);
        self.tail.push(Waiting::new(change, sequence, is_held));
    }

    fn fit(&self, change: &Change, zone: &Zone) -> Change {
        Change::new(change.at, self.header.fit(&change.row, zone), change.is_deletion)
    }

    /// The oldest changes that may go out, with the number of the first. Those that are held may if
    /// their instant is no later than `released`.
    pub fn peek(&self, limit: usize, released: Sequence, zone: &Zone) -> (i64, Vec<Change>) {
        let tail = (self.end_of_front() == self.sealed).then_some(&self.tail.changes);
        let oldest = self.front.changes.iter().chain(tail.into_iter().flatten());
        let free = oldest.take_while(|next| next.is_free(released)).take(limit);
        (self.head, free.map(|next| self.fit(&next.change, zone)).collect())
    }

    /// The newest change in memory that may go out, with its number.
    pub fn newest(&self, released: Sequence, zone: &Zone) -> Option<(i64, Change)> {
        let (number, change) = match self.tail.changes.iter().rposition(|it| it.is_free(released)) {
            Some(place) => (self.sealed + place as i64, &self.tail.changes[place].change),
            None => (self.sealed - 1, self.last_sealed.as_ref()?),
        };
        Some((number, self.fit(change, zone)))
    }

    /// Forgets the changes before the number `until`.
    pub fn forget(&mut self, until: i64) {
        let until = until.clamp(self.head, self.end());
        self.front.discard(until - self.head);
        self.tail.discard(until - self.sealed);
        self.head = until;
        if until >= self.sealed {
            (self.sealed, self.last_sealed) = (until, None);
        }
        if self.len() == 0 {
            (self.header.kept_as, self.files) = (None, HashMap::new());
        }
    }

    /// Forgets the changes before `until` although they have not been sent, and says how many.
    pub fn drop_until(&mut self, until: i64) -> u64 {
        let before = self.len();
        self.forget(until);
        let count = (before - self.len()) as u64;
        self.dropped += count;
        count
    }

    /// The number of the change that should be read from the disk next, if it is time to.
    pub fn next_to_read(&self) -> Option<i64> {
        // The sink must see past a large change, in case that one never goes through.
        let is_short = self.front.weight < READ_AHEAD || self.front.len() < 2;
        let is_due = is_short && self.header.set_aside.is_none();
        Some(self.end_of_front()).filter(|next| is_due && *next < self.sealed)
    }

    /// Takes what it lacks of the changes that the disk has from the number `first` on.
    pub fn read_ahead(&mut self, first: i64, changes: Vec<Change>) {
        for (number, change) in (first..self.sealed).zip(changes) {
            if number == self.end_of_front() {
                self.front.push(Waiting::new(change, 0, false));
            }
        }
        self.wake.notify_one();
    }

    /// Drops changes that cannot be read, once their turn has come. Says how many.
    pub fn skip_damaged(&mut self, numbers: Range<i64>) -> u64 {
        if numbers.contains(&self.head) { self.drop_until(numbers.end) } else { 0 }
    }

    fn first_unsaved(&self) -> i64 {
        self.saved.end.max(self.sealed)
    }

    /// The tail's changes from the number `first` on, of the instants up to `until`.
    fn tail_from(&self, first: i64, until: Sequence) -> impl Iterator<Item = &Change> {
        let changes = self.tail.changes.range((first - self.sealed) as usize..);
        changes.take_while(move |waiting| waiting.sequence <= until).map(|waiting| &waiting.change)
    }

    /// Whether a crash would lose a change of the instants up to `until`.
    pub fn has_unsaved(&self, until: Sequence) -> bool {
        self.tail_from(self.first_unsaved(), until).next().is_some()
    }

    /// Whether a crash would bring back changes that have been sent.
    pub fn has_moved_on(&self) -> bool {
        !self.saved.is_empty() && self.saved.start < self.head
    }

    pub fn update(&self, until: Sequence) -> Option<Update> {
        let has_new_header = self.saved_header.as_ref() != Some(&self.header);
        let seals = self.tail.weight > MAX_TAIL;
        let first = if seals { self.sealed } else { self.first_unsaved() };
        (has_new_header || self.has_moved_on() || self.has_unsaved(until)).then(|| Update {
            header: has_new_header.then(|| self.header.clone()),
            head: self.head,
            first,
            changes: self.tail_from(first, until).cloned().collect(),
            seals,
        })
    }

    /// The disk has taken `update`, and has kept the changes from `head` on. Says how many are
    /// dropped by that.
    pub fn updated(&mut self, update: Option<&Update>, head: i64) -> u64 {
        let dropped = self.drop_until(head);
        self.saved.start = head;
        let Some(update) = update else { return dropped };
        self.saved.end = update.first + update.changes.len() as i64;
        self.saved_header = update.header.clone().or(self.saved_header.take());
        while update.seals
            && self.sealed < self.saved.end
            && let Some(waiting) = self.tail.pop()
        {
            self.note_files(self.sealed, &waiting.change);
            self.last_sealed = Some(waiting.change.clone());
            if self.end_of_front() == self.sealed && self.front.weight < 2 * READ_AHEAD {
                self.front.push(waiting);
            }
            self.sealed += 1;
        }
        self.tail.discard(0);
        dropped
    }

    #[cfg(test)]
    pub fn weight_in_memory(&self) -> usize {
        self.front.weight + self.tail.weight
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::{Schema, Text, Timestamp};

    use super::*;

    fn backlog() -> Backlog {
        Backlog::new(BacklogHeader::new("out".into(), Schema::new("s", vec![], true).into()))
    }

    fn change(text: &Text) -> Change {
        Change::new(Timestamp::default(), [text.clone().into()].into(), false)
    }

    #[test]
    fn memory_is_bounded_while_the_disk_takes_no_writes() {
        let (mut backlog, megabyte) = (backlog(), Text::from("x".repeat(1 << 20)));
        (0..70).for_each(|_| backlog.push(change(&megabyte), 1, false, false));
        assert_eq!((backlog.len(), backlog.dropped), (64, 6));
    }

    #[test]
    fn a_held_change_waits_for_the_disk_and_holds_up_those_behind_it() {
        let mut backlog = backlog();
        for (sequence, is_held) in [(1, false), (2, true), (3, false)] {
            backlog.push(change(&"x".into()), sequence, is_held, true);
        }
        assert_eq!([0, 2].map(|durable| backlog.peek(9, durable, &Zone::UTC).1.len()), [1, 3]);
    }
}
