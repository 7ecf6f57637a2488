use std::borrow::Cow;
use std::{fmt, ptr};

use transom_sdk::{Text, Value, Zone};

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

    /// Whether a call with that many arguments could name a zone as one more.
    pub(in crate::expr) fn takes_zone_after(&self, count: usize) -> bool {
        matches!(self.signature.parameters.get(count..), Some([last]) if last.name == "zone")
    }

    #[inline]
    pub(in crate::expr) fn call(&self, values: &[Cow<'_, Value>], zone: &Zone) -> Outcome<Value> {
        (self.signature.run)(&mut Arguments { values, zone, memo: &self.memo })
    }

    /// With its name, what it is stored by, so that a stored plan outlives additions to the library.
    pub(in crate::expr) fn parameter_types(&self) -> Vec<Text> {
        types(self.signature)
    }

    pub(in crate::expr) fn find(name: &str, parameter_types: &[Text]) -> Option<Self> {
        let definition = super::find(name)?;
        let signature = definition.signatures.iter().find(|each| types(each) == parameter_types)?;
        Some(Self::new(definition, signature))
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

fn types(signature: &Signature) -> Vec<Text> {
    let stored_name = |accepts| match accepts {
        Accepts::Only(ty) => ty.to_string().into(),
        Accepts::Bytes => "BYTES".into(),
        Accepts::Any => "ANY".into(),
        Accepts::Alike => "ALIKE".into(),
    };
    signature.parameters.iter().map(|parameter| stored_name(parameter.accepts)).collect()
}
