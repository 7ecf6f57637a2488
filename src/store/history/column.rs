//! How the values of each type are stored in a Parquet column.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, DataType};
use parquet::file::statistics::Statistics;
use parquet::schema::types::Type as Field;
use serde::{Deserialize, Serialize};
use transom_sdk::{Blob, Date, Time, Timestamp, Type, Value, Zone};

const NANOS_A_DAY: i64 = 86_400_000_000_000;

/// A blob, as JSON. A large one is a file of its own, and has no `base64`.
#[derive(Serialize, Deserialize)]
struct StoredBlob {
    sha256: String,
    size: u64,
    media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

pub fn field(name: &str, ty: Type) -> Result<Field> {
    let (physical, logical) = match ty {
        Type::Boolean => (Physical::BOOLEAN, None),
        Type::Integer => (Physical::INT64, None),
        Type::Float => (Physical::DOUBLE, None),
        Type::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS))),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::NANOS))),
        // Parquet's own interval has only milliseconds, and no sign.
        Type::Json | Type::Interval | Type::Blob => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let field = Field::primitive_type_builder(name, physical).with_logical_type(logical);
    Ok(field.with_repetition(Repetition::OPTIONAL).build()?)
}

/// The least and the greatest value of a chunk, for the types that Parquet orders as we do.
pub fn bounds(statistics: &Statistics, ty: Type) -> Option<(Value, Value)> {
    fn both<T>(
        ends: [Option<&T>; 2],
        value: impl Fn(&T) -> Option<Value>,
    ) -> Option<(Value, Value)> {
        Some((value(ends[0]?)?, value(ends[1]?)?))
    }
    match (statistics, ty) {
        (Statistics::Int64(it), _) => both([it.min_opt(), it.max_opt()], |n| Some(of_long(*n, ty))),
        (Statistics::Double(it), _) => both([it.min_opt(), it.max_opt()], |x| Some((*x).into())),
        (Statistics::ByteArray(it), Type::Text) => {
            both([it.min_opt(), it.max_opt()], |text| Some(text.as_utf8().ok()?.into()))
        }
        _ => None,
    }
}

fn of_long(number: i64, ty: Type) -> Value {
    match ty {
        Type::Timestamp => Timestamp::from_nanos(number).into(),
        Type::Time => Time::try_from(number).ok().into(),
        _ => number.into(),
    }
}

fn of_days(days: i32) -> Result<Value> {
    let start = Timestamp::from_nanos(i64::from(days).saturating_mul(NANOS_A_DAY));
    Ok(Date::of(start, &Zone::UTC)?.into())
}

fn of_bytes(bytes: &[u8], ty: Type) -> Result<Value> {
    Ok(match ty {
        Type::Json => serde_json::from_slice::<serde_json::Value>(bytes)?.into(),
        Type::Interval => Value::Interval(serde_json::from_slice(bytes)?),
        Type::Blob => {
            let StoredBlob { sha256, size, media_type, base64 } = serde_json::from_slice(bytes)?;
            Value::Blob(match base64 {
                Some(content) => Blob::new(BASE64_STANDARD.decode(content)?),
                None => Blob::handle(sha256.parse()?, size, &media_type),
            })
        }
        _ => str::from_utf8(bytes)?.into(),
    })
}

fn to_bytes(value: &Value) -> Result<Vec<u8>> {
    Ok(match value {
        Value::Text(text) => text.as_bytes().to_vec(),
        Value::Interval(interval) => serde_json::to_vec(interval)?,
        Value::Blob(blob) => serde_json::to_vec(&StoredBlob {
            sha256: blob.digest().to_string(),
            size: blob.size(),
            media_type: blob.media_type().to_owned(),
            base64: blob.content().map(|content| BASE64_STANDARD.encode(content)),
        })?,
        Value::Json(json) => json.to_string().into(),
        _ => bail!("{value} is not stored as text"),
    })
}

/// One column's values on their way into a row group. Only the list for its type is used.
pub struct ColumnBuffer {
    ty: Type,
    /// For each row, 0 if it is NULL and otherwise 1.
    levels: Vec<i16>,
    booleans: Vec<bool>,
    days: Vec<i32>,
    longs: Vec<i64>,
    doubles: Vec<f64>,
    strings: Vec<ByteArray>,
}

impl ColumnBuffer {
    pub fn new(ty: Type) -> Self {
        let (levels, booleans, days, longs, doubles, strings) = Default::default();
        Self { ty, levels, booleans, days, longs, doubles, strings }
    }

    /// Says roughly how many bytes the value takes here.
    pub fn push(&mut self, value: &Value) -> Result<usize> {
        if value.type_of().is_some_and(|ty| ty != self.ty) {
            return self.push(&value.convert(self.ty, &Zone::UTC)?);
        }
        self.levels.push((!value.is_null()).into());
        match value {
            Value::Null => {}
            Value::Boolean(truth) => self.booleans.push(*truth),
            Value::Integer(number) => self.longs.push(*number),
            Value::Float(number) => self.doubles.push(*number),
            Value::Timestamp(time) => self.longs.push(time.nanos()),
            Value::Time(time) => self.longs.push(time.nanos()),
            Value::Date(date) => {
                self.days.push(date.start(&Zone::UTC).nanos().div_euclid(NANOS_A_DAY).try_into()?)
            }
            Value::Text(_) | Value::Json(_) | Value::Interval(_) | Value::Blob(_) => {
                let bytes = to_bytes(value)?;
                let size = size_of::<ByteArray>() + bytes.len();
                self.strings.push(bytes.into());
                return Ok(size);
            }
        }
        Ok(size_of::<i64>())
    }

    /// Writes all that it holds, and is then empty.
    pub fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        let full = std::mem::replace(self, Self::new(self.ty));
        let levels = Some(&full.levels[..]);
        match writer {
            ColumnWriter::BoolColumnWriter(it) => it.write_batch(&full.booleans, levels, None),
            ColumnWriter::Int32ColumnWriter(it) => it.write_batch(&full.days, levels, None),
            ColumnWriter::Int64ColumnWriter(it) => it.write_batch(&full.longs, levels, None),
            ColumnWriter::DoubleColumnWriter(it) => it.write_batch(&full.doubles, levels, None),
            ColumnWriter::ByteArrayColumnWriter(it) => it.write_batch(&full.strings, levels, None),
            _ => bail!("a column has a type that is never written"),
        }?;
        Ok(())
    }
}

/// Reads one column of a row group.
pub struct ColumnCursor {
    pub reader: ColumnReader,
    pub ty: Type,
}

impl ColumnCursor {
    /// Appends the next `count` values to `values`.
    pub fn read(&mut self, count: usize, values: &mut Vec<Value>) -> Result<()> {
        let ty = self.ty;
        match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => read(it, count, values, |it| Ok(it.into())),
            ColumnReader::Int32ColumnReader(it) => read(it, count, values, of_days),
            ColumnReader::Int64ColumnReader(it) => read(it, count, values, |n| Ok(of_long(n, ty))),
            ColumnReader::DoubleColumnReader(it) => {
                read(it, count, values, |x| Ok(Value::Float(x)))
            }
            ColumnReader::ByteArrayColumnReader(it) => {
                read(it, count, values, |bytes| of_bytes(bytes.data(), ty))
            }
            _ => bail!("a column has a type that is never written"),
        }
    }

    pub fn skip(&mut self, count: usize) -> Result<()> {
        let skipped = match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => it.skip_records(count),
            ColumnReader::Int32ColumnReader(it) => it.skip_records(count),
            ColumnReader::Int64ColumnReader(it) => it.skip_records(count),
            ColumnReader::DoubleColumnReader(it) => it.skip_records(count),
            ColumnReader::ByteArrayColumnReader(it) => it.skip_records(count),
            _ => bail!("a column has a type that is never written"),
        }?;
        ensure!(skipped == count, "a column is cut short");
        Ok(())
    }
}

fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    count: usize,
    values: &mut Vec<Value>,
    convert: impl Fn(T::T) -> Result<Value>,
) -> Result<()> {
    let (mut levels, mut present) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let (rows, ..) = reader.read_records(count, Some(&mut levels), None, &mut present)?;
    ensure!(rows == count, "a column is cut short");
    let mut present = present.into_iter();
    for level in levels {
        values.push(match level {
            0 => Value::Null,
            _ => convert(present.next().context("a column is cut short")?)?,
        });
    }
    Ok(())
}
