//! Whole queries: `WITH`, `VALUES`, set operations, and making a stream of a table.

use std::collections::BTreeSet;

use transom_sdk::{Type, Value};

use super::block::Block;
use super::{Bound, Mode, NamedQuery, Planned, Planner};
use crate::catalog::refuse_repeats;
use crate::expr::{self, ColumnId, Env, Typed};
use crate::plan::{Combination, Expr, Nature, Node, Op, Output};
use crate::sql::ast::{self, QueryBody, SetOp, StreamKind};
use crate::sql::{Diagnostic, Span};

impl Planner<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Bound<Planned> {
        let named_outside = self.named_queries.len();
        let triggers_outside = self.triggers.clone();
        if let Some((kind, _)) = query.stream {
            self.triggers = (kind == StreamKind::Rstream).then(BTreeSet::new);
        }
        refuse_repeats("query", query.with.iter().map(|named| &named.name))?;
        query.with.iter().try_for_each(|named| self.name_query(named))?;
        let body = match &query.body {
            QueryBody::Select(select) => Block::new(self).select(select, query),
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
            self.triggers = triggers_outside;
        }
        body
    }

    fn finish_body(&mut self, body: Planned, query: &ast::Query) -> Bound<Planned> {
        let ast::Query {
            order_by, offset: None, limit: None, stream: None, throttle: None, ..
        } = query
        else {
            return Block::new(self).select_all(body, query);
        };
        if order_by.is_empty() { Ok(body) } else { Block::new(self).select_all(body, query) }
    }

    fn name_query(&mut self, named: &ast::NamedQuery) -> Bound<()> {
        let triggers_outside = self.triggers.replace(BTreeSet::new());
        let Planned { mut node, mut outputs } = self.query(&named.query)?;
        let triggers = std::mem::replace(&mut self.triggers, triggers_outside).unwrap_or_default();
        if let Some(extra) = named.columns.get(outputs.len()) {
            return Err(Diagnostic::error(extra.span, "there are more names than columns"));
        }
        outputs
            .iter_mut()
            .zip(&named.columns)
            .for_each(|(output, name)| output.name = name.text.clone());
        let index = self.share(&mut node);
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
            outputs.push(Output { name: a.name.clone(), column: self.column_like(a.column), ty });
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
        let mut block = Block::new(self);
        let bind_row = |row: &Vec<ast::Expr>| {
            row.iter().map(|cell| block.plain("VALUES", cell)).collect::<Bound<Vec<_>>>()
        };
        let cells = written.iter().map(bind_row).collect::<Bound<Vec<_>>>()?;
        let mut outputs = Vec::new();
        for (position, cell) in written.first().into_iter().flatten().enumerate() {
            let ty = match types {
                Some(types) => Some(types[position]),
                None => expr::unify(cells.iter().map(|row| &row[position]), block.planner.zone)
                    .map_err(|expr::Mismatch(a, b)| {
                        Diagnostic::error(cell.span, format!("this column has both {a} and {b}"))
                    })?,
            };
            let name = format!("column{}", position + 1);
            outputs.push(Output {
                column: block.planner.column(name.as_str()),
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
                    block.planner.assign(cell, output.ty.unwrap_or(Type::Text), written.span)
                })
                .collect::<Bound<Vec<_>>>()?;
            match row.iter().map(|cell| block.planner.constant(cell)).collect() {
                Some(constants) => rows.push(constants),
                None => {
                    block.planner.grow(written[0].span)?;
                    let mut node = Node::unit();
                    block.provide(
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
        if let Mode::Once { now } = self.mode {
            env.now = now;
        }
        let value =
            expr.columns().is_empty().then(|| expr.map_columns(&mut |_| 0).eval(&[], &mut env));
        value.filter(|_| env.faults.is_empty())
    }

    pub(super) fn assignment(&mut self, query: &ast::Query, types: &[Type]) -> Bound<Planned> {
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
                column: self.column_like(output.column),
                ty: Some(*ty),
            });
        }
        Ok(Planned { node: convert(planned, &outputs), outputs })
    }

    /// Makes an expression fit a column, by any cast that there is. A literal is cast at once.
    pub(super) fn assign(&self, typed: Typed, to: Type, span: Span) -> Bound<Expr> {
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

    /// `ISTREAM`, `DSTREAM` or `RSTREAM` of `node`.
    pub(super) fn make_stream(&mut self, node: Node, kind: StreamKind, span: Span) -> Bound<Node> {
        if kind == StreamKind::Dstream && node.nature() == Nature::Stream {
            self.warnings.push(
                Diagnostic::warning(
                    span,
                    "no row ever leaves a stream with no window, so DSTREAM gives none",
                )
                .with_help("give it a window, such as [RANGE 5 MINUTES]"),
            );
        }
        let node = node.into_table(span);
        if kind != StreamKind::Rstream {
            return Ok(Op::Emit(kind).over(node));
        }
        let triggers = self.triggers.take().unwrap_or_default().into_iter();
        let triggers = triggers.map(|index| self.read_shared(index, Vec::new()));
        match triggers.reduce(|a, b| Op::Combine(None, Vec::<ColumnId>::new()).between(a, b)) {
            _ if node.nature() == Nature::Instant => Ok(Op::Emit(kind).over(node)),
            Some(trigger) => Ok(Op::Emit(kind).between(node, trigger)),
            None => Err(Diagnostic::error(
                span,
                "RSTREAM needs a window with a SLIDE, or a [NOW], to say when to give the result",
            )
            .with_help("add one, or join with every(1 MINUTE) [NOW]")),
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
