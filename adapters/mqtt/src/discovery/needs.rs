//! What an interface asks of a device: each of its fields names a property.

use transom_sdk::{Field, Interface, OptionError, Options, Text, Type, Value, Zone};

use super::device::{Device, Property};

pub struct Needs {
    pub functions: Vec<Member>,
    pub events: Vec<Member>,
    pub zone: Zone,
    /// The attributes that `match` asks for.
    terms: Vec<(String, Option<String>)>,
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
        let terms = options.parsed_with("match", |text| text.split(',').map(term).collect())?;
        Ok(Self {
            functions,
            events,
            zone: options.zone().clone(),
            terms: terms.unwrap_or_default(),
        })
    }

    /// The device with only the properties that are needed, if it has them all and matches.
    pub fn fit(&self, mut device: Device) -> Option<Device> {
        let has = |(key, wanted): &(String, Option<String>)| {
            let is_wanted =
                |value: &Value| wanted.as_ref().is_none_or(|it| *it == value.to_string());
            device
                .attributes
                .iter()
                .any(|(name, it)| name.eq_ignore_ascii_case(key) && is_wanted(it))
        };
        let is_fit = self.terms.iter().all(has)
            && self.functions.iter().all(|function| function.fits(&device))
            && self.events.iter().all(|event| event.fits(&device));
        let names: Vec<_> =
            self.functions.iter().chain(&self.events).flat_map(Member::properties).collect();
        device.properties.retain(|property| {
            property.names.iter().any(|own| names.iter().any(|name| name.eq_ignore_ascii_case(own)))
        });
        is_fit.then_some(device)
    }
}

impl Member {
    pub fn properties(&self) -> impl Iterator<Item = &Text> {
        self.inputs.iter().chain(&self.outputs).map(|slot| &slot.property).chain(&self.subject)
    }

    fn fits(&self, device: &Device) -> bool {
        let find = |name: &Text| device.property(name).map(|(_, property)| property);
        let is_settable = |slot: &Slot| {
            find(&slot.property).is_some_and(|it| it.command.is_some() && slot.suits(it))
        };
        let is_known = |slot: &Slot| match find(&slot.property) {
            Some(property) => property.report.is_some() && slot.suits(property),
            None => self.is_action && slot.ty == Type::Boolean,
        };
        let is_subject = |it: &Property| match self.is_action {
            true => it.command.as_ref().is_some_and(|command| command.words.is_some()),
            false => it.report.is_some(),
        };
        self.inputs.iter().all(is_settable)
            && self.outputs.iter().all(is_known)
            && self.subject.iter().all(|name| find(name).is_some_and(is_subject))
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

fn term(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (key, value) =
        text.split_once('=').map_or((text, None), |(key, it)| (key, Some(it.trim())));
    match key.trim() {
        "" => Err("expected terms such as 'component=switch,area=Lobby'"),
        key => Ok((key.to_owned(), value.map(str::to_owned))),
    }
}
