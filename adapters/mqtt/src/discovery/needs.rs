//! What an interface asks of a device: each of its fields names a property.

use std::str::FromStr;

use transom_sdk::{Field, Interface, OptionError, Options, Text, Type, Zone};

use super::device::{Device, Property};
use super::kind::Kind;

pub struct Needs {
    pub functions: Vec<Member>,
    pub events: Vec<Member>,
    pub zone: Zone,
    terms: Vec<Term>,
}

/// One of the conditions of `match`.
enum Term {
    /// `kind=light|switch`
    Kinds(Vec<Kind>),
    /// `area=Lobby`, or a bare `area`.
    Attribute(String, Option<String>),
}

/// Why a device does not join a discovery.
#[derive(Debug, PartialEq)]
pub enum Misfit {
    /// It is not what the discovery looks for, as most devices are not.
    Unwanted(String),
    /// It seems to be, so its absence would be a surprise.
    Unusable(String),
}

pub struct Member {
    pub name: Text,
    pub is_action: bool,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// The property of an action with no inputs or an event with no fields.
    pub subject: Option<Text>,
}

pub struct Slot {
    pub property: Text,
    pub ty: Type,
}

impl Needs {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let (mut functions, mut events) = (Vec::new(), Vec::new());
        for function in &interface.functions {
            let name = &function.name;
            if !function.is_action && !function.inputs.is_empty() {
                let why = "a FUNCTION gives what a device last reported, and so takes no inputs";
                return Err(OptionError::new(format!("`{name}`: {why}")));
            }
            functions.push(Member {
                name: name.clone(),
                is_action: function.is_action,
                inputs: slots(name, &function.inputs, options)?,
                outputs: slots(name, &function.outputs, options)?,
                subject: subject(name, function.is_action && function.inputs.is_empty(), options)?,
            });
        }
        for event in &interface.events {
            events.push(Member {
                name: event.name.clone(),
                is_action: false,
                inputs: Vec::new(),
                outputs: slots(&event.name, &event.fields, options)?,
                subject: subject(&event.name, event.fields.is_empty(), options)?,
            });
        }
        let terms =
            options.parsed_with("match", |text| text.split(',').map(str::parse).collect())?;
        Ok(Self {
            functions,
            events,
            zone: options.zone().clone(),
            terms: terms.unwrap_or_default(),
        })
    }

    /// The device with only the properties that are needed, if it has them all and matches.
    pub fn fit(&self, mut device: Device) -> Result<Device, Misfit> {
        self.members().try_for_each(|member| member.check_names(&device))?;
        let used = self.members().flat_map(Member::properties);
        let positions: Vec<_> = used.filter_map(|it| Some(device.property(it)?.0)).collect();
        // An action that dims a light also turns it on.
        let is_dimmed = |it: &usize| device.properties.get(*it).is_some_and(|it| it.needs_on);
        let state = device.property("state").filter(|_| positions.iter().any(is_dimmed));
        let is_kept =
            |it: &usize| positions.contains(it) || state.is_some_and(|(state, _)| state == *it);
        let kept = device.properties.iter().enumerate().filter(|(it, _)| is_kept(it));
        device.properties = kept.map(|(_, property)| property.clone()).collect();
        if device.properties.iter().all(|property| property.is_shared) && !positions.is_empty() {
            return Err(Misfit::Unwanted("it has nothing but what its whole device has".into()));
        }
        let kind = device.properties.iter().filter_map(|it| it.kind).max().unwrap_or(device.kind);
        device.attributes.push(("kind".into(), kind.to_string().into()));
        if let Some(term) = self.terms.iter().find(|term| !term.holds(&device, kind)) {
            return Err(Misfit::Unwanted(format!("its `{}` does not match", term.key())));
        }
        self.members().try_for_each(|member| member.check_uses(&device))?;

        if self.must_ask_for(kind, &device) && !self.terms.iter().any(|term| term.asks_for(kind)) {
            return Err(Misfit::Unusable(format!(
                "the kind `{kind}` joins only a discovery that asks for it, by match = 'kind={kind}'"
            )));
        }
        // A rule for all lights would otherwise reach each member twice.
        let names_it =
            |term: &Term| ["group", "name", "uid"].contains(&&*term.key().to_lowercase());
        if device.is_group && !self.terms.iter().any(names_it) {
            let why = "a group joins only a discovery that asks for it, by match = 'group'";
            return Err(Misfit::Unusable(why.into()));
        }
        device.check().map_err(|why| Misfit::Unusable(why.to_string()))?;
        Ok(device)
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.functions.iter().chain(&self.events)
    }

    /// Whether the interface could take a device of this kind for a lamp.
    fn must_ask_for(&self, kind: Kind, device: &Device) -> bool {
        let is_generic = |name: &Text| ["state", "switch"].contains(&&*name.to_lowercase());
        match kind.guards_actions() {
            true => device.property("state").is_some() || self.members().any(|it| it.is_action),
            false => {
                kind.guards_state() && self.members().flat_map(Member::properties).any(is_generic)
            }
        }
    }
}

impl Member {
    pub fn properties(&self) -> impl Iterator<Item = &Text> {
        self.inputs.iter().chain(&self.outputs).map(|slot| &slot.property).chain(&self.subject)
    }

    fn check_names(&self, device: &Device) -> Result<(), Misfit> {
        // An action's BOOLEAN output need be no property: it then says that the action is done.
        let outputs = self.outputs.iter().filter(|it| !(self.is_action && it.ty == Type::Boolean));
        let mut names =
            self.inputs.iter().chain(outputs).map(|it| &it.property).chain(&self.subject);
        let missing = names.find(|name| device.property(name).is_none());
        missing.map_or(Ok(()), |name| Err(Misfit::Unwanted(format!("it has no `{name}`"))))
    }

    fn check_uses(&self, device: &Device) -> Result<(), Misfit> {
        let check = |name: &Text, holds: &dyn Fn(&Property) -> bool, flaw: &str| match device
            .property(name)
            .is_none_or(|(_, property)| holds(property))
        {
            true => Ok(()),
            false => Err(Misfit::Unwanted(format!("its `{name}` {flaw}"))),
        };
        for slot in &self.inputs {
            check(&slot.property, &|it| it.command.is_some(), "cannot be set")?;
        }
        let reported = self.subject.iter().filter(|_| !self.is_action);
        for name in self.outputs.iter().map(|slot| &slot.property).chain(reported) {
            check(name, &|it| it.report.is_some(), "is never reported")?;
        }
        for slot in self.inputs.iter().chain(&self.outputs) {
            check(&slot.property, &|it| slot.suits(it), &format!("is no {}", slot.ty))?;
        }
        let is_button =
            |it: &Property| it.command.as_ref().is_some_and(|it| it.form.word_for(true).is_some());
        let mut pressed = self.subject.iter().filter(|_| self.is_action);
        pressed.try_for_each(|name| check(name, &is_button, "cannot be pressed"))
    }
}

impl Slot {
    fn suits(&self, property: &Property) -> bool {
        matches!(self.ty, Type::Text | Type::Json)
            || property.is_binary == (self.ty == Type::Boolean)
    }
}

fn slots(member: &str, fields: &[Field], options: &mut Options) -> Result<Vec<Slot>, OptionError> {
    let slots = fields.iter().map(|field| {
        let property = options.text(&format!("{member}.{}.property", field.name))?;
        Ok(Slot { property: property.unwrap_or_else(|| field.name.clone()), ty: field.ty })
    });
    slots.collect()
}

fn subject(
    member: &Text,
    has_one: bool,
    options: &mut Options,
) -> Result<Option<Text>, OptionError> {
    if !has_one {
        return Ok(None);
    }
    Ok(options.text(&Options::key(member, "property"))?.or_else(|| Some(member.clone())))
}

impl Term {
    fn key(&self) -> &str {
        match self {
            Self::Kinds(_) => "kind",
            Self::Attribute(key, _) => key,
        }
    }

    fn holds(&self, device: &Device, kind: Kind) -> bool {
        match self {
            Self::Kinds(kinds) => kinds.contains(&kind),
            Self::Attribute(key, wanted) => device.attributes.iter().any(|(name, value)| {
                name.eq_ignore_ascii_case(key)
                    && wanted.as_ref().is_none_or(|it| *it == value.to_string())
            }),
        }
    }

    fn asks_for(&self, kind: Kind) -> bool {
        match self {
            Self::Kinds(kinds) => kinds.contains(&kind),
            Self::Attribute(key, value) => {
                key.eq_ignore_ascii_case("component") && *value == Some(kind.to_string())
            }
        }
    }
}

impl FromStr for Term {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) =
            text.split_once('=').map_or((text, None), |(key, it)| (key, Some(it.trim())));
        match (key.trim(), value) {
            ("", _) => Err("expected terms such as 'kind=light,area=Lobby'".into()),
            (key, Some(kinds)) if key.eq_ignore_ascii_case("kind") => {
                kinds.split('|').map(str::parse).collect::<Result<_, _>>().map(Self::Kinds)
            }
            (key, _) => Ok(Self::Attribute(key.to_owned(), value.map(str::to_owned))),
        }
    }
}
