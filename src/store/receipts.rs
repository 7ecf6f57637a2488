//! What each source has taken in, so that a message which comes again is not counted again.
//!
//! A receipt is stored with the first instant that is kept, from its message's on. A message that
//! changed nothing thus costs no write, and yet is never replayed on top of a later one.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use indexmap::IndexMap;
use transom_sdk::{Message, Receipt, Retention, Text, Topic};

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
}

struct Known {
    checksum: u32,
    /// Zero if it came in an earlier run.
    serial: u64,
}

impl Receipts {
    /// Notes a message, and says whether it is to be counted. `layout` stands for the columns that
    /// it was read into.
    pub fn admit(&mut self, key: &Text, message: &Message, layout: u32) -> bool {
        if message.receipt.is_none() && message.topic.is_none() {
            return true;
        }
        self.dirty.insert(key.clone());
        let source = self.sources.entry(key.clone()).or_default();
        message.receipt.is_none_or(|receipt| source.is_first(receipt))
            && message.topic.as_ref().is_none_or(|topic| source.is_news(topic, layout))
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
                return Some(saved::Receipts { source: key, messages, topics, forgotten: vec![] });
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

    fn is_news(&mut self, topic: &Topic, layout: u32) -> bool {
        let known = self.topics.get(&topic.name).copied();
        let latest = Retained { checksum: Some(topic.checksum), layout: Some(layout) };
        let (is_news, state) = match (topic.retention, known) {
            (
                Retention::Replayed { may_be_missed },
                Some(known @ Retained { layout: None, .. }),
            ) => {
                let is_news = may_be_missed && known.checksum != latest.checksum;
                (is_news, Retained { layout: latest.layout.filter(|_| is_news), ..latest })
            }
            // The topic's latest message is read again only for other columns.
            (Retention::Replayed { .. }, _) => (known != Some(latest), latest),
            (Retention::Retained, _) => (true, latest),
            _ => (true, Retained { checksum: known.and_then(|it| it.checksum), layout: None }),
        };
        if known != Some(state) {
            self.set_topic(topic.name.clone(), state);
            self.unsaved_topics.insert(topic.name.clone());
        }
        is_news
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
    use super::*;

    const MISSED: Retention = Retention::Replayed { may_be_missed: true };
    const NOT_MISSED: Retention = Retention::Replayed { may_be_missed: false };

    /// Which of these messages on one topic count, with a restart before each.
    fn counted<const N: usize>(messages: [(Retention, u32, u32); N]) -> [bool; N] {
        let mut disk = Vec::new();
        messages.map(|(retention, checksum, layout)| {
            let (mut receipts, mut message) = (Receipts::default(), Message::default());
            disk.iter().cloned().for_each(|saved| receipts.restore(saved));
            message.topic = Some(Topic::new("door", checksum, retention));
            let is_counted = receipts.admit(&"doors".into(), &message, layout);
            disk.extend(receipts.pop_unsaved());
            is_counted
        })
    }

    #[test]
    fn a_replay_counts_only_if_it_is_newer_than_all_that_was_heard() {
        use Retention::{Plain, Retained};
        let (open, shut) = (1, 2);
        let old = [(Retained, open, 0), (Plain, shut, 0), (MISSED, open, 0), (MISSED, open, 9)];
        assert_eq!(counted(old), [true, true, false, false]);
        let new = [(Retained, open, 0), (Retained, shut, 0), (MISSED, open, 0), (MISSED, open, 0)];
        assert_eq!(counted(new), [true, true, true, false]);
        let unflagged =
            [(Plain, open, 0), (Plain, shut, 0), (NOT_MISSED, open, 0), (MISSED, open, 0)];
        assert_eq!(counted(unflagged), [true, true, false, false]);
        let other_columns = [(MISSED, open, 0), (NOT_MISSED, open, 9), (NOT_MISSED, open, 9)];
        assert_eq!(counted(other_columns), [true, true, false]);
    }

    #[test]
    fn only_a_resent_message_with_a_receipt_that_still_stands_is_a_repeat() {
        let (mut receipts, key) = (Receipts::default(), Text::from("pulses"));
        let admit = |receipts: &mut Receipts, id, checksum, serial, is_resent| {
            let mut message = Message::default();
            message.receipt = Some(Receipt::new(id, checksum, serial, is_resent));
            receipts.admit(&key, &message, 0)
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
