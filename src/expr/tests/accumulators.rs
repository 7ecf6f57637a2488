//! Accumulators against recomputation, as rows come and go.

use std::collections::BTreeSet;

use transom_sdk::Interval;

use super::*;
use crate::expr::aggregate::{AGGREGATES, Accumulator};

/// An accumulator over a stream of `x`.
struct Running {
    aggregate: Aggregate<usize>,
    accumulator: Accumulator,
    env: Env,
}

impl Running {
    fn new(text: &str, ty: Type) -> Self {
        let columns = [("at", Type::Timestamp), ("arrival", Type::Integer), ("x", ty)];
        let aggregate = Columns::new(&columns).aggregate(text);
        Self { accumulator: Accumulator::new(&aggregate), aggregate, env: Env::new(Zone::UTC) }
    }

    fn update(&mut self, row: &[Value], weight: i64) -> Value {
        self.accumulator.update(&self.aggregate, row, weight, &mut self.env);
        self.accumulator.value(&self.aggregate, &mut self.env)
    }

    fn add(&mut self, x: impl Into<Value>, weight: i64) -> Value {
        self.update(&[seconds(0), 0.into(), x.into()], weight)
    }

    fn saved(&self) -> Vec<(Vec<Value>, i64)> {
        let mut saved = Vec::new();
        self.accumulator.save(&mut |values, count| saved.push((values, count)));
        saved
    }

    fn save_and_restore(&mut self) {
        let saved = restored(&self.saved());
        self.accumulator = Accumulator::new(&self.aggregate);
        for (values, count) in saved {
            self.accumulator.restore(&self.aggregate, &values, count);
        }
    }
}

/// A row: its second, its number of arrival and its value.
type Reading = (i64, i64, Option<i64>);

/// The aggregate of that name, worked out from the definition. `rows` are in order of arrival.
fn recompute(name: &str, is_distinct: bool, rows: &[Reading]) -> Value {
    let mut all: Vec<_> = rows.iter().map(|&(.., x)| x).collect();
    if is_distinct && !["first", "last", "arg_min", "arg_max"].contains(&name) {
        all = BTreeSet::from_iter(all).into_iter().collect();
        all.sort_by_key(Option::is_none);
    }
    let values: Vec<_> = all.iter().flatten().copied().collect();
    let mut sorted = values.clone();
    sorted.sort();
    let (n, sum) = (values.len() as i64, values.iter().sum::<i64>());
    let spread = (n * values.iter().map(|x| x * x).sum::<i64>() - sum * sum) as f64;
    let interpolate = |position: f64| {
        let [a, b] = [position.floor(), position.ceil()].map(|i| sorted[i as usize] as f64);
        a + (b - a) * position.fract()
    };
    match name {
        "count" => n.into(),
        "array_agg" if !all.is_empty() => serde_json::json!(all).into(),
        _ if n == 0 => Value::Null,
        "sum" => sum.into(),
        "subtotal" => serde_json::json!([n, sum.to_string()]).into(),
        "merged_sum" => serde_json::json!(sum).into(),
        "avg" | "merged_avg" => (sum as f64 / n as f64).into(),
        "min" => sorted.first().copied().into(),
        "max" => sorted.last().copied().into(),
        "first" => values.first().copied().into(),
        "last" => values.last().copied().into(),
        "stddev" => (spread / (n * (n - 1)) as f64).sqrt().into(),
        "stddev_pop" => (spread / (n * n) as f64).sqrt().into(),
        "variance" => (spread / (n * (n - 1)) as f64).into(),
        "var_pop" => (spread / (n * n) as f64).into(),
        "median" => interpolate(0.5 * (n - 1) as f64).into(),
        "percentile" => interpolate(0.9 * (n - 1) as f64).into(),
        "percentile_disc" => sorted[(0.9 * n as f64).ceil() as usize - 1].into(),
        "bool_and" => values.iter().all(|&x| x > -4).into(),
        "bool_or" => values.iter().any(|&x| x > 4).into(),
        "string_agg" => values.iter().map(i64::to_string).collect::<Vec<_>>().join("; ").into(),
        "time_weighted_avg" => time_weighted(rows).into(),
        "integral" => (area(rows) as f64).into(),
        "mode" => {
            let copies = |x: &&i64| values.iter().filter(|other| other == x).count();
            sorted.iter().rev().max_by_key(copies).copied().into()
        }
        "arg_min" => points(rows).into_iter().min().map(|(_, x)| x).into(),
        "arg_max" => points(rows).into_iter().min_by_key(|&(at, x)| (-at, x)).map(|it| it.1).into(),
        "regr_slope" => {
            let total =
                |term: fn((i64, i64)) -> i64| points(rows).into_iter().map(term).sum::<i64>();
            let times = total(|(at, _)| at);
            let rise = n * total(|(at, x)| at * x) - times * sum;
            (rise as f64 / (n * total(|(at, _)| at * at) - times * times) as f64).into()
        }
        _ => panic!("no definition of {name}"),
    }
}

fn points(rows: &[Reading]) -> Vec<(i64, i64)> {
    rows.iter().filter_map(|&(at, _, x)| Some((at, x?))).collect()
}

fn area(rows: &[Reading]) -> i64 {
    points(rows).windows(2).map(|pair| pair[0].1 * (pair[1].0 - pair[0].0)).sum()
}

fn time_weighted(rows: &[Reading]) -> f64 {
    let (points, area) = (points(rows), area(rows));
    let ((start, _), (end, last)) = (points[0], points[points.len() - 1]);
    if start == end { last as f64 } else { area as f64 / (end - start) as f64 }
}

fn call(name: &str, is_distinct: bool) -> String {
    let arguments = match name {
        "percentile" | "percentile_disc" => "x, 0.9",
        "string_agg" => "x, '; '",
        "merged_sum" | "merged_avg" => {
            "CASE WHEN x IS NOT NULL THEN json_build_array(1, CAST(x AS TEXT)) END"
        }
        "arg_min" | "arg_max" | "regr_slope" => "x, at",
        "bool_and" => "x > -4",
        "bool_or" => "x > 4",
        _ => "x",
    };
    let distinct = if is_distinct { "DISTINCT " } else { "" };
    format!("{name}({distinct}{arguments}) FILTER (WHERE arrival > 0)")
}

/// Inserts or retracts some copies of a row, and says which and how many.
fn random_change(rows: &mut Vec<Reading>, random: &mut fastrand::Rng) -> (Reading, i64) {
    if random.usize(..24) < rows.len() {
        let row = *random.choice(rows.iter()).unwrap();
        let copies = random.usize(1..=rows.iter().filter(|&&other| other == row).count());
        let start = rows.partition_point(|&other| other < row);
        rows.drain(start..start + copies);
        return (row, -(copies as i64));
    }
    let row = (random.i64(0..6), random.i64(0..4), Some(random.i64(-6..7)).filter(|&x| x != 6));
    let copies = random.usize(1..4);
    rows.extend(std::iter::repeat_n(row, copies));
    rows.sort();
    (row, copies as i64)
}

#[test]
fn every_aggregate_agrees_with_its_definition_and_ends_empty() {
    let cases = AGGREGATES.iter().flat_map(|of| [(of.names[0], false), (of.names[0], true)]);
    let cases = cases.filter(|case| !matches!(case, ("regr_slope" | "integral", true)));
    for (seed, (name, is_distinct)) in (0..).zip(cases) {
        let (mut random, mut rows) = (fastrand::Rng::with_seed(seed), Vec::new());
        let mut running = Running::new(&call(name, is_distinct), Type::Integer);
        let (empty, as_row) =
            (running.saved(), |(at, n, x): Reading| [seconds(at), n.into(), x.into()]);
        for _ in 0..600 {
            let (row, weight) = random_change(&mut rows, &mut random);
            let mut kept: Vec<_> = rows.iter().copied().filter(|&(_, n, _)| n > 0).collect();
            kept.sort_by_key(|&(at, n, x)| (at, n, x.is_none(), x));
            let expected = recompute(name, is_distinct, &kept);
            assert_eq!(running.update(&as_row(row), weight), expected, "{name} of {kept:?}");
            running.save_and_restore();
        }
        rows.into_iter().for_each(|row| _ = running.update(&as_row(row), -1));
        assert_eq!(running.add(Value::Null, 0), running.aggregate.empty_value(), "{name}");
        assert_eq!((running.saved(), running.env.faults), (empty, Vec::new()), "{name}");
    }
}

#[test]
fn rows_that_came_and_went_leave_no_trace_on_floats_of_any_size() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut any_float = || Value::float(f64::from_bits(random.u64(..))).as_f64().unwrap_or(1.0);
    for _ in 0..2000 {
        let (a, b, passing) = (any_float(), any_float(), any_float());
        let near = a * 0.7;
        for (name, second, expected) in
            [("sum", b, a + b), ("sum", -near, a - near), ("avg", a, a), ("var_pop", a, 0.0)]
        {
            let mut running = Running::new(&format!("{name}(x)"), Type::Float);
            running.add(passing, i64::MAX / 2);
            running.add(a, 1);
            running.add(second, 1);
            assert_eq!(
                running.add(passing, -(i64::MAX / 2)),
                expected.into(),
                "{name} {a} {second}"
            );
        }
    }
}

#[test]
fn nothing_is_lost_to_rounding() {
    let last = |text, values: &[f64]| {
        let mut running = Running::new(text, Type::Float);
        values.iter().fold(Value::Null, |_, &x| running.add(x, 1))
    };
    assert_eq!(last("sum(x)", &[1e16, 1.0, -1e16]), 1.0.into());
    assert_eq!(last("sum(x)", &[9007199254740992.0, 1.0, 1e-300]), 9007199254740994.0.into());
    assert_eq!(last("avg(x)", &[0.1, 0.1, 0.1]), 0.1.into());
    assert_eq!(last("avg(x)", &[f64::MAX, f64::MAX]), f64::MAX.into());
    assert_eq!(last("variance(x)", &[1e15 + 1.0, 1e15 + 2.0, 1e15 + 3.0]), 1.0.into());
    assert_eq!(last("median(x)", &[f64::MIN, f64::MAX]), 0.0.into());
}

#[test]
fn a_sum_overflows_and_recovers() {
    let mut running = Running::new("sum(x)", Type::Integer);
    running.add(i64::MAX, 1);
    assert_eq!(running.add(1, 1), Value::Null);
    assert_eq!(running.add(i64::MAX, -1), 1.into());
    assert_eq!(running.env.faults, ["overflow in `sum`"]);
}

#[test]
fn intervals_are_summed_and_averaged() {
    for (name, expected) in [("sum", "1 day 02:00:00"), ("avg", "13:00:00"), ("median", "13:00:00")]
    {
        let mut running = Running::new(&format!("{name}(x)"), Type::Interval);
        running.add("1 day".parse::<Interval>().unwrap(), 1);
        assert_eq!(running.add("2 hours".parse::<Interval>().unwrap(), 1).to_string(), expected);
    }
}

#[test]
fn a_result_too_large_to_build_is_a_fault() {
    for text in ["array_agg(x)", "string_agg(x, '')"] {
        let mut running = Running::new(text, Type::Text);
        assert_eq!(running.add("a".repeat(100), i64::MAX), Value::Null);
        assert!(running.env.faults[0].starts_with("a value of more than 4 MiB"));
    }
}

#[test]
fn only_ordered_aggregates_read_the_order_of_arrival() {
    for (text, shown, keeps_rows) in [
        ("count(*)", "count(*)", false),
        ("sum(x ORDER BY at)", "sum(2)", false),
        (
            "count(DISTINCT x) FILTER (WHERE x IS NULL)",
            "count(DISTINCT 2) FILTER (WHERE 2 IS NULL)",
            true,
        ),
        ("last(x)", "last(2 ORDER BY 0, 1)", true),
    ] {
        let aggregate = Running::new(text, Type::Float).aggregate;
        assert_eq!((aggregate.to_string().as_str(), aggregate.keeps_rows()), (shown, keeps_rows));
    }
}
