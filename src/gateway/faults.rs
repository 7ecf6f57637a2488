//! What the rules ask for, and a running gateway does not do at present.

use transom_sdk::Text;

use super::driver::Driver;
use super::{Failure, Handle};
use crate::sql::ast::ObjectKind;

/// Each list has names as they were declared.
pub struct Faults {
    pub failed_queries: Vec<Text>,
    pub deaf_sources: Vec<Text>,
}

impl Handle {
    /// It measures no state, since anyone may ask.
    pub async fn faults(&self) -> Result<Faults, Failure> {
        self.ask(|driver| driver.faults()).await
    }
}

impl Driver {
    fn faults(&self) -> Faults {
        let (catalog, engine) = (self.instance.catalog(), &self.instance.engine);
        let queries = catalog.entries().filter(|it| it.kind == ObjectKind::Query && !it.is_live());
        let stopped = queries.map(|it| &it.name).filter(|name| engine.failure_of(name).is_some());
        let disabled = catalog.all_disabled().filter(|it| it.kind == ObjectKind::Query);
        let deaf = self.instance.sources().filter(|name| engine.is_interrupted(name));
        Faults {
            failed_queries: stopped.chain(disabled.map(|it| &it.name)).cloned().collect(),
            deaf_sources: deaf.cloned().collect(),
        }
    }
}
