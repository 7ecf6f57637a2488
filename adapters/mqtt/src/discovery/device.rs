//! A device as its directory describes it: what it reports, and what can be set. There is no I/O here.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Text, Type, Value, Zone, excerpt};

use super::kind::Kind;
use crate::availability::Availability;
use crate::jinja::Jinja;
use crate::topic::{self, Filter};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Device {
    /// What outlasts a change of its name.
    pub id: String,
    /// What messages call it.
    pub label: String,
    /// What tells it from another with its id, unless ids cannot clash.
    pub origin: Option<Origin>,
    pub kind: Kind,
    pub attributes: Vec<(Text, Value)>,
    pub availability: Availability,
    pub properties: Vec<Property>,
    /// Whether it reports after a command that changed nothing.
    pub confirms_repeats: bool,
    /// How long a silence means that it is gone.
    pub expiry: Option<Duration>,
    /// When a sensor that only ever says "on" is off again.
    pub off_delay: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Where it is described. No other device is described there.
    pub path: String,
    /// What stays the same if it comes to be described elsewhere.
    pub hardware: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Property {
    /// It answers to any of these.
    pub names: Vec<String>,
    /// The kind of the part that it belongs to, if the device has parts of several kinds.
    pub kind: Option<Kind>,
    pub report: Option<Report>,
    pub command: Option<Command>,
    /// The topic and the payload that ask for a report.
    pub request: Option<(String, String)>,
    pub is_binary: bool,
    /// Whether each report is an occurrence, as a button's is, and no state.
    pub is_momentary: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub topic: String,
    pub place: Place,
    /// What it says for true and for false.
    pub words: Option<[Tree; 2]>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub topic: String,
    pub place: Place,
    /// What it takes for true and for false. A button takes the first.
    pub words: Option<[Tree; 2]>,
}

/// Where in a message a value is.
#[derive(Debug, Clone, PartialEq)]
pub enum Place {
    Whole,
    Member(String),
    Template(Jinja),
}

impl Device {
    pub fn property(&self, name: &str) -> Option<(usize, &Property)> {
        let is_it = |it: &Property| it.names.iter().any(|own| own.eq_ignore_ascii_case(name));
        self.properties.iter().enumerate().find(|(_, property)| is_it(property))
    }

    /// The topic that it is known by.
    pub fn topic(&self) -> &str {
        let mut topics =
            self.properties.iter().filter_map(|Property { report, command, .. }| {
                report.as_ref().map(|it| &it.topic).or(command.as_ref().map(|it| &it.topic))
            });
        topics.next().unwrap_or(&self.id)
    }

    /// Whether the two report and are commanded in just the same way.
    pub fn is_wired_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.properties.iter(), other.properties.iter());
        ours.map(|it| (&it.report, &it.command)).eq(theirs.map(|it| (&it.report, &it.command)))
    }

    /// The topics to listen on, or why the device cannot be used.
    pub fn filters(&self) -> Result<Vec<Filter>, Error> {
        let mut filters: Vec<_> = self.availability.filters().collect();
        self.availability.templates().try_for_each(Jinja::check)?;
        for Property { report, command, .. } in &self.properties {
            if let Some(report) = report {
                report.place.check()?;
                filters.push(report.topic.parse()?);
            }
            if let Some(command) = command {
                command.place.check()?;
                topic::check_name(&command.topic)?;
            }
        }
        Ok(filters)
    }
}

impl Place {
    fn check(&self) -> Result<(), Error> {
        if let Self::Template(template) = self { template.check() } else { Ok(()) }
    }
}

impl Report {
    /// What a message says of the property, if anything.
    pub fn read(&self, payload: &str) -> Result<Option<Tree>, Error> {
        let text = match &self.place {
            _ if payload.is_empty() => return Ok(None),
            Place::Whole => payload.trim().to_owned(),
            Place::Template(template) => template.read(payload)?,
            Place::Member(key) => {
                let object = serde_json::from_str::<Map<_, _>>(payload);
                let not_json = |_| Error::new(format!("not a JSON object: {}", excerpt(payload)));
                return Ok(object.map_err(not_json)?.remove(key));
            }
        };
        Ok(match text.as_str() {
            "" => None,
            "None" | "none" => Some(Tree::Null),
            _ => Some(text.into()),
        })
    }

    pub fn typed(&self, said: &Tree, ty: Type, zone: &Zone) -> Result<Value, Error> {
        let is_said = |word: &Tree| bare(word).eq_ignore_ascii_case(&bare(said));
        match self.words.iter().flatten().position(is_said) {
            Some(side) if ty == Type::Boolean => Ok((side == 0).into()),
            _ => Value::from_json(said, ty, zone),
        }
    }
}

/// The messages that give these commands these values. Those of one JSON object go together.
pub fn messages(settings: &[(&Command, &Value)]) -> Result<Vec<(String, String)>, Error> {
    let (mut objects, mut messages) = (Vec::<(&str, Map<_, _>)>::new(), Vec::new());
    for &(Command { topic, place, words }, value) in settings {
        let value = match (value, words) {
            (Value::Null, _) => return Err(Error::new("a property cannot be set to NULL")),
            (Value::Boolean(flag), Some([on, off])) => if *flag { on } else { off }.clone(),
            (Value::Float(x), _) if x.fract() == 0.0 && x.abs() < 1e15 => (*x as i64).into(),
            _ => value.to_json(),
        };
        match (place, objects.iter_mut().find(|(known, _)| known == topic)) {
            (Place::Whole, _) => messages.push((topic.clone(), bare(&value))),
            (Place::Template(template), _) => {
                messages.push((topic.clone(), template.write(&value)?))
            }
            (Place::Member(key), Some((_, object))) => _ = object.insert(key.clone(), value),
            (Place::Member(key), None) => {
                objects.push((topic, Map::from_iter([(key.clone(), value)])))
            }
        }
    }
    let objects =
        objects.into_iter().map(|(topic, it)| (topic.to_owned(), Tree::from(it).to_string()));
    Ok(messages.into_iter().chain(objects).collect())
}

/// JSON as text, without a string's quotes.
pub fn bare(json: &Tree) -> String {
    json.as_str().map_or_else(|| json.to_string(), str::to_owned)
}

/// Those of these that are given.
pub fn attributes<const N: usize>(all: [(&str, Option<&str>); N]) -> Vec<(Text, Value)> {
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}
