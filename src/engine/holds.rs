//! What each `KEEP` has told devices and still stands by, and the outputs that are held for it.
//!
//! The engine knows which actions are kept. Only an adapter knows which outputs an action holds, so
//! the driver hands those in, and releases them when the engine says that the action is let go.

use std::collections::BTreeMap;

use transom_sdk::Text;

use super::query::Query;
use super::saved::{AttemptId, Hold, HoldChange, KeptAction, Owner, Request};
use super::time::RunKey;
use super::{Effect, Engine, Output, Row};

#[derive(Debug, Clone, Default)]
pub struct Holds {
    /// By service, the kept actions that have been sent and not let go, with their last inputs
    /// if those are known.
    kept: BTreeMap<Text, BTreeMap<KeptAction, Option<Row>>>,
    /// By output, until it has been released.
    held: BTreeMap<Text, Hold>,
}

impl Holds {
    pub fn save(&self) -> Vec<Hold> {
        self.held.values().cloned().collect()
    }

    pub fn keep(&mut self, action: KeptAction, inputs: Option<Row>) {
        self.kept.entry(action.service.clone()).or_default().insert(action, inputs);
    }

    pub fn is_kept(&self, action: &KeptAction) -> bool {
        self.kept.get(&action.service).is_some_and(|actions| actions.contains_key(action))
    }

    pub fn get(&self, output: &str) -> Option<&Hold> {
        self.held.get(output)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.held.values()
    }
}

impl Engine {
    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    /// If an attempt is at a kept action, that action and the name of its query.
    pub fn kept_action(&self, attempt: AttemptId) -> Option<(KeptAction, Text)> {
        let request = self.dispatcher.request_of(attempt)?;
        request.kept_action().zip(request.owner.caller.name.clone())
    }

    /// Whether a kept action has been done, for all that the engine knows.
    pub fn is_done(&self, action: &KeptAction) -> bool {
        self.dispatcher.is_present(&action.service)
            && self.dispatcher.calls_for(action).next().is_none()
    }

    /// Whether a kept action has failed more than once in a row, at a service that is present.
    pub fn is_failing(&self, action: &KeptAction) -> bool {
        self.dispatcher.is_present(&action.service)
            && self.dispatcher.calls_for(action).any(|call| call.failures > 1)
    }

    /// It follows the queries, whose rows say what is kept.
    pub(super) fn restore_holds(&mut self, held: Vec<Hold>) {
        let standing = self.queries.iter().flat_map(Query::kept_actions).map(|it| (it, None));
        let stored = held.iter().map(|hold| (hold.action.clone(), Some(hold.inputs.clone())));
        for (action, inputs) in standing.chain(stored) {
            self.dispatcher.touch(&action.service);
            self.holds.keep(action, inputs);
        }
        self.holds.held = held.into_iter().map(|hold| (hold.output.clone(), hold)).collect();
    }

    pub(super) fn change_hold(&mut self, change: HoldChange) {
        self.note_effect(Effect::Lasting);
        match change {
            HoldChange::Taken(hold) => _ = self.holds.held.insert(hold.output.clone(), hold),
            HoldChange::Released { output } => _ = self.holds.held.remove(&output),
            HoldChange::Lapsed(action) => self.repeat(&action),
        }
    }

    /// Sends a kept action again for each row that has had it done, as `EVERY` would.
    fn repeat(&mut self, action: &KeptAction) {
        let Some(query) = self.queries.get(action.query) else { return };
        self.last_serial += 1;
        let owner = Owner {
            caller: query.caller.clone(),
            run: RunKey { stamp: self.now, serial: self.last_serial },
            caused: self.dispatcher.now(),
            origin: None,
            decision: None,
        };
        for (call, shape, target) in query.circuit.done_calls(action) {
            let (owner, method, terms) = (owner.clone(), shape.method.clone(), shape.terms);
            let (cost, candidates) = Default::default();
            self.dispatcher
                .repeat(call, Request { owner, method, target, terms, cost, candidates });
        }
    }

    /// Lets go of the actions that nothing stands by any more. It comes last in an instant, so that
    /// a row which takes the place of another leaves no gap.
    pub(super) fn let_go(&mut self) {
        let mut services = self.dispatcher.take_touched();
        let queries = self.dispatcher.take_cancelled_queries();
        if !queries.is_empty() {
            let actions = self.holds.kept.values().flat_map(BTreeMap::keys);
            let theirs = actions.filter(|action| queries.contains(&action.query));
            services.extend(theirs.map(|action| action.service.clone()));
        }
        for service in services {
            let Some(mut actions) = self.holds.kept.remove(&service) else { continue };
            let unwanted: Vec<_> = actions.extract_if(.., |it, _| !self.stands_by(it)).collect();
            for (action, _) in unwanted {
                let is_taken_over = actions.keys().any(|other| other.function == action.function);
                self.emit(Output::LetGo { action, is_taken_over });
            }
            for (action, inputs) in &mut actions {
                let is_gone = |query: &Query| !query.may_keep(action, inputs.as_ref());
                let is_outdated =
                    inputs.is_some() && self.queries.get(action.query).is_some_and(is_gone);
                if is_outdated && self.is_done(action) {
                    *inputs = None;
                    self.emit(Output::Outdated(action.clone()));
                }
            }
            self.holds.kept.extend((!actions.is_empty()).then_some((service, actions)));
        }
    }

    fn stands_by(&self, action: &KeptAction) -> bool {
        // The rows of a service that is away have left, and may come back with it.
        let is_away = self.dispatcher.is_awaited(&action.service);
        self.queries.get(action.query).is_some_and(|query| is_away || query.may_keep(action, None))
            || self.dispatcher.calls_for(action).any(|call| call.is_under_way())
    }
}
