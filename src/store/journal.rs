//! A driver's way to the engine, which notes what it does and keeps what turns out to matter.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use transom_sdk::{Call, Digest, Schema, Text, Timestamp, Zone};

use super::codec;
use super::doubts::Doubts;
use super::ledger::{Record, SinkId};
use super::shared::{LEISURE, Outlet, Store};
use super::sinks::Sinks;
use super::step::{Step, fingerprint};
use crate::catalog::Role;
use crate::engine::{Effect, Engine, Input, Output, Prepared, Refusal, Reply};
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

/// A journal is replaced by a checkpoint when it is this long, and longer than the last checkpoint…
const MAX_BYTES: usize = 4 << 20;
/// …or would take this long to read back, and longer than a few checkpoints would to make.
const MAX_WORK: Duration = Duration::from_millis(300);
/// The least time between commits that only sinks wait for.
const SPACING: Duration = Duration::from_millis(5);

pub struct Journal {
    store: Store,
    /// Those of the open instant.
    steps: Vec<u8>,
    has_input: bool,
    wants_checkpoint: bool,
    /// The size and the work of the instants since the last checkpoint, and of that itself.
    since_checkpoint: Cost,
    checkpoint: Cost,
    sinks: Sinks,
    pub(super) doubts: Doubts,
}

#[derive(Default)]
struct Cost {
    bytes: usize,
    work: Duration,
}

impl Journal {
    pub(super) fn new(store: Store, sinks: Sinks, doubts: Doubts) -> Self {
        let (steps, since_checkpoint, checkpoint) = Default::default();
        let (has_input, wants_checkpoint) = (false, false);
        Self {
            store,
            steps,
            has_input,
            wants_checkpoint,
            since_checkpoint,
            checkpoint,
            sinks,
            doubts,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    fn note(&mut self, step: &Step<&Input>) {
        codec::append(&mut self.steps, step);
    }

    /// Has the open instant saved whole, because its steps do not tell what it does.
    pub fn checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    /// Opens the first instant of a run.
    pub fn restart(&mut self, engine: &mut Engine, now: Timestamp, skew: Duration, zone: Zone) {
        engine.restart(now, skew, zone);
        self.doubts.restart(now);
        self.checkpoint();
    }

    pub fn begin(&mut self, engine: &mut Engine, now: Timestamp) {
        self.note(&Step::Begin(now));
        engine.begin(now);
    }

    pub fn admit(&mut self, engine: &mut Engine, input: Input) -> Result<(), Refusal> {
        let before = self.steps.len();
        self.note(&Step::Input(&input));
        engine.handle(input).inspect_err(|_| self.steps.truncate(before))?;
        self.has_input = true;
        Ok(())
    }

    /// Carries out a statement from a request.
    pub fn execute(
        &mut self,
        engine: &mut Engine,
        statement: &Statement,
        prepared: Prepared,
    ) -> Result<Reply, Diagnostic> {
        let reply = engine.execute(prepared)?;
        self.note(&Step::Statement(statement.to_string()));
        self.has_input |= !matches!(reply, Reply::Rows(_) | Reply::Later(_));
        Ok(reply)
    }

    /// Brings a system table up to date, for a reader after this instant.
    pub fn refresh(&mut self, engine: &mut Engine, table: &str) {
        if engine.refresh_table(table) {
            self.note(&Step::Refresh(table.into()));
        }
    }

    pub fn hold_calls(&mut self, engine: &mut Engine) {
        self.note(&Step::HoldCalls);
        engine.hold_calls();
    }

    /// The engine's next output. An action must wait at a barrier made after [`Self::seal`].
    pub fn poll(&mut self, engine: &mut Engine) -> Option<Output> {
        let output = engine.poll()?;
        match &output {
            Output::Changes { relation, at, changes } => {
                self.sinks.deliver(&relation.name, *at, changes);
            }
            Output::Call { service, call, .. } if call.function.is_action => {
                self.note(&Step::Acted(fingerprint(service, call)));
            }
            Output::Dropped { relation } => self.sinks.table_gone(relation),
            Output::Disconnect { role: Role::Sink, name } => self.sinks.disconnect(name, engine),
            _ => {}
        }
        Some(output)
    }

    /// Whether an action that the engine asks for may have been sent before the restart.
    pub fn doubts(&mut self, engine: &Engine, service: &Text, call: &Call) -> bool {
        !self.doubts.is_empty() && self.doubts.take(fingerprint(service, call), engine.now())
    }

    /// Gives a sink a backlog, unless it has one. All outputs must have been polled.
    pub fn open_sink(&mut self, engine: &mut Engine, name: &str, schema: &Arc<Schema>) -> SinkId {
        self.sinks.open(name, schema, engine)
    }

    /// The way to a backlog, once the instant that opened it is sealed.
    pub fn outlet(&self, sink: SinkId) -> Outlet {
        self.store.outlet(sink)
    }

    /// Ends an instant that was committed and polled, and that took `work`. Says which sinks it
    /// dropped with how many changes unsent.
    pub fn seal(&mut self, engine: &mut Engine, work: Duration) -> Vec<(Text, usize)> {
        self.sinks.fill(engine);
        let effect = engine.take_effect();
        let has_cause = std::mem::take(&mut self.has_input) || !self.sinks.changes.is_empty();
        if effect > Effect::None {
            self.since_checkpoint.work += work;
        }
        // What time alone did inside a query it will do again, so an idle gateway writes nothing.
        let is_kept = self.wants_checkpoint
            || effect == Effect::Lasting
            || (effect == Effect::Inner && has_cause);
        let mut discarded = Vec::new();
        if is_kept || !self.sinks.changes.is_empty() {
            let checkpoint = (is_kept && self.is_checkpoint_due()).then(|| self.save(engine));
            let steps = is_kept.then_some(Record::Steps(&self.steps));
            let (now, is_awaited) = (Instant::now(), is_kept && !self.sinks.changes.is_empty());

            let mut state = self.store.state();
            discarded = self.sinks.settle(&mut state.ledger);
            state.ledger.seal(checkpoint.or(steps), self.sinks.changes.drain(..), now);
            let deadline = if is_awaited { state.last_commit + SPACING } else { now + LEISURE };
            self.store.commit_by(&mut state, deadline);
        }
        self.steps.clear();
        self.steps.shrink_to(1 << 16);
        self.sinks.changes.shrink_to(1 << 10);
        discarded
    }

    fn is_checkpoint_due(&mut self) -> bool {
        let (since, last) = (&mut self.since_checkpoint, &self.checkpoint);
        since.bytes += self.steps.len();
        std::mem::take(&mut self.wants_checkpoint)
            || since.bytes > MAX_BYTES.max(last.bytes)
            || since.work > MAX_WORK.max(last.work * 4)
    }

    fn save(&mut self, engine: &Engine) -> Record<'static> {
        let started = Instant::now();
        let state = codec::encode(engine);
        self.checkpoint = Cost { bytes: state.len(), work: started.elapsed() };
        self.since_checkpoint = Cost::default();
        Record::Checkpoint(state)
    }

    /// The blobs that a table, a query, a call or a backlog refers to. It is called between instants.
    pub fn blobs_in_use(&self, engine: &mut Engine) -> HashSet<Digest> {
        let waiting: Vec<_> = {
            let backlogs = &self.store.state().ledger.backlogs;
            backlogs.values().flat_map(|backlog| backlog.rows().cloned()).collect()
        };
        codec::digests_in(&(engine.live_values(), waiting))
    }
}
