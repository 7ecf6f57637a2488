//! The mock devices that a script declares.

use std::sync::Arc;

use indexmap::IndexMap;
use transom_sdk::{CallError, Error, Interface, Text, Value};

use super::collector::Collector;
use super::lexer::{Fragment, Pair, Parsed};
use super::notation::Notation;
use super::script::{Answer, DeviceChange};
use crate::catalog::fold_case;
use crate::engine::Input;
use crate::format::unknown;
use crate::replay::player::Player;
use crate::replay::script;
use crate::sql::ast::ObjectKind;

/// By name in lower case.
#[derive(Default)]
pub struct Devices(IndexMap<Text, Device>);

struct Device {
    name: Text,
    interface: Arc<Interface>,
    attributes: IndexMap<Text, Value>,
    is_present: bool,
}

impl Devices {
    /// Each device's name, alone and with each of its functions.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.values().flat_map(|Device { name, interface, .. }| {
            let calls = interface.functions.iter().map(move |f| format!("{name}.{}", f.name));
            calls.chain([name.to_string()])
        })
    }

    pub fn play(
        &mut self,
        name: Fragment,
        change: &DeviceChange,
        answers: &[Answer],
        notation: &Notation,
        player: &mut Player<Collector>,
    ) -> Parsed<()> {
        let plain = name.plain()?;
        if let DeviceChange::Appears { interface, .. } = change {
            self.0.insert(fold_case(&plain), Device::new(&plain, *interface, player)?);
        }
        let Some(device) = self.0.get_mut(&fold_case(&plain)) else {
            let error = name.error(format!("there is no device `{plain}`"));
            let error = error.with_help("a device's first line says what it `implements`");
            return Err(error.suggesting(&plain, self.names()));
        };
        let answers = answers.iter().map(|answer| device.answer(answer, notation));
        player.script(&plain).revise(answers.collect::<Parsed<_>>()?);
        match device.input(change, notation)? {
            Some(input) => {
                player.instance().engine.handle(input).map_err(|refusal| name.error(refusal))
            }
            None => Ok(()),
        }
    }

    /// Says again who is there, as adapters do after a reload or a restart.
    pub fn reconnect(&mut self, player: &mut Player<Collector>) {
        let (collector, instance) = player.parts();
        let is_present = |name: &str| self.0.get(&fold_case(name)).is_some_and(|it| it.is_present);
        let known = instance.engine.services().iter().map(|service| service.name.clone());
        for name in known.filter(|name| !is_present(name)).collect::<Vec<_>>() {
            _ = instance.engine.handle(Input::Presence { name, is_present: false });
        }
        for device in self.0.values_mut() {
            let Some(interface) = instance.catalog().interface(&device.interface.name) else {
                continue;
            };
            device.interface = interface.signature.clone();
            device.tell_kinds(collector);
            // It is refused if the new rules declare a service of its name with another interface.
            _ = device.sighting().map(|input| instance.engine.handle(input));
        }
    }
}

impl Device {
    fn new(name: &str, interface: Fragment, player: &mut Player<Collector>) -> Parsed<Self> {
        let (catalog, wanted) = (player.instance().catalog(), interface.plain()?);
        let known = catalog.names(ObjectKind::Interface);
        let found = catalog.interface(&wanted).map(|found| found.signature.clone());
        let interface =
            found.ok_or_else(|| interface.error(unknown("service interface", &wanted, known)))?;
        let device =
            Self { name: name.into(), interface, attributes: IndexMap::new(), is_present: true };
        device.tell_kinds(&mut player.observer);
        *player.script(name) = Default::default();
        Ok(device)
    }

    /// Tells `collector` which of its functions are actions.
    fn tell_kinds(&self, collector: &mut Collector) {
        for function in &self.interface.functions {
            let name = format!("{}.{}", self.name, function.name);
            collector.is_action.insert(name.into(), function.is_action);
        }
    }

    /// The engine's input for this change, if it needs any.
    fn input(&mut self, change: &DeviceChange, notation: &Notation) -> Parsed<Option<Input>> {
        match change {
            DeviceChange::Changes(attributes) if attributes.is_empty() => return Ok(None),
            DeviceChange::Appears { attributes, .. } | DeviceChange::Changes(attributes) => {
                for Pair { name, value } in attributes {
                    self.attributes.insert(name.plain()?.into(), attribute(*value)?);
                }
            }
            DeviceChange::Returns => self.is_present = true,
            DeviceChange::Leaves => {
                self.is_present = false;
                return Ok(Some(Input::ServiceLost { name: self.name.clone() }));
            }
            DeviceChange::Raises { event, fields } => {
                let event = find("event", *event, &self.interface.events, |event| &event.name)?;
                let (service, values) = (self.name.clone(), notation.row(&event.fields, fields)?);
                return Ok(Some(Input::Event { service, event: event.name.clone(), values }));
            }
        }
        Ok(self.sighting())
    }

    fn sighting(&self) -> Option<Input> {
        self.is_present.then(|| Input::ServiceFound {
            name: self.name.clone(),
            interface: self.interface.name.clone(),
            discovery: None,
            address: "test".into(),
            attributes: self.attributes.clone().into_iter().collect(),
            rival: None,
            identity: None,
        })
    }

    fn answer(&self, answer: &Answer, notation: &Notation) -> Parsed<script::Answer> {
        let function = find("function", answer.function, &self.interface.functions, |f| &f.name)?;
        let outcome = match &answer.outcome {
            Ok(rows) => {
                let rows = rows.iter().map(|row| notation.row(&function.outputs, row));
                Ok(rows.collect::<Parsed<_>>()?)
            }
            Err(why) => Err(CallError::Refused(Error::new(why))),
        };
        let when = notation.members(&function.inputs, &answer.when)?;
        Ok(script::Answer { function: function.name.clone(), when, after: answer.after, outcome })
    }
}

/// Attributes are text, as in a TXT record, until a virtual table's column gives them a type.
fn attribute(written: Fragment) -> Parsed<Value> {
    Ok(if written.is("null") { Value::Null } else { written.plain()?.as_str().into() })
}

fn find<'a, T>(
    kind: &str,
    name: Fragment,
    all: &'a [T],
    name_of: fn(&T) -> &Text,
) -> Parsed<&'a T> {
    let wanted = name.plain()?;
    let found = all.iter().find(|item| fold_case(name_of(item)) == fold_case(&wanted));
    found.ok_or_else(|| name.error(unknown(kind, &wanted, all.iter().map(|item| &**name_of(item)))))
}
