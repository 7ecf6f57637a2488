//! SenML packs (RFC 8428), as rows.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD};
use serde_json::{Map, Number, Value as Tree, json};

const VERSION: f64 = 10.0;
/// A smaller time counts from now, and any other from 1970.
const FIRST_ABSOLUTE_TIME: f64 = (1 << 28) as f64;
/// Each record repeats the base name, so a long one would make a small pack huge.
const MAX_NAME: usize = 256;

/// A field's label in JSON, and in CBOR.
type Label = (&'static str, &'static str);

const BASE_VERSION: Label = ("bver", "-1");
const BASE_NAME: Label = ("bn", "-2");
const BASE_TIME: Label = ("bt", "-3");
const BASE_VALUE: Label = ("bv", "-5");
const BASE_SUM: Label = ("bs", "-6");
const NAME: Label = ("n", "0");
const VALUE: Label = ("v", "2");
const TEXT: Label = ("vs", "3");
const BOOLEAN: Label = ("vb", "4");
const SUM: Label = ("s", "5");
const TIME: Label = ("t", "6");
const DATA: Label = ("vd", "8");

/// An array with an object for each time in the pack, oldest first.
///
/// An object has `time`, and each measurement under its full name and under the last part of that
/// name, unless two measurements share the last part. `now` is in seconds since 1970.
pub fn rows(pack: &Tree, now: f64) -> Result<Tree, String> {
    let records = pack.as_array().ok_or("bad SenML: expected an array of records")?;
    let mut base = Base::default();
    let mut by_time = BTreeMap::<i64, Map<String, Tree>>::new();
    for (position, record) in records.iter().enumerate() {
        let fault = |why: String| format!("bad SenML: record {}: {why}", position + 1);
        let record = record.as_object().ok_or_else(|| fault("expected an object".into()))?;
        if let Some((name, time, value)) = base.resolve(&Record(record)).map_err(fault)? {
            let seconds = if time < FIRST_ABSOLUTE_TIME { now + time } else { time };
            by_time.entry((seconds * 1e6).round() as i64).or_default().insert(name, value);
        }
    }
    Ok(by_time.into_iter().map(|(micros, values)| row(micros as f64 / 1e6, values)).collect())
}

fn row(seconds: f64, mut values: Map<String, Tree>) -> Tree {
    let mut by_last_part = BTreeMap::<String, Option<Tree>>::new();
    for (name, value) in &values {
        let last = name.rsplit(['/', ':']).find(|part| !part.is_empty()).unwrap_or_default();
        let shared = |known: &mut Option<Tree>| *known = None;
        by_last_part.entry(last.into()).and_modify(shared).or_insert(Some(value.clone()));
    }
    let short = by_last_part.into_iter().filter_map(|(name, value)| Some((name, value?)));
    for (name, value) in short.chain([("time".into(), seconds.into())]) {
        values.entry(name).or_insert(value);
    }
    values.into()
}

/// The base fields, which hold until a later record replaces them.
#[derive(Default)]
struct Base<'a> {
    name: &'a str,
    time: Option<&'a Number>,
    value: Option<&'a Number>,
    sum: Option<&'a Number>,
}

impl<'a> Base<'a> {
    /// The record's full name, time and value, unless it has only base fields.
    fn resolve(&mut self, record: &Record<'a>) -> Result<Option<(String, f64, Tree)>, String> {
        if record.0.keys().any(|label| label.ends_with('_')) {
            return Err("it has an unknown field that must be understood".into());
        }
        if record.number(BASE_VERSION)?.and_then(Number::as_f64) > Some(VERSION) {
            return Err(format!("its version is above {VERSION}"));
        }
        self.name = record.typed(BASE_NAME, Tree::as_str)?.unwrap_or(self.name);
        self.time = record.number(BASE_TIME)?.or(self.time);
        self.value = record.number(BASE_VALUE)?.or(self.value);
        self.sum = record.number(BASE_SUM)?.or(self.sum);

        let name = [self.name, record.typed(NAME, Tree::as_str)?.unwrap_or_default()].concat();
        if name.len() > MAX_NAME {
            return Err(format!("its name is over {MAX_NAME} bytes"));
        }
        let times = self.time.into_iter().chain(record.number(TIME)?);
        let time = times.filter_map(Number::as_f64).sum();
        let value = [
            // A sensor that has no reading sends NaN, which is null by now.
            record.get(VALUE).filter(|value| value.is_null()).cloned(),
            record.number(VALUE)?.map(|value| add(self.value, value)),
            record.typed(TEXT, Tree::as_str)?.map(Tree::from),
            record.typed(BOOLEAN, Tree::as_bool)?.map(Tree::from),
            record.typed(DATA, bytes)?,
            record.number(SUM)?.map(|sum| add(self.sum, sum)),
        ];
        Ok(value.into_iter().flatten().next().map(|value| (name, time, value)))
    }
}

struct Record<'a>(&'a Map<String, Tree>);

impl<'a> Record<'a> {
    fn get(&self, (json, cbor): Label) -> Option<&'a Tree> {
        self.0.get(json).or_else(|| self.0.get(cbor))
    }

    fn number(&self, label: Label) -> Result<Option<&'a Number>, String> {
        self.typed(label, Tree::as_number)
    }

    fn typed<T>(
        &self,
        label: Label,
        read: impl FnOnce(&'a Tree) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let field = self.get(label).filter(|field| !field.is_null());
        field
            .map(|it| read(it).ok_or_else(|| format!("`{}` has the wrong type", label.0)))
            .transpose()
    }
}

/// Whole numbers stay exact.
fn add(base: Option<&Number>, number: &Number) -> Tree {
    let Some(base) = base else { return number.clone().into() };
    match base.as_i64().zip(number.as_i64()).and_then(|(a, b)| a.checked_add(b)) {
        Some(sum) => sum.into(),
        None => base.as_f64().zip(number.as_f64()).map(|(a, b)| a + b).into(),
    }
}

/// JSON has base64url. CBOR's bytes are in the convention's form already.
fn bytes(data: &Tree) -> Option<Tree> {
    let Some(text) = data.as_str() else { return data.get("base64").map(|_| data.clone()) };
    let bytes = URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    Some(json!({ "base64": BASE64.encode(bytes) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: f64 = 1.8e9;

    #[test]
    fn base_fields_hold_until_they_are_replaced() {
        let pack = json!([
            { "bn": "urn:dev:7:", "bt": 1.7e9, "bv": 20, "n": "temp", "v": 1.5 },
            { "n": "door", "vb": true },
            { "n": "temp", "t": -60, "v": 1 },
            { "bn": "meter/", "bt": 0, "bs": 9_007_199_254_740_992_i64 },
            { "n": "energy", "t": -5, "s": 1 },
        ]);
        let energy = 9_007_199_254_740_993_i64;
        let expected = json!([
            { "urn:dev:7:temp": 21, "temp": 21, "time": 1.7e9 - 60.0 },
            { "urn:dev:7:temp": 21.5, "temp": 21.5, "urn:dev:7:door": true, "door": true,
              "time": 1.7e9 },
            { "meter/energy": energy, "energy": energy, "time": NOW - 5.0 },
        ]);
        assert_eq!(rows(&pack, NOW).unwrap(), expected);
    }

    #[test]
    fn a_last_part_that_two_names_share_names_neither() {
        let pack = json!([{ "n": "3303/0/5700", "v": 21 }, { "n": "3304/0/5700", "vd": "-_8" }]);
        let row = json!({ "3303/0/5700": 21, "3304/0/5700": { "base64": "+/8=" }, "time": NOW });
        assert_eq!(rows(&pack, NOW).unwrap(), json!([row]));
    }

    #[test]
    fn a_bad_pack_is_refused_with_its_place() {
        for (pack, why) in [
            (json!({ "v": 1 }), "expected an array of records"),
            (json!([{}, 7]), "record 2: expected an object"),
            (json!([{ "v": "7" }]), "record 1: `v` has the wrong type"),
            (json!([{ "bver": 11 }]), "record 1: its version is above 10"),
            (json!([{ "bn": "n".repeat(257) }]), "record 1: its name is over 256 bytes"),
            (json!([{ "x_": 1 }]), "record 1: it has an unknown field that must be understood"),
        ] {
            assert_eq!(rows(&pack, NOW).unwrap_err(), format!("bad SenML: {why}"));
        }
    }
}
