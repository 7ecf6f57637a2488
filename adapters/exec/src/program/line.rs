//! The lines that a program and the gateway write to each other.

use serde::Deserialize;
use serde_json::{Map, Value as Tree, json};
use transom_sdk::{Call, Change, Error, MessageBudget, Text, excerpt, plain};

/// What a program says.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase", deny_unknown_fields)]
pub enum Said {
    Announce {
        service: Text,
        #[serde(default)]
        attributes: Map<String, Tree>,
    },
    Withdraw {
        service: Text,
    },
    Emit {
        service: Option<Text>,
        event: Option<Text>,
        row: Map<String, Tree>,
    },
    Answer(Answer),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub id: u64,
    pub rows: Option<Vec<Map<String, Tree>>>,
    pub error: Option<String>,
    /// Whether, for all the error, the action may have been done.
    #[serde(default)]
    pub unknown: bool,
}

impl Said {
    pub fn parse(line: &[u8], may_quote: bool) -> Result<Self, Error> {
        MessageBudget::check_json(line)
            .map_err(|why| Error::new(format!("cannot read a line: {why}")))?;
        serde_json::from_slice(line).map_err(|why| match may_quote {
            true => Error::new(format!("cannot read the line `{}`: {why}", excerpt(line))),
            false => Error::new("cannot read a line"),
        })
    }
}

pub fn call(id: u64, service: &str, call: &Call) -> Tree {
    let inputs: Tree = serde_json::from_slice(&plain::inputs(call)).unwrap_or_default();
    let (function, key) = (&call.function.name, &call.key);
    json!({ "op": "call", "id": id, "service": service, "function": function, "inputs": inputs, "key": key })
}

/// `names` are those of the row's columns.
pub fn change(id: u64, names: &[Text], change: &Change) -> Tree {
    let values = change.row.iter().map(plain::device_json);
    let row: Map<String, Tree> = names.iter().map(Text::to_string).zip(values).collect();
    let op = if change.is_deletion { "delete" } else { "write" };
    json!({ "op": op, "id": id, "at": change.at.to_string(), "row": row })
}

pub fn ping(id: u64, service: &str) -> Tree {
    json!({ "op": "ping", "id": id, "service": service })
}

pub fn cancel(id: u64) -> Tree {
    json!({ "op": "cancel", "id": id })
}
