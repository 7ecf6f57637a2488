//! The declared nodes, and the bells by which the driver wakes the tasks that deal with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use transom_sdk::Text;

use crate::campus::nodes::Node;
use crate::catalog::fold_case;

/// By name, in lower case.
pub type Nodes = BTreeMap<Text, Arc<dyn Node>>;

#[derive(Default)]
pub struct Roster {
    /// The URL of the broker that bridges use, if that is not the gateway's.
    pub broker: Option<String>,
    pub nodes: Mutex<Nodes>,
    /// There may be letters to send.
    pub mail: Notify,
    /// Nodes or deployments have changed.
    pub changed: Notify,
    /// Who waits for the manager's next round.
    pub waiting: Mutex<Vec<oneshot::Sender<()>>>,
}

impl Roster {
    pub fn new(broker: Option<String>) -> Self {
        Self { broker, ..Self::default() }
    }

    pub fn set_node(&self, name: &str, node: Option<Arc<dyn Node>>) {
        match node {
            Some(node) => self.nodes.lock().insert(fold_case(name), node),
            None => self.nodes.lock().remove(&fold_case(name)),
        };
        self.changed.notify_one();
    }

    pub fn note_mail(&self) {
        self.mail.notify_one();
    }

    pub fn note_bridges(&self) {
        self.mail.notify_one();
        self.changed.notify_one();
    }
}
