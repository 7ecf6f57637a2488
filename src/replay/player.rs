//! Drives the engine from instant to instant, and plays the services' part.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use transom_sdk::{Schema, Timestamp};

use super::Options;
use super::feed::Placed;
use super::script::{Outcome, Script};
use crate::catalog::system::CALLS;
use crate::engine::{AttemptId, Engine, Input, Origin, Output, Row};
use crate::format::changes;
use crate::format::text::printable;
use crate::rules::{Report, RulesFile};
use crate::sql::ast::Statement;

pub struct Player<'a, 'r> {
    engine: Engine,
    /// The time of the latest instant. It stays open until a line with a later time comes.
    now: Timestamp,
    /// By the service's name in lower case.
    scripts: HashMap<String, Script>,
    /// The answers that are on their way, by when they come.
    answers: BTreeMap<Timestamp, Vec<(AttemptId, Outcome)>>,
    due: HashMap<AttemptId, Timestamp>,
    out: &'a mut dyn Write,
    report: &'a mut Report<'r>,
}

impl<'a, 'r> Player<'a, 'r> {
    /// Opens the first instant, and carries out the rules in it.
    pub fn start(
        rules: &[(&RulesFile, Statement)],
        now: Timestamp,
        options: &Options,
        out: &'a mut dyn Write,
        report: &'a mut Report<'r>,
    ) -> Result<Self> {
        let mut engine = Engine::new(options.zone.clone(), now, "replay");
        engine.disconnect();
        engine.watch_queries();
        if options.calls {
            engine.watch(CALLS);
        }
        engine.begin(now);
        for (file, statement) in rules {
            let prepared = engine.prepare(statement, Origin::RulesFile);
            if let Err(error) = prepared.and_then(|prepared| engine.execute(prepared)) {
                report.diagnostic(file, &error);
                bail!("the rules have an error");
            }
        }
        let (scripts, answers, due) = Default::default();
        Ok(Self { engine, now, scripts, answers, due, out, report })
    }

    pub fn play(&mut self, Placed { place, line }: Placed) -> Result<()> {
        if let Some(at) = line.at {
            self.move_to(at)?;
        }
        self.engine.handle(line.input).map_err(|refusal| anyhow!("{place}: {refusal}"))?;
        self.scripts.extend(line.script.map(|(name, script)| (name.to_lowercase(), script)));
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Stops the clock, and lets the calls under way run to their end.
    pub fn finish(mut self, options: &Options) -> Result<()> {
        if let Some(until) = options.until {
            self.move_to(until)?;
        }
        self.commit()?;
        let end = self.now;
        self.run_while(|next| next <= end)?;
        self.engine.wind_down();
        self.run_while(|_| true)?;
        self.flush()?;
        if options.why {
            self.engine.decisions().for_each(|decision| self.report.note(decision));
        }
        Ok(())
    }

    /// Closes the open instant, lets all happen that is due before `at`, and opens that one.
    fn move_to(&mut self, at: Timestamp) -> Result<()> {
        if at > self.now {
            self.commit()?;
            self.run_while(|next| next < at)?;
            self.begin(at);
        }
        Ok(())
    }

    /// Goes to each deadline and answer in turn, since any of them may cause an earlier one.
    fn run_while(&mut self, is_wanted: impl Fn(Timestamp) -> bool) -> Result<()> {
        while let Some(next) = self.next_happening().filter(|&next| is_wanted(next)) {
            self.begin(next.max(self.now));
            for (attempt, result) in self.answers.remove(&next).unwrap_or_default() {
                self.due.remove(&attempt);
                let answer = Input::Answer { attempt, result };
                self.engine.handle(answer).map_err(|refusal| anyhow!("{refusal}"))?;
            }
            self.commit()?;
        }
        Ok(())
    }

    fn next_happening(&self) -> Option<Timestamp> {
        self.answers.keys().next().copied().into_iter().chain(self.engine.next_deadline()).min()
    }

    fn begin(&mut self, at: Timestamp) {
        self.now = at;
        self.engine.begin(at);
    }

    fn commit(&mut self) -> io::Result<()> {
        self.engine.commit();
        while let Some(output) = self.engine.poll() {
            self.output(output)?;
        }
        Ok(())
    }

    fn output(&mut self, output: Output) -> io::Result<()> {
        match output {
            Output::Changes { relation, at, changes } => self.print(&relation, at, changes)?,
            Output::Call { attempt, service, call } => {
                if let Some(script) = self.scripts.get(&service.to_lowercase()) {
                    let (after, outcome) = script.answer(&call);
                    self.schedule(attempt, after, outcome);
                }
            }
            Output::Ping { attempt, service } => {
                if self.scripts.get(&service.to_lowercase()).is_some_and(Script::answers_pings) {
                    self.schedule(attempt, Duration::ZERO, Ok(Vec::new()));
                }
            }
            Output::Abandon(attempt) => self.withdraw(attempt),
            Output::Problem { source, message } => {
                self.report.note(printable(&format!("{} {source}: {message}", self.now)));
            }
            Output::Answered { .. } | Output::Dropped { .. } | Output::Disconnect { .. } => {}
        }
        Ok(())
    }

    fn schedule(&mut self, attempt: AttemptId, after: Duration, outcome: Outcome) {
        let at = self.now.saturating_add(after);
        self.answers.entry(at).or_default().push((attempt, outcome));
        self.due.insert(attempt, at);
    }

    fn withdraw(&mut self, attempt: AttemptId) {
        let Some(at) = self.due.remove(&attempt) else { return };
        let mut others = self.answers.remove(&at).unwrap_or_default();
        others.retain(|(other, _)| *other != attempt);
        if !others.is_empty() {
            self.answers.insert(at, others);
        }
    }

    fn print(
        &mut self,
        schema: &Schema,
        at: Timestamp,
        mut rows: Vec<(Row, i64)>,
    ) -> io::Result<()> {
        // An event that no service could serve has a row in `sys.calls`, but is no call.
        if *schema.name == *CALLS
            && let Some(service) = schema.columns.iter().position(|c| *c.name == *"service")
        {
            rows.retain(|(row, _)| row.get(service).is_some_and(|name| !name.is_null()));
        }
        for change in changes::unweighted(at, &rows) {
            changes::write(&mut *self.out, schema, &change)?;
            self.out.write_all(b"\n")?;
        }
        Ok(())
    }
}
