//! Takes the place of `jinja` in a build without that feature, and refuses every template.

use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Zone};

#[derive(Debug, Clone, PartialEq)]
pub struct Jinja;

impl Jinja {
    pub fn new(_: &str, _: Map<String, Tree>, _: &Zone) -> Self {
        Self
    }

    pub fn read(&self, _: &str) -> Result<Option<String>, Error> {
        Err(refusal())
    }

    pub fn read_in(&self, _: &str, _: &str) -> Result<Option<String>, Error> {
        Err(refusal())
    }

    pub fn write(&self, _: &Map<String, Tree>) -> Result<String, Error> {
        Err(refusal())
    }

    pub fn check(&self) -> Result<(), Error> {
        Err(refusal())
    }
}

fn refusal() -> Error {
    Error::new("it has a template, and this build lacks the feature `jinja`")
}
