//! Makes the running gateway match its rules files: at a start, and at each reload.

use std::path::PathBuf;

use super::driver::Driver;
use crate::adapters::Access;
use crate::engine::{Input, Reconnect, ReloadError};
use crate::rules::Checked;
use crate::sql::ast::Statement;

/// The statements of the rules files.
pub struct Rules {
    statements: Vec<Statement>,
    /// Where each statement's file is.
    folders: Vec<PathBuf>,
}

impl From<&Checked<'_>> for Rules {
    fn from(rules: &Checked) -> Self {
        let located = rules.statements.iter();
        let located =
            located.map(|(file, statement)| (statement.clone(), file.folder().to_owned()));
        let (statements, folders) = located.unzip();
        Self { statements, folders }
    }
}

impl Driver {
    /// Changes what differs from `rules` in the open instant, or nothing, and says what it did.
    pub fn follow(&mut self, rules: &Rules, which: Reconnect) -> Result<Vec<String>, ReloadError> {
        let reload = self.engine.plan_reload(&rules.statements)?;
        let (mut links, mut problems) = (Vec::new(), Vec::new());
        for (statement, connection) in reload.connections(&rules.statements, which) {
            let folder = statement.map(|place| rules.folders[place].as_path());
            match self.adapters.link(&connection, folder.map_or(Access::Request, Access::RulesFile))
            {
                Ok(link) => links.push(link),
                Err(diagnostic) if statement.is_some() => {
                    return Err(ReloadError { statement, diagnostic });
                }
                // Only a request can mend what a request made, and that takes a running gateway.
                Err(why) => problems.push((connection.name, format!("not connected: {why}"))),
            }
        }
        let changes = reload.changes().to_vec();
        if !changes.is_empty() {
            self.engine.apply_reload(reload);
            self.journal.checkpoint();
        }
        self.connect(links);
        for (source, message) in problems {
            _ = self.admit(Input::Problem { source, message });
        }
        Ok(changes)
    }
}
