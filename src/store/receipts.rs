//! What each source has taken in, so that a message which comes again is not counted again.
//!
//! A receipt is stored with the first instant that is kept, from its message's on. A message that
//! changed nothing thus costs no write, and yet is never replayed on top of a later one.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use indexmap::IndexMap;
use transom_sdk::{Column, Message, Receipt, Retention, Text, Topic};

use crate::ddl::saved::{self, Retained};

/// How many topics of one source are remembered. A replay on a forgotten one is taken for news.
const MAX_TOPICS: usize = 100_000;

/// Keys are the names of sources, in lower case.
#[derive(Default)]
pub struct Receipts {
    sources: BTreeMap<Text, Source>,
    /// The sources that may have something unsaved.
    dirty: BTreeSet<Text>,
}

#[derive(Default)]
struct Source {
    /// By the sender's id. An unsaved one is the later.
    saved: HashMap<u64, Known>,
    unsaved: HashMap<u64, Known>,
    topics: IndexMap<Text, Retained>,
    unsaved_topics: BTreeSet<Text>,
    /// The sets of columns that retained messages have been read into.
    layouts: Vec<Vec<Column>>,
    saved_layouts: usize,
}

/// What a message is to its source.
#[derive(Debug, PartialEq)]
pub enum Novelty {
    New,
    Repeat,
    /// A retained message that was read into these columns before, and now has others.
    Reread(Vec<Column>),
}

struct Known {
    checksum: u32,
    /// Zero if it came in an earlier run.
    serial: u64,
}

impl Receipts {
    /// Notes a message that was read into these `columns`.
    pub fn admit(&mut self, key: &Text, message: &Message, columns: &[Column]) -> Novelty {
        if message.receipt.is_none() && message.topic.is_none() {
            return Novelty::New;
        }
        self.dirty.insert(key.clone());
        let source = self.sources.entry(key.clone()).or_default();
        if message.receipt.is_some_and(|receipt| !source.is_first(receipt)) {
            return Novelty::Repeat;
        }
        message.topic.as_ref().map_or(Novelty::New, |topic| source.note_topic(topic, columns))
    }

    /// Forgets the messages `before` a serial, and says which of them the disk must forget too.
    pub fn confirm(&mut self, key: &Text, before: u64) -> Option<saved::Receipts> {
        let source = self.sources.get_mut(key)?;
        source.unsaved.retain(|_, known| known.serial >= before);
        let gone = source.saved.extract_if(|_, known| known.serial < before);
        let forgotten: Vec<_> = gone.map(|(id, _)| id).collect();
        let change = saved::Receipts { source: key.clone(), forgotten, ..Default::default() };
        (!change.forgotten.is_empty()).then_some(change)
    }

    /// Gives what `old` had to `new`, or to nobody. Says whether that takes a checkpoint.
    pub fn hand_over(&mut self, old: &Text, new: Option<&Text>) -> bool {
        let Some(source) = self.sources.remove(old) else { return false };
        if let Some(new) = new {
            self.sources.insert(new.clone(), source);
            self.dirty.insert(new.clone());
        }
        true
    }

    /// What the next source has noted since this was last asked, which is now taken to be saved.
    pub(super) fn pop_unsaved(&mut self) -> Option<saved::Receipts> {
        loop {
            let key = self.dirty.pop_first()?;
            let Some(source) = self.sources.get_mut(&key) else { continue };
            let messages = checksums(&source.unsaved);
            source.saved.extend(source.unsaved.drain());
            let topics = std::mem::take(&mut source.unsaved_topics).into_iter();
            let topics = topics.filter_map(|it| source.topics.get(&it).map(|state| (it, *state)));
            let topics: Vec<_> = topics.collect();
            if !messages.is_empty() || !topics.is_empty() {
                let saved = std::mem::replace(&mut source.saved_layouts, source.layouts.len());
                let layouts =
                    if saved < source.layouts.len() { source.layouts.clone() } else { Vec::new() };
                return Some(saved::Receipts {
                    source: key,
                    messages,
                    topics,
                    layouts,
                    forgotten: Vec::new(),
                });
            }
        }
    }

    /// All that is saved, for a checkpoint. The sources that no longer `exist` are forgotten.
    pub(super) fn save(&mut self, exists: impl Fn(&str) -> bool) -> Vec<saved::Receipts> {
        self.sources.retain(|key, _| exists(key));
        let save = |(key, source): (&Text, &Source)| saved::Receipts {
            source: key.clone(),
            messages: checksums(&source.saved),
            topics: source.topics.iter().map(|(name, state)| (name.clone(), *state)).collect(),
            layouts: source.layouts.clone(),
            forgotten: Vec::new(),
        };
        self.sources.iter().map(save).collect()
    }

    pub(super) fn restore(&mut self, saved: saved::Receipts) {
        let source = self.sources.entry(saved.source).or_default();
        saved.forgotten.iter().for_each(|id| _ = source.saved.remove(id));
        let known = |(id, checksum)| (id, Known { checksum, serial: 0 });
        source.saved.extend(saved.messages.into_iter().map(known));
        saved.topics.into_iter().for_each(|(name, state)| source.set_topic(name, state));
        if !saved.layouts.is_empty() {
            (source.saved_layouts, source.layouts) = (saved.layouts.len(), saved.layouts);
        }
    }
}

fn checksums(messages: &HashMap<u64, Known>) -> Vec<(u64, u32)> {
    messages.iter().map(|(id, known)| (*id, known.checksum)).collect()
}

impl Source {
    fn is_first(&mut self, Receipt { id, checksum, serial, is_resent, .. }: Receipt) -> bool {
        let known = self.unsaved.get_mut(&id).or(self.saved.get_mut(&id));
        if let Some(known) = known.filter(|known| is_resent && known.checksum == checksum) {
            known.serial = serial;
            return false;
        }
        self.unsaved.insert(id, Known { checksum, serial });
        true
    }

    fn note_topic(&mut self, topic: &Topic, columns: &[Column]) -> Novelty {
        let (known, checksum) = (self.topics.get(&topic.name).copied(), Some(topic.checksum));
        let (novelty, state) = match (topic.retention, known) {
            (Retention::Replayed { .. }, Some(known)) if known.checksum == checksum => {
                self.reread(known, columns)
            }
            (Retention::Replayed { may_be_missed: false }, Some(Retained { layout: None, .. })) => {
                (Novelty::Repeat, Retained { checksum, layout: None })
            }
            (Retention::Replayed { .. } | Retention::Retained, _) => {
                (Novelty::New, Retained { checksum, layout: Some(self.layout_of(columns)) })
            }
            _ => (
                Novelty::New,
                Retained { checksum: known.and_then(|it| it.checksum), layout: None },
            ),
        };
        if known != Some(state) {
            self.set_topic(topic.name.clone(), state);
            self.unsaved_topics.insert(topic.name.clone());
        }
        novelty
    }

    /// A topic's latest message is read again only for columns that it has never been read into.
    fn reread(&mut self, known: Retained, columns: &[Column]) -> (Novelty, Retained) {
        let read = known.layout.and_then(|layout| self.layouts.get(layout as usize));
        let Some(read) = read.filter(|read| columns.iter().any(|it| !read.contains(it))).cloned()
        else {
            return (Novelty::Repeat, known);
        };
        let unread = columns.iter().filter(|column| !read.contains(column));
        let all: Vec<_> = read.iter().chain(unread).cloned().collect();
        (Novelty::Reread(read), Retained { layout: Some(self.layout_of(&all)), ..known })
    }

    fn layout_of(&mut self, columns: &[Column]) -> u32 {
        let place =
            self.layouts.iter().rposition(|layout| layout == columns).unwrap_or_else(|| {
                self.layouts.push(columns.to_vec());
                self.layouts.len() - 1
            });
        place as u32
    }

    fn set_topic(&mut self, name: Text, state: Retained) {
        if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(&name) {
            let any = crc32fast::hash(name.as_bytes()) as usize % MAX_TOPICS;
            if let Some((forgotten, _)) = self.topics.swap_remove_index(any) {
                self.unsaved_topics.remove(&forgotten);
            }
        }
        self.topics.insert(name, state);
    }
}

#[cfg(test)]
mod tests {
    use super::Novelty::{New, Repeat, Reread};
    use super::*;

    const MISSED: Retention = Retention::Replayed { may_be_missed: true };
    const NOT_MISSED: Retention = Retention::Replayed { may_be_missed: false };

    /// A column for each letter.
    fn columns(names: &str) -> Vec<Column> {
        names.chars().map(|name| Column::new(name.to_string(), transom_sdk::Type::Text)).collect()
    }

    /// What each of these messages on one topic is, with a restart before each.
    fn judged<const N: usize>(messages: [(Retention, u32, &str); N]) -> [Novelty; N] {
        let mut disk = Vec::new();
        messages.map(|(retention, checksum, names)| {
            let (mut receipts, mut message) = (Receipts::default(), Message::default());
            disk.iter().cloned().for_each(|saved| receipts.restore(saved));
            message.topic = Some(Topic::new("door", checksum, retention));
            let novelty = receipts.admit(&"doors".into(), &message, &columns(names));
            disk.extend(receipts.pop_unsaved());
            novelty
        })
    }

    #[test]
    fn a_replay_counts_only_if_it_is_newer_than_all_that_was_heard() {
        use Retention::{Plain, Retained};
        let (open, shut) = (1, 2);
        let old =
            [(Retained, open, "a"), (Plain, shut, "a"), (MISSED, open, "a"), (MISSED, open, "ab")];
        assert_eq!(judged(old), [New, New, Repeat, Repeat]);
        let new = [
            (Retained, open, "a"),
            (Retained, shut, "a"),
            (MISSED, open, "a"),
            (MISSED, open, "a"),
        ];
        assert_eq!(judged(new), [New, New, New, Repeat]);
        let unflagged =
            [(Plain, open, "a"), (Plain, shut, "a"), (NOT_MISSED, open, "a"), (MISSED, open, "a")];
        assert_eq!(judged(unflagged), [New, New, Repeat, Repeat]);
    }

    #[test]
    fn a_retained_message_is_read_into_each_column_once() {
        let edits = ["ab", "ac", "ac", "abc", "abcd"].map(|names| (NOT_MISSED, 1, names));
        assert_eq!(
            judged(edits),
            [New, Reread(columns("ab")), Repeat, Repeat, Reread(columns("abc"))]
        );
    }

    #[test]
    fn only_a_resent_message_with_a_receipt_that_still_stands_is_a_repeat() {
        let (mut receipts, key) = (Receipts::default(), Text::from("pulses"));
        let admit = |receipts: &mut Receipts, id, checksum, serial, is_resent| {
            let mut message = Message::default();
            message.receipt = Some(Receipt::new(id, checksum, serial, is_resent));
            receipts.admit(&key, &message, &[]) == New
        };
        assert!(admit(&mut receipts, 1, 7, 1, false));
        assert!(admit(&mut receipts, 1, 7, 2, false), "its id is used again");
        assert!(admit(&mut receipts, 2, 7, 3, true), "its first sending was lost");
        assert!(admit(&mut receipts, 2, 8, 4, true), "it says something else");
        assert!(!admit(&mut receipts, 1, 7, 5, true));
        assert!(receipts.confirm(&key, 5).is_none(), "nothing was on disk");
        assert!(admit(&mut receipts, 2, 8, 6, true), "the one before was confirmed");
        assert!(!admit(&mut receipts, 1, 7, 7, true), "its repeat was not");
    }
}
