//! The rules' sources and sinks. Their real adapters read and write the messages, but never run.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use transom_sdk::{Change, Outgoing, Sink, Source, Text, Value, Zone};

use super::effect::{Detail, Effect};
use crate::adapters::{Access, Adapters, Link, Part};
use crate::catalog::{Connection, Key, Role, fold_case};
use crate::ddl::Instance;
use crate::engine::{Engine, Input};
use crate::gateway::Router;
use crate::store::SinkId;

/// What `watch` calls all sinks.
pub const SINKS: &str = "sinks";

pub struct Links {
    adapters: Adapters,
    /// By name in lower case.
    sources: IndexMap<Text, (Text, Box<dyn Source>)>,
    sinks: IndexMap<SinkId, SinkLink>,
    /// The gateway's own, so a sink gets just what it would get there.
    pub router: Router,
}

struct SinkLink {
    name: Text,
    /// What it reads, in lower case.
    relation: Text,
    sink: Box<dyn Sink>,
}

/// What `watch` calls a sink, which may have the same name as a query.
pub fn sink_subject(name: &str) -> String {
    format!("sink.{name}")
}

impl Links {
    pub fn new(zone: &Zone) -> Self {
        let (sources, sinks, router) = Default::default();
        Self { adapters: Adapters::new(zone.clone()), sources, sinks, router }
    }

    /// Takes up these connections, and forgets the sources that `instance` no longer has.
    pub fn connect(&mut self, connections: &[Connection], instance: &mut Instance) {
        let role = |name: &Text| instance.catalog().get(&Key::relation(name))?.role();
        self.sources.retain(|name, _| role(name) == Some(Role::Source));
        // The options in rules files have been checked, and a script's own need not be right.
        let links = connections.iter().flat_map(|it| self.adapters.link(it, Access::DryRun));
        for Link { name, part, .. } in links {
            match part {
                Part::Source(source, _) => {
                    _ = self.sources.insert(fold_case(&name), (name, source))
                }
                Part::Sink(sink, schema) => {
                    let relation = fold_case(&schema.name);
                    let id = self.router.open(&name, &schema, sink.delivery(), instance);
                    self.sinks.insert(id, SinkLink { name, relation, sink });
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

    /// What the sinks send for the changes that the router has given them.
    pub fn send(&mut self) -> Vec<Effect> {
        let changes = self.router.take_changes().into_iter();
        changes.filter_map(|(id, change)| Some(self.sinks.get(&id)?.send(&change))).collect()
    }

    /// Has the router give sinks what they lack of their tables, and forgets those that have gone.
    pub fn end_instant(&mut self, engine: &mut Engine) {
        let backlogs = self.router.end_instant(engine);
        let set_aside = backlogs.set_aside.drain(..).map(|(id, _)| id);
        set_aside.chain(backlogs.closed.drain(..)).for_each(|id| _ = self.sinks.shift_remove(&id));
        backlogs.opened.clear();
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
