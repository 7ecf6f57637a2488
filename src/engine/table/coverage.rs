//! Keeps track of the times for which a query's retained rows may not be all that it would give.

use transom_sdk::{Timestamp, Zone};

use super::retained::{Period, retained_since};
use crate::engine::saved::{Coverage, Missed, TableDef};

impl Coverage {
    /// That of a relation which is defined at `now`, and was `old` before.
    pub(super) fn after_edit(old: Option<(&TableDef, &Self)>, now: Timestamp, zone: &Zone) -> Self {
        let Some((definition, old)) = old.filter(|(it, _)| it.retention.is_some()) else {
            return Self { since: Some(now), missed: None };
        };
        // A longer `retain` does not bring back the rows that have expired.
        let since = old.since.map(|it| it.max(retained_since(Some(definition), now, zone)));
        Self { since, missed: old.missed }
    }

    /// Notes that the query was not sent some rows of `period`.
    pub fn miss(&mut self, period: &Period) {
        let (from, last) = (*period.start(), *period.end());
        let earlier = self.missed.unwrap_or(Missed { from, last, count: 0 });
        let (from, last) = (from.min(earlier.from), last.max(earlier.last));
        self.missed = Some(Missed { from, last, count: earlier.count + 1 });
    }
}
