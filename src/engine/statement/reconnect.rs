//! What adapters must connect once a reload is applied.

use std::collections::BTreeMap;

use super::define::definition_text;
use super::reload::{Reload, definition_of};
use crate::catalog::{Connection, Entry, Key};
use crate::engine::Origin;
use crate::sql::ast::{Statement, StatementKind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reconnect {
    /// Nothing is connected yet, as at a start.
    All,
    Changed,
}

impl Reload {
    /// Each comes with its place among the `statements` of the reload, unless a request made it.
    pub fn connections(
        &self,
        statements: &[Statement],
        which: Reconnect,
    ) -> Vec<(Option<usize>, Connection)> {
        let places = statements.iter().enumerate().filter_map(|(place, statement)| {
            let StatementKind::Create(create) = &statement.kind else { return None };
            Some((definition_text(create), place))
        });
        let places: BTreeMap<_, _> = places.collect();
        let is_wanted = |entry: &&Entry| {
            let is_new = self.redefined.contains(&Key::new(entry.kind, &entry.name));
            entry.role().is_some() && (is_new || which == Reconnect::All)
        };
        let connection = |entry: &Entry| {
            let saved = definition_of(entry).ok()?;
            let place = places.get(&saved.to_string()).copied().filter(|_| entry.is_from_file);
            let (statement, origin) = match place {
                Some(place) => (&statements[place], Origin::RulesFile),
                None => (&saved, Origin::Request),
            };
            Some((place, self.engine.prepare_definition(statement, origin).ok()?.connection?))
        };
        self.engine.catalog.entries().filter(is_wanted).filter_map(connection).collect()
    }
}
