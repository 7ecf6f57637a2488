//! What the table says of each function, and the macro that writes it.

use transom_sdk::{Type, Value};

use super::argument::Arguments;
use super::parameter::{Accepts, Arity, Parameter};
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
/// [`Returned`](super::returned::Returned). Of signatures that fit alike, the first is taken.
macro_rules! functions {
    ($(
        $(#[doc = $summary:literal])+
        $($name:literal)|+, $example:literal => $result:literal {$(
            ($($parameter:ident: $ty:ty $(= $default:expr)?),*) -> $returns:ty $body:block
        )+}
    )+) => {
        pub static FUNCTIONS: &[$crate::expr::library::Definition] = {
            use $crate::expr::library::{argument::Argument, definition, parameter, returned::Returned};
            &[$(definition::Definition {
                names: &[$($name),+],
                #[cfg(test)]
                entry: definition::Entry {
                    summary: concat!($($summary),+),
                    example: $example,
                    result: $result,
                },
                signatures: &[$(definition::Signature {
                    parameters: &[$(parameter::Parameter {
                        name: stringify!($parameter),
                        accepts: <$ty as Argument>::ACCEPTS,
                        arity: match stringify!($($default)?).is_empty() {
                            true => <$ty as Argument>::ARITY,
                            false => parameter::Arity::Optional,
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
