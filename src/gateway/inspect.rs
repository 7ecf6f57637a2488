//! Questions about the gateway that change nothing.

use super::{Failure, Handle};
use crate::engine::Origin;
use crate::sql::ast::Statement;

impl Handle {
    /// Whether carrying out this `SELECT` could make a device take an action.
    pub async fn would_act(&self, select: Statement) -> Result<bool, Failure> {
        self.ask(move |driver| {
            driver.engine.prepare(&select, Origin::Request).is_ok_and(|prepared| prepared.acts())
        })
        .await
    }
}
