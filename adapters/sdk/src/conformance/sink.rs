use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::{Behaviour, Check, Failure, Kit, MOMENT};
use crate::{Change, Host, Sink, SinkError};

impl Kit<'_> {
    /// Checks a [`Sink`]. `arrived` counts the copies of `change` that its target has taken.
    pub async fn sink(
        &self,
        mut sink: Box<dyn Sink>,
        change: &Change,
        arrived: impl AsyncFn() -> usize,
    ) -> Result<(), Failure> {
        let holders = Arc::strong_count(&self.host);
        self.writes(Check::Presence, sink.as_mut(), change, &arrived).await?;
        for (check, how) in [
            (Check::Timeout, Behaviour::Hung),
            (Check::Cancellation, Behaviour::Slow),
            (Check::Garbage, Behaviour::Garbage),
            (Check::Reconnection, Behaviour::Off),
        ] {
            if !self.begins(check, how).await {
                continue;
            }
            let outcome = timeout(MOMENT, write(sink.as_mut(), &self.host, change)).await;
            let is_given_up = matches!(outcome, Ok(Err(SinkError::Refused(_))));
            check.require(!is_given_up, "a good change was refused, and so would be lost")?;
            let is_done = how == Behaviour::Off && outcome == Ok(Ok(()));
            check.require(!is_done, "a write to a target that is gone ended well")?;
            self.device.behave(Behaviour::Well).await;
            self.writes(check, sink.as_mut(), change, &arrived).await?;
        }
        drop(sink);
        let is_waived = self.waived.contains(&Check::Shutdown);
        let is_released = async || Ok(is_waived || Arc::strong_count(&self.host) <= holders);
        Check::Shutdown.eventually("a task of the adapter outlived it", is_released).await
    }

    async fn writes(
        &self,
        check: Check,
        sink: &mut dyn Sink,
        change: &Change,
        arrived: &impl AsyncFn() -> usize,
    ) -> Result<(), Failure> {
        let before = arrived().await;
        let is_written = async || {
            let outcome = timeout(Duration::from_secs(15), write(sink, &self.host, change)).await;
            Ok(outcome == Ok(Ok(())))
        };
        check.eventually("no write ended well", is_written).await?;
        let lost = "a write ended well, and nothing arrived";
        check.eventually(lost, async || Ok(arrived().await > before)).await
    }
}

async fn write(
    sink: &mut dyn Sink,
    host: &Arc<dyn Host>,
    change: &Change,
) -> Result<(), SinkError> {
    sink.write(host, change).await?;
    sink.flush().await.map_err(SinkError::Away)
}
