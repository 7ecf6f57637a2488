//! One device as a service: inputs are commanded, and then outputs are read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bacnet_types::primitives::ObjectIdentifier;
use transom_sdk::{Call, CallError, Error, Function, Hold, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Type, Value, async_trait};

use crate::command::{self, Slot};
use crate::device::Device;
use crate::property::{self, Failure, Kind, Property};
use crate::site;

const CHECK_PERIOD: Duration = Duration::from_secs(5);

/// What an interface's functions are on a device.
pub struct Model {
    routines: Vec<Routine>,
    /// How often a device is asked whether it is there.
    pub every: Duration,
}

struct Routine {
    name: Text,
    /// Each with its priority.
    inputs: Vec<(ObjectIdentifier, u8)>,
    outputs: Vec<Output>,
}

enum Output {
    Place(Property),
    /// Whether no higher priority overrides what was written.
    IsInEffect,
    /// The highest priority that commands any of the inputs' objects.
    Winner,
}

impl Model {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        if let Some(event) = interface.events.first() {
            let why = "a BACnet service has no events; follow the point with CREATE STREAM";
            return Err(OptionError::new(format!("event `{}`: {why}", event.name)));
        }
        let priority = command::priority("priority", options)?;
        let routines = interface.functions.iter().map(|it| Routine::new(it, priority, options));
        let routines = routines.collect::<Result<_, _>>()?;
        Ok(Self { routines, every: site::period(options, CHECK_PERIOD)? })
    }

    /// All that a device must have.
    pub fn places(&self) -> impl Iterator<Item = Property> {
        self.routines.iter().flat_map(|routine| {
            let inputs = routine.inputs.iter().map(|(object, _)| Property::value_of(*object));
            inputs.chain(routine.places())
        })
    }

    fn routine(&self, name: &str) -> Option<&Routine> {
        self.routines.iter().find(|routine| routine.name.eq_ignore_ascii_case(name))
    }
}

impl Routine {
    fn new(
        function: &Function,
        priority: Option<u8>,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let name = function.name.clone();
        if !function.is_action && !function.inputs.is_empty() {
            let why = "an input is written to the device, so only an ACTION can have one";
            return Err(OptionError::new(format!("`{name}`: {why}")));
        }
        let priority = command::priority(&Options::key(&name, "priority"), options)?.or(priority);
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for input in &function.inputs {
            let key = Options::key(&input.name, "at");
            let place = Property::of_option(&input.name, options)?;
            let place = place.ok_or_else(|| options.missing(&key, "analog-output 1"))?;
            if !place.is_value()
                || Kind::of(place.object).is_none()
                || property::is_input(place.object)
            {
                let why = "only the present value of an output or of a value object can be written";
                return Err(OptionError::invalid(&key, why));
            }
            inputs.push((place.object, priority.ok_or_else(|| options.missing("priority", "10"))?));
        }
        for output in &function.outputs {
            let is_winner = output.name.eq_ignore_ascii_case("priority");
            outputs.push(match (Property::of_option(&output.name, options)?, output.ty) {
                (Some(place), _) => Output::Place(place),
                (None, Type::Boolean) if !inputs.is_empty() => Output::IsInEffect,
                (None, Type::Integer) if !inputs.is_empty() && is_winner => Output::Winner,
                (None, _) => {
                    return Err(
                        options.missing(&Options::key(&output.name, "at"), "analog-input 1")
                    );
                }
            });
        }
        Ok(Self { name, inputs, outputs })
    }

    fn places(&self) -> impl Iterator<Item = Property> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Place(place) => Some(*place),
            Output::IsInEffect | Output::Winner => None,
        })
    }
}

pub struct Controller {
    device: Device,
    model: Arc<Model>,
    /// A discovery follows the presence of what it finds.
    is_discovered: bool,
}

impl Controller {
    pub fn declared(device: Device, model: Arc<Model>) -> Self {
        Self { device, model, is_discovered: false }
    }

    pub fn discovered(device: Device, model: Arc<Model>) -> Self {
        Self { device, model, is_discovered: true }
    }

    fn slots(&self, routine: &Routine) -> Vec<Slot> {
        let slot = |(input, &(object, priority))| Slot {
            device: self.device.clone(),
            object,
            priority,
            input,
        };
        routine.inputs.iter().enumerate().map(slot).collect()
    }

    fn unread(&self, place: Property, failure: &Failure) -> CallError {
        let why = Error::new(format!("{place} of {}: {failure}", self.device));
        match failure {
            Failure::Unsent(_) => CallError::Unreachable(why),
            Failure::Silent => CallError::Lost(why),
            Failure::Garbled | Failure::Aborted(_) => CallError::Unclear(why),
            Failure::Refused(_) | Failure::Rejected(_) => CallError::Refused(why),
        }
    }
}

#[async_trait]
impl Service for Controller {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let routine = self.model.routine(name);
        let routine =
            routine.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        let slots = self.slots(routine);
        let values =
            slots.iter().zip(&call.inputs).map(|(slot, it)| command::encode(slot.object, it));
        let values: Vec<_> = values.collect::<Result<_, _>>().map_err(CallError::Refused)?;
        let rival = self.device.check().await.map_err(CallError::Unreachable)?;
        if let Some(rival) = rival.filter(|_| !slots.is_empty()) {
            return Err(CallError::Refused(self.device.duplicate(&rival)));
        }

        let (mut winners, mut is_in_effect) = (Vec::new(), true);
        for (done, (slot, value)) in slots.iter().zip(&values).enumerate() {
            let winner = slot.command(value).await.map_err(|error| after(done, error))?;
            is_in_effect &= winner.is_none_or(|winner| winner >= slot.priority);
            winners.extend(winner);
        }
        // One at a time, since learning what a device can do takes longer than a function has.
        let mut samples = HashMap::new();
        for property in routine.places().flat_map(Property::with_status) {
            let sample = self.device.read(property).await;
            // A value whose status was lost on the way might have a fault.
            if let Err(why @ (Failure::Silent | Failure::Unsent(_) | Failure::Garbled)) = &sample {
                return Err(after(slots.len(), self.unread(property, why)));
            }
            samples.insert(property, sample);
        }
        let row = routine.outputs.iter().map(|output| match *output {
            Output::Place(place) => place
                .cell(|property| samples.get(&property))
                .map_err(|why| after(slots.len(), self.unread(place, &why))),
            Output::IsInEffect => Ok(is_in_effect.into()),
            Output::Winner => Ok(winners.iter().copied().min().map(i64::from).into()),
        });
        Ok(vec![row.collect::<Result<_, _>>()?])
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.device.check().await.map(drop)
    }

    async fn watch(&self, _: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        if self.is_discovered {
            return;
        }
        let mut last = Ok(None);
        loop {
            let presence = self.device.presence().await;
            if presence.is_ok() != last.is_ok() {
                link.presence(presence.is_ok()).await;
            }
            match &presence {
                _ if presence == last => {}
                Ok(None) => {}
                Ok(Some(rival)) => link.report(self.device.duplicate(rival)).await,
                Err(why) => link.report(why.clone()).await,
            }
            last = presence;
            self.device.pause(self.model.every).await;
        }
    }

    fn holds(&self, action: &str) -> Vec<Hold> {
        let slots = self.model.routine(action).map(|routine| self.slots(routine));
        slots.iter().flatten().map(Slot::hold).collect()
    }

    fn address(&self) -> String {
        self.device.address()
    }
}

/// Once anything has been written, a failure no longer means that nothing was done.
fn after(writes: usize, error: CallError) -> CallError {
    match error {
        CallError::Refused(why) | CallError::Unreachable(why) if writes > 0 => {
            CallError::Unclear(why)
        }
        other => other,
    }
}
