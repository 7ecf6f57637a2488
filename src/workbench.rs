//! The bare engine, for this package's benchmarks. It is no part of Transom's interface, and may change.

mod campus;

use anyhow::{Result, anyhow};
pub use campus::Campus;
use transom_sdk::{Call, Reading, Text, Timestamp, Value, Zone};

use crate::engine::{AttemptId, Engine, Input, Origin, Output};

/// An engine on a virtual clock, with one instant open.
pub struct Workbench(Engine);

/// A call that the engine has sent.
pub struct Sent {
    attempt: AttemptId,
    /// To whom.
    pub service: Text,
    /// What.
    pub call: Call,
}

impl Workbench {
    /// An engine that runs `rules` from time 0.
    pub fn new(rules: &str) -> Result<Self> {
        let mut engine = Engine::new(Zone::UTC, Timestamp::default(), "bench");
        for statement in crate::sql::parse(rules)? {
            engine.execute(engine.prepare(&statement, Origin::RulesFile)?)?;
        }
        Ok(Self(engine))
    }

    /// Adds a row to the open instant.
    pub fn insert(&mut self, table: &str, row: impl IntoIterator<Item = Value>) -> Result<()> {
        let readings = vec![Reading::Row(row.into_iter().map(Some).collect())];
        Ok(self.0.handle(Input::Write { table: table.into(), readings })?)
    }

    /// Makes a service present.
    pub fn add_service(&mut self, name: &str, interface: &str) -> Result<()> {
        let (name, interface, address) = (name.into(), interface.into(), Text::default());
        Ok(self.0.handle(Input::ServiceFound {
            name,
            interface,
            discovery: None,
            address,
            attributes: Vec::new(),
            rival: None,
        })?)
    }

    /// Answers a call with one value.
    pub fn answer(&mut self, sent: &Sent, value: Value) -> Result<()> {
        Ok(self.0.handle(Input::Answer { attempt: sent.attempt, result: Ok(vec![vec![value]]) })?)
    }

    /// Closes the open instant, opens the one at `now`, and gives the calls that were sent meanwhile.
    pub fn move_to(&mut self, now: Timestamp) -> Result<Vec<Sent>> {
        self.0.commit();
        self.0.begin(now);
        let sent = |output| match output {
            Output::Call { attempt, service, call } => Some(Ok(Sent { attempt, service, call })),
            Output::Problem { source, message } => Some(Err(anyhow!("{source}: {message}"))),
            _ => None,
        };
        std::iter::from_fn(|| self.0.poll()).filter_map(sent).collect()
    }

    /// Closes the open instant, and gives a table's rows.
    pub fn rows(&mut self, table: &str) -> Result<Vec<Vec<Value>>> {
        self.0.commit();
        Ok(self.0.rows(table)?.rows.iter().map(|row| row.to_vec()).collect())
    }
}
