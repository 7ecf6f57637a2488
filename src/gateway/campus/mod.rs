//! The gateway among other nodes: it carries its bridges' rows, and looks after what it deploys.

mod directory;
mod here;
mod manager;
mod post;
mod requests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use transom_sdk::Text;

use super::Handle;
use crate::catalog::fold_case;
use crate::lock::lock;
use crate::nodes::Node;

/// By name, in lower case.
type Nodes = BTreeMap<Text, Arc<dyn Node>>;

/// What the driver shares with the tasks here.
#[derive(Default)]
pub struct Campus {
    /// The URL of the broker that bridges use, if that is not the gateway's.
    broker: Option<String>,
    nodes: Mutex<Nodes>,
    /// There may be letters to send.
    mail: Notify,
    /// Nodes or deployments have changed.
    changed: Notify,
    /// Who waits for the manager's next round.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
}

impl Campus {
    pub fn new(broker: Option<String>) -> Self {
        Self { broker, ..Self::default() }
    }

    pub fn set_node(&self, name: &str, node: Option<Arc<dyn Node>>) {
        match node {
            Some(node) => lock(&self.nodes).insert(fold_case(name), node),
            None => lock(&self.nodes).remove(&fold_case(name)),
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

pub async fn run(handle: &Handle) {
    _ = tokio::join!(post::run(handle), manager::run(handle));
}
