//! Hands each sink those of its query's pins that are on the operators that lead to it.

use super::{Checked, Sink};
use crate::catalog::{OwnOptions, Pin};
use crate::sql::Diagnostic;
use crate::sql::ast::{NamedQuery, OptionValue, QueryBody, TableRef, TableSource, WithOption};

pub fn share_out(options: &[WithOption], sinks: &mut [Sink]) -> Checked<()> {
    let pins = Pin::read_all(&mut OwnOptions::new(options))?;
    let operators = || sinks.iter().flat_map(|sink| &sink.query.query.with).map(|it| &it.name);
    let mut named = pins.iter().filter_map(|pin| pin.step.as_ref());
    if let Some(unknown) = named.find(|name| operators().all(|it| it != *name)) {
        let message = format!("this query has no operator or sink called `{}`", unknown.text);
        return Err(Diagnostic::error(unknown.span, message)
            .with_help("name an operator with `AS`, as in `Filter(…) AS hot`")
            .suggesting(&unknown.text, operators().map(|it| &it.text)));
    }
    sinks.iter_mut().for_each(|sink| keep_own(&pins, sink));
    Ok(())
}

/// A pin with no name is on the sink's last operator, which has the sink's name.
fn keep_own(pins: &[Pin], Sink { name, query: definition }: &mut Sink) {
    let mut own = Vec::new();
    for Pin { step, node } in pins {
        let step = step.as_ref().unwrap_or(name);
        if let Some(operator) = definition.query.with.iter_mut().find(|it| it.name == *step) {
            name_core(operator);
            own.push(format!("{} AT {}", step.text, node.text));
        }
    }
    definition.options.retain_mut(|option| {
        if option.name.is(Pin::OPTION) {
            option.value = OptionValue::Literal(own.join(", ").into());
            return !own.is_empty();
        }
        true
    });
}

/// Some operators do their work in a subquery, and around it only pick its columns. A pin must
/// hold for both.
fn name_core(NamedQuery { name, query, .. }: &mut NamedQuery) {
    if let QueryBody::Select(select) = &mut query.body
        && let [TableRef::Factor(core)] = &mut select.from[..]
        && matches!(core.source, TableSource::Subquery(_))
    {
        core.alias = Some(name.clone());
    }
}
