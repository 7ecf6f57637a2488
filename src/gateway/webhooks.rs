//! The way from a request to the webhooks that are running, and from them to the engine.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use transom_sdk::{Declined, Error, Reading, Text};

use super::driver::Driver;
use super::port::Layout;
use super::{Failure, Handle, sources};
use crate::adapters::webhook::Listener;
use crate::engine::Input;

impl Driver {
    /// Runs an instant with `readings`, which were read by this `layout`, before any edits.
    pub(super) fn submit(
        &mut self,
        layout: &Layout,
        readings: Vec<Reading>,
    ) -> Result<(), Declined> {
        if self.shared.status.is_stopping() {
            return Err(Declined::Closed);
        }
        let readings = sources::migrate(layout, readings, &self.shared.zone);
        let write = Input::Write { table: layout.latest().schema.name.clone(), readings };
        let written = self.instant(|driver| driver.admit(write));
        written.map_err(|why| Declined::Refused(Error::new(why)))
    }
}

impl Handle {
    /// The webhooks that listen at `path`. The driver looks, so that no edit is half done.
    pub async fn webhooks_at(&self, path: &str) -> Result<Vec<Arc<Listener>>, Failure> {
        if self.shared.status.is_stopping() {
            return Err(Failure::Stopped);
        }
        let path = path.to_owned();
        self.ask(move |driver| driver.shared.hooks.at(&path)).await
    }

    /// Tells `sys.errors` of a request to a `path` at which no webhook listens.
    pub async fn report_stray_request(&self, from: IpAddr, path: &str) {
        let shown = self.shared.hooks.shown(path).map(|name| format!(" `{name}`"));
        let why = format!("there is no webhook{}", shown.unwrap_or_default());
        self.report_request("webhook".into(), from, &why, false).await;
    }

    /// Tells `sys.errors` what was wrong with a request. Strangers have a small allowance of their
    /// own, so that they can neither flood it nor hide the faults of a real sender.
    pub async fn report_request(&self, source: Text, from: IpAddr, why: &str, is_admitted: bool) {
        let message = format!("a request from {}: {why}", from.to_canonical());
        let allowance = usize::from(is_admitted);
        let passed = self.shared.hook_problems.lock()[allowance].pass(Instant::now(), message);
        if let Some(message) = passed {
            let problem = Input::Problem { source: source.clone(), message };
            _ = self.tell(move |driver| driver.feed(&source, [problem])).await;
        }
    }
}
