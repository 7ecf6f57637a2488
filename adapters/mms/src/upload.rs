//! Keeps a retry from sending a photo again while a slow link still carries the first copy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{Call, CallError, Error, Host, Service, Text, Value};

use crate::message;

/// In bytes a second. An upload that is slower than this has stalled, and a retry starts anew.
const SLOWEST_LINK: u64 = 2000;
/// What connecting and the answer may add to an upload's time.
const OVERHEAD: Duration = Duration::from_secs(10);
/// How long an upload is kept for a retry that may never come.
const RETENTION: Duration = Duration::from_secs(15 * 60);

type Outcome = Result<Vec<Vec<Value>>, CallError>;

/// A sender whose uploads go on when a call times out. The call's next attempt takes the outcome.
///
/// Closing the connection would not stop an upload, since the system sends what it has buffered.
pub struct Resumable {
    sender: Arc<dyn Service>,
    /// By the key of the call.
    uploads: Mutex<HashMap<Text, Upload>>,
}

#[derive(Clone)]
struct Upload {
    began: Instant,
    outcome: Shared<BoxFuture<'static, Outcome>>,
}

impl Resumable {
    pub fn new(sender: impl Service + 'static) -> Self {
        Self { sender: Arc::new(sender), uploads: Mutex::default() }
    }

    /// The answer to an earlier attempt at this call, if that gets through.
    async fn resume(&self, call: &Call, size: u64) -> Option<Outcome> {
        let Upload { began, outcome } = self.uploads.lock().get(&call.key)?.clone();
        let allowed = (OVERHEAD + Duration::from_secs(size / SLOWEST_LINK)).min(RETENTION);
        timeout_at(began + allowed, outcome).await.ok().filter(Result::is_ok)
    }

    fn start(&self, host: &Arc<dyn Host>, call: &Call) -> Upload {
        let (sender, host, own) = (self.sender.clone(), host.clone(), call.clone());
        let task =
            AbortOnDropHandle::new(tokio::spawn(async move { sender.call(&host, &own).await }));
        let broken_off = |_| Err(CallError::Unclear(Error::new("the upload was broken off")));
        let outcome = task.map(move |ended| ended.unwrap_or_else(broken_off)).boxed().shared();
        let upload = Upload { began: Instant::now(), outcome };
        let mut uploads = self.uploads.lock();
        uploads.retain(|_, upload| upload.began.elapsed() < RETENTION);
        uploads.insert(call.key.clone(), upload.clone());
        upload
    }
}

#[transom_sdk::async_trait]
impl Service for Resumable {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Outcome {
        let Some(photo) = message::photo_of(call) else {
            return self.sender.call(host, call).await;
        };
        let outcome = match self.resume(call, photo.size()).await {
            Some(outcome) => outcome,
            None => self.start(host, call).outcome.await,
        };
        self.uploads.lock().remove(&call.key);
        outcome
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.sender.ping(host).await
    }

    fn address(&self) -> String {
        self.sender.address()
    }
}
