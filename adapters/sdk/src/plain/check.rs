use std::str::FromStr;

use crate::json_path::Path;
use crate::payload::record::{Record, text_of};
use crate::{CallError, Error, OptionError, Options, Type, Value, Zone};

/// Tells by an answer's body whether a request was done, for a service that refuses with a success.
#[derive(Debug, Clone, Default)]
pub struct Check {
    ok_if: Option<Condition>,
    failed_if: Option<Condition>,
}

#[derive(Debug, Clone)]
enum Condition {
    /// `$.error`: a value is there, and is neither null nor false.
    IsSet(Path),
    /// `$.status = 1`.
    Equals(Path, String),
    /// Any other text, which the body has somewhere.
    Contains(String),
}

impl Check {
    /// Reads the options `ok_if` and `failed_if`.
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        Ok(Self { ok_if: options.parsed("ok_if")?, failed_if: options.parsed("failed_if")? })
    }

    /// Reads `member.ok_if` and `member.failed_if`, each of which replaces the one of this check.
    pub fn of_member(&self, member: &str, options: &mut Options) -> Result<Self, OptionError> {
        let mut read = |name| options.parsed(&Options::key(member, name));
        Ok(Self {
            ok_if: read("ok_if")?.or_else(|| self.ok_if.clone()),
            failed_if: read("failed_if")?.or_else(|| self.failed_if.clone()),
        })
    }

    /// Whether it passes any answer.
    pub fn is_empty(&self) -> bool {
        self.ok_if.is_none() && self.failed_if.is_none()
    }

    /// Passes an answer, or says why not. The error quotes nothing of the answer.
    pub fn judge(&self, body: &[u8]) -> Result<(), CallError> {
        let verdict = |condition: &Option<Condition>| condition.as_ref().map(|it| it.holds(body));
        match (verdict(&self.failed_if), verdict(&self.ok_if)) {
            (Some(Some(true)), _) => Err(CallError::Refused(Error::new("`failed_if` holds"))),
            (_, Some(Some(false))) => Err(CallError::Refused(Error::new("`ok_if` does not hold"))),
            (_, Some(None)) => Err(CallError::Unclear(Error::new("`ok_if` needs JSON"))),
            _ => Ok(()),
        }
    }
}

impl Condition {
    /// `None` if it is about JSON, and `body` is something else.
    fn holds(&self, body: &[u8]) -> Option<bool> {
        match self {
            Self::IsSet(path) => Some(text_at(path, body)?.is_some_and(|text| text != "false")),
            Self::Equals(path, wanted) => Some(text_at(path, body)?.as_ref() == Some(wanted)),
            Self::Contains(wanted) => Some(String::from_utf8_lossy(body).contains(wanted)),
        }
    }
}

/// What is at `path`, if anything is. The outer `None` is for a body that has no paths.
fn text_at(path: &Path, body: &[u8]) -> Option<Option<String>> {
    Record::with(text_of(body).ok()?.trim(), |record| {
        if !(path.is_whole() || record.is_object() || record.is_array()) {
            return None;
        }
        let value = record.get(path, Type::Text, &Zone::UTC).ok()?;
        Some(value.as_ref().and_then(Value::as_text).map(ToString::to_string))
    })
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            "" => Err(Error::new("expected a path such as '$.ok', '$.status = 1', or some text")),
            text if !text.starts_with('$') => Ok(Self::Contains(text.into())),
            text => match text.split_once('=') {
                Some((path, value)) => {
                    Ok(Self::Equals(path.parse()?, value.trim().trim_matches(['"', '\'']).into()))
                }
                None => text.parse().map(Self::IsSet),
            },
        }
    }
}
