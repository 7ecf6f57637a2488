use std::f64::consts::{LN_2, PI};

use super::arithmetic::divisor;
use super::function::functions;
use crate::expr::outcome::{Outcome, fault, overflow};

functions! {
    /// The size without the sign.
    "abs", "abs(-17)" => "17" {
        (x: i64) -> i64 { x.checked_abs().ok_or_else(overflow)? }
        (x: f64) -> f64 { x.abs() }
    }

    /// -1, 0 or 1.
    "sign", "sign(-8.4)" => "-1" {
        (x: i64) -> i64 { x.signum() }
        (x: f64) -> f64 { if x == 0.0 { 0.0 } else { x.signum() } }
    }

    /// Rounds up.
    "ceil" | "ceiling", "ceil(20.1)" => "21" {
        (x: i64) -> i64 { x }
        (x: f64) -> f64 { x.ceil() }
    }

    /// Rounds down.
    "floor", "floor(-0.5)" => "-1" {
        (x: i64) -> i64 { x }
        (x: f64) -> f64 { x.floor() }
    }

    /// Rounds to that many decimal places, halves away from zero.
    "round", "round(21.675, 2)" => "21.68" {
        (x: i64, places: i64 = 0) -> i64 { integer_to_places(x, places, |unit| unit / 2)? }
        (x: f64, places: i64 = 0) -> f64 { to_places(x, places, f64::round) }
    }

    /// Rounds towards zero, to that many decimal places.
    "trunc", "trunc(21.679, 2)" => "21.67" {
        (x: i64, places: i64 = 0) -> i64 { integer_to_places(x, places, |_| 0)? }
        (x: f64, places: i64 = 0) -> f64 { to_places(x, places, f64::trunc) }
    }

    /// The whole part of a quotient.
    "div", "div(9.5, 4)" => "2" {
        (a: i64, b: i64) -> i64 { a.checked_div(divisor(b)?).ok_or_else(overflow)? }
        (a: f64, b: f64) -> f64 { (a / divisor(b)?).trunc() }
    }

    /// The greatest common divisor.
    "gcd", "gcd(12, 18)" => "6" {
        (a: i64, b: i64) -> i64 { gcd(a, b).try_into().map_err(|_| overflow())? }
    }

    /// The least common multiple.
    "lcm", "lcm(4, 6)" => "12" {
        (a: i64, b: i64) -> i64 {
            let multiple = (i128::from(a) * i128::from(b)).abs() / gcd(a, b).max(1);
            multiple.try_into().map_err(|_| overflow())?
        }
    }

    /// Which of `count` equal buckets `x` is in: 0 before the first, `count + 1` after the last.
    "width_bucket", "width_bucket(21.5, 16, 26, 5)" => "3" {
        (x: f64, low: f64, high: f64, count: i64) -> i64 { bucket(x, low, high, count)? }
    }

    /// The square root.
    "sqrt", "sqrt(2.25)" => "1.5" { (x: f64) -> f64 { x.sqrt() } }

    /// The cube root.
    "cbrt", "cbrt(27)" => "3" { (x: f64) -> f64 { x.cbrt() } }

    /// e to that power.
    "exp", "round(exp(1), 3)" => "2.718" { (x: f64) -> f64 { x.exp() } }

    /// The natural logarithm.
    "ln", "ln(1)" => "0" { (x: f64) -> f64 { positive(x)?.ln() } }

    /// The logarithm to base 10, or to the base given first.
    "log", "log(2, 64)" => "6" {
        (x: f64) -> f64 { positive(x)?.log10() }
        (base: f64, x: f64) -> f64 {
            let log = if base == 10.0 { f64::log10 } else { f64::log2 };
            log(positive(x)?) / divisor(log(positive(base)?))?
        }
    }

    /// The logarithm to base 10.
    "log10", "log10(1000)" => "3" { (x: f64) -> f64 { positive(x)?.log10() } }

    /// π.
    "pi", "round(pi(), 4)" => "3.1416" { () -> f64 { PI } }

    /// Radians as degrees.
    "degrees", "degrees(pi())" => "180" { (x: f64) -> f64 { x.to_degrees() } }

    /// Degrees as radians.
    "radians", "radians(180) = pi()" => "true" { (x: f64) -> f64 { x.to_radians() } }

    /// The sine of an angle in radians.
    "sin", "sin(pi() / 2)" => "1" { (x: f64) -> f64 { x.sin() } }

    /// The cosine.
    "cos", "cos(0)" => "1" { (x: f64) -> f64 { x.cos() } }

    /// The tangent.
    "tan", "round(tan(1), 3)" => "1.557" { (x: f64) -> f64 { x.tan() } }

    /// The cotangent.
    "cot", "round(cot(1), 3)" => "0.642" { (x: f64) -> f64 { divisor(x.tan())?.recip() } }

    /// The inverse sine, in radians.
    "asin", "degrees(asin(1))" => "90" { (x: f64) -> f64 { x.asin() } }

    /// The inverse cosine.
    "acos", "acos(1)" => "0" { (x: f64) -> f64 { x.acos() } }

    /// The inverse tangent.
    "atan", "degrees(atan(1))" => "45" { (x: f64) -> f64 { x.atan() } }

    /// The angle of the point (x, y).
    "atan2", "degrees(atan2(1, 0))" => "90" { (y: f64, x: f64) -> f64 { y.atan2(x) } }

    /// The hyperbolic sine.
    "sinh", "round(sinh(1), 3)" => "1.175" { (x: f64) -> f64 { x.sinh() } }

    /// The hyperbolic cosine.
    "cosh", "round(cosh(1), 3)" => "1.543" { (x: f64) -> f64 { x.cosh() } }

    /// The hyperbolic tangent.
    "tanh", "round(tanh(1), 3)" => "0.762" { (x: f64) -> f64 { x.tanh() } }

    /// The inverse hyperbolic sine.
    "asinh", "round(asinh(1), 3)" => "0.881" {
        (x: f64) -> f64 { if x.abs() > HUGE { (x.abs().ln() + LN_2).copysign(x) } else { x.asinh() } }
    }

    /// The inverse hyperbolic cosine.
    "acosh", "round(acosh(2), 3)" => "1.317" {
        (x: f64) -> f64 { if x > HUGE { x.ln() + LN_2 } else { x.acosh() } }
    }

    /// The inverse hyperbolic tangent.
    "atanh", "round(atanh(0.5), 3)" => "0.549" { (x: f64) -> f64 { x.atanh() } }
}

/// Beyond this, the standard library's inverse hyperbolic functions may overflow on the way.
const HUGE: f64 = 1e150;

/// Rounds a number as it is written: 2.675 is a half, though the nearest float is a little less.
pub fn to_places(x: f64, places: i64, round: fn(f64) -> f64) -> f64 {
    const ALWAYS_WHOLE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    match places.clamp(-400, 400) {
        0 => round(x),
        places => shift_point(x, places)
            .filter(|shifted| shifted.abs() < ALWAYS_WHOLE)
            .and_then(|shifted| shift_point(round(shifted), -places))
            .unwrap_or(x),
    }
}

/// Moves the decimal point, which multiplying by a power of ten would not do exactly.
fn shift_point(x: f64, places: i64) -> Option<f64> {
    let written = format!("{x:e}");
    let (digits, exponent) = written.split_once('e')?;
    format!("{digits}e{}", exponent.parse::<i64>().ok()? + places).parse().ok()
}

/// Rounds to tens, hundreds and so on, after moving `bias(unit)` away from zero.
pub fn integer_to_places(n: i64, places: i64, bias: fn(i128) -> i128) -> Outcome<i64> {
    let (n, unit) = (i128::from(n), 10_i128.pow(places.clamp(-20, 0).unsigned_abs() as u32));
    ((n + n.signum() * bias(unit)) / unit * unit).try_into().map_err(|_| overflow())
}

fn gcd(a: i64, b: i64) -> i128 {
    let (mut a, mut b) = (i128::from(a).abs(), i128::from(b).abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

fn bucket(x: f64, low: f64, high: f64, count: i64) -> Outcome<i64> {
    if count <= 0 || low == high {
        return Err(fault("a count below 1, or equal bounds"));
    }
    match (x - low) * count as f64 / (high - low) {
        _ if x == high => count.checked_add(1).ok_or_else(overflow),
        position if position.is_nan() => Err(overflow()),
        position => (position.floor() as i64).clamp(-1, count).checked_add(1).ok_or_else(overflow),
    }
}

fn positive(x: f64) -> Outcome<f64> {
    if x > 0.0 { Ok(x) } else { Err(fault("the logarithm of a number that is not positive")) }
}
