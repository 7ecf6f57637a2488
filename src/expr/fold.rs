//! Constant folding.

use std::mem;

use transom_sdk::{Value, Zone};

use super::{Env, Expr};

impl<C> Expr<C> {
    /// Works out whatever does not depend on a row. What would fault is left to fault for each row.
    pub fn fold(mut self, zone: &Zone) -> Self {
        for child in self.children_mut() {
            *child = mem::replace(child, Self::Literal(Value::Null)).fold(zone);
        }
        if let Some(value) = self.constant_value(zone) {
            return Self::Literal(value);
        }
        match self {
            Self::And(all) => fold_connective(all, false),
            Self::Or(all) => fold_connective(all, true),
            Self::Coalesce(all) => fold_coalesce(all),
            Self::Case(arms, otherwise) => fold_case(arms, *otherwise),
            other => other,
        }
    }

    fn constant_value(&self, zone: &Zone) -> Option<Value> {
        let varies = matches!(self, Self::Column(_) | Self::Now | Self::Arrival);
        if varies || self.children().iter().any(|child| child.as_literal().is_none()) {
            return None;
        }
        let mut env = Env::new(zone.clone());
        let value = self.map_columns(&mut |_| 0_usize).eval(&[], &mut env);
        env.faults.is_empty().then_some(value)
    }

    fn is_truth(&self, truth: bool) -> bool {
        self.as_literal() == Some(&Value::Boolean(truth))
    }
}

/// `OR` is decided by TRUE, and `AND` by FALSE.
fn fold_connective<C>(operands: Vec<Expr<C>>, decisive: bool) -> Expr<C> {
    let mut kept = Vec::new();
    for operand in operands {
        match (operand, decisive) {
            (Expr::And(inner), false) | (Expr::Or(inner), true) => kept.extend(inner),
            (operand, _) if operand.is_truth(decisive) => return operand,
            (operand, _) if operand.is_truth(!decisive) => {}
            (operand, _) => kept.push(operand),
        }
    }
    lone_or(kept, if decisive { Expr::Or } else { Expr::And })
}

fn fold_coalesce<C>(mut all: Vec<Expr<C>>) -> Expr<C> {
    all.retain(|expr| !expr.as_literal().is_some_and(Value::is_null));
    if let Some(last) = all.iter().position(|expr| expr.as_literal().is_some()) {
        all.truncate(last + 1);
    }
    lone_or(all, Expr::Coalesce)
}

fn fold_case<C>(arms: Vec<(Expr<C>, Expr<C>)>, mut otherwise: Expr<C>) -> Expr<C> {
    let mut kept = Vec::new();
    for (when, then) in arms {
        if when.is_truth(true) {
            otherwise = then;
            break;
        }
        if when.as_literal().is_none() {
            kept.push((when, then));
        }
    }
    if kept.is_empty() { otherwise } else { Expr::Case(kept, otherwise.into()) }
}

fn lone_or<C>(all: Vec<Expr<C>>, combine: fn(Vec<Expr<C>>) -> Expr<C>) -> Expr<C> {
    <[_; 1]>::try_from(all).map_or_else(combine, |[lone]| lone)
}
