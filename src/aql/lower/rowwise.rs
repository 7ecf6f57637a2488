//! Filter, Map, Split and Call, which take one item at a time.

use std::slice::from_ref;

use super::flow::{Column, Flow, Input, Scope, distinct};
use super::{Graph, sql};
use crate::aql::Checked;
use crate::aql::syntax::{Call, Element, Extent};
use crate::catalog::{Kind, position_of};
use crate::sql::ast::{
    BinaryOp, Collapse, Expr, ExprKind, Name, OrderKey, Query, Select, TableSource,
};
use crate::sql::{Diagnostic, Span};

impl Graph<'_> {
    /// A part whose items have the elements of `flow`, and its window.
    fn like(&mut self, stem: &str, query: Query, flow: Flow) -> Checked<Flow> {
        let made = self.parts.add(stem, query, from_ref(&flow), flow.columns.clone())?;
        Ok(Flow { window: flow.window, kept: flow.kept, ..made })
    }

    pub fn copied(&mut self, flow: Flow, span: Span) -> Checked<Flow> {
        let input = Input::new(&flow, span)?;
        self.like(
            "copy",
            sql::query(sql::select(input.items(), vec![input.from(None)], span)),
            flow,
        )
    }

    /// Only the items that were kept, for a reader that does not take the window.
    pub fn settled(&mut self, flow: Flow, span: Span) -> Checked<Flow> {
        if flow.kept.is_none() {
            return Ok(flow);
        }
        let input = Input::new(&flow, span)?;
        let mut items = input.items();
        items.pop();
        let select =
            Select { filter: input.kept(), ..sql::select(items, vec![input.from(None)], span) };
        self.like("kept", sql::query(select), Flow { window: None, kept: None, ..flow })
    }

    pub fn filter(
        &mut self,
        flow: Flow,
        predicate: &Expr,
        partition: &[Expr],
        operator: &Name,
    ) -> Checked<Flow> {
        self.check_predicate(predicate);
        let (input, span) = (Input::new(&flow, operator.span)?, operator.span);
        let condition = input.rowwise(predicate, partition)?;
        let (mut items, from) = (input.items(), vec![input.from(None)]);
        let counts_rejects =
            flow.window.as_ref().is_some_and(|it| !matches!(it.extent, Extent::Time { .. }));
        if !counts_rejects && !remembers(&condition) {
            let select = Select { filter: Some(condition), ..sql::select(items, from, span) };
            return self.like(&operator.key(), sql::query(select), flow);
        }
        let kept = flow.kept.clone().unwrap_or_else(|| flow.spare_name("kept", span));
        items.truncate(flow.columns.len());
        items.push((sql::only_if(condition, sql::literal(true, span)), kept.clone()));
        let marked = sql::query(sql::select(items, from, span));
        if counts_rejects {
            return self.like(&operator.key(), marked, Flow { kept: Some(kept), ..flow });
        }
        let query =
            sql::around(marked, flow.columns.iter().map(|column| &column.name), Some(&kept));
        self.like(&operator.key(), query, flow)
    }

    pub fn split(
        &mut self,
        flow: Flow,
        predicates: &[(usize, Expr)],
        wanted: usize,
        operator: &Name,
    ) -> Checked<Vec<Flow>> {
        let count = predicates.iter().map(|(number, _)| *number).fold(wanted.max(2), usize::max);
        let output = |number| match predicates.iter().find(|(its, _)| *its == number) {
            Some((_, predicate)) => self.filter(flow.clone(), predicate, &[], operator),
            None => self.copied(flow.clone(), operator.span),
        };
        (1..=count).map(output).collect()
    }

    pub fn map(
        &mut self,
        flow: Flow,
        keeps_all: bool,
        elements: &[Element],
        partition: &[Expr],
        operator: &Name,
    ) -> Checked<Flow> {
        let (input, span) = (Input::new(&flow, operator.span)?, operator.span);
        let mut made: Vec<_> =
            input.columns().zip(flow.columns.clone()).filter(|_| keeps_all).collect();
        let inherited = made.len();
        for element in elements {
            let value =
                (input.rowwise(&element.expr, partition)?, column_for(element, &flow, made.len()));
            match made[..inherited].iter_mut().find(|(_, column)| column.name == value.1.name) {
                Some(replaced) => *replaced = value,
                None => made.push(value),
            }
        }
        let (values, columns): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        let mut result = Flow { columns: distinct(columns), kept: None, ..flow.clone() };
        let mut items: Vec<_> =
            values.into_iter().zip(result.columns.iter().map(|it| it.name.clone())).collect();
        check_window(&input, &items, operator)?;
        result.kept = flow.kept.as_ref().map(|_| result.spare_name("kept", span));
        items.extend(input.kept().zip(result.kept.clone()));
        self.like("map", sql::query(sql::select(items, vec![input.from(None)], span)), result)
    }

    pub fn call(&mut self, flow: Flow, call: &Call, span: Span) -> Checked<Flow> {
        let Signature { inputs, outputs } = self.signature(call)?;
        let (flow, table) = (self.settled(flow, span)?, &call.table);
        let input = Input::numbered(&flow, 1, span)?;
        let scope = Scope { inputs: &[&input], services: Some(table), memory: None };
        let mut conditions = Vec::new();
        for (name, arg) in inputs.iter().zip(&call.args) {
            conditions.push(sql::binary(
                sql::column(Some(table), name),
                BinaryOp::Eq,
                scope.resolved(arg)?,
            ));
        }
        if let Some(predicate) = &call.predicate {
            self.check_predicate(predicate);
            conditions.push(scope.resolved(predicate)?);
        }
        let winner = Name::new("$best", span);
        let best = call.best.as_ref().map(|cost| scope.resolved(cost)).transpose()?;
        let collapse = best.map(|expr| Collapse {
            top: 1,
            columns: outputs.iter().map(|name| (sql::column(Some(table), name), None)).collect(),
            into: winner.clone(),
            using: vec![OrderKey { expr, descending: false, nulls_first: None }],
            balanced: false,
            within: None,
            span,
        });
        let group_by = input.columns().filter(|_| collapse.is_some()).collect();
        let owner = if collapse.is_some() { &winner } else { table };
        let values =
            input.columns().chain(outputs.iter().map(|name| sql::column(Some(owner), name)));
        let answers = outputs
            .iter()
            .map(|name| Column { name: name.clone(), origins: [(table.key(), name.key())].into() });
        let columns = distinct(flow.columns.iter().cloned().chain(answers).collect());
        let items = values.zip(columns.iter().map(|column| column.name.clone())).collect();
        let from =
            vec![input.from(None), sql::table(TableSource::Named(table.clone()), table.span)];
        let select = Select {
            filter: sql::all(conditions),
            group_by,
            collapse,
            ..sql::select(items, from, span)
        };
        let result =
            self.parts.add(&call.function.text, sql::query(select), from_ref(&flow), columns)?;
        self.parts.note_calls(&result);
        Ok(Flow { window: flow.timed_window().cloned(), ..result })
    }

    fn signature(&mut self, call: &Call) -> Checked<Signature> {
        let Call { table: name, function, .. } = call;
        self.read.insert(name.key());
        let is_hidden = self.named.contains_key(&name.key());
        let relation = (!is_hidden).then(|| self.catalog.find_relation(name)).transpose()?;
        let Some(Kind::Virtual(table)) = relation.map(|relation| &relation.kind) else {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` is not a virtual table", name.text),
            ));
        };
        let functions = table.patterns.iter().map(|pattern| &pattern.method.function.name);
        let pattern = &table.patterns[position_of(function, "function", &name.text, functions)?];
        let named =
            |position: &usize| Name::new(table.columns[*position].0.name.clone(), function.span);
        let inputs: Vec<_> = pattern.inputs.iter().map(named).collect();
        if inputs.len() != call.args.len() {
            let inputs: Vec<_> = inputs.iter().map(|input| &*input.text).collect();
            let message = format!("expected {}({})", function.text, inputs.join(", "));
            return Err(Diagnostic::error(function.span, message));
        }
        let service = Name::new("service", function.span);
        Ok(Signature {
            inputs,
            outputs: [service].into_iter().chain(pattern.outputs.iter().map(named)).collect(),
        })
    }
}

/// Refuses a Map that takes away what a window on its way downstream goes by.
fn check_window(input: &Input, items: &[(Expr, Name)], operator: &Name) -> Checked<()> {
    let Some(window) = &input.flow.window else { return Ok(()) };
    let on = if let Extent::Value { on, .. } = &window.extent { Some(on) } else { None };
    for reference in window.partition.iter().chain(on) {
        let position = input.flow.find(reference)?;
        let name = &input.flow.columns[position].name;
        if !items.contains(&(input.column(position), name.clone())) {
            let message =
                format!("a window goes by `{}`, so this Map must keep that as it is", name.text);
            return Err(Diagnostic::error(operator.span, message));
        }
    }
    Ok(())
}

fn remembers(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if call.over.is_some())
        || expr.children().into_iter().any(remembers)
}

/// The column for an element that has `before` others before it. `avg(price)` is `avg_price`.
pub fn column_for(element: &Element, flow: &Flow, before: usize) -> Column {
    let Element { expr, name } = element;
    let source = |expr: &Expr| flow.find(expr).ok().map(|position| &flow.columns[position]);
    let value = if let ExprKind::Cast(operand, _) = &expr.kind { operand } else { expr };
    let text = match (&value.kind, source(value)) {
        (_, Some(column)) => column.name.text.to_string(),
        (ExprKind::Column { name, .. }, None) => name.text.to_string(),
        (ExprKind::Call(call), None) => match call.args.first().and_then(source) {
            Some(column) => format!("{}_{}", call.name.key(), column.name.text),
            None => call.name.key().to_string(),
        },
        _ => format!("column{}", before + 1),
    };
    let origins = source(expr).map(|column| column.origins.clone()).unwrap_or_default();
    Column { name: name.clone().unwrap_or_else(|| Name::new(text, expr.span)), origins }
}

/// The columns of a virtual table that a Call binds and reads.
struct Signature {
    /// Every input of the function.
    inputs: Vec<Name>,
    /// `service`, and the function's outputs.
    outputs: Vec<Name>,
}
