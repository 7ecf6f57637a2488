//! Aggregate and Join, which need a window: their own, or the one that reaches them.

use std::slice::from_ref;

use transom_sdk::Value;

use super::flow::{AT, BATCH, Column, Flow, Input, Namer, Scope, distinct};
use super::rowwise::column_for;
use super::{Graph, sql};
use crate::aql::Checked;
use crate::aql::parser::check_recurrence;
use crate::aql::syntax::{Element, Extent, Window};
use crate::sql::ast::{self, Expr, Name, Select, StreamKind, WindowKind};
use crate::sql::{Diagnostic, Span};

/// One side of a Join. What is in `flow` beyond its first `width` columns is the Join's own.
struct Side {
    flow: Flow,
    width: usize,
    window: Window,
}

fn in_sql(kind: WindowKind, window: &Window) -> Option<ast::Window> {
    Some(ast::Window { kind, span: window.span })
}

impl Graph<'_> {
    pub fn note_taken(&mut self, window: &Window) {
        self.idle_windows.retain(|idle| idle.start != window.span.start);
    }

    /// The window under which `operator` reads a stream, and the stream as it then is.
    fn window_for(
        &mut self,
        flow: Flow,
        own: Option<&Window>,
        operator: &Name,
    ) -> Checked<(Flow, Window)> {
        if let Some(own) = own {
            let flow = self.settled(flow, operator.span)?;
            let window = flow.localised(own)?;
            return Ok((Flow { window: None, ..flow }, window));
        }
        Input::new(&flow, operator.span)?;
        let window = flow.window.clone().ok_or_else(|| {
            let message = format!("`{}` has no window, and none reaches it", operator.text);
            Diagnostic::error(operator.span, message).with_help(match self.idle_windows.is_empty() {
                true => "give it one, as in `window = \"size 10\"`, or put one on a source: `S[Rows 10]`",
                false => "only a time window that all inputs share passes a Union, Merge or Call: put `Window(…)` after that",
            })
        })?;
        self.note_taken(&window);
        Ok((flow, window))
    }

    pub fn aggregate(
        &mut self,
        flow: Flow,
        elements: &[Element],
        group: &[Expr],
        own: Option<&Window>,
        operator: &Name,
    ) -> Checked<Flow> {
        let (flow, window) = self.window_for(flow, own, operator)?;
        let (input, span) = (Input::new(&flow, operator.span)?, operator.span);
        let mut keys = Vec::new();
        for key in window.partition.iter().chain(group) {
            keys.extend(Some(flow.find(key)?).filter(|position| !keys.contains(position)));
        }
        let mut group_by: Vec<_> = keys.iter().map(|position| input.column(*position)).collect();
        let mut values = group_by.clone();
        let mut columns: Vec<_> =
            keys.iter().map(|position| flow.columns[*position].clone()).collect();
        for element in elements {
            values.push(Scope::of(&[&input]).resolved(&element.expr)?);
            columns.push(column_for(element, &flow, columns.len()));
        }
        let columns = distinct(columns);
        let names = || columns.iter().map(|column| &column.name);
        let mut items: Vec<_> = values.into_iter().zip(names().cloned()).collect();
        let (size, slide, on) = match &window.extent {
            Extent::Time { size, slide } => {
                let slide = slide.unwrap_or(*size);
                check_recurrence(slide, window.span)?;
                let from = input.from(in_sql(
                    WindowKind::Range {
                        partition_by: Vec::new(),
                        range: *size,
                        slide: Some(slide),
                    },
                    &window,
                ));
                let having = group_by.is_empty().then(|| sql::has_rows(span));
                let select = Select { group_by, having, ..sql::select(items, vec![from], span) };
                let query = sql::stream(StreamKind::Rstream, select);
                return self.parts.add("aggregate", query, from_ref(&flow), columns);
            }
            Extent::Count { size, slide } => {
                (size.cast_signed().into(), slide.map(|slide| slide.cast_signed().into()), None)
            }
            Extent::Value { size, slide, on } => {
                (size.clone(), slide.clone(), Some(input.reference(on)?))
            }
        };
        let by = input.references(&window.partition)?;
        let from = input.from(in_sql(WindowKind::Batch { size, on, slide, by }, &window));
        // Coming first, the number puts the batches that one instant completes in their order.
        items.insert(0, (input.hidden(BATCH), Namer::avoiding(names()).fresh(BATCH, span)));
        group_by.insert(0, input.hidden(BATCH));
        let select =
            Select { filter: input.kept(), group_by, ..sql::select(items, vec![from], span) };
        let query = sql::around(sql::stream(StreamKind::Istream, select), names(), None);
        self.parts.add("aggregate", query, from_ref(&flow), columns)
    }

    pub fn join(
        &mut self,
        flows: [Flow; 2],
        predicate: Option<&Expr>,
        own: &[Option<Window>; 2],
        operator: &Name,
    ) -> Checked<Flow> {
        predicate.into_iter().for_each(|predicate| self.check_predicate(predicate));
        let (span, mut flows) = (operator.span, flows);
        Flow::number(&mut flows);
        let columns = distinct(flows.iter().flat_map(|flow| flow.columns.clone()).collect());
        let [left, right] = flows;
        let sides = [
            self.side(left, own[0].as_ref(), operator)?,
            self.side(right, own[1].as_ref(), operator)?,
        ];
        let inputs =
            [Input::numbered(&sides[0].flow, 1, span)?, Input::numbered(&sides[1].flow, 2, span)?];
        let names = || columns.iter().map(|column| &column.name);
        let (mut namer, mut from, mut items, mut values) =
            (Namer::avoiding(names()), vec![], vec![], vec![]);
        for (side, input) in sides.iter().zip(&inputs) {
            let (kind, identity) = side.in_sql(input)?;
            from.push(input.from(in_sql(kind, &side.window)));
            items.push((identity, namer.fresh("item", span)));
            values.extend(input.columns().take(side.width));
        }
        items.extend(values.into_iter().zip(names().cloned()));
        let condition =
            predicate.map(|it| Scope::of(&inputs.each_ref()).resolved(it)).transpose()?;
        let filter = sql::all(inputs.iter().filter_map(Input::kept).chain(condition));
        let pairs =
            sql::stream(StreamKind::Istream, Select { filter, ..sql::select(items, from, span) });
        let (query, flows) = (sql::around(pairs, names(), None), sides.map(|side| side.flow));
        Ok(Flow {
            window: Flow::shared_window(&flows),
            ..self.parts.add("join", query, &flows, columns)?
        })
    }

    fn side(&mut self, flow: Flow, own: Option<&Window>, operator: &Name) -> Checked<Side> {
        let (width, span) = (flow.columns.len(), operator.span);
        let (mut flow, mut window) = self.window_for(flow, own, operator)?;
        if let Extent::Value { size, slide: Some(slide), on } = &window.extent {
            // Items are let in a slide at a time, and the window then counts slides.
            let input = Input::new(&flow, span)?;
            let (on, by) = (Some(input.reference(on)?), input.references(&window.partition)?);
            let batches =
                in_sql(WindowKind::Batch { size: slide.clone(), on, slide: None, by }, &window);
            let size = slides_in(size, slide, window.span)?;
            flow = self.extended(&flow, "slide", input.hidden(BATCH), batches)?;
            window.extent = Extent::Value {
                size,
                slide: None,
                on: sql::column(None, &flow.columns[width].name),
            };
        }
        if !matches!(window.extent, Extent::Time { .. }) {
            let number = sql::call("row_number", Vec::new(), Some(Vec::new()), span);
            flow = self.extended(&flow, "numbered", number, None)?;
        }
        Ok(Side { flow, width, window })
    }

    /// The stream with one more column, which is named like its part.
    fn extended(
        &mut self,
        flow: &Flow,
        stem: &str,
        value: Expr,
        batches: Option<ast::Window>,
    ) -> Checked<Flow> {
        let span = value.span;
        let (input, name) = (Input::new(flow, span)?, flow.spare_name(&format!("${stem}"), span));
        let mut items = input.items();
        items.insert(flow.columns.len(), (value, name.clone()));
        let stream = batches.is_some().then_some((StreamKind::Istream, span));
        let query = ast::Query {
            stream,
            ..sql::query(sql::select(items, vec![input.from(batches)], span))
        };
        let columns = flow.columns.iter().cloned().chain([Column::new(name)]).collect();
        Ok(Flow {
            kept: flow.kept.clone(),
            ..self.parts.add(stem, query, from_ref(flow), columns)?
        })
    }
}

impl Side {
    /// Its window, and what tells an item from an equal one that leaves as it enters. Without that,
    /// `ISTREAM` would see no new pair.
    fn in_sql(&self, input: &Input) -> Checked<(WindowKind, Expr)> {
        let by = input.references(&self.window.partition)?;
        let number = || input.column(self.flow.columns.len() - 1);
        Ok(match &self.window.extent {
            &Extent::Time { size, slide } => (
                WindowKind::Range { partition_by: Vec::new(), range: size, slide },
                input.hidden(AT),
            ),
            &Extent::Count { size, slide } => {
                (WindowKind::Rows { partition_by: by, rows: size, slide, range: None }, number())
            }
            Extent::Value { size, on, .. } => {
                let width = sql::literal(size.clone(), self.window.span);
                (WindowKind::RangeOn { width, column: input.reference(on)?, by }, number())
            }
        })
    }
}

fn slides_in(size: &Value, slide: &Value, span: Span) -> Checked<Value> {
    let length = |amount: &Value| match amount {
        Value::Interval(length) => length.nominal_nanos() as f64,
        _ => amount.as_f64().unwrap_or_default(),
    };
    let slides = length(size) / length(slide);
    if slides.round() >= 1.0 && (slides - slides.round()).abs() < 1e-9 {
        return Ok(Value::Integer(slides.round() as i64));
    }
    Err(Diagnostic::error(
        span,
        "in a Join, the size of a value window must be a multiple of its slide",
    ))
}
