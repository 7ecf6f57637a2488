use foldhash::{HashSet, HashSetExt};
use serde_json::Value as Tree;
use transom_sdk::{Type, Value, Zone};

use super::argument::{Element, Printed, as_array, at_least_0, wrong_shape};
use super::function::functions;
use super::json::unwrapped;
use crate::expr::limits::{self, join};
use crate::expr::outcome::{Outcome, fault};

functions! {
    /// An array's element counting from 1, or an object's member. JSON's `null` is NULL.
    "[]" | "subscript", "(ARRAY[10, 20, 30])[2]" => "20" {
        (array: &[Tree], n: i64) -> Option<&Tree> {
            let index = usize::try_from(n).ok().and_then(|n| n.checked_sub(1));
            index.and_then(|index| array.get(index)).filter(|item| !item.is_null())
        }
        (object: &Tree, key: &str) -> Option<&Tree> {
            object.get(key).filter(|item| !item.is_null())
        }
    }

    /// The number of elements.
    "cardinality" | "json_array_length" | "jsonb_array_length", "cardinality(ARRAY[4, 5])" => "2" {
        (array: &[Tree]) -> usize { array.len() }
    }

    /// The length of a dimension, or NULL if it has no elements.
    "array_length", "array_length(ARRAY[4, 5], 1)" => "2" {
        (array: &[Tree], dimension: i64 = 1) -> Option<usize> {
            let inner = (1..dimension).try_fold(array, |array, _| as_array(array.first()?).ok());
            inner.map(<[_]>::len).filter(|&length| length > 0 && dimension > 0)
        }
    }

    /// Whether the array holds that value.
    "array_contains", "array_contains(ARRAY['a', 'b'], 'b')" => "true" {
        (array: &[Tree], value: Element) -> bool { array.contains(&value.0) }
    }

    /// Whether the two share an element.
    "array_overlap", "array_overlap(ARRAY[1, 2], ARRAY[2, 3])" => "true" {
        (a: &[Tree], b: &[Tree]) -> bool { !set(a).is_disjoint(&set(b)) }
    }

    /// Where a value first is, counting from 1, or NULL.
    "array_position", "array_position(ARRAY['a', 'b'], 'b')" => "2" {
        (array: &[Tree], value: Element, start: i64 = 1) -> Option<i64> {
            positions(array, &value.0).find(|&position| position >= start)
        }
    }

    /// Everywhere that a value is.
    "array_positions", "array_positions(ARRAY[7, 8, 7], 7)" => "[1,3]" {
        (array: &[Tree], value: Element) -> Tree { positions(array, &value.0).collect() }
    }

    /// With one more element at the end.
    "array_append", "array_append(ARRAY[1], 2)" => "[1,2]" {
        (array: Option<&[Tree]>, value: Element) -> Tree {
            [array.unwrap_or_default(), &[value.0]].concat().into()
        }
    }

    /// With one more element at the start.
    "array_prepend", "array_prepend(0, ARRAY[1])" => "[0,1]" {
        (value: Element, array: Option<&[Tree]>) -> Tree {
            [&[value.0], array.unwrap_or_default()].concat().into()
        }
    }

    /// Joins arrays, leaving out NULLs.
    "array_cat" | "array_concat", "array_cat(ARRAY[1], ARRAY[2, 3])" => "[1,2,3]" {
        (arrays: Vec<Option<&[Tree]>>) -> Option<Tree> {
            arrays.iter().any(Option::is_some).then(|| copy(arrays.into_iter().flatten().flatten()))
        }
    }

    /// Without that value.
    "array_remove", "array_remove(ARRAY[1, NULL, 2], NULL)" => "[1,2]" {
        (array: &[Tree], value: Element) -> Tree { copy(array.iter().filter(|&x| *x != value.0)) }
    }

    /// With one value in place of another.
    "array_replace", "array_replace(ARRAY[1, -1], -1, 0)" => "[1,0]" {
        (array: &[Tree], old: Element, new: Element) -> Tree {
            limits::array(array.iter().map(|x| if *x == old.0 { &new.0 } else { x }).cloned())?
        }
    }

    /// The elements from `first` to `last`, counting from 1.
    "array_slice", "array_slice(ARRAY[1, 2, 3, 4], 2, 3)" => "[2,3]" {
        (array: &[Tree], first: i64, last: i64 = i64::MAX) -> Tree {
            copy(array.iter().take(at_least_0(last)).skip(at_least_0(first.saturating_sub(1))))
        }
    }

    /// In reverse order.
    "array_reverse", "array_reverse(ARRAY[1, 2])" => "[2,1]" {
        (array: &[Tree]) -> Tree { copy(array.iter().rev()) }
    }

    /// In order, `null` counting as the largest. Times and intervals sort as such.
    "array_sort", "array_sort(ARRAY[3, 1, 2])" => "[1,2,3]" {
        (array: &[Tree], descending: bool = false) -> Tree {
            let (mut sorted, key) = (array.to_vec(), sort_key(array));
            sorted.sort_by_cached_key(|item| key(&item));
            if descending { sorted.into_iter().rev().collect() } else { sorted.into() }
        }
    }

    /// The first of each set of equal elements.
    "array_distinct", "array_distinct(ARRAY[2, 1, 2])" => "[2,1]" {
        (array: &[Tree]) -> Tree { distinct(array) }
    }

    /// The distinct elements that are in either.
    "array_union", "array_union(ARRAY[1, 2], ARRAY[2, 3])" => "[1,2,3]" {
        (a: &[Tree], b: &[Tree]) -> Tree { distinct(a.iter().chain(b)) }
    }

    /// The distinct elements that are in both.
    "array_intersect", "array_intersect(ARRAY[1, 2], ARRAY[2, 3])" => "[2]" {
        (a: &[Tree], b: &[Tree]) -> Tree {
            let b = set(b);
            distinct(a.iter().filter(|item| b.contains(item)))
        }
    }

    /// The distinct elements that are only in the first.
    "array_except", "array_except(ARRAY[1, 2], ARRAY[2, 3])" => "[1]" {
        (a: &[Tree], b: &[Tree]) -> Tree {
            let b = set(b);
            distinct(a.iter().filter(|item| !b.contains(item)))
        }
    }

    /// With the elements of each inner array in its place.
    "array_flatten", "array_flatten('[[1, 2], 3]')" => "[1,2,3]" {
        (array: &[Tree]) -> Tree { copy(array.iter().flat_map(unwrapped)) }
    }

    /// The smallest element that is not `null`.
    "array_min", "array_min(ARRAY[3, 1, NULL])" => "1" {
        (array: &[Tree]) -> Option<&Tree> { non_null(array).min_by_key(sort_key(array)) }
    }

    /// The largest element that is not `null`.
    "array_max", "array_max(ARRAY[3, 1, NULL])" => "3" {
        (array: &[Tree]) -> Option<&Tree> { non_null(array).max_by_key(sort_key(array)) }
    }

    /// The sum of the elements that are not `null`.
    "array_sum", "array_sum(ARRAY[1, 2.5])" => "3.5" {
        (array: &[Tree]) -> Option<f64> { sum(array)? }
    }

    /// The mean of the elements that are not `null`.
    "array_avg", "array_avg(ARRAY[1, 2, NULL])" => "1.5" {
        (array: &[Tree]) -> Option<f64> { sum(array)?.map(|sum| sum / non_null(array).count() as f64) }
    }

    /// An array of one value, that many times.
    "array_fill", "array_fill(0, 3)" => "[0,0,0]" {
        (value: Element, times: i64) -> Tree {
            limits::array(std::iter::repeat_n(value.0, at_least_0(times)))?
        }
    }

    /// The integers from `first` to `last`, as an array.
    "generate_series" | "sequence", "generate_series(0, 10, 5)" => "[0,5,10]" {
        (first: i64, last: i64, step: i64 = 1) -> Tree {
            if step == 0 {
                return Err(fault("a step of 0"));
            }
            let all = std::iter::successors(Some(first), |n| n.checked_add(step));
            limits::array(all.take_while(|&n| if step > 0 { n <= last } else { n >= last }))?
        }
    }

    /// Joins the elements as text. `null` is left out, unless a text is given for it.
    "array_to_string" | "array_join", "array_to_string(ARRAY[1, NULL, 3], ',', '?')" => "1,?,3" {
        (array: &[Tree], separator: &str, null: Option<&str> = None) -> String {
            let text = |item| Printed::json(item).map(|text| text.0).or(null.map(Into::into));
            join(array.iter().filter_map(text), separator)?
        }
    }

    /// Splits a text, into characters if the separator is NULL. A part equal to `null` is NULL.
    "string_to_array", "string_to_array('a/b', '/')" => "[\"a\",\"b\"]" {
        (text: &str, separator: Option<&str>, null: Option<&str> = None) -> Tree {
            let item = |part| Some(part).filter(|&part| Some(part) != null);
            match separator {
                _ if text.is_empty() => Tree::Array(Vec::new()),
                None => limits::array(text.split_inclusive(|_| true).map(item))?,
                Some("") => limits::array([item(text)])?,
                Some(separator) => limits::array(text.split(separator).map(item))?,
            }
        }
    }
}

fn copy<'a>(items: impl Iterator<Item = &'a Tree>) -> Tree {
    items.cloned().collect()
}

fn set(array: &[Tree]) -> HashSet<&Tree> {
    array.iter().collect()
}

fn distinct<'a>(items: impl IntoIterator<Item = &'a Tree>) -> Tree {
    let mut seen = HashSet::new();
    copy(items.into_iter().filter(|&item| seen.insert(item)))
}

fn non_null(array: &[Tree]) -> impl Iterator<Item = &Tree> {
    array.iter().filter(|item| !item.is_null())
}

/// An array holds times and intervals as text, which does not sort as they do.
fn sort_key(array: &[Tree]) -> impl Fn(&&Tree) -> Value {
    let read = |item: &Tree, ty| {
        let text = item.as_str()?;
        Value::parse(text, ty, &Zone::UTC).ok().filter(|value| value.to_string() == text)
    };
    let is_type_of_all = |&ty: &Type| non_null(array).all(|item| read(item, ty).is_some());
    let ty = [Type::Timestamp, Type::Interval].into_iter().find(is_type_of_all);
    move |&item| match ty {
        Some(ty) => read(item, ty).into(),
        None => (!item.is_null()).then(|| item.clone()).into(),
    }
}

fn positions(array: &[Tree], value: &Tree) -> impl Iterator<Item = i64> {
    (1..).zip(array).filter_map(move |(position, item)| (item == value).then_some(position))
}

fn sum(array: &[Tree]) -> Outcome<Option<f64>> {
    non_null(array).try_fold(None, |sum, item| {
        let x = item.as_f64().ok_or_else(|| wrong_shape(item, "a number"))?;
        Ok(Some(sum.unwrap_or(0.0) + x))
    })
}
