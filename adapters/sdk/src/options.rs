use std::fmt::Display;

use crate::{Text, Value, Zone};

/// What was written for one option.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Setting {
    /// A literal.
    Plain(Value),
    /// What `env()` or `file()` gave. It is never shown back.
    Secret(Text),
    /// An `env()` or `file()` that `check` and `replay` leave unread. Any reading of it succeeds.
    Unread,
}

/// The `WITH (…)` of a statement. Names ignore case.
pub struct Options {
    zone: Zone,
    given: Vec<(Text, Setting)>,
    asked: Vec<Text>,
}

impl Options {
    /// These options, for a gateway in this zone.
    pub fn new(given: Vec<(Text, Setting)>, zone: Zone) -> Self {
        Self { zone, given, asked: Vec::new() }
    }

    /// The gateway's zone.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// A text option.
    pub fn text(&mut self, name: &str) -> Result<Option<Text>, OptionError> {
        match self.take(name) {
            None => Ok(None),
            Some(Setting::Plain(Value::Text(text)) | Setting::Secret(text)) => Ok(Some(text)),
            Some(Setting::Unread) => Ok(Some(Text::default())),
            Some(Setting::Plain(_)) => Err(OptionError::invalid(name, "expected text in quotes")),
        }
    }

    /// Refuses the first option that nobody asked for, naming the nearest one that exists.
    pub fn finish(self) -> Result<(), OptionError> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        let hint = nearest(name, self.asked.iter().map(Text::as_str))
            .map(|near| format!("; did you mean `{near}`?"));
        let message = format!("unknown option `{name}`{}", hint.unwrap_or_default());
        Err(OptionError { option: Some(name.clone()), message })
    }

    fn take(&mut self, name: &str) -> Option<Setting> {
        self.asked.push(name.into());
        let position = self.given.iter().position(|(given, _)| given.eq_ignore_ascii_case(name))?;
        Some(self.given.remove(position).1)
    }
}

/// Why a statement's options were refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    option: Option<Text>,
    message: String,
}

impl OptionError {
    /// The option `name` has a value that cannot be used.
    pub fn invalid(name: &str, why: impl Display) -> Self {
        Self { option: Some(name.into()), message: format!("option `{name}`: {why}") }
    }

    /// The statement as a whole does not suit the adapter.
    pub fn new(why: impl Display) -> Self {
        Self { option: None, message: why.to_string() }
    }

    pub(crate) fn unsupported(adapter: &str, role: &str) -> Self {
        Self::new(format!("the `{adapter}` adapter cannot be a {role}"))
    }

    /// The option that the caret belongs under, if one is at fault.
    pub fn option(&self) -> Option<&str> {
        self.option.as_deref()
    }
}

/// The candidate that `name` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerance = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}
