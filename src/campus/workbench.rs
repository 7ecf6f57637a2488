//! Several engines with a sound network between them.

use std::time::Duration;

use anyhow::{Result, anyhow};
use transom_sdk::{Reading, Text, Timestamp, Value};

use super::simulation::{self, TICK};
use crate::catalog::MANAGER;
use crate::engine::{Input, Output};

/// A manager and its gateways, on a virtual clock.
pub struct Campus(simulation::Campus);

impl Campus {
    /// The time that [`Self::tick`] lets pass.
    pub const TICK: Duration = TICK;

    /// Each of `gateways` runs `rules`, and is a node of the manager.
    pub fn new(gateways: &[Text], rules: &str) -> Result<Self> {
        let mut campus =
            simulation::Campus::new(gateways.iter().cloned(), Timestamp::default(), false);
        for gateway in gateways {
            campus.run(gateway, rules)?;
            campus.run(MANAGER, &format!("CREATE NODE {gateway} USING transom"))?;
        }
        Ok(Self(campus))
    }

    /// Carries out statements on the manager, which plans their parts.
    pub fn define(&mut self, statements: &str) -> Result<()> {
        Ok(self.0.run(MANAGER, statements).map(drop)?)
    }

    /// Starts those parts.
    pub fn deploy(&mut self) -> Result<()> {
        Ok(self.0.reconcile()?)
    }

    /// Adds a row to a gateway's open instant.
    pub fn insert(
        &mut self,
        gateway: &str,
        table: &str,
        row: impl IntoIterator<Item = Value>,
    ) -> Result<()> {
        let readings = vec![Reading::Row(row.into_iter().map(Some).collect())];
        let instance = self.0.instance(gateway).map_err(|why| anyhow!(why))?;
        Ok(instance.engine.handle(Input::Write { table: table.into(), readings })?)
    }

    /// Lets some time pass, and gives the rows that the manager's `query` has gained.
    pub fn tick(&mut self, query: &str) -> Vec<Vec<Value>> {
        self.0.tick(&mut |_| vec![Duration::ZERO]);
        let changes = self.0.outputs(MANAGER).into_iter().flat_map(|output| match output {
            Output::Changes { relation, changes, .. } if *relation.name == *query => changes,
            _ => Vec::new(),
        });
        changes.map(|(row, _)| row.to_vec()).collect()
    }

    /// The bytes of all the MQTT packets that have been published.
    pub fn bytes_sent(&self) -> usize {
        self.0.bytes
    }
}
