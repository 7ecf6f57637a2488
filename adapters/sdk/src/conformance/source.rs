use tokio::time::{sleep, timeout};

use super::{Behaviour, Check, Failure, Kit, MOMENT, Running};
use crate::{Error, Source};

impl Kit<'_> {
    /// Checks a [`Source`]. `prompt` makes the device send a reading, if it needs asking, and
    /// `reading` is that reading as [`describe`](crate::testing::describe) writes it.
    pub async fn source(
        &self,
        source: Box<dyn Source>,
        prompt: impl AsyncFn(),
        reading: &str,
    ) -> Result<(), Failure> {
        let running = Running::start(|inlet| source.run(self.host.clone(), inlet));
        let is_ready = async || Ok(running.recorder.next().await == "ready");
        Check::Presence.eventually("it never said that it was ready", is_ready).await?;
        hears(&running, Check::Presence, &prompt, reading).await?;

        for (check, how) in [
            (Check::Timeout, Behaviour::Hung),
            (Check::Garbage, Behaviour::Garbage),
            (Check::Reconnection, Behaviour::Off),
        ] {
            if self.begins(check, how).await {
                _ = timeout(MOMENT, prompt()).await;
                sleep(MOMENT).await;
                running.recorder.take_all().await;
                self.device.behave(Behaviour::Well).await;
                hears(&running, check, &prompt, reading).await?;
            }
        }
        // The gateway may drop a source in the middle of a delivery.
        if self.begins(Check::Cancellation, Behaviour::Well).await {
            running.recorder.set_behind(true);
            _ = timeout(MOMENT, prompt()).await;
            sleep(MOMENT).await;
        }
        self.shut_down(running).await
    }
}

async fn hears(
    running: &Running<Result<(), Error>>,
    check: Check,
    prompt: &impl AsyncFn(),
    reading: &str,
) -> Result<(), Failure> {
    let has_arrived = async || {
        running.still_runs(check)?;
        prompt().await;
        Ok(running.recorder.take_all().await.iter().any(|line| line == reading))
    };
    check.eventually(&format!("`{reading}` never arrived"), has_arrived).await
}
