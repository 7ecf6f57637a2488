//! A random query with a random history.

use std::fmt;
use std::ops::Range;

use super::dialect::{for_sqlite, for_transom};
use super::generate::{Generator, Relation};
use super::model::{Part, Row, SECOND};

pub const SCHEMA: &str = "
    CREATE TABLE t (a INTEGER, b INTEGER, c INTEGER);
    CREATE TABLE k (a INTEGER PRIMARY KEY, b INTEGER, c INTEGER);
    CREATE STREAM s (a INTEGER, b INTEGER, c INTEGER);
    CREATE STREAM r (a INTEGER, b INTEGER, c INTEGER);
    CREATE STREAM late (a INTEGER, b INTEGER, c INTEGER, ts TIMESTAMP) TIME BY ts LATENESS 2 SECONDS";
/// Its action is told a row, and a ratio that faults where `b` is 0.
pub const DOOR: &str = "
    CREATE SERVICE INTERFACE lock { ACTION open(x INTEGER, y INTEGER, z INTEGER, ratio INTEGER) : (done BOOLEAN) };
    CREATE VIRTUAL TABLE door (x INTEGER VIRTUAL, y INTEGER VIRTUAL, z INTEGER VIRTUAL, ratio INTEGER VIRTUAL, done BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR door USING lock { ACTION open(x, y, z, ratio) : (done) }";
/// These are also the model's first parts.
pub const RELATIONS: [&str; 5] = ["t", "k", "s", "r", "late"];
pub const KEYED: usize = 1;
pub const LATE: usize = 4;
pub const LATENESS: i64 = 2;
/// The second at which the input ends and the tables are emptied.
const QUIET: i64 = 20;
/// By this second every row has left that ever will.
pub const END: i64 = 55;

#[derive(Default)]
pub struct Case {
    /// They create the query `q`, after any that it reads.
    pub statements: Vec<String>,
    /// The second at which they do.
    pub created: i64,
    /// The seconds of its schedule.
    pub hours: Option<Range<i64>>,
    pub history: Vec<Event>,
    pub parts: Vec<Part>,
    pub root: usize,
    pub is_stream: bool,
    /// Whether the language fixes the order of an instant's rows.
    pub is_ordered: bool,
    /// Whether it has nothing to remember in the end.
    pub drains: bool,
    /// Whether it needs a service of [`DOOR`].
    pub acts: bool,
}

#[derive(Debug, Clone)]
pub struct Event {
    /// When it counts.
    pub second: i64,
    /// When the engine hears of it.
    pub arrives: i64,
    pub relation: usize,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Arrive(Row),
    ArriveTooLate(Row),
    Insert(Row),
    Delete(Row),
    /// `UPDATE` or `DELETE`, and SQLite's query for the table after it.
    Rewrite {
        statement: String,
        rows_after: String,
    },
    /// A one-time `SELECT`, and SQLite's form of it.
    Ask {
        statement: String,
        rows: String,
    },
}

/// One instant of a result.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub time: i64,
    pub left: Vec<Row>,
    pub entered: Vec<Row>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    pub steps: Vec<Step>,
    pub answers: Vec<Vec<Row>>,
    /// The rows that the door was sent, each with the time.
    pub actions: Vec<(i64, Row)>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self::modelled(seed, |generator, is_stream| {
            let depth = generator.rng.u8(1..=3);
            if is_stream { generator.stream_query(depth) } else { generator.table_query(depth) }
        })
    }

    /// A query that calls [`DOOR`]. Its model gives the rows for which it must try to.
    pub fn acting(seed: u64) -> Self {
        Self { acts: true, ..Self::modelled(seed, Generator::acting_query) }
    }

    /// A query that chooses among rows or their partners.
    pub fn choosing(seed: u64) -> Self {
        Self::modelled(seed, Generator::choosing_query)
    }

    fn modelled(seed: u64, write: fn(&mut Generator, bool) -> Relation) -> Self {
        let mut generator = Generator::new(seed);
        let setting = generator.rng.u8(..10);
        generator.has_late_stream = setting == 0;
        let start = generator.rng.i64(0..8);
        let hours = (1..=3).contains(&setting).then(|| start..start + generator.rng.i64(3..12));
        generator.splits_queries = hours.is_none() && generator.one_in(3);
        let created = if setting > 0 && generator.one_in(3) { generator.rng.i64(1..8) } else { 0 };

        let is_stream = generator.rng.bool();
        let root = write(&mut generator, is_stream);
        let schedule = hours.as_ref().map(|hours| {
            format!(" START atTime(0,0,{}) STOP atTime(0,0,{})", hours.start, hours.end)
        });
        let mut statements = std::mem::take(&mut generator.queries);
        statements.push(format!(
            "CREATE QUERY q{} AS {}",
            schedule.unwrap_or_default(),
            generator.with_entries(&root.sql)
        ));
        let history = generator.history();
        let Generator { parts, drains, .. } = generator;
        Self {
            statements,
            created,
            hours,
            history,
            parts,
            root: root.part,
            is_stream,
            is_ordered: root.is_ordered,
            drains,
            acts: false,
        }
    }

    /// A case with no model, which the engine must at least give one meaning.
    pub fn wild(seed: u64) -> Self {
        Self::unmodelled(seed, false)
    }

    /// The same, with actions in any place.
    pub fn wild_and_acting(seed: u64) -> Self {
        Self::unmodelled(seed, true)
    }

    fn unmodelled(seed: u64, acts: bool) -> Self {
        let mut generator = Generator::new(seed);
        generator.acts = acts;
        let hours = generator.pick(&["", "", "", " START atTime(0,0,2) STOP atTime(0,0,9)"]);
        let statements = vec![format!(
            "CREATE QUERY q WITH (max_state = '300 kB'){hours} AS {}",
            generator.wild_query()
        )];
        let mut history = generator.history();
        history.retain(|event| {
            !matches!(event.action, Action::Ask { .. }) && event.second < QUIET / 2
        });
        Self { statements, history, acts, ..Self::default() }
    }

    /// A graph in AQL, whose sink is `q`. It has no model either.
    pub fn graph(seed: u64) -> Self {
        let mut generator = Generator::new(seed);
        let depth = generator.rng.u8(..3);
        let graph = generator.graph(depth);
        let statements = vec![format!("CREATE QUERY graph AS AQL $$ {graph} : q $$")];
        Self { statements, history: generator.history(), is_ordered: true, ..Self::default() }
    }

    pub fn is_open_at(&self, time: i64) -> bool {
        self.hours.as_ref().is_none_or(|hours| hours.contains(&(time / SECOND)))
    }

    pub fn all_statements(&self) -> impl Iterator<Item = &str> {
        let later = self.history.iter().filter_map(|event| match &event.action {
            Action::Rewrite { statement, .. } | Action::Ask { statement, .. } => Some(statement),
            _ => None,
        });
        self.statements.iter().chain(later).map(String::as_str)
    }
}

impl Generator {
    fn history(&mut self) -> Vec<Event> {
        self.reads_only_tables = true;
        let inputs = self.inputs.clone();
        let mut history = Vec::new();
        let mut second = 0;
        while second < QUIET {
            for _ in 0..self.rng.u8(1..=4) {
                history.push(self.event(second, &inputs));
            }
            if self.one_in(12) {
                let query = self.select(&[], 3, 2);
                let action =
                    Action::Ask { statement: for_transom(&query), rows: for_sqlite(&query) };
                history.push(Event { second, arrives: second, relation: 0, action });
            }
            second += self.pick(&[1, 1, 1, 1, 1, 1, 1, 2, 3, 6]);
        }
        for (relation, name) in RELATIONS.iter().enumerate().take(KEYED + 1) {
            let action = Action::Rewrite {
                statement: format!("DELETE FROM {name}"),
                rows_after: "SELECT 0, 0, 0 WHERE false".to_owned(),
            };
            history.push(Event { second: QUIET, arrives: QUIET, relation, action });
        }
        history.sort_by_key(|event| event.arrives);
        history
    }

    fn event(&mut self, second: i64, inputs: &[usize]) -> Event {
        let relation = match inputs.is_empty() || self.one_in(6) {
            true => self.rng.usize(..=KEYED),
            false => self.pick(inputs),
        };
        let mut row = [3, 5, 4].map(|values| (!self.one_in(6)).then(|| self.rng.i64(0..values)));
        if relation == KEYED {
            row[0] = Some(self.rng.i64(0..4));
        } else if self.one_in(3) {
            row = [Some(1), self.rng.bool().then_some(1), Some(1)];
        }
        let delay = if relation == LATE { self.rng.i64(-LATENESS - 1..=LATENESS + 1) } else { 0 };
        let arrives = (second + delay).max(0);
        let action = match self.rng.u8(..12) {
            _ if (arrives - second).abs() > LATENESS => Action::ArriveTooLate(row),
            _ if relation > KEYED => Action::Arrive(row),
            0 => self.rewrite(relation),
            1..=3 => Action::Delete(row),
            _ => Action::Insert(row),
        };
        Event { second, arrives, relation, action }
    }

    fn rewrite(&mut self, relation: usize) -> Action {
        let name = RELATIONS[relation];
        let scope = ["a", "b", "c"].map(|column| format!("{name}.{column}"));
        // A fault refuses the statement, where a query would go on with NULL.
        self.avoids_faults = true;
        let (condition, value) = (self.condition(&scope, 1), self.number(&scope, 1));
        self.avoids_faults = false;
        let (statement, rows_after) = match self.rng.bool() {
            true => (
                format!("UPDATE {name} SET b = {value}, c = b WHERE {condition}"),
                format!(
                    "SELECT a, iif({condition}, {value}, b), iif({condition}, b, c) FROM p{relation} {name}"
                ),
            ),
            false => (
                format!("DELETE FROM {name} WHERE {condition}"),
                format!("SELECT a, b, c FROM p{relation} {name} WHERE {condition} IS NOT TRUE"),
            ),
        };
        Action::Rewrite { statement: for_transom(&statement), rows_after: for_sqlite(&rows_after) }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "at second {}:\n{};\nhistory:", self.created, self.statements.join(";\n"))?;
        for Event { second, arrives, relation, action } in &self.history {
            let action = format!("{action:?}").replace("Some", "");
            writeln!(f, "  {second} (heard at {arrives}) {} {action}", RELATIONS[*relation])?;
        }
        writeln!(f, "model:")?;
        self.parts
            .iter()
            .enumerate()
            .try_for_each(|(index, part)| writeln!(f, "  p{index} = {part:?}"))
    }
}
