use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::{Behaviour, Check, Failure, Kit, MOMENT, Running};
use crate::{Call, CallError, Host, Service, Value};

type Rows = Vec<Vec<Value>>;
type Judge = Box<dyn Fn(&[Vec<Value>]) -> bool + Send + Sync>;

/// A call, and how to know its right answer.
pub struct Case {
    call: Call,
    is_right: Judge,
}

impl Case {
    /// A call whose answer is always these rows.
    pub fn new(call: Call, rows: Rows) -> Self {
        Self::judged(call, move |answer| answer == rows)
    }

    /// A call whose answer varies, as a photo does.
    pub fn judged(
        call: Call,
        is_right: impl Fn(&[Vec<Value>]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { call, is_right: Box::new(is_right) }
    }
}

impl Kit<'_> {
    /// Checks a [`Service`]. Give two cases with different answers if there are any, so that a
    /// late answer to one cannot pass for an answer to the other.
    pub async fn service(&self, service: Arc<dyn Service>, cases: &[Case]) -> Result<(), Failure> {
        let (watched, host) = (service.clone(), self.host.clone());
        let watch = Running::start(|link| async move { watched.watch(&host, link).await });
        let mut caller = Caller { service, host: &self.host, cases, calls: 0 };
        let (Some(first), Some(last)) = (cases.first(), cases.last()) else {
            return Err(Check::Presence.failed("no case was given"));
        };
        caller.recovers(Check::Presence).await?;

        if self.begins(Check::Timeout, Behaviour::Hung).await {
            let outcome = caller.call_for(MOMENT, first).await;
            let is_open = !matches!(outcome, Some(Ok(_) | Err(CallError::Refused(_))));
            Check::Timeout.require(is_open, format!("a hung device gave {outcome:?}"))?;
            self.mend(&mut caller, Check::Timeout).await?;
        }
        if self.begins(Check::Cancellation, Behaviour::Slow).await {
            caller.call_for(Duration::ZERO, last).await;
            caller.call_for(MOMENT, last).await;
            self.mend(&mut caller, Check::Cancellation).await?;
        }
        if self.begins(Check::Garbage, Behaviour::Garbage).await {
            for case in cases {
                let outcome = caller.call_for(MOMENT, case).await;
                judge(Check::Garbage, case, outcome)?;
            }
            self.mend(&mut caller, Check::Garbage).await?;
        }
        if self.begins(Check::Presence, Behaviour::Off).await {
            let is_missed = async || Ok(!caller.answers_ping(MOMENT).await);
            Check::Presence.eventually("a device that is gone answers pings", is_missed).await?;
            let outcome = caller.call_for(MOMENT, first).await;
            let is_done = matches!(outcome, Some(Ok(_)));
            Check::Presence.require(!is_done, "a call to a device that is gone ended well")?;
        }
        if self.begins(Check::Reconnection, Behaviour::Off).await {
            self.mend(&mut caller, Check::Reconnection).await?;
            is_said_to_be_present(&watch).await?;
        }
        drop(caller);
        self.shut_down(watch).await
    }

    async fn mend(&self, caller: &mut Caller<'_>, check: Check) -> Result<(), Failure> {
        self.device.behave(Behaviour::Well).await;
        caller.recovers(check).await
    }
}

struct Caller<'a> {
    service: Arc<dyn Service>,
    host: &'a Arc<dyn Host>,
    cases: &'a [Case],
    calls: usize,
}

impl Caller<'_> {
    /// Drops the call when the time is up, as the gateway does.
    async fn call_for(&mut self, time: Duration, case: &Case) -> Option<Result<Rows, CallError>> {
        self.calls += 1;
        let call =
            Call { key: format!("{}-{}", case.call.key, self.calls).into(), ..case.call.clone() };
        timeout(time, self.service.call(self.host, &call)).await.ok()
    }

    async fn answers_ping(&self, time: Duration) -> bool {
        matches!(timeout(time, self.service.ping(self.host)).await, Ok(Ok(())))
    }

    /// Calls may fail for a while, but none may be answered wrongly.
    async fn recovers(&mut self, check: Check) -> Result<(), Failure> {
        const GENEROUS: Duration = Duration::from_secs(15);
        for case in self.cases {
            let never = format!("`{}` never ended well", case.call.function.name);
            let attempt = async || judge(check, case, self.call_for(GENEROUS, case).await);
            check.eventually(&never, attempt).await?;
        }
        let never = "a device that works answers no ping";
        check.eventually(never, async || Ok(self.answers_ping(GENEROUS).await)).await
    }
}

/// Whether the call ended well. A wrong answer is a failure.
fn judge(
    check: Check,
    case: &Case,
    outcome: Option<Result<Rows, CallError>>,
) -> Result<bool, Failure> {
    let Some(Ok(rows)) = outcome else { return Ok(false) };
    let wrong = format!("`{}` was answered wrongly: {rows:?}", case.call.function.name);
    check.require((case.is_right)(&rows), wrong).map(|()| true)
}

async fn is_said_to_be_present(watch: &Running<()>) -> Result<(), Failure> {
    let mut is_present = true;
    let is_back = async || {
        let lines = watch.recorder.take_all().await;
        let latest = lines.iter().rfind(|line| ["present", "absent"].contains(&line.as_str()));
        is_present = latest.map_or(is_present, |line| line == "present");
        Ok(is_present)
    };
    Check::Reconnection.eventually("a device that came back is still absent", is_back).await
}
