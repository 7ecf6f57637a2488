use transom_sdk::{Type, Value};

use super::bag::Bag;
use super::mode::Mode;
use super::percentile::Percentile;
use super::regression::Regression;
use super::sequence::{self, Item};
use super::subtotal::Subtotal;
use super::sums::Sums;
use super::time_weighted::TimeWeighted;
use super::{Aggregate, Kind};
use crate::expr::outcome::{Outcome, fault};
use crate::expr::{Env, Expr};

/// The state of one aggregate over one group's rows. A change costs O(log n) at most.
#[derive(Debug, Clone)]
pub struct Accumulator(State);

#[derive(Debug, Clone)]
enum State {
    Sums(Sums),
    Extremes(Bag<Value>),
    Sequence(Bag<Item>),
    Percentile(Box<Percentile>),
    TimeWeighted(Box<TimeWeighted>),
    Mode(Box<Mode>),
    Regression(Box<Regression>),
    /// The values that are there, and a state that has one of each.
    Distinct(Bag<Value>, Box<Self>),
    Subtotal(Box<Subtotal>),
}

impl Accumulator {
    /// The state over no rows.
    pub fn new(aggregate: &Aggregate<usize>) -> Self {
        let state = match aggregate.kind {
            Kind::First | Kind::Last | Kind::ArrayAgg | Kind::StringAgg => {
                return Self(State::Sequence(Bag::default()));
            }
            Kind::Min | Kind::Max | Kind::Only => State::Extremes(Bag::default()),
            Kind::Subtotal | Kind::MergedSum | Kind::MergedAvg => State::Subtotal(Box::default()),
            Kind::TimeWeightedAvg | Kind::Integral => {
                let range = aggregate.parameter.as_ref().and_then(Expr::as_literal);
                State::TimeWeighted(TimeWeighted::new(range).into())
            }
            Kind::Mode => State::Mode(Box::default()),
            Kind::RegrSlope => State::Regression(Box::default()),
            kind @ (Kind::Median | Kind::PercentileCont | Kind::PercentileDisc) => {
                let fraction = aggregate.parameter.as_ref().and_then(Expr::as_literal);
                let fraction = fraction.and_then(Value::as_f64).unwrap_or(0.5);
                State::Percentile(Percentile::new(fraction, kind != Kind::PercentileDisc).into())
            }
            kind => State::Sums(Sums::new(kind, aggregate.input)),
        };
        Self(if aggregate.is_distinct {
            State::Distinct(Bag::default(), state.into())
        } else {
            state
        })
    }

    /// Takes in `weight` copies of a row. A negative weight gives back rows that it holds.
    pub fn update(&mut self, of: &Aggregate<usize>, row: &[Value], weight: i64, env: &mut Env) {
        if !of.filter.as_ref().is_none_or(|filter| filter.holds(row, env)) {
            return;
        }
        let value = of.argument.eval_borrowed(row, env);
        if !value.is_null() || matches!(of.kind, Kind::ArrayAgg | Kind::Only) {
            self.0.add(&value, weight, || Item {
                order: of.order.iter().map(|key| key.eval(row, env)).collect(),
                value: Value::clone(&value),
                separator: of.parameter.as_ref().map(|expr| expr.eval(row, env)).into(),
            });
        }
        self.forget_outdone(of);
    }

    fn forget_outdone(&mut self, of: &Aggregate<usize>) {
        match &mut self.0 {
            State::Extremes(values) if !of.keeps_rows() => values.keep_end(of.kind == Kind::Max),
            State::Sequence(items) if !of.keeps_rows() => items.keep_end(of.kind == Kind::Last),
            _ => {}
        }
    }

    /// The aggregate of the rows that it holds.
    pub fn value(&self, of: &Aggregate<usize>, env: &mut Env) -> Value {
        env.settle(of.kind.name(), self.0.value(of))
    }

    /// What only a row that takes the lead changes, in an aggregate that
    /// [selects](Aggregate::selects) and never retracts.
    pub fn leader(&self, of: &Aggregate<usize>) -> impl PartialEq + use<> {
        let item = if let State::Sequence(items) = &self.0 { items.first() } else { None };
        (self.0.value(of).ok(), item.cloned())
    }

    /// Gives what it holds, as values with a count. They are part of the stored format.
    pub fn save(&self, save: &mut dyn FnMut(Vec<Value>, i64)) {
        let mut values =
            |bag: &Bag<Value>| bag.iter().for_each(|(it, n)| save(vec![it.clone()], n));
        let items = match &self.0 {
            State::Extremes(all) | State::Distinct(all, _) => return values(all),
            State::Percentile(percentile) => {
                return percentile.halves().into_iter().for_each(values);
            }
            State::Mode(mode) => return values(mode.values()),
            State::Regression(regression) => return regression.save(save),
            State::Sums(sums) => return sums.save(save),
            State::Subtotal(subtotal) => return subtotal.save(save),
            State::Sequence(items) => items,
            State::TimeWeighted(readings) => readings.readings(),
        };
        for (Item { order, value, separator }, copies) in items.iter() {
            let order = order.iter().map(|key| key.value());
            save([value, separator].into_iter().chain(order).cloned().collect(), copies);
        }
    }

    /// Takes in one of the things that an accumulator like it saved.
    pub fn restore(&mut self, of: &Aggregate<usize>, values: &[Value], count: i64) {
        self.merge(of, values, count, 1);
    }

    /// [`Self::restore`], `weight` times. A negative weight gives back what was taken in.
    pub fn merge(&mut self, of: &Aggregate<usize>, values: &[Value], count: i64, weight: i64) {
        match (&mut self.0, values) {
            (State::Sums(sums), _) => _ = sums.merge(values, count, weight),
            (State::Subtotal(subtotal), _) => _ = subtotal.merge_saved(values, count, weight),
            (State::Regression(regression), _) => regression.merge(values, count, weight),
            (state, [value, rest @ ..]) => {
                let value = match (value, of.input) {
                    (Value::Integer(n), Type::Float) => Value::float(*n as f64),
                    (Value::Float(x), Type::Integer) => Value::Integer(x.round() as i64),
                    _ => value.clone(),
                };
                let order = of.order.iter().zip(rest.iter().skip(1));
                state.add(&value, count * weight, || Item {
                    order: order.map(|(key, it)| key.of(it.clone())).collect(),
                    value: value.clone(),
                    separator: rest.first().cloned().into(),
                });
            }
            (_, []) => {}
        }
        self.forget_outdone(of);
    }
}

impl State {
    fn add(&mut self, value: &Value, weight: i64, item: impl FnOnce() -> Item) {
        match self {
            _ if weight == 0 => {}
            Self::Sums(sums) => sums.add(value, weight),
            Self::Subtotal(subtotal) => subtotal.add(value, weight),
            Self::Extremes(values) => _ = values.add(value.clone(), weight),
            Self::Sequence(items) => _ = items.add(item(), weight),
            Self::Percentile(percentile) => percentile.add(value.clone(), weight),
            Self::TimeWeighted(readings) => readings.add(item(), weight),
            Self::Mode(mode) => mode.add(value, weight),
            Self::Regression(regression) => regression.add(value, &item().separator, weight),
            Self::Distinct(seen, inner) => inner.add(value, seen.add(value.clone(), weight), item),
        }
    }

    fn value(&self, of: &Aggregate<usize>) -> Outcome<Value> {
        let value_of = |item: Option<&Item>| Ok(item.map(|item| item.value.clone()).into());
        match (self, of.kind) {
            (Self::Sums(sums), kind) => sums.value(kind),
            (Self::Subtotal(subtotal), kind) => subtotal.value(kind),
            (Self::Extremes(values), Kind::Only) => {
                match values.iter().take(2).map(|(_, copies)| copies).sum() {
                    0 | 1 => Ok(values.first().cloned().into()),
                    _ => Err(fault("more than one row")),
                }
            }
            (Self::Extremes(values), Kind::Min) => Ok(values.first().cloned().into()),
            (Self::Extremes(values), _) => Ok(values.last().cloned().into()),
            (Self::Sequence(items), Kind::First) => value_of(items.first()),
            (Self::Sequence(items), Kind::Last) => value_of(items.last()),
            (Self::Sequence(items), _) if items.first().is_none() => Ok(Value::Null),
            (Self::Sequence(items), Kind::ArrayAgg) => sequence::array(items, of.is_distinct),
            (Self::Sequence(items), _) => sequence::text(items, of.is_distinct),
            (Self::Percentile(percentile), _) => percentile.value(),
            (Self::TimeWeighted(readings), Kind::Integral) => readings.area(),
            (Self::TimeWeighted(readings), _) => Ok(readings.value()),
            (Self::Mode(mode), _) => Ok(mode.value()),
            (Self::Regression(regression), _) => regression.slope(),
            (Self::Distinct(_, inner), _) => inner.value(of),
        }
    }
}
