//! How a service that a line stands in for answers its calls.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use transom_sdk::{Call, CallError, Error, Function, Interface, Text, Value};

use super::events::Members;
use crate::format::json::{Object, RowReader};
use crate::format::{time, unknown};

/// A service with an answer this quick is alive, and so answers a ping.
const PING_PATIENCE: Duration = Duration::from_secs(10);

pub type Outcome = Result<Vec<Vec<Value>>, CallError>;

#[derive(Default)]
pub struct Script(Vec<Answer>);

pub struct Answer {
    pub function: Text,
    /// What each input must be, where that matters.
    pub when: Vec<Option<Value>>,
    pub after: Duration,
    pub outcome: Outcome,
}

impl Script {
    /// Reads the `answers` of a service's line.
    pub fn parse(answers: &str, interface: &Interface, reader: &RowReader) -> Result<Self, String> {
        let lists: IndexMap<String, Vec<&RawValue>> = serde_json::from_str(answers)
            .map_err(|_| "`answers` is an object with a list of answers for each function")?;
        let mut script = Vec::new();
        for (name, list) in lists {
            let functions = interface.functions.iter();
            let function = (functions.clone().find(|f| f.name.eq_ignore_ascii_case(&name)))
                .ok_or_else(|| unknown("function", &name, functions.map(|f| &*f.name)))?;
            for answer in list {
                let answer = Answer::parse(answer.get(), function, reader);
                script.push(answer.map_err(|why| format!("an answer of `{name}`: {why}"))?);
            }
        }
        Ok(Self(script))
    }

    /// Takes `answers` in place of those that it had for the same functions.
    pub fn revise(&mut self, answers: Vec<Answer>) {
        self.0.retain(|old| answers.iter().all(|new| new.function != old.function));
        self.0.extend(answers);
    }

    /// How `call` ends, and after how long.
    pub fn answer(&self, call: &Call) -> (Duration, Outcome) {
        match self.0.iter().find(|answer| answer.matches(call)) {
            Some(answer) => (answer.after, answer.outcome.clone()),
            None => (Duration::ZERO, Err(refusal("no scripted answer matches the inputs"))),
        }
    }

    pub fn answers_pings(&self) -> bool {
        self.0.iter().any(|answer| answer.after <= PING_PATIENCE)
    }
}

impl Answer {
    fn parse(answer: &str, function: &Function, reader: &RowReader) -> Result<Self, String> {
        let members = Members::parse(answer, &["when", "after", "rows", "error"])?;
        let when = reader.members(&function.inputs, &members.get("when")?.unwrap_or_default())?;
        let after = members.scalar("after").map(|after| time::seconds(&after)).transpose();
        let rows = members.get::<Vec<Object>>("rows")?.unwrap_or_default();
        let rows = rows.iter().map(|row| reader.row(&function.outputs, row));
        let rows = rows.collect::<Result<_, _>>()?;
        Ok(Self {
            function: function.name.clone(),
            when,
            after: after.map_err(|why| format!("`after`: {why}"))?.unwrap_or_default(),
            outcome: members.scalar("error").map_or(Ok(rows), |error| Err(refusal(&error))),
        })
    }

    fn matches(&self, call: &Call) -> bool {
        let fits =
            |(wanted, input): (&Option<Value>, _)| wanted.as_ref().is_none_or(|w| w == input);
        self.function == call.function.name && self.when.iter().zip(&call.inputs).all(fits)
    }
}

fn refusal(why: &str) -> CallError {
    CallError::Refused(Error::new(why))
}
