//! Writes down what the building does, as the lines that `replay` reads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use transom_sdk::{Call, CallError, Field, Schema, Text, Timestamp, Value};

use crate::catalog::system::SERVICES;
use crate::catalog::{Catalog, fold_case};
use crate::engine::{AttemptId, Input, Output, Row};
use crate::format::changes::unweighted;
use crate::format::json::RowObject;

/// How long an answer that never came is said to take.
const NEVER: Duration = Duration::from_secs(86_400);
/// How many lines may wait for a call to end.
const MAX_WAITING: usize = 100_000;
/// How much text may wait for the reader.
const MAX_UNREAD_BYTES: usize = 32 << 20;

/// A line, with its end. It counts as unread until it is dropped.
pub struct Line {
    pub text: String,
    _room: OwnedSemaphorePermit,
}

pub struct Recorder {
    lines: mpsc::UnboundedSender<Line>,
    room: Arc<Semaphore>,
    /// The tables and streams that it has the engine watch.
    pub relations: Vec<Text>,
    /// A call's answer is written at the time of the call, so later lines wait for it.
    held: VecDeque<Pending>,
    /// The interface and the attributes of each service that is present, by name in lower case.
    present: BTreeMap<Text, (Text, Json)>,
    now: Timestamp,
    /// Whether the open instant is a recorded event's, from which a replay makes the streams' rows.
    is_in_event: bool,
    /// Whether tables are being changed by queries, which a replay runs itself.
    is_in_write: bool,
    is_broken: bool,
}

enum Pending {
    Line(Json),
    Call { attempt: AttemptId, sent: Timestamp, service: Text, call: Call },
}

impl Recorder {
    pub fn new(lines: mpsc::UnboundedSender<Line>, relations: Vec<Text>, now: Timestamp) -> Self {
        let (held, present) = Default::default();
        let room = Arc::new(Semaphore::new(MAX_UNREAD_BYTES));
        let (is_in_event, is_in_write, is_broken) = Default::default();
        Self { lines, room, relations, held, present, now, is_in_event, is_in_write, is_broken }
    }

    /// What follows happens at `now`.
    pub fn set_time(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
    }

    /// Writes a line that only tells the time.
    pub fn mark(&mut self) {
        self.write(json!({}));
    }

    /// Writes a table's present rows, to stand in the place of any that the rules seed it with.
    pub fn start_table(&mut self, table: &Schema, rows: &[(Row, i64)]) {
        if *table.name != *SERVICES {
            self.write(json!({ "table": table.name, "op": "clear" }));
        }
        self.see_changes(table, rows);
    }

    pub fn see_input(&mut self, input: &Input, catalog: &Catalog) {
        match input {
            Input::Answer { attempt, result } => self.answer(*attempt, Some(result)),
            Input::Event { service, event, values } => {
                let interface = self.present.get(&fold_case(service));
                let interface = interface.and_then(|(name, _)| catalog.interface(name));
                let events = interface.iter().flat_map(|it| &it.signature.events);
                if let Some(event) =
                    events.into_iter().find(|it| it.name.eq_ignore_ascii_case(event))
                {
                    let row = object(&event.fields, values);
                    self.write(json!({ "service": service, "event": event.name, "row": row }));
                    self.is_in_event = true;
                }
            }
            _ => {}
        }
    }

    pub fn see_output(&mut self, output: &Output) {
        match output {
            Output::Changes { relation, changes, .. } => self.see_changes(relation, changes),
            Output::Call { attempt, service, call }
                if self.present.contains_key(&fold_case(service)) =>
            {
                let (service, call) = (service.clone(), call.clone());
                self.held.push_back(Pending::Call {
                    attempt: *attempt,
                    sent: self.now,
                    service,
                    call,
                });
            }
            Output::QueriesWrite(is_writing) => self.is_in_write = *is_writing,
            Output::Abandon(attempt) => self.answer(*attempt, None),
            Output::Dropped { relation, .. } if self.relations.contains(relation) => {
                self.relations.retain(|other| other != relation);
                let why = format!("`{relation}` was dropped or replaced; record again");
                self.held.push_back(Pending::Line(json!({ "error": why })));
            }
            _ => {}
        }
    }

    fn see_changes(&mut self, relation: &Schema, changes: &[(Row, i64)]) {
        if *relation.name == *SERVICES {
            return self.see_services(relation, changes);
        } else if self.is_in_event || self.is_in_write || !self.relations.contains(&relation.name) {
            return;
        }
        for change in unweighted(self.now, changes) {
            let (op, row) = (
                if change.is_deletion { "-" } else { "+" },
                RowObject(&relation.columns, &change.row),
            );
            self.write(json!({ "table": relation.name, "op": op, "row": row }));
        }
    }

    /// A replay knows only the services that can be called.
    fn see_services(&mut self, relation: &Schema, changes: &[(Row, i64)]) {
        let text = |value: &Json| Text::from(value.as_str().unwrap_or_default());
        // Deletions come first, so the last word on each service is its present state.
        let states: BTreeMap<_, _> = (changes.iter())
            .map(|(row, weight)| {
                let mut row = json!(RowObject(&relation.columns, row));
                let is_present = *weight > 0 && row["state"] == "present";
                (
                    text(&row["name"]),
                    is_present.then(|| (text(&row["interface"]), row["attributes"].take())),
                )
            })
            .collect();
        for (name, state) in states {
            let earlier = match &state {
                Some(state) => self.present.insert(fold_case(&name), state.clone()),
                None => self.present.remove(&fold_case(&name)),
            };
            match state {
                _ if state == earlier => {}
                Some((interface, attributes)) => {
                    self.write(json!({ "service": name, "implements": interface, "attributes": attributes }));
                }
                None => self.write(json!({ "service": name, "op": "-" })),
            }
        }
    }

    fn answer(&mut self, ended: AttemptId, result: Option<&Result<Vec<Vec<Value>>, CallError>>) {
        let is_it = |entry: &&mut Pending| matches!(entry, Pending::Call { attempt, .. } if *attempt == ended);
        let Some(entry) = self.held.iter_mut().rfind(is_it) else { return };
        let Pending::Call { sent, service, call, .. } = &*entry else { return };
        let function = &call.function;
        let after = if result.is_some() { self.now.since(*sent) } else { NEVER };
        let mut answer =
            json!({ "when": object(&function.inputs, &call.inputs), "after": after.as_secs_f64() });
        match result {
            Some(Ok(rows)) => {
                answer["rows"] = rows.iter().map(|row| object(&function.outputs, row)).collect()
            }
            Some(Err(why)) => answer["error"] = why.to_string().into(),
            None => {}
        }
        if let Some(Err(CallError::Unclear(_) | CallError::Lost(_))) = result {
            answer["unknown"] = true.into();
        }
        let answered = json!({ function.name.as_str(): [answer] });
        *entry = Pending::Line(
            json!({ "at": sent.to_string(), "service": service, "answered": answered }),
        );
    }

    fn write(&mut self, members: Json) {
        let mut line = json!({ "at": self.now.to_string() });
        if let (Some(line), Json::Object(members)) = (line.as_object_mut(), members) {
            line.extend(members);
        }
        self.held.push_back(Pending::Line(line));
    }

    /// Ends an instant. Hands over the lines that wait for nothing, and says whether the recording
    /// goes on.
    pub fn release(&mut self) -> bool {
        self.is_in_event = false;
        while let Some(Pending::Line(line)) =
            self.held.pop_front_if(|it| matches!(it, Pending::Line(_)))
        {
            let is_last = line.get("error").is_some();
            self.is_broken |= self.send(&line).is_none() || is_last;
            if self.is_broken {
                break;
            }
        }
        !self.is_broken && !self.lines.is_closed() && self.held.len() <= MAX_WAITING
    }

    fn send(&self, line: &Json) -> Option<()> {
        let text = format!("{line}\n");
        let room = self.room.clone().try_acquire_many_owned(text.len().try_into().ok()?).ok()?;
        self.lines.send(Line { text, _room: room }).ok()
    }
}

fn object(fields: &[Field], values: &[Value]) -> Json {
    fields.iter().zip(values).map(|(field, value)| (field.name.as_str(), value.to_json())).collect()
}
