//! The clauses after grouping, from `HAVING` to `THROTTLE`. Calls that none of them needs come last.

use transom_sdk::{Interval, Text, Value};

use super::block::Block;
use super::{Bound, Mode, Planned};
use crate::expr::{self, ColumnId, SortKey, Typed};
use crate::plan::{Expr, Nature, Node, Op, Output, Top};
use crate::sql::ast::{self, ExprKind, StreamKind};
use crate::sql::{Diagnostic, Span};

/// An entry of the select list.
pub struct Item {
    pub name: Text,
    pub value: Typed,
}

pub struct Clauses {
    items: Vec<Item>,
    having: Vec<Expr>,
    is_distinct: bool,
    held: Option<(ast::Period, Vec<Expr>)>,
    order: Vec<SortKey<ColumnId>>,
    pub offset: u64,
    pub limit: Option<u64>,
    stream: Option<(StreamKind, Span)>,
    pub throttle: Option<(ast::Period, Vec<Expr>)>,
    /// Whether one row of a stream may have become several.
    pub is_joined: bool,
}

/// What a bare name means if both an input's column and an item of the select list have it.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefer {
    Input,
    Item,
}

impl Clauses {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let keys = self.held.iter_mut().chain(&mut self.throttle).flat_map(|(_, key)| key);
        let items = self.items.iter_mut().map(|item| &mut item.value.expr);
        items
            .chain(&mut self.having)
            .chain(self.order.iter_mut().map(|key| &mut key.expr))
            .chain(keys)
    }

    /// Whether every row goes to the result, whatever the others are.
    pub fn are_only_outputs(&self) -> bool {
        self.held.is_none() && self.limit.is_none() && self.offset == 0 && self.throttle.is_none()
    }

    pub fn shows_insertions(&self) -> bool {
        matches!(self.stream, None | Some((StreamKind::Istream, _)))
    }
}

pub fn sort_by(columns: impl IntoIterator<Item = ColumnId>) -> Op {
    Op::Sort(columns.into_iter().map(|column| SortKey::ascending(Expr::Column(column))).collect())
}

impl Block<'_, '_> {
    pub fn clauses(
        &mut self,
        items: Vec<Item>,
        select: Option<&ast::Select>,
        query: &ast::Query,
    ) -> Bound<Clauses> {
        let having = select
            .and_then(|select| select.having.as_ref())
            .map(|having| self.conditions(having))
            .transpose()?;
        let held = select
            .and_then(|select| select.held_for.as_ref())
            .map(|held| self.period(held, &items))
            .transpose()?;
        let throttle =
            query.throttle.as_ref().map(|throttle| self.period(throttle, &items)).transpose()?;
        let mut order = Vec::new();
        for ast::OrderKey { expr, descending, nulls_first } in &query.order_by {
            order.push(SortKey {
                expr: self.key(expr, &items, Prefer::Item)?.expr,
                descending: *descending,
                nulls_first: nulls_first.unwrap_or(*descending),
            });
        }
        let in_time = held
            .iter()
            .chain(&throttle)
            .map(|(period, _)| period.span)
            .chain(query.stream.map(|(_, span)| span))
            .next();
        if let Some(span) = in_time.filter(|_| self.planner.is_once()) {
            return Err(Diagnostic::error(
                span,
                "this follows rows over time, and a bare SELECT answers once",
            )
            .with_help("use it in CREATE QUERY"));
        }
        Ok(Clauses {
            items,
            having: having.unwrap_or_default(),
            is_distinct: select.is_some_and(|select| select.distinct),
            held,
            order,
            offset: query.offset.unwrap_or(0),
            limit: query.limit,
            stream: query.stream,
            throttle,
            is_joined: false,
        })
    }

    fn period(&mut self, written: &ast::Period, items: &[Item]) -> Bound<(ast::Period, Vec<Expr>)> {
        let key = written.by.iter().map(|part| Ok(self.key(part, items, Prefer::Item)?.expr));
        Ok((written.clone(), key.collect::<Bound<_>>()?))
    }

    /// An expression, or an item of the select list by its position or its name.
    pub fn key(&mut self, written: &ast::Expr, items: &[Item], prefer: Prefer) -> Bound<Typed> {
        let item = match &written.kind {
            ExprKind::Literal(Value::Integer(position)) => {
                let item = usize::try_from(*position)
                    .ok()
                    .and_then(|position| items.get(position.checked_sub(1)?));
                let missing = || format!("the select list has no column number {position}");
                Some(item.ok_or_else(|| Diagnostic::error(written.span, missing()))?)
            }
            ExprKind::Column { table: None, name } if prefer == Prefer::Item => {
                let mut named = items.iter().filter(|item| name.is(&item.name));
                named.next().filter(|first| named.all(|other| other.value.expr == first.value.expr))
            }
            _ => None,
        };
        let Some(Item { value, .. }) = item else { return expr::bind(written, self) };
        self.planner.count_repeated(value.expr.nodes().count(), written.span)?;
        Ok(value.clone())
    }

    /// Where to point when a stream is taken as the table of all its rows.
    pub fn stream_span(&self) -> Span {
        self.windows.missing.first().copied().unwrap_or(self.span)
    }

    /// Whether, as a table, `node` never loses a row, not even to a `STOP` or to a failed call.
    pub fn only_grows(&self, node: &Node) -> bool {
        node.nature() == Nature::Stream
            && self.calls.wanted.is_empty()
            && matches!(self.planner.mode, Mode::Continuous { schedule: None, .. })
    }

    /// The columns that put the rows of a stream's joins back in the stream's order.
    pub fn arrival_order(&self) -> Vec<ColumnId> {
        let latest_first =
            self.names.arrivals.iter().filter(|[at, _]| !self.windows.lasting.contains(at));
        latest_first.map(|[_, arrival]| *arrival).chain(self.places.iter().copied()).collect()
    }

    fn all_computed(&mut self, exprs: impl IntoIterator<Item = Expr>) -> Vec<ColumnId> {
        exprs.into_iter().map(|expr| self.computed(expr)).collect()
    }

    pub fn apply_clauses(&mut self, mut node: Node, mut clauses: Clauses) -> Bound<Planned> {
        self.filter_lazily(&mut node, &mut clauses.having)?;
        let outputs = self.all_computed(clauses.items.iter().map(|item| item.value.expr.clone()));
        let is_cut = clauses.limit.is_some() || clauses.offset > 0;
        let mut order = if is_cut || self.planner.is_once() { clauses.order } else { Vec::new() };
        let order_key = self.all_computed(order.iter().map(|key| key.expr.clone()));
        order.iter_mut().zip(&order_key).for_each(|(key, column)| key.expr = Expr::Column(*column));
        let held = clauses.held.map(|(period, key)| (period, self.all_computed(key)));
        let throttle = clauses.throttle.map(|(period, key)| (period, self.all_computed(key)));
        let throttle_key = throttle.iter().flat_map(|(_, key)| key.clone()).collect::<Vec<_>>();
        let carried = [outputs.as_slice(), &order_key, &throttle_key].concat();

        if let Some((period, key)) = &held {
            self.check_hold(&node, period, key.is_empty() && !clauses.is_distinct)?;
        }
        if clauses.is_distinct {
            let keys =
                held.iter().flat_map(|(_, key)| key).chain(&carried).copied().collect::<Vec<_>>();
            self.distinct(&mut node, &outputs, &keys)?;
        }
        if let Some((period, key)) = held {
            self.provide(&mut node, &key)?;
            self.narrow(&mut node, &[carried.as_slice(), &key].concat())?;
            node.push(Op::Held {
                period: period.length,
                key: Some(key).filter(|key| !key.is_empty()),
            });
        }
        if is_cut {
            self.provide(&mut node, &order_key)?;
            let row = self.narrow(&mut node, &carried)?;
            let written_keys = order.len();
            let order = order
                .iter()
                .cloned()
                .chain(row.into_iter().map(|column| SortKey::ascending(Expr::Column(column))))
                .collect();
            let top = Top {
                key: Vec::new(),
                order,
                written_keys,
                offset: clauses.offset,
                limit: clauses.limit,
                is_collapse: false,
                balances: None,
                only_grows: clauses.limit.is_some() && self.only_grows(&node),
            };
            node = Op::Top(top).over(node.into_table(self.stream_span()));
        }
        if clauses.is_joined && node.nature() == Nature::Stream {
            let row = [outputs.as_slice(), &throttle_key].concat();
            self.provide(&mut node, &row)?;
            node.push(sort_by(self.arrival_order().into_iter().chain(row)));
        }
        let implied = (!self.calls.wanted.is_empty() && !self.windows.missing.is_empty())
            .then_some((StreamKind::Istream, self.span));
        self.emit(&mut node, clauses.stream.or(implied), throttle, &outputs)?;
        if self.planner.is_once() && !order.is_empty() {
            self.provide(&mut node, &order_key)?;
            node.push(Op::Sort(
                order
                    .into_iter()
                    .chain(outputs.iter().map(|column| SortKey::ascending(Expr::Column(*column))))
                    .collect(),
            ));
        }
        let results: Vec<_> = clauses
            .items
            .into_iter()
            .zip(&outputs)
            .map(|(item, column)| Output {
                name: item.name,
                column: self.planner.column_like(*column),
                ty: item.value.ty,
            })
            .collect();
        let columns = results
            .iter()
            .zip(outputs)
            .map(|(result, column)| (result.column, Expr::Column(column)))
            .collect();
        Ok(Planned { node: Op::Project(columns).over(node), outputs: results })
    }

    /// Provides `columns`, and makes every call that is still to be made.
    fn provide_the_rest(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        self.provide(node, &[columns, &self.calls.pending_outputs()].concat())
    }

    /// Cuts rows down to `columns`, with its inputs standing in for each call that is yet to be made.
    fn narrow(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<Vec<ColumnId>> {
        let pending = self.calls.pending_outputs();
        let for_failover = self
            .calls
            .group
            .iter()
            .flatten()
            .chain(self.calls.balanced.iter().map(|(_, cost)| cost))
            .filter(|_| !pending.is_empty());
        let wanted: Vec<_> = columns.iter().chain(&pending).chain(for_failover).copied().collect();
        let kept = self.provide_unless(node, &wanted, &|needs| !needs.calls.is_empty())?;
        *node = node.take().keep(kept.iter().copied());
        Ok(kept)
    }

    fn distinct(&mut self, node: &mut Node, outputs: &[ColumnId], keys: &[ColumnId]) -> Bound<()> {
        self.provide_the_rest(node, outputs)?;
        self.narrow(node, outputs)?;
        *node = node.take().into_table(self.stream_span()).distinct();
        match self.needs(keys.iter().copied(), &node.column_set()).missing.first() {
            Some(column) => Err(self
                .out_of_reach(*column)
                .with_help("after DISTINCT, only what is in the select list is left")),
            None => Ok(()),
        }
    }

    /// Refuses a `HELD FOR` that no row could satisfy. `is_by_row`: nothing lets one row stand in for another.
    fn check_hold(&self, node: &Node, held: &ast::Period, is_by_row: bool) -> Bound<()> {
        const FORM: &str = "hold a state: `FROM s [PARTITION BY id ROWS 1] WHERE … HELD FOR …`, or read a TABLE with a primary key";
        let is_outlasted = |range: &Interval| {
            is_by_row && !self.is_grouped && self.calls.group.is_none() && *range <= held.length
        };
        let problem = match self.windows.lifetimes.iter().copied().find(is_outlasted) {
            _ if node.nature() != Nature::Table => {
                "a stream's rows do not stay, so none can be held".to_owned()
            }
            Some(range) => format!(
                "rows leave their window after {range}, so none can be held for {}",
                held.length
            ),
            None => return Ok(()),
        };
        Err(Diagnostic::error(held.span, problem).with_help(FORM))
    }

    /// The stream keyword and `THROTTLE`, and then the calls that only the rows let through need.
    fn emit(
        &mut self,
        node: &mut Node,
        stream: Option<(StreamKind, Span)>,
        throttle: Option<(ast::Period, Vec<ColumnId>)>,
        outputs: &[ColumnId],
    ) -> Bound<()> {
        let key = throttle.iter().flat_map(|(_, key)| key).copied().collect::<Vec<_>>();
        // The other keywords show a row again, or as it leaves, when its calls must have been made.
        if throttle.is_none() || !matches!(stream, Some((StreamKind::Istream, _))) {
            self.provide_the_rest(node, outputs)?;
        }
        self.provide(node, &key)?;
        if let Some((kind, span)) = stream
            .filter(|(kind, _)| *kind != StreamKind::Istream || node.nature() != Nature::Stream)
        {
            self.narrow(node, &[outputs, &key].concat())?;
            *node = self.planner.make_stream(node.take(), kind, span)?;
        }
        let Some((period, key)) = throttle else { return Ok(()) };
        if node.nature() != Nature::Stream {
            return Err(Diagnostic::error(
                period.span,
                "THROTTLE thins a stream, and this result is a table",
            )
            .with_help("write SELECT ISTREAM …"));
        }
        node.push(Op::Throttle { period: period.length, key });
        let has_calls_left = self.calls.pending().next().is_some();
        self.provide_the_rest(node, outputs)?;
        if has_calls_left {
            node.push(sort_by(outputs.iter().copied()));
        }
        Ok(())
    }
}
