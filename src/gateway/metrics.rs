//! What the gateway counts as it runs, by name as declared. A restart begins at zero.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use prometheus_client::metrics::histogram::Histogram;
use transom_sdk::{Schema, Text, Value};

use crate::ddl::Instance;
use crate::engine::Row;

/// From a device on the LAN to a camera that must turn first.
const CALL_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];
/// What `sys.errors` names besides the things that statements create.
const OTHER_SOURCES: [&str; 2] = ["gateway", "SELECT"];

#[derive(Debug, Clone, Default)]
pub struct Metrics {
    /// The rows that each table or stream was sent.
    pub rows: BTreeMap<Text, u64>,
    /// The rows of `sys.errors`, by their source.
    pub errors: BTreeMap<Text, u64>,
    pub devices: BTreeMap<Text, DeviceMetrics>,
    pub sinks: BTreeMap<Text, Arc<SinkMetrics>>,
    /// How many metrics there were after the last sweep.
    swept: usize,
}

#[derive(Debug, Clone)]
pub struct DeviceMetrics {
    pub outcomes: [(&'static str, u64); 3],
    pub seconds: Histogram,
}

impl Default for DeviceMetrics {
    fn default() -> Self {
        let outcomes = ["ok", "failed", "unknown"].map(|outcome| (outcome, 0));
        Self { outcomes, seconds: Histogram::new(CALL_SECONDS) }
    }
}

/// Updated by the sink's own task.
#[derive(Debug, Default)]
pub struct SinkMetrics {
    pub written: AtomicU64,
    pub refused: AtomicU64,
    pub dropped: AtomicU64,
    pub is_away: AtomicBool,
}

impl Metrics {
    /// Counts new rows of `sys.calls`.
    pub fn count_calls(&mut self, schema: &Schema, calls: &[(Row, i64)]) {
        for (call, _) in calls {
            let field = |name| field(schema, call, name);
            let Some(service) = field("service").as_text() else { continue };
            let metrics = self.devices.entry(service.clone()).or_default();
            for (outcome, count) in &mut metrics.outcomes {
                *count += u64::from(*field("outcome") == Value::from(*outcome));
            }
            metrics.seconds.observe(field("duration").as_f64().unwrap_or_default());
        }
    }

    /// Sweeps often enough that names which come and go take no more and more memory.
    pub fn sweep_if_due(&mut self, instance: &Instance) {
        if self.len() > 2 * self.swept + 100 {
            self.sweep(instance);
        }
    }

    /// Forgets what no longer exists.
    pub fn sweep(&mut self, instance: &Instance) {
        let defined = instance.catalog().entries().map(|entry| entry.name.as_str());
        let defined: HashSet<&str> = defined.chain(OTHER_SOURCES).collect();
        let exists = |name: &Text| {
            defined.contains(name.as_str()) || instance.engine.services().get(name).is_some()
        };
        self.rows.retain(|name, _| exists(name));
        self.errors.retain(|name, _| exists(name));
        self.devices.retain(|name, _| exists(name));
        self.sinks.retain(|_, metrics| Arc::strong_count(metrics) > 1);
        self.swept = self.len();
    }

    fn len(&self) -> usize {
        self.rows.len() + self.errors.len() + self.devices.len() + self.sinks.len()
    }
}

fn field<'a>(schema: &Schema, row: &'a Row, name: &str) -> &'a Value {
    let position = schema.columns.iter().position(|column| column.name.as_str() == name);
    position.and_then(|position| row.get(position)).unwrap_or(&Value::Null)
}
