//! A discovered device as a service: what it last reported, and the way to change that.

use std::sync::Arc;

use serde_json::Value as Tree;
use tokio::sync::{Mutex, mpsc, watch};
use transom_sdk::{Call, CallError, Error, Host, Service, ServiceLink, Text, Value};

use super::device::{Device, messages};
use super::needs::{Member, Needs, Slot};
use crate::client::Connection;
use crate::service::command;

pub struct Twin {
    pub device: Device,
    pub needs: Arc<Needs>,
    pub connection: Arc<Connection>,
    pub state: watch::Sender<State>,
    pub events: Mutex<mpsc::Receiver<(Text, Vec<Value>)>>,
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
}

impl Twin {
    /// The last value of the slot's property, if the device has said one.
    pub fn value(&self, slot: &Slot, state: &State) -> Option<Result<Value, Error>> {
        let (position, property) = self.device.property(&slot.property)?;
        let said = state.readings.get(position)?.said.as_ref()?;
        let value = property.report.as_ref()?.typed(said, slot.ty, &self.needs.zone);
        Some(value.map_err(|why| Error::new(format!("`{}`: {why}", slot.property))))
    }

    async fn act(&self, action: &Member, inputs: &[Value]) -> Result<(), CallError> {
        let pressed = action.subject.iter().map(|name| (name, &Value::Boolean(true)));
        let settings = action.inputs.iter().map(|slot| &slot.property).zip(inputs).chain(pressed);
        let settings = settings.filter_map(|(name, value)| {
            Some((self.device.property(name)?.1.command.as_ref()?, value))
        });
        let messages = messages(&settings.collect::<Vec<_>>()).map_err(CallError::Refused)?;
        let before = self.state.borrow().clone();
        for (sent, (topic, payload)) in messages.into_iter().enumerate() {
            let outcome =
                command::send(&self.connection, topic, payload.into(), Default::default());
            outcome
                .await
                .map_err(|why| if sent > 0 { CallError::Unclear(Error::new(why)) } else { why })?;
        }
        let is_done = |now: &State| {
            action
                .inputs
                .iter()
                .zip(inputs)
                .all(|(slot, value)| self.shows(slot, value, &before, now))
        };
        self.until(is_done).await.map(drop)
    }

    /// Whether the device has obeyed. It may round a value, or be told to toggle, so any change counts.
    fn shows(&self, slot: &Slot, wanted: &Value, before: &State, now: &State) -> bool {
        let found = self.device.property(&slot.property).filter(|(_, it)| it.report.is_some());
        let Some((position, _)) = found else { return true };
        let reports = |state: &State| state.readings.get(position).map(|reading| reading.reports);
        let is_fresh = reports(now) > reports(before);
        match (self.value(slot, before), self.value(slot, now)) {
            (_, Some(Ok(value))) if value == *wanted => is_fresh || !self.device.confirms_repeats,
            (Some(old), Some(new @ Ok(_))) => old != new && !matches!(wanted, Value::Boolean(_)),
            _ => false,
        }
    }

    /// Waits for properties that the device has yet to report, and asks for those that it can.
    async fn read(&self, outputs: &[Slot]) -> Result<Vec<Value>, CallError> {
        let property = |slot: &Slot| self.device.property(&slot.property).map(|(_, it)| it);
        let is_missing = |slot: &Slot, state: &State| {
            property(slot).is_some() && self.value(slot, state).is_none()
        };
        let state = self.state.borrow().clone();
        for slot in outputs.iter().filter(|slot| is_missing(slot, &state)) {
            if let Some((topic, payload)) = property(slot).and_then(|it| it.request.clone()) {
                command::send(&self.connection, topic, payload.into(), Default::default()).await?;
            }
        }
        let can_ask = |slot: &&Slot| property(slot).is_some_and(|it| it.request.is_some());
        let state =
            self.until(|now| !outputs.iter().filter(can_ask).any(|it| is_missing(it, now))).await?;
        let values = outputs.iter().map(|slot| match property(slot) {
            Some(_) => self.value(slot, &state).unwrap_or(Ok(Value::Null)),
            None => Ok(true.into()),
        });
        values.collect::<Result<_, _>>().map_err(CallError::Unclear)
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) -> Result<State, CallError> {
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| holds(state) || !state.is_present).await;
        let state = state.ok().filter(|state| holds(state)).map(|state| state.clone());
        state.ok_or_else(|| CallError::Lost(Error::new("it went offline")))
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
        let mut events = self.events.lock().await;
        while let Some((name, values)) = events.recv().await {
            link.event(&name, values).await;
        }
    }

    fn address(&self) -> String {
        format!("mqtt:{}", self.device.topic())
    }
}
