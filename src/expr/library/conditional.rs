use transom_sdk::Value;

use super::argument::Alike;
use super::definition::functions;

functions! {
    /// The first argument that is not NULL. Later ones are not evaluated.
    "coalesce" | "ifnull", "coalesce(NULL, 21.5, 0)" => "21.5" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> { known(value, others).next() }
    }

    /// NULL if the two are equal, and otherwise the first.
    "nullif", "nullif(-127, -127)" => "NULL" {
        (value: Alike, unwanted: Alike) -> Option<Alike> { (value != unwanted).then_some(value) }
    }

    /// The largest argument that is not NULL.
    "greatest", "greatest(3, NULL, 7)" => "7" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> { known(value, others).max() }
    }

    /// The smallest argument that is not NULL.
    "least", "least(3, NULL, 7)" => "3" {
        (value: Alike, others: Vec<Alike>) -> Option<Alike> { known(value, others).min() }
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

fn known<'a>(first: Alike<'a>, others: Vec<Alike<'a>>) -> impl Iterator<Item = Alike<'a>> {
    [first].into_iter().chain(others).filter(|Alike(value)| !value.is_null())
}
