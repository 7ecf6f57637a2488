//! Union and Merge.

use transom_sdk::Value;

use super::flow::{Flow, Input, Namer, Place, distinct};
use super::{Graph, sql};
use crate::aql::Checked;
use crate::sql::ast::{BinaryOp, Expr, Name, Query, TableSource};
use crate::sql::{Diagnostic, Span};

impl Graph<'_> {
    fn all_settled(&mut self, flows: Vec<Flow>, span: Span) -> Checked<Vec<Flow>> {
        flows.into_iter().map(|flow| self.settled(flow, span)).collect()
    }

    /// Lets one window stand for the equal ones of all `inputs`.
    fn pass_window(&mut self, inputs: &[Flow], result: Flow) -> Flow {
        let window = Flow::shared_window(inputs);
        if let Some(window) = &window {
            let others = inputs.iter().flat_map(|input| &input.window);
            others
                .filter(|it| it.span.start != window.span.start)
                .for_each(|it| self.note_taken(it));
        }
        Flow { window, ..result }
    }

    pub fn union(&mut self, flows: Vec<Flow>, operator: &Name) -> Checked<Flow> {
        let span = operator.span;
        let flows = self.all_settled(flows, span)?;
        let (mut columns, mut branches) = (flows[0].columns.clone(), Vec::new());
        for (flow, number) in flows.iter().zip(1..) {
            let input = Input::new(flow, span)?;
            if flow.columns.len() != columns.len() {
                let (first, other) = (columns.len(), flow.columns.len());
                let message = format!(
                    "the items of $1 have {first} elements, and those of ${number} have {other}"
                );
                return Err(Diagnostic::error(span, message)
                    .with_help(format!("make them alike with `${number}.Map(…)`")));
            }
            let by_name = columns.iter().map(|column| flow.matches(None, &column.name).pop());
            let positions: Vec<_> =
                by_name.collect::<Option<_>>().unwrap_or_else(|| (0..columns.len()).collect());
            let mut items = Vec::new();
            for (column, position) in columns.iter_mut().zip(positions) {
                column.origins.extend(flow.columns[position].origins.iter().cloned());
                items.push((input.column(position), column.name.clone()));
            }
            branches.push(sql::query(sql::select(items, vec![input.from(None)], span)));
        }
        let first = branches.remove(0);
        let result = self.parts.add(
            "union",
            branches.into_iter().fold(first, sql::union_all),
            &flows,
            columns,
        )?;
        Ok(self.pass_window(&flows, result))
    }

    /// The inputs' items go into one stream, each numbered by its input and padded with NULLs. There
    /// `newest` holds each input's elements, and `all_seen` says when every input has a new item.
    pub fn merge(
        &mut self,
        flows: Vec<Flow>,
        partition: &[Expr],
        operator: &Name,
    ) -> Checked<Flow> {
        let span = operator.span;
        let flows = self.all_settled(flows, span)?;
        let columns = distinct(flows.iter().flat_map(|flow| flow.columns.clone()).collect());
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let streams: Vec<_> =
            flows.iter().filter(|flow| flow.place != Place::Clock).cloned().collect();
        let inputs =
            streams.iter().map(|flow| Input::new(flow, span)).collect::<Checked<Vec<_>>>()?;
        // For each column, its input and its position there, unless it is the time.
        let mut homes = Vec::new();
        let mut numbers = 0..;
        for flow in &flows {
            let input = (flow.place != Place::Clock).then(|| numbers.next()).flatten();
            homes.extend((0..flow.columns.len()).map(|position| input.zip(Some(position))));
        }
        let now = || sql::call("now", Vec::new(), None, span);
        let query = match &inputs[..] {
            [] => return Err(Diagnostic::error(span, "a Merge needs a stream other than TIME")),
            [only] => {
                only.references(partition)?;
                let values =
                    homes.iter().map(|home| home.map_or_else(now, |(_, at)| only.column(at)));
                sql::query(sql::select(values.zip(names).collect(), vec![only.from(None)], span))
            }
            _ => {
                let merge = Merge::new(&names, &homes, partition.len(), span);
                merge.query(&inputs, partition)?
            }
        };
        let result = self.parts.add("merge", query, &streams, columns)?;
        Ok(self.pass_window(&streams, result))
    }
}

/// The columns of a Merge of several streams.
struct Merge<'a> {
    names: &'a [Name],
    homes: &'a [Option<(usize, usize)>],
    input: Name,
    keys: Vec<Name>,
    complete: Name,
    span: Span,
}

impl<'a> Merge<'a> {
    fn new(
        names: &'a [Name],
        homes: &'a [Option<(usize, usize)>],
        keys: usize,
        span: Span,
    ) -> Self {
        let mut namer = Namer::avoiding(names);
        let keys = (0..keys).map(|_| namer.fresh("key", span)).collect();
        let (input, complete) = (namer.fresh("input", span), namer.fresh("complete", span));
        Self { names, homes, input, keys, complete, span }
    }

    fn number(&self, count: usize) -> Expr {
        sql::literal(count as i64, self.span)
    }

    fn branch(&self, index: usize, input: &Input, partition: &[Expr]) -> Checked<Query> {
        let mut items = vec![(self.number(index + 1), self.input.clone())];
        items.extend(input.references(partition)?.into_iter().zip(self.keys.clone()));
        for (home, name) in self.homes.iter().zip(self.names) {
            items.extend(home.map(|(owner, position)| match owner == index {
                true => (input.column(position), name.clone()),
                false => (sql::literal(Value::Null, self.span), name.clone()),
            }));
        }
        Ok(sql::query(sql::select(items, vec![input.from(None)], self.span)))
    }

    fn query(&self, inputs: &[Input], partition: &[Expr]) -> Checked<Query> {
        let span = self.span;
        let mut arrivals = self.branch(0, &inputs[0], partition)?;
        for (index, input) in inputs.iter().enumerate().skip(1) {
            arrivals = sql::union_all(arrivals, self.branch(index, input, partition)?);
        }
        let input = || sql::column(None, &self.input);
        let over = || Some(self.keys.iter().map(|key| sql::column(None, key)).collect());
        let value = |(home, name): (&Option<(usize, usize)>, &Name)| match home {
            None => sql::call("now", Vec::new(), None, span),
            Some((owner, _)) => {
                let is_its = sql::binary(input(), BinaryOp::Eq, self.number(owner + 1));
                sql::call("newest", vec![sql::column(None, name), is_its], over(), span)
            }
        };
        let values = self.homes.iter().zip(self.names).map(value);
        let mut items: Vec<_> = values.zip(self.names.to_vec()).collect();
        let complete =
            sql::call("all_seen", vec![input(), self.number(inputs.len())], over(), span);
        items.push((complete, self.complete.clone()));
        let from = sql::table(TableSource::Subquery(Box::new(arrivals)), span);
        Ok(sql::around(
            sql::query(sql::select(items, vec![from], span)),
            self.names,
            Some(&self.complete),
        ))
    }
}
