//! Every function, on the values most likely to break it.

use serde_json::json;
use transom_sdk::{Blob, Interval};

use super::*;
use crate::expr::cast;
use crate::expr::library::{self, Accepts, Definition, Function, Signature};

const CALLS_A_SIGNATURE: usize = 150;

#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "", " ", "a", "é€😀", "\0", "\\", "%", "%s%2$-3s", "%0$s", "(a)|(é)?", "\\1\\&\\é", "g", "\"",
    "day", "decade", "hour", "epoch", "UTC", "Pacific/Apia", "-23:59", "hex", "LATIN1", "ff",
    "{a,0}", "{-1}", "$.a[-9223372036854775808:]", "$ ? (@.a > 1)", "FMS9,990.09", ".", "9999",
    "YYYY", "IYYY IW ID", "FMDDD Month HH24 MS TZ OF", "FMé", "-9223372036854775808",
];

fn extreme_values() -> Vec<Value> {
    let integers = [i64::MIN, i64::MIN + 1, -1, 0, 1, 2, 12, 64, 9999, i64::MAX].map(Value::from);
    let floats = [f64::MIN, -1.0, 0.0, 5e-324, 0.5, 1.0, 59.9999999999, 9.3e18, f64::MAX];
    let times = [i64::MIN, -1, 0, 1_325_239_200_000_000_000, i64::MAX].map(Timestamp::from_nanos);
    let dates = ["1678-01-01", "2011-12-30", "2261-12-31"];
    let dates = dates.map(|text| Value::parse(text, Type::Date, &Zone::UTC).unwrap());
    let clocks = ["00:00", "24:00"].map(|it| Value::parse(it, Type::Time, &Zone::UTC).unwrap());
    let intervals = [
        Interval { months: i32::MIN, days: i32::MIN, nanos: i64::MIN },
        Interval { months: i32::MAX, days: i32::MAX, nanos: i64::MAX },
        Interval { months: 0, days: i32::MAX, nanos: 0 },
        Interval { months: 1, days: -30, nanos: 0 },
        Interval::from_nanos(1),
    ];
    let blobs =
        [Blob::new(""), Blob::new(vec![0xFF]), Blob::handle(Blob::new("").digest(), !0, "")];
    let documents = json!([
        null, 1e308, u64::MAX, "a", [], {}, [1e308, 1e308], [null, 1, "a", [[]], {}], [["a"], 1],
        [{"key": "a"}, 2], {"a": [{"a": 2}]}
    ]);
    ([Value::Null, true.into(), false.into()].into_iter())
        .chain(integers)
        .chain(floats.map(Value::from))
        .chain(TEXTS.iter().copied().map(Value::from))
        .chain(times.map(Value::from))
        .chain(dates)
        .chain(clocks)
        .chain(intervals.map(Value::from))
        .chain(blobs.map(Value::from))
        .chain(documents.as_array().unwrap().iter().cloned().map(Value::from))
        .collect()
}

fn is_accepted(value: &Value, accepts: Accepts) -> bool {
    value.type_of().is_none_or(|ty| match accepts {
        Accepts::Only(wanted) => ty == wanted,
        Accepts::Bytes => matches!(ty, Type::Text | Type::Blob),
        Accepts::Any | Accepts::Alike => true,
    })
}

fn random_call(
    (definition, signature): (&'static Definition, &'static Signature),
    values: &[Value],
    random: &mut fastrand::Rng,
) -> Expr<usize> {
    let counts = std::iter::repeat_with(|| random.usize(..=signature.parameters.len() + 2));
    let parameters = { counts }.find_map(|count| signature.parameters_for(count)).unwrap();
    let arguments = parameters.into_iter().map(|parameter| {
        let fitting: Vec<_> = values.iter().filter(|v| is_accepted(v, parameter.accepts)).collect();
        Expr::Literal(random.choice(fitting).unwrap().clone())
    });
    Expr::Call(Function::new(definition, signature), arguments.collect())
}

#[test]
fn every_function_gives_its_type_or_null_and_survives_saving() {
    let (values, mut random) = (extreme_values(), fastrand::Rng::with_seed(1));
    for definition in library::definitions() {
        for signature in definition.signatures {
            let mut call = || random_call((definition, signature), &values, &mut random);
            let saved = call();
            assert_eq!(restored(&saved), saved);
            for call in std::iter::repeat_with(call).take(CALLS_A_SIGNATURE) {
                let mut env = Env::new(Zone::get("Australia/Lord_Howe").unwrap());
                let value = call.eval(&[], &mut env);
                let is_right =
                    |ty| env.faults.is_empty() && signature.returns.is_none_or(|r| r == ty);
                assert!(value.type_of().is_none_or(is_right), "{call}");
                assert!(value.as_f64().is_none_or(f64::is_finite), "{call}");
            }
        }
    }
}

#[test]
fn every_cast_gives_its_type_or_null_or_fails() {
    for value in extreme_values() {
        for (_, ty) in Columns::of_each_type().columns {
            let result = cast(&value, ty, &Zone::UTC).unwrap_or_default();
            assert!(result.type_of().is_none_or(|found| found == ty), "{value} as {ty}");
        }
    }
}

#[test]
fn the_deepest_expression_that_parses_fits_the_stack() {
    let nested = |depth| format!("{}n{}", "abs(".repeat(depth), ")".repeat(depth));
    let parses = |text: &String| sql::parse(&format!("SELECT {text}")).is_ok();
    let deepest = (1..).map(nested).take_while(parses).last().unwrap();
    assert_eq!(Columns::new(&[("n", Type::Integer)]).show(&deepest, &[(-3).into()]), "3");
}
