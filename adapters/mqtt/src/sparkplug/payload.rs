//! Sparkplug B's payloads, which are Protocol Buffers. Fields that are not used are left out.

use bytes::Bytes;
use prost::Message;
use transom_sdk::{Blob, Error, Text, Timestamp, Value};

/// A birth of 50,000 metrics fits.
const LARGEST_PAYLOAD: usize = 4 << 20;
const MOST_METRICS: usize = 100_000;
const LONGEST_NAME: usize = 1024;
const DEEPEST_TEMPLATE: usize = 16;
const COMPRESSED: &str = "SPBV1.0_COMPRESSED";

const INT8: u32 = 1;
const INT16: u32 = 2;
const INT32: u32 = 3;
const INT64: u32 = 4;
const BOOLEAN: u32 = 11;
const DATE_TIME: u32 = 13;
const DATA_SET: u32 = 16;
const FIRST_ARRAY: u32 = 22;

/// The codes of the property `Quality` for a value that is bad, and stale.
const UNUSABLE: [u32; 2] = [0, 500];

/// Its metrics stay encoded, so that they can be counted before they take up memory.
#[derive(Clone, PartialEq, Message)]
struct RawPayload {
    #[prost(uint64, optional, tag = "1")]
    timestamp: Option<u64>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    metrics: Vec<Bytes>,
    #[prost(uint64, optional, tag = "3")]
    seq: Option<u64>,
    #[prost(string, optional, tag = "4")]
    uuid: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
struct RawMetric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, optional, tag = "2")]
    alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "4")]
    datatype: u32,
    #[prost(bool, tag = "5")]
    is_historical: bool,
    #[prost(bool, tag = "7")]
    is_null: bool,
    #[prost(message, optional, tag = "9")]
    properties: Option<PropertySet>,
    #[prost(oneof = "Content", tags = "10, 11, 12, 13, 14, 15, 16, 18")]
    content: Option<Content>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Content {
    #[prost(uint32, tag = "10")]
    Int(u32),
    #[prost(uint64, tag = "11")]
    Long(u64),
    #[prost(float, tag = "12")]
    Float(f32),
    #[prost(double, tag = "13")]
    Double(f64),
    #[prost(bool, tag = "14")]
    Boolean(bool),
    #[prost(string, tag = "15")]
    String(String),
    #[prost(bytes = "vec", tag = "16")]
    Bytes(Vec<u8>),
    #[prost(message, tag = "18")]
    Template(Template),
}

#[derive(Clone, PartialEq, Message)]
struct PropertySet {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    values: Vec<PropertyValue>,
}

#[derive(Clone, PartialEq, Message)]
struct PropertyValue {
    #[prost(uint32, optional, tag = "3")]
    int_value: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
struct Template {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    metrics: Vec<Bytes>,
    #[prost(bool, tag = "5")]
    is_definition: bool,
}

pub struct Payload {
    pub seq: Option<u64>,
    pub metrics: Vec<Metric>,
}

/// A metric, or a member of one that is an instance of a template.
#[derive(Clone)]
pub struct Metric {
    /// It is empty if the alias stands for it.
    pub name: Text,
    pub alias: Option<u64>,
    /// The path to a member, such as `/speed`, or else empty.
    pub member: Text,
    /// Zero if it is left to the birth.
    pub datatype: u32,
    /// Its own, or else its payload's.
    pub timestamp: Option<Timestamp>,
    pub is_historical: bool,
    is_null: bool,
    content: Option<Content>,
}

impl Payload {
    pub fn decode(bytes: Bytes) -> Result<Self, Error> {
        if bytes.len() > LARGEST_PAYLOAD {
            return Err(Error::new(format!("it has over {} MiB", LARGEST_PAYLOAD >> 20)));
        }
        let raw = RawPayload::decode(bytes).map_err(malformed)?;
        if raw.uuid.as_deref() == Some(COMPRESSED) {
            return Err(Error::new("it is compressed; turn that off at the edge node"));
        }
        let mut payload = Self { seq: raw.seq, metrics: Vec::new() };
        for encoded in raw.metrics {
            let metric = RawMetric::decode(encoded).map_err(malformed)?;
            let outer = Metric {
                name: metric.name.as_str().into(),
                alias: metric.alias,
                member: Text::default(),
                datatype: 0,
                timestamp: raw.timestamp.and_then(from_millis),
                is_historical: false,
                is_null: false,
                content: None,
            };
            payload.add(metric, outer, 0)?;
        }
        Ok(payload)
    }

    /// Adds `raw`, or its members. `outer` has its name, and what it inherits.
    fn add(&mut self, raw: RawMetric, outer: Metric, depth: usize) -> Result<(), Error> {
        if self.metrics.len() == MOST_METRICS {
            return Err(Error::new(format!("it has over {MOST_METRICS} metrics")));
        } else if outer.name.len() + outer.member.len() > LONGEST_NAME || depth > DEEPEST_TEMPLATE {
            return Err(Error::new("a metric's name is too long, or its templates too deep"));
        }
        let metric = Metric {
            datatype: raw.datatype,
            timestamp: raw.timestamp.and_then(from_millis).or(outer.timestamp),
            is_historical: raw.is_historical || outer.is_historical,
            is_null: raw.is_null
                || outer.is_null
                || raw.properties.is_some_and(|it| it.is_unusable()),
            ..outer
        };
        match raw.content {
            Some(Content::Template(Template { is_definition: true, .. })) => {}
            Some(Content::Template(instance)) => {
                for encoded in instance.metrics {
                    let raw = RawMetric::decode(encoded).map_err(malformed)?;
                    let member = format!("{}/{}", metric.member, raw.name).into();
                    self.add(raw, Metric { member, ..metric.clone() }, depth + 1)?;
                }
            }
            content => self.metrics.push(Metric { content, ..metric }),
        }
        Ok(())
    }

    /// The number that ties a node's death to its birth.
    pub fn session(&self) -> Option<Value> {
        self.metrics.iter().find(|it| it.name.as_str() == "bdSeq")?.value(INT64).ok()
    }
}

impl PropertySet {
    fn is_unusable(&self) -> bool {
        let mut properties = self.keys.iter().zip(&self.values);
        let quality = properties.find(|(key, _)| *key == "Quality").and_then(|it| it.1.int_value);
        quality.is_some_and(|code| UNUSABLE.contains(&code))
    }
}

impl Metric {
    /// Integers travel without a sign, so only their type tells a negative one from a large one.
    pub fn value(&self, datatype: u32) -> Result<Value, Error> {
        let bits = match &self.content {
            _ if self.is_null => return Ok(Value::Null),
            _ if datatype == DATA_SET || datatype >= FIRST_ARRAY => {
                return Err(Error::new("data sets and arrays are not supported"));
            }
            Some(Content::Int(bits)) => u64::from(*bits),
            Some(Content::Long(bits)) => *bits,
            // By way of its digits, so that 21.3 does not become 21.299999.
            Some(Content::Float(x)) => return Ok(x.to_string().parse::<f64>().ok().into()),
            Some(Content::Double(x)) => return Ok((*x).into()),
            Some(Content::Boolean(flag)) => return Ok((*flag).into()),
            Some(Content::String(text)) => return Ok(text.as_str().into()),
            Some(Content::Bytes(bytes)) => return Ok(Blob::new(bytes.clone()).into()),
            Some(Content::Template(_)) | None => return Ok(Value::Null),
        };
        Ok(match datatype {
            INT8 => Value::Integer((bits as i8).into()),
            INT16 => Value::Integer((bits as i16).into()),
            INT32 => Value::Integer((bits as i32).into()),
            INT64 => Value::Integer(bits as i64),
            DATE_TIME => from_millis(bits).into(),
            _ => i64::try_from(bits).map_or(Value::float(bits as f64), Value::Integer),
        })
    }

    /// About how many bytes it takes up.
    pub fn footprint(&self) -> usize {
        let content = self.content.as_ref().map_or(0, Content::encoded_len);
        size_of::<Self>() + self.name.len() + self.member.len() + content
    }
}

/// The command that makes a node publish its births again.
pub fn rebirth(millis: u64) -> Vec<u8> {
    let metric = RawMetric {
        name: "Node Control/Rebirth".into(),
        timestamp: Some(millis),
        datatype: BOOLEAN,
        content: Some(Content::Boolean(true)),
        ..RawMetric::default()
    };
    let metrics = vec![metric.encode_to_vec().into()];
    RawPayload { timestamp: Some(millis), metrics, ..RawPayload::default() }.encode_to_vec()
}

fn from_millis(millis: u64) -> Option<Timestamp> {
    (millis as i64).checked_mul(1_000_000).map(Timestamp::from_nanos)
}

fn malformed(why: prost::DecodeError) -> Error {
    Error::new(format!("it is not Sparkplug B: {why}"))
}
