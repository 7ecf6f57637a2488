//! A few group addresses as a service: inputs are written, and then outputs are read.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use transom_sdk::{Call, CallError, Error, Field, Function, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Type, Value, Zone};

use crate::address::GroupAddress;
use crate::bus::{Client, Subscription};
use crate::link::hub::{Event, State};
use crate::place::Place;
use crate::telegram::{Content, Data, Telegram};

/// How long a device has to report a command's effect before it is asked. Most report only changes.
const REPORT_TIME: Duration = Duration::from_millis(500);
const USUAL_REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_REPLY_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Device {
    client: Client,
    routines: Vec<Routine>,
    triggers: Vec<Trigger>,
    reply_timeout: Duration,
    zone: Zone,
}

/// A function or an action.
struct Routine {
    name: Text,
    inputs: Vec<Place>,
    /// One with no place says that the action was done.
    outputs: Vec<Option<Place>>,
}

/// An event, and where each of its fields is.
struct Trigger {
    name: Text,
    fields: Vec<(Place, Type)>,
}

impl Device {
    pub fn new(
        client: Client,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let routines = interface.functions.iter().map(|function| Routine::new(function, options));
        let routines = routines.collect::<Result<_, _>>()?;
        let mut triggers = Vec::new();
        for event in &interface.events {
            let field =
                |field: &Field| Ok((required_place(&event.name, field, options)?, field.ty));
            let fields = event.fields.iter().map(field).collect::<Result<_, OptionError>>()?;
            triggers.push(Trigger { name: event.name.clone(), fields });
        }
        let reply_timeout = options.duration("reply_timeout")?.unwrap_or(USUAL_REPLY_TIMEOUT);
        let reply_timeout = reply_timeout.min(LONGEST_REPLY_TIMEOUT);
        Ok(Self { client, routines, triggers, reply_timeout, zone: options.zone().clone() })
    }

    /// With a state address, the device's own report decides, whatever the interface says.
    async fn write(&self, place: &Place, command: Data) -> Result<(), CallError> {
        let mut events = self.client.subscribe();
        let written = self.client.write(place.address, command.clone()).await;
        let (Some(state), Ok(()) | Err(CallError::Unclear(_))) = (place.state, &written) else {
            return written;
        };
        let mut last = None;
        let reported = async {
            loop {
                let telegram = last.insert(events.next_to(state).await);
                if let Content::Write(data) | Content::Response(data) = &telegram.content
                    && place.dpt.agrees(&command, data)
                {
                    return;
                }
            }
        };
        let patience = async {
            tokio::time::sleep(REPORT_TIME).await;
            _ = self.client.read(state).await;
            tokio::time::sleep(self.reply_timeout).await;
        };
        tokio::select! {
            biased;
            () = reported => return Ok(()),
            () = patience => written?,
        }
        let said = last.map(|it| place.value(&it, place.dpt.sql_type(), &self.zone));
        Err(CallError::Unclear(match said {
            None => silence(state),
            Some(Ok(value)) => Error::new(format!("after the command, {state} says {value}")),
            Some(Err(why)) => why,
        }))
    }

    async fn read(&self, place: &Place, ty: Type) -> Result<Value, CallError> {
        let (address, mut events) = (place.source(), self.client.subscribe());
        match self.client.read(address).await {
            // An answer can come with no confirmation.
            Ok(()) | Err(CallError::Unclear(_)) => {}
            Err(error) => return Err(error),
        }
        let answer = timeout(self.reply_timeout, events.next_to(address)).await;
        let answer = answer.map_err(|_| CallError::Unclear(silence(address)))?;
        place.value(&answer, ty, &self.zone).map_err(CallError::Unclear)
    }

    async fn follow_presence(&self, link: &dyn ServiceLink) -> Infallible {
        let (mut states, mut is_present) = (self.client.state(), true);
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Up if !std::mem::replace(&mut is_present, true) => link.presence(true).await,
                State::Up | State::Connecting => {}
                State::Down(outage) => {
                    link.report(self.client.about(&outage.reason)).await;
                    if std::mem::take(&mut is_present) {
                        link.presence(false).await;
                    }
                }
            }
            if states.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    async fn raise_events(&self, mut events: Subscription, link: &dyn ServiceLink) -> Infallible {
        loop {
            match events.next().await {
                Event::Heard(Telegram { content: Content::Response(_), .. }) => {}
                Event::Heard(telegram) => {
                    for trigger in &self.triggers {
                        match trigger.values(&telegram, &self.zone) {
                            Some(Ok(values)) => link.event(&trigger.name, values).await,
                            Some(Err(why)) => link.report(why).await,
                            None => {}
                        }
                    }
                }
                Event::Missed(why) => link.report(self.client.about(&why)).await,
                Event::State(_) | Event::Sent(_) => {}
            }
        }
    }
}

impl Routine {
    fn new(function: &Function, options: &mut Options) -> Result<Self, OptionError> {
        let Function { name, inputs, outputs, is_action, .. } = function;
        if *is_action == inputs.is_empty() {
            let why = "an ACTION needs an input to write to the bus, and a FUNCTION can have none";
            return Err(OptionError::new(format!("`{name}`: {why}")));
        }
        let inputs = inputs.iter().map(|input| required_place(name, input, options));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let outputs = outputs.iter().map(|output| match *is_action && output.ty == Type::Boolean {
            true => place(name, output, options),
            false => required_place(name, output, options).map(Some),
        });
        Ok(Self { name: name.clone(), inputs, outputs: outputs.collect::<Result<_, _>>()? })
    }
}

impl Trigger {
    /// The event that `telegram` raises, if it raises one. Fields at other addresses are NULL.
    fn values(&self, telegram: &Telegram, zone: &Zone) -> Option<Result<Vec<Value>, Error>> {
        let is_it = |place: &Place| place.source() == telegram.address;
        let value = |(place, ty): &(Place, Type)| match is_it(place) {
            true => place.value(telegram, *ty, zone),
            false => Ok(Value::Null),
        };
        let is_raised = self.fields.iter().any(|(place, _)| is_it(place));
        is_raised.then(|| self.fields.iter().map(value).collect())
    }
}

/// `member.field.at`, or else the `field.at` that all members share.
fn place(member: &str, field: &Field, options: &mut Options) -> Result<Option<Place>, OptionError> {
    match Place::read(&Options::key(member, &field.name), field.ty, options)? {
        None => Place::read(&field.name, field.ty, options),
        own => Ok(own),
    }
}

fn required_place(
    member: &str,
    field: &Field,
    options: &mut Options,
) -> Result<Place, OptionError> {
    place(member, field, options)?.ok_or_else(|| Place::missing(&field.name, field.ty, options))
}

fn silence(address: GroupAddress) -> Error {
    Error::new(format!("nothing answers for {address}"))
}

#[transom_sdk::async_trait]
impl Service for Device {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let Function { name, outputs, .. } = &*call.function;
        let routine = self.routines.iter().find(|routine| routine.name.eq_ignore_ascii_case(name));
        let routine =
            routine.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        let commands = routine.inputs.iter().zip(&call.inputs);
        let commands = commands.map(|(place, value)| place.dpt.encode(value, &self.zone));
        let commands: Vec<_> = commands.collect::<Result<_, _>>().map_err(CallError::Refused)?;
        for (done, (place, command)) in routine.inputs.iter().zip(commands).enumerate() {
            self.write(place, command).await.map_err(|error| after(done, error))?;
        }
        let mut row = Vec::new();
        for (place, output) in routine.outputs.iter().zip(outputs) {
            let value = match place {
                Some(place) => self.read(place, output.ty).await,
                None => Ok(true.into()),
            };
            row.push(value.map_err(|error| after(routine.inputs.len(), error))?);
        }
        Ok(vec![row])
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.client.ping().await.map_err(Error::new)
    }

    async fn watch(&self, _: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let raise_events = async {
            match self.triggers.is_empty() {
                true => pending().await,
                false => self.raise_events(self.client.subscribe(), &*link).await,
            }
        };
        tokio::select! {
            biased;
            never = raise_events => match never {},
            never = self.follow_presence(&*link) => match never {},
        }
    }

    fn address(&self) -> String {
        let routines = self.routines.iter();
        let places = routines.flat_map(|it| it.inputs.iter().chain(it.outputs.iter().flatten()));
        let fields = self.triggers.iter().flat_map(|it| &it.fields).map(|(place, _)| place);
        match places.chain(fields).next() {
            Some(place) => format!("{} on {}", place.address, self.client.label),
            None => self.client.label.clone(),
        }
    }
}

/// Once anything has been written, a failure no longer means that nothing was done.
fn after(writes: usize, error: CallError) -> CallError {
    match error {
        CallError::Refused(why) if writes > 0 => CallError::Unclear(why),
        CallError::Unreachable(why) if writes > 0 => CallError::Lost(why),
        other => other,
    }
}
