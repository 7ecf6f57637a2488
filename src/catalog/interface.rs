//! Service interfaces, and the terms on which their functions are called.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Event, Field, Function, Interval, Type};

use super::{position_of, refuse_repeats};
use crate::sql::Diagnostic;
use crate::sql::ast::{self, Name};

const FUNCTION_TIMEOUT: Duration = Duration::from_secs(2);
const ACTION_TIMEOUT: Duration = Duration::from_secs(10);
/// For an action that sends a BLOB, which may have to cross a slow uplink.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const EXPIRY: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub struct Interface {
    /// What an adapter is told.
    pub signature: Arc<transom_sdk::Interface>,
    pub methods: Vec<Method>,
}

/// A function or an action, with how it is to be called.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Method {
    pub function: Arc<Function>,
    pub policy: Policy,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub timeout: Duration,
    pub retries: u32,
    pub expire: Duration,
    /// Whether the rules state an `EXPIRE` that equals the default.
    #[serde(default)]
    states_default_expire: bool,
    pub cache: Option<Duration>,
    pub is_at_least_once: bool,
}

impl Policy {
    /// An `EXPIRE` that the rules state counts the time of an outage too.
    pub fn is_expire_stated(&self) -> bool {
        self.expire != EXPIRY || self.states_default_expire
    }
}

/// `KEEP [EVERY d]`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Keep {
    pub every: Option<Duration>,
}

fn fields(written: &[ast::Field]) -> Result<Vec<Field>, Diagnostic> {
    refuse_repeats("parameter", written.iter().map(|field| &field.name))?;
    Ok(written.iter().map(|field| Field::new(field.name.text.clone(), field.ty)).collect())
}

impl Method {
    /// Whether it is an action with `RETRY`, which a query has wait for a service that is away.
    pub fn is_retried_action(&self) -> bool {
        self.function.is_action && self.policy.retries > 0
    }

    fn define(written: &ast::FunctionDef) -> Result<Self, Diagnostic> {
        let (inputs, outputs) = (fields(&written.inputs)?, fields(&written.outputs)?);
        let timeout = match written.is_action {
            true if inputs.iter().any(|input| input.ty == Type::Blob) => UPLOAD_TIMEOUT,
            true => ACTION_TIMEOUT,
            false => FUNCTION_TIMEOUT,
        };
        Ok(Self {
            function: Arc::new(Function::new(
                written.name.text.clone(),
                inputs,
                outputs,
                written.is_action,
            )),
            policy: Policy {
                timeout: written.timeout.map_or(timeout, Interval::to_duration),
                retries: written.retry.unwrap_or(0),
                expire: written.expire.map_or(EXPIRY, Interval::to_duration),
                states_default_expire: written.expire.map(Interval::to_duration) == Some(EXPIRY),
                cache: written.cache.map(Interval::to_duration),
                is_at_least_once: written.at_least_once,
            },
        })
    }
}

impl Interface {
    pub fn define(name: &Name, written: &ast::InterfaceDef) -> Result<Self, Diagnostic> {
        let functions = written.functions.iter().map(|function| &function.name);
        refuse_repeats("member", functions.chain(written.events.iter().map(|event| &event.name)))?;
        let methods: Vec<_> =
            written.functions.iter().map(Method::define).collect::<Result<_, _>>()?;
        let events = written
            .events
            .iter()
            .map(|event| Ok(Event::new(event.name.text.clone(), fields(&event.fields)?)));
        let functions = methods.iter().map(|method| (*method.function).clone()).collect();
        let signature = transom_sdk::Interface::new(
            name.text.clone(),
            functions,
            events.collect::<Result<_, _>>()?,
        );
        Ok(Self { signature: Arc::new(signature), methods })
    }

    pub fn method(&self, name: &Name) -> Result<&Method, Diagnostic> {
        let names = self.methods.iter().map(|method| &method.function.name);
        Ok(&self.methods[position_of(name, "function or action", &self.signature.name, names)?])
    }

    pub fn event(&self, name: &Name) -> Result<&Event, Diagnostic> {
        let events = &self.signature.events;
        Ok(&events[position_of(
            name,
            "event",
            &self.signature.name,
            events.iter().map(|event| &event.name),
        )?])
    }
}
