//! The value of a term, as the rows of a match come one by one.

use std::collections::VecDeque;

use transom_sdk::Value;

use crate::engine::batch::Row;
use crate::expr::Env;
use crate::expr::aggregate::Accumulator;
use crate::plan::sequence::{Navigation, Term, TermSource};

/// Gives the row that is so many before the one at hand, if there is one.
pub type Earlier<'a> = &'a dyn Fn(usize) -> Option<&'a Row>;

#[derive(Debug, Clone)]
pub enum Register {
    /// The values of the variable's first or last rows, as far as the term's offset.
    Values(VecDeque<Value>),
    Total(Accumulator),
}

impl Register {
    pub fn new(term: &Term) -> Self {
        match &term.source {
            TermSource::Row(..) => Self::Values(VecDeque::new()),
            TermSource::Aggregate(aggregate) => Self::Total(Accumulator::new(aggregate)),
        }
    }

    /// The row at hand is taken as `variable`.
    pub fn take(&mut self, term: &Term, variable: usize, earlier: Earlier<'_>, env: &mut Env) {
        match (self, &term.source) {
            _ if !term.counts(variable) => {}
            (
                Self::Values(values),
                TermSource::Row(Navigation { is_from_first, offset, back }, expr),
            ) => {
                if values.len() > *offset {
                    if *is_from_first {
                        return;
                    }
                    values.pop_front();
                }
                values.push_back(earlier(*back).map(|row| expr.eval(row, env)).unwrap_or_default());
            }
            (Self::Total(total), TermSource::Aggregate(aggregate)) => {
                earlier(0).into_iter().for_each(|row| total.update(aggregate, row, 1, env))
            }
            _ => {}
        }
    }

    pub fn value(&self, term: &Term, env: &mut Env) -> Value {
        match (self, &term.source) {
            (Self::Values(values), TermSource::Row(navigation, _))
                if values.len() > navigation.offset =>
            {
                values[if navigation.is_from_first { navigation.offset } else { 0 }].clone()
            }
            (Self::Total(total), TermSource::Aggregate(aggregate)) => total.value(aggregate, env),
            _ => Value::Null,
        }
    }

    /// What it holds. Registers that hold the same give the same values from here on.
    pub fn contents(&self) -> Vec<Value> {
        match self {
            Self::Values(values) => values.iter().cloned().collect(),
            Self::Total(total) => {
                let mut all = Vec::new();
                total.save(&mut |values, count| {
                    all.extend(values.into_iter().chain([count.into()]))
                });
                all
            }
        }
    }
}

impl Term {
    /// Whether a row that is taken as `variable` has a bearing on it.
    pub(super) fn counts(&self, variable: usize) -> bool {
        self.variable.is_none_or(|own| own == variable)
    }

    /// Whether its value depends on how earlier rows were taken, and not only on the row at hand.
    pub(super) fn has_memory(&self) -> bool {
        let is_latest = matches!(
            self.source,
            TermSource::Row(Navigation { is_from_first: false, offset: 0, .. }, _)
        );
        self.variable.is_some() || !is_latest
    }
}
