use std::borrow::Cow;
use std::{fmt, ptr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use transom_sdk::{Value, Zone};

use super::argument::Arguments;
use super::definition::{Definition, Signature};
use super::memo::Memo;
use super::parameter::Accepts;
use crate::expr::outcome::Outcome;

/// One signature of a function, as one call uses it.
#[derive(Clone)]
pub struct Function {
    definition: &'static Definition,
    signature: &'static Signature,
    memo: Memo,
}

impl Function {
    pub(in crate::expr) fn new(of: &'static Definition, signature: &'static Signature) -> Self {
        Self { definition: of, signature, memo: Memo::default() }
    }

    /// Its name, or an operator's symbol.
    pub fn name(&self) -> &'static str {
        self.definition.name()
    }

    /// Whether it is written between or before its operands.
    pub fn is_operator(&self) -> bool {
        self.definition.is_operator()
    }

    #[inline]
    pub(in crate::expr) fn call(&self, values: &[Cow<'_, Value>], zone: &Zone) -> Outcome<Value> {
        (self.signature.run)(&mut Arguments { values, zone, memo: &self.memo })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.definition, other.definition) && ptr::eq(self.signature, other.signature)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definition.describe(self.name(), self.signature))
    }
}

fn types(signature: &Signature) -> Vec<Accepts> {
    signature.parameters.iter().map(|parameter| parameter.accepts).collect()
}

// Saved by name and types, so that saved state outlives additions to the library.
impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.name(), types(self.signature)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, saved) = <(String, Vec<Accepts>)>::deserialize(deserializer)?;
        let function = super::find(&name).and_then(|definition| {
            let signature = definition.signatures.iter().find(|each| types(each) == saved)?;
            Some(Self::new(definition, signature))
        });
        function.ok_or_else(|| de::Error::custom(format!("no function {name}{saved:?}")))
    }
}
