//! Queries that last only as long as somebody watches them.

use super::driver::Driver;
use super::{Failure, Handle, Watcher, random_hex};
use crate::catalog::LIVE;
use crate::sql::Span;
use crate::sql::ast::{
    Create, Definition, IfExists, Name, ObjectKind, QueryDef, Statement, StatementKind,
};

/// Drops its query when it is dropped.
pub struct Lease {
    name: String,
    handle: Handle,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (name, handle) = (std::mem::take(&mut self.name), self.handle.clone());
        let end = move |driver: &mut Driver| _ = driver.request(&dropping(&name));
        tokio::spawn(async move { handle.tell(end).await });
    }
}

impl Handle {
    /// Runs a `SELECT` as a continuous query, and watches it from its first instant.
    pub async fn live(&self, select: Statement) -> Result<(Watcher, Lease), Failure> {
        let StatementKind::Select(query) = select.kind else {
            return Err(Failure::Refused("only a SELECT can be followed live".into()));
        };
        let serial = random_hex::<4>().map_err(|why| Failure::Busy(why.to_string()))?;
        let lease = Lease { name: format!("{LIVE}{serial}"), handle: self.clone() };
        let name = Name { text: lease.name.as_str().into(), span: select.span };
        let query = QueryDef { schedule: None, keep: None, options: Vec::new(), query: *query };
        let definition = Definition::Query(query);
        let create = Create { if_exists: IfExists::Fail, name: name.clone(), definition };
        let create = Statement { kind: StatementKind::Create(Box::new(create)), span: select.span };
        let watcher = self.ask(move |driver| {
            driver.request(&create)?;
            driver.watch(&name.text)
        });
        Ok((watcher.await??, lease))
    }
}

impl Driver {
    /// Drops those that an earlier run left behind, in the open instant, before they can act.
    pub(super) fn drop_live_queries(&mut self) {
        let live = self.engine.catalog().entries().filter(|entry| entry.is_live());
        for statement in live.map(|entry| dropping(&entry.name)).collect::<Vec<_>>() {
            _ = self.execute(&statement);
        }
    }
}

fn dropping(query: &str) -> Statement {
    let name = Name { text: query.into(), span: Span::default() };
    let kind = StatementKind::Drop { kind: ObjectKind::Query, if_exists: true, name };
    Statement { kind, span: Span::default() }
}
