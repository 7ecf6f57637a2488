use std::cmp::Ordering;
use std::fmt;

use transom_sdk::Value;

use super::{Env, Expr};

/// One key of an `ORDER BY`.
#[derive(Debug, Clone, PartialEq)]
pub struct SortKey<C> {
    pub expr: Expr<C>,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A key's value for one row, which sorts as the key says.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SortValue {
    value: Value,
    descending: bool,
    nulls_first: bool,
}

impl<C> SortKey<C> {
    /// Smallest first and NULL last.
    pub fn ascending(expr: Expr<C>) -> Self {
        Self { expr, descending: false, nulls_first: false }
    }

    /// The same key over other columns.
    pub fn map_columns<D>(&self, rename: &mut impl FnMut(&C) -> D) -> SortKey<D> {
        let Self { descending, nulls_first, .. } = *self;
        SortKey { expr: self.expr.map_columns(rename), descending, nulls_first }
    }
}

impl SortKey<usize> {
    /// Where that row sorts.
    pub fn eval(&self, row: &[Value], env: &mut Env) -> SortValue {
        self.of(self.expr.eval(row, env))
    }

    /// Where a row sorts whose key has this value.
    pub(super) fn of(&self, value: Value) -> SortValue {
        SortValue { value, descending: self.descending, nulls_first: self.nulls_first }
    }
}

impl<C: fmt::Display> fmt::Display for SortKey<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = match (self.descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        write!(f, "{}{direction}", self.expr)
    }
}

impl SortValue {
    /// The value itself.
    pub fn value(&self) -> &Value {
        &self.value
    }
}

impl Ord for SortValue {
    fn cmp(&self, other: &Self) -> Ordering {
        let has_null = self.value.is_null() || other.value.is_null();
        let is_reversed = if has_null { self.nulls_first } else { self.descending };
        let order = self.value.cmp(&other.value);
        if is_reversed { order.reverse() } else { order }
    }
}

impl PartialOrd for SortValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
