//! Questions about the gateway that change nothing.

use std::collections::BTreeMap;

use transom_sdk::Text;

use super::driver::Driver;
use super::meters::Meters;
use super::{Failure, Handle};
use crate::adapters::Access;
use crate::catalog::system::{NODES, QUERIES, SERVICES};
use crate::catalog::{PlanLine, Role};
use crate::engine::{Answer, Origin, StepFigures};
use crate::format::unknown;
use crate::sql::Diagnostic;
use crate::sql::ast::{ObjectKind, Statement, StatementKind};

/// How the gateway is doing, at one moment.
#[derive(Debug)]
pub struct Figures {
    pub meters: Meters,
    /// Whether each source has begun to listen.
    pub sources: Vec<(Text, bool)>,
    /// `sys.queries`
    pub queries: Answer,
    /// `sys.services`
    pub services: Answer,
    /// `sys.nodes`
    pub nodes: Answer,
    /// How many changes wait for each sink that has any, by its name in lower case.
    pub backlogs: BTreeMap<Text, usize>,
    /// How many messages and requests wait for the engine.
    pub inbox: usize,
    pub can_store: bool,
}

impl Handle {
    pub async fn plan(&self, query: String) -> Result<Vec<(PlanLine, StepFigures)>, Failure> {
        self.ask(move |driver| {
            let queries = driver.engine.catalog().names(ObjectKind::Query);
            let plan = driver.engine.plan_of(&query);
            plan.ok_or_else(|| Failure::Unknown(unknown("query", &query, queries)))
        })
        .await?
    }

    /// The warnings of these statements, up to and with their first error.
    pub async fn check(&self, statements: Vec<Statement>) -> Result<Vec<Diagnostic>, Failure> {
        self.ask(move |driver| {
            let (mut engine, mut found) = (driver.engine.blank(), Vec::new());
            let checked = statements.iter().try_for_each(|statement| {
                let prepared = engine.prepare(statement, Origin::Request)?;
                found.extend_from_slice(prepared.warnings());
                if let Some(connection) = prepared.connection() {
                    driver.adapters.link(connection, Access::Request)?;
                }
                if matches!(statement.kind, StatementKind::Create(_) | StatementKind::Drop { .. }) {
                    engine.execute(prepared)?;
                }
                Ok(())
            });
            found.extend(checked.err());
            found
        })
        .await
    }

    /// Whether carrying out this `SELECT` could make a device take an action.
    pub async fn would_act(&self, select: Statement) -> Result<bool, Failure> {
        self.ask(move |driver| {
            driver.engine.prepare(&select, Origin::Request).is_ok_and(|prepared| prepared.acts())
        })
        .await
    }

    pub async fn figures(&self) -> Result<Figures, Failure> {
        let waiting = self.waiting_jobs();
        self.ask(move |driver| driver.figures(waiting)).await?
    }
}

impl Driver {
    fn figures(&mut self, inbox: usize) -> Result<Figures, Failure> {
        let (queries, services) = (self.rows(QUERIES)?, self.rows(SERVICES)?);
        let nodes = self.rows(NODES)?;
        self.meters.sweep(&self.engine);
        let mut meters = self.meters.clone();
        let mut sources = Vec::new();
        // A count that starts at zero lets its first step be seen.
        for entry in self.engine.catalog().entries().filter(|entry| entry.role().is_some()) {
            meters.errors.entry(entry.name.clone()).or_default();
            if entry.role() == Some(Role::Source) {
                meters.rows.entry(entry.name.clone()).or_default();
                sources.push((
                    entry.name.clone(),
                    !self.facilities.status.deaf.borrow().contains(&entry.name),
                ));
            }
        }
        let store = self.journal.store();
        Ok(Figures {
            meters,
            sources,
            queries,
            services,
            nodes,
            backlogs: store.backlogs().into_iter().collect(),
            inbox,
            can_store: store.failure().is_none(),
        })
    }
}
