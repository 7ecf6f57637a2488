//! Splits the aggregates of a sliding window in two: subtotals, which each node makes of its own
//! rows, and the totals of those. The totals are exactly what one node would have made.

use transom_sdk::{Schema, Text, Type, Value};

use super::steps::{ALL_DAY, Computation, Steps};
use super::write::{call, cast, column, expr, from, item, literal, name};
use crate::expr::aggregate::is_aggregate;
use crate::plan::Mode;
use crate::sql::Span;
use crate::sql::ast::*;

pub struct TwoPhase {
    pub subtotals: Computation,
    /// The final aggregate, which reads the subtotals as the next step.
    pub totals: Computation,
}

pub fn split(steps: &mut Steps, step: usize) -> Option<TwoPhase> {
    let (original, result) = (steps.all[step].computation()?, steps.all[step].schema.clone());
    let ([input], Mode::Continuous { schedule: None, is_kept: false }) =
        (original.inputs.as_slice(), &original.mode)
    else {
        return None;
    };
    let (inputs, input) = (vec![*input], steps.all[*input].schema.clone());
    let mut totals = original.query.clone();
    totals.walk(&mut Unqualify);
    let is_rstream = matches!(totals.stream, Some((StreamKind::Rstream, _)));
    let QueryBody::Select(select) = &mut totals.body else { return None };
    if !has_one_sliding_input(select)
        || select.collapse.is_some()
        || is_rstream && select.held_for.is_some()
    {
        return None;
    }
    let keys = select
        .group_by
        .iter()
        .map(|key| meaning(key, select, &input))
        .collect::<Option<Vec<_>>>()?;
    let window = is_rstream.then_some(WindowKind::Now);
    let subtotals = Select {
        distinct: false,
        distinct_on: Vec::new(),
        items: Vec::new(),
        from: std::mem::replace(&mut select.from, from(&steps.next_name(), window)),
        filter: select.filter.take(),
        group_by: keys.clone(),
        collapse: None,
        having: None,
        held_for: None,
        span: select.span,
    };
    select.group_by.clear();
    for (selected, output) in select.items.iter_mut().zip(&result.columns) {
        let SelectItem::Expr { alias, .. } = selected else { return None };
        *alias = Some(name(output.name.clone()));
    }

    let stream = totals.stream.filter(|_| is_rstream);
    let mut splitter = Splitter { steps, subtotals, stream, columns: keys, has_aggregate: false };
    let key_count = splitter.columns.len();
    for piece in totals.pieces() {
        if let Piece::Expr(expr) = piece {
            splitter.rewrite(expr)?;
        }
    }
    (splitter.has_aggregate || key_count > 0).then_some(())?;
    if let QueryBody::Select(select) = &mut totals.body {
        select.group_by = (0..key_count).map(|place| column(column_name(place))).collect();
    }
    let query = splitter.query(&splitter.columns);
    let plan = steps.plan(&query, &ALL_DAY).ok()?;
    steps.add_placeholder(&plan.schema(steps.next_name()));
    let subtotals = Computation { query, plan, inputs, mode: ALL_DAY };

    let plan = steps.plan(&totals, &ALL_DAY).ok()?;
    let is_the_same = plan.schema(result.name.clone()) == *result;
    let totals = Computation { query: totals, plan, inputs: vec![steps.all.len()], mode: ALL_DAY };
    is_the_same.then_some(TwoPhase { subtotals, totals })
}

fn has_one_sliding_input(select: &Select) -> bool {
    let [TableRef::Factor(factor)] = select.from.as_slice() else { return false };
    let slides = |it: &Window| matches!(it.kind, WindowKind::Range { slide: Some(_), .. });
    matches!(factor.source, TableSource::Named(_))
        && factor.columns.is_empty()
        && factor.window.as_ref().is_some_and(slides)
}

/// With one input, `s.room` and `room` are one expression.
struct Unqualify;

impl Visitor for Unqualify {
    fn expr(&mut self, expr: &mut Expr) {
        if let ExprKind::Column { table, .. } = &mut expr.kind {
            *table = None;
        }
    }
}

/// A key of `GROUP BY`, which may name an item of the select list.
fn meaning(key: &Expr, select: &Select, input: &Schema) -> Option<Expr> {
    let is_input = |name: &Name| name.is("at") || input.columns.iter().any(|it| name.is(&it.name));
    let named = match &key.kind {
        ExprKind::Literal(Value::Integer(place)) => {
            select.items.get(usize::try_from(*place).ok()?.checked_sub(1)?)?
        }
        ExprKind::Column { name, .. } if !is_input(name) => select
            .items
            .iter()
            .find(|it| matches!(it, SelectItem::Expr { alias: Some(it), .. } if it == name))?,
        _ => return Some(key.clone()),
    };
    match named {
        SelectItem::Expr { expr, .. } if !matches!(expr.kind, ExprKind::Literal(_)) => {
            Some(expr.clone())
        }
        _ => None,
    }
}

fn column_name(place: usize) -> Text {
    format!("#{}", place + 1).into()
}

struct Splitter<'s, 'a> {
    steps: &'s Steps<'a>,
    /// The partial aggregate, without its select list.
    subtotals: Select,
    stream: Option<(StreamKind, Span)>,
    /// What that list is to have: the keys, and then the subtotals.
    columns: Vec<Expr>,
    has_aggregate: bool,
}

impl Splitter<'_, '_> {
    fn query(&self, columns: &[Expr]) -> Query {
        let items = columns
            .iter()
            .enumerate()
            .map(|(place, it)| item(it.clone(), Some(column_name(place))));
        let select = Select { items: items.collect(), ..self.subtotals.clone() };
        Query {
            stream: self.stream,
            ..Query::of(QueryBody::Select(select.into()), self.subtotals.span)
        }
    }

    /// The column that has `subtotal`.
    fn send(&mut self, subtotal: Expr) -> Expr {
        let place =
            self.columns.iter().position(|it| *it == subtotal).unwrap_or(self.columns.len());
        if place == self.columns.len() {
            self.columns.push(subtotal);
        }
        column(column_name(place))
    }

    /// Has an expression over the groups read the subtotals.
    fn rewrite(&mut self, written: &mut Expr) -> Option<()> {
        if self.subtotals.group_by.contains(written) {
            *written = self.send(written.clone());
            return Some(());
        }
        match &written.kind {
            ExprKind::Call(it) if it.name.is("window_start") || it.name.is("window_end") => {
                *written = call("max", vec![self.send(written.clone())]);
            }
            ExprKind::Call(it) if is_aggregate(&it.name.text) => {
                *written = self.total(written, it)?
            }
            ExprKind::Call(it) if it.name.is("now") => return None,
            ExprKind::Exists(_) | ExprKind::Subquery(_) | ExprKind::Any { .. } => return None,
            _ => written.children_mut().into_iter().try_for_each(|child| self.rewrite(child))?,
        }
        Some(())
    }

    fn total(&mut self, written: &Expr, aggregate: &Call) -> Option<Expr> {
        self.has_aggregate = true;
        let function = aggregate.name.key();
        let subtotal =
            expr(ExprKind::Call(Call { name: name("subtotal"), ..aggregate.clone() }.into()));
        Some(match function.as_str() {
            "min" | "max" | "bool_and" | "every" | "bool_or" => {
                call(&function, vec![self.send(written.clone())])
            }
            _ if aggregate.distinct => return None,
            "count" => {
                call("coalesce", vec![call("sum", vec![self.send(written.clone())]), literal(0)])
            }
            "avg" => call("merged_avg", vec![self.send(subtotal)]),
            "sum" => cast(call("merged_sum", vec![self.send(subtotal)]), self.type_of(written)?),
            _ => return None,
        })
    }

    fn type_of(&self, aggregate: &Expr) -> Option<Type> {
        self.steps.plan(&self.query(std::slice::from_ref(aggregate)), &ALL_DAY).ok()?.outputs[0].ty
    }
}
