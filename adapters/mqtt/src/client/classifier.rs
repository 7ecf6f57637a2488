//! Tells a new message from a second copy, and from the replay of a retained one.
//!
//! Their flags do not. In MQTT 5 a message names the subscription that it came by, so each
//! subscription's id says which filter it has and what its retained flag means.

use std::collections::HashSet;

use rumqttc_v5::Publish;

use crate::topic::Filter;

/// Beyond this many topics in one replay, every further retained message counts as replayed.
const MAX_REPLAYED_TOPICS: usize = 100_000;

/// What the retained flag means on a subscription.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The message is a replay. That is all that MQTT 3.1.1 has.
    Plain,
    /// It was published as retained. The first on each topic is a replay.
    Replaying,
    /// It was published as retained, and nothing is replayed.
    Live,
}

impl Mode {
    const BITS: u32 = 2;

    /// The same in every run, since a subscription outlasts the gateway.
    pub fn subscription_id(self, filter: &str) -> usize {
        let filter = (crc32fast::hash(filter.as_bytes()) >> 8) as usize + 1;
        filter << Self::BITS | self as usize
    }

    fn is_of(self, id: usize) -> bool {
        id % (1 << Self::BITS) == self as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Live,
    /// The broker has sent this same message already.
    Copy,
    /// A retained message, sent because of a subscription.
    Replay,
    /// A replay on a topic where its listener has already had another message.
    Superseded,
}

#[derive(Default)]
pub struct Classifier {
    /// Whether the link's subscriptions are in a mode other than [`Mode::Plain`].
    is_as_published: bool,
    /// The filters that are in [`Mode::Replaying`].
    replaying: Vec<Filter>,
    /// The checksum and the filter of the last message, unless that was a copy.
    previous: Option<(u32, usize)>,
    replayed: HashSet<Box<[u8]>>,
}

impl Classifier {
    pub fn new(is_as_published: bool) -> Self {
        Self { is_as_published, ..Self::default() }
    }

    /// These filters are about to be subscribed in [`Mode::Replaying`].
    pub fn expect_replay(&mut self, filters: Vec<Filter>) {
        (self.replaying, self.replayed) = (filters, HashSet::new());
    }

    pub fn expects_replay(&self) -> bool {
        !self.replaying.is_empty()
    }

    pub fn replay_ended(&mut self) {
        self.replaying = Vec::new();
    }

    /// The broker has changed a subscription. No message has a copy on either side of that.
    pub fn subscriptions_changed(&mut self) {
        self.previous = None;
    }

    pub fn classify(&mut self, message: &Publish, checksum: u32) -> Kind {
        let ids = message.properties.as_ref().map_or(&[][..], |it| &it.subscription_identifiers);
        if message.retain && self.is_replay(&message.topic, ids) {
            return Kind::Replay;
        }
        // While one filter takes over from another, a broker may send a message for each in turn.
        let current = match ids {
            [] => Some((checksum, 0)),
            [id] => Some((checksum, id >> Mode::BITS)),
            _ => None,
        };
        let is_copy = self.previous.zip(current).is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1);
        self.previous = current.filter(|_| !is_copy);
        if is_copy { Kind::Copy } else { Kind::Live }
    }

    fn is_replay(&mut self, topic: &[u8], ids: &[usize]) -> bool {
        let has = |mode: Mode| ids.iter().any(|id| mode.is_of(*id));
        // Some brokers leave the id off some messages.
        let is_unlabelled = ids.is_empty() && self.is_as_published;
        if has(Mode::Live) || !(has(Mode::Replaying) || is_unlabelled) {
            return !has(Mode::Live);
        }
        let matches = |it: &Filter| str::from_utf8(topic).is_ok_and(|topic| it.matches(topic));
        let is_replay = !self.replayed.contains(topic)
            && (!is_unlabelled || self.replaying.iter().any(matches));
        if is_replay && self.replayed.len() < MAX_REPLAYED_TOPICS {
            self.replayed.insert(topic.into());
        }
        is_replay
    }
}

/// Stands for a message's topic and payload.
pub fn checksum(message: &Publish) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&message.topic);
    hasher.update(&[0]);
    hasher.update(&message.payload);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use rumqttc_v5::{PublishProperties, QoS};

    use super::*;

    fn classify(classifier: &mut Classifier, retain: bool, ids: &[usize]) -> Kind {
        let properties =
            PublishProperties { subscription_identifiers: ids.into(), ..Default::default() };
        let message = Publish::new("a/b", QoS::AtLeastOnce, "1", Some(properties));
        classifier.classify(&Publish { retain, ..message.clone() }, checksum(&message))
    }

    #[test]
    fn equal_messages_count_once_each_while_a_filter_takes_over() {
        let [old, new] = ["a/b", "a/+"].map(|filter| Mode::Live.subscription_id(filter));
        let before: &[&[usize]] = &[&[old], &[old]];
        let twice: &[&[usize]] = &[&[old], &[new], &[new], &[old]];
        let once: &[&[usize]] = &[&[old, new], &[new, old]];
        let after: &[&[usize]] = &[&[new], &[new]];
        let mut classifier = Classifier::default();
        for two_messages in [before, twice, after, before, once, after, before, after] {
            classifier.subscriptions_changed();
            let kinds = two_messages.iter().map(|ids| classify(&mut classifier, false, ids));
            assert_eq!(kinds.filter(|kind| *kind == Kind::Live).count(), 2, "{two_messages:?}");
        }
    }

    #[test]
    fn a_subscription_replays_each_topic_once() {
        let mut classifier = Classifier::default();
        let [plain, replaying, live] =
            [Mode::Plain, Mode::Replaying, Mode::Live].map(|mode| mode.subscription_id("a/+"));
        for _ in 0..2 {
            classifier.expect_replay(Vec::new());
            let all: [&[usize]; 5] = [&[live], &[replaying], &[replaying], &[plain], &[]];
            let is_replay = all.map(|ids| classify(&mut classifier, true, ids) == Kind::Replay);
            assert_eq!(is_replay, [false, true, false, true, true]);
        }
    }

    #[test]
    fn a_message_with_no_id_is_a_replay_only_while_one_is_expected() {
        let mut classifier = Classifier::new(true);
        for (filter, has_ended, first) in
            [("a/+", false, Kind::Replay), ("b/+", false, Kind::Live), ("a/+", true, Kind::Live)]
        {
            classifier.expect_replay(vec![filter.parse().unwrap()]);
            if has_ended {
                classifier.replay_ended();
            }
            assert_eq!([(); 2].map(|()| classify(&mut classifier, true, &[])), [first, Kind::Live]);
        }
    }
}
