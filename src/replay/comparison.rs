//! Pairs the results of edited rules with those of a gateway's own, and prints both in order of time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use transom_sdk::{Change, Column, Schema, Timestamp, Value};

use crate::format::json::RowObject;

/// How much later a real device may have let the same result out.
pub const CALL_TOLERANCE: Duration = Duration::from_secs(60);

/// Under which rules a result came.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fired {
    New,
    Old,
    Both,
}

/// One query, as the new rules have it and as the old did.
pub struct Subject {
    /// Under the new rules and under the old, where it exists.
    pub schemas: [Option<Arc<Schema>>; 2],
    /// The places, in each, of the columns that both have.
    pub shared_columns: Vec<[usize; 2]>,
    /// Whether its results depend on devices, and so are paired by their times alone.
    pub has_calls: bool,
    /// Whether its old results are those that it retained, rather than worked out again.
    pub is_recorded: bool,
    /// How many results there were, by [`Fired`].
    pub counts: [u64; 3],
}

/// What two results must share to be the same: the subject, the kind of change, and values.
type Identity = (usize, bool, Vec<Value>);
/// Results are in order of time, and then of arrival.
type Place = (Timestamp, u64);

struct Pending {
    change: Change,
    fired: Fired,
    identity: Identity,
}

#[derive(Serialize)]
struct Line<'a> {
    at: String,
    table: &'a str,
    op: char,
    row: RowObject<'a, Column>,
    fired: Fired,
}

#[derive(Default)]
pub struct Comparison {
    pub subjects: Vec<Subject>,
    pending: BTreeMap<Place, Pending>,
    unpaired: HashMap<Identity, VecDeque<(Place, Fired)>>,
    arrivals: u64,
}

impl Comparison {
    pub fn new(subjects: Vec<Subject>) -> Self {
        Self { subjects, ..Self::default() }
    }

    /// Takes a result of the new rules or of the old.
    pub fn add(&mut self, subject: usize, fired: Fired, change: Change) {
        let Subject { shared_columns, has_calls, .. } = &self.subjects[subject];
        let (columns, tolerance) = if *has_calls {
            (&[][..], CALL_TOLERANCE)
        } else {
            (&shared_columns[..], Duration::ZERO)
        };
        // An edit may have made a whole number a FLOAT.
        let value =
            |it: &Value| it.as_f64().filter(|x| x.abs() < 1e15).map_or(it.clone(), Value::from);
        let values =
            columns.iter().map(|places| value(&change.row[places[fired as usize]])).collect();
        let (identity, at) = ((subject, change.is_deletion, values), change.at);
        let unpaired = self.unpaired.entry(identity.clone()).or_default();
        let is_twin = |((other, _), side): &(Place, Fired)| {
            *side != fired && other.since(at).max(at.since(*other)) <= tolerance
        };
        let twin = unpaired.iter().position(is_twin).and_then(|index| unpaired.remove(index));
        if let Some(twin) = twin.and_then(|(place, _)| self.pending.get_mut(&place)) {
            twin.fired = Fired::Both;
            if fired == Fired::New {
                twin.change.row = change.row;
            }
            return;
        }
        self.arrivals += 1;
        unpaired.push_back(((at, self.arrivals), fired));
        self.pending.insert((at, self.arrivals), Pending { change, fired, identity });
    }

    /// Prints the results up to `until`, for which no twin can come any more.
    pub fn print(&mut self, until: Timestamp, out: &mut dyn Write) -> io::Result<()> {
        while let Some(entry) = self.pending.first_entry().filter(|it| it.key().0 <= until) {
            let (place, Pending { change, fired, identity }) = entry.remove_entry();
            let subject = &mut self.subjects[identity.0];
            if let Some(unpaired) = self.unpaired.get_mut(&identity) {
                let index = unpaired.iter().position(|(other, _)| *other == place);
                index.and_then(|index| unpaired.remove(index));
                if unpaired.is_empty() {
                    self.unpaired.remove(&identity);
                }
            }
            subject.counts[fired as usize] += 1;
            let Some(schema) = &subject.schemas[usize::from(fired == Fired::Old)] else { continue };
            let line = Line {
                at: change.at.to_string(),
                table: &schema.name,
                op: if change.is_deletion { '-' } else { '+' },
                row: RowObject(&schema.columns, &change.row),
                fired,
            };
            serde_json::to_writer(&mut *out, &line)?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    /// A line for each query.
    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.subjects.iter().filter_map(|subject| {
            let (name, [new, old, both]) =
                (&subject.schemas.iter().flatten().next()?.name, subject.counts);
            let source = match (&subject.schemas[1], subject.is_recorded) {
                (None, _) => "the gateway has no such query",
                (_, true) => "by the rows that it retained",
                (_, false) => "by a replay of the gateway's rules",
            };
            Some(format!(
                "`{name}`: {} would have fired and {} did ({source}); {new} only under the new \
                 rules, {old} only under the old",
                new + both,
                old + both
            ))
        })
    }
}
