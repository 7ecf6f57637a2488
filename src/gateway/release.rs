//! The task that each held output has: it watches that the device still holds it, or releases it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use transom_sdk::{Error, HeldOutput, Host, Text, Value};

use super::port::{Event, Port, Ports, Task, catch_panic};
use crate::engine::AttemptId;
use crate::engine::saved::Hold;

const FIRST_RELEASE_PAUSE: Duration = Duration::from_secs(1);
const MAX_RELEASE_PAUSE: Duration = Duration::from_secs(30);
/// An action that the device keeps refusing is seen as a lapse each time, so this limits the looks.
const LAPSE_PAUSE: Duration = Duration::from_secs(10);

pub struct HoldTasks {
    ports: Ports,
    /// By output.
    tasks: HashMap<Text, HoldTask>,
    /// Whether a hold may have lost its query or its service since they were last looked over.
    is_dirty: bool,
    /// What the attempts of the open instant may do, if their actions hold outputs.
    clearances: HashMap<AttemptId, Clearance>,
    /// The outputs and queries whose refusal has been reported.
    conflicts: HashSet<(Text, Text)>,
}

struct HoldTask {
    release: Option<Arc<Release>>,
    _task: Task,
}

/// The releases that must come before an action, lest they undo it, or why it may not be sent.
pub type Clearance = Result<Vec<Arc<Release>>, Error>;

/// A release that is owed. It is made once, by whoever gets to it first.
pub struct Release {
    output: Result<Arc<dyn HeldOutput>, Error>,
    done: OnceCell<()>,
}

impl Release {
    pub async fn attempt(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        let release = || async { catch_panic(self.output.clone()?.release(host)).await.flatten() };
        self.done.get_or_try_init(release).await.copied()
    }

    async fn insist(&self, output: Text, port: &Port) {
        let mut pause = FIRST_RELEASE_PAUSE;
        while let Err(why) = self.attempt(&port.host()).await {
            if pause == FIRST_RELEASE_PAUSE {
                port.problem(format!("cannot release {output} yet, and keeps trying: {why}")).await;
            }
            tokio::time::sleep(pause).await;
            pause = MAX_RELEASE_PAUSE.min(pause * 2);
        }
        tracing::info!("released {output}");
        port.tell(Event::Released(output)).await;
    }
}

impl HoldTasks {
    pub fn new(ports: Ports) -> Self {
        let (tasks, clearances, conflicts) = Default::default();
        Self { ports, tasks, is_dirty: true, clearances, conflicts }
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    pub fn take_is_dirty(&mut self) -> bool {
        std::mem::take(&mut self.is_dirty)
    }

    /// Says whether it is news that `query` cannot have `output`.
    pub fn note_conflict(&mut self, output: &Text, query: &Text) -> bool {
        self.conflicts.insert((output.clone(), query.clone()))
    }

    pub fn has(&self, output: &str) -> bool {
        self.tasks.contains_key(output)
    }

    pub fn forget(&mut self, output: &Text) {
        self.tasks.remove(output);
        self.conflicts.retain(|(other, _)| other != output);
    }

    pub fn set_clearance(&mut self, attempt: AttemptId, clearance: Clearance) {
        self.clearances.insert(attempt, clearance);
    }

    pub fn take_clearance(&mut self, attempt: AttemptId) -> Clearance {
        self.clearances.remove(&attempt).unwrap_or(Ok(Vec::new()))
    }

    pub fn release_of(&self, output: &str) -> Option<Arc<Release>> {
        self.tasks.get(output)?.release.clone()
    }

    pub fn watch(&mut self, hold: &Hold, output: Result<Arc<dyn HeldOutput>, Error>) {
        // NULL sets nothing that could be lost.
        let (name, is_set) = (hold.output.clone(), !hold.inputs.iter().any(Value::is_null));
        let inputs = hold.inputs.clone();
        let task = self.ports.spawn(hold.action.service.clone(), |port| async move {
            let (output, host) = (output?, port.host());
            if !is_set {
                return Ok(());
            }
            loop {
                output.lapsed(&host, &inputs).await;
                port.tell(Event::Lapsed(name.clone())).await;
                tokio::time::sleep(LAPSE_PAUSE).await;
            }
        });
        self.tasks.insert(hold.output.clone(), HoldTask { release: None, _task: task });
    }

    pub fn release(&mut self, hold: &Hold, output: Result<Arc<dyn HeldOutput>, Error>) {
        let release = Arc::new(Release { output, done: OnceCell::new() });
        let (name, owed) = (hold.output.clone(), release.clone());
        let task = self.ports.spawn(hold.action.service.clone(), |port| async move {
            owed.insist(name, &port).await;
            Ok(())
        });
        self.tasks.insert(hold.output.clone(), HoldTask { release: Some(release), _task: task });
    }
}
