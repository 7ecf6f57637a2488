//! A device as its directory describes it: what it reports, and what can be set. There is no I/O here.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Text, Value};

use super::kind::Kind;
use super::payload::{Command, Form, Report, Target, bare, number};
use super::skipped::Skipped;
use crate::availability::Availability;
use crate::jinja::Jinja;
use crate::topic::{self, Filter};

/// All the devices of one description.
pub type Listing = Vec<Result<Device, Skipped>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Device {
    /// What outlasts a change of its name.
    pub id: String,
    /// What messages call it.
    pub label: String,
    /// What tells it from another with its id, unless ids cannot clash.
    pub origin: Option<Origin>,
    pub kind: Kind,
    /// Whether it stands for several others.
    pub is_group: bool,
    pub attributes: Vec<(Text, Value)>,
    pub availability: Availability,
    pub properties: Vec<Property>,
    pub confirmation: Confirmation,
    /// Whether its radio is off for most of the time.
    pub sleeps: bool,
    /// Where its bridge says that it has started, before it publishes the states that it had cached.
    pub bridge: Option<Filter>,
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

/// Which commands a device answers with a report.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Confirmation {
    #[default]
    All,
    Changes,
    None,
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
    /// Whether all the channels of a device have it in common, as they do a battery.
    pub is_shared: bool,
    /// Whether it is set only while turning `state` on, as brightness is.
    pub needs_on: bool,
}

/// A value for the property at this position.
pub type Setting = (usize, Value);

impl Property {
    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }
}

impl Device {
    pub fn property(&self, name: &str) -> Option<(usize, &Property)> {
        self.properties.iter().enumerate().find(|(_, property)| property.is_called(name))
    }

    /// The topic that it is known by.
    pub fn topic(&self) -> String {
        let mut topics =
            self.properties.iter().filter_map(|Property { report, command, .. }| {
                let reported = report.as_ref().map(|it| it.topic.to_string());
                reported.or_else(|| command.as_ref().map(|it| it.topic.clone()))
            });
        topics.next().unwrap_or_else(|| self.id.clone())
    }

    /// Whether the two report and are commanded in just the same way.
    pub fn is_wired_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.properties.iter(), other.properties.iter());
        ours.map(|it| (&it.report, &it.command)).eq(theirs.map(|it| (&it.report, &it.command)))
    }

    /// The topics to listen on.
    pub fn filters(&self) -> impl Iterator<Item = Filter> {
        let reports = self.properties.iter().filter_map(|property| property.report.as_ref());
        self.availability.filters().chain(reports.map(|report| report.topic.clone()))
    }

    /// Says why the device cannot be used, if it cannot.
    pub fn check(&self) -> Result<(), Error> {
        self.availability.templates().try_for_each(Jinja::check)?;
        for Property { report, command, .. } in &self.properties {
            report.iter().filter_map(|it| it.source.template()).try_for_each(Jinja::check)?;
            if let Some(command) = command {
                command.target.templates().iter().try_for_each(Jinja::check)?;
                topic::check_name(&command.topic)?;
            }
        }
        Ok(())
    }

    /// What must be set for these settings to take effect. A light is dimmed by turning it on, and
    /// one that is dimmed to nothing, or turned off, is given no brightness.
    pub fn complete(&self, mut settings: Vec<Setting>) -> Vec<Setting> {
        let property = |position: usize| self.properties.get(position);
        let needs_on = |(position, _): &Setting| property(*position).is_some_and(|it| it.needs_on);
        let state = self.property("state").filter(|_| settings.iter().any(needs_on));
        let Some((state, Property { command: Some(switch), .. })) = state else { return settings };
        let is_off = |(position, value): &Setting| match property(*position).map(Property::name) {
            Some("state") => switch.form.meant(value).is_some_and(|it| it.flag == Some(false)),
            Some("brightness") => number(&value.to_json()) == Some(0.0),
            _ => false,
        };
        if settings.iter().any(is_off) {
            settings.retain(|setting| !needs_on(setting) && setting.0 != state);
            settings.push((state, false.into()));
        } else if settings.iter().all(|&(position, _)| position != state) {
            settings.push((state, true.into()));
        }
        // Brightness goes first, so that a light does not flash at its old one.
        settings.sort_by_key(|&(position, _)| position == state);
        settings
    }

    /// The topics and payloads that make these settings, or why the device does not take them.
    pub fn messages(&self, settings: &[Setting]) -> Result<Vec<(String, String)>, Error> {
        let (mut commands, mut variables) = (Vec::new(), Map::new());
        for (position, value) in settings {
            let Some(property) = self.properties.get(*position) else { continue };
            let Some(command) = &property.command else { continue };
            let refusal = |why| Error::new(format!("`{}`: {why}", property.name()));
            let raw = command.form.encode(value).map_err(refusal)?;
            let plain = Form::Any.encode(value)?;
            variables.extend(property.names.iter().map(|name| (name.clone(), plain.clone())));
            commands.push((command, raw, value));
        }
        let (mut objects, mut messages) = (Vec::<(&String, Map<_, _>)>::new(), Vec::new());
        for (Command { topic, target, form }, raw, value) in commands {
            variables.insert("value".into(), raw.clone());
            let is_off = form.meant(value).is_some_and(|word| word.flag == Some(false));
            let payload = match target {
                Target::Whole => bare(&raw),
                Target::Templates([_, off]) if is_off => off.write(&variables)?,
                Target::Template(it) | Target::Templates([it, _]) => it.write(&variables)?,
                Target::Variable => continue,
                Target::Member(key) => {
                    match objects.iter_mut().find(|(known, _)| *known == topic) {
                        Some((_, object)) => _ = object.insert(key.clone(), raw),
                        None => objects.push((topic, Map::from_iter([(key.clone(), raw)]))),
                    }
                    continue;
                }
            };
            messages.push((topic.clone(), payload));
        }
        let objects =
            objects.into_iter().map(|(topic, it)| (topic.clone(), Tree::from(it).to_string()));
        Ok(messages.into_iter().chain(objects).collect())
    }
}

/// Those of these that are given.
pub fn attributes<const N: usize>(all: [(&str, Option<&str>); N]) -> Vec<(Text, Value)> {
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}
