//! The statements of rules files that act once, rather than define.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use transom_sdk::Text;

use crate::catalog::Key;
use crate::engine::Engine;
use crate::sql::ast::{ObjectKind, Statement, StatementKind};

/// What the rules files did beyond defining things, so that it is not done again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Deeds {
    /// The statements that are carried out once, such as a seeding `INSERT`.
    pub(super) done: BTreeSet<Fingerprint>,
    /// For each table that holds exactly what the files say, the statements that say it.
    pub(super) fills: BTreeMap<Key, Vec<Fingerprint>>,
    /// The services that the files admit or revoke, in lower case.
    pub(super) judged: BTreeSet<Text>,
}

type Fingerprint = [u8; 32];

pub fn fingerprint(statement: &Statement) -> Fingerprint {
    Sha256::digest(statement.to_string()).into()
}

/// The table that a statement writes to.
pub fn written_table(statement: &Statement) -> Option<Key> {
    match &statement.kind {
        StatementKind::Insert(insert) => Some(Key::relation(&insert.table.text)),
        StatementKind::Update { table, .. } | StatementKind::Delete { table, .. } => {
            Some(Key::relation(&table.text))
        }
        _ => None,
    }
}

impl Deeds {
    pub(super) fn of(statements: &[Statement], defined: &Engine) -> Self {
        let mut deeds = Self::default();
        let mut fixed = BTreeSet::new();
        for statement in statements {
            match &statement.kind {
                StatementKind::Create(_) | StatementKind::Drop { .. } => continue,
                StatementKind::Admit { service, .. } | StatementKind::Revoke { service } => {
                    _ = deeds.judged.insert(service.key())
                }
                StatementKind::Insert(insert) if insert.skip_conflicts.is_none() => {
                    fixed.extend(written_table(statement))
                }
                _ => {}
            }
            let fingerprint = fingerprint(statement);
            deeds.done.insert(fingerprint);
            if let Some(table) = written_table(statement) {
                deeds.fills.entry(table).or_default().push(fingerprint);
            }
        }
        let is_table = |key: &Key| {
            defined.catalog.get(key).is_some_and(|entry| entry.kind == ObjectKind::Table)
        };
        deeds.fills.retain(|table, _| fixed.contains(table) && is_table(table));
        deeds
    }
}
