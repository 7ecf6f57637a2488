//! Starts, watches and cancels jobs on an Apache Flink cluster, over its REST API.
//!
//! This crate is a part of Transom's insides, and may change in any version.
//!
//! A job is a script of Flink SQL. The jar that runs it is built from the folder `java`.

mod jar;
mod rest;

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use sha2::{Digest, Sha256};
use transom_sdk::{Error, OptionError, Options};

use self::rest::{Rest, root_cause};

const DEFAULT_PARALLELISM: u16 = 2;
const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// Flink takes no shorter one.
const LEAST_CHECKPOINT_INTERVAL: Duration = Duration::from_millis(10);
/// Flink answers once it has planned the script.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a job that Flink has accepted may take to be listed.
const LISTING_DELAY: Duration = Duration::from_secs(2);
/// How long it may then take to occupy its slots, and how often that is asked.
const SCHEDULING_DELAY: Duration = Duration::from_secs(20);
const SCHEDULING_POLL: Duration = Duration::from_millis(250);
/// How long a job that has restarted must run before it counts as running again.
const STEADY_MILLIS: i64 = 15_000;

/// What `CREATE NODE … USING flink` names.
pub struct Cluster {
    rest: Rest,
    broker: Url,
    parallelism: u16,
    checkpoint_interval: Duration,
    checkpoint_folder: Option<Url>,
    jar: Option<PathBuf>,
}

/// A job that runs, is starting or restarting, or has failed for good.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The name that it was submitted under.
    pub name: String,
    /// Why it has failed for good, if it has.
    pub failure: Option<String>,
    /// Why it does not run for now, if Flink is still trying to make it.
    pub obstacle: Option<String>,
}

#[derive(Deserialize)]
struct Slots {
    #[serde(rename = "slots-total")]
    total: usize,
    #[serde(rename = "slots-available")]
    free: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Listed {
    jid: String,
    name: String,
    state: String,
    tasks: Tasks,
    /// In milliseconds, by the cluster's clock.
    start_time: i64,
    duration: i64,
    last_modification: i64,
}

/// How many of a job's tasks are in each of the states that come before it has a slot.
#[derive(Default, Deserialize)]
struct Tasks {
    created: u32,
    scheduled: u32,
}

impl Listed {
    fn is_live(&self) -> bool {
        !self.is_cancelled() && !self.has_stopped()
    }

    fn awaits_slots(&self) -> bool {
        let is_new = matches!(self.state.as_str(), "INITIALIZING" | "CREATED");
        self.is_live() && (is_new || self.tasks.created > 0 || self.tasks.scheduled > 0)
    }

    /// A job that keeps restarting is `RUNNING` for a moment each time.
    fn is_steady(&self) -> bool {
        let now = self.start_time.saturating_add(self.duration);
        let is_settled = now.saturating_sub(self.last_modification) >= STEADY_MILLIS;
        self.state == "RUNNING" && !self.awaits_slots() && is_settled
    }

    fn is_cancelled(&self) -> bool {
        matches!(self.state.as_str(), "CANCELLING" | "CANCELED")
    }

    fn has_stopped(&self) -> bool {
        matches!(self.state.as_str(), "FAILED" | "FINISHED")
    }
}

impl Cluster {
    /// Reads the options of a node. It does no I/O.
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let rest = Rest::new(options)?;
        let broker = options.required_with("broker", "mqtt://broker", |text| {
            let url = Url::parse(text).ok().filter(Url::has_host);
            url.filter(|url| matches!(url.scheme(), "mqtt" | "mqtts"))
                .ok_or("expected the broker's mqtt:// or mqtts:// URL, as the cluster reaches it")
        })?;
        let parallelism = options.integer("parallelism", 1..=1024)?;
        let checkpoint_interval = options.duration("checkpoint_interval")?;
        if checkpoint_interval.is_some_and(|interval| interval < LEAST_CHECKPOINT_INTERVAL) {
            return Err(OptionError::invalid("checkpoint_interval", "expected 10 ms or more"));
        }
        let checkpoint_folder = options.parsed_with("checkpoint_folder", |text| {
            Url::parse(text).map_err(|_| "expected a URL, such as 'file:///mnt/checkpoints'")
        })?;
        Ok(Self {
            rest,
            broker,
            parallelism: parallelism.unwrap_or(DEFAULT_PARALLELISM),
            checkpoint_interval: checkpoint_interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL),
            checkpoint_folder,
            jar: options.parsed("jar")?,
        })
    }

    /// Where it is, without anything secret.
    pub fn address(&self) -> String {
        self.rest.address().to_owned()
    }

    /// Makes sure that it answers, has the jar or takes it, and has the slots for so many `jobs`,
    /// in the place of any whose names start with `replaced`.
    pub async fn check(&self, jobs: usize, replaced: &str) -> Result<(), Error> {
        let listed = self.listed().await?;
        let leaving = listed.iter().filter(|job| job.is_live() && job.name.starts_with(replaced));
        self.needs_slots(jobs.saturating_sub(leaving.count())).await?;
        jar::provide(&self.rest, self.jar.as_deref()).await.map(drop)
    }

    /// Its jobs, whoever submitted them, but for those that were cancelled.
    pub async fn jobs(&self) -> Result<Vec<Job>, Error> {
        let mut jobs = Vec::new();
        for job in self.listed().await?.into_iter().filter(|job| !job.is_cancelled()) {
            let cause = if job.is_steady() { None } else { self.latest_exception(&job).await? };
            let (failure, obstacle) = match cause {
                _ if job.has_stopped() => (cause.or(Some("the job has ended".into())), None),
                Some(cause) => (None, Some(format!("is restarting: {cause}"))),
                None if job.awaits_slots() => (None, Some("waits for task slots".into())),
                None if job.state != "RUNNING" => (None, Some(format!("is {}", job.state))),
                None => (None, None),
            };
            jobs.push(Job { name: job.name, failure, obstacle });
        }
        Ok(jobs)
    }

    /// Starts `script` as the node `node` of a deployment, unless [`Self::jobs`] has that name.
    pub async fn submit(
        &self,
        name: &str,
        deployment: &str,
        node: &str,
        script: &str,
    ) -> Result<(), Error> {
        let mut settings = json!({
            "pipeline.name": name,
            "parallelism.default": self.parallelism.to_string(),
            "execution.checkpointing.interval": format!("{} ms", self.checkpoint_interval.as_millis()),
            "transom.secret-broker": self.broker.as_str(),
            "transom.deployment": deployment,
            "transom.node": node,
        });
        if let Some(folder) = &self.checkpoint_folder {
            settings["execution.checkpointing.storage"] = "filesystem".into();
            settings["execution.checkpointing.dir"] = folder.as_str().into();
        }
        // Flink takes an ID only once, so two requests that cross start one job. It remembers
        // those of jobs that have ended too, even after it has stopped listing them.
        let mut generation = 0_u32;
        loop {
            let listed = self.listed().await?;
            if listed.iter().any(|job| job.name == name && !job.is_cancelled()) {
                return Ok(());
            }
            let id = fingerprint(format!("{generation} {deployment} {node} {name}").as_bytes());
            generation += 1;
            if listed.iter().any(|job| job.jid == id) {
                continue;
            }
            // Flink would take the job, and restart it for ever.
            self.needs_slots(1).await?;
            let jar = jar::provide(&self.rest, self.jar.as_deref()).await?;
            let run =
                json!({"jobId": id, "programArgsList": [script], "flinkConfiguration": settings});
            let request = self.rest.request(Method::POST, &format!("jars/{jar}/run"))?;
            match self.rest.send::<IgnoredAny>(request.json(&run).timeout(SUBMIT_TIMEOUT)).await {
                Err(error) if error.to_string().contains("already been submitted") => {
                    tokio::time::sleep(LISTING_DELAY).await;
                }
                Err(error) => return Err(error),
                Ok(_) => {
                    _ = tokio::time::timeout(SCHEDULING_DELAY, self.await_slots(&id)).await;
                    return Ok(());
                }
            }
        }
    }

    /// Until a job has taken its slots, the next one would find them free.
    async fn await_slots(&self, id: &str) -> Result<(), Error> {
        while !self.listed().await?.iter().any(|job| job.jid == id && !job.awaits_slots()) {
            tokio::time::sleep(SCHEDULING_POLL).await;
        }
        Ok(())
    }

    /// Cancels the job of that name, if there is one.
    pub async fn cancel(&self, name: &str) -> Result<(), Error> {
        for job in self.listed().await? {
            if job.name == name && job.is_live() {
                let path = format!("jobs/{}?mode=cancel", job.jid);
                self.rest.send::<IgnoredAny>(self.rest.request(Method::PATCH, &path)?).await?;
            }
        }
        Ok(())
    }

    async fn needs_slots(&self, jobs: usize) -> Result<(), Error> {
        let Slots { total, free } = self.rest.get("overview").await?;
        let (address, needed) = (self.rest.address(), jobs * usize::from(self.parallelism));
        // With no slots at all, it may be one that starts them only for a job.
        if free >= needed || total == 0 || self.starts_task_managers().await {
            return Ok(());
        }
        let has = format!("Flink at {address} has {free} free of {total}");
        Err(Error::new(format!("it needs {needed} task slots, and {has}")))
    }

    /// Whether it runs on Kubernetes or YARN, which give it more slots as jobs need them.
    async fn starts_task_managers(&self) -> bool {
        #[derive(Deserialize)]
        struct Entry {
            key: String,
            value: String,
        }
        let config: Vec<Entry> = self.rest.get("jobmanager/config").await.unwrap_or_default();
        config.iter().any(|Entry { key, value }| match key.as_str() {
            "execution.target" => value.starts_with("kubernetes") || value.starts_with("yarn"),
            "high-availability.cluster-id" => value.starts_with("application_"),
            key => key.starts_with("kubernetes.internal."),
        })
    }

    async fn listed(&self) -> Result<Vec<Listed>, Error> {
        #[derive(Deserialize)]
        struct Overview {
            jobs: Vec<Listed>,
        }
        Ok(self.rest.get::<Overview>("jobs/overview").await?.jobs)
    }

    async fn latest_exception(&self, job: &Listed) -> Result<Option<String>, Error> {
        let path = format!("jobs/{}/exceptions?maxExceptions=1", job.jid);
        let answer: serde_json::Value = self.rest.get(&path).await?;
        let trace = answer["exceptionHistory"]["entries"][0]["stacktrace"].as_str();
        Ok(trace.map(root_cause))
    }
}

/// 32 hexadecimal digits, which is also the form of a job's ID.
fn fingerprint(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
