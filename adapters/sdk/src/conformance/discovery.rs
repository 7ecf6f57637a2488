use tokio::time::sleep;

use super::{Behaviour, Check, Failure, Kit, MOMENT, Running};
use crate::{Discovery, Error};

impl Kit<'_> {
    /// Checks a [`Discovery`], which must find the device under `name`.
    pub async fn discovery(
        &self,
        discovery: Box<dyn Discovery>,
        name: &str,
    ) -> Result<(), Failure> {
        let running = Running::start(|registry| discovery.run(self.host.clone(), registry));
        let mut lookout = Lookout { running, name, is_found: false };
        lookout.waits_until(true, Check::Presence).await?;

        for (check, how) in
            [(Check::Timeout, Behaviour::Hung), (Check::Garbage, Behaviour::Garbage)]
        {
            if self.begins(check, how).await {
                sleep(MOMENT).await;
                self.device.behave(Behaviour::Well).await;
                lookout.waits_until(true, check).await?;
            }
        }
        if self.begins(Check::Presence, Behaviour::Off).await {
            lookout.waits_until(false, Check::Presence).await?;
        }
        if self.begins(Check::Reconnection, Behaviour::Well).await {
            lookout.waits_until(true, Check::Reconnection).await?;
        }
        self.shut_down(lookout.running).await
    }
}

struct Lookout<'a> {
    running: Running<Result<(), Error>>,
    name: &'a str,
    is_found: bool,
}

impl Lookout<'_> {
    async fn waits_until(&mut self, is_found: bool, check: Check) -> Result<(), Failure> {
        let (found, lost) = (format!("found {} at ", self.name), format!("lost {}", self.name));
        let never =
            format!("`{}` was never {}", self.name, if is_found { "found" } else { "lost" });
        let is_so = async || {
            self.running.still_runs(check)?;
            let lines = self.running.recorder.take_all().await;
            let latest = lines.iter().rfind(|line| line.starts_with(&found) || **line == lost);
            self.is_found = latest.map_or(self.is_found, |line| *line != lost);
            Ok(self.is_found == is_found)
        };
        check.eventually(&never, is_so).await
    }
}
