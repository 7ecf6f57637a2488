//! Choosing the signature that a call means.

use transom_sdk::{Type, Zone};

use super::cast::is_json_document;
use super::library::{self, Accepts, Definition, Function, Parameter, Signature};
use super::outcome::NoValue;
use super::types::{Mismatch, advise_on_json_text, is_implicit, unify};
use super::{ColumnId, Expr, Typed, coerce};
use crate::sql::{Diagnostic, Span};

/// An argument and where it was written.
pub type Operand = (Typed, Span);

/// How well an argument fits a parameter, best first. A signature's fit is the sum.
#[derive(Clone, Copy)]
enum Fit {
    Exact = 0,
    Natural = 1,
    Loose = 2,
    Parsed = 3,
    /// JSON is read as a FLOAT rather than anything else, which could round it or refuse it.
    JsonAsFloat = 4,
    Converted = 6,
    /// A constant with a mistake, which is reported unless another signature can read it.
    Invalid = 100,
}

/// Calls the signature of `definition` that fits best. `name` is how it was written.
pub fn call(
    definition: &'static Definition,
    name: &str,
    operands: Vec<Operand>,
    span: Span,
    zone: &Zone,
) -> Result<Typed, Diagnostic> {
    // `(a ->> 'x') - (b ->> 'x')` is a mistake, not the difference of two timestamps.
    let is_text_arithmetic = matches!(name, "+" | "-")
        && operands.iter().all(|(typed, _)| typed.ty == Some(Type::Text))
        && operands.iter().any(|(typed, _)| typed.text_literal().is_none());
    let signatures = if is_text_arithmetic { &[] } else { definition.signatures };
    let candidates = signatures.iter().filter_map(|signature| {
        let parameters = signature.parameters_for(operands.len())?;
        let fits = parameters.iter().zip(&operands);
        let cost = fits.map(|(to, (from, _))| fit(from, to, zone).map(|fit| fit as usize));
        Some((cost.sum::<Option<usize>>()?, signature, parameters))
    });
    let Some((_, signature, parameters)) = candidates.min_by_key(|&(cost, ..)| cost) else {
        return Err(no_signature(definition, name, &operands, span));
    };
    let alike = match signature.returns {
        None if matches!(name, "greatest" | "least") && is_json_beside_number(&operands) => {
            Some(Type::Float)
        }
        None => alike_type(&operands, &format!("the arguments of `{name}`"), span, zone)?,
        Some(_) => None,
    };
    let pairs = operands.into_iter().zip(parameters);
    let arguments = pairs.map(|(operand, parameter)| pass(operand, parameter, alike, zone));
    let expr = node(definition, signature, arguments.collect::<Result<_, _>>()?);
    Ok(Typed { expr, ty: signature.returns.or(alike) })
}

/// Calls a function of the library on behalf of other syntax.
pub fn built_in(
    name: &str,
    arguments: impl IntoIterator<Item = Typed>,
    span: Span,
    zone: &Zone,
) -> Result<Typed, Diagnostic> {
    let unknown = || Diagnostic::error(span, format!("unknown function `{name}`"));
    let operands = arguments.into_iter().map(|typed| (typed, span)).collect();
    call(library::find(name).ok_or_else(unknown)?, name, operands, span, zone)
}

/// The one type of operands that must have one. `what` names them in the error.
pub fn alike_type(
    operands: &[Operand],
    what: &str,
    span: Span,
    zone: &Zone,
) -> Result<Option<Type>, Diagnostic> {
    unify(operands.iter().map(|(typed, _)| typed), zone).map_err(|Mismatch(a, b)| {
        Diagnostic::error(span, format!("{what} must have one type, but have {a} and {b}"))
            .with_help("write a `CAST`")
    })
}

/// Whether these are JSON and numbers in quotes, which would otherwise be compared as text.
fn is_json_beside_number(operands: &[Operand]) -> bool {
    let (json, others): (Vec<_>, Vec<_>) =
        operands.iter().map(|(typed, _)| typed).partition(|typed| typed.ty == Some(Type::Json));
    !json.is_empty() && !others.is_empty() && others.iter().all(|it| it.quoted_number().is_some())
}

fn node(
    definition: &'static Definition,
    signature: &'static Signature,
    arguments: Vec<Expr<ColumnId>>,
) -> Expr<ColumnId> {
    match definition.name() {
        // It evaluates no more arguments than it needs.
        "coalesce" => Expr::Coalesce(arguments),
        _ => Expr::Call(Function::new(definition, signature), arguments),
    }
}

fn constant_error(argument: &Typed, parameter: &Parameter) -> Option<String> {
    match (parameter.check)(argument.text_literal()?) {
        Err(NoValue::Fault(mistake)) => Some(mistake),
        _ => None,
    }
}

fn fit(argument: &Typed, parameter: &Parameter, zone: &Zone) -> Option<Fit> {
    let Some(from) = argument.ty else { return Some(Fit::Exact) };
    let to = match parameter.accepts {
        _ if constant_error(argument, parameter).is_some() => return Some(Fit::Invalid),
        Accepts::Only(to) => to,
        Accepts::Bytes if from == Type::Blob => return Some(Fit::Natural),
        Accepts::Bytes => Type::Text,
        Accepts::Any | Accepts::Alike => return Some(Fit::Loose),
    };
    match (from, to, argument.text_literal()) {
        _ if from == to => Some(Fit::Exact),
        (Type::Date, Type::Timestamp, _) => Some(Fit::Exact),
        (_, Type::Json, Some(text)) if is_json_document(text) => Some(Fit::Natural),
        (_, _, Some(_)) => argument.spells(to, zone).then_some(Fit::Parsed),
        (Type::Integer, Type::Float, _) => Some(Fit::Natural),
        (Type::Json, Type::Float, _) => Some(Fit::JsonAsFloat),
        _ => is_implicit(from, to).then_some(Fit::Converted),
    }
}

fn pass(
    (typed, span): Operand,
    parameter: &Parameter,
    alike: Option<Type>,
    zone: &Zone,
) -> Result<Expr<ColumnId>, Diagnostic> {
    if let Some(mistake) = constant_error(&typed, parameter) {
        return Err(Diagnostic::error(span, mistake));
    }
    let ty = match parameter.accepts {
        Accepts::Only(ty) => Some(ty),
        Accepts::Bytes if typed.ty != Some(Type::Blob) => Some(Type::Text),
        Accepts::Alike => alike,
        Accepts::Bytes | Accepts::Any => None,
    };
    match ty {
        Some(ty) => coerce(typed, ty, span, zone),
        None => Ok(typed.expr),
    }
}

fn no_signature(of: &Definition, name: &str, operands: &[Operand], span: Span) -> Diagnostic {
    let operands: Vec<_> = operands.iter().map(|(typed, _)| typed).collect();
    let known = of.signatures.iter().map(|signature| of.describe(name, signature));
    let error = wrong_arguments(name, &operands, span)
        .with_help(format!("there is {}", known.collect::<Vec<_>>().join("; ")));
    advise_on_json_text(error, &operands)
}

/// The error that a function does not take such arguments.
pub fn wrong_arguments(name: &str, operands: &[&Typed], span: Span) -> Diagnostic {
    let show = |typed: &&Typed| typed.ty.map_or("NULL".to_owned(), |ty| ty.to_string());
    let types: Vec<_> = operands.iter().map(show).collect();
    Diagnostic::error(span, format!("`{name}` cannot take ({})", types.join(", ")))
}
