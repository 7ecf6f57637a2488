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
        Self { name: excerpt(name.as_ref()), why: why.to_string() }
    }
}

/// Tells of each device once, however often it is described.
#[derive(Default)]
pub struct SkipList {
    known: HashSet<Skipped>,
    /// The names that are yet to be told, by their reason.
    untold: BTreeMap<String, Vec<String>>,
    /// How many of the devices that were there from the start are unwanted, by their reason.
    unwanted: BTreeMap<String, usize>,
    is_summed_up: bool,
    summary: Option<String>,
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

    /// Notes a device that is not what the discovery looks for. There are too many to report each.
    pub fn pass_over(&mut self, name: &str, why: String, is_retained: bool) {
        tracing::debug!("skipped `{}`: {why}", excerpt(name));
        if is_retained && !self.is_summed_up {
            *self.unwanted.entry(why).or_default() += 1;
        }
    }

    /// Notes that all that was retained has been heard, and that so many devices fit.
    pub fn sum_up(&mut self, fitting: usize) {
        self.is_summed_up = true;
        let unwanted = std::mem::take(&mut self.unwanted);
        let counts: Vec<_> = unwanted.iter().map(|(why, n)| format!("{why} ({n})")).collect();
        if fitting == 0 && !counts.is_empty() {
            self.summary = Some(format!("no device fits so far: {}", counts.join("; ")));
        }
    }

    /// What is new since the last call.
    pub fn take_reports(&mut self) -> Vec<Error> {
        let mut reports = Vec::from_iter(self.summary.take().map(Error::new));
        for (why, names) in std::mem::take(&mut self.untold) {
            let report = |names: &[String]| format!("skipped `{}`: {why}", names.join("`, `"));
            reports.extend(names.chunks(NAMES_IN_A_REPORT).map(report).map(Error::new));
        }
        reports
    }
}
