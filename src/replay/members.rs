//! The members of a JSON object in a recording.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::format::{json, unknown};

/// The members of an object, unparsed so that a number keeps all its digits.
pub struct Members<'a>(IndexMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    pub fn parse(object: &'a str, keys: &[&str]) -> Result<Self, String> {
        let members: IndexMap<String, _> = serde_json::from_str(object).map_err(|error| {
            if error.is_data() {
                "expected a JSON object".into()
            } else {
                json::describe_error(&error)
            }
        })?;
        match members.keys().find(|key| !keys.contains(&key.as_str())) {
            Some(stray) => Err(unknown("key", stray, keys.iter().copied())),
            None => Ok(Self(members)),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A member's JSON text. A null counts as left out.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|raw| raw.get()).filter(|&raw| raw != "null")
    }

    /// A member that is a string, or a number as it was written.
    pub fn scalar(&self, key: &str) -> Option<String> {
        self.raw(key).map(|raw| serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned()))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.raw(key).map(serde_json::from_str).transpose();
        value.map_err(|error| format!("`{key}`: {}", json::describe_error(&error)))
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.get(key)?.ok_or_else(|| format!("`{key}` is missing"))
    }

    /// Refuses the members that do not belong in this `kind` of line.
    pub fn only(&self, keys: &[&str], kind: &str) -> Result<(), String> {
        match self.0.keys().find(|key| *key != "at" && !keys.contains(&key.as_str())) {
            Some(stray) => Err(format!("`{stray}` has no place in {kind}")),
            None => Ok(()),
        }
    }
}
