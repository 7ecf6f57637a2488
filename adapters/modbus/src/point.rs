//! One value of a register map, such as `holding 10 int16 scale 0.1`.

use std::fmt;
use std::str::FromStr;

use transom_sdk::{Error, Type, Value, Zone};

use crate::number::{Format, Kind, Number};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Coil,
    Discrete,
    Input,
    Holding,
}

/// Each with its word, and the digit that a manual's numbers start with.
const TABLES: [(Table, &str, char); 4] = [
    (Table::Coil, "coil", '0'),
    (Table::Discrete, "discrete", '1'),
    (Table::Input, "input", '3'),
    (Table::Holding, "holding", '4'),
];

/// What SunSpec has for a scale factor that a device lacks.
const NO_FACTOR: u16 = 0x8000;
/// In registers: the most that one request can write.
const LONGEST_STRING: i128 = 123;

const FORMATS: [(&str, Kind, u16); 8] = [
    ("int16", Kind::Signed, 1),
    ("uint16", Kind::Unsigned, 1),
    ("int32", Kind::Signed, 2),
    ("uint32", Kind::Unsigned, 2),
    ("int64", Kind::Signed, 4),
    ("uint64", Kind::Unsigned, 4),
    ("float32", Kind::Float, 2),
    ("float64", Kind::Float, 4),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub table: Table,
    /// As on the wire, from 0.
    pub address: u16,
    pub format: Format,
    pub bit: Option<u8>,
    scale: f64,
    offset: f64,
    /// What the device sends when it has no value.
    null: Option<i128>,
    /// The address of a signed power of ten that the value is multiplied by, as in SunSpec.
    factor: Option<u16>,
    is_string: bool,
}

/// Some consecutive registers, or bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub table: Table,
    pub first: u16,
    last: u16,
}

impl Span {
    pub fn count(self) -> u32 {
        u32::from(self.last - self.first) + 1
    }

    /// The least span that holds both.
    pub fn join(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last), ..self }
    }

    /// How many addresses lie between it and a span that starts no sooner.
    pub fn gap_to(self, next: Self) -> u32 {
        next.first.saturating_sub(self.last).saturating_sub(1).into()
    }

    /// Its part of `words`, which were read of `whole`.
    pub fn within(self, whole: Self, words: &[u16]) -> &[u16] {
        let start = usize::from(self.first.wrapping_sub(whole.first));
        words.get(start..start + self.count() as usize).unwrap_or_default()
    }
}

impl FromStr for Point {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.to_lowercase();
        let mut words = text.split_whitespace();
        let (table, address) = place(&mut words).ok_or_else(|| {
            Error::new(
                "expected coil, discrete, input or holding and an address from 0 to 65535, or a \
                 manual's number such as 40001",
            )
        })?;
        let mut point = Self {
            table,
            address,
            format: Format::PLAIN,
            bit: None,
            scale: 1.0,
            offset: 0.0,
            null: None,
            factor: None,
            is_string: false,
        };
        let is_by_number = text.trim_start().starts_with(|c: char| c.is_ascii_digit());
        while let Some(word) = words.next() {
            if table.has_bits() {
                return Err(Error::new(format!(
                    "a {table} is one bit, so `{word}` has no meaning"
                )));
            }
            point.set(word, &mut words, is_by_number)?;
        }
        let is_scaled = point.is_scaled() || point.factor.is_some();
        let is_reversed = point.format.is_low_word_first;
        if point.bit.is_some() && (point.format.length > 1 || is_scaled) {
            return Err(Error::new("a `bit` is of one register, and is not scaled"));
        } else if point.is_string && (is_scaled || is_reversed || point.bit.is_some()) {
            return Err(Error::new("a `string` takes only `badc`, for swapped bytes"));
        } else if address.checked_add(point.format.length - 1).is_none() {
            return Err(Error::new("it runs past address 65535"));
        }
        Ok(point)
    }
}

impl Point {
    /// `is_by_number` says that addresses are written as a manual's numbers.
    fn set<'a>(
        &mut self,
        word: &str,
        rest: &mut impl Iterator<Item = &'a str>,
        is_by_number: bool,
    ) -> Result<(), Error> {
        let needs = |what| Error::new(format!("`{word}` needs {what} after it"));
        let real = |text: Option<&str>| text?.parse().ok().filter(|x: &f64| x.is_finite());
        match (word, FORMATS.iter().find(|(name, ..)| *name == word)) {
            (_, Some(&(_, kind, length))) => {
                (self.format, self.is_string) = (Format { kind, length, ..self.format }, false);
            }
            ("string", _) => {
                let length = whole(rest.next()).filter(|it| (1..=LONGEST_STRING).contains(it));
                let length = length.ok_or_else(|| needs("a number of registers from 1 to 123"))?;
                (self.format.length, self.is_string) = (length as u16, true);
            }
            ("sf", _) => {
                let address = match is_by_number {
                    true => place(rest).filter(|(table, _)| *table == self.table).map(|it| it.1),
                    false => whole(rest.next()).and_then(|address| address.try_into().ok()),
                };
                let what = "the scale factor's address, written as the value's is,";
                self.factor = Some(address.ok_or_else(|| needs(what))?);
            }
            ("abcd" | "cdab" | "badc" | "dcba", _) => {
                self.format.is_low_word_first = word.starts_with(['c', 'd']);
                self.format.is_low_byte_first = word.starts_with(['b', 'd']);
            }
            ("scale", _) => {
                let scale = real(rest.next()).filter(|scale| *scale != 0.0);
                self.scale = scale.ok_or_else(|| needs("a number other than 0"))?;
            }
            ("offset", _) => self.offset = real(rest.next()).ok_or_else(|| needs("a number"))?,
            ("null", _) => {
                self.null = Some(whole(rest.next()).ok_or_else(|| needs("a whole number"))?)
            }
            ("bit", _) => {
                let bit = whole(rest.next()).filter(|bit| (0..16).contains(bit));
                self.bit = Some(bit.ok_or_else(|| needs("a number from 0 to 15"))? as u8);
            }
            _ => {
                let types = FORMATS.map(|(name, ..)| name).join(", ");
                return Err(Error::new(format!(
                    "`{word}` is none of {types}, string, abcd, cdab, badc, dcba, bit, scale, sf, offset \
                     and null"
                )));
            }
        }
        Ok(())
    }

    pub fn is_string(&self) -> bool {
        self.is_string
    }

    pub fn value_span(&self) -> Span {
        Span {
            table: self.table,
            first: self.address,
            last: self.address + (self.format.length - 1),
        }
    }

    pub fn factor_span(&self) -> Option<Span> {
        self.factor.map(|address| Span { table: self.table, first: address, last: address })
    }

    /// What must be read for it: its value, with any scale factor.
    pub fn span(&self) -> Span {
        self.factor_span().map_or(self.value_span(), |factor| factor.join(self.value_span()))
    }

    /// The point as it is while its scale factor has this register, if that gives one.
    pub fn scaled_by(&self, factor: Option<u16>) -> Result<Option<Self>, Error> {
        let power = match factor {
            None => return Ok(Some(self.clone())),
            Some(NO_FACTOR) => return Ok(None),
            Some(factor) => factor.cast_signed(),
        };
        if !(-10..=10).contains(&power) {
            return Err(Error::new(format!("its scale factor is {power}, and not from -10 to 10")));
        }
        // SunSpec's marks for a value that a device lacks.
        let span = 1_i128 << (16 * self.format.length);
        let lacking = match self.format.kind {
            Kind::Signed => Some(span / 2),
            Kind::Unsigned => Some(span - 1),
            Kind::Float => None,
        };
        let scale = self.scale * 10_f64.powi(power.into());
        Ok(Some(Self { scale, null: self.null.or(lacking), ..self.clone() }))
    }

    fn is_scaled(&self) -> bool {
        self.scale != 1.0 || self.offset != 0.0
    }

    /// Its value in `words`, which are its registers, or a bit as 0 or 1.
    pub fn read(&self, words: &[u16], ty: Type) -> Result<Value, Error> {
        if self.is_string {
            return Ok(self.read_string(words));
        }
        let (bits, number) = (self.format.bits(words), self.format.read(words));
        if self.null.is_some_and(|null| {
            null == i128::from(bits) || null as f64 == number.real() && null < 0
        }) {
            return Ok(Value::Null);
        }
        let value = match (self.bit, number) {
            (Some(bit), _) => (bits >> bit & 1 == 1).into(),
            _ if self.table.has_bits() || ty == Type::Boolean => (number.real() != 0.0).into(),
            _ if self.is_scaled() => tidy(number.real() * self.scale + self.offset).into(),
            (None, Number::Whole(n)) => {
                i64::try_from(n).map_or(number.real().into(), Value::Integer)
            }
            (None, Number::Real(x)) => x.into(),
        };
        Value::convert(&value, ty, &Zone::UTC)
    }

    /// The words that give it `value`. Those of a bit are 0 or 1.
    pub fn write(&self, value: &Value) -> Result<Vec<u16>, Error> {
        let number = match *value {
            Value::Text(ref text) if self.is_string => return self.write_string(text),
            Value::Boolean(flag) => Number::Whole(flag.into()),
            Value::Integer(n) => Number::Whole(n.into()),
            Value::Float(x) => Number::Real(x),
            _ => return Err(Error::new(format!("{self} cannot be set to {value}"))),
        };
        let words = match number {
            Number::Whole(bit @ (0 | 1)) if self.is_bit() => Some(vec![bit as u16]),
            _ if self.is_bit() => None,
            _ if self.is_scaled() => {
                self.format.write(Number::Real((number.real() - self.offset) / self.scale))
            }
            _ => self.format.write(number),
        };
        words.ok_or_else(|| Error::new(format!("{value} does not fit in {self}")))
    }

    /// Text ends at a NUL, and some devices pad it with spaces.
    fn read_string(&self, words: &[u16]) -> Value {
        let bytes = self.format.reorder(words.to_vec()).into_iter().flat_map(u16::to_be_bytes);
        let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).trim_end_matches(' ').into()
    }

    fn write_string(&self, text: &str) -> Result<Vec<u16>, Error> {
        let (mut bytes, room) = (text.as_bytes().to_vec(), 2 * usize::from(self.format.length));
        if bytes.len() > room {
            return Err(Error::new(format!("{self} holds only {room} bytes of text")));
        }
        bytes.resize(room, 0);
        let words = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        Ok(self.format.reorder(words.collect()))
    }

    fn is_bit(&self) -> bool {
        self.table.has_bits() || self.bit.is_some()
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.table, self.address)
    }
}

impl Table {
    pub fn has_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TABLES.iter().find(|(table, ..)| table == self).map_or("", |(_, word, _)| word))
    }
}

/// `holding 10`, or the same as a manual has it: `40011` or `400011`.
fn place<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<(Table, u16)> {
    let first = words.next()?;
    let (table, word, _) =
        TABLES.iter().find(|(_, word, digit)| first == *word || first.starts_with(*digit))?;
    let address = match first.len() {
        _ if first == *word => whole(words.next())?,
        5 | 6 => i128::from(first[1..].parse::<u32>().ok()?) - 1,
        _ => return None,
    };
    Some((*table, address.try_into().ok()?))
}

fn whole(text: Option<&str>) -> Option<i128> {
    match text?.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => text?.parse().ok(),
    }
}

/// Without the error in the last digits that scaling by a tenth leaves.
fn tidy(x: f64) -> f64 {
    format!("{x:.13e}").parse().unwrap_or(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_and_written_in_each_form() {
        let cases: &[(&str, &[u16], Value)] = &[
            ("40011 float32", &[0x4366, 0x199A], 230.1.into()),
            ("input 0 float32 cdab", &[0x199A, 0x4366], 230.1.into()),
            ("input 0 BADC float32", &[0x6643, 0x9A19], 230.1.into()),
            ("input 0 float32 dcba", &[0x9A19, 0x6643], 230.1.into()),
            ("holding 0xA int16 scale 0.1", &[0xFFCB], (-5.3).into()),
            ("holding 1 scale 0.1 offset -40", &[615], 21.5.into()),
            ("holding 1 int64 cdab", &[0xFFFE, 0xFFFF, 0xFFFF, 0xFFFF], (-2).into()),
            ("holding 1 uint64", &[0x7FFF, 0xFFFF, 0xFFFF, 0xFFFF], i64::MAX.into()),
            ("holding 1 float64", &[0x3FF8, 0, 0, 0], 1.5.into()),
            ("00001", &[1], true.into()),
            ("holding 1 string 3", &[0x4142, 0x4300, 0], "ABC".into()),
            ("holding 1 string 2 badc", &[0x4241, 0x4443], "ABCD".into()),
        ];
        for (text, words, value) in cases {
            let point: Point = text.parse().unwrap();
            assert_eq!(point.read(words, value.type_of().unwrap()).as_ref(), Ok(value), "{text}");
            assert_eq!(point.write(value).as_deref(), Ok(*words), "{text}");
        }
    }

    #[test]
    fn a_scale_factor_is_a_power_of_ten() {
        let point: Point = "40072 int16 sf 40076".parse().unwrap();
        assert_eq!((point.span().first, point.span().count()), (71, 5));
        let read = |word, factor: i16| {
            let scaled = point.scaled_by(Some(factor.cast_unsigned()));
            scaled.map(|it| it.map(|it| it.read(&[word], Type::Float).unwrap())).ok()
        };
        assert_eq!(read(2301, -1), Some(Some(230.1.into())));
        assert_eq!(read(12, 3), Some(Some(12000.0.into())));
        assert_eq!(read(0x8000, -1), Some(Some(Value::Null)));
        assert_eq!([read(1, i16::MIN), read(1, 99)], [Some(None), None]);
    }

    #[test]
    fn markers_are_null_and_nothing_wraps_around() {
        let point = |text: &str| text.parse::<Point>().unwrap();
        for text in ["input 0 int16 null 0x8000 scale 0.1", "input 0 int16 null -32768"] {
            assert_eq!(point(text).read(&[0x8000], Type::Float), Ok(Value::Null));
        }
        assert_eq!(point("input 0 float32").read(&[0x7FC0, 0], Type::Float), Ok(Value::Null));
        assert_eq!(point("input 0 bit 3").read(&[8], Type::Boolean), Ok(true.into()));
        assert_eq!(point("400011").to_string(), "holding 10");
        for (text, value) in
            [("40001", -1), ("40001", 65536), ("40001 int16", 32768), ("coil 0", 2)]
        {
            assert!(point(text).write(&value.into()).is_err(), "{value} in {text}");
        }
        for text in [
            "",
            "10",
            "40000",
            "4é001",
            "holding",
            "holding 65535 int32",
            "coil 0 int16",
            "40001 scale 0",
            "40001 sf 30002",
            "holding 0 string 0",
            "holding 0 string 4 sf 9",
        ] {
            assert!(text.parse::<Point>().is_err(), "{text}");
        }
    }
}
