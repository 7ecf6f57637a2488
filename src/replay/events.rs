//! Changes and services as JSON Lines.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use transom_sdk::{Interface, Reading, Text, Timestamp, Value, Zone};

use super::line::{Line, Reader};
use super::members::Members;
use super::script::{Script, ScriptUpdate};
use crate::catalog::{Catalog, Kind, Relation};
use crate::engine::Input;
use crate::format::json::{Lines, Object, RowReader};
use crate::format::{LineError, text, time, unknown};
use crate::sql::ast::ObjectKind;

const KEYS: [&str; 10] = [
    "at",
    "op",
    "table",
    "row",
    "service",
    "implements",
    "attributes",
    "answers",
    "answered",
    "event",
];

/// The table or stream that a recording fills.
pub fn writable<'a>(catalog: &'a Catalog, table: &str) -> Result<&'a Relation, String> {
    match catalog.relation(table) {
        Some(relation) if relation.is_writable() => Ok(relation),
        Some(_) => Err(format!("`{table}` is not a table or a stream that takes rows")),
        None => Err(unknown("table or stream", table, catalog.relation_names())),
    }
}

/// The input for a row that a line gives, with some columns perhaps left out.
pub fn change(relation: &Relation, mut row: Vec<Option<Value>>, is_deletion: bool) -> Input {
    // Only where a line stands in for a device's message does a column keep its earlier value.
    if let Kind::Stored { defaults, has_source: false, .. } = &relation.kind {
        for (value, _) in row.iter_mut().zip(defaults).filter(|(_, default)| default.is_none()) {
            value.get_or_insert_default();
        }
    }
    let reading = if is_deletion { Reading::Deletion(row) } else { Reading::Row(row) };
    Input::Write { table: relation.schema.name.clone(), readings: vec![reading] }
}

/// What lines have said of a service so far.
struct MockService {
    interface: Arc<Interface>,
    attributes: Vec<(Text, Value)>,
}

pub struct Events<'a> {
    lines: Lines<'a>,
    folder: PathBuf,
    catalog: &'a Catalog,
    zone: &'a Zone,
    /// By name in lower case.
    services: BTreeMap<String, MockService>,
}

impl Reader for Events<'_> {
    fn next(&mut self) -> Result<Option<Line>, LineError> {
        let Some((number, text)) = self.lines.next().transpose()? else { return Ok(None) };
        self.line(number, text.trim()).map(Some).map_err(|why| LineError::new(number, why))
    }

    fn is_ready(&self) -> bool {
        self.lines.is_ready()
    }
}

impl<'a> Events<'a> {
    pub fn new(
        text: text::Utf8<'a>,
        folder: PathBuf,
        catalog: &'a Catalog,
        zone: &'a Zone,
    ) -> Self {
        Self { lines: Lines::new(text), folder, catalog, zone, services: BTreeMap::new() }
    }

    fn line(&mut self, number: u64, text: &str) -> Result<Line, String> {
        let members = Members::parse(text, &KEYS)?;
        let at = Some(self.time(&members)?);
        let is_deletion = match members.get::<String>("op")?.as_deref() {
            None | Some("+") => false,
            Some("-") => true,
            Some("clear") => {
                let cleared = Some(self.table_to_clear(&members)?);
                return Ok(Line { number, at, input: None, cleared, script: None });
            }
            Some(other) => return Err(format!(r#"`op` is "+", "-" or "clear", not {other:?}"#)),
        };
        let (input, script) = match members.get::<Text>("service")? {
            // Time passes, and nothing else happens.
            None if members.count() == 1 => (None, None),
            None => (Some(self.change(&members, is_deletion)?), None),
            Some(name) if members.raw("event").is_some() => {
                (Some(self.event(name, &members)?), None)
            }
            Some(name) if members.raw("answered").is_some() => {
                (None, Some(self.answered(name, &members)?))
            }
            Some(name) if is_deletion => {
                self.service(&name)?;
                (Some(Input::ServiceLost { name }), None)
            }
            Some(name) => {
                self.arrival(name, &members).map(|(input, script)| (Some(input), script))?
            }
        };
        Ok(Line { number, at, input, cleared: None, script })
    }

    fn time(&self, members: &Members) -> Result<Timestamp, String> {
        let at = members.scalar("at").ok_or("`at` is missing")?;
        time::instant(&at, self.zone).map_err(|why| format!("`at`: {why}"))
    }

    fn reader(&self) -> RowReader<'_> {
        RowReader { zone: self.zone, folder: Some(&self.folder) }
    }

    fn change(&self, members: &Members, is_deletion: bool) -> Result<Input, String> {
        let table: String = members.get("table")?.ok_or("a line names a `table` or a `service`")?;
        members.only(&["table", "op", "row"], "a change to a table")?;
        let relation = writable(self.catalog, &table)?;
        let row = self.reader().table_row(&relation.schema.columns, members.required("row")?)?;
        Ok(change(relation, row, is_deletion))
    }

    fn table_to_clear(&self, members: &Members) -> Result<Text, String> {
        members.only(&["table", "op"], "the clearing of a table")?;
        let schema = &writable(self.catalog, &members.required::<String>("table")?)?.schema;
        if schema.is_stream {
            return Err(format!("`{}` is a stream, whose rows only arrive", schema.name));
        }
        Ok(schema.name.clone())
    }

    fn service(&self, name: &str) -> Result<&MockService, String> {
        let known = self.services.keys().map(String::as_str);
        self.services.get(&name.to_lowercase()).ok_or_else(|| unknown("service", name, known))
    }

    fn event(&self, service: Text, members: &Members) -> Result<Input, String> {
        members.only(&["service", "event", "row"], "a service's event")?;
        let name: String = members.required("event")?;
        let events = &self.service(&service)?.interface.events;
        let event = events.iter().find(|event| event.name.eq_ignore_ascii_case(&name));
        let event =
            event.ok_or_else(|| unknown("event", &name, events.iter().map(|e| &*e.name)))?;
        let values = self.reader().row(&event.fields, &members.get("row")?.unwrap_or_default())?;
        Ok(Input::Event { service, event: event.name.clone(), values })
    }

    fn answered(&self, service: Text, members: &Members) -> Result<(Text, ScriptUpdate), String> {
        members.only(&["service", "answered"], "a recorded answer")?;
        let (answers, interface) =
            (members.raw("answered").unwrap_or_default(), &self.service(&service)?.interface);
        Ok((service, ScriptUpdate::Recorded(Script::parse(answers, interface, &self.reader())?)))
    }

    /// A service comes or changes. What the line leaves out stays as an earlier line gave it.
    fn arrival(
        &mut self,
        name: Text,
        members: &Members,
    ) -> Result<(Input, Option<(Text, ScriptUpdate)>), String> {
        members
            .only(&["service", "op", "implements", "attributes", "answers"], "a service's line")?;
        let earlier = self.services.get(&name.to_lowercase());
        let interface = match members.get::<String>("implements")? {
            Some(interface) => self.interface(&interface)?,
            None => earlier.ok_or("`implements` is missing")?.interface.clone(),
        };
        let attributes = match members.get::<Object>("attributes")? {
            Some(all) => all.iter().map(|(k, v)| (k.as_str().into(), Value::untyped(v))).collect(),
            None => earlier.map(|service| service.attributes.clone()).unwrap_or_default(),
        };
        let answers =
            members.raw("answers").map(|it| Script::parse(it, &interface, &self.reader()));
        let script = answers.transpose()?.map(ScriptUpdate::Scripted);
        let input = Input::ServiceFound {
            name: name.clone(),
            interface: interface.name.clone(),
            discovery: None,
            address: "replay".into(),
            attributes: attributes.clone(),
            rival: None,
            identity: None,
        };
        self.services.insert(name.to_lowercase(), MockService { interface, attributes });
        Ok((input, script.map(|script| (name, script))))
    }

    fn interface(&self, name: &str) -> Result<Arc<Interface>, String> {
        let interface = self.catalog.interface(name).map(|found| found.signature.clone());
        interface.ok_or_else(|| {
            unknown("service interface", name, self.catalog.names(ObjectKind::Interface))
        })
    }
}
