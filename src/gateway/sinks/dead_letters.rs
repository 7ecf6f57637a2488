//! Adds to `sys.dead_letters`, and keeps it within its part of the state.

use std::collections::{BTreeMap, VecDeque};

use transom_sdk::{Reading, Text};

use crate::catalog::Key;
use crate::catalog::system::DEAD_LETTERS;
use crate::ddl::{DeadLetter, Instance};
use crate::engine::{Input, Row};
use crate::sql::ast::ObjectKind;
use crate::store::DiskBudget;

/// Some 30,000 small rows, or the largest that a message can bring.
const MAX_WEIGHT: u64 = 32 << 20;

/// Roughly the memory that a dead letter takes.
fn weight(row: &Row) -> u64 {
    1000 + row.iter().map(|value| value.to_string().len() as u64).sum::<u64>()
}

pub struct DeadLetters {
    limit: u64,
    next_id: i64,
    /// The table's weight when it was last read, and that of all that has been added since.
    weight: Option<u64>,
}

impl DeadLetters {
    pub fn new(budget: &DiskBudget) -> Self {
        Self { limit: MAX_WEIGHT.min(budget.state_limit() / 4), next_id: 1, weight: None }
    }

    /// The inputs that keep `letters`. It is called between instants.
    pub fn add(
        &mut self,
        instance: &mut Instance,
        sink: &Text,
        letters: Vec<DeadLetter>,
    ) -> Vec<Input> {
        // Each of its dead letters would come back to it, inside the next.
        let upstream = instance.catalog().upstream(&[Key::new(ObjectKind::Sink, sink)]);
        if upstream.contains(&Key::relation(DEAD_LETTERS)) {
            return Vec::new();
        }
        let mut present =
            || instance.engine.rows(DEAD_LETTERS).map(|it| it.rows).unwrap_or_default();
        let before = self.weight.unwrap_or_else(|| {
            let rows = present();
            let last = rows.iter().filter_map(DeadLetter::owner).map(|(id, _)| id).max();
            self.next_id = last.unwrap_or_default().saturating_add(1);
            rows.iter().map(weight).sum()
        });
        let number = |letter: DeadLetter| {
            let id = self.next_id;
            self.next_id = id.saturating_add(1);
            letter.into_row(id, sink)
        };
        let added: Vec<Row> = letters.into_iter().map(number).collect();
        let mut total = before + added.iter().map(weight).sum::<u64>();
        let mut surplus = Vec::new();
        if total > self.limit {
            (surplus, total) =
                beyond(self.limit / 8 * 7, present().into_iter().chain(added.clone()));
        }
        self.weight = Some(total);

        let values = |row: &Row| row.iter().cloned().map(Some).collect();
        let readings = (added.iter().map(values).map(Reading::Row))
            .chain(surplus.iter().map(values).map(Reading::Deletion));
        let mut inputs =
            vec![Input::Write { table: DEAD_LETTERS.into(), readings: readings.collect() }];
        if !surplus.is_empty() {
            let message = format!("{DEAD_LETTERS} is full, so rows are deleted: {}", surplus.len());
            inputs.push(Input::Problem { source: sink.clone(), message });
        }
        inputs
    }
}

/// The rows that must go for the rest to weigh no more than `limit`, and what the rest weighs. They
/// are any that are too heavy by themselves, and then the oldest of the sink that has most.
fn beyond(limit: u64, rows: impl Iterator<Item = Row>) -> (Vec<Row>, u64) {
    let (mut surplus, mut total) = (Vec::new(), 0);
    let mut by_sink = BTreeMap::<Option<Text>, (u64, VecDeque<(Row, u64)>)>::new();
    for row in rows {
        let own = weight(&row);
        if own > limit {
            surplus.push(row);
            continue;
        }
        let sink = DeadLetter::owner(&row).map(|(_, sink)| sink.clone());
        let (sum, rows) = by_sink.entry(sink).or_default();
        (*sum, total) = (*sum + own, total + own);
        rows.push_back((row, own));
    }
    while total > limit
        && let Some((sum, rows)) = by_sink.values_mut().max_by_key(|(sum, _)| *sum)
        && let Some((oldest, own)) = rows.pop_front()
    {
        (*sum, total) = (*sum - own, total - own);
        surplus.push(oldest);
    }
    (surplus, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sink_with_most_dead_letters_loses_its_oldest() {
        let long = "x".repeat(5000);
        let sinks = ["pager", "cloud", "cloud", long.as_str(), "cloud", "cloud"];
        let rows = (1_i64..).zip(sinks).map(|(id, sink)| Row::from([id.into(), sink.into()]));
        let (surplus, total) = beyond(3500, rows);
        let ids: Vec<_> = surplus.iter().filter_map(DeadLetter::owner).map(|(id, _)| id).collect();
        assert_eq!((ids, total), (vec![4, 2, 3], 3018));
    }
}
