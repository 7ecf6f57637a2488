//! Messages as MQTT messages. The Flink jar reads and writes the same.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::civil;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use transom_sdk::{Blob, Column, Date, Interval, Schema, Text, Timestamp, Type, Value};

use super::Message;
use crate::engine::{Phase, RemoteBatch, RemoteRow, Route, Row, Stamp};

#[derive(Serialize, Deserialize)]
struct BatchJson {
    oldest: u64,
    first: u64,
    until: i64,
    /// Each is its time, its step, its weight and its values.
    rows: Vec<Vec<Json>>,
}

/// Where a message goes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub deployment: Text,
    pub to: Text,
    pub bridge: usize,
    pub from: Text,
    /// Whether it is for batches, rather than for acks.
    pub has_rows: bool,
}

impl Topic {
    pub const ROOT: &str = "transom/bridges";

    pub fn for_rows(Route { deployment, bridge, sender, receiver }: Route) -> Self {
        Self { deployment, to: receiver, bridge, from: sender, has_rows: true }
    }

    pub fn for_acks(Route { deployment, bridge, sender, receiver }: Route) -> Self {
        Self { deployment, to: sender, bridge, from: receiver, has_rows: false }
    }

    /// The way that the rows take, which is the opposite of their acks'.
    pub fn route(&self) -> Route {
        let Self { deployment, to, bridge, from, has_rows } = self.clone();
        let (sender, receiver) = if has_rows { (from, to) } else { (to, from) };
        Route { deployment, bridge, sender, receiver }
    }

    /// What follows [`Self::ROOT`].
    pub fn levels(&self) -> [Text; 5] {
        let Self { deployment, to, bridge, from, has_rows } = self.clone();
        [
            deployment,
            to,
            bridge.to_string().into(),
            from,
            if has_rows { "rows" } else { "ack" }.into(),
        ]
    }
}

/// A message's topic and payload. Its blobs must have their bytes.
pub fn encode(message: Message) -> (Topic, Vec<u8>) {
    match message {
        Message::Ack(route, ack) => (Topic::for_acks(route), json!(ack).to_string().into()),
        Message::Batch(route, batch) => {
            let row = |RemoteRow { stamp, row, weight }: &RemoteRow| {
                let head = [stamp.time.nanos(), (stamp.phase == Phase::Main).into(), *weight];
                head.into_iter().map(Json::from).chain(row.iter().map(write_value)).collect()
            };
            let RemoteBatch { oldest, first, until, rows } = batch;
            let written = BatchJson {
                oldest,
                first,
                until: until.nanos(),
                rows: rows.iter().map(row).collect(),
            };
            (Topic::for_rows(route), json!(written).to_string().into())
        }
    }
}

/// `schema` describes the rows of the topic's bridge.
///
/// A sender would repeat a row that is refused for ever. So a value that cannot be read is NULL, a
/// row that cannot be read has no weight, and the first such problem comes with the message.
pub fn decode(
    topic: &Topic,
    payload: &[u8],
    schema: &Schema,
) -> Result<(Message, Option<String>), String> {
    if !topic.has_rows {
        let ack = serde_json::from_slice(payload).map_err(|why| why.to_string())?;
        return Ok((Message::Ack(topic.route(), ack), None));
    }
    let BatchJson { oldest, first, until, rows } =
        serde_json::from_slice(payload).map_err(|why| why.to_string())?;
    let mut problem = None;
    let read = |row| {
        read_row(row, schema, &mut problem).unwrap_or_else(|| {
            let width = schema.columns.len();
            problem.get_or_insert_with(|| {
                format!("a row was left out: it is not a time, a step, a weight and {width} values")
            });
            RemoteRow { stamp: Timestamp::default().into(), row: Row::default(), weight: 0 }
        })
    };
    let rows = rows.into_iter().map(read).collect();
    let batch = RemoteBatch { oldest, first, until: Timestamp::from_nanos(until), rows };
    Ok((Message::Batch(topic.route(), batch), problem))
}

fn read_row(
    mut head: Vec<Json>,
    schema: &Schema,
    problem: &mut Option<String>,
) -> Option<RemoteRow> {
    let values = head.split_off(head.len().min(3));
    let head: Vec<_> = head.iter().map(Json::as_i64).collect();
    let [Some(time), Some(step @ (0 | 1)), Some(weight)] = head[..] else { return None };
    let least = if schema.is_stream { 1 } else { -i64::from(u32::MAX) };
    if values.len() != schema.columns.len() || !(least..=u32::MAX.into()).contains(&weight) {
        return None;
    }
    let value = |(tree, Column { name, ty, .. }): (Json, &Column)| {
        read_value(tree, *ty).unwrap_or_else(|| {
            problem
                .get_or_insert_with(|| format!("a row's `{name}` is not {ty}, and was made NULL"));
            Value::Null
        })
    };
    let row = values.into_iter().zip(&schema.columns).map(value).collect();
    let phase = if step == 0 { Phase::Leaving } else { Phase::Main };
    Some(RemoteRow { stamp: Stamp { time: Timestamp::from_nanos(time), phase }, row, weight })
}

/// Unlike what users read, this loses nothing: not a nanosecond, nor JSON's own null.
fn write_value(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(truth) => json!(truth),
        Value::Integer(integer) => json!(integer),
        Value::Float(float) => json!(float),
        Value::Text(text) => json!(text),
        Value::Timestamp(time) => json!(time.nanos()),
        Value::Date(_) | Value::Time(_) => value.to_json(),
        Value::Interval(Interval { months, days, nanos }) => json!((months, days, nanos)),
        Value::Json(document) => json!(document.to_string()),
        Value::Blob(blob) => json!(blob.content().map(|bytes| BASE64.encode(bytes))),
    }
}

fn read_value(tree: Json, ty: Type) -> Option<Value> {
    Some(match ty {
        _ if tree.is_null() => Value::Null,
        Type::Boolean => tree.as_bool()?.into(),
        Type::Integer => tree.as_i64()?.into(),
        Type::Float => Value::float(tree.as_f64()?),
        Type::Text => tree.as_str()?.into(),
        Type::Timestamp => Timestamp::from_nanos(tree.as_i64()?).into(),
        Type::Date => Date::try_from(tree.as_str()?.parse::<civil::Date>().ok()?).ok()?.into(),
        Type::Time => Value::parse(tree.as_str()?, ty, &transom_sdk::Zone::UTC).ok()?,
        Type::Interval => {
            let (months, days, nanos) = serde_json::from_value(tree).ok()?;
            Interval { months, days, nanos }.into()
        }
        Type::Json => Value::Json(serde_json::from_str::<Json>(tree.as_str()?).ok()?.into()),
        Type::Blob => Blob::new(BASE64.decode(tree.as_str()?).ok()?).into(),
    })
}
