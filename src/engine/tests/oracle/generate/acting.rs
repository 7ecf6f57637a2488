//! Queries that act, with clauses in and around the subquery that does. The model has only the clauses.

use super::super::dialect::{either, for_sqlite};
use super::super::model::Part;
use super::{Generator, Relation};

impl Generator {
    /// Its part has the rows for which the action must be tried.
    pub fn acting_query(&mut self, is_stream: bool) -> Relation {
        // The model knows of one fault, that of the ratio.
        self.avoids_faults = true;
        // The rows of a `[NOW]` leave, and enter another window, in an order that the model lacks.
        let rows = loop {
            let depth = self.rng.u8(..2);
            let rows = if is_stream { self.stream(depth) } else { self.readable(false, depth) };
            if !rows.is_ragged {
                break rows;
            }
        };
        self.reads_only_tables = true;
        let input = self.read(&rows.sql, rows.part);
        let [a, b, c] = [0, 1, 2].map(|column| input.columns[column].clone());
        let (own, ending) = (self.condition(&input.columns, 0), self.rng.u8(..4));
        // A condition on the answer would have the action come before `THROTTLE` and `HELD FOR`.
        let must_work = if ending != 1 && self.rng.bool() { " AND d.done" } else { "" };
        let bindings =
            format!("d.x = {a} AND d.y = {b} AND d.z = {c} AND d.ratio = {a} / {b}{must_work}");
        let mut query = format!(
            "SELECT {a} AS a, {b} AS b, {c} AS c, {} AS done FROM {}{} WHERE {}{own}",
            either("d.done", "1"),
            input.sql,
            either(", door d", ""),
            either(&format!("{bindings} AND "), ""),
        );
        for _ in 0..self.rng.u8(..3) {
            let input = self.nested(&query);
            let condition =
                if self.rng.bool() { self.condition(&input.columns, 1) } else { "true".into() };
            query = format!("SELECT * FROM {} WHERE {condition}", input.sql);
        }
        let acting = match ending {
            0 => self.joined_after(&query),
            1 if is_stream => {
                let sorted = either("", " ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST");
                // One that fails would leave its turn to the next, so none here may.
                let passed =
                    self.judged(format!("SELECT a, b, c FROM ({query}) WHERE b <> 0{sorted}"));
                self.throttled(passed)
            }
            1 => {
                let (passed, period) =
                    (self.judged(format!("SELECT a, b, c FROM ({query})")), self.rng.i64(1..3));
                let (input, is_keyed) = (passed.part, false);
                let part = self.add(Part::Held { input, period: Some(period), is_keyed });
                Relation {
                    sql: format!("{} HELD FOR {period} SECONDS", passed.sql),
                    part,
                    ..passed
                }
            }
            _ => self.judged(format!("SELECT a, b, c FROM ({query})")),
        };
        Relation { is_ordered: false, ..acting }
    }

    /// `query` as a subquery, or as an entry of `WITH`.
    fn nested(&mut self, query: &str) -> super::from::Input {
        if self.rng.bool() {
            return self.input(&format!("({query})"));
        }
        let name = format!("w{}", self.entries.len());
        self.entries.push(format!("{name} AS ({})", super::for_transom(query)));
        self.input(&either(&name, &format!("({query})")))
    }

    /// A row acts once if it has any partner.
    fn joined_after(&mut self, query: &str) -> Relation {
        let (input, table) = (self.nested(query), self.table(&[], 0));
        let (tie, condition) =
            (self.tie(&input.columns, &table.columns), self.condition(&table.columns, 0));
        let [rows, partners, list] = [input.sql, table.sql, input.columns.join(", ")];
        let model = format!(
            "SELECT {list} FROM {rows} WHERE EXISTS (SELECT 1 FROM {partners} WHERE {tie} AND {condition})"
        );
        let part = self.add(Part::Select(for_sqlite(&model)));
        let sql = format!("SELECT {list} FROM {rows} JOIN {partners} ON {tie} WHERE {condition}");
        Relation { sql, part, is_ordered: false, is_ragged: false }
    }
}
