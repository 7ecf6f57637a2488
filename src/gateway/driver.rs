//! The loop that owns the engine: it gives each input its instant, and carries out what comes back.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use transom_sdk::{Found, Schema, Text, Timestamp};

use super::allowance::Allowance;
use super::backlog::Writer;
use super::clock::{Clock, Readings};
use super::handle::{Handle, Job};
use super::links::Links;
use super::services::Services;
use super::subscribers::Subscribers;
use crate::adapters::{Access, Adapters, Link, Part};
use crate::catalog::Role;
use crate::engine::{Answer, Engine, Input, Output, Refusal, Reply, Ticket};
use crate::format::text::printable;
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

/// Timers run on the monotonic clock, so a far one is cut into waits this long, in case the wall
/// clock is stepped meanwhile. With no timer set, nothing wakes the driver.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Where the answer to a `SELECT` or a `CALL` will come.
pub type Later = oneshot::Receiver<Result<Answer, String>>;

/// A statement that was carried out.
pub struct Executed {
    pub reply: Reply,
    pub warnings: Vec<Diagnostic>,
    /// The source that it started.
    pub source: Option<Text>,
}

pub struct Driver {
    pub(super) engine: Engine,
    pub(super) clock: Clock,
    pub(super) subscribers: Subscribers,
    pub(super) handle: Handle,
    started: Instant,
    adapters: Adapters,
    links: Links,
    services: Services,
    /// Sinks of tables, created in the open instant, that start with the rows at its end.
    new_sinks: Vec<(Arc<Schema>, Writer)>,
    tickets: HashMap<Ticket, oneshot::Sender<Result<Answer, String>>>,
    log: Allowance,
    is_stopping: bool,
}

impl Driver {
    pub fn new(handle: Handle, key_prefix: &str) -> Self {
        let started = Instant::now();
        let clock = Clock::new(readings(started));
        Self {
            engine: Engine::new(handle.zone().clone(), clock.last(), key_prefix),
            clock,
            subscribers: Subscribers::default(),
            started,
            adapters: Adapters::new(handle.zone().clone()),
            links: Links::new(handle.clone()),
            services: Services::new(handle.clone()),
            new_sinks: Vec::new(),
            tickets: HashMap::new(),
            log: Allowance::new(),
            is_stopping: false,
            handle,
        }
    }

    pub async fn run(mut self, mut jobs: mpsc::Receiver<Job>) {
        while !self.is_stopping {
            let wait = self.wait();
            tokio::select! {
                // Answers go first, or a flood of messages would make calls time out.
                biased;
                Some(inputs) = self.services.finished() => self.feed("gateway", inputs),
                () = std::future::ready(()), if wait == Some(Duration::ZERO) && jobs.is_empty() => {
                    self.instant(|_| ());
                }
                Some(job) = jobs.recv() => job(&mut self),
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {
                    self.instant(|_| ());
                }
            }
        }
        drop((jobs, self.services, self.subscribers, self.tickets));
        self.links.finish().await;
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    fn wait(&self) -> Option<Duration> {
        let due = self.clock.uptime_at(self.engine.next_deadline()?);
        Some(due.saturating_sub(self.started.elapsed()).min(LONGEST_WAIT))
    }

    /// Runs `work` in a new instant, then the queries, and carries out what they ask for.
    pub fn instant<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (now, new_skew) = self.clock.tick(readings(self.started));
        if let Some(skew) = new_skew {
            tracing::warn!("the wall clock was stepped; timestamps are now {skew:.0?} ahead of it");
            self.engine.clock_stepped(now, skew);
        }
        self.engine.begin(now);
        let result = work(self);
        self.engine.commit();
        self.drain();
        for (schema, writer) in std::mem::take(&mut self.new_sinks) {
            self.subscribers.add_table_sink(&mut self.engine, &schema, writer, now);
        }
        result
    }

    /// Every input reaches the engine here, and every statement in [`Driver::execute`].
    pub fn admit(&mut self, input: Input) -> Result<(), Refusal> {
        self.engine.handle(input)
    }

    /// Says whether the engine took `input`. If not, `sys.errors` says why.
    fn admit_or_report(&mut self, source: &str, input: Input) -> bool {
        let Err(refusal) = self.admit(input) else { return true };
        _ = self.admit(Input::Problem { source: source.into(), message: refusal.to_string() });
        false
    }

    /// Gives what `source` brought an instant.
    pub fn feed(&mut self, source: &str, inputs: impl IntoIterator<Item = Input>) {
        self.instant(|driver| {
            for input in inputs {
                driver.admit_or_report(source, input);
            }
        });
    }

    pub fn found(&mut self, discovery: &Text, interface: &Text, device: Found) {
        let input = Input::ServiceFound {
            name: device.name.clone(),
            interface: interface.clone(),
            discovery: Some(discovery.clone()),
            address: device.service.address().into(),
            attributes: device.attributes,
            rival: device.rival,
        };
        self.instant(|driver| {
            if driver.admit_or_report(discovery, input) {
                driver.services.add(device.name, device.service, Some(discovery.clone()));
            }
        });
    }

    pub fn lost(&mut self, discovery: &Text, name: Text) {
        if self.services.remove(&name, Some(discovery)) {
            self.feed(discovery, [Input::ServiceLost { name }]);
        }
    }

    /// Carries out statements from the rules files in these folders, all in one instant.
    pub fn load(&mut self, statements: &[(PathBuf, Statement)]) -> Result<(), Diagnostic> {
        self.instant(|driver| {
            statements.iter().try_for_each(|(folder, statement)| {
                driver.execute(statement, Access::RulesFile(folder)).map(drop)
            })
        })
    }

    /// Carries out a statement in the open instant. One that is refused changes nothing.
    pub fn execute(
        &mut self,
        statement: &Statement,
        access: Access,
    ) -> Result<Executed, Diagnostic> {
        let prepared = self.engine.prepare(statement, access.origin())?;
        let link = prepared.connection().map(|connection| self.adapters.link(connection, access));
        let link = link.transpose()?;
        let warnings = prepared.warnings().to_vec();
        let reply = self.engine.execute(prepared)?;
        let source = link.as_ref().filter(|link| matches!(link.part, Part::Source(_)));
        let source = source.map(|link| link.name.clone());
        if let Some(link) = link {
            // What it replaces stops first.
            self.drain();
            self.start(link);
        }
        Ok(Executed { reply, warnings, source })
    }

    pub fn await_answer(&mut self, ticket: Ticket) -> Later {
        let (sender, later) = oneshot::channel();
        self.tickets.insert(ticket, sender);
        later
    }

    fn start(&mut self, Link { name, part }: Link) {
        match part {
            Part::Source(source) => self.links.start_source(name, source),
            Part::Service(service) => self.services.add(name, service, None),
            Part::Discovery(discovery, interface) => {
                self.links.start_discovery(name, discovery, interface.name.clone());
            }
            Part::Sink(sink, schema) => {
                let writer = self.links.start_sink(name, sink);
                if schema.is_stream {
                    self.subscribers.add_stream_sink(&mut self.engine, &schema, writer);
                } else {
                    self.new_sinks.push((schema, writer));
                }
            }
        }
    }

    fn drain(&mut self) {
        while let Some(output) = self.engine.poll() {
            self.carry_out(output);
        }
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Changes { relation, at, changes } => {
                self.handle.facilities.blobs.remember(changes.iter().map(|(row, _)| row));
                self.subscribers.deliver(&mut self.engine, &relation, at, &changes);
            }
            Output::Call { attempt, service, call } => self.services.call(attempt, service, call),
            Output::Ping { attempt, service } => self.services.ping(attempt, service),
            Output::Abandon(attempt) => self.services.abandon(attempt),
            Output::Answered { ticket, answer } => {
                self.handle.facilities.blobs.remember(answer.iter().flat_map(|a| &a.rows));
                _ = self.tickets.remove(&ticket).map(|asker| asker.send(answer));
            }
            Output::Dropped { relation } => self.subscribers.end(&relation),
            Output::Disconnect { role: Role::Service, name } => {
                self.services.remove(&name, None);
            }
            Output::Disconnect { role, name } => {
                if role == Role::Discovery {
                    self.services.remove_found_by(&name);
                }
                self.links.stop(role, &name);
            }
            Output::Problem { source, message } => {
                if let Some(line) =
                    self.log.pass(Instant::now(), format_args!("{source}: {message}"))
                {
                    tracing::warn!("{}", printable(&line));
                }
            }
        }
    }
}

fn readings(started: Instant) -> Readings {
    let wall = Timestamp::try_from(jiff::Timestamp::now()).unwrap_or_default();
    Readings { wall, uptime: started.elapsed() }
}
