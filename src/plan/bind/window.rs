//! Puts a window on a stream.

use transom_sdk::{Interval, Type, Value};

use super::block::Block;
use super::from::{Input, grid};
use super::names::Visibility;
use super::{Bound, Mode};
use crate::expr::calendar;
use crate::expr::{self, ColumnId, Comparison, Scope, SortKey};
use crate::plan::{Expr, Node, Op, Reading, Top, Window};
use crate::sql::ast::{self, WindowKind};
use crate::sql::{Diagnostic, Span};

impl Block<'_, '_> {
    /// `input` under a window. Its columns are the names from `first` on.
    pub fn window(&mut self, input: Input, written: &ast::Window, first: usize) -> Bound<Input> {
        self.names.nearest = first;
        let windowed = match (input, &self.planner.mode) {
            (Input::Stream(stream, _), _) => self.window_on_stream(stream, written),
            (
                Input::Rows(rows @ Node { op: Op::Scan { reading: Reading::History, .. }, .. }),
                &Mode::Once { now },
            ) => self.window_on_history(rows, written, now),
            _ => Err(Diagnostic::error(
                written.span,
                "a window goes on a stream, and this is a table",
            )
            .with_help(
                "leave it out, or make a stream of the table's changes with ISTREAM in a subquery",
            )),
        };
        self.names.nearest = 0;
        windowed.map(Input::Rows)
    }

    fn window_on_stream(&mut self, mut stream: Node, written: &ast::Window) -> Bound<Node> {
        self.windows.missing.pop();
        let window = match &written.kind {
            WindowKind::Now => return Ok(self.now_window(stream)),
            WindowKind::Unbounded => Window::Unbounded(None),
            WindowKind::Range { range, slide: None } => {
                self.windows.lifetimes.push(*range);
                Window::Range(*range)
            }
            WindowKind::Range { range, slide: Some(slide) } => {
                let grid = grid(*slide, written.span)?;
                self.windows.lifetimes.push(*range.max(slide));
                self.windows.slides.push((grid, *range));
                self.trigger_by(&mut Op::Ticks(grid, *slide).leaf());
                Window::Sliding { range: *range, slide: *slide, grid }
            }
            WindowKind::Rows { partition_by, rows, slide, range } => Window::Rows {
                key: self.key_columns("a window", partition_by)?,
                rows: *rows,
                slide: slide.unwrap_or(1),
                idle: *range,
            },
            WindowKind::RangeOn { width, column, by } => {
                let range = self.plain("a window", width)?.expr.as_literal().cloned();
                let range = range.unwrap_or_default();
                let column = self.measured(column, &range, width.span)?;
                Window::ByValue { key: self.key_columns("a window", by)?, column, range }
            }
            WindowKind::Batch { size, on, slide, by } => {
                let on = on.as_ref().map(|on| self.measured(on, size, written.span)).transpose()?;
                let key = self.key_columns("a window", by)?;
                let table = self.names.columns.last().and_then(|named| named.table.clone());
                let number =
                    self.declare(table.as_ref(), "batch", Some(Type::Integer), Visibility::Hidden);
                let slide = slide.as_ref().unwrap_or(size).clone();
                Window::Batch { key, on, size: size.clone(), slide, number }
            }
            WindowKind::Session { gap, by } => {
                Window::Session { key: self.key_columns("a window", by)?, gap: *gap }
            }
        };
        if !matches!(window, Window::Session { .. } | Window::Batch { .. }) {
            self.windows.lasting.extend(self.names.arrivals.last().map(|[at, _]| *at));
        }
        let window = Op::Window(window);
        self.provide(&mut stream, &Vec::from_iter(window.reads()))?;
        stream.push(window);
        if matches!(
            written.kind,
            WindowKind::Rows { slide: Some(_), .. }
                | WindowKind::Session { .. }
                | WindowKind::Batch { .. }
        ) {
            self.trigger_by(&mut stream);
        }
        Ok(stream)
    }

    pub fn now_window(&mut self, mut stream: Node) -> Node {
        self.trigger_by(&mut stream);
        Op::Window(Window::Now).over(stream)
    }

    /// Lets the rows that enter `node` set off the `RSTREAM` at hand.
    fn trigger_by(&mut self, node: &mut Node) {
        if let Some(mut triggers) = self.planner.triggers.take() {
            triggers.insert(self.planner.share(node));
            self.planner.triggers = Some(triggers);
        }
    }

    /// The column that a window goes by, as a type that `range`, written at `span`, can measure.
    fn measured(&mut self, column: &ast::Expr, range: &Value, span: Span) -> Bound<ColumnId> {
        let typed = self.plain("a window", column)?;
        let ty = match (range, typed.ty) {
            (Value::Interval(_), _) => Type::Timestamp,
            (_, Some(Type::Timestamp | Type::Date)) => {
                return Err(Diagnostic::error(
                    span,
                    "a range on a TIMESTAMP needs a unit, such as 5 MINUTES",
                ));
            }
            (_, Some(Type::Integer)) => Type::Integer,
            _ => Type::Float,
        };
        let expr = expr::coerce(typed, ty, column.span, self.zone())?;
        Ok(self.computed(expr))
    }

    /// What a window would hold at present, out of a stream's retained rows.
    fn window_on_history(
        &mut self,
        mut rows: Node,
        written: &ast::Window,
        now: transom_sdk::Timestamp,
    ) -> Bound<Node> {
        let arrival =
            self.names.arrivals.last().copied().ok_or_else(|| not_for_history(written.span))?;
        match &written.kind {
            WindowKind::Unbounded => Ok(rows),
            WindowKind::Range { range, slide: None } => {
                let back =
                    Interval { months: -range.months, days: -range.days, nanos: -range.nanos };
                let start =
                    calendar::add(now, back, self.zone()).map(|start| Expr::Literal(start.into()));
                let is_within = |start: Expr| {
                    Expr::Compare(
                        Comparison::Greater,
                        Expr::Column(arrival[0]).into(),
                        start.into(),
                    )
                };
                Ok(rows.filter(start.map(is_within).into_iter().collect()))
            }
            WindowKind::Rows { partition_by, rows: count, slide: None, range: None } => {
                let key = self.key_columns("a window", partition_by)?;
                self.provide(&mut rows, &key)?;
                let order = arrival
                    .map(|column| SortKey {
                        expr: Expr::Column(column),
                        descending: true,
                        nulls_first: false,
                    })
                    .to_vec();
                let top = Top {
                    key,
                    order,
                    written_keys: 1,
                    offset: 0,
                    limit: Some(*count),
                    is_collapse: false,
                    balances: None,
                    only_grows: false,
                };
                Ok(Op::Top(top).over(rows))
            }
            _ => Err(not_for_history(written.span)),
        }
    }
}

fn not_for_history(span: Span) -> Diagnostic {
    Diagnostic::error(span, "this window needs a continuous query").with_help(
        "a one-time SELECT reads a stream's retained rows, and takes [RANGE …] or [ROWS …]",
    )
}
