//! The table of aggregate functions.

use transom_sdk::Type;

use super::Kind;
#[cfg(test)]
use crate::expr::library::Entry;

/// An aggregate function.
pub struct Definition {
    pub(in crate::expr) kind: Kind,
    /// Its name, then its aliases.
    pub names: &'static [&'static str],
    pub(in crate::expr) takes: Takes,
    #[cfg(test)]
    pub entry: Entry,
}

/// The types of an aggregate's first argument, each with the type of its result.
#[derive(Clone, Copy)]
pub(in crate::expr) enum Takes {
    OneOf(&'static [(Type, Type)]),
    AnyGiving(Type),
    AnyGivingSame,
}

const FLOAT: (Type, Type) = (Type::Float, Type::Float);
const INTEGER: (Type, Type) = (Type::Integer, Type::Integer);
const INTERVAL: (Type, Type) = (Type::Interval, Type::Interval);
const BOOLEAN: (Type, Type) = (Type::Boolean, Type::Boolean);

macro_rules! aggregates {
    ($(
        $(#[doc = $summary:literal])+
        $kind:ident: $($name:literal)|+, $takes:expr, $example:literal => $result:literal;
    )+) => {
        /// Every aggregate function.
        pub static AGGREGATES: &[Definition] = {
            use Takes::*;
            &[$(Definition {
                kind: Kind::$kind,
                names: &[$($name),+],
                takes: $takes,
                #[cfg(test)]
                entry: Entry {
                    summary: concat!($($summary),+),
                    example: $example,
                    result: $result,
                },
            }),+]
        };

        impl Kind {
            pub(in crate::expr) fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => [$($name),+][0],)+
                    Self::Only => "subquery",
                }
            }
        }
    };
}

aggregates! {
    /// How many values are not NULL. `count(*)` counts rows.
    Count: "count", AnyGiving(Type::Integer), "count(DISTINCT x)" => "3";
    /// The sum, worked out exactly and rounded once.
    Sum: "sum", OneOf(&[INTEGER, FLOAT, INTERVAL]), "sum(x) FILTER (WHERE x > 2)" => "14";
    /// The mean.
    Avg: "avg", OneOf(&[(Type::Integer, Type::Float), FLOAT, INTERVAL]), "avg(x)" => "4";
    /// The smallest value.
    Min: "min", AnyGivingSame, "min(x)" => "2";
    /// The largest value.
    Max: "max", AnyGivingSame, "max(x)" => "6";
    /// The first value that is not NULL. `first(x, t)` goes by `t`, and not by arrival.
    First: "first", AnyGivingSame, "first(x)" => "4";
    /// The last value that is not NULL. `last(x, t)` goes by `t`, and not by arrival.
    Last: "last", AnyGivingSame, "last(x ORDER BY x DESC)" => "2";
    /// The value of the row with the smallest `by`. Of several such, the smallest value.
    ArgMin: "arg_min" | "min_by", AnyGivingSame, "arg_min(x * 10, x)" => "20";
    /// The value of the row with the largest `by`. Of several such, the smallest value.
    ArgMax: "arg_max" | "max_by", AnyGivingSame, "arg_max(second(at), x)" => "20";
    /// The most frequent value. Of several such, the smallest.
    Mode: "mode", AnyGivingSame, "mode(x)" => "4";
    /// The slope of the least-squares line: how much the value rises for each unit of `x`, or for
    /// each second if that is a TIMESTAMP. It is NULL until `x` has two values.
    RegrSlope: "regr_slope", OneOf(&[FLOAT]), "regr_slope(x, at) FILTER (WHERE x <> 4)" => "0.4";
    /// The standard deviation of a sample.
    StddevSamp: "stddev" | "stddev_samp", OneOf(&[FLOAT]), "stddev(DISTINCT x)" => "2";
    /// The standard deviation of a population.
    StddevPop: "stddev_pop", OneOf(&[FLOAT]), "stddev_pop(x)" => "1.4142135623730951";
    /// The variance of a sample.
    VarSamp: "variance" | "var_samp", OneOf(&[FLOAT]), "variance(DISTINCT x)" => "4";
    /// The variance of a population.
    VarPop: "var_pop", OneOf(&[FLOAT]), "var_pop(x)" => "2";
    /// The middle value, or the mean of the middle two.
    Median: "median", OneOf(&[FLOAT, INTERVAL]), "median(x)" => "4";
    /// The value at a constant fraction of the way from the smallest to the largest, interpolated.
    PercentileCont: "percentile" | "percentile_cont", OneOf(&[FLOAT, INTERVAL]),
        "percentile(x, 0.25)" => "3.5";
    /// The first value that reaches that fraction of the rows.
    PercentileDisc: "percentile_disc", AnyGivingSame,
        "percentile_disc(0.25) WITHIN GROUP (ORDER BY x)" => "2";
    /// Whether all are true.
    BoolAnd: "bool_and" | "every", OneOf(&[BOOLEAN]), "bool_and(x > 2)" => "false";
    /// Whether any is true.
    BoolOr: "bool_or", OneOf(&[BOOLEAN]), "bool_or(x > 2)" => "true";
    /// The values as an array, NULLs included.
    ArrayAgg: "array_agg" | "json_agg" | "jsonb_agg", AnyGiving(Type::Json),
        "array_agg(x)" => "[4,2,6,4]";
    /// The values as text, with a separator between them.
    StringAgg: "string_agg", AnyGiving(Type::Text),
        "string_agg(x, ', ' ORDER BY x)" => "2, 4, 4, 6";
    /// The mean, each value weighted by the time until the next. Where no time passes between the
    /// first and the last, it is the last value.
    TimeWeightedAvg: "time_weighted_avg", OneOf(&[FLOAT]), "time_weighted_avg(x)" => "4.5";
    /// Value × seconds [over a window](language.md#integrals), each value holding until the next.
    /// The example's window runs from 0 to 40 seconds.
    Integral: "integral", OneOf(&[FLOAT]), "integral(x)" => "180";
    /// The count and the unrounded sum, in a form for the next two. Nodes send these to each other.
    Subtotal: "subtotal", OneOf(&[(Type::Integer, Type::Json), (Type::Float, Type::Json)]),
        "subtotal(x)" => r#"[4,"16"]"#;
    /// The sum of all that went into some subtotals.
    MergedSum: "merged_sum", OneOf(&[(Type::Json, Type::Json)]),
        r#"merged_sum(JSON '[2, "5"]')"# => "20";
    /// The mean of all that went into some subtotals.
    MergedAvg: "merged_avg", OneOf(&[(Type::Json, Type::Float)]),
        r#"merged_avg(JSON '[2, "5"]')"# => "2.5";
}

impl Definition {
    /// The second parameter's name and type, if there is one.
    pub(in crate::expr) fn parameter(&self) -> Option<&'static str> {
        match self.kind {
            Kind::PercentileCont | Kind::PercentileDisc => Some("fraction FLOAT"),
            Kind::StringAgg => Some("separator TEXT"),
            Kind::ArgMin | Kind::ArgMax => Some("by ANY"),
            Kind::RegrSlope => Some("x FLOAT or TIMESTAMP"),
            _ => None,
        }
    }

    /// Its signatures as users read them, under one of its names.
    pub fn describe(&self, name: &str) -> Vec<String> {
        let second = self.parameter().map(|second| format!(", {second}")).unwrap_or_default();
        let signature = |from: &str, to: &str| format!("{name}({from}{second}) → {to}");
        match self.takes {
            Takes::OneOf(types) => {
                types.iter().map(|(a, b)| signature(&a.to_string(), &b.to_string())).collect()
            }
            Takes::AnyGiving(ty) => vec![signature("ANY", &ty.to_string())],
            Takes::AnyGivingSame => vec![signature("T", "T")],
        }
    }
}

pub(in crate::expr) fn find(name: &str) -> Option<&'static Definition> {
    let is_named = |known: &&str| known.eq_ignore_ascii_case(name);
    AGGREGATES.iter().find(|definition| definition.names.iter().any(is_named))
}

/// Whether there is an aggregate function of that name.
pub fn is_aggregate(name: &str) -> bool {
    find(name).is_some()
}

/// Every name of an aggregate function.
pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.iter().flat_map(|definition| definition.names).copied()
}
