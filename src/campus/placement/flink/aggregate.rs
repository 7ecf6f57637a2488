//! `GROUP BY` over a window with a slide.

use transom_sdk::{Type, Value};

use super::rows::{Rows, Shape, Slot};
use super::sql::{BOOLEAN, FLOAT, INTEGER, Kind, Sql};
use super::{Translated, Writer};
use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, Env};
use crate::plan::{Expr, Node, Op};

impl Writer<'_> {
    /// The rows of `input`, or at least those for which `predicate` can hold.
    ///
    /// An aggregate with no key has a row even for an empty window, and Flink's has not. That is no
    /// loss if the row would be filtered out.
    pub(super) fn rows_under(&mut self, predicate: &Expr, input: &Node) -> Translated<Rows> {
        if let Op::Aggregate { aggregates, is_total: true, .. } = &input.op {
            let empty: Vec<Value> = aggregates.iter().map(|(_, it)| it.empty_value()).collect();
            let mut position = |read: &ColumnId| {
                aggregates.iter().position(|(column, _)| column == read).unwrap_or_default()
            };
            let predicate = predicate.map_columns(&mut position);
            if !predicate.holds(&empty, &mut Env::new(self.zone.clone())) {
                return self.aggregate(input);
            }
        }
        self.rows(input)
    }

    pub(super) fn aggregate(&mut self, node: &Node) -> Translated<Rows> {
        let rows = self.rows(&node.inputs[0])?;
        let (
            Op::Aggregate { key, aggregates, .. },
            Shape::Windows { grid, range, is_grouped: false },
        ) = (&node.op, rows.shape)
        else {
            return Err("it groups only the rows of a window with a SLIDE".into());
        };
        let mut rows = self.with_plain(rows, &Vec::from_iter(node.op.reads()));
        let (mut columns, mut groups) = (Vec::new(), vec!["window_start, window_end".to_owned()]);
        for column in key {
            let sql = rows.get(Slot::Column(*column))?.comparable()?;
            groups.push(sql.text.clone());
            columns.push((*column, sql));
        }
        for (column, aggregate) in aggregates {
            columns.push((*column, call(aggregate, &rows)?));
        }
        rows.set_columns(columns);
        rows.shape = Shape::Windows { grid, range, is_grouped: true };
        let query = format!("{}\n  GROUP BY {}", self.select_slots(&rows), groups.join(", "));
        Ok(self.view(&query, rows))
    }
}

fn call(aggregate: &Aggregate<ColumnId>, rows: &Rows) -> Translated<Sql> {
    let (name, (argument, ty)) = (aggregate.name(), aggregate.argument());
    let (function, kind) = match (name, ty) {
        ("count", _) => ("COUNT", INTEGER),
        ("sum", Type::Integer) => ("int_sum", INTEGER),
        ("sum", Type::Float) => ("float_sum", FLOAT),
        ("avg", Type::Integer) => ("int_avg", FLOAT),
        ("avg", Type::Float) => ("float_avg", FLOAT),
        ("min", Type::Integer | Type::Float | Type::Timestamp | Type::Date | Type::Time) => {
            ("MIN", Kind::Value(ty))
        }
        ("max", Type::Integer | Type::Float | Type::Timestamp | Type::Date | Type::Time) => {
            ("MAX", Kind::Value(ty))
        }
        ("min" | "bool_and", Type::Boolean) => ("MIN", BOOLEAN),
        ("max" | "bool_or", Type::Boolean) => ("MAX", BOOLEAN),
        ("sum" | "avg" | "min" | "max", _) => return Err(format!("it has no `{name}` of {ty}")),
        _ => return Err(format!("it has no `{name}`")),
    };
    let mut argument = rows.scalar(argument)?;
    if name != "count" {
        argument = argument.of_kind(Kind::Value(ty))?;
    }
    if let Some(filter) = aggregate.filter() {
        argument.text =
            format!("CASE WHEN {} THEN {} END", rows.truth(filter)?.text, argument.text);
    }
    match (aggregate.is_distinct(), name) {
        (true, "count") => {
            argument.text = format!("DISTINCT {}", argument.clone().comparable()?.text)
        }
        (true, "sum" | "avg") => return Err(format!("it has no `{name}` of DISTINCT values")),
        _ => {}
    }
    Ok(Sql::call(function, &[argument], kind))
}
