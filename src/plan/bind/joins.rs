//! The joins that are made of other operators: semi, anti, `ASOF`, and those on an interval of time.

use std::time::Duration;

use transom_sdk::{Interval, Value};

use super::Binder;
use super::names;
use crate::expr::{self, ColumnId, Comparison, Scope, SortKey, Typed};
use crate::plan::draft::Bound;
use crate::plan::lower::{Input, Joined, Planned};
use crate::plan::predicate::{join_key, reads_only};
use crate::plan::{Columns, Expr, JoinKind, Node, Op, StreamKind, Window};
use crate::sql::ast::{self, JoinConstraint};
use crate::sql::{Diagnostic, Span};

impl Binder<'_, '_> {
    /// A semi or an anti join, as `[NOT] EXISTS`. The right side's names are seen only by `ON`.
    pub fn semi_join(&mut self, join: &ast::Join) -> Bound<Input> {
        let first = self.names.columns.len();
        let left = self.input(&join.left)?;
        self.names.nearest = first;
        let exists = self.has_partner(join, first);
        self.names.nearest = 0;
        let condition = match join.kind {
            ast::JoinKind::Anti => Expr::Not(exists?.into()),
            _ => exists?,
        };
        let (kind, right, conditions) = (JoinKind::Inner, Input::Nothing, vec![condition]);
        Ok(Input::Join(
            Joined { kind, left, right, conditions, nearest: Vec::new(), span: join.span }.into(),
        ))
    }

    fn has_partner(&mut self, join: &ast::Join, first: usize) -> Bound<Expr> {
        let span = join.right.span();
        let (filter, using) = match &join.constraint {
            JoinConstraint::On(condition) => (Some(condition.clone()), &[][..]),
            JoinConstraint::Using(names) => (None, &names[..]),
            JoinConstraint::Natural | JoinConstraint::Cross => (None, &[][..]),
        };
        let all = filter.is_none().then_some(ast::SelectItem::Wildcard { table: None, span });
        let query = ast::Query::select(Vec::from_iter(all), vec![join.right.clone()], filter, span);
        let Planned { node, outputs, .. } = self.inner_query(&query, None)?;
        let mut conditions = Vec::new();
        for name in using {
            let lacks = |side| {
                Diagnostic::error(
                    name.span,
                    format!("the {side} side of this join has no column `{}`", name.text),
                )
            };
            let left = names::find(&self.names.columns[first..], None, name)?;
            let left = left.ok_or_else(|| lacks("left"))?.value.clone();
            let right =
                outputs.iter().find(|it| name.is(&it.name)).ok_or_else(|| lacks("right"))?;
            let right = Typed { expr: Expr::Column(right.column), ty: right.ty };
            self.mention(&left, name.span);
            conditions.push(expr::compare(Comparison::Eq, left, right, name.span, self.zone())?);
        }
        self.subquery(node.filter(conditions), None, span)
    }

    /// Makes an `ASOF` join of `joined`, whose right side has the columns `of_right`.
    pub fn asof_join(
        &mut self,
        mut joined: Joined,
        of_right: &Columns,
        is_using: bool,
    ) -> Bound<Input> {
        if let (true, Some(Expr::Compare(how, ..))) = (is_using, joined.conditions.last_mut()) {
            *how = Comparison::GreaterOrEq;
        }
        let inequalities = joined.conditions.iter().enumerate();
        let inequalities =
            inequalities.filter_map(|(place, it)| Some((place, across(it, of_right)?)));
        let Ok([(place, Inequality { left, right, looks_back, is_strict })]) =
            <[_; 1]>::try_from(Vec::from_iter(inequalities))
        else {
            let message =
                "an ASOF join needs exactly one `<`, `<=`, `>` or `>=` between its two sides";
            return Err(Diagnostic::error(joined.span, message).with_help(
                "say which row is nearest, as in `ON a.room = b.room AND a.at >= b.at`",
            ));
        };
        if let Input::Stream(..) = joined.right
            && let [Expr::Column(left), Expr::Column(right)] = [&left, &right]
            && [left, right].iter().all(|it| self.times.get(it) == Some(&Duration::ZERO))
            && stream_with(&mut joined.left, &[*left]).is_some()
        {
            if !looks_back {
                return Err(Diagnostic::error(
                    joined.span,
                    "an ASOF join of streams cannot look ahead",
                )
                .with_help(
                    "turn the comparison round, or find what follows with MATCH_RECOGNIZE",
                ));
            }
            if !is_strict && self.join_latest(&mut joined, place)? {
                [*left, *right].into_iter().for_each(|it| self.go_by_time(it, joined.span));
                return Ok(joined.left);
            }
        }
        if let Input::Stream(stream, span) = joined.right {
            self.streams.missing.pop();
            self.streams.lasting.extend(self.names.instants().pop());
            joined.right = Input::Rows(stream.into_table(span));
        }
        // Of rows that are equally near, a stream's latest is taken.
        let arrivals = self.names.arrivals.iter().filter(|[at, _]| of_right.contains(at));
        let ties = arrivals.map(|[_, arrival]| (Expr::Column(*arrival), true));
        let key = |(expr, descending)| SortKey { expr, descending, nulls_first: false };
        joined.nearest = [(right, looks_back)].into_iter().chain(ties).map(key).collect();
        Ok(Input::Join(joined.into()))
    }

    /// Has the left stream meet each key's latest row of the right one, if the conditions ask no more
    /// than that. The one at `inequality` then always holds.
    fn join_latest(&mut self, joined: &mut Joined, inequality: usize) -> Bound<bool> {
        let Input::Stream(right, _) = &joined.right else { return Ok(false) };
        let (mut conditions, of_right) = (joined.conditions.clone(), right.column_set());
        let reads = conditions.iter().flat_map(Expr::columns).filter(|it| !of_right.contains(it));
        let Some(left) = stream_with(&mut joined.left, &Vec::from_iter(reads)) else {
            return Ok(false);
        };
        conditions.remove(inequality);
        let of_left = left.column_set();
        let own = conditions.extract_if(.., |it| reads_only(it, &of_right)).collect();
        let mut key = Vec::new();
        for condition in conditions.iter().filter(|it| !reads_only(it, &of_left)) {
            let Some((_, part, _)) = join_key(condition, &of_left, &of_right) else {
                return Ok(false);
            };
            key.push(self.providers.computed(&mut self.planner.draft, part.clone()));
        }
        let mut latest = right.clone().filter(own);
        self.providers.compute(&mut self.planner.draft, &mut latest, &key)?;
        latest.push(Op::Window(Window::Rows { key, rows: 1, slide: 1, idle: None }));
        *left = left.take().join(joined.kind, latest, conditions);
        self.streams.missing.pop();
        self.times.retain(|time, _| !of_right.contains(time));
        Ok(true)
    }

    /// Makes one stream of each two whose times the conditions of inner joins keep close together.
    pub fn join_on_intervals(&mut self, inputs: &mut [Input], conditions: &mut Vec<Expr>) {
        // A subquery of an expression is read as a table, in which the old pairs still count.
        while self.planner.enclosing.is_empty() && self.streams.missing.len() > 1 {
            let (mut streams, mut lists) = (Vec::new(), vec![&mut *conditions]);
            inputs.iter_mut().for_each(|input| gather(input, &mut streams, &mut lists));
            let limits: Vec<_> =
                lists.iter().flat_map(|it| it.iter()).flat_map(|it| self.limits(it)).collect();
            let columns: Vec<_> = streams.iter().map(|it| stream_columns(it)).collect();
            let wait = |a: usize, b: usize| self.longest_wait(&limits, [&columns[a], &columns[b]]);
            let mut pairs = (0..streams.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            let Some((a, b, waits)) =
                pairs.find_map(|(a, b)| Some((a, b, [wait(a, b)?, wait(b, a)?])))
            else {
                return;
            };
            let both = &columns[a] | &columns[b];
            let on = lists.into_iter().flat_map(|it| it.extract_if(.., |it| reads_only(it, &both)));
            let on = on.collect();
            if let Input::Stream(right, span) = std::mem::replace(streams[b], Input::Nothing)
                && let Input::Stream(left, _) = &mut *streams[a]
            {
                *left = self.pairs([left.take(), right], waits, on, span);
            }
        }
    }

    /// The stream of the pairs, each at the time of its later row.
    fn pairs(&mut self, sides: [Node; 2], waits: [Wait; 2], on: Vec<Expr>, span: Span) -> Node {
        let place = self.streams.missing.iter().position(|other| other.start == span.start);
        self.streams.missing.remove(place.unwrap_or_default());
        let [left, right] = sides;
        let [left, right] = [(left, waits[0]), (right, waits[1])].map(|(stream, wait)| {
            wait.limit.times.into_iter().for_each(|time| self.go_by_time(time, span));
            for time in stream.columns() {
                self.times.entry(time).and_modify(|age| *age = age.saturating_add(wait.length));
            }
            // A row is in a window up to, but not at, the end of its range.
            let range = wait.length.saturating_add(Duration::from_nanos(1));
            Op::Window(Window::Range(range.into())).over(stream)
        });
        let joined = left.join(JoinKind::Inner, right, on);
        // The rows' numbers keep equal pairs apart, and put those of an instant in order.
        let (mut columns, numbers) =
            (joined.columns(), self.names.arrivals.iter().map(|[_, it]| *it));
        let numbers = Columns::from_iter(numbers);
        columns.sort_by_key(|column| !numbers.contains(column));
        Op::Emit(StreamKind::Istream).over(joined.keep(columns))
    }

    /// How long after a row of the first stream a partner can come in the second.
    fn longest_wait(&self, limits: &[Limit], [own, other]: [&Columns; 2]) -> Option<Wait> {
        let apply =
            limits.iter().filter(|it| other.contains(&it.times[0]) && own.contains(&it.times[1]));
        let wait = |limit: &Limit| {
            let nanos =
                limit.nanos + i128::try_from(self.times.get(&limit.times[0])?.as_nanos()).ok()?;
            Some(Wait {
                length: Duration::from_nanos(nanos.max(0).try_into().ok()?),
                limit: *limit,
            })
        };
        apply.filter_map(wait).min_by_key(|wait| wait.length)
    }

    /// What `condition` says of the difference between two streams' times.
    fn limits(&self, condition: &Expr) -> Vec<Limit> {
        use Comparison::{Eq, Greater, GreaterOrEq, Less, LessOrEq};
        let Expr::Compare(how, a, b) = &condition.clone().fold(self.zone()) else {
            return Vec::new();
        };
        let orders: &[_] = match how {
            Less | LessOrEq => &[(a, b)],
            Greater | GreaterOrEq => &[(b, a)],
            Eq => &[(a, b), (b, a)],
            _ => &[],
        };
        let limit = |&(less, more): &(&_, &_)| {
            let mut sum = Sum::default();
            sum.add(less, true).and_then(|()| sum.add(more, false))?;
            let ([later], [earlier]) = (&sum.added[..], &sum.subtracted[..]) else { return None };
            let are_times = [later, earlier].iter().all(|it| self.times.contains_key(it));
            are_times.then_some(Limit { times: [*later, *earlier], nanos: -sum.least })
        };
        orders.iter().map(|(less, more)| (&***less, &***more)).filter_map(|it| limit(&it)).collect()
    }
}

/// The comparison of an `ASOF` join.
struct Inequality {
    left: Expr,
    right: Expr,
    /// Whether the right value is the lesser.
    looks_back: bool,
    is_strict: bool,
}

fn across(condition: &Expr, of_right: &Columns) -> Option<Inequality> {
    use Comparison::{Greater, GreaterOrEq, Less, LessOrEq};
    let Expr::Compare(how @ (Less | LessOrEq | Greater | GreaterOrEq), a, b) = condition else {
        return None;
    };
    let is_of = |expr: &Expr, is_right: bool| {
        let columns = expr.columns();
        !columns.is_empty() && columns.iter().all(|it| of_right.contains(it) == is_right)
    };
    let (is_greater, is_strict) =
        (matches!(how, Greater | GreaterOrEq), matches!(how, Less | Greater));
    let (left, right, looks_back) = [(a, b, is_greater), (b, a, !is_greater)]
        .into_iter()
        .find(|(left, right, _)| is_of(left, false) && is_of(right, true))?;
    Some(Inequality { left: (**left).clone(), right: (**right).clone(), looks_back, is_strict })
}

/// The streams with no window whose rows no outer join pads, and the conditions of the inner joins.
fn gather<'a>(
    input: &'a mut Input,
    streams: &mut Vec<&'a mut Input>,
    lists: &mut Vec<&'a mut Vec<Expr>>,
) {
    match input {
        Input::Stream(..) => streams.push(input),
        Input::Join(join) if join.kind != JoinKind::Full => {
            gather(&mut join.left, streams, lists);
            if join.kind == JoinKind::Inner && join.nearest.is_empty() {
                gather(&mut join.right, streams, lists);
                lists.push(&mut join.conditions);
            }
        }
        _ => {}
    }
}

fn stream_columns(input: &Input) -> Columns {
    if let Input::Stream(node, _) = input { node.column_set() } else { Columns::new() }
}

/// The one of those streams that has all these columns.
fn stream_with<'a>(input: &'a mut Input, columns: &[ColumnId]) -> Option<&'a mut Node> {
    let mut streams = Vec::new();
    gather(input, &mut streams, &mut Vec::new());
    streams.into_iter().find_map(|stream| match stream {
        Input::Stream(node, _) => {
            node.column_set().is_superset(&columns.iter().copied().collect()).then_some(node)
        }
        _ => None,
    })
}

/// The first of two times is at most this much after the second.
#[derive(Clone, Copy)]
struct Limit {
    times: [ColumnId; 2],
    nanos: i128,
}

/// How long a stream's rows must be kept, and what says so.
#[derive(Clone, Copy)]
struct Wait {
    length: Duration,
    limit: Limit,
}

/// A sum of columns and constant intervals.
#[derive(Default)]
struct Sum {
    added: Vec<ColumnId>,
    subtracted: Vec<ColumnId>,
    /// The least that the intervals can come to, in nanoseconds.
    least: i128,
}

impl Sum {
    /// Nothing, if `expr` is no such sum.
    fn add(&mut self, expr: &Expr, is_positive: bool) -> Option<()> {
        const HOUR: i128 = 3_600_000_000_000;
        match expr {
            Expr::Column(column) if is_positive => self.added.push(*column),
            Expr::Column(column) => self.subtracted.push(*column),
            Expr::Literal(Value::Interval(Interval { months, days, nanos })) => {
                let (months, days) = (i128::from(*months), i128::from(*days));
                let usual = (months * 30 + days) * 24 * HOUR + i128::from(*nanos);
                // Months differ in length, and so do days across daylight saving.
                let doubt =
                    months.abs() * 72 * HOUR + i128::from(months != 0 || days != 0) * 2 * HOUR;
                self.least += if is_positive { usual } else { -usual } - doubt;
            }
            Expr::Call(function, operands) => match (function.name(), &operands[..]) {
                (sign @ ("+" | "-"), [a, b]) => {
                    self.add(a, is_positive)?;
                    self.add(b, is_positive == (sign == "+"))?;
                }
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }
}
