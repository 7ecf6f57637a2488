//! The filters, functions and tests of templates: Jinja's, and those that Home Assistant adds or changes.

use std::collections::BTreeMap;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, State, Value, filters, functions};
use regex::{Regex, RegexBuilder};

use super::arguments::{Arguments, float, not, number};
use super::{Outcome, defined, invalid, operators};

/// In bytes, once compiled.
pub const LARGEST_REGEX: usize = 1 << 20;

/// Those of MiniJinja that make far more than they are given, or that Jinja lacks.
const LEFT_OUT: &[&str] = &["batch", "chain", "groupby", "indent", "pprint", "slice"];

type Filter = fn(&Arguments) -> Outcome;

const FILTERS: &[(&str, Filter)] = &[
    ("add", |it| it.or_default(2, || Ok((float(it.value()?)? + it.number(1, "amount")?).into()))),
    ("bitwise_and", |it| it.bitwise(|a, b| a & b)),
    ("bitwise_or", |it| it.bitwise(|a, b| a | b)),
    ("bitwise_xor", |it| it.bitwise(|a, b| a ^ b)),
    ("bool", |it| it.or_default(1, || boolean(it.value()?).map(Value::from))),
    ("dict", dict),
    ("float", |it| it.or_default(1, || float(it.value()?).map(Value::from))),
    ("from_json", |it| it.or_default(1, || from_json(it.value()?))),
    ("iif", iif),
    ("int", |it| it.or_default(1, || int(it))),
    ("is_defined", |it| it.value().cloned()),
    ("is_number", |it| Ok(is_number(it.value()?).into())),
    ("max", |it| Ok(it.candidates()?.max().unwrap_or_default())),
    ("min", |it| Ok(it.candidates()?.min().unwrap_or_default())),
    ("multiply", |it| {
        it.or_default(2, || Ok((float(it.value()?)? * it.number(1, "amount")?).into()))
    }),
    ("namespace", dict),
    ("regex_findall", |it| regex_findall(it, 2)),
    ("regex_findall_index", |it| {
        regex_findall(it, 3)?.get_item(&it.get(2, "index").unwrap_or(0.into()))
    }),
    ("regex_match", |it| {
        Ok(it.regex(2)?.find(&it.text()?).is_some_and(|it| it.start() == 0).into())
    }),
    ("regex_replace", regex_replace),
    ("regex_search", |it| Ok(it.regex(2)?.is_match(&it.text()?).into())),
    ("round", |it| it.or_default(3, || round(it))),
    ("sqrt", |it| it.or_default(1, || Ok(float(it.value()?)?.sqrt().into()))),
    ("states", |it| {
        let own = it.value()?.get_attr("state").ok().filter(|state| !state.is_undefined());
        own.ok_or_else(|| invalid("the states of other entities are not known"))
    }),
    ("to_json", to_json),
    ("tojson", to_json),
    // It is there to fit a limit of Home Assistant's, which a TEXT does not have.
    ("truncate", |it| it.value().cloned()),
];

pub fn library() -> Environment<'static> {
    let mut library = Environment::new();
    LEFT_OUT.iter().for_each(|name| library.remove_filter(name));
    for &(name, filter) in FILTERS {
        library.add_filter(name, move |all: Rest<Value>| filter(&Arguments::new(&all)));
    }
    library.add_filter("format", format);
    library.add_filter("range", functions::range);
    library.add_filter("trim", |value: Value, letters: Option<String>| {
        let is_trimmed = |c| letters.as_ref().map_or(char::is_whitespace(c), |it| it.contains(c));
        retouch(value, |text| text.trim_matches(is_trimmed).to_owned())
    });
    library.add_filter("lower", |value| retouch(value, |text| text.to_lowercase()));
    library.add_filter("upper", |value| retouch(value, |text| text.to_uppercase()));
    library.add_filter("title", |value| retouch(value, |text| filters::title(text.into())));
    library.add_filter("string", |value| retouch(value, |text| text));
    library.add_test("number", |value: &Value| number(value).is_some());
    library.add_test("is_number", |value: &Value| defined(value).map(is_number));
    library.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    library
}

/// `format % values`. Unlike MiniJinja's, it takes a float for `%d`, and no value too many.
fn format(state: &State, format: &Value, mut values: Rest<Value>) -> Outcome {
    let text = format.to_string().replace("%%", "");
    let mut conversions =
        text.split('%').skip(1).map(|it| it.chars().find(char::is_ascii_alphabetic));
    for value in values.0.iter_mut().filter(|value| value.kind() != ValueKind::Map) {
        let conversion =
            conversions.next().ok_or_else(|| invalid("a format has too few fields"))?;
        if let (Some('d' | 'i'), Some(x)) = (conversion, number(value))
            && !value.is_integer()
        {
            *value = whole(x.trunc())?;
        }
    }
    filters::format(state, format, values)
}

/// Changes a text. A value that is missing stays so, where Jinja would make it a blank reading.
fn retouch(value: Value, change: impl Fn(String) -> String) -> Value {
    if value.is_undefined() { value } else { change(value.to_string()).into() }
}

/// What only filters ask of their arguments.
impl Arguments<'_> {
    fn text(&self) -> Outcome<String> {
        self.value().map(Value::to_string)
    }

    fn bitwise(&self, combine: fn(i64, i64) -> i64) -> Outcome {
        let other = self.get(1, "second_value").unwrap_or_default();
        Ok(combine(self.value()?.clone().try_into()?, other.try_into()?).into())
    }

    /// Several values, or one list of them.
    fn candidates(&self) -> Outcome<impl Iterator<Item = Value>> {
        let all = match self.positional {
            [list] => defined(list)?.try_iter()?.collect(),
            several => several.to_vec(),
        };
        let first = all.first().cloned().unwrap_or_default();
        all.iter().try_for_each(|it| operators::order(it, &first).map(drop))?;
        if self.named.is_some() { Err(invalid("it takes no options")) } else { Ok(all.into_iter()) }
    }

    /// The second argument, with the flag `ignorecase` at this position.
    fn regex(&self, flag: usize) -> Outcome<Regex> {
        RegexBuilder::new(&self.get(1, "find").unwrap_or_default().to_string())
            .case_insensitive(self.get(flag, "ignorecase").is_some_and(|it| it.is_true()))
            .size_limit(LARGEST_REGEX)
            .build()
            .map_err(invalid)
    }
}

fn is_number(value: &Value) -> bool {
    float(value).is_ok_and(f64::is_finite)
}

fn boolean(value: &Value) -> Outcome<bool> {
    match value.as_str().map(|word| word.trim().to_lowercase()).as_deref() {
        Some("1" | "true" | "yes" | "on" | "enable") => Ok(true),
        Some("0" | "false" | "no" | "off" | "disable") => Ok(false),
        _ => number(value).map(|x| x != 0.0).ok_or_else(|| not("a boolean", value)),
    }
}

fn int(arguments: &Arguments) -> Outcome {
    let value = arguments.value()?;
    let base = arguments.get(2, "base").map_or(Ok(10), u32::try_from)?;
    let text = value.to_string().trim().to_lowercase();
    let (prefix, base) = match base {
        _ if value.kind() != ValueKind::String => ("", 10),
        2 => ("0b", 2),
        8 => ("0o", 8),
        16 => ("0x", 16),
        3..=36 => ("", base),
        _ => return Err(invalid("the base is not 2 to 36")),
    };
    let exact = i128::from_str_radix(text.strip_prefix(prefix).unwrap_or(&text), base);
    exact.map(Value::from).or_else(|_| whole(float(value)?.trunc()))
}

fn whole(x: f64) -> Outcome {
    if x.abs() < 1e38 { Ok((x as i128).into()) } else { Err(not("finite", &x.into())) }
}

fn round(arguments: &Arguments) -> Outcome {
    let (x, digits) = (float(arguments.value()?)?, arguments.number(1, "precision")? as i8);
    let unit = 10_f64.powi(digits.into());
    let rounded = match arguments.get(2, "method").as_ref().and_then(Value::as_str) {
        Some("ceil") => (x * unit).ceil() / unit,
        Some("floor") => (x * unit).floor() / unit,
        Some("half") => (x * 2.0).round_ties_even() / 2.0,
        _ => match usize::try_from(digits) {
            // Printing rounds the exact value, as Python does: 2.675 is a little less than it looks.
            Ok(digits) => format!("{x:.digits$}").parse().map_err(invalid)?,
            Err(_) => (x * unit).round_ties_even() / unit,
        },
    };
    if digits == 0 { whole(rounded.trunc()) } else { Ok(rounded.into()) }
}

fn iif(arguments: &Arguments) -> Outcome {
    let value = arguments.get(0, "value").unwrap_or_default();
    let chosen = match arguments.get(3, "if_none") {
        Some(if_none) if value.is_none() => Some(if_none),
        _ if value.is_true() => arguments.get(1, "if_true"),
        _ => arguments.get(2, "if_false"),
    };
    Ok(chosen.unwrap_or(value.is_true().into()))
}

/// A map of the entries of maps, of lists of pairs, and of the named arguments.
fn dict(arguments: &Arguments) -> Outcome {
    let mut entries = BTreeMap::new();
    for source in arguments.positional.iter().chain(arguments.named) {
        for item in defined(source)?.try_iter()? {
            let (key, value) = match source.kind() {
                ValueKind::Map => (item.clone(), source.get_item(&item)?),
                _ => (item.get_item_by_index(0)?, item.get_item_by_index(1)?),
            };
            entries.insert(key, value);
        }
    }
    Ok(Value::from_object(entries))
}

fn from_json(text: &Value) -> Outcome {
    text.to_string().parse::<serde_json::Value>().map(Value::from_serialize).map_err(invalid)
}

/// A value that is missing from a message must not become a null in it.
fn to_json(arguments: &Arguments) -> Outcome {
    let value = arguments.value()?;
    if value.kind() == ValueKind::Map {
        value.try_iter()?.try_for_each(|key| defined(&value.get_item(&key)?).map(drop))?;
    }
    serde_json::to_string(value).map(Value::from).map_err(invalid)
}

fn regex_findall(arguments: &Arguments, flag: usize) -> Outcome {
    let (regex, text) = (arguments.regex(flag)?, arguments.text()?);
    let matches = regex.captures_iter(&text).map(|found| {
        let groups: Vec<_> = found.iter().map(|it| it.map_or("", |it| it.as_str())).collect();
        match groups[..] {
            [only] | [_, only] => Value::from(only),
            _ => groups.into_iter().skip(1).collect(),
        }
    });
    Ok(matches.collect())
}

fn regex_replace(arguments: &Arguments) -> Outcome {
    let python = arguments.get(2, "replace").unwrap_or_default().to_string().replace('$', "$$");
    let replacement = (1..10)
        .fold(python, |text, group| text.replace(&format!("\\{group}"), &format!("${{{group}}}")));
    Ok(arguments.regex(3)?.replace_all(&arguments.text()?, replacement).into_owned().into())
}
