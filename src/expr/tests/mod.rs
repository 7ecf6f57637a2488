//! Expressions are tested as users write them: through the parser.

mod accumulators;
mod diagnostics;
mod extremes;
mod reference;
mod semantics;

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use transom_sdk::{Text, Timestamp, Type, Value, Zone};

use super::aggregate::{self, Aggregate};
use super::{ColumnId, Env, Expr, Scope, Typed, bind};
use crate::sql::ast::{self, ExprKind, QueryBody, SelectItem, StatementKind};
use crate::sql::{self, Diagnostic};
use crate::store::codec;

/// A scope of named columns.
struct Columns {
    zone: Zone,
    columns: Vec<(&'static str, Type)>,
}

impl Scope for Columns {
    fn zone(&self) -> &Zone {
        &self.zone
    }

    fn resolve(&mut self, e: &ast::Expr) -> Result<Option<Typed>, Diagnostic> {
        let ExprKind::Column { name, .. } = &e.kind else { return Ok(None) };
        let column = (0..).zip(&self.columns).find(|(_, (known, _))| name.is(known));
        Ok(column.map(|(id, &(_, ty))| Typed::new(Expr::Column(ColumnId(id)), ty)))
    }

    fn function_names(&self) -> Vec<Text> {
        vec!["dew_point".into()]
    }
}

impl Columns {
    fn new(columns: &[(&'static str, Type)]) -> Self {
        Self { zone: Zone::UTC, columns: columns.to_vec() }
    }

    /// A column of each type.
    fn of_each_type() -> Self {
        use Type::*;
        Self::new(&[
            ("b", Boolean),
            ("n", Integer),
            ("x", Float),
            ("s", Text),
            ("t", Timestamp),
            ("i", Interval),
            ("photo", Blob),
            ("j", Json),
            ("d", Date),
        ])
    }

    fn bind(&mut self, text: &str) -> Result<Typed, Diagnostic> {
        bind(&parse(text), self)
    }

    /// Binds an aggregate over a stream whose first two columns are its order of arrival.
    fn aggregate(&mut self, text: &str) -> Aggregate<usize> {
        let arrival = [0, 1].map(|id| Expr::Column(ColumnId(id)));
        let (aggregate, _) =
            crate::expr::bind_aggregate(&parse(text), self, Some(&arrival)).unwrap();
        restored(&aggregate.map_columns(&mut position))
    }

    /// The value for a row, and the faults. Folding and saving must change neither.
    fn run(&mut self, text: &str, row: &[Value]) -> (Value, Vec<String>) {
        let typed = self.bind(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let expr = typed.expr.map_columns(&mut position);
        assert_eq!(restored(&expr), expr, "{text}");
        let [plain, folded] = [restored(&expr), expr.fold(&self.zone)].map(|expr| {
            let mut env = Env::new(self.zone.clone());
            (expr.eval(row, &mut env), env.faults)
        });
        assert_eq!(plain, folded, "{text}");
        assert!(plain.0.is_null() || plain.0.type_of() == typed.ty, "{text} has the wrong type");
        plain
    }

    /// The value as text, followed by any faults.
    fn show(&mut self, text: &str, row: &[Value]) -> String {
        let (value, faults) = self.run(text, row);
        [value.to_string()].into_iter().chain(faults).collect::<Vec<_>>().join(": ")
    }

    fn name_columns(&self, expr: &Expr<ColumnId>) -> impl fmt::Display + use<> {
        expr.map_columns(&mut |id| self.columns[position(id)].0)
    }
}

fn position(id: &ColumnId) -> usize {
    id.0 as usize
}

fn parse(text: &str) -> ast::Expr {
    let statements = sql::parse(&format!("SELECT {text}"));
    let statement = statements.unwrap_or_else(|error| panic!("{text}: {error}")).remove(0);
    if let StatementKind::Select(query) = statement.kind
        && let QueryBody::Select(select) = query.body
        && let [SelectItem::Expr { expr, .. }] = &select.items[..]
    {
        return expr.clone();
    }
    panic!("{text} is not one expression");
}

fn restored<T: Serialize + DeserializeOwned>(value: &T) -> T {
    codec::decode(&codec::encode(value)).unwrap()
}

fn seconds(n: i64) -> Value {
    Timestamp::from_nanos(n * crate::expr::calendar::SECOND).into()
}
