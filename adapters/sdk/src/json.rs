use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Tree;

/// A JSON document. As with PostgreSQL's `jsonb`, keys are sorted and `1` equals `1.0`.
#[derive(Debug, Clone)]
pub struct Json(Arc<Tree>);

impl From<Tree> for Json {
    fn from(mut tree: Tree) -> Self {
        tree.sort_all_objects();
        normalise_numbers(&mut tree);
        Self(Arc::new(tree))
    }
}

/// Equal documents must also print alike, or a retraction could differ from what it retracts.
fn normalise_numbers(tree: &mut Tree) {
    const LARGEST_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;
    match tree {
        Tree::Number(number) if number.is_f64() => {
            let whole = |x: &f64| x.fract() == 0.0 && x.abs() <= LARGEST_EXACT_INTEGER;
            if let Some(x) = number.as_f64().filter(whole) {
                *tree = Tree::from(x as i64);
            }
        }
        Tree::Array(items) => items.iter_mut().for_each(normalise_numbers),
        Tree::Object(members) => members.values_mut().for_each(normalise_numbers),
        _ => {}
    }
}

fn compare(a: &Tree, b: &Tree) -> Ordering {
    let rank = |tree: &Tree| match tree {
        Tree::Null => 0,
        Tree::String(_) => 1,
        Tree::Number(_) => 2,
        Tree::Bool(_) => 3,
        Tree::Array(_) => 4,
        Tree::Object(_) => 5,
    };
    let first_difference = |orders: &mut dyn Iterator<Item = Ordering>| {
        Iterator::find(&mut { orders }, |order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    match (a, b) {
        (Tree::String(a), Tree::String(b)) => a.cmp(b),
        (Tree::Bool(a), Tree::Bool(b)) => a.cmp(b),
        (Tree::Number(a), Tree::Number(b)) => {
            let key = |n: &serde_json::Number| (n.as_f64(), n.as_i128());
            // JSON has no NaN.
            key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal)
        }
        (Tree::Array(a), Tree::Array(b)) => first_difference(
            &mut a.iter().zip(b).map(|(a, b)| compare(a, b)).chain([a.len().cmp(&b.len())]),
        ),
        (Tree::Object(a), Tree::Object(b)) => first_difference(
            &mut (a.iter().zip(b).map(|(a, b)| a.0.cmp(b.0).then_with(|| compare(a.1, b.1))))
                .chain([a.len().cmp(&b.len())]),
        ),
        _ => rank(a).cmp(&rank(b)),
    }
}

impl Deref for Json {
    type Target = Tree;

    fn deref(&self) -> &Tree {
        &self.0
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Json {}

impl PartialOrd for Json {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Json {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self, other)
    }
}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

// Saved as text, so that formats which do not describe themselves can hold it.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tree: Result<Tree, _> = String::deserialize(deserializer)?.parse();
        tree.map(Self::from).map_err(serde::de::Error::custom)
    }
}
