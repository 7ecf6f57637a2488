//! `integral(x)`, laid out with the operators that there are.
//!
//! Its accumulator gives the area between a window's first reading and its last. The last holds
//! until the window's end. Up to the first holds the reading from before the window, which a second
//! aggregation keeps, over the rows that have left.

use transom_sdk::{Interval, Type, Value, Zone};

use super::providers::Provider;
use super::{Builder, Grouping};
use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, Comparison, Typed, built_in};
use crate::plan::draft::{Bound, Mode};
use crate::plan::predicate::{copies, pairwise_same};
use crate::plan::{ClockFunction, Columns, Expr, JoinKind, Node, Op, StreamKind, Window};
use crate::sql::{Diagnostic, Span};

type Aggregates = Vec<(ColumnId, Aggregate<ColumnId>)>;

/// The rows on either side of a window's start.
struct Split {
    within: Node,
    before: Node,
    /// The window's start and end.
    ends: [Expr; 2],
    /// The clocks that give those.
    clocks: Vec<Node>,
    range: Interval,
}

/// The node beneath the filters and projections that end in `node`, or else the lowest of those.
fn source_of(node: &mut Node, stop_above: bool) -> &mut Node {
    let is_link = |node: &Node| matches!(node.op, Op::Filter(_) | Op::Project(_));
    match is_link(node) && (!stop_above || is_link(&node.inputs[0])) {
        true => source_of(&mut node.inputs[0], stop_above),
        false => node,
    }
}

impl Builder<'_> {
    pub(super) fn group_with_integrals(
        &mut self,
        node: &mut Node,
        mut grouping: Grouping,
    ) -> Bound<()> {
        if grouping.collapse.is_some() || grouping.gap_fill.is_some() {
            let message = "`integral` goes with neither COLLAPSE nor the filling of gaps";
            return Err(Diagnostic::error(self.providers.span, message)
                .with_help("work it out in a subquery"));
        }
        let is_total = grouping.key.is_empty();
        // A window's ends are the same for all its rows, and a reading outlasts them.
        grouping.key.retain(|column| {
            use ClockFunction::{WindowEnd, WindowStart};
            !matches!(
                self.providers.get(column),
                Some(Provider::Clock(WindowStart(..) | WindowEnd(_)))
            )
        });
        self.provide(node, &grouping.reads())?;
        self.note_groups(&Vec::from_iter(grouping.aggregates.iter().map(|(column, _)| *column)));
        *node = self.integrate(node.take(), (&grouping.key, is_total), grouping.aggregates)?;
        self.providers.instants.clear();
        Ok(())
    }

    /// The groups of `rows`, with `aggregates` of which some are integrals.
    fn integrate(
        &mut self,
        rows: Node,
        (key, is_total): (&[ColumnId], bool),
        aggregates: Aggregates,
    ) -> Bound<Node> {
        let integrals = aggregates.iter().filter(|(_, aggregate)| aggregate.is_integral());
        let span = integrals.clone().next().map(|(it, _)| self.providers.place_of(self.draft, *it));
        let span = span.unwrap_or(self.providers.span);
        let reads = integrals.flat_map(|(_, it)| it.exprs()).flat_map(Expr::columns);
        let Split { within, before, ends, clocks, range } =
            self.split(rows, reads.chain(key.iter().copied()).collect(), span)?;

        let (mut of_window, mut of_past, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for (column, aggregate) in aggregates {
            if !aggregate.is_integral() {
                let own = self.draft.column_like(column);
                let empty = Expr::Literal(aggregate.empty_value());
                results.push((column, Expr::Coalesce(vec![Expr::Column(own), empty])));
                of_window.push((own, aggregate));
                continue;
            }
            let parts = aggregate.parts_of_integral(range, self.draft.is_once());
            let mut earlier = parts[3].clone();
            // STOP takes the rows of a schedule back.
            if self.draft.schedule().is_none() {
                earlier.never_retract();
            }
            let [area, first_at, last_at, last, before] =
                ["area", "first_at", "last_at", "last", "before"].map(|it| self.draft.column(it));
            of_window.extend([area, first_at, last_at, last].into_iter().zip(parts));
            of_past.push((before, earlier));
            results.push((column, whole_area([before, first_at, area, last_at, last], &ends)?));
        }

        let mut group = |rows: Node, aggregates| {
            let own = self.draft.columns_like(key);
            let rows = rows.extend(copies(&own, key));
            (Op::Aggregate { key: own.clone(), aggregates, is_total }.over(rows), own)
        };
        let ((within, a), (before, b)) = (group(within, of_window), group(before, of_past));
        let groups = within.join(JoinKind::Full, before, pairwise_same(&a, &b));
        let groups =
            clocks.into_iter().fold(groups, |all, it| all.join(JoinKind::Inner, it, vec![]));
        let either = |(a, b)| Expr::Coalesce(vec![Expr::Column(a), Expr::Column(b)]);
        let key = key.iter().copied().zip(a.into_iter().zip(b).map(either));
        Ok(Op::Project(key.chain(results).collect()).over(groups))
    }

    /// Of the rows from before the window, only the columns that are `read` are kept.
    fn split(&mut self, mut rows: Node, read: Columns, span: Span) -> Bound<Split> {
        match (&source_of(&mut rows, false).op, &self.draft.mode, self.streams.recent) {
            (&Op::Window(Window::Sliding { range, slide, grid }), ..) if range >= slide => {
                self.draft.share(&mut rows);
                let left = Op::Emit(StreamKind::Dstream).over(rows.clone().keep(read));
                let ends = ["window_start()", "window_end()"].map(|it| self.draft.column(it));
                let clocks =
                    [ClockFunction::WindowStart(grid, range), ClockFunction::WindowEnd(grid)];
                let clocks =
                    clocks.into_iter().zip(ends).map(|(it, end)| Op::Clock(it, end).leaf());
                Ok(Split {
                    within: rows,
                    before: Op::Window(Window::Unbounded(None)).over(left),
                    ends: ends.map(Expr::Column),
                    clocks: clocks.collect(),
                    range,
                })
            }
            (Op::Scan { .. }, &Mode::Once { now }, Some((start, range))) => {
                let mut before = rows.clone();
                // The lowest filter is the window.
                if let Op::Filter(Expr::Compare(how, ..)) = &mut source_of(&mut before, true).op {
                    *how = Comparison::LessOrEq;
                }
                let ends = [start, now].map(|end| Expr::Literal(end.into()));
                Ok(Split { within: rows, before, ends, clocks: Vec::new(), range })
            }
            _ => {
                let window = match self.draft.is_once() {
                    true => "[RANGE 1 DAY]",
                    false => "[RANGE 1 HOUR SLIDE 1 HOUR], whose SLIDE is no longer than its RANGE",
                };
                let message =
                    "`integral` reads one stream, through a window that has a start and an end";
                Err(Diagnostic::error(span, message).with_help(format!(
                    "give it a window such as {window}; join or look up other rows in a subquery \
                     under the window, or in a query that reads this one"
                )))
            }
        }
    }
}

/// The area from the window's start to its end.
fn whole_area(parts: [ColumnId; 5], ends: &[Expr; 2]) -> Bound<Expr> {
    let call = |name, a, b| built_in(name, [a, b], Span::default(), &Zone::UTC);
    let [before, first_at, area, last_at, last] = parts.map(Expr::Column);
    let (time, number) = (|it| Typed::new(it, Type::Timestamp), |it| Typed::new(it, Type::Float));
    let [start, end] = ends.clone().map(time);
    // After a step of the clock, a row's time can be outside its window.
    let clamp = |at| call("greatest", call("least", time(at), end.clone())?, start.clone());
    let held = |value: &Expr, from, until| {
        let epoch = Typed::new(Expr::Literal(Value::from("epoch")), Type::Text);
        call("*", number(value.clone()), call("date_part", epoch, call("-", until, from)?)?)
    };
    // `least` passes over NULL, so with no first reading this reaches to the end.
    let head = held(&before, start.clone(), clamp(first_at)?)?;
    let rest = call("+", number(area), held(&last, clamp(last_at)?, end.clone())?)?;
    let whole = call("+", head.clone(), rest.clone())?.expr;
    let arms =
        [(last, head), (before, rest)].map(|(it, part)| (Expr::IsNull(it.into()), part.expr));
    Ok(Expr::Case(arms.into(), whole.into()))
}
