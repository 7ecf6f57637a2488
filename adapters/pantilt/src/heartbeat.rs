//! The presence of a declared camera.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, ServiceLink};
use transom_sdk::{Value, async_trait};

const HEARTBEAT: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A missed ping is repeated at least this soon.
const PING_AGAIN: Duration = Duration::from_secs(1);
const MISSES_TO_BE_ABSENT: u8 = 3;

/// Has `service` pinged as often as the option `heartbeat` says, and absent after three misses.
pub fn with_heartbeat(
    service: Arc<dyn Service>,
    options: &mut Options,
) -> Result<Arc<dyn Service>, OptionError> {
    Ok(Arc::new(Pinged { service, every: options.duration("heartbeat")?.unwrap_or(HEARTBEAT) }))
}

struct Pinged {
    service: Arc<dyn Service>,
    every: Duration,
}

#[async_trait]
impl Service for Pinged {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        self.service.call(host, call).await
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.service.ping(host).await
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let mut misses = 0_u8;
        loop {
            let silence = |_| Err(Error::new(format!("no answer from {}", self.address())));
            match timeout(PING_TIMEOUT, self.ping(host)).await.unwrap_or_else(silence) {
                Ok(()) if std::mem::take(&mut misses) >= MISSES_TO_BE_ABSENT => {
                    link.presence(true).await;
                }
                Ok(()) => {}
                Err(why) => {
                    misses = misses.saturating_add(1);
                    if misses == MISSES_TO_BE_ABSENT {
                        link.report(why).await;
                        link.presence(false).await;
                    }
                }
            }
            let is_in_doubt = (1..MISSES_TO_BE_ABSENT).contains(&misses);
            sleep(if is_in_doubt { self.every.min(PING_AGAIN) } else { self.every }).await;
        }
    }

    fn address(&self) -> String {
        self.service.address()
    }
}
