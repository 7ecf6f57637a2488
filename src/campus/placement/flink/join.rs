//! Joins of time windows, as Flink's interval joins.
//!
//! Flink's bounds are in milliseconds, so they take in a little too much, and a condition on the
//! nanoseconds does the rest.

use super::rows::{Rows, Shape, Slot};
use super::sql::{BOOLEAN, INTEGER, Sql, TIMESTAMP, alike};
use super::time::interval;
use super::{Translated, Writer};
use crate::expr::ColumnId;
use crate::plan::predicate::join_key;
use crate::plan::{ClockFunction, Expr, Join, JoinKind, Node, Op};

impl Writer<'_> {
    pub(super) fn join(&mut self, join: &Join, left: &Node, right: &Node) -> Translated<Rows> {
        if join.kind != JoinKind::Inner || join.offer.is_some() {
            return Err("it has only inner joins".into());
        }
        let (mut rows, rest) = match (clock(left), clock(right)) {
            (_, Some(clock)) => (self.with_clock(left, clock)?, join.conditions.iter().collect()),
            (Some(clock), _) => (self.with_clock(right, clock)?, join.conditions.iter().collect()),
            _ => self.join_windows(&join.conditions, left, right)?,
        };
        rest.into_iter().try_for_each(|condition| rows.require(condition))?;
        Ok(rows)
    }

    fn with_clock(
        &mut self,
        node: &Node,
        (clock, column): (&ClockFunction, ColumnId),
    ) -> Translated<Rows> {
        let mut rows = self.rows(node)?;
        let end = match (clock, rows.shape) {
            (ClockFunction::WindowStart(slide, length), Shape::Windows { grid, range, .. })
                if (*slide, *length) == (grid, range) =>
            {
                Slot::WindowStart
            }
            (ClockFunction::WindowEnd(slide), Shape::Windows { grid, .. }) if *slide == grid => {
                Slot::WindowEnd
            }
            _ => return Err("it has no clock".into()),
        };
        let nanos = Sql::call("nanos", &[rows.get(end)?], TIMESTAMP);
        rows.slots.insert(Slot::Column(column), nanos);
        Ok(rows)
    }

    /// The pairs that have equal keys and meet in time, and the conditions that are left.
    fn join_windows<'c>(
        &mut self,
        conditions: &'c [Expr],
        left: &Node,
        right: &Node,
    ) -> Translated<(Rows, Vec<&'c Expr>)> {
        let mut sides = [self.rows(left)?, self.rows(right)?];
        let (of_left, of_right) = (left.column_set(), right.column_set());
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for condition in conditions {
            let Some((a, b, false)) = join_key(condition, &of_left, &of_right) else {
                rest.push(condition);
                continue;
            };
            let slot = Slot::JoinKey(keys.len());
            let key = alike([sides[0].scalar(a)?, sides[1].scalar(b)?])?;
            for (side, key) in sides.iter_mut().zip(key) {
                side.slots.insert(slot, key.comparable()?);
            }
            keys.push(slot);
        }
        if sides[1].shape == Shape::Events {
            sides.reverse();
        }
        // How long before a row of the other side each side's row may have come.
        let (left_millis, right_millis) = match sides.each_ref().map(|side| side.shape) {
            [Shape::Events, Shape::Lasting { range_millis }] => (0, range_millis),
            [Shape::Lasting { range_millis: left }, Shape::Lasting { range_millis: right }] => {
                (left, right)
            }
            _ => return Err("it joins only a stream or a [RANGE …] with a [RANGE …]".into()),
        };
        if keys.is_empty() {
            return Err("its joins need an equality between the two sides".into());
        }
        let [left, right] = sides;
        let sides = [self.aliased(left, "l")?, self.aliased(right, "r")?];
        let mut rows = pairs(sides, &keys, [left_millis, right_millis])?;
        rows.lag_millis = left_millis.max(right_millis);
        Ok((rows, rest))
    }

    fn aliased(&mut self, mut rows: Rows, alias: &str) -> Translated<Rows> {
        rows.get(Slot::EventTime)?;
        rows.slots.remove(&Slot::Place);
        let mut rows = self.named(rows);
        rows.from += &format!(" AS {alias}");
        rows.slots.values_mut().for_each(|sql| sql.text = format!("{alias}.{}", sql.text));
        Ok(rows)
    }
}

fn clock(node: &Node) -> Option<(&ClockFunction, ColumnId)> {
    if let Op::Clock(clock, column) = &node.op { Some((clock, *column)) } else { None }
}

fn pairs([left, right]: [Rows; 2], keys: &[Slot], [ahead, back]: [i64; 2]) -> Translated<Rows> {
    let condition = |text: String| Sql::new(text, BOOLEAN);
    let mut conditions = Vec::new();
    for key in keys {
        conditions.push(condition(format!("{} = {}", left.get(*key)?.text, right.get(*key)?.text)));
    }
    conditions.push(condition(format!(
        "r.event_time BETWEEN l.event_time - {} AND l.event_time + {}",
        interval(back),
        interval(ahead),
    )));
    let is_left_later = "l.at_nanos > r.at_nanos OR l.at_nanos = r.at_nanos AND l.step >= r.step";
    // A row leaves in step 1 of its last nanosecond, so an arrival in step 0 still meets it.
    let comes_in_time = |row: &str, other: &str| {
        Sql::holds(&format!("{row}.at_nanos + {row}.step <= {other}.leaves_nanos"))
    };
    conditions.push(comes_in_time("l", "r"));
    let timing = if left.shape == Shape::Events {
        conditions.push(Sql::holds(is_left_later));
        vec![(Slot::At, left.get(Slot::At)?), (Slot::Step, left.get(Slot::Step)?)]
    } else {
        conditions.push(comes_in_time("r", "l"));
        let step = format!("CASE WHEN ({is_left_later}) THEN l.step ELSE r.step END");
        vec![
            (Slot::At, Sql::new("GREATEST(l.at_nanos, r.at_nanos)", TIMESTAMP)),
            (Slot::Step, Sql::new(step, INTEGER)),
            (Slot::Leaves, Sql::new("LEAST(l.leaves_nanos, r.leaves_nanos)", TIMESTAMP)),
        ]
    };
    let columns = left.slots.into_iter().chain(right.slots);
    let slots = columns.filter(|(slot, _)| matches!(slot, Slot::Column(_))).chain(timing);
    let from = format!("{}, {}", left.from, right.from);
    Ok(Rows { conditions, ..Rows::new(from, slots.collect(), left.shape) })
}
