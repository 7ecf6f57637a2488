//! Writes a random query, and beside it the parts of its model.

mod acting;
mod choosing;
mod expr;
mod from;
mod graph;
mod select;
mod temporal;
mod typed;
mod wild;

use fastrand::Rng;
pub use graph::CHOSEN;

use super::dialect::for_transom;
use super::model::Part;

pub struct Generator {
    pub rng: Rng,
    pub parts: Vec<Part>,
    /// The statements that create the queries that the main one reads.
    pub queries: Vec<String>,
    /// Whether pieces become queries of their own, rather than entries of `WITH`.
    pub splits_queries: bool,
    pub has_late_stream: bool,
    pub reads_only_tables: bool,
    pub avoids_faults: bool,
    /// Whether a query with no model may call the door.
    pub acts: bool,
    /// Whether all that was written so far forgets its rows in time.
    pub drains: bool,
    /// The stored tables and streams that are read, once for each time.
    pub inputs: Vec<usize>,
    entries: Vec<String>,
    /// The streams and the tables that were given a name, and can be read again.
    named: [Vec<Relation>; 2],
    /// How many `[NOW]` and session windows have been read.
    fleeting: usize,
    aliases: usize,
}

/// A query or a name, and the part that has its rows.
#[derive(Clone)]
pub struct Relation {
    pub sql: String,
    pub part: usize,
    /// Whether the language fixes the order of an instant's rows.
    pub is_ordered: bool,
    /// Whether it may change in the step in which rows leave `[NOW]`.
    is_ragged: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            parts: vec![Part::Table, Part::Table, Part::Arrivals, Part::Arrivals, Part::Arrivals],
            queries: Vec::new(),
            splits_queries: false,
            has_late_stream: false,
            reads_only_tables: false,
            avoids_faults: false,
            acts: false,
            drains: true,
            inputs: Vec::new(),
            entries: Vec::new(),
            named: Default::default(),
            fleeting: 0,
            aliases: 0,
        }
    }

    pub fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("x{}", self.aliases)
    }

    fn add(&mut self, part: Part) -> usize {
        self.parts.push(part);
        self.parts.len() - 1
    }

    /// Transom's text of the main query, after its `WITH`.
    pub fn with_entries(&self, query: &str) -> String {
        match self.entries.is_empty() {
            true => for_transom(query),
            false => format!("WITH {} {}", self.entries.join(",\n  "), for_transom(query)),
        }
    }

    /// A query as `FROM` can read it: in parentheses, or by a name that is new or was used before.
    fn readable(&mut self, is_stream: bool, depth: u8) -> Relation {
        let named = self.named[usize::from(is_stream)].clone();
        if !named.is_empty() && self.rng.bool() {
            let relation = self.pick(&named);
            self.fleeting += usize::from(relation.is_ragged);
            return relation;
        }
        let query = if is_stream { self.stream_query(depth) } else { self.table_query(depth) };
        let (name, sql) = (format!("n{}", query.part), for_transom(&query.sql));
        if self.rng.bool() {
            return Relation { sql: format!("({sql})"), ..query };
        }
        match self.splits_queries {
            true => self.queries.push(format!("CREATE QUERY {name} AS {sql}")),
            false => self.entries.push(format!("{name} AS ({sql})")),
        }
        let relation = Relation { sql: name, ..query };
        self.named[usize::from(is_stream)].push(relation.clone());
        relation
    }
}
