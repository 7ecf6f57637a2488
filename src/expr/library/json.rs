use serde_json::{Value as Tree, json};
use transom_sdk::{JsonPath, Type, Value, Zone};

use super::argument::{Element, FromText, Object, Printed, shape, text_argument};
use super::function::functions;
use crate::expr::limits::{self, Budget, MAX_PATTERN_BYTES};
use crate::expr::outcome::{NoValue, Outcome, fault, quoted};

functions! {
    /// An object's member, or an array's element counting from 0, or from the end if negative.
    "->", "'{\"t\": [20, 21]}' -> 't' -> 0" => "20" {
        (json: &Tree, key: &str) -> Option<&Tree> { json.get(key) }
        (json: &Tree, index: i64) -> Option<&Tree> { element(json, index) }
    }

    /// `->`, as text.
    "->>", "'{\"state\": \"ON\"}' ->> 'state'" => "ON" {
        (json: &Tree, key: &str) -> Option<Printed> { json.get(key).and_then(Printed::json) }
        (json: &Tree, index: i64) -> Option<Printed> {
            element(json, index).and_then(Printed::json)
        }
    }

    /// What is at a path of keys and indexes.
    "#>", "'{\"t\": [20, 21]}' #> '{t,1}'" => "21" {
        (json: &Tree, path: Keys) -> Option<&Tree> { descend(json, &path.0) }
    }

    /// `#>`, as text.
    "#>>", "'{\"a\": {\"b\": \"c\"}}' #>> '{a,b}'" => "c" {
        (json: &Tree, path: Keys) -> Option<Printed> {
            descend(json, &path.0).and_then(Printed::json)
        }
    }

    /// Whether the first has everything in the second.
    "@>" | "json_contains" | "jsonb_contains", "'{\"a\": 1, \"b\": 2}' @> '{\"a\": 1}'" => "true" {
        (whole: &Tree, part: &Tree) -> bool { contains_or_holds(whole, part) }
    }

    /// Whether the second has everything in the first.
    "<@", "ARRAY[2] <@ ARRAY[1, 2]" => "true" {
        (part: &Tree, whole: &Tree) -> bool { contains_or_holds(whole, part) }
    }

    /// Whether an object has that key, or an array that string.
    "?" | "jsonb_exists", "'{\"battery\": 80}' ? 'battery'" => "true" {
        (json: &Tree, key: &str) -> bool {
            match json {
                Tree::Object(members) => members.contains_key(key),
                Tree::Array(items) => items.iter().any(|item| item == key),
                scalar => scalar == key,
            }
        }
    }

    /// `#>`, with the path as arguments.
    "json_extract_path" | "jsonb_extract_path",
    "json_extract_path('{\"t\": [20, 21]}', 't', 1)" => "21" {
        (json: &Tree, path: Vec<Printed>) -> Option<&Tree> { descend(json, &path) }
    }

    /// `#>>`, with the path as arguments.
    "json_extract_path_text" | "jsonb_extract_path_text",
    "json_extract_path_text('{\"a\": \"b\"}', 'a')" => "b" {
        (json: &Tree, path: Vec<Printed>) -> Option<Printed> {
            descend(json, &path).and_then(Printed::json)
        }
    }

    /// Everything that a JSON path selects, as an array. A path has `$`, `.key`, `["key"]`, `[0]`,
    /// `[-1]` or `[last]`, `[1:3]`, `.*`, `[*]`, and tests such as `? (@.t > 20 && @.on == true)`
    /// or `[?(@.t > 20)]`.
    "json_path_query_array" | "jsonb_path_query_array" | "json_path_query",
    "json_path_query_array('[{\"t\": 19}, {\"t\": 23}]', '$[*].t ? (@ > 20)')" => "[23]" {
        (json: &Tree, path: JsonPath) -> Tree { limits::array(path.select(json).into_iter().cloned())? }
    }

    /// The first thing that a JSON path selects.
    "json_path_query_first" | "jsonb_path_query_first",
    "json_path_query_first('{\"t\": [20, 21]}', '$.t[last]')" => "21" {
        (json: &Tree, path: JsonPath) -> Option<&Tree> { path.select(json).first().copied() }
    }

    /// Whether a JSON path selects anything.
    "json_path_exists" | "jsonb_path_exists", "json_path_exists('{\"a\": 1}', '$.b')" => "false" {
        (json: &Tree, path: JsonPath) -> bool { !path.select(json).is_empty() }
    }

    /// `object`, `array`, `string`, `number`, `boolean` or `null`.
    "json_typeof" | "jsonb_typeof", "json_typeof('[1]')" => "array" {
        (json: &Tree) -> &str { shape(json) }
    }

    /// A value as JSON. Text becomes a string, whereas `CAST(text AS JSON)` parses it.
    "to_json" | "to_jsonb", "to_json('on')" => "\"on\"" {
        (value: &Value) -> Option<Tree> { (!value.is_null()).then(|| value.to_json()) }
    }

    /// A number, or a string that spells one, as a JSON number. Unlike a FLOAT, it keeps every
    /// digit of an integer.
    "json_number", "json_number('\"21.50\"')" => "21.5" {
        (json: &Tree) -> Option<Tree> {
            let read = |ty| Value::from_json(json, ty, &Zone::UTC);
            let number = read(Type::Integer).or_else(|_| read(Type::Float)).map_err(fault)?;
            (!number.is_null()).then(|| number.to_json())
        }
    }

    /// JSON as it is written, whereas `CAST(json AS TEXT)` takes the quotes off a string.
    "json_serialize", "json_serialize(to_json('on'))" => "\"on\"" {
        (json: &Tree) -> String { json.to_string() }
    }

    /// An array of the arguments. Also written `ARRAY[a, b]`.
    "json_build_array" | "jsonb_build_array", "json_build_array(1, 'a', NULL)" => "[1,\"a\",null]" {
        (values: Vec<Element>) -> Tree { values.into_iter().map(|Element(tree)| tree).collect() }
    }

    /// An object of keys and values in turn.
    "json_build_object" | "jsonb_build_object",
    "json_build_object('room', 12, 'on', true)" => "{\"on\":true,\"room\":12}" {
        (keys_and_values: Vec<Element>) -> Tree {
            let all: Vec<_> = keys_and_values.into_iter().map(|Element(tree)| tree).collect();
            from_entries(&all)?
        }
    }

    /// An object from an array of keys and one of values, or from one array of keys and values in
    /// turn, of `[key, value]` pairs or of `{"key", "value"}` objects.
    "json_object" | "jsonb_object",
    "json_object(ARRAY['a', 'b'], ARRAY[1, 2])" => "{\"a\":1,\"b\":2}" {
        (entries: &[Tree]) -> Tree { from_entries(entries)? }
        (keys: &[Tree], values: &[Tree]) -> Tree {
            if keys.len() != values.len() {
                return Err(unpaired());
            }
            keys.iter().zip(values).map(|(key, value)| member(key, value)).collect::<Outcome<_>>()?
        }
    }

    /// An object's keys, as an array.
    "json_object_keys" | "jsonb_object_keys",
    "json_object_keys('{\"b\": 1, \"a\": 2}')" => "[\"a\",\"b\"]" {
        (object: &Object) -> Tree { object.keys().cloned().collect() }
    }

    /// An object's values, as an array in the order of their keys.
    "json_object_values", "json_object_values('{\"b\": 1, \"a\": 2}')" => "[2,1]" {
        (object: &Object) -> Tree { object.values().cloned().collect() }
    }

    /// An object's members, as an array for `UNNEST`.
    "json_entries", "json_entries('{\"a\": 1}')" => "[{\"key\":\"a\",\"value\":1}]" {
        (object: &Object) -> Tree {
            limits::array(object.iter().map(|(key, value)| json!({"key": key, "value": value})))?
        }
    }

    /// An object with only those keys.
    "json_pick", "json_pick('{\"a\": 1, \"b\": 2}', 'a')" => "{\"a\":1}" {
        (object: &Object, keys: Vec<&str>) -> Tree { retain(object, |key| keys.contains(&key)) }
    }

    /// An object without those keys.
    "json_delete" | "jsonb_delete", "json_delete('{\"a\": 1, \"b\": 2}', 'a')" => "{\"b\":2}" {
        (object: &Object, keys: Vec<&str>) -> Tree { retain(object, |key| !keys.contains(&key)) }
    }

    /// Puts a value at a path. Its last step is added if missing, unless `create` is false.
    "json_set" | "jsonb_set", "json_set('{\"t\": [20, 21]}', '{t,0}', '19')" => "{\"t\":[19,21]}" {
        (json: &Tree, path: Keys, value: &Tree, create: bool = true) -> Tree {
            let mut json = json.clone();
            set(&mut json, &path.0, value.clone(), create);
            json
        }
    }

    /// Without the members that are `null`, at any depth.
    "json_strip_nulls" | "jsonb_strip_nulls",
    "json_strip_nulls('{\"a\": null, \"b\": 1}')" => "{\"b\":1}" {
        (json: &Tree) -> Tree { strip_nulls(json) }
    }
}

text_argument!(JsonPath);

impl FromText<'_> for JsonPath {
    fn parse(text: &str) -> Outcome<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(fault(format!("a path of more than {MAX_PATTERN_BYTES} bytes")));
        }
        text.parse().map_err(fault)
    }
}

/// A path of keys and indexes, written `{a,0}` or as a JSON array.
struct Keys(Vec<String>);

text_argument!(Keys);

impl FromText<'_> for Keys {
    fn parse(text: &str) -> Outcome<Self> {
        if let Some(list) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            let mut budget = Budget::default();
            let mut is_quoted = false;
            let keys = list.split(|c| {
                is_quoted ^= c == '"';
                c == ',' && !is_quoted
            });
            let keys =
                keys.map(str::trim).filter(|key| !key.is_empty()).map(|key| key.trim_matches('"'));
            let counted = |key: &str| budget.spend(limits::BYTES_PER_ELEMENT).map(|()| key.into());
            return keys.map(counted).collect::<Outcome<_>>().map(Self);
        }
        let keys: Vec<Tree> = serde_json::from_str(text)
            .map_err(|_| fault(format!("{} is not a path such as '{{a,0}}'", quoted(text))))?;
        Ok(Self(keys.iter().filter_map(Printed::json).map(|key| key.0.into_owned()).collect()))
    }
}

fn descend<'a>(json: &'a Tree, path: &[impl AsRef<str>]) -> Option<&'a Tree> {
    path.iter().map(AsRef::as_ref).try_fold(json, |json, key| match json {
        Tree::Array(_) => element(json, key.parse().ok()?),
        _ => json.get(key),
    })
}

fn child_mut<'a>(json: &'a mut Tree, key: &str) -> Option<&'a mut Tree> {
    match json {
        Tree::Array(items) => position(items, key.parse().ok()?).map(|index| &mut items[index]),
        _ => json.get_mut(key),
    }
}

fn set(json: &mut Tree, path: &[String], value: Tree, create: bool) {
    let Some((last, before)) = path.split_last() else { return };
    let Some(parent) = before.iter().try_fold(json, |json, key| child_mut(json, key)) else {
        return;
    };
    if let Some(existing) = child_mut(parent, last) {
        *existing = value;
    } else if create {
        match (parent, last.parse::<i64>()) {
            (Tree::Object(members), _) => _ = members.insert(last.clone(), value),
            (Tree::Array(items), Ok(0..)) => items.push(value),
            (Tree::Array(items), Ok(_)) => items.insert(0, value),
            _ => {}
        }
    }
}

/// At the top only, an array also contains a bare scalar that it holds.
fn contains_or_holds(whole: &Tree, part: &Tree) -> bool {
    match whole {
        Tree::Array(items) if !part.is_array() && !part.is_object() => items.contains(part),
        _ => contains(whole, part),
    }
}

fn contains(whole: &Tree, part: &Tree) -> bool {
    match (whole, part) {
        (Tree::Object(whole), Tree::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| contains(whole, part)))
        }
        (Tree::Array(whole), Tree::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|whole| contains(whole, part)))
        }
        _ => whole == part,
    }
}

/// Merges two objects, or joins a string with another scalar. Anything else is joined as arrays, a
/// non-array being an array of one.
pub fn concatenate(a: &Tree, b: &Tree) -> Option<Tree> {
    let is_scalar = |json: &Tree| !json.is_array() && !json.is_object();
    Some(match (a, b) {
        (Tree::Object(a), Tree::Object(b)) => a.clone().into_iter().chain(b.clone()).collect(),
        (Tree::String(_), other) | (other, Tree::String(_)) if is_scalar(other) => {
            [Printed::json(a)?.0, Printed::json(b)?.0].concat().into()
        }
        _ => [unwrapped(a), unwrapped(b)].concat().into(),
    })
}

fn from_entries(entries: &[Tree]) -> Outcome<Tree> {
    let pair = |pair: &[Tree]| match pair {
        [key, value] => member(key, value),
        _ => Err(unpaired()),
    };
    let entry = |entry: &Tree| match entry {
        Tree::Array(items) => pair(items),
        _ => member(&entry["key"], &entry["value"]),
    };
    match entries.first() {
        Some(Tree::Array(_) | Tree::Object(_)) => entries.iter().map(entry).collect(),
        _ => entries.chunks(2).map(pair).collect(),
    }
}

fn member(key: &Tree, value: &Tree) -> Outcome<(String, Tree)> {
    let Printed(key) = Printed::json(key).ok_or_else(|| fault("a key that is NULL"))?;
    Ok((key.into_owned(), value.clone()))
}

fn unpaired() -> NoValue {
    fault("keys and values that do not pair up")
}

fn retain(object: &Object, is_kept: impl Fn(&str) -> bool) -> Tree {
    let kept = object.iter().filter(|(key, _)| is_kept(key));
    kept.map(|(key, value)| (key, value.clone())).collect()
}

fn strip_nulls(json: &Tree) -> Tree {
    match json {
        Tree::Object(members) => {
            let kept = members.iter().filter(|(_, value)| !value.is_null());
            kept.map(|(key, value)| (key, strip_nulls(value))).collect()
        }
        Tree::Array(items) => items.iter().map(strip_nulls).collect(),
        scalar => scalar.clone(),
    }
}

/// Where an index points, a negative one counting from the end.
fn position(items: &[Tree], index: i64) -> Option<usize> {
    let index = if index < 0 { items.len() as i64 + index } else { index };
    usize::try_from(index).ok().filter(|&index| index < items.len())
}

/// An array's element counting from 0, or from the end if negative.
fn element(json: &Tree, index: i64) -> Option<&Tree> {
    json.get(position(json.as_array()?, index)?)
}

/// An array's elements, or anything else by itself.
pub fn unwrapped(json: &Tree) -> &[Tree] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}
