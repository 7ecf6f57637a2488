//! Datapoint types, which say what the bytes of a telegram mean.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::civil;
use transom_sdk::{Date, Error, Timestamp, Type, Value, Zone, excerpt};

use crate::frame::latin1;
use crate::telegram::Data;

/// The code for "invalid" in 9.xxx and 8.010.
const INVALID: u16 = 0x7FFF;
const TEXT_BYTES: usize = 14;
const HVAC_MODES: [&str; 5] = ["auto", "comfort", "standby", "economy", "protection"];
/// The flags of 19.001 for a fault, and for a missing year, date or time.
const NO_DATE_TIME: u8 = 0x80 | 0x10 | 0x08 | 0x02;
const NO_WORKING_DAY: u8 = 0x20;
const SUMMER_TIME: u8 = 0x01;

/// A datapoint type that is supported.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dpt {
    pub main: u16,
    pub sub: Option<u16>,
    format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Boolean,
    /// A value and a priority, as a number from 0 to 3.
    Priority,
    /// A step from 1 to 7, with the direction as its sign. Zero stops.
    Step,
    /// A byte whose 255 stands for this much.
    Scaled(f64),
    /// An integer that counts in this power of ten.
    Integer {
        bytes: usize,
        is_signed: bool,
        exponent: i32,
    },
    Float16,
    Float32,
    Time,
    Date,
    DateTime,
    /// Characters up to this one.
    Text(char),
    /// A scene from 1 to 64. It is negative if it is to be stored.
    Scene {
        can_store: bool,
    },
}

impl Format {
    fn of(main: u16, sub: Option<u16>) -> Option<Self> {
        let unsigned = |bytes, exponent| Self::Integer { bytes, is_signed: false, exponent };
        let signed = |bytes, exponent| Self::Integer { bytes, is_signed: true, exponent };
        Some(match (main, sub) {
            (1, _) => Self::Boolean,
            (2, _) => Self::Priority,
            (3, _) => Self::Step,
            (5, Some(1)) => Self::Scaled(100.0),
            (5, Some(3)) => Self::Scaled(360.0),
            (5 | 20 | 21, _) | (6, Some(20)) => unsigned(1, 0),
            (6, _) => signed(1, 0),
            (7, Some(3)) => unsigned(2, 1),
            (7, Some(4)) => unsigned(2, 2),
            (7 | 22, _) => unsigned(2, 0),
            (8, Some(3)) => signed(2, 1),
            (8, Some(4)) => signed(2, 2),
            (8, Some(10)) => signed(2, -2),
            (8, _) => signed(2, 0),
            (9, _) => Self::Float16,
            (10, _) => Self::Time,
            (11, _) => Self::Date,
            (12, _) => unsigned(4, 0),
            (13, Some(2)) => signed(4, -4),
            (13, _) => signed(4, 0),
            (14, _) => Self::Float32,
            (16, Some(0)) => Self::Text('\x7F'),
            (16, _) => Self::Text('\u{FF}'),
            (17, _) => Self::Scene { can_store: false },
            (18, _) => Self::Scene { can_store: true },
            (19, _) => Self::DateTime,
            (29, _) => signed(8, 0),
            (232, _) => unsigned(3, 0),
            _ => return None,
        })
    }

    /// How many bytes follow the service. With none, the value shares the service's byte.
    fn length(self) -> usize {
        match self {
            Self::Boolean | Self::Priority | Self::Step => 0,
            Self::Scaled(_) | Self::Scene { .. } => 1,
            Self::Integer { bytes, .. } => bytes,
            Self::Float16 => 2,
            Self::Time | Self::Date => 3,
            Self::Float32 => 4,
            Self::DateTime => 8,
            Self::Text(_) => TEXT_BYTES,
        }
    }
}

/// `9.001` or `9`, or as ETS writes them: `DPST-9-1` or `DPT-9`.
impl FromStr for Dpt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let numbers = ["dpst-", "dpt-", "dpt"].iter().find_map(|it| lower.strip_prefix(it));
        let numbers = numbers.unwrap_or(&lower).trim().split(['.', '-']).map(str::parse::<u16>);
        let (main, sub) = match numbers.collect::<Vec<_>>()[..] {
            [Ok(main)] => (main, None),
            [Ok(main), Ok(sub)] => (main, Some(sub)),
            _ => {
                let why = format!("`{}` is not a datapoint type, such as 9.001", excerpt(text));
                return Err(Error::new(why));
            }
        };
        if (main, sub) == (5, None) {
            return Err(Error::new(
                "type 5 leaves the scale open: 5.001 is a percentage, 5.003 an angle and 5.010 a count",
            ));
        }
        let format = Format::of(main, sub);
        let format = format.ok_or_else(|| Error::new(format!("type {main} is not supported")))?;
        Ok(Self { main, sub, format })
    }
}

impl fmt::Display for Dpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.main)?;
        self.sub.map_or(Ok(()), |sub| write!(f, ".{sub:03}"))
    }
}

impl Dpt {
    /// The SQL type that holds its values best.
    pub fn sql_type(self) -> Type {
        match self.format {
            Format::Boolean => Type::Boolean,
            Format::Integer { exponent: 0.., .. } => Type::Integer,
            Format::Priority | Format::Step | Format::Scene { .. } => Type::Integer,
            Format::Integer { .. } | Format::Scaled(_) => Type::Float,
            Format::Float16 | Format::Float32 => Type::Float,
            Format::Time | Format::Text(_) => Type::Text,
            Format::Date => Type::Date,
            Format::DateTime => Type::Timestamp,
        }
    }

    pub fn fits(self, ty: Type) -> bool {
        let is_numeric = matches!(self.sql_type(), Type::Boolean | Type::Integer | Type::Float);
        [self.sql_type(), Type::Text].contains(&ty)
            || is_numeric && matches!(ty, Type::Integer | Type::Float)
            || matches!((self.format, ty), (Format::Time, Type::Time))
    }

    /// Whether a device that reports `state` has done `command`. Actuators keep a percentage in
    /// steps of their own, and may report the next code.
    pub fn agrees(self, command: &Data, state: &Data) -> bool {
        let value = |data| self.decode(data, Type::Text, &Zone::UTC).ok();
        match (self.format, command, state) {
            (Format::Scaled(_), Data::Bytes(a), Data::Bytes(b)) => {
                matches!((&a[..], &b[..]), ([a], [b]) if a.abs_diff(*b) <= 1)
            }
            // 9.xxx has several codes for one value.
            _ => value(command) == value(state),
        }
    }

    /// The value of `data`, as a `ty` that [fits](Self::fits). An INTEGER is rounded.
    pub fn decode(self, data: &Data, ty: Type, zone: &Zone) -> Result<Value, Error> {
        let (length, bytes) = match data {
            Data::Bits(bits) => (0, std::slice::from_ref(bits)),
            Data::Bytes(bytes) => (bytes.len(), &bytes[..]),
        };
        if length != self.format.length() {
            let [found, wanted] = [length, self.format.length()].map(size);
            return Err(Error::new(format!("it has {found}, and type {self} has {wanted}")));
        }
        let raw = bytes.iter().fold(0_u64, |raw, &byte| raw << 8 | u64::from(byte));
        let value = match self.format {
            Format::Boolean if raw <= 1 => (raw == 1).into(),
            Format::Priority if raw <= 3 => Value::Integer(raw as i64),
            Format::Step if raw <= 15 => with_sign(raw & 7, raw & 8 == 0),
            Format::Boolean | Format::Priority | Format::Step => {
                return Err(Error::new(format!("{raw} has more bits than type {self}")));
            }
            Format::Scaled(full) => decode_scaled(raw as f64, full).into(),
            Format::Integer { .. } if self.invalid_code() == Some(raw) => Value::Null,
            Format::Integer { bytes, is_signed, exponent } => {
                let spare = if is_signed { 64 - 8 * bytes } else { 0 };
                let count = (raw as i64) << spare >> spare;
                match u32::try_from(exponent) {
                    Ok(exponent) => Value::Integer(count * 10_i64.pow(exponent)),
                    Err(_) => (count as f64 / 10_f64.powi(-exponent)).into(),
                }
            }
            Format::Float16 => decode_float16(raw as u16).into(),
            // By way of its digits, so that 230.1 does not become 230.100006.
            Format::Float32 => f32::from_bits(raw as u32).to_string().parse::<f64>().ok().into(),
            Format::Time => decode_time(bytes).map(|time| time.to_string()).into(),
            Format::Date => decode_date(bytes).into(),
            Format::DateTime => decode_date_time(bytes, zone).into(),
            Format::Text(_) => latin1(bytes).into(),
            Format::Scene { can_store } => with_sign((raw & 63) + 1, can_store && raw >= 0x80),
        };
        match (value, ty) {
            (Value::Float(x), Type::Integer) => Value::float(x.round()).convert(ty, zone),
            (Value::Integer(n), Type::Text) if n < self.names().len() as i64 && n >= 0 => {
                Ok(self.names()[n as usize].into())
            }
            (value, _) => value.convert(ty, zone),
        }
    }

    pub fn encode(self, value: &Value, zone: &Zone) -> Result<Data, Error> {
        let is_named =
            |name: &&str| value.as_text().is_some_and(|it| it.eq_ignore_ascii_case(name));
        let value = match self.names().iter().position(is_named) {
            Some(code) => Value::Integer(code as i64),
            None => value.convert(self.sql_type(), zone)?,
        };
        let bytes = self.bytes_of(&value, zone).ok_or_else(|| {
            Error::new(format!("`{}` does not fit type {self}", excerpt(value.to_string())))
        })?;
        Ok(match (self.format.length(), &bytes[..]) {
            (0, &[bits]) => Data::Bits(bits),
            _ => Data::Bytes(bytes),
        })
    }

    fn bytes_of(self, value: &Value, zone: &Zone) -> Option<Vec<u8>> {
        Some(match (self.format, value) {
            (Format::Boolean, &Value::Boolean(flag)) => vec![flag.into()],
            (Format::Priority, &Value::Integer(n @ 0..=3)) => vec![n as u8],
            (Format::Step, &Value::Integer(n @ -7..=0)) => vec![-n as u8],
            (Format::Step, &Value::Integer(n @ 1..=7)) => vec![8 | n as u8],
            (Format::Scaled(full), &Value::Float(x)) if (0.0..=full).contains(&x) => {
                vec![scaled(x, full) as u8]
            }
            (Format::Integer { bytes, is_signed, exponent }, _) => {
                let count = match *value {
                    Value::Integer(n) if exponent == 0 => n.into(),
                    _ => (value.as_f64()? * 10_f64.powi(-exponent)).round() as i128,
                };
                let is_valid = self.invalid_code().map(i128::from) != Some(count);
                (is_valid && counts(bytes, is_signed).contains(&count))
                    .then(|| count.to_be_bytes()[16 - bytes..].to_vec())?
            }
            (Format::Float16, &Value::Float(x)) => encode_float16(x)?.to_be_bytes().into(),
            (Format::Float32, &Value::Float(x)) if (x as f32).is_finite() => {
                (x as f32).to_be_bytes().into()
            }
            (Format::Time, Value::Text(text)) => encode_time(text.parse().ok()?, 0).into(),
            (Format::Date, &Value::Date(date)) => encode_date(date.into())?.into(),
            (Format::DateTime, &Value::Timestamp(at)) => encode_date_time(at, zone)?,
            (Format::Text(last), Value::Text(text)) => {
                let byte = |c| ('\x01'..=last).contains(&c).then_some(c as u8);
                let mut bytes: Vec<_> = text.chars().map(byte).collect::<Option<_>>()?;
                bytes.extend(std::iter::repeat_n(0, TEXT_BYTES.checked_sub(bytes.len())?));
                bytes
            }
            (Format::Scene { .. }, &Value::Integer(n @ 1..=64)) => vec![n as u8 - 1],
            (Format::Scene { can_store: true }, &Value::Integer(n @ -64..=-1)) => {
                vec![0x80 | (-n - 1) as u8]
            }
            _ => return None,
        })
    }

    fn invalid_code(self) -> Option<u64> {
        ((self.main, self.sub) == (8, Some(10))).then_some(INVALID.into())
    }

    /// The words for its first codes, if it has any.
    fn names(self) -> &'static [&'static str] {
        if (self.main, self.sub) == (20, Some(102)) { &HVAC_MODES } else { &[] }
    }
}

fn size(bytes: usize) -> String {
    match bytes {
        0 => "up to 6 bits".into(),
        1 => "1 byte".into(),
        _ => format!("{bytes} bytes"),
    }
}

fn with_sign(magnitude: u64, is_negative: bool) -> Value {
    Value::Integer(magnitude as i64 * if is_negative { -1 } else { 1 })
}

fn counts(bytes: usize, is_signed: bool) -> RangeInclusive<i128> {
    let half = 1_i128 << (8 * bytes - 1);
    if is_signed { -half..=half - 1 } else { 0..=2 * half - 1 }
}

fn scaled(x: f64, full: f64) -> f64 {
    (x * 255.0 / full).round()
}

/// A whole number if one has this code, so that 50 % reads back as 50.
fn decode_scaled(code: f64, full: f64) -> f64 {
    let exact = code * full / 255.0;
    if scaled(exact.round(), full) == code { exact.round() } else { (exact * 10.0).round() / 10.0 }
}

fn decode_float16(code: u16) -> Option<f64> {
    let mantissa = i32::from(code & 0x7FF) - if code >= 0x8000 { 2048 } else { 0 };
    (code != INVALID).then(|| f64::from(mantissa << (code >> 11 & 15)) / 100.0)
}

/// The exponent is chosen after rounding, which can carry into the next one.
fn encode_float16(x: f64) -> Option<u16> {
    let code = (0..16_u16).find_map(|exponent| {
        let mantissa = (x * 100.0 / f64::from(1 << exponent)).round();
        let bits = mantissa as i16 as u16;
        (-2048.0..=2047.0).contains(&mantissa).then_some(bits & 0x87FF | exponent << 11)
    });
    code.filter(|&code| code != INVALID)
}

fn decode_time(bytes: &[u8]) -> Option<civil::Time> {
    let &[hour, minute, second] = bytes.first_chunk()?;
    civil::Time::new((hour & 31) as i8, (minute & 63) as i8, (second & 63) as i8, 0).ok()
}

fn encode_time(time: civil::Time, weekday: u8) -> [u8; 3] {
    [weekday << 5 | time.hour() as u8, time.minute() as u8, time.second() as u8]
}

fn date(year: i16, month: u8, day: u8) -> Option<civil::Date> {
    civil::Date::new(year, (month & 15) as i8, (day & 31) as i8).ok()
}

fn decode_date(bytes: &[u8]) -> Option<Date> {
    let &[day, month, year] = bytes.first_chunk()?;
    let year = match i16::from(year & 127) {
        year @ 0..90 => 2000 + year,
        year @ 90..100 => 1900 + year,
        _ => return None,
    };
    date(year, month, day)?.try_into().ok()
}

fn encode_date(date: civil::Date) -> Option<[u8; 3]> {
    let bytes = [date.day() as u8, date.month() as u8, (date.year() % 100) as u8];
    (1990..2090).contains(&date.year()).then_some(bytes)
}

fn decode_date_time(bytes: &[u8], zone: &Zone) -> Option<Timestamp> {
    let &[year, month, day, hour, minute, second, flags] = bytes.first_chunk()?;
    let date = date(1900 + i16::from(year), month, day).filter(|_| flags & NO_DATE_TIME == 0)?;
    let local = date.to_datetime(decode_time(&[hour, minute, second])?);
    let at = zone.to_ambiguous_timestamp(local);
    // The flag tells the two passes through the hour that is repeated in autumn.
    let at = if flags & SUMMER_TIME == 0 { at.later() } else { at.compatible() };
    at.ok()?.try_into().ok()
}

fn encode_date_time(at: Timestamp, zone: &Zone) -> Option<Vec<u8>> {
    let local = zone.to_datetime(at.into());
    let is_summer = zone.to_offset_info(at.into()).dst().is_dst();
    let date = [u8::try_from(local.year() - 1900).ok()?, local.month() as u8, local.day() as u8];
    let time = encode_time(local.time(), local.weekday().to_monday_one_offset() as u8);
    Some([&date[..], &time, &[NO_WORKING_DAY | u8::from(is_summer), 0]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dpt(text: &str) -> Dpt {
        text.parse().unwrap()
    }

    fn bytes(bytes: &[u8]) -> Data {
        Data::Bytes(bytes.to_vec())
    }

    #[test]
    fn known_values_have_known_codes() {
        let zone = Zone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for (ty, text, data) in [
            ("1.001", "true", Data::Bits(1)),
            ("2.001", "3", Data::Bits(3)),
            ("3.007", "-2", Data::Bits(2)),
            ("3.007", "1", Data::Bits(9)),
            ("5.001", "50", bytes(&[128])),
            ("5.003", "360", bytes(&[255])),
            ("5.010", "1", bytes(&[1])),
            ("6.010", "-128", bytes(&[0x80])),
            ("7.004", "1500", bytes(&[0, 15])),
            ("8.010", "-0.07", bytes(&[0xFF, 0xF9])),
            ("9.001", "21.5", bytes(&[0x0C, 0x33])),
            ("9.001", "20.48", bytes(&[0x0C, 0x00])),
            ("DPST-9-1", "-30", bytes(&[0x8A, 0x24])),
            ("10.001", "22:05:09", bytes(&[22, 5, 9])),
            ("11.001", "1999-12-31", bytes(&[31, 12, 99])),
            ("12.001", "4294967295", bytes(&[0xFF; 4])),
            ("13.010", "-1", bytes(&[0xFF; 4])),
            ("DPT-14", "230.1", bytes(&[0x43, 0x66, 0x19, 0x9A])),
            ("16.001", "Tür", bytes(b"T\xFCr\0\0\0\0\0\0\0\0\0\0\0")),
            ("17.001", "1", bytes(&[0])),
            ("18.001", "-64", bytes(&[0xBF])),
            ("19.001", "2030-10-27T00:30:00Z", bytes(&[130, 10, 27, 0xE2, 30, 0, 0x21, 0])),
            ("19.001", "2030-10-27T01:30:00Z", bytes(&[130, 10, 27, 0xE2, 30, 0, 0x20, 0])),
            ("20.102", "economy", bytes(&[3])),
            ("29.010", "9223372036854775807", bytes(&i64::MAX.to_be_bytes())),
            ("232.600", "16744448", bytes(&[0xFF, 0x80, 0])),
        ] {
            assert_eq!(dpt(ty).encode(&text.into(), &zone).as_ref(), Ok(&data), "{ty} {text}");
            assert_eq!(dpt(ty).decode(&data, Type::Text, &zone), Ok(text.into()), "{ty}");
        }
    }

    #[test]
    fn what_is_marked_invalid_is_null() {
        for (ty, data) in [
            ("9.001", &[0x7F, 0xFF][..]),
            ("8.010", &[0x7F, 0xFF]),
            ("14.056", &[0x7F, 0xC0, 0, 0]),
            ("11.001", &[0, 0, 0]),
            ("19.001", &[130, 1, 1, 0, 0, 0, 0x80, 0]),
        ] {
            assert_eq!(dpt(ty).decode(&bytes(data), Type::Text, &Zone::UTC), Ok(Value::Null));
        }
    }

    #[test]
    fn what_does_not_fit_is_not_sent() {
        for (ty, value) in [
            ("1.001", Value::Null),
            ("5.001", 100.5.into()),
            ("5.010", 256.into()),
            ("5.010", 1.5.into()),
            ("7.001", (-1).into()),
            ("8.010", 327.67.into()),
            ("9.001", 670_760.96.into()),
            ("14.056", 1e39.into()),
            ("16.000", "Tür".into()),
            ("16.001", "fifteen letters".into()),
            ("17.001", 0.into()),
        ] {
            assert!(dpt(ty).encode(&value, &Zone::UTC).is_err(), "{ty} {value}");
        }
    }

    #[test]
    fn every_code_of_the_coarse_types_keeps_its_value() {
        for code in (0..=u16::MAX).filter(|&code| code != INVALID) {
            let value = decode_float16(code).unwrap();
            assert_eq!(decode_float16(encode_float16(value).unwrap()), Some(value), "{code:04X}");
        }
        for (code, full) in (0..=255).flat_map(|code| [(code, 100.0), (code, 360.0)]) {
            assert_eq!(scaled(decode_scaled(code.into(), full), full), f64::from(code));
        }
        for percent in (0..=100).map(f64::from) {
            assert_eq!(decode_scaled(scaled(percent, 100.0), 100.0), percent);
        }
    }
}
