//! How a mock service answers its calls.

use std::collections::HashMap;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use transom_sdk::{Call, CallError, Error, Function, Interface, Text, Value};

use super::members::Members;
use crate::format::json::{Object, RowReader};
use crate::format::{time, unknown};

/// A service with an answer this quick is alive, and so answers a ping.
const PING_TIMEOUT: Duration = Duration::from_secs(10);

const NO_ANSWER: &str = "no scripted answer matches the inputs";

pub type Outcome = Result<Vec<Vec<Value>>, CallError>;

#[derive(Default)]
pub struct Script {
    /// The first answer that matches is given.
    answers: Vec<Answer>,
    /// What a real device last answered to a function and its inputs. These come first.
    recorded: HashMap<(Text, Vec<Value>), Answer>,
}

/// What a line says of a service's answers.
pub enum ScriptUpdate {
    Scripted(Vec<Answer>),
    Recorded(Vec<Answer>),
}

pub struct Answer {
    pub function: Text,
    /// What each input must be, where that matters.
    pub when: Vec<Option<Value>>,
    pub after: Duration,
    pub outcome: Outcome,
}

impl Script {
    /// Reads the `answers` of a service's line, or what it has `answered`.
    pub fn parse(
        answers: &str,
        interface: &Interface,
        reader: &RowReader,
    ) -> Result<Vec<Answer>, String> {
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
        Ok(script)
    }

    pub fn apply(&mut self, update: ScriptUpdate) {
        match update {
            ScriptUpdate::Scripted(answers) => self.answers = answers,
            ScriptUpdate::Recorded(answers) => {
                self.recorded.extend(answers.into_iter().map(|answer| {
                    let inputs =
                        answer.when.iter().cloned().map(Option::unwrap_or_default).collect();
                    ((answer.function.clone(), inputs), answer)
                }))
            }
        }
    }

    /// Takes `answers` in place of the earlier ones for the same functions.
    pub fn revise(&mut self, answers: Vec<Answer>) {
        self.answers.retain(|old| answers.iter().all(|new| new.function != old.function));
        self.answers.extend(answers);
    }

    /// How `call` ends, and after how long.
    pub fn answer(&self, call: &Call) -> (Duration, Outcome) {
        let recorded = self.recorded.get(&(call.function.name.clone(), call.inputs.clone()));
        match recorded.or_else(|| self.answers.iter().find(|answer| answer.matches(call))) {
            Some(answer) => (answer.after, answer.outcome.clone()),
            None => (Duration::ZERO, Err(CallError::Refused(Error::new(NO_ANSWER)))),
        }
    }

    pub fn answers_pings(&self) -> bool {
        self.answers.iter().chain(self.recorded.values()).any(|answer| answer.after <= PING_TIMEOUT)
    }
}

impl Answer {
    fn parse(answer: &str, function: &Function, reader: &RowReader) -> Result<Self, String> {
        let members = Members::parse(answer, &["when", "after", "rows", "error", "unknown"])?;
        let when = reader.members(&function.inputs, &members.get("when")?.unwrap_or_default())?;
        let after = members.scalar("after").map(|after| time::seconds(&after)).transpose();
        let rows = members.get::<Vec<Object>>("rows")?.unwrap_or_default();
        let rows = rows.iter().map(|row| reader.row(&function.outputs, row));
        let rows = rows.collect::<Result<_, _>>()?;
        let failure = match members.get("unknown")? {
            Some(true) => CallError::Unclear,
            _ => CallError::Refused,
        };
        Ok(Self {
            function: function.name.clone(),
            when,
            after: after.map_err(|why| format!("`after`: {why}"))?.unwrap_or_default(),
            outcome: members.scalar("error").map_or(Ok(rows), |why| Err(failure(Error::new(why)))),
        })
    }

    fn matches(&self, call: &Call) -> bool {
        let fits =
            |(wanted, input): (&Option<Value>, _)| wanted.as_ref().is_none_or(|w| w == input);
        self.function == call.function.name && self.when.iter().zip(&call.inputs).all(fits)
    }
}
