//! The one queue in which adapters' reports and requests wait for the driver.

use tokio::sync::mpsc::Sender;
use transom_sdk::async_trait;

use super::driver::Driver;
use super::report::{Inbox, Report};

/// How many jobs wait before their senders wait too.
pub const CAPACITY: usize = 1024;

pub enum Job {
    Report(Report),
    Request(Box<dyn FnOnce(&mut Driver) + Send>),
}

impl Job {
    pub fn run(self, driver: &mut Driver) {
        match self {
            Self::Report(report) => driver.hear(report),
            Self::Request(request) => request(driver),
        }
    }
}

#[async_trait]
impl Inbox for Sender<Job> {
    async fn post(&self, report: Report) {
        _ = self.send(Job::Report(report)).await;
    }
}
