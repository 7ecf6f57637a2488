//! Call, which joins each item with the services of a virtual table and calls them.

use std::slice::from_ref;

use super::flow::{Column, Flow, distinct};
use super::input::{Input, Scope};
use super::{Graph, sql};
use crate::aql::Checked;
use crate::aql::syntax::Call;
use crate::catalog::{Kind, position_of};
use crate::sql::ast::{BinaryOp, Collapse, Name, OrderKey, Select, TableSource};
use crate::sql::{Diagnostic, Span};

/// The columns of a virtual table that a Call binds and reads.
struct Signature {
    /// Every input of the function.
    inputs: Vec<Name>,
    /// `service`, and the function's outputs.
    outputs: Vec<Name>,
}

impl Graph<'_> {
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
