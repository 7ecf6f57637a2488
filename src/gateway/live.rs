//! Queries that last only as long as somebody watches them.

use super::driver::Driver;
use super::{Failure, Handle, Watcher, random_hex};
use crate::sql::Span;
use crate::sql::ast::{
    Create, Definition, IfExists, Name, ObjectKind, QueryDef, Statement, StatementKind,
};

/// What their names start with, so that those which a crash left behind can be found.
const PREFIX: &str = "live:";

/// Drops its query when it is dropped.
pub struct Lease {
    name: String,
    handle: Handle,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (name, handle) = (std::mem::take(&mut self.name), self.handle.clone());
        tokio::spawn(async move { handle.tell(move |driver| driver.drop_query(&name)).await });
    }
}

impl Handle {
    /// Runs a `SELECT` as a continuous query, and watches it from its first instant.
    pub async fn live(&self, select: Statement) -> Result<(Watcher, Lease), Failure> {
        let StatementKind::Select(query) = select.kind else {
            return Err(Failure::Refused("only a SELECT can be followed live".into()));
        };
        let serial = random_hex::<4>().map_err(|why| Failure::Busy(why.to_string()))?;
        let lease = Lease { name: format!("{PREFIX}{serial}"), handle: self.clone() };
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
    pub fn drop_live_queries(&mut self) {
        let queries = self.engine.catalog().entries().filter(|entry| !entry.is_from_file);
        let names = queries.map(|entry| entry.name.clone()).filter(|name| name.starts_with(PREFIX));
        names.collect::<Vec<_>>().iter().for_each(|name| self.drop_query(name));
    }

    fn drop_query(&mut self, name: &str) {
        let name = Name { text: name.into(), span: Span::default() };
        let kind = StatementKind::Drop { kind: ObjectKind::Query, if_exists: true, name };
        _ = self.request(&Statement { kind, span: Span::default() });
    }
}
