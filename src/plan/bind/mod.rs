//! Gives a query its meaning. [`Planner`] goes through `WITH`, `VALUES` and set operations. For each
//! `SELECT`, a [`Binder`] resolves the names and types, and hands it on to be [lowered](super::lower).

mod from;
mod functions;
mod names;
mod scope;
mod select;

use std::collections::BTreeSet;

pub use functions::takes_over;
use names::Names;
pub use scope::is_built_in;
use transom_sdk::{Interval, Text, Type, Value, Zone};

use super::draft::{Bound, Draft, Mode, Planned};
use super::lower::{Providers, Streams, VirtualTables, sort_by};
use super::{Columns, Combination, Expr, Nature, Node, Op, Output, Plan};
use crate::catalog::{Catalog, Key, refuse_repeats};
use crate::expr::aggregate::Aggregate;
use crate::expr::calendar::Grid;
use crate::expr::{self, ColumnId, Env, Typed};
use crate::sql::ast::{self, Name, QueryBody, SetOp, StreamKind};
use crate::sql::{Diagnostic, Span};

pub struct Planner<'a> {
    catalog: &'a Catalog,
    zone: &'a Zone,
    draft: Draft,
    uses: Vec<Key>,
    /// The entries of `WITH` that are in scope.
    named_queries: Vec<NamedQuery>,
    /// The names of the queries around the one at hand, outermost first.
    enclosing: Vec<Names>,
}

/// Resolves the names of one `SELECT`.
struct Binder<'p, 'a> {
    planner: &'p mut Planner<'a>,
    names: Names,
    /// The aliases of the select list, once other clauses may use them.
    aliases: Vec<(Text, Typed)>,
    /// The aliases as they are written, to explain why an earlier clause cannot.
    written_aliases: Vec<Name>,
    /// The clause at hand, if it is one in which aggregates and `OVER` have no place.
    plain_clause: Option<&'static str>,
    /// The subqueries, aggregates and such that have been bound, so that equal ones are one column.
    bound: Vec<(ast::Expr, Typed)>,
    aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
    /// The columns of each table in `FROM` that has a primary key: those of the key, and all.
    keyed_tables: Vec<(Columns, Columns)>,
    /// The windows that have a `SLIDE` in time, with their ranges.
    slides: Vec<(Grid, Interval)>,
    /// The places that `UNNEST` gives its elements, which order a stream's rows.
    places: Vec<ColumnId>,
    providers: Providers,
    streams: Streams,
    virtuals: VirtualTables,
}

/// An entry of `WITH`.
#[derive(Clone)]
struct NamedQuery {
    name: Name,
    /// Its shared part.
    index: usize,
    outputs: Vec<Output>,
    /// What its windows give to an `RSTREAM` that reads it.
    triggers: BTreeSet<usize>,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a Catalog, zone: &'a Zone, mode: Mode) -> Self {
        let (uses, named_queries, enclosing) = Default::default();
        Self { catalog, zone, draft: Draft::new(mode), uses, named_queries, enclosing }
    }

    pub fn plan(mut self, query: &ast::Query) -> Bound<Plan> {
        let mut planned = self.query(query)?;
        if self.draft.is_once() && query.order_by.is_empty() {
            planned.node.push(sort_by(planned.outputs.iter().map(|output| output.column)));
        }
        Ok(self.draft.finish(planned, self.uses))
    }

    /// The rows of `query`, to be stored in columns of these types.
    pub fn plan_assignment(mut self, query: &ast::Query, types: &[Type]) -> Bound<Plan> {
        let planned = self.assignment(query, types)?;
        Ok(self.draft.finish(planned, self.uses))
    }

    /// An expression that reads only its `parameters`, the n-th of which becomes the n-th column.
    pub fn expr(mut self, expr: &ast::Expr, parameters: &[ast::Field]) -> Bound<(Typed, Vec<Key>)> {
        let typed = Binder::new(&mut self, expr.span).standalone(expr, parameters)?;
        Ok((typed, self.uses))
    }

    /// An expression that reads nothing, to be stored as a value of type `ty`.
    pub fn value(mut self, expr: &ast::Expr, ty: Type) -> Bound<crate::expr::Expr<usize>> {
        let typed = Binder::new(&mut self, expr.span).standalone(expr, &[])?;
        Ok(self.assign(typed, ty, expr.span)?.map_columns(&mut |_| 0))
    }

    fn note_use(&mut self, key: Key) {
        if !self.uses.contains(&key) {
            self.uses.push(key);
        }
    }

    fn query(&mut self, query: &ast::Query) -> Bound<Planned> {
        let named_outside = self.named_queries.len();
        let triggers_outside = self.draft.triggers.clone();
        if let Some((kind, _)) = query.stream {
            self.draft.triggers = (kind == StreamKind::Rstream).then(BTreeSet::new);
        }
        refuse_repeats("query", query.with.iter().map(|named| &named.name))?;
        query.with.iter().try_for_each(|named| self.name_query(named))?;
        let body = match &query.body {
            QueryBody::Select(select) => Binder::new(self, select.span).select(select, query),
            QueryBody::Values(rows) => {
                self.values(rows, None).and_then(|body| self.finish_body(body, query))
            }
            QueryBody::Nested(inner) => {
                self.query(inner).and_then(|body| self.finish_body(body, query))
            }
            QueryBody::SetOperation { op, all, left, right, span } => self
                .set_operation(*op, *all, [left, right], *span)
                .and_then(|body| self.finish_body(body, query)),
        };
        self.named_queries.truncate(named_outside);
        // The windows that went into a stream say nothing to the query that reads it.
        if body.as_ref().is_ok_and(|body| body.node.nature() == Nature::Stream) {
            self.draft.triggers = triggers_outside;
        }
        body
    }

    fn finish_body(&mut self, body: Planned, query: &ast::Query) -> Bound<Planned> {
        match query {
            ast::Query {
                order_by,
                offset: None,
                limit: None,
                stream: None,
                throttle: None,
                ..
            } if order_by.is_empty() => Ok(body),
            _ => Binder::new(self, query.span).select_all(body, query),
        }
    }

    fn name_query(&mut self, named: &ast::NamedQuery) -> Bound<()> {
        let triggers_outside = self.draft.triggers.replace(BTreeSet::new());
        let Planned { mut node, mut outputs } = self.query(&named.query)?;
        let triggers =
            std::mem::replace(&mut self.draft.triggers, triggers_outside).unwrap_or_default();
        if let Some(extra) = named.columns.get(outputs.len()) {
            return Err(Diagnostic::error(extra.span, "there are more names than columns"));
        }
        outputs
            .iter_mut()
            .zip(&named.columns)
            .for_each(|(output, name)| output.name = name.text.clone());
        let index = self.draft.share(&mut node);
        self.named_queries.push(NamedQuery { name: named.name.clone(), index, outputs, triggers });
        Ok(())
    }

    fn set_operation(
        &mut self,
        op: SetOp,
        all: bool,
        [left, right]: [&ast::Query; 2],
        span: Span,
    ) -> Bound<Planned> {
        let (left, right) = (self.query(left)?, self.query(right)?);
        if left.outputs.len() != right.outputs.len() {
            return Err(Diagnostic::error(
                span,
                format!(
                    "one side has {} columns and the other has {}",
                    left.outputs.len(),
                    right.outputs.len()
                ),
            ));
        }
        let mut outputs = Vec::new();
        for (a, b) in left.outputs.iter().zip(&right.outputs) {
            let ty = expr::common_type(a.ty, b.ty).map_err(|expr::Mismatch(one, other)| {
                Diagnostic::error(
                    span,
                    format!(
                        "the column `{}` is {one} on one side and {other} on the other",
                        a.name
                    ),
                )
                .with_help("CAST one of them")
            })?;
            outputs.push(Output {
                name: a.name.clone(),
                column: self.draft.column_like(a.column),
                ty,
            });
        }
        let combination = match (op, all) {
            (SetOp::Union, _) => None,
            (SetOp::Except, false) => Some(Combination::Except),
            (SetOp::Except, true) => Some(Combination::ExceptAll),
            (SetOp::Intersect, false) => Some(Combination::Intersect),
            (SetOp::Intersect, true) => Some(Combination::IntersectAll),
        };
        let stays_a_stream = combination.is_none()
            && all
            && [&left, &right].iter().all(|side| side.node.nature() == Nature::Stream);
        let [left, right] = [left, right].map(|side| {
            let node = convert(side, &outputs);
            if stays_a_stream { node } else { node.into_table(span) }
        });
        let node = Op::Combine(combination, outputs.iter().map(|output| output.column).collect())
            .between(left, right);
        Ok(Planned {
            node: if combination.is_none() && !all { node.distinct() } else { node },
            outputs,
        })
    }

    /// Rows of expressions, as `types` or else as whatever each column has in common.
    fn values(&mut self, written: &[Vec<ast::Expr>], types: Option<&[Type]>) -> Bound<Planned> {
        let mut binder = Binder::new(self, Span::default());
        let bind_row = |row: &Vec<ast::Expr>| {
            row.iter().map(|cell| binder.plain("VALUES", cell)).collect::<Bound<Vec<_>>>()
        };
        let cells = written.iter().map(bind_row).collect::<Bound<Vec<_>>>()?;
        let mut outputs = Vec::new();
        for (position, cell) in written.first().into_iter().flatten().enumerate() {
            let ty = match types {
                Some(types) => Some(types[position]),
                None => expr::unify(cells.iter().map(|row| &row[position]), binder.planner.zone)
                    .map_err(|expr::Mismatch(a, b)| {
                        Diagnostic::error(cell.span, format!("this column has both {a} and {b}"))
                    })?,
            };
            let name = format!("column{}", position + 1);
            outputs.push(Output {
                column: binder.planner.draft.column(name.as_str()),
                name: name.into(),
                ty,
            });
        }
        let columns: Vec<_> = outputs.iter().map(|output| output.column).collect();
        let (mut rows, mut computed) = (Vec::new(), Vec::new());
        for (row, written) in cells.into_iter().zip(written) {
            let typed = row.into_iter().zip(written).zip(&outputs);
            let row = typed
                .map(|((cell, written), output)| {
                    binder.planner.assign(cell, output.ty.unwrap_or(Type::Text), written.span)
                })
                .collect::<Bound<Vec<_>>>()?;
            match row.iter().map(|cell| binder.planner.constant(cell)).collect() {
                Some(constants) => rows.push(constants),
                None => {
                    binder.planner.draft.grow(written[0].span)?;
                    let mut node = Node::unit();
                    binder.providers.compute(
                        &mut binder.planner.draft,
                        &mut node,
                        &row.iter().flat_map(Expr::columns).collect::<Vec<_>>(),
                    )?;
                    computed
                        .push(Op::Project(columns.iter().copied().zip(row).collect()).over(node));
                }
            }
        }
        let constants = Op::Values { columns: columns.clone(), rows }.leaf();
        Ok(Planned {
            node: computed
                .into_iter()
                .fold(constants, |all, row| Op::Combine(None, columns.clone()).between(all, row)),
            outputs,
        })
    }

    /// The value of an expression that reads no column and has no fault.
    fn constant(&self, expr: &Expr) -> Option<Value> {
        if let Some(value) = expr.as_literal() {
            return Some(value.clone());
        }
        let mut env = Env::new(self.zone.clone());
        if let Mode::Once { now } = self.draft.mode {
            env.now = now;
        }
        let value =
            expr.columns().is_empty().then(|| expr.map_columns(&mut |_| 0).eval(&[], &mut env));
        value.filter(|_| env.faults.is_empty())
    }

    fn assignment(&mut self, query: &ast::Query, types: &[Type]) -> Bound<Planned> {
        let check_width = |width: usize| match width == types.len() {
            true => Ok(()),
            false => Err(Diagnostic::error(
                query.span,
                format!("there are {} columns to fill, and {width} values", types.len()),
            )),
        };
        if let ast::Query { with, body: QueryBody::Values(rows), limit: None, offset: None, .. } =
            query
            && with.is_empty()
        {
            check_width(rows.first().map_or(0, Vec::len))?;
            return self.values(rows, Some(types));
        }
        let planned = self.query(query)?;
        check_width(planned.outputs.len())?;
        let mut outputs = Vec::new();
        for (output, ty) in planned.outputs.iter().zip(types) {
            self.assign(
                Typed { expr: Expr::Column(output.column), ty: output.ty },
                *ty,
                query.span,
            )?;
            outputs.push(Output {
                name: output.name.clone(),
                column: self.draft.column_like(output.column),
                ty: Some(*ty),
            });
        }
        Ok(Planned { node: convert(planned, &outputs), outputs })
    }

    /// Makes an expression fit a column, by any cast that there is. A literal is cast at once.
    fn assign(&self, typed: Typed, to: Type, span: Span) -> Bound<Expr> {
        let Some(from) = typed.ty.filter(|from| *from != to) else { return Ok(typed.expr) };
        match typed.expr {
            _ if !expr::can_cast(from, to) => {
                Err(Diagnostic::error(span, format!("expected {to}, found {from}")))
            }
            Expr::Literal(value) => expr::cast(&value, to, self.zone)
                .map(Expr::Literal)
                .map_err(|why| Diagnostic::error(span, why)),
            other => Ok(Expr::Cast(other.into(), to)),
        }
    }
}

/// The rows of `planned` in the columns and types of `outputs`.
fn convert(planned: Planned, outputs: &[Output]) -> Node {
    let column = |(from, to): (&Output, &Output)| match to
        .ty
        .filter(|ty| from.ty.is_some_and(|from| from != *ty))
    {
        Some(ty) => (to.column, Expr::Cast(Expr::Column(from.column).into(), ty)),
        None => (to.column, Expr::Column(from.column)),
    };
    Op::Project(planned.outputs.iter().zip(outputs).map(column).collect()).over(planned.node)
}
