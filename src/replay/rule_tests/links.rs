//! The rules' sources and sinks. Their real adapters read and write the messages, but never run.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use transom_sdk::{Change, Outgoing, Sink, Source, Text, Value, Zone};

use super::effect::{Detail, Effect};
use crate::adapters::{Access, Adapters, Link, Part};
use crate::catalog::{Catalog, Connection, Key, Role, fold_case};
use crate::engine::{Engine, Input};
use crate::sql::ast::ObjectKind;

/// What `watch` calls all sinks.
pub const SINKS: &str = "sinks";

pub struct Links {
    adapters: Adapters,
    /// By name in lower case, as are the sinks.
    sources: IndexMap<Text, (Text, Box<dyn Source>)>,
    sinks: IndexMap<Text, SinkLink>,
}

struct SinkLink {
    name: Text,
    /// What it reads, in lower case.
    relation: Text,
    sink: Box<dyn Sink>,
    /// A table's new sink starts with the rows at its first instant's end, and not with the changes.
    awaits_rows: bool,
}

/// What `watch` calls a sink, which may have the same name as a query.
pub fn sink_subject(name: &str) -> String {
    format!("sink.{name}")
}

impl Links {
    pub fn new(zone: &Zone) -> Self {
        let (sources, sinks) = Default::default();
        Self { adapters: Adapters::new(zone.clone()), sources, sinks }
    }

    /// Takes up these connections, and forgets those that `catalog` no longer has.
    pub fn connect(&mut self, connections: &[Connection], catalog: &Catalog) {
        let has = |key: Key, role| catalog.get(&key).is_some_and(|it| it.role() == Some(role));
        self.sources.retain(|name, _| has(Key::relation(name), Role::Source));
        self.sinks.retain(|name, _| has(Key::new(ObjectKind::Sink, name), Role::Sink));
        // The options in rules files have been checked, and a script's own need not be right.
        let links = connections.iter().flat_map(|it| self.adapters.link(it, Access::DryRun));
        for Link { name, part, .. } in links {
            match part {
                Part::Source(source, _) => {
                    _ = self.sources.insert(fold_case(&name), (name, source))
                }
                Part::Sink(sink, schema) => {
                    let relation = fold_case(&schema.name);
                    let replaced = self.sinks.get(&fold_case(&name));
                    let awaits_rows =
                        !schema.is_stream && replaced.is_none_or(|it| it.relation != relation);
                    self.sinks
                        .insert(fold_case(&name), SinkLink { name, relation, sink, awaits_rows });
                }
                _ => {}
            }
        }
    }

    /// Gives a message to every source that listens on its topic.
    pub fn publish(&self, topic: &str, payload: &[u8], engine: &mut Engine) -> Result<()> {
        let mut is_heard = false;
        for (name, source) in self.sources.values() {
            let Some(message) = source.dry_run(topic, payload) else { continue };
            is_heard = true;
            let mut problems: Vec<_> = message.problems.iter().map(ToString::to_string).collect();
            if !message.readings.is_empty() {
                let write = Input::Write { table: name.clone(), readings: message.readings };
                problems.extend(engine.handle(write).err().map(|refusal| refusal.to_string()));
            }
            for message in problems {
                engine.handle(Input::Problem { source: name.clone(), message })?;
            }
        }
        ensure!(is_heard, "no stream or table listens on `{topic}`");
        Ok(())
    }

    /// The relations that sinks read.
    pub fn relations(&self) -> impl Iterator<Item = &Text> {
        self.sinks.values().map(|link| &link.relation)
    }

    /// What the sinks of `relation` send for one of its changes.
    pub fn send(&self, relation: &str, change: &Change) -> Vec<Effect> {
        let relation = fold_case(relation);
        let readers = self.sinks.values().filter(|it| it.relation == relation && !it.awaits_rows);
        readers.map(|link| link.send(change)).collect()
    }

    pub fn awaits_rows(&self) -> bool {
        self.sinks.values().any(|link| link.awaits_rows)
    }

    /// The tables are new, so their first changes are all their rows.
    pub fn start_empty(&mut self) {
        self.sinks.values_mut().for_each(|link| link.awaits_rows = false);
    }

    /// What the sinks that await their tables' rows send for them.
    pub fn fill(&mut self, engine: &mut Engine) -> Result<Vec<Effect>> {
        let mut effects = Vec::new();
        for link in self.sinks.values_mut().filter(|link| link.awaits_rows) {
            link.awaits_rows = false;
            let rows = engine.rows(&link.relation)?.rows.into_iter();
            effects.extend(rows.map(|row| link.send(&Change::new(engine.now(), row, false))));
        }
        Ok(effects)
    }
}

impl SinkLink {
    fn send(&self, change: &Change) -> Effect {
        let (verb, detail) = match self.sink.dry_run(change) {
            Ok(Outgoing { to, payload, .. }) => {
                let fields =
                    vec![("to".into(), to.into()), ("payload".into(), payload_value(&payload))];
                ("sent", Detail::Fields(fields))
            }
            Err(why) => ("unsent", Detail::Message(why.to_string())),
        };
        let names = vec![sink_subject(&self.name).into(), SINKS.into()];
        Effect { at: Some(change.at), head: format!("{verb} {}", self.name), detail, names }
    }
}

/// A JSON object or array is compared as JSON, whatever its spacing. All else is compared as text.
fn payload_value(payload: &[u8]) -> Value {
    match serde_json::from_slice::<serde_json::Value>(payload) {
        Ok(json) if json.is_object() || json.is_array() => json.into(),
        _ => String::from_utf8_lossy(payload).into_owned().into(),
    }
}
