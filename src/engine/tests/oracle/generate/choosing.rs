//! `DISTINCT ON`, and semi, anti and `ASOF` joins, over tables and windows.

use super::super::dialect::{either, for_sqlite};
use super::{Generator, Relation};

impl Generator {
    /// One of those, as a table or as the rows that enter it.
    pub fn choosing_query(&mut self, is_stream: bool) -> Relation {
        let (left, right) = (self.table(&[], 1), self.table(&[], 1));
        let (l, r, from, other) = (&left.columns, &right.columns, &left.sql, &right.sql);
        let items = format!("{} AS a, {} AS b", l[0], l[1]);
        let sql = match self.rng.u8(..3) {
            0 => {
                let direction = self.pick(&["ASC NULLS LAST", "DESC NULLS FIRST"]);
                let (rows, order) =
                    (format!("{items}, {} AS c", l[2]), format!("{} {direction}", l[1]));
                either(
                    &format!("SELECT DISTINCT ON (a) {rows} FROM {from} ORDER BY a, {order}"),
                    &format!(
                        "SELECT a, b, c FROM (SELECT {rows}, row_number() OVER (PARTITION BY {} \
                         ORDER BY {order}, {} NULLS LAST) AS n FROM {from}) WHERE n = 1",
                        l[0], l[2]
                    ),
                )
            }
            1 => {
                let (kind, not) = self.pick(&[("SEMI", ""), ("ANTI", "NOT"), ("LEFT ANTI", "NOT")]);
                let more = format!("AND {}", self.condition(&[&l[..], r].concat(), 0));
                let on = format!("{} = {} {}", l[0], r[0], self.pick(&["", &more]));
                let written = self.pick(&[format!("ON {on}"), "USING (a)".to_owned()]);
                let on =
                    if written.starts_with("ON") { on } else { format!("{} = {}", l[0], r[0]) };
                let rows = format!("SELECT {items}, {} AS c FROM {from}", l[2]);
                either(
                    &format!("{rows} {kind} JOIN {other} {written}"),
                    &format!("{rows} WHERE {not} EXISTS (SELECT 1 FROM {other} WHERE {on})"),
                )
            }
            _ => {
                let (how, nearest) =
                    self.pick(&[(">=", "max"), (">", "max"), ("<=", "min"), ("<", "min")]);
                let on = format!("{} = {} AND {} {how} {}", l[0], r[0], l[1], r[1]);
                let (kind, filter) = self.pick(&[("LEFT", "true"), ("", "c IS NOT NULL")]);
                let partner =
                    for_sqlite(&format!("SELECT {nearest}({}) FROM {other} WHERE {on}", r[1]));
                either(
                    &format!(
                        "SELECT {items}, {} AS c FROM {from} ASOF {kind} JOIN {other} ON {on}",
                        r[1]
                    ),
                    &format!(
                        "SELECT * FROM (SELECT {items}, ({partner}) AS c FROM {from}) WHERE {filter}"
                    ),
                )
            }
        };
        let table = self.judged(sql);
        if !is_stream {
            return table;
        }
        let part = self.add(super::Part::Entered { input: table.part });
        Relation { sql: format!("ISTREAM({})", table.sql), part, ..table }
    }
}
