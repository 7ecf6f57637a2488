//! The bare engine, for this package's benchmarks. It is no part of Transom's interface, and may change.

use anyhow::{Result, anyhow};
use transom_sdk::{Call, Reading, Text, Timestamp, Value, Zone};

pub use crate::campus::workbench::Campus;
use crate::ddl::{Instance, Rules};
use crate::engine::{AttemptId, Input, Output};

/// An engine on a virtual clock, with one instant open.
pub struct Workbench(Instance);

/// A call that the engine has sent.
pub struct Sent {
    attempt: AttemptId,
    /// To whom.
    pub service: Text,
    /// What.
    pub call: Call,
}

impl Workbench {
    /// An engine that loads `rules` as a gateway does, runs them from time 0, and watches them.
    pub fn new(rules: &str) -> Result<Self> {
        let mut instance = Instance::new(Zone::UTC, Timestamp::default(), "bench");
        instance.engine.watch_queries();
        let rules =
            Rules::new(crate::sql::parse(rules)?, &Zone::UTC).map_err(|it| it.diagnostic)?;
        let reload = instance.plan_reload(&rules).map_err(|error| error.diagnostic)?;
        instance.apply_reload(&rules, reload);
        Ok(Self(instance))
    }

    /// Adds a row to the open instant.
    pub fn insert(&mut self, table: &str, row: impl IntoIterator<Item = Value>) -> Result<()> {
        self.insert_all(table, [row])
    }

    /// Adds rows to the open instant, as one message.
    pub fn insert_all(
        &mut self,
        table: &str,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Value>>,
    ) -> Result<()> {
        let rows = rows.into_iter().map(|row| Reading::Row(row.into_iter().map(Some).collect()));
        Ok(self.0.engine.handle(Input::Write { table: table.into(), readings: rows.collect() })?)
    }

    /// Makes a service present.
    pub fn add_service(&mut self, name: &str, interface: &str) -> Result<()> {
        let (name, interface, address) = (name.into(), interface.into(), Text::default());
        Ok(self.0.engine.handle(Input::ServiceFound {
            name,
            interface,
            discovery: None,
            address,
            attributes: Vec::new(),
            rival: None,
            identity: None,
        })?)
    }

    /// Answers a call with one value.
    pub fn answer(&mut self, sent: &Sent, value: Value) -> Result<()> {
        Ok(self
            .0
            .engine
            .handle(Input::Answer { attempt: sent.attempt, result: Ok(vec![vec![value]]) })?)
    }

    /// Closes the open instant, opens the one at `now`, and gives the calls that were sent meanwhile.
    pub fn move_to(&mut self, now: Timestamp) -> Result<Vec<Sent>> {
        let mut sent = Vec::new();
        self.advance(now, |output| {
            if let Output::Call { attempt, service, call } = output {
                sent.push(Sent { attempt, service, call });
            }
        })?;
        Ok(sent)
    }

    /// The same for rules that call nothing: shows each change of a result, with its weight.
    pub fn watch_until(
        &mut self,
        now: Timestamp,
        mut see: impl FnMut(&[Value], i64),
    ) -> Result<()> {
        self.advance(now, |output| {
            if let Output::Changes { changes, .. } = output {
                changes.into_iter().for_each(|(row, weight)| see(&row, weight));
            }
        })
    }

    fn advance(&mut self, now: Timestamp, mut take: impl FnMut(Output)) -> Result<()> {
        self.0.engine.commit();
        self.0.engine.begin(now);
        std::iter::from_fn(|| self.0.engine.poll()).try_for_each(|output| match output {
            Output::Problem { source, message } => Err(anyhow!("{source}: {message}")),
            other => {
                take(other);
                Ok(())
            }
        })
    }

    /// Closes the open instant, and gives a table's rows.
    pub fn rows(&mut self, table: &str) -> Result<Vec<Vec<Value>>> {
        self.0.engine.commit();
        Ok(self.0.engine.rows(table)?.rows.iter().map(|row| row.to_vec()).collect())
    }
}
