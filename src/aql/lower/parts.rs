//! The SQL of the operators, and how each sink's query is put together from it.

use std::collections::BTreeSet;

use transom_sdk::Text;

use super::flow::{Column, Flow, Namer, Place};
use super::sql;
use crate::aql::Checked;
use crate::sql::ast::{Expr, Name, NamedQuery, Query, SelectItem, TableSource};
use crate::sql::{Diagnostic, Span};

/// The most parts that lead to one sink. Each is a level of SQL, and their insides need the rest.
const MAX_PARTS: usize = 80;
/// The most elements in an item.
const MAX_COLUMNS: usize = 1000;
/// The most SQL that all the operators, and all the sinks, may come to.
const MAX_BYTES: usize = 2 << 20;

/// How large the condition may grow under which a shared Call is made.
const MAX_WANTED_TERMS: usize = 10_000;

/// An entry of `WITH`.
struct Part {
    name: Name,
    query: Query,
    bytes: usize,
    /// The parts that it reads, which are all earlier.
    reads: Vec<usize>,
    is_named: bool,
    is_sink: bool,
    calls: bool,
    /// Whether other sinks read its stream, rather than work it out again.
    is_shared: bool,
}

pub struct Parts {
    all: Vec<Part>,
    namer: Namer,
    /// What the names of new parts start with.
    pub prefix: Text,
    bytes: usize,
}

fn too_much(span: Span, what: String) -> Diagnostic {
    Diagnostic::error(span, format!("this comes to more than {what}"))
        .with_help("make some of it a query of its own, whose sinks others can read")
}

fn check_bytes(bytes: usize, span: Span) -> Checked<()> {
    if bytes > MAX_BYTES {
        Err(too_much(span, format!("{} MiB of SQL", MAX_BYTES >> 20)))
    } else {
        Ok(())
    }
}

impl Parts {
    /// `words`: what no part may be called, unless the user says so.
    pub fn new(words: BTreeSet<Text>) -> Self {
        Self { all: Vec::new(), namer: Namer(words), prefix: Text::default(), bytes: 0 }
    }

    /// Adds a part whose name ends like `stem`, and gives its stream.
    pub fn add(
        &mut self,
        stem: &str,
        query: Query,
        inputs: &[Flow],
        columns: Vec<Column>,
    ) -> Checked<Flow> {
        let (span, bytes) = (query.span, query.to_string().len());
        self.bytes += bytes;
        check_bytes(self.bytes, span)?;
        if columns.len() > MAX_COLUMNS {
            return Err(too_much(span, format!("{MAX_COLUMNS} elements")));
        }
        let reads = inputs.iter().filter_map(|input| match input.place {
            Place::Part(index) => Some(index),
            Place::Catalog | Place::Clock => None,
        });
        let name = self.namer.fresh(&format!("{}_{stem}", self.prefix), span);
        let flow = Flow::new(name.clone(), Place::Part(self.all.len()), columns);
        let (is_named, is_sink, calls, is_shared) = Default::default();
        self.all.push(Part {
            name,
            query,
            bytes,
            reads: reads.collect(),
            is_named,
            is_sink,
            calls,
            is_shared,
        });
        Ok(flow)
    }

    fn of(&mut self, flow: &Flow) -> Option<&mut Part> {
        if let Place::Part(index) = flow.place { self.all.get_mut(index) } else { None }
    }

    /// Only a stream with a name can have been read already, so any other part can take one.
    pub fn can_name(&mut self, flow: &Flow) -> bool {
        self.of(flow).is_some_and(|part| !part.is_named)
    }

    pub fn name(&mut self, flow: &mut Flow, name: &Name) {
        self.of(flow)
            .into_iter()
            .for_each(|part| (part.name, part.is_named) = (name.clone(), true));
        flow.relation = name.clone();
        flow.known_as(&name.text);
    }

    pub fn publish(&mut self, flow: &Flow) {
        self.of(flow).into_iter().for_each(|part| part.is_sink = true);
    }

    pub fn note_calls(&mut self, flow: &Flow) {
        self.of(flow).into_iter().for_each(|part| part.calls = true);
    }

    /// The parts that the query of the sink `root` works out.
    fn leading_to(&self, root: usize) -> BTreeSet<usize> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![root]);
        while let Some(index) = unvisited.pop() {
            if found.insert(index) {
                unvisited
                    .extend(self.all[index].reads.iter().filter(|it| !self.all[**it].is_shared));
            }
        }
        found
    }

    /// The condition under which some sink wants an item of a part, if only Filters and Maps say so.
    fn wanted_of(&self, index: usize, terms_left: &mut usize) -> Option<Expr> {
        if self.all[index].is_sink {
            return None;
        }
        let mut wanted = Vec::new();
        for (reader, part) in
            self.all.iter().enumerate().filter(|(_, it)| it.reads.contains(&index))
        {
            *terms_left = terms_left.checked_sub(1)?;
            let select = sql::rowwise(&part.query)?;
            let later = self.wanted_of(reader, terms_left);
            let later = later.and_then(|later| sql::before(select, later, terms_left));
            wanted.push(sql::all(select.filter.clone().into_iter().chain(later))?);
        }
        sql::any(wanted)
    }

    /// A device must not be called once for each sink, so a Call that several need is a sink itself.
    fn share_calls(&mut self) {
        let mut readers = vec![BTreeSet::new(); self.all.len()];
        for index in (0..self.all.len()).rev() {
            let mut sinks = std::mem::take(&mut readers[index]);
            sinks.extend(self.all[index].is_sink.then_some(index));
            let is_shared = self.all[index].calls && sinks.len() > 1;
            let wanted =
                is_shared.then(|| self.wanted_of(index, &mut { MAX_WANTED_TERMS })).flatten();
            let part = &mut self.all[index];
            if let Some(wanted) = wanted {
                part.query = sql::filtered(part.query.clone(), wanted);
            }
            if is_shared {
                (part.is_sink, part.is_shared, sinks) = (true, true, BTreeSet::from([index]));
            }
            part.reads.iter().for_each(|read| readers[*read].extend(&sinks));
        }
    }

    /// `WITH …, sink AS (…) SELECT * FROM sink`, for each sink.
    pub fn into_sinks(mut self) -> Checked<Vec<(Name, Query)>> {
        self.share_calls();
        let (mut sinks, mut bytes) = (Vec::new(), 0);
        for (root, Part { name, .. }) in self.all.iter().enumerate().filter(|(_, it)| it.is_sink) {
            let parts: Vec<_> = self.leading_to(root).into_iter().map(|it| &self.all[it]).collect();
            if parts.len() > MAX_PARTS {
                return Err(too_much(name.span, format!("{MAX_PARTS} operators for one sink")));
            }
            bytes += parts.iter().map(|part| part.bytes).sum::<usize>();
            check_bytes(bytes, name.span)?;
            let with = parts.iter().map(|part| NamedQuery {
                name: part.name.clone(),
                columns: Vec::new(),
                query: part.query.clone(),
            });
            let from = sql::table(TableSource::Named(name.clone()), name.span);
            let mut select = sql::select(Vec::new(), vec![from], name.span);
            select.items.push(SelectItem::Wildcard { table: None, span: name.span });
            sinks.push((name.clone(), Query { with: with.collect(), ..sql::query(select) }));
        }
        Ok(sinks)
    }
}
