//! Gives a query its meaning: resolves names and types, and lays out a plan that makes each call
//! as late as it can. What is built here is right without the optimiser.

mod block;
mod calls;
mod clauses;
mod clock;
mod collapse;
mod decorrelate;
mod from;
mod grouping;
mod joins;
mod lazy;
mod limits;
mod make_call;
mod names;
mod patterns;
mod provider;
mod query;
mod recall;
mod scope;
mod select;
mod slips;
mod subquery;
mod virtual_use;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use block::Block;
use names::Names;
pub use recall::takes_over;
pub use scope::is_built_in;
use transom_sdk::{Text, Timestamp, Type, Zone};

use super::optimise::prune_columns;
use super::{CallSite, Columns, Expr, Node, Op, Output, Plan, faults, growth};
use crate::catalog::{Catalog, Key};
use crate::expr::calendar::Hours;
use crate::expr::{ColumnId, Typed};
use crate::sql::{Diagnostic, Span, ast};

type Bound<T> = Result<T, Diagnostic>;

#[derive(Debug, Clone)]
pub enum Mode {
    Continuous {
        schedule: Option<Hours>,
        is_kept: bool,
    },
    /// Answered once, from the present rows of tables and the retained rows of streams.
    Once {
        now: Timestamp,
    },
}

pub struct Planner<'a> {
    catalog: &'a Catalog,
    zone: &'a Zone,
    mode: Mode,
    labels: Vec<Text>,
    /// Each shared part, with the columns of enclosing queries that it reads.
    shared: Vec<(Node, Columns)>,
    uses: Vec<Key>,
    warnings: Vec<Diagnostic>,
    /// The entries of `WITH` that are in scope.
    named_queries: Vec<NamedQuery>,
    /// The names of the queries around the one at hand, outermost first.
    enclosing: Vec<Names>,
    /// The shared parts that set off the `RSTREAM` at hand, if there may be one.
    triggers: Option<BTreeSet<usize>>,
    /// The columns that the text names, and where it first does.
    mentions: BTreeMap<ColumnId, Span>,
    parts: usize,
    /// The terms of expression that the text stands for without spelling them out.
    repeated_terms: usize,
    aggregate_count: usize,
}

/// An entry of `WITH`.
#[derive(Clone)]
struct NamedQuery {
    name: ast::Name,
    /// Its shared part.
    index: usize,
    outputs: Vec<Output>,
    /// What its windows give to an `RSTREAM` that reads it.
    triggers: BTreeSet<usize>,
}

/// A query or a part of one.
struct Planned {
    node: Node,
    outputs: Vec<Output>,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a Catalog, zone: &'a Zone, mode: Mode) -> Self {
        Self {
            catalog,
            zone,
            mode,
            labels: Vec::new(),
            shared: Vec::new(),
            uses: Vec::new(),
            warnings: Vec::new(),
            named_queries: Vec::new(),
            enclosing: Vec::new(),
            triggers: None,
            mentions: BTreeMap::new(),
            parts: 0,
            repeated_terms: 0,
            aggregate_count: 0,
        }
    }

    pub fn plan(mut self, query: &ast::Query) -> Bound<Plan> {
        let mut planned = self.query(query)?;
        if self.is_once() && query.order_by.is_empty() {
            planned.node.push(clauses::sort_by(planned.outputs.iter().map(|output| output.column)));
        }
        Ok(self.finish(planned))
    }

    /// The rows of `query`, to be stored in columns of these types.
    pub fn plan_assignment(mut self, query: &ast::Query, types: &[Type]) -> Bound<Plan> {
        let planned = self.assignment(query, types)?;
        Ok(self.finish(planned))
    }

    /// An expression that reads only its `parameters`, the n-th of which becomes the n-th column.
    pub fn expr(mut self, expr: &ast::Expr, parameters: &[ast::Field]) -> Bound<(Typed, Vec<Key>)> {
        let typed = Block::new(&mut self).standalone(expr, parameters)?;
        Ok((typed, self.uses))
    }

    /// An expression that reads nothing, to be stored as a value of type `ty`.
    pub fn value(mut self, expr: &ast::Expr, ty: Type) -> Bound<crate::expr::Expr<usize>> {
        let typed = Block::new(&mut self).standalone(expr, &[])?;
        Ok(self.assign(typed, ty, expr.span)?.map_columns(&mut |_| 0))
    }

    fn finish(self, Planned { node, outputs }: Planned) -> Plan {
        let is_scheduled = matches!(self.mode, Mode::Continuous { schedule: Some(_), .. });
        let shared = self.shared.into_iter().map(|(part, _)| part).collect();
        let mut plan = Plan {
            root: node,
            shared,
            outputs,
            labels: self.labels,
            uses: self.uses,
            warnings: self.warnings,
            is_scheduled,
        };
        if plan.calls().next().is_some() {
            faults::flag_inputs(&mut plan);
            prune_columns(&mut plan);
        }
        if !is_scheduled {
            plan.warnings.extend(growth::warnings(&plan));
        }
        plan
    }

    fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    fn column(&mut self, label: impl Into<Text>) -> ColumnId {
        self.labels.push(label.into());
        ColumnId(self.labels.len() as u32 - 1)
    }

    fn label(&self, column: ColumnId) -> &Text {
        &self.labels[column.0 as usize]
    }

    /// A new column with the label of another.
    fn column_like(&mut self, other: ColumnId) -> ColumnId {
        self.column(self.label(other).clone())
    }

    fn column_for(&mut self, expr: &Expr) -> ColumnId {
        const LONGEST_LABEL: usize = 60;
        let label = expr.map_columns(&mut |column| self.label(*column)).to_string();
        match label.char_indices().nth(LONGEST_LABEL) {
            Some((end, _)) => self.column(format!("{}…", &label[..end])),
            None => self.column(label),
        }
    }

    fn call_site(&mut self, span: Span) -> Bound<CallSite> {
        self.grow(span)?;
        Ok(CallSite(self.parts as u32))
    }

    fn note_use(&mut self, key: Key) {
        if !self.uses.contains(&key) {
            self.uses.push(key);
        }
    }

    /// Makes `node` a shared part, leaves a reader of all its columns in its place, and says which.
    fn share(&mut self, node: &mut Node) -> usize {
        let (index, columns) = (self.shared.len(), node.columns());
        let free = self.free_columns(node);
        self.shared.push((node.take(), free));
        *node =
            self.read_shared(index, columns.into_iter().map(|column| (column, column)).collect());
        index
    }

    fn read_shared(&self, index: usize, columns: Vec<(ColumnId, ColumnId)>) -> Node {
        Op::Shared { index, columns, nature: self.shared[index].0.nature() }.leaf()
    }

    /// Reads `columns` of a shared part as new columns, which are given too.
    fn read_anew(&mut self, index: usize, columns: &[ColumnId]) -> (Node, Vec<ColumnId>) {
        let renamed: Vec<_> = columns.iter().map(|column| self.column_like(*column)).collect();
        (
            self.read_shared(index, renamed.iter().copied().zip(columns.iter().copied()).collect()),
            renamed,
        )
    }

    /// The columns of enclosing queries that `node` reads.
    fn free_columns(&self, node: &Node) -> Columns {
        let mut free = Columns::new();
        for node in node.nodes() {
            if let Op::Shared { index, .. } = node.op {
                free.extend(&self.shared[index].1);
            }
            let given: Columns = node.inputs.iter().flat_map(Node::columns).collect();
            free.extend(node.op.reads().difference(&given));
        }
        free
    }
}
