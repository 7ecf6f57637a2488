//! SenML packs (RFC 8428), as rows.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD};
use serde_json::{Map, Number, Value as Tree, json};

const VERSION: u64 = 10;
/// The version of a pack that may use the secondary units of RFC 8798, which change nothing here.
const VERSION_WITH_SECONDARY_UNITS: u64 = 26;
/// A smaller time counts from now, and any other from 1970.
const FIRST_ABSOLUTE_TIME: f64 = (1 << 28) as f64;
/// Each record repeats the base name and unit, so a long one would make a small pack huge.
const MAX_NAME: usize = 256;

/// A field's label in JSON, and in CBOR.
type Label = (&'static str, &'static str);

const BASE_VERSION: Label = ("bver", "-1");
const BASE_NAME: Label = ("bn", "-2");
const BASE_TIME: Label = ("bt", "-3");
const BASE_UNIT: Label = ("bu", "-4");
const BASE_VALUE: Label = ("bv", "-5");
const BASE_SUM: Label = ("bs", "-6");
const NAME: Label = ("n", "0");
const UNIT: Label = ("u", "1");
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
    let (mut base, mut measurements) = (Base::default(), Vec::new());
    for (position, record) in records.iter().enumerate() {
        let fault = |why: String| format!("bad SenML: record {}: {why}", position + 1);
        let record = record.as_object().ok_or_else(|| fault("expected an object".into()))?;
        measurements.extend(base.resolve(&Record(record)).map_err(fault)?);
    }
    let names = Names::of(&measurements);
    let mut by_time = BTreeMap::<i64, Map<String, Tree>>::new();
    for measurement in &measurements {
        let time = measurement.time;
        let seconds = if time < FIRST_ABSOLUTE_TIME { now + time } else { time };
        let row = by_time.entry((seconds * 1e6).round() as i64).or_default();
        for name in names.of_measurement(measurement) {
            measurement.put(&name, row);
        }
    }
    let rows = by_time.into_iter().map(|(micros, mut row)| {
        row.entry("time").or_insert((micros as f64 / 1e6).into());
        Tree::from(row)
    });
    Ok(rows.collect())
}

/// A record, with the base fields applied.
struct Measurement<'a> {
    name: String,
    unit: Option<&'a str>,
    /// Whether its unit is the base unit, or neither is given.
    has_base_unit: bool,
    time: f64,
    value: Tree,
    sum: Option<Tree>,
}

impl Measurement<'_> {
    fn last_part(&self) -> &str {
        self.name.rsplit(['/', ':']).find(|part| !part.is_empty()).unwrap_or_default()
    }

    /// Adds it to a row under `name`. Its sum and its unit take no other measurement's name.
    fn put(&self, name: &str, row: &mut Map<String, Tree>) {
        row.insert(name.into(), self.value.clone());
        for (suffix, extra) in [("sum", self.sum.clone()), ("unit", self.unit.map(Tree::from))] {
            if let Some(extra) = extra {
                row.entry(format!("{name}_{suffix}")).or_insert(extra);
            }
        }
    }
}

/// Which names are ambiguous anywhere in a pack, so that each means the same in all its rows.
#[derive(Default)]
struct Names<'a> {
    by_last_part: BTreeMap<&'a str, BTreeSet<&'a str>>,
    units: BTreeMap<&'a str, BTreeSet<Option<&'a str>>>,
}

impl<'a> Names<'a> {
    fn of(measurements: &'a [Measurement]) -> Self {
        let mut names = Self::default();
        for it in measurements {
            names.by_last_part.entry(it.last_part()).or_default().insert(&it.name);
            names.units.entry(&it.name).or_default().insert(it.unit);
        }
        names
    }

    /// Where one name has several units, as a position's `lat` and `lon`, the unit is added to it.
    /// The name alone is then that of the base unit.
    fn of_measurement(&self, it: &Measurement) -> Vec<String> {
        let last_part = Some(it.last_part()).filter(|part| self.by_last_part[part].len() == 1);
        let names = [Some(it.name.as_str()), last_part].into_iter().flatten();
        let has_several_units = self.units[it.name.as_str()].len() > 1;
        let alone = names.clone().filter(|_| !has_several_units || it.has_base_unit);
        let unit = it.unit.filter(|_| has_several_units);
        let with_unit = names.filter_map(|name| Some(format!("{name}_{}", unit?)));
        alone.map(String::from).chain(with_unit).collect()
    }
}

/// The base fields, which hold until a later record replaces them.
#[derive(Default)]
struct Base<'a> {
    name: &'a str,
    unit: Option<&'a str>,
    time: Option<&'a Number>,
    value: Option<&'a Number>,
    sum: Option<&'a Number>,
}

impl<'a> Base<'a> {
    /// What the record says, unless it has only base fields.
    fn resolve(&mut self, record: &Record<'a>) -> Result<Option<Measurement<'a>>, String> {
        if record.0.keys().any(|label| label.ends_with('_')) {
            return Err("it has an unknown field that must be understood".into());
        }
        let version = record.typed(BASE_VERSION, Tree::as_f64)?.map_or(VERSION, |it| it as u64);
        if version > VERSION && version != VERSION_WITH_SECONDARY_UNITS {
            return Err(format!("its version is above {VERSION}"));
        }
        self.name = record.typed(BASE_NAME, Tree::as_str)?.unwrap_or(self.name);
        self.unit = record.typed(BASE_UNIT, Tree::as_str)?.or(self.unit);
        self.time = record.number(BASE_TIME)?.or(self.time);
        self.value = record.number(BASE_VALUE)?.or(self.value);
        self.sum = record.number(BASE_SUM)?.or(self.sum);

        let name = [self.name, record.typed(NAME, Tree::as_str)?.unwrap_or_default()].concat();
        let unit = record.typed(UNIT, Tree::as_str)?.or(self.unit);
        if name.len() + unit.map_or(0, str::len) > MAX_NAME {
            return Err(format!("its name is over {MAX_NAME} bytes"));
        }
        let times = self.time.into_iter().chain(record.number(TIME)?);
        let time = times.filter_map(Number::as_f64).sum();
        let sum = record.number(SUM)?.map(|sum| add(self.sum, sum));
        let value = [
            // A sensor that has no reading sends NaN, which is null by now.
            record.get(VALUE).filter(|value| value.is_null()).cloned(),
            record.number(VALUE)?.map(|value| add(self.value, value)),
            record.typed(TEXT, Tree::as_str)?.map(Tree::from),
            record.typed(BOOLEAN, Tree::as_bool)?.map(Tree::from),
            record.typed(DATA, bytes)?,
            sum.clone(),
        ];
        let (value, has_base_unit) = (value.into_iter().flatten().next(), unit == self.unit);
        Ok(value.map(|value| Measurement { name, unit, has_base_unit, time, value, sum }))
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
            { "meter/energy": energy, "energy": energy, "time": NOW - 5.0,
              "meter/energy_sum": energy, "energy_sum": energy },
        ]);
        assert_eq!(rows(&pack, NOW).unwrap(), expected);
    }

    #[test]
    fn a_name_with_several_units_is_told_apart_by_them() {
        let pack = json!([
            { "bn": "air", "bu": "%RH", "bver": 26, "v": 41 },
            { "u": "lat", "v": 48.5 },
            { "u": "lat", "t": 60, "v": 48.6 },
            { "bn": "load", "u": "W", "v": 300, "s": 91000 },
        ]);
        let rows = rows(&pack, NOW).unwrap();
        let columns = ["air", "air_%RH", "air_lat", "load", "load_sum", "load_unit"];
        let [now, later] =
            [0, 1].map(|row| Tree::from_iter(columns.map(|it| rows[row][it].clone())));
        assert_eq!(now, json!([41, 41, 48.5, 300, 91000, "W"]));
        assert_eq!(later, json!([null, null, 48.6, null, null, null]));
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
