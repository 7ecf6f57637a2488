//! A `SELECT` in the making. Operators add to it until one needs it under a name.

use std::collections::BTreeMap;

use transom_sdk::Interval;

use super::sql::{Kind, Sql};
use super::{Translated, Writer};
use crate::expr::ColumnId;
use crate::expr::calendar::Grid;

#[derive(Clone)]
pub struct Rows {
    pub from: String,
    pub conditions: Vec<Sql>,
    pub slots: BTreeMap<Slot, Sql>,
    pub shape: Shape,
    /// How far Flink's watermark is sure to be behind the rows that are yet to come.
    pub lag_millis: i64,
}

/// What Flink's rows stand for.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A stream, or a table that is empty between instants.
    Events,
    /// A table whose rows each say when they enter and when they leave.
    Lasting { range_millis: i64 },
    /// A table as it is at each boundary. A row comes once for each window that has it.
    Windows { grid: Grid, range: Interval, is_grouped: bool },
}

/// Something that a row carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// When the row arrives or enters, and in which step of that nanosecond.
    At,
    Step,
    /// Orders the rows of one instant. It is absent where their order is unknown.
    Place,
    /// Flink's own time of the row, which the results of windows and joins lack.
    EventTime,
    /// Present where the sink is to net rows with opposite signs.
    Weight,
    Leaves,
    WindowStart,
    WindowEnd,
    JoinKey(usize),
    Column(ColumnId),
}

impl Rows {
    pub fn new(from: String, slots: BTreeMap<Slot, Sql>, shape: Shape) -> Self {
        Self { from, conditions: Vec::new(), slots, shape, lag_millis: 0 }
    }

    pub fn get(&self, slot: Slot) -> Translated<Sql> {
        let why = match slot {
            Slot::EventTime => "it cannot window or join the results of a window or a join",
            _ => "it cannot tell the order of these rows",
        };
        self.slots.get(&slot).cloned().ok_or_else(|| why.into())
    }

    pub fn weight(&self) -> Sql {
        self.get(Slot::Weight).unwrap_or_else(|_| Sql::integer(1))
    }

    /// Puts `columns` in the place of the plan's columns.
    pub fn set_columns(&mut self, columns: impl IntoIterator<Item = (ColumnId, Sql)>) {
        self.slots.retain(|slot, _| !matches!(slot, Slot::Column(_)));
        self.slots.extend(columns.into_iter().map(|(column, sql)| (Slot::Column(column), sql)));
    }

    pub fn select(&self, items: impl Iterator<Item = String>, indent: &str) -> String {
        const WIDTH: usize = 80;
        let items: Vec<_> = items.collect();
        let is_short = items.iter().map(|item| item.len() + 2).sum::<usize>() <= WIDTH;
        let gap = if is_short { " ".to_owned() } else { format!("\n{indent}  ") };
        let items = items.join(&format!(",{gap}"));
        let mut text = format!("{indent}SELECT{gap}{items}\n{indent}FROM {}", self.from);
        for (index, condition) in self.conditions.iter().enumerate() {
            let keyword = if index == 0 { "WHERE" } else { "  AND" };
            text += &format!("\n{indent}{keyword} {}", condition.text);
        }
        text
    }
}

impl Writer<'_> {
    /// The same rows, read from an entry of `WITH` unless they are a table's as they stand.
    pub(super) fn named(&mut self, rows: Rows) -> Rows {
        let is_bare = rows.conditions.is_empty() && !rows.from.contains(' ');
        if is_bare && rows.slots.values().all(Sql::is_name) {
            return rows;
        }
        let select = self.select_slots(&rows);
        self.view(&select, rows)
    }

    /// Names the rows if any of `columns` is computed, so that no expression is written twice.
    pub(super) fn with_plain(&mut self, rows: Rows, columns: &[ColumnId]) -> Rows {
        let is_plain = |column: &ColumnId| {
            rows.slots.get(&Slot::Column(*column)).is_none_or(|sql| sql.is_name())
        };
        if columns.iter().all(is_plain) { rows } else { self.named(rows) }
    }

    pub(super) fn select_slots(&self, rows: &Rows) -> String {
        let item = |(slot, sql): (&Slot, &Sql)| match self.slot_name(*slot) {
            name if name == sql.text => name,
            name => format!("{} AS {name}", sql.text),
        };
        rows.select(rows.slots.iter().map(item), "  ")
    }

    /// Adds `query`, which has the slots of `like`, to `WITH`.
    pub(super) fn view(&mut self, query: &str, like: Rows) -> Rows {
        let from = format!("rows_{}", self.views.len() + 1);
        self.views.push(format!("{from} AS (\n{query}\n)"));
        let rename = |(slot, sql): (&Slot, &Sql)| (*slot, self.slot(*slot, sql.kind));
        Rows {
            from,
            conditions: Vec::new(),
            slots: like.slots.iter().map(rename).collect(),
            ..like
        }
    }

    /// A slot, read by its own name.
    pub(super) fn slot(&self, slot: Slot, kind: Kind) -> Sql {
        Sql::new(self.slot_name(slot), kind)
    }

    fn slot_name(&self, slot: Slot) -> String {
        match slot {
            Slot::At => "at_nanos".into(),
            Slot::Step => "step".into(),
            Slot::Place => "place".into(),
            Slot::EventTime => "event_time".into(),
            Slot::Weight => "weight".into(),
            Slot::Leaves => "leaves_nanos".into(),
            Slot::WindowStart => "window_start".into(),
            Slot::WindowEnd => "window_end".into(),
            Slot::JoinKey(number) => format!("key{number}"),
            Slot::Column(column) => identifier(self.plan.label(column), column.0),
        }
    }
}

/// A name that recalls `label`. Its number keeps it from being a keyword or any other name.
pub fn identifier(label: &str, number: impl std::fmt::Display) -> String {
    const LONGEST: usize = 24;
    let label = label.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
    name.truncate(LONGEST);
    format!("{}_{number}", if name.is_empty() { "column" } else { &name })
}
