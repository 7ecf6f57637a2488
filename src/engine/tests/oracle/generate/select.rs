//! Relational queries. Each has the first `width` of the columns `a`, `b` and `c`, and may read the
//! `outer` columns.

use super::super::dialect::either;
use super::Generator;
use super::from::Input;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn select_list(items: impl IntoIterator<Item = String>) -> String {
    let named = items.into_iter().zip(NAMES).map(|(item, name)| format!("{item} AS {name}"));
    named.collect::<Vec<_>>().join(", ")
}

impl Generator {
    /// A query whose result is a table.
    pub fn select(&mut self, outer: &[String], width: usize, depth: u8) -> String {
        match self.rng.u8(..14) {
            0 | 1 if depth > 0 => self.set_operation(outer, width, depth - 1),
            2 => self.collapse(outer, width, depth),
            3 if !self.reads_only_tables => {
                let input = self.bare_stream(depth);
                self.grouped(&input, outer, width, 0)
            }
            7 if depth > 0 => {
                let (rows, limit) = (self.select(outer, width, depth - 1), self.limit(width));
                let (distinct, limit) =
                    self.pick(&[("DISTINCT ", ""), ("", &limit), ("DISTINCT ", &limit)]);
                self.in_other_types(&NAMES[..width], |list| {
                    format!("SELECT {distinct}{list} FROM ({rows}){limit}")
                })
            }
            8 if !self.reads_only_tables && self.one_in(2) => {
                // The clock judges the rows that the stream has had so far, and not each as it comes.
                let (input, during) = (self.bare_stream(0), self.during());
                let items: Vec<_> =
                    (0..width).map(|_| self.aggregate(&input.columns, &[], None)).collect();
                let condition = self.condition(&input.columns, 0);
                format!(
                    "SELECT {} FROM {} WHERE {during} AND {condition}",
                    select_list(items),
                    input.sql
                )
            }
            6 if !self.reads_only_tables => {
                self.select_from_bare_stream(outer, width) + &self.limit(width)
            }
            4 | 5 => {
                let query = self.one_select(outer, width, depth);
                query + &self.limit(width)
            }
            _ => self.one_select(outer, width, depth),
        }
    }

    /// One `SELECT`, up to `HAVING`.
    pub fn one_select(&mut self, outer: &[String], width: usize, depth: u8) -> String {
        let input = self.tables(outer, depth);
        self.select_from(&input, outer, width, depth)
    }

    pub fn select_from(
        &mut self,
        input: &Input,
        outer: &[String],
        width: usize,
        depth: u8,
    ) -> String {
        if self.one_in(3) {
            return self.grouped(input, outer, width, depth);
        }
        let distinct = self.pick(&["", "", "", "DISTINCT "]);
        format!("SELECT {distinct}{}", self.projection(input, outer, width, depth))
    }

    /// A stream, which a subquery or a set operation takes as all its rows so far.
    pub fn select_from_bare_stream(&mut self, outer: &[String], width: usize) -> String {
        let input = self.bare_stream(0);
        format!("SELECT {}", self.projection(&input, outer, width, 0))
    }

    /// A select list, `FROM` and `WHERE`.
    pub fn projection(
        &mut self,
        input: &Input,
        outer: &[String],
        width: usize,
        depth: u8,
    ) -> String {
        let scope = [&input.columns, &input.columns, outer].concat();
        let items: Vec<_> = (0..width).map(|_| self.number(&scope, depth)).collect();
        format!("{} {}", select_list(items), self.rows_of(input, outer, depth))
    }

    /// `FROM` and `WHERE`.
    pub fn rows_of(&mut self, input: &Input, outer: &[String], depth: u8) -> String {
        let mut conditions = Vec::new();
        if !outer.is_empty() && !self.one_in(4) {
            conditions.push(self.tie(&input.columns, outer));
        }
        if input.is_joined && self.one_in(4) {
            conditions.push(self.tie(&input.columns, &input.columns));
        }
        if self.rng.bool() {
            conditions.push(self.condition(&[&input.columns, outer].concat(), depth));
        }
        let keyword = if conditions.is_empty() { "" } else { " WHERE " };
        format!("FROM {}{keyword}{}", input.sql, conditions.join(" AND "))
    }

    fn grouped(&mut self, input: &Input, outer: &[String], width: usize, depth: u8) -> String {
        let keys: Vec<_> =
            (0..self.rng.usize(..3)).map(|_| self.pick(&input.columns[..3])).collect();
        let aggregate =
            |this: &mut Self| this.aggregate(&input.columns, outer, input.arrival.as_deref());
        let item = |position: usize| match keys.get(position).filter(|_| !self.one_in(3)) {
            Some(key) => key.clone(),
            None => aggregate(self),
        };
        let mut sql = format!("SELECT {} ", select_list((0..width).map(item).collect::<Vec<_>>()));
        sql += &self.rows_of(input, outer, depth);
        if !keys.is_empty() {
            sql += &format!(" GROUP BY {}", keys.join(", "));
        }
        match self.rng.u8(..6) {
            0 => sql + &format!(" HAVING {} {} 1", aggregate(self), self.pick(&[">", "<="])),
            1 if !keys.is_empty() => {
                sql + " HAVING " + &self.condition(&[&keys, outer].concat(), depth)
            }
            _ => sql,
        }
    }

    /// Ties go to the lowest row, which SQLite must be told.
    fn limit(&mut self, width: usize) -> String {
        let (direction, nulls) = self.pick(&[("ASC", "LAST"), ("DESC", "FIRST")]);
        let nulls = self.pick(&[
            either("", &format!(" NULLS {nulls}")),
            " NULLS FIRST".to_owned(),
            " NULLS LAST".to_owned(),
        ]);
        let ties: String = (1..=width).map(|position| format!(", {position} NULLS LAST")).collect();
        let (key, limit, offset) = (
            self.rng.usize(1..=width),
            self.rng.u8(1..4),
            self.pick(&["", "", " OFFSET 1", " OFFSET 2"]),
        );
        format!(" ORDER BY {key} {direction}{nulls}{} LIMIT {limit}{offset}", either("", &ties))
    }

    /// SQLite lacks `EXCEPT ALL` and `INTERSECT ALL`, so for it each copy of a row gets a number.
    fn set_operation(&mut self, outer: &[String], width: usize, depth: u8) -> String {
        let left = self.select(outer, width, depth);
        let right = match self.one_in(6) && !self.reads_only_tables {
            true => self.select_from_bare_stream(outer, width),
            false => self.select(outer, width, depth),
        };
        let (operator, all) =
            (self.pick(&["UNION", "EXCEPT", "INTERSECT"]), self.pick(&["", " ALL"]));
        let names = NAMES[..width].join(", ");
        let theirs = match operator == "UNION" || all.is_empty() {
            true => format!("SELECT * FROM ({left}) {operator}{all} SELECT * FROM ({right})"),
            false => {
                let numbered = format!("SELECT *, row_number() OVER (PARTITION BY {names}) FROM");
                format!("SELECT {names} FROM ({numbered} ({left}) {operator} {numbered} ({right}))")
            }
        };
        let limit = if self.one_in(6) { self.limit(width) } else { String::new() };
        either(&format!("({left}) {operator}{all} ({right})"), &theirs) + &limit
    }

    fn collapse(&mut self, outer: &[String], width: usize, depth: u8) -> String {
        // A subquery would meet a bare stream's rows only once, which this model does not say.
        let (input, depth) = match self.one_in(5) && !self.reads_only_tables {
            true => (self.bare_stream(0), 0),
            false => (self.tables(outer, depth), depth),
        };
        let [key, using, first, second] = [(); 4].map(|()| self.pick(&input.columns[..3]));
        let (top, direction, rows) =
            (self.rng.u8(1..=2), self.pick(&["ASC", "DESC"]), self.rows_of(&input, outer, depth));
        let beside =
            self.pick(&[None, Some("count(*)".to_owned()), Some(format!("sum({second})"))]);
        let ties: String =
            input.columns[..3].iter().map(|column| format!(", {column} NULLS LAST")).collect();
        let best = self.alias();
        let ours = select_list(
            [format!("{best}.f"), beside.clone().unwrap_or(format!("{best}.s")), key.clone()]
                .into_iter()
                .take(width),
        );
        let theirs = select_list([
            first.clone(),
            beside.map_or(second.clone(), |beside| format!("{beside} OVER (PARTITION BY {key})")),
            key.clone(),
        ]);
        let rank = format!(
            "row_number() OVER (PARTITION BY {key} ORDER BY {using} {direction} NULLS LAST{ties})"
        );
        either(
            &format!(
                "SELECT {ours} {rows} GROUP BY {key} COLLAPSE TOP {top} ({first} AS f, {second} AS s) INTO {best} USING {} {direction}",
                self.encoding().encode(&using)
            ),
            &format!(
                "SELECT {} FROM (SELECT {theirs}, {rank} AS rank {rows}) WHERE rank <= {top}",
                NAMES[..width].join(", ")
            ),
        )
    }
}
