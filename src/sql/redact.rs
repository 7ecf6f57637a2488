//! Takes the secrets that were typed into adapters' options out of statements.

use super::ast::{Alteration, Definition, OptionValue, Statement, StatementKind, WithOption};
use super::parser::parse;
use super::secrets::find;

/// The name in the `env()` that stands where a secret was taken out of a statement.
pub const WITHHELD: &str = "a secret that was typed here";

/// The secrets that are typed in an option's value.
pub fn typed_in(option: &WithOption) -> Vec<String> {
    if !matches!(option.value, OptionValue::Literal(_)) {
        return Vec::new();
    }
    let text = option.to_string();
    find(&text).into_iter().map(|secret| text[secret].replace("''", "'")).collect()
}

/// These statements with `env(WITHHELD)` for each adapter's option in which a secret is typed, if
/// there is any. All else in them keeps its meaning.
pub fn withhold(statements: &str) -> Option<String> {
    if find(statements).is_empty() {
        return None;
    }
    let (mut statements, mut is_changed) = (parse(statements).ok()?, false);
    for option in statements.iter_mut().flat_map(adapter_options) {
        if !typed_in(option).is_empty() {
            (option.value, is_changed) = (OptionValue::Env(WITHHELD.into()), true);
        }
    }
    let printed = || statements.iter().map(Statement::to_string).collect::<Vec<_>>().join(";\n");
    is_changed.then(printed)
}

fn adapter_options(statement: &mut Statement) -> Vec<&mut WithOption> {
    match &mut statement.kind {
        StatementKind::Create(create) => match &mut create.definition {
            Definition::Relation(relation) => relation.options.iter_mut().collect(),
            Definition::Service { options, .. }
            | Definition::Discovery { options, .. }
            | Definition::Sink { options, .. }
            | Definition::Node { options, .. } => options.iter_mut().collect(),
            _ => Vec::new(),
        },
        StatementKind::Alter(alter) => {
            let set = alter.alterations.iter_mut().filter_map(|alteration| match alteration {
                Alteration::SetOptions(options) => Some(options),
                _ => None,
            });
            set.flatten().collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_options_are_withheld() {
        let query = "CREATE QUERY q AS SELECT n FROM s WHERE token = 'kept'";
        assert_eq!(withhold(query), None);
        let sink = "CREATE SINK k FROM s USING http WITH (url = 'http://h', token = 'hush')";
        let all = format!("{query};\n{sink};\nALTER STREAM s SET (password = 'hush')");
        assert_eq!(withhold(&all), Some(all.replace("'hush'", &format!("env('{WITHHELD}')"))));
    }
}
