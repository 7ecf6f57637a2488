//! A discovered device as a service: what it last reported, and the way to change that.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Tree;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, timeout};
use transom_sdk::{Call, CallError, Error, Host, Service, ServiceLink, Text, Type, Value};

use super::device::{Confirmation, Device, Setting};
use super::needs::{Member, Needs, Slot};
use super::payload::{Form, JAMMED, UNKNOWN, number};
use crate::client::Connection;
use crate::service::command;

const MOST_EVENTS_WAITING: usize = 256;
/// A device is watched only once it is present and admitted. An event from just before that is
/// still delivered, as a device that wakes may report first. An older one must not be acted on.
const EVENT_LIFETIME: Duration = Duration::from_secs(5);
/// How long a read waits for a device that is likely to be asleep, and how often it is asked.
const SLEEPER_TIMEOUT: Duration = Duration::from_millis(500);
const SLEEPER_REQUEST_INTERVAL: Duration = Duration::from_secs(60);

pub struct Twin {
    pub device: Device,
    pub needs: Arc<Needs>,
    pub connection: Arc<Connection>,
    pub state: watch::Sender<State>,
    events: mpsc::Sender<Event>,
    /// It is locked for as long as the device is watched.
    waiting: Mutex<mpsc::Receiver<Event>>,
}

#[derive(Clone)]
pub struct State {
    pub is_present: bool,
    /// One for each property.
    pub readings: Vec<Reading>,
}

#[derive(Clone, Default)]
pub struct Reading {
    pub said: Option<Tree>,
    /// How many times the device has said it, retained messages aside.
    pub reports: u64,
    asked_at: Option<Instant>,
}

struct Event {
    name: Text,
    values: Vec<Value>,
    time: Instant,
}

impl Twin {
    pub fn new(device: Device, needs: Arc<Needs>, connection: Arc<Connection>) -> Self {
        let (events, waiting) = mpsc::channel(MOST_EVENTS_WAITING);
        let readings = vec![Reading::default(); device.properties.len()];
        let state = watch::Sender::new(State { is_present: false, readings });
        Self { device, needs, connection, state, events, waiting: waiting.into() }
    }

    /// The last value of the slot's property, if the device has said one.
    pub fn value(&self, slot: &Slot, state: &State) -> Option<Result<Value, Error>> {
        let (position, property) = self.device.property(&slot.property)?;
        let said = state.readings.get(position)?.said.as_ref()?;
        let value = property.report.as_ref()?.typed(said, slot.ty, &self.needs.zone);
        Some(value.map_err(|why| Error::new(format!("`{}`: {why}", slot.property))))
    }

    /// What templates know as `this.state`.
    pub fn entity_state(&self) -> String {
        let state = self.state.borrow();
        let known = self.device.property("state").and_then(|(position, property)| {
            Some(property.report.as_ref()?.as_state(state.readings.get(position)?.said.as_ref()?))
        });
        known.unwrap_or_else(|| UNKNOWN.to_owned())
    }

    pub fn raise(&self, name: &Text, values: Vec<Value>) -> Result<(), Error> {
        if self.events.capacity() == 0
            && let Ok(mut unwatched) = self.waiting.try_lock()
        {
            _ = unwatched.try_recv();
        }
        let event = Event { name: name.clone(), values, time: Instant::now() };
        let dropped = |_| Error::new(format!("dropped a `{name}`, as too many wait"));
        self.events.try_send(event).map_err(dropped)
    }

    async fn act(&self, action: &Member, inputs: &[Value]) -> Result<(), CallError> {
        let pressed = action.subject.iter().map(|name| (name, &Value::Boolean(true)));
        let settings = action.inputs.iter().map(|slot| &slot.property).zip(inputs).chain(pressed);
        let settings = settings
            .filter_map(|(name, value)| Some((self.device.property(name)?.0, value.clone())));
        let settings = self.device.complete(settings.collect());
        let messages = self.device.messages(&settings).map_err(CallError::Refused)?;
        let before = self.state.borrow().clone();
        for (sent, (topic, payload)) in messages.into_iter().enumerate() {
            let outcome = self.send(topic, payload).await;
            outcome
                .map_err(|why| if sent > 0 { CallError::Unclear(Error::new(why)) } else { why })?;
        }
        if self.device.confirmation == Confirmation::None || action.inputs.is_empty() {
            return Ok(());
        }
        let is_done = |now: &State| settings.iter().all(|it| self.shows(it, &before, now));
        let has_jammed =
            |now: &State| settings.iter().any(|it| self.has_jammed(it.0, &before, now));
        self.until(|now| is_done(now) || has_jammed(now)).await?;
        let is_jammed = has_jammed(&self.state.borrow());
        if is_jammed {
            Err(CallError::Refused(Error::new("it says that it is jammed")))
        } else {
            Ok(())
        }
    }

    /// Whether a lock has said since `before` that its bolt is stuck.
    fn has_jammed(&self, position: usize, before: &State, now: &State) -> bool {
        let report = self.device.properties.get(position).and_then(|it| it.report.as_ref());
        let readings = before.readings.get(position).zip(now.readings.get(position));
        report.zip(readings).is_some_and(|(report, (old, new))| {
            new.reports > old.reports
                && new.said.as_ref().is_some_and(|it| report.as_state(it) == JAMMED)
        })
    }

    /// Whether the device has obeyed, as far as it will ever tell.
    fn shows(&self, (position, wanted): &Setting, before: &State, now: &State) -> bool {
        let property = self.device.properties.get(*position);
        let both = property.and_then(|it| it.report.as_ref().zip(it.command.as_ref()));
        let readings = before.readings.get(*position).zip(now.readings.get(*position));
        let Some(((report, command), (old, new))) = both.zip(readings) else { return true };
        let word = command.form.meant(wanted);
        // No state stands for a command such as "stop".
        if word.is_some_and(|word| word.name.is_some() && word.flag.is_none()) {
            return true;
        }
        let Some(said) = &new.said else { return false };
        let counts = new.reports > old.reports || self.device.confirmation == Confirmation::Changes;
        if let Some(flag) = word.and_then(|word| word.flag) {
            return counts && report.obeys(said, flag);
        }
        let goal = command.form.encode(wanted).ok();
        let distance = |said: &Tree| Some((number(said)? - number(goal.as_ref()?)?).abs());
        let typed = report.typed(said, wanted.type_of().unwrap_or(Type::Json), &self.needs.zone);
        if distance(said) == Some(0.0) || typed.is_ok_and(|value| value == *wanted) {
            return counts;
        }
        // It may round a number or be on its way there, be told to toggle, or put a colour otherwise.
        let is_exact = matches!(command.form, Form::Only(_)) || matches!(wanted, Value::Boolean(_));
        let old = old.said.as_ref().filter(|old| !is_exact && *old != said && !said.is_null());
        old.is_some_and(|old| distance(old).zip(distance(said)).is_none_or(|(was, is)| is < was))
    }

    /// Asks for properties that the device has yet to report, and waits for them if it is awake.
    async fn read(&self, outputs: &[Slot]) -> Result<Vec<Value>, CallError> {
        let mut asked = Vec::new();
        for slot in outputs {
            if let Some((position, property)) = self.device.property(&slot.property)
                && let Some((topic, payload)) = property.request.clone()
                && self.note_request(position)
            {
                self.send(topic, payload).await?;
                asked.push(slot);
            }
        }
        let answers = self.until(|now| asked.iter().all(|slot| self.value(slot, now).is_some()));
        match self.device.sleeps {
            true => timeout(SLEEPER_TIMEOUT, answers).await.unwrap_or(Ok(()))?,
            false => answers.await?,
        }
        let state = self.state.borrow();
        let values = outputs.iter().map(|slot| match self.device.property(&slot.property) {
            Some(_) => self.value(slot, &state).unwrap_or(Ok(Value::Null)),
            None => Ok(true.into()),
        });
        values.collect::<Result<_, _>>().map_err(CallError::Unclear)
    }

    /// Says whether the property is to be asked for now. Requests to a sleeper clog its network.
    fn note_request(&self, position: usize) -> bool {
        self.state.send_if_modified(|state| {
            let Some(reading) = state.readings.get_mut(position) else { return false };
            let is_recent = |time: Instant| time.elapsed() < SLEEPER_REQUEST_INTERVAL;
            let is_pending = self.device.sleeps && reading.asked_at.is_some_and(is_recent);
            let is_due = reading.said.is_none() && !is_pending;
            if is_due {
                reading.asked_at = Some(Instant::now());
            }
            is_due
        })
    }

    async fn send(&self, topic: String, payload: String) -> Result<(), CallError> {
        command::send(&self.connection, topic, payload.into(), Default::default()).await
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) -> Result<(), CallError> {
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| holds(state) || !state.is_present).await;
        let has_held = state.is_ok_and(|state| holds(&state));
        has_held.then_some(()).ok_or_else(|| CallError::Lost(Error::new("it went offline")))
    }
}

#[transom_sdk::async_trait]
impl Service for Twin {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let member = self.needs.functions.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let member =
            member.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        self.ping(host).await.map_err(CallError::Unreachable)?;
        if !member.is_action {
            return Ok(vec![self.read(&member.outputs).await?]);
        }
        self.act(member, &call.inputs).await?;
        let row = self.read(&member.outputs).await;
        Ok(vec![row.map_err(|why| CallError::Unclear(Error::new(why)))?])
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.state.borrow().is_present.then_some(()).ok_or_else(|| Error::new("it is offline"))
    }

    async fn watch(&self, _: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let (mut waiting, start) = (self.waiting.lock().await, Instant::now());
        while let Some(Event { name, values, time }) = waiting.recv().await {
            if start.saturating_duration_since(time) < EVENT_LIFETIME {
                link.event(&name, values).await;
            }
        }
    }

    fn address(&self) -> String {
        format!("mqtt:{}", self.device.topic())
    }
}
