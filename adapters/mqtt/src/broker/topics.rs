//! What the broker finds by topic: subscriptions, and retained messages.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::message::{ClientId, Message, Now, OVERHEAD, Options};
use super::records::{Item, Key, Ledger};
use crate::topic::Filter;

/// The memory that all subscriptions may take, in bytes.
const MAX_SUBSCRIPTION_BYTES: usize = 64 << 20;
/// How many levels of a filter are indexed.
const INDEXED_LEVELS: usize = 8;

/// The first levels of a filter, before any wildcard. Each topic that it matches starts with them.
fn prefix(filter: &str) -> &str {
    let literal = filter.find(['+', '#']).map_or(filter, |at| &filter[..at.saturating_sub(1)]);
    literal.match_indices('/').nth(INDEXED_LEVELS - 1).map_or(literal, |(at, _)| &literal[..at])
}

/// The prefixes of all the filters that can match a topic.
fn prefixes(topic: &str) -> impl Iterator<Item = &str> {
    let ends = topic.match_indices('/').take(INDEXED_LEVELS).map(|(at, _)| at);
    ["", topic].into_iter().chain(ends.filter(|&at| at > 0).map(|at| &topic[..at]))
}

#[derive(Default)]
pub struct Subscriptions {
    /// By their prefix, so that thousands of devices do not slow each message.
    by_prefix: HashMap<Box<str>, SamePrefix>,
    bytes: usize,
}

/// By their client and the text of their filter.
type SamePrefix = BTreeMap<(ClientId, Arc<str>), (Filter, Options)>;

impl Subscriptions {
    pub fn is_full(&self) -> bool {
        self.bytes > MAX_SUBSCRIPTION_BYTES
    }

    /// Gives the options of the subscription that it replaces.
    pub fn insert(
        &mut self,
        client: &ClientId,
        text: &Arc<str>,
        filter: Filter,
        options: Options,
    ) -> Option<Options> {
        let all = self.by_prefix.entry(prefix(text).into()).or_default();
        let old = all.insert((client.clone(), text.clone()), (filter, options));
        if old.is_none() {
            self.bytes += Self::size(text);
        }
        old.map(|(_, options)| options)
    }

    pub fn remove(&mut self, client: &ClientId, text: &Arc<str>) {
        let Some(all) = self.by_prefix.get_mut(prefix(text)) else { return };
        if all.remove(&(client.clone(), text.clone())).is_some() {
            self.bytes -= Self::size(text);
        }
        if all.is_empty() {
            self.by_prefix.remove(prefix(text));
        }
    }

    fn size(filter: &str) -> usize {
        2 * OVERHEAD + 3 * filter.len() + size_of::<String>() * filter.split('/').count()
    }

    pub fn matching<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a ClientId, Options)> {
        let candidates = prefixes(topic).filter_map(|prefix| self.by_prefix.get(prefix)).flatten();
        let matching = candidates.filter(|(_, (filter, _))| filter.matches(topic));
        matching.map(|((client, _), (_, options))| (client, *options))
    }
}

pub struct Retained {
    messages: BTreeMap<Arc<str>, Arc<Message>>,
    bytes: usize,
    limit: usize,
    /// When expired messages were last looked for, in Unix seconds.
    last_purge: u64,
}

impl Retained {
    pub fn new(limit: usize) -> Self {
        Self { messages: BTreeMap::new(), bytes: 0, limit, last_purge: 0 }
    }

    pub fn restore(&mut self, message: Arc<Message>) {
        self.bytes += Self::size(&message);
        self.messages.insert(message.topic().into(), message);
    }

    /// The database also has the topic as a key, and in the index of those.
    fn size(message: &Message) -> usize {
        message.size() + 2 * message.publish.topic.len()
    }

    /// Has `message` replace what its topic has, and says whether there was room for it.
    pub fn set(&mut self, message: &Arc<Message>, now: Now, ledger: &mut Ledger) -> bool {
        let (publish, topic) = (&message.publish, message.topic());
        // Devices send the same again and again, which is not worth a write.
        let is_same = |old: &Arc<Message>| old.publish == *publish && publish.properties.is_none();
        if self.messages.get(topic).is_some_and(is_same) {
            return true;
        }
        self.remove(topic, ledger);
        if publish.payload.is_empty() {
            return true;
        }
        let room = self.limit.saturating_sub(Self::size(message));
        if self.bytes >= room {
            self.purge(now, ledger);
        }
        let fits = self.bytes < room;
        if fits {
            ledger.put(Key::Retained(topic.into()), Item::Retained(message.clone()));
            self.restore(message.clone());
        }
        fits
    }

    fn remove(&mut self, topic: &str, ledger: &mut Ledger) {
        if let Some((topic, old)) = self.messages.remove_entry(topic) {
            self.bytes -= Self::size(&old);
            ledger.delete(Key::Retained(topic));
        }
    }

    /// Removes what has expired. It reads all, so it does that at most once a second.
    fn purge(&mut self, now: Now, ledger: &mut Ledger) {
        if std::mem::replace(&mut self.last_purge, now.unix_seconds) != now.unix_seconds {
            let expired = self.messages.values().filter(|message| message.has_expired(now));
            let expired: Vec<_> = expired.cloned().collect();
            expired.iter().for_each(|message| self.remove(message.topic(), ledger));
        }
    }

    pub fn matching(&self, filter: &Filter, now: Now) -> Vec<Arc<Message>> {
        let text = filter.to_string();
        let (start, end) = match filter.is_wild() {
            true => (prefix(&text), Bound::Unbounded),
            false => (&*text, Bound::Included(&*text)),
        };
        let from_start = self.messages.range::<str, _>((Bound::Included(start), end));
        let candidates = from_start.take_while(|(topic, _)| topic.starts_with(start));
        let matching =
            candidates.filter(|(topic, it)| filter.matches(topic) && !it.has_expired(now));
        matching.map(|(_, message)| message.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use rumqttc_v5::{Publish, QoS};

    use super::*;

    #[test]
    fn the_indexes_find_exactly_what_matches() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut path = |words: &[&str]| {
            let start = "a/".repeat(if rng.bool() { 0 } else { rng.usize(5..9) });
            let levels = (0..rng.usize(1..4)).map(|_| words[rng.usize(..words.len())]);
            start + &levels.collect::<Vec<_>>().join("/")
        };
        let topics: Vec<_> = (0..300).map(|_| path(&["a", "ab", "", "$state"])).collect();
        let topics: Vec<_> = topics.into_iter().filter(|topic| !topic.is_empty()).collect();
        let filters = (0..600).map(|_| path(&["a", "ab", "", "$state", "+", "#"]));
        let filters: BTreeMap<Arc<str>, Filter> =
            filters.filter_map(|text| Some((text.as_str().into(), text.parse().ok()?))).collect();

        let (now, mut ledger) = (Now::read(), Ledger::default());
        let (mut subscriptions, mut retained) = (Subscriptions::default(), Retained::new(1 << 20));
        let options =
            Options { qos: QoS::AtMostOnce, no_local: false, retain_as_published: false, id: None };
        for (text, filter) in &filters {
            subscriptions.insert(text, text, filter.clone(), options);
        }
        for topic in &topics {
            let mut found: Vec<_> =
                subscriptions.matching(topic).map(|(client, _)| client).collect();
            found.sort();
            let expected = filters.iter().filter(|(_, filter)| filter.matches(topic));
            assert_eq!(found, expected.map(|(text, _)| text).collect::<Vec<_>>(), "{topic}");
            let publish = Publish::new(topic, QoS::AtMostOnce, "x", None);
            assert!(retained.set(&Message::new(0, &publish, now), now, &mut ledger));
        }
        for (text, filter) in &filters {
            let expected = retained.messages.keys().filter(|topic| filter.matches(topic));
            assert_eq!(retained.matching(filter, now).len(), expected.count(), "{text}");
            subscriptions.remove(text, text);
        }
        assert!(subscriptions.by_prefix.is_empty() && subscriptions.bytes == 0);
    }
}
