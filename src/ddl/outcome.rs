//! What a change does to each object, in numbers and in words.

use std::fmt;

use serde::Serialize;

use crate::catalog::Key;
use crate::engine::{Migration, SET_ASIDE_FOR};

/// What a change does to one object.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    pub action: Action,
    /// Such as "the table `doors`".
    pub object: String,
    /// Which that is, if it is or was in the catalog.
    pub key: Option<Key>,
    /// Rows, a sink's waiting ones too, and of a query the keys and timers that it carries on with.
    pub kept: usize,
    /// Rows that had been set aside, and are back.
    pub returned: usize,
    /// Rows that are set aside whole, and kept ones of which some values are.
    pub set_aside: usize,
    pub narrowed: usize,
    /// Rows in files of which it is not known whether they fit a column's new type.
    pub unchecked: usize,
    /// A query's windows that are filled anew, from what was held or is retained.
    pub refilled: usize,
    /// A query's windows, timers and totals that start empty.
    pub restarted: usize,
    /// The rows for which a query would fire at once. Only a preview counts them.
    pub firing: usize,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Created,
    Replaced,
    Renamed,
    /// A table was given the rows that the rules say.
    Filled,
    /// Statements that act once, such as an `UPDATE`, were carried out.
    Executed,
    /// A source, sink or service is connected anew, though its definition is the same.
    Reconnected,
    Removed,
    Dropped,
    Disabled,
    Ended,
}

impl Outcome {
    pub fn new(action: Action, object: String) -> Self {
        Self { action, object, ..Self::default() }
    }

    pub(super) fn count(&mut self, migration: Migration) {
        let Migration { kept, set_aside, narrowed, returned, unchecked } = migration;
        (self.kept, self.set_aside, self.narrowed, self.returned, self.unchecked) =
            (kept, set_aside, narrowed, returned, unchecked);
    }

    /// Counts the `rows` that wait for a sink, or for the one whose backlog it takes over.
    pub fn count_backlog(&mut self, rows: usize) {
        match self.action {
            Action::Created => self.returned = rows,
            Action::Removed | Action::Disabled => self.set_aside = rows,
            _ => self.kept = rows,
        }
    }

    pub fn needs_attention(&self) -> bool {
        self.set_aside + self.narrowed + self.unchecked > 0 || self.action == Action::Disabled
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", format!("{:?}", self.action).to_lowercase(), self.object)?;
        let days = format!(" for {} days", SET_ASIDE_FOR.as_secs() / 86_400);
        let counts = [
            ("keeping", self.kept, "row", ""),
            ("bringing back", self.returned, "row", ""),
            ("setting aside", self.set_aside, "row", &days),
            ("setting aside values of", self.narrowed, "row", &days),
            ("converting", self.unchecked, "row", " in files (any that do not fit are set aside)"),
            ("refilling", self.refilled, "window", ""),
            ("restarting", self.restarted, "operator", ""),
            ("firing for", self.firing, "row", ""),
        ];
        for (verb, count, noun, tail) in counts.into_iter().filter(|(_, count, ..)| *count > 0) {
            write!(f, ", {verb} {count} {noun}{}{tail}", if count == 1 { "" } else { "s" })?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
