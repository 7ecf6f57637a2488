//! A statement's way from a request until all that it set off is done.

use std::time::Duration;

use super::{Failure, Handle, Outcome};
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

/// How long a statement that creates a source waits for it to listen.
const SOURCE_PATIENCE: Duration = Duration::from_secs(2);

impl Handle {
    /// Carries out a statement that came in a request, in an instant of its own.
    pub async fn execute(&self, statement: Statement) -> Result<Outcome, Failure> {
        let (span, deployed) = (statement.span, self.consult_nodes(&statement).await?);
        let mut receipt = self.ask(move |driver| driver.request(&statement)).await??;
        receipt.stored.wait().await?;
        if let Some(later) = receipt.later {
            let answer = later.await.map_err(|_| Failure::Stopped)?;
            receipt.outcome.answer = Some(answer.map_err(|why| Diagnostic::error(span, why))?);
        }
        if let Some(before) = deployed {
            receipt.outcome.warnings.extend(self.await_nodes(before, span).await?);
        }
        // A script may publish as soon as its stream is created.
        if let Some(source) = receipt.source {
            let mut deaf = self.facilities.status.deaf.subscribe();
            let listens = deaf.wait_for(|deaf| !deaf.contains(&source));
            if tokio::time::timeout(SOURCE_PATIENCE, listens).await.is_err() {
                let message = format!("`{source}` was created, but is not listening yet");
                let warning = Diagnostic::warning(span, message).with_help("see sys.errors");
                receipt.outcome.warnings.push(warning);
            }
        }
        Ok(receipt.outcome)
    }
}
