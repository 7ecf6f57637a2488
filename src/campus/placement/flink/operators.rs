//! Walks the plan. An operator that is not listed here stays off Flink.

use std::collections::BTreeMap;

use super::rows::{Rows, Shape, Slot, identifier};
use super::sql::{INTEGER, Kind, Sql, TIMESTAMP, alike};
use super::time::{self, NANOS_PER_MILLI};
use super::{Translated, Writer, sort_key, table_name};
use crate::expr::calendar::Grid;
use crate::expr::{ColumnId, SortKey};
use crate::plan::{Expr, Node, Op, Reading, RelationKind, Window};
use crate::sql::ast::StreamKind;

impl Writer<'_> {
    pub(super) fn rows(&mut self, node: &Node) -> Translated<Rows> {
        match (&node.op, node.inputs.as_slice()) {
            (Op::Scan { relation, columns, reading: Reading::Stream }, []) => {
                self.scan(relation, columns)
            }
            (Op::Shared { index, columns, .. }, []) => self.read_shared(*index, columns),
            (Op::Filter(predicate), [input]) => {
                let rows = self.rows_under(predicate, input)?;
                let mut rows = self.with_plain(rows, &predicate.columns());
                rows.require(predicate)?;
                Ok(rows)
            }
            (Op::Project(columns), [input]) => self.project(columns, input),
            (Op::Combine(None, columns), [left, right]) => self.union(columns, left, right),
            (Op::Window(window), [input]) => self.window(window, input),
            (Op::Aggregate { is_total: false, .. }, [_]) => self.aggregate(node),
            (Op::Join(join), [left, right]) => self.join(join, left, right),
            (Op::Sort(order), [input]) => self.sort(order, input),
            (Op::Emit(kind), [input, triggers @ ..]) => self.emit(*kind, input, triggers),
            (op, _) => Err(lack(op).into()),
        }
    }

    fn scan(&self, relation: &str, columns: &[ColumnId]) -> Translated<Rows> {
        let bridge = self.inputs.iter().find(|bridge| bridge.schema.name.as_str() == relation);
        let bridge = bridge.ok_or_else(|| format!("it cannot read `{relation}`"))?;
        let leading = [
            (Slot::At, TIMESTAMP),
            (Slot::Step, INTEGER),
            (Slot::Place, Kind::Order),
            (Slot::EventTime, Kind::Time),
        ];
        let slots = leading.map(|(slot, kind)| (slot, self.slot(slot, kind)));
        let mut rows = Rows::new(table_name(bridge), slots.into(), Shape::Events);
        let declared = bridge.schema.columns.iter().enumerate();
        let declared =
            declared.map(|(i, it)| Sql::new(identifier(&it.name, i), Kind::Value(it.ty)));
        rows.set_columns(columns.iter().copied().zip(declared));
        Ok(rows)
    }

    fn read_shared(&mut self, index: usize, columns: &[(ColumnId, ColumnId)]) -> Translated<Rows> {
        if !self.shared.contains_key(&index) {
            let rows = self.rows(&self.plan.shared[index])?;
            let rows = self.named(rows);
            self.shared.insert(index, rows);
        }
        let mut rows = self.shared[&index].clone();
        let read = columns.iter().map(|(here, there)| Ok((*here, rows.get(Slot::Column(*there))?)));
        rows.set_columns(read.collect::<Translated<Vec<_>>>()?);
        Ok(rows)
    }

    fn project(&mut self, columns: &[(ColumnId, Expr)], input: &Node) -> Translated<Rows> {
        let computed = columns.iter().filter(|(_, expr)| !matches!(expr, Expr::Column(_)));
        let operands: Vec<_> = computed.flat_map(|(_, expr)| expr.columns()).collect();
        let rows = self.rows(input)?;
        let mut rows = self.with_plain(rows, &operands);
        let written = columns.iter().map(|(column, expr)| Ok((*column, rows.scalar(expr)?)));
        rows.set_columns(written.collect::<Translated<Vec<_>>>()?);
        Ok(rows)
    }

    fn union(&mut self, columns: &[ColumnId], left: &Node, right: &Node) -> Translated<Rows> {
        if [left, right].iter().any(|side| side.relation_kind() != RelationKind::Stream) {
            return Err("it has UNION ALL only for streams".into());
        }
        let mut sides = [self.rows(left)?, self.rows(right)?];
        if sides[0].lag_millis != sides[1].lag_millis {
            return Err("it would hold a union's results back by the range of its join".into());
        }
        let is_netted = sides.iter().any(|side| side.slots.contains_key(&Slot::Weight));
        for (number, side) in (0..).zip(&mut sides) {
            side.slots
                .insert(Slot::Place, sort_key([Sql::integer(number), side.get(Slot::Place)?])?);
            if is_netted {
                side.slots.insert(Slot::Weight, side.weight());
            }
        }
        let mut slots = [BTreeMap::new(), BTreeMap::new()];
        let leading = [Slot::At, Slot::Step, Slot::Place, Slot::EventTime, Slot::Weight];
        for slot in leading.into_iter().chain(columns.iter().copied().map(Slot::Column)) {
            if let [Ok(left), Ok(right)] = sides.each_ref().map(|side| side.get(slot)) {
                for (slots, sql) in slots.iter_mut().zip(alike([left, right])?) {
                    slots.insert(slot, sql);
                }
            }
        }
        sides.iter_mut().zip(slots).for_each(|(side, slots)| side.slots = slots);
        let query = sides.each_ref().map(|side| self.select_slots(side)).join("\n  UNION ALL\n");
        let [left, _] = sides;
        Ok(self.view(&query, left))
    }

    fn window(&mut self, window: &Window, input: &Node) -> Translated<Rows> {
        let mut rows = self.rows(input)?;
        match *window {
            Window::Now => _ = rows.get(Slot::EventTime)?,
            Window::Range(range) => {
                let range_millis = time::millis(range, self.zone)?;
                let at = rows.get(Slot::EventTime).and(rows.get(Slot::At))?;
                let leaves = format!("({} + {})", at.text, range_millis * NANOS_PER_MILLI);
                rows.slots.insert(Slot::Leaves, Sql::new(leaves, TIMESTAMP));
                rows.slots.remove(&Slot::Place);
                rows.shape = Shape::Lasting { range_millis };
            }
            Window::Sliding { range, slide, grid } => {
                rows.get(Slot::EventTime)?;
                rows.slots.retain(|slot, _| matches!(slot, Slot::EventTime | Slot::Column(_)));
                rows = self.named(rows);
                rows.from = time::windows(&rows.from, [range, slide], grid, self.zone)?;
                rows.slots.remove(&Slot::EventTime);
                let ends = [Slot::WindowStart, Slot::WindowEnd];
                rows.slots.extend(ends.map(|slot| (slot, self.slot(slot, Kind::Time))));
                rows.shape = Shape::Windows { grid, range, is_grouped: false };
            }
            _ => return Err("it has only windows of time: [RANGE …] and [NOW]".into()),
        }
        Ok(rows)
    }

    fn sort(&mut self, order: &[SortKey<ColumnId>], input: &Node) -> Translated<Rows> {
        let column = |key: &SortKey<ColumnId>| match *key {
            SortKey { expr: Expr::Column(it), descending: false, nulls_first: false } => Some(it),
            _ => None,
        };
        let keys: Option<Vec<_>> = order.iter().map(column).collect();
        let keys = keys
            .filter(|_| input.relation_kind() == RelationKind::Stream)
            .ok_or("it has no ORDER BY")?;
        let rows = self.rows(input)?;
        let mut rows = self.with_plain(rows, &keys);
        let ties = rows.slots.remove(&Slot::Place);
        if ties.is_none() {
            // Rows that tie must not be told apart later.
            rows.slots.retain(|slot, _| !matches!(slot, Slot::Column(it) if !keys.contains(it)));
        }
        order_by(rows, &keys, ties)
    }

    fn emit(&mut self, kind: StreamKind, input: &Node, triggers: &[Node]) -> Translated<Rows> {
        let rows = self.rows(input)?;
        let mut rows = match (kind, rows.shape, triggers) {
            (StreamKind::Istream | StreamKind::Rstream, Shape::Events, []) => rows,
            (StreamKind::Rstream, Shape::Windows { grid, .. }, [trigger])
                if self.ticks_by(trigger, grid) =>
            {
                at_window_end(rows)?
            }
            (StreamKind::Istream | StreamKind::Dstream, Shape::Lasting { .. }, []) => {
                changes(self.named(rows), kind)?
            }
            (_, Shape::Windows { .. }, _) => {
                return Err("it gives a window with a SLIDE only by RSTREAM of that alone".into());
            }
            _ => return Err(format!("it has no {} of such a table", kind.keyword())),
        };
        rows.shape = Shape::Events;
        let columns = input.columns();
        order_by(self.with_plain(rows, &columns), &columns, None)
    }

    /// Whether `trigger` has rows at the boundaries of `grid`, and at no other time.
    fn ticks_by(&self, trigger: &Node, grid: Grid) -> bool {
        match &trigger.op {
            Op::Ticks(ticks, _) => *ticks == grid,
            Op::Shared { index, .. } => self.ticks_by(&self.plan.shared[*index], grid),
            Op::Project(_) | Op::Combine(None, _) => {
                trigger.inputs.iter().all(|input| self.ticks_by(input, grid))
            }
            _ => false,
        }
    }
}

fn order_by(mut rows: Rows, columns: &[ColumnId], ties: Option<Sql>) -> Translated<Rows> {
    let keys = columns.iter().map(|column| rows.get(Slot::Column(*column)));
    let place = sort_key(keys.chain(ties.map(Ok)).collect::<Translated<Vec<_>>>()?)?;
    rows.slots.insert(Slot::Place, place);
    Ok(rows)
}

fn at_window_end(mut rows: Rows) -> Translated<Rows> {
    let end = Sql::call("nanos", &[rows.get(Slot::WindowEnd)?], TIMESTAMP);
    rows.slots.retain(|slot, _| matches!(slot, Slot::Column(_)));
    rows.slots.extend([(Slot::At, end), (Slot::Step, Sql::integer(1))]);
    Ok(rows)
}

/// Each row as it enters and as it leaves, with opposite signs. The sink keeps what is positive.
fn changes(mut rows: Rows, kind: StreamKind) -> Translated<Rows> {
    let life = [rows.get(Slot::At)?, rows.get(Slot::Step)?, rows.get(Slot::Leaves)?];
    rows.from += &format!(", LATERAL TABLE({})", Sql::call("changes", &life, Kind::Null).text);
    let weight = if kind == StreamKind::Dstream { "(-change)" } else { "change" };
    rows.slots.retain(|slot, _| matches!(slot, Slot::Column(_)));
    rows.slots.extend([
        (Slot::At, Sql::new("change_nanos", TIMESTAMP)),
        (Slot::Step, Sql::new("change_step", INTEGER)),
        (Slot::Weight, Sql::new(weight, INTEGER)),
    ]);
    Ok(rows)
}

fn lack(op: &Op) -> &'static str {
    match op {
        Op::Scan { .. } | Op::Values { .. } => "it reads only streams",
        Op::Clock(..) | Op::Ticks(..) | Op::Timed { .. } => "it has no clock",
        Op::Aggregate { .. } => "it gives no row for an empty window: add HAVING count(*) > 0",
        Op::Unnest { .. } => "it has no UNNEST",
        Op::Top(_) => "it has no LIMIT or COLLAPSE",
        Op::Combine(..) => "it has no EXCEPT or INTERSECT",
        Op::Over { .. } | Op::Frame { .. } => "it has no OVER",
        Op::Match { .. } => "it has no MATCH_RECOGNIZE",
        Op::Held { .. } => "it has no HELD FOR",
        Op::Throttle { .. } | Op::Gate(_) => "it has no THROTTLE",
        Op::Invoke(_) | Op::Bind { .. } | Op::Strike(_) | Op::Pad(_) => "it cannot call services",
        _ => "it has no such operator",
    }
}
