//! Takes the place of `jinja.rs` in a build without that feature, and refuses every template.

use transom_sdk::Error;

#[derive(Debug, Clone, PartialEq)]
pub struct Jinja(pub String);

impl Jinja {
    pub fn read(&self, _: &str) -> Result<String, Error> {
        Err(refusal())
    }

    pub fn write(&self, _: &serde_json::Value) -> Result<String, Error> {
        Err(refusal())
    }

    pub fn check(&self) -> Result<(), Error> {
        Err(refusal())
    }
}

fn refusal() -> Error {
    Error::new("it has a template, and this build lacks the feature `jinja`")
}
