//! What one browse knows, and how a reader catches up with it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use transom_sdk::{Announcement, Error, Sighting};

/// The most instances of one service type that are held.
pub const MAX_INSTANCES: usize = 4096;
/// The most TXT that an instance may have, in bytes.
pub const MAX_TXT: usize = 4096;

/// The instances of one service type. Readers compare states, so nothing queues up for them.
#[derive(Clone, Default)]
pub struct Directory {
    /// By [`Self::key`].
    instances: BTreeMap<String, Arc<Announcement>>,
    is_case_sensitive: bool,
    problem: Option<Arc<Error>>,
}

impl Directory {
    /// The list of service types. It keeps every spelling of a type, since each is browsed apart.
    pub fn of_types() -> Self {
        Self { is_case_sensitive: true, ..Self::default() }
    }

    /// What tells an instance from the others.
    pub fn key(&self, instance: &str) -> String {
        if self.is_case_sensitive { instance.to_owned() } else { instance.to_ascii_lowercase() }
    }

    /// Whether this announcement is within the bounds.
    pub fn has_room_for(&self, seen: &Announcement) -> bool {
        let txt =
            seen.txt.iter().map(|(key, value)| key.len() + value.as_deref().map_or(0, str::len));
        txt.sum::<usize>() <= MAX_TXT
            && (self.instances.len() < MAX_INSTANCES || self.get(&seen.instance).is_some())
    }

    pub fn get(&self, instance: &str) -> Option<&Announcement> {
        self.instances.get(&self.key(instance)).map(Arc::as_ref)
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.instances.keys().cloned()
    }

    pub fn insert(&mut self, seen: Announcement) {
        self.instances.insert(self.key(&seen.instance), Arc::new(seen));
    }

    pub fn remove(&mut self, instance: &str) -> bool {
        self.instances.remove(&self.key(instance)).is_some()
    }

    pub fn report(&mut self, problem: Error) {
        self.problem = Some(Arc::new(problem));
    }

    /// Becomes like `newer`, and tells how. Arrivals come first, so that a rename leaves no gap.
    pub fn catch_up(&mut self, newer: &Self) -> VecDeque<Sighting> {
        let mut news = VecDeque::new();
        for (name, seen) in &newer.instances {
            if !self.instances.get(name).is_some_and(|old| Arc::ptr_eq(old, seen)) {
                self.instances.insert(name.clone(), seen.clone());
                news.push_back(Sighting::Seen(Announcement::clone(seen)));
            }
        }
        if self.instances.len() > newer.instances.len() {
            let gone = self.instances.extract_if(.., |name, _| !newer.instances.contains_key(name));
            news.extend(gone.map(|(_, seen)| Sighting::Gone(seen.instance.clone())));
        }
        if let Some(problem) = &newer.problem
            && !self.problem.replace(problem.clone()).is_some_and(|old| Arc::ptr_eq(&old, problem))
        {
            news.push_back(Sighting::Problem(Error::clone(problem)));
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(instance: &str) -> Announcement {
        Announcement::new(instance, Vec::new(), Vec::new())
    }

    #[test]
    fn a_reader_is_told_only_the_difference() {
        let (mut directory, mut reader) = (Directory::default(), Directory::default());
        directory.insert(named("Old"));
        assert_eq!(reader.catch_up(&directory), [Sighting::Seen(named("Old"))]);

        directory.insert(named("brief"));
        directory.remove("brief");
        directory.remove("OLD");
        directory.insert(named("new"));
        directory.report(Error::new("full"));
        let news = [
            Sighting::Seen(named("new")),
            Sighting::Gone("Old".into()),
            Sighting::Problem(Error::new("full")),
        ];
        assert_eq!(reader.catch_up(&directory), news);
        assert_eq!(reader.catch_up(&directory), []);
    }

    #[test]
    fn a_slow_reader_hears_every_spelling_of_a_type() {
        let mut types = Directory::of_types();
        let spellings = ["_CoAP._udp", "_coap._udp"].map(named);
        spellings.iter().for_each(|spelling| types.insert(spelling.clone()));
        assert_eq!(Directory::default().catch_up(&types), spellings.map(Sighting::Seen));
    }

    #[test]
    fn a_full_directory_has_room_only_for_changes() {
        let mut directory = Directory::default();
        (0..MAX_INSTANCES).for_each(|n| directory.insert(named(&n.to_string())));
        assert!(directory.has_room_for(&named("7")));
        assert!(!directory.has_room_for(&named("another")));

        let wordy = vec![("note".into(), Some("x".repeat(MAX_TXT).into()))];
        assert!(!directory.has_room_for(&Announcement::new("7", Vec::new(), wordy)));
    }
}
