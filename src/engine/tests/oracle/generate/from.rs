//! Inputs and joins.

use super::super::case::RELATIONS;
use super::super::dialect::either;
use super::super::model::Part;
use super::super::window::Window;
use super::typed::{FLOAT, TIME};
use super::{Generator, Relation};

/// What follows `FROM`.
pub struct Input {
    pub sql: String,
    pub columns: Vec<String>,
    /// For SQLite, the order of the rows, if they are all from one window on a stream that has one.
    pub arrival: Option<String>,
    pub is_joined: bool,
}

impl Generator {
    /// `source` under a new alias.
    pub fn input(&mut self, source: &str) -> Input {
        let alias = self.alias();
        let columns = ["a", "b", "c"].map(|column| format!("{alias}.{column}")).into();
        Input { sql: format!("{source} {alias}"), columns, arrival: None, is_joined: false }
    }

    pub fn read(&mut self, sql: &str, part: usize) -> Input {
        self.input(&either(sql, &format!("p{part}")))
    }

    /// `stream` as a table. With no window it is left bare, where that means `[UNBOUNDED]`.
    pub fn windowed(&mut self, stream: &Relation, written: Option<Window>) -> Input {
        let window = written.unwrap_or(Window::Unbounded);
        self.fleeting += usize::from(window.is_fleeting());
        self.drains &= window.drains();
        let part = self.add(Part::Window { input: stream.part, window });
        let text = written.map(|window| self.window_text(window));
        let mut input = self.read(&format!("{} {}", stream.sql, text.unwrap_or_default()), part);
        let alias = format!("x{}", self.aliases);
        input.arrival = stream.is_ordered.then(|| format!("{alias}.serial"));
        if self.one_in(5) {
            let second = format!("CAST(floor(extract(epoch FROM {alias}.at)) AS INTEGER)");
            input.columns.push(format!("({} % 4)", either(&second, &format!("{alias}.at"))));
        }
        input
    }

    /// A window whose key, and whose measure, may be of another type.
    fn window_text(&mut self, window: Window) -> String {
        match (window, self.rng.u8(..3)) {
            (Window::ByValue(range), 0) => format!("[RANGE 0.{range} ON {}]", FLOAT.encode("b")),
            (Window::ByValue(range), 1) => {
                format!("[RANGE {} MILLISECONDS ON {}]", range * 500, TIME.encode("b"))
            }
            (Window::Batch(size), 0) => format!("[BATCH 0.{size} ON {}]", FLOAT.encode("b")),
            _ => window.sql().replace("BY a", &format!("BY {}", self.encoding().encode("a"))),
        }
    }

    /// An input that is not a stream.
    pub fn table(&mut self, outer: &[String], depth: u8) -> Input {
        match self.rng.u8(..10) {
            0 | 1 if depth > 0 => {
                let query = self.select(outer, 3, depth - 1);
                self.input(&format!("({query})"))
            }
            2 if depth > 0 && !self.reads_only_tables => {
                let table = self.readable(false, depth - 1);
                self.read(&table.sql, table.part)
            }
            3..=8 if !self.reads_only_tables => {
                let stream = self.stream(depth);
                let window = self.window(&stream);
                self.windowed(&stream, Some(window))
            }
            _ => {
                let table = self.rng.usize(..2);
                self.inputs.push(table);
                self.read(RELATIONS[table], table)
            }
        }
    }

    /// Inputs whose join is a table.
    pub fn tables(&mut self, outer: &[String], depth: u8) -> Input {
        const KINDS: [&str; 6] =
            ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "CROSS JOIN"];
        let shape = self.rng.u8(..16);
        let (first, second, kinds) = match shape {
            0 if !self.reads_only_tables => {
                (self.bare_stream(depth), self.bare_stream(0), &KINDS[..])
            }
            1 if !self.reads_only_tables => {
                (self.table(outer, depth), self.bare_stream(0), &["LEFT JOIN", "FULL JOIN"][..])
            }
            2 => {
                let table = self.table(outer, depth);
                return self.unnest(table);
            }
            0..=6 => {
                (self.table(outer, depth), self.table(outer, depth.saturating_sub(1)), &KINDS[..])
            }
            _ => return self.table(outer, depth),
        };
        if shape == 3 {
            return self.join_using(first, second);
        }
        let joined = self.join(first, second, kinds, outer, depth);
        if shape != 4 {
            return joined;
        }
        let third = self.table(outer, 0);
        self.join(joined, third, &KINDS, outer, 0)
    }

    pub fn bare_stream(&mut self, depth: u8) -> Input {
        let stream = self.stream(depth);
        self.windowed(&stream, None)
    }

    pub fn join(
        &mut self,
        left: Input,
        right: Input,
        kinds: &[&str],
        outer: &[String],
        depth: u8,
    ) -> Input {
        let (kind, columns) = (self.pick(kinds), [&left.columns[..], &right.columns].concat());
        let tie = self.tie(&left.columns, &right.columns);
        let on = match self.rng.u8(..8) {
            _ if kind == "CROSS JOIN" => String::new(),
            0 | 1 => format!(
                "ON {tie} {} {}",
                self.pick(&["AND", "OR"]),
                self.condition(&[&columns, outer].concat(), 0)
            ),
            2 => {
                let side = self.pick(&[&left.columns, &right.columns]);
                format!("ON {tie} AND {}", self.condition(side, depth.min(1)))
            }
            _ => format!("ON {tie}"),
        };
        Input {
            sql: format!("{} {kind} {} {on}", left.sql, right.sql),
            columns,
            arrival: None,
            is_joined: true,
        }
    }

    /// The merged column has no qualifier, so it is read at once, where its name is clear.
    fn join_using(&mut self, left: Input, right: Input) -> Input {
        let kind = self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        let (b, c) = (self.pick(&left.columns), self.pick(&right.columns));
        self.input(&format!(
            "(SELECT a, {b} AS b, {c} AS c FROM {} {kind} {} USING (a))",
            left.sql, right.sql
        ))
    }

    pub fn unnest(&mut self, input: Input) -> Input {
        let (elements, alias) =
            (format!("{}, {}", self.pick(&input.columns), self.pick(&input.columns)), self.alias());
        let empty_if = self.condition(&input.columns, 0);
        let array = |make: &str, end: &str| {
            format!("CASE WHEN {empty_if} THEN NULL ELSE {make}{elements}{end} END")
        };
        let unnest = either(
            &format!("UNNEST({}) WITH ORDINALITY AS {alias} (e, n)", array("ARRAY[", "]")),
            &format!("json_each({}) {alias}", array("json_array(", ")")),
        );
        let element = either(&format!("CAST({alias}.e AS INTEGER)"), &format!("{alias}.value"));
        let place = either(&format!("{alias}.n"), &format!("({alias}.key + 1)"));
        let sql = match self.rng.bool() {
            true => format!("{}, {unnest}", input.sql),
            false => format!("{} LEFT JOIN {unnest} ON true", input.sql),
        };
        Input {
            sql,
            columns: [input.columns, vec![element, place]].concat(),
            arrival: None,
            is_joined: true,
        }
    }
}
