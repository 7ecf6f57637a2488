//! Tells which devices a discovery cannot use, and why.

use std::collections::{BTreeMap, HashSet};

use transom_sdk::{Error, excerpt};

/// Past this many, what has been told may be told again.
const MOST_REMEMBERED: usize = 16_384;
const NAMES_IN_A_REPORT: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Skipped {
    pub name: String,
    pub why: String,
}

impl Skipped {
    pub fn new(name: impl AsRef<str>, why: impl ToString) -> Self {
        Self { name: excerpt(name.as_ref()).to_string(), why: why.to_string() }
    }
}

/// Tells of each device once, however often it is described.
#[derive(Default)]
pub struct SkipList {
    known: HashSet<Skipped>,
    /// The names that are yet to be told, by their reason.
    untold: BTreeMap<String, Vec<String>>,
}

impl SkipList {
    pub fn add(&mut self, skipped: Skipped) {
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        if self.known.insert(skipped.clone()) {
            self.untold.entry(skipped.why).or_default().push(skipped.name);
        }
    }

    pub fn take_reports(&mut self) -> Vec<Error> {
        let mut reports = Vec::new();
        for (why, names) in std::mem::take(&mut self.untold) {
            let report = |names: &[String]| format!("skipped `{}`: {why}", names.join("`, `"));
            reports.extend(names.chunks(NAMES_IN_A_REPORT).map(report).map(Error::new));
        }
        reports
    }
}
