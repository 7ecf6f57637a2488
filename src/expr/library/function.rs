//! What the table says of each function, the macro that writes it, and a function as a call uses it.

use std::borrow::Cow;
use std::{fmt, ptr};

use transom_sdk::{Text, Type, Value, Zone};

use super::argument::{Accepts, Arguments, Arity, Cache};
use crate::expr::outcome::Outcome;

/// A function or operator.
pub struct Definition {
    /// Its name, then its aliases. An operator's is a symbol or in capitals.
    pub names: &'static [&'static str],
    pub signatures: &'static [Signature],
    #[cfg(test)]
    pub entry: Entry,
}

/// What the reference page says of a function.
#[cfg(test)]
pub struct Entry {
    pub summary: &'static str,
    pub example: &'static str,
    pub result: &'static str,
}

/// One way to call a function.
pub struct Signature {
    pub parameters: &'static [Parameter],
    /// `None` is the type that the [`Accepts::Alike`] arguments have in common.
    pub returns: Option<Type>,
    pub run: fn(&mut Arguments<'_>) -> Outcome<Value>,
}

impl Definition {
    /// The name by which it is shown and saved.
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Whether it is written between or before its operands.
    pub fn is_operator(&self) -> bool {
        !self.name().starts_with(|c: char| c.is_ascii_lowercase())
    }

    /// A signature as users read it, under one of the function's names.
    pub fn describe(&self, name: &str, signature: &Signature) -> String {
        let returns = signature.returns.map_or(Accepts::Alike, Accepts::Only);
        let call = match signature.parameters {
            [operand] if self.is_operator() => format!("{name}{}", operand.accepts),
            [array, index] if name == "[]" => format!("{}[{}]", array.accepts, index.accepts),
            [left, right, ..] if self.is_operator() => {
                format!("{} {name} {}", left.accepts, right.accepts)
            }
            all => {
                let all: Vec<_> = all.iter().map(Parameter::to_string).collect();
                format!("{name}({})", all.join(", "))
            }
        };
        format!("{call} → {returns}")
    }
}

impl Signature {
    /// The parameter of each of that many arguments, if it can take that many.
    pub fn parameters_for(&self, count: usize) -> Option<Vec<&Parameter>> {
        let required = self.parameters.iter().filter(|p| p.arity == Arity::One).count();
        let repeated = self.parameters.last().filter(|last| last.arity == Arity::Many);
        let parameter = |index| self.parameters.get(index).or(repeated);
        if count < required { None } else { (0..count).map(parameter).collect() }
    }
}

/// Defines a family's `FUNCTIONS`.
///
/// Each has a summary, its names, an example with its result, and signatures written as Rust. The
/// SQL types follow from the Rust ones, by [`Argument`](super::argument::Argument) and
/// [`Returned`](super::argument::Returned). Of signatures that fit alike, the first is taken.
macro_rules! functions {
    ($(
        $(#[doc = $summary:literal])+
        $($name:literal)|+, $example:literal => $result:literal {$(
            ($($parameter:ident: $ty:ty $(= $default:expr)?),*) -> $returns:ty $body:block
        )+}
    )+) => {
        pub static FUNCTIONS: &[$crate::expr::library::Definition] = {
            use $crate::expr::library::{argument::{self, Argument, Returned}, function};
            &[$(function::Definition {
                names: &[$($name),+],
                #[cfg(test)]
                entry: function::Entry {
                    summary: concat!($($summary),+),
                    example: $example,
                    result: $result,
                },
                signatures: &[$(function::Signature {
                    parameters: &[$(function::Parameter {
                        name: stringify!($parameter),
                        accepts: <$ty as Argument>::ACCEPTS,
                        arity: match stringify!($($default)?).is_empty() {
                            true => <$ty as Argument>::ARITY,
                            false => argument::Arity::Optional,
                        },
                        check: <$ty as Argument>::check,
                    }),*],
                    returns: <$returns as Returned>::TYPE,
                    run: |_arguments| {
                        $(let $parameter: $ty = $(if _arguments.is_empty() { $default } else)? {
                            Argument::read(_arguments)?
                        };)*
                        <$returns as Returned>::into_value($body)
                    },
                }),+],
            }),+]
        };
    };
}

pub(super) use functions;

/// One parameter of a signature.
pub struct Parameter {
    pub name: &'static str,
    pub accepts: Accepts,
    pub arity: Arity,
    /// Finds the mistake in a constant, such as a pattern or a zone, before any row meets it.
    pub check: fn(&str) -> Outcome<()>,
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, accepts, .. } = self;
        match self.arity {
            Arity::One => write!(f, "{name} {accepts}"),
            Arity::Optional => write!(f, "[{name} {accepts}]"),
            Arity::Many => write!(f, "{name} {accepts}…"),
        }
    }
}

/// One signature of a function, as one call uses it.
#[derive(Clone)]
pub struct Function {
    definition: &'static Definition,
    signature: &'static Signature,
    cache: Cache,
}

impl Function {
    pub(in crate::expr) fn new(of: &'static Definition, signature: &'static Signature) -> Self {
        Self { definition: of, signature, cache: Cache::default() }
    }

    /// Its name, or an operator's symbol.
    pub fn name(&self) -> &'static str {
        self.definition.name()
    }

    /// The type of the parameter at `place`, if it takes only one.
    pub fn parameter_type(&self, place: usize) -> Option<Type> {
        let accepts = self.signature.parameters.get(place)?.accepts;
        if let Accepts::Only(ty) = accepts { Some(ty) } else { None }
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
        (self.signature.run)(&mut Arguments { values, zone, cache: &self.cache })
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
