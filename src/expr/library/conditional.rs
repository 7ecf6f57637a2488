use transom_sdk::Value;

use super::argument::Alike;
use super::function::functions;
use crate::expr::Comparison;

functions! {
    /// The first argument that is not NULL. Later ones are not evaluated.
    "coalesce" | "ifnull", "coalesce(NULL, 21.5, 0)" => "21.5" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> { non_null(value, others).next() }
    }

    /// NULL if the two are equal, and otherwise the first.
    "nullif", "nullif(-127, -127)" => "NULL" {
        (value: Alike, unwanted: Alike) -> Option<Alike> {
            (Comparison::Eq.apply(value.0, unwanted.0) != Some(true)).then_some(value)
        }
    }

    /// The largest argument that is not NULL.
    "greatest", "greatest(3, NULL, 7)" => "7" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> {
            extreme(Comparison::Greater, value, others)
        }
    }

    /// The smallest argument that is not NULL.
    "least", "least(3, NULL, 7)" => "3" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> {
            extreme(Comparison::Less, value, others)
        }
    }

    /// How many arguments are NULL.
    "num_nulls", "num_nulls(1, NULL, 'a')" => "1" {
        (values: Vec<&Value>) -> usize { values.iter().filter(|value| value.is_null()).count() }
    }

    /// How many arguments are not NULL.
    "num_nonnulls", "num_nonnulls(1, NULL, 'a')" => "2" {
        (values: Vec<&Value>) -> usize { values.iter().filter(|value| !value.is_null()).count() }
    }
}

fn non_null<'a>(first: Alike<'a>, others: Vec<Alike<'a>>) -> impl Iterator<Item = Alike<'a>> {
    [first].into_iter().chain(others).filter(|Alike(value)| !value.is_null())
}

/// The first value that no other beats. JSON's `null` is a missing reading, as NULL is.
fn extreme<'a>(beats: Comparison, first: Alike<'a>, others: Vec<Alike<'a>>) -> Option<Alike<'a>> {
    non_null(first, others)
        .filter(|Alike(value)| !matches!(value, Value::Json(json) if json.is_null()))
        .reduce(|best, next| if beats.apply(next.0, best.0) == Some(true) { next } else { best })
}
