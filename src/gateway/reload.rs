//! Makes the running gateway match its rules files: at a start, and at each reload.

use std::collections::HashSet;
use std::path::PathBuf;

use super::driver::{Driver, Secrets};
use super::{Failure, Handle};
use crate::adapters::{Access, Part, digest_of_secrets};
use crate::catalog::{Connection, fold_case};
use crate::ddl::{self, Reconnect, ReloadError};
use crate::engine::Input;
use crate::rules::Checked;
use crate::sql::{Diagnostic, Span};

/// The rules files, worked out before the engine's thread is asked to match them.
pub struct Rules {
    rules: ddl::Rules,
    /// Where each statement's file is.
    folders: Vec<PathBuf>,
}

impl Rules {
    pub fn new(checked: &Checked<'_>) -> Result<Self, ReloadError> {
        let located = checked.statements.iter();
        let located =
            located.map(|(file, statement)| (statement.clone(), file.folder().to_owned()));
        let (statements, folders) = located.unzip();
        Ok(Self { rules: ddl::Rules::new(statements, checked.instance.engine.zone())?, folders })
    }
}

impl Handle {
    /// Changes what differs from `rules`, or nothing, and says what it did.
    pub(super) async fn reload(
        &self,
        rules: &Checked<'_>,
    ) -> Result<Result<Vec<String>, ReloadError>, Failure> {
        let rules = match Rules::new(rules) {
            Ok(rules) => rules,
            Err(error) => return Ok(Err(error)),
        };
        let apply = move |driver: &mut Driver| driver.apply_rules(&rules, Reconnect::Changed);
        let changes = self.ask(|driver| driver.instant(apply)).await?;
        // A disk that fails is reported by itself, and the new rules run all the same.
        _ = self.shared.store.barrier().wait().await;
        Ok(changes)
    }
}

impl Driver {
    /// Changes what differs from `rules` in the open instant, or nothing, and says what it did.
    pub fn apply_rules(
        &mut self,
        rules: &Rules,
        which: Reconnect,
    ) -> Result<Vec<String>, ReloadError> {
        self.refuse_if_vanished(rules)?;
        let reload = self.instance.plan_reload(&rules.rules)?;
        let key = |connection: &Connection| (connection.role(), fold_case(&connection.name));
        let due = self.instance.connections(&rules.rules, &reload, which);
        let due: HashSet<_> = due.iter().map(|(_, connection)| key(connection)).collect();
        let (mut links, mut problems, mut secrets) = (Vec::new(), Vec::new(), Secrets::new());
        let mut renewals = Vec::new();
        for (statement, connection) in
            self.instance.connections(&rules.rules, &reload, Reconnect::All)
        {
            let at_fault = |diagnostic| ReloadError { statement, diagnostic };
            let folder = statement.map(|place| rules.folders[place].as_path());
            let (key, access) =
                (key(&connection), folder.map_or(Access::Request, Access::RulesFile));
            if folder.is_some() {
                secrets
                    .insert(key.clone(), digest_of_secrets(&connection, access).map_err(at_fault)?);
            }
            match (
                due.contains(&key),
                folder.is_none() || secrets.get(&key) == self.secrets.get(&key),
            ) {
                (true, _) => {}
                (false, true) => continue,
                (false, false) => renewals.push(connection.name.clone()),
            }
            match self.adapters.link(&connection, access) {
                Ok(link) => links.push(link),
                Err(diagnostic) if folder.is_some() => return Err(at_fault(diagnostic)),
                // Only a request can mend what a request made, and that takes a running gateway.
                Err(why) => problems.push((connection.name, format!("not connected: {why}"))),
            }
        }
        let outcomes = self.journal.reload(&mut self.instance, &rules.rules, reload);
        let mut changes: Vec<_> = outcomes.iter().map(ToString::to_string).collect();
        changes.extend(
            renewals.iter().map(|name| format!("`{name}` has a new secret, and connects again")),
        );
        for link in links.iter().filter(|link| matches!(link.part, Part::Service(_))) {
            // It is watched afresh, with its new secret, and a watch starts from its being present.
            self.services.remove(&link.name, None);
            _ = self.admit(Input::Presence { name: link.name.clone(), is_present: true });
        }
        self.secrets = secrets;
        self.connect(links);
        for (source, message) in problems {
            _ = self.admit(Input::Problem { source, message });
        }
        Ok(changes)
    }

    /// A power cut can leave a file that was just saved empty, and a folder may not be mounted yet.
    fn refuse_if_vanished(&self, rules: &Rules) -> Result<(), ReloadError> {
        let mut entries = self.instance.catalog().entries();
        if !rules.rules.is_empty()
            || !entries.any(|entry| entry.is_from_file && !entry.definition.is_empty())
        {
            return Ok(());
        }
        let why = "the rules are empty, which would discard all that they defined";
        let help = "put them back, or if that is meant, leave one CREATE statement in them";
        let diagnostic = Diagnostic::error(Span::default(), why).with_help(help);
        Err(ReloadError { statement: None, diagnostic })
    }
}
