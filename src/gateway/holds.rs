//! The outputs that `KEEP` holds: one query at a time has each, and it is released afterwards.
//!
//! The engine stores the holds, in the instant of the action that takes them, so they outlast a crash.

use transom_sdk::{Call, Error, Text};

use super::driver::Driver;
use crate::engine::saved::{Hold, HoldChange, KeptAction};
use crate::engine::{AttemptId, Input};

impl Driver {
    /// Takes the outputs that an attempt would set, if it is kept, so that they are stored with its
    /// instant. It may set none that is held for another action.
    pub(super) fn claim(&mut self, attempt: AttemptId, service: &str, call: &Call) {
        let wanted = self.services.holds(service, &call.function.name);
        if wanted.is_empty() {
            return;
        }
        let (engine, kept) = (&self.instance.engine, self.instance.engine.kept_action(attempt));
        let is_other = |hold: &&Hold| {
            kept.as_ref().is_none_or(|(action, _)| *action != hold.action) && self.is_wanted(hold)
        };
        let rival = wanted.iter().filter_map(|it| engine.holds().get(&it.output)).find(is_other);
        let clearance = match (rival.cloned(), kept) {
            (Some(rival), kept) => Err(self.refuse(&rival, kept.map(|(_, query)| query))),
            (None, Some((action, query))) => {
                for transom_sdk::Hold { adapter, output, options, .. } in wanted {
                    let (action, query) = (action.clone(), query.clone());
                    let inputs = call.inputs[..].into();
                    self.take(Hold { output, adapter, options, action, query, inputs });
                }
                Ok(Vec::new())
            }
            (None, None) => {
                self.reconcile_holds();
                Ok(wanted.iter().filter_map(|it| self.holds.release_of(&it.output)).collect())
            }
        };
        self.holds.set_clearance(attempt, clearance);
    }

    /// A kept action is tried for ever, so `sys.errors` tells of its conflict once.
    fn refuse(&mut self, rival: &Hold, keeper: Option<Text>) -> Error {
        let Hold { output, query, action: KeptAction { service, function, .. }, .. } = rival;
        let why = Error::new(format!(
            "{output} is held by the query `{query}`, through `{service}.{function}`"
        ));
        if let Some(query) = keeper
            && self.holds.note_conflict(&rival.output, &query)
        {
            let message = format!("its action is refused while {why}");
            self.follow_ups.push(Input::Problem { source: query, message });
        }
        why
    }

    fn take(&mut self, hold: Hold) {
        // What an earlier watch has seen is from before this action.
        self.holds.watch(&hold, self.adapters.held_output(&hold));
        if self.instance.engine.holds().get(&hold.output) != Some(&hold) {
            _ = self.admit(Input::Hold(HoldChange::Taken(hold)));
        }
    }

    /// Whether its action is still kept, and has not been edited to set another output.
    fn is_wanted(&self, hold: &Hold) -> bool {
        self.instance.engine.holds().is_kept(&hold.action)
            && (!self.services.has(&hold.action.service) || self.present_form(hold).is_some())
    }

    /// The same hold, as its service would give it now.
    fn present_form(&self, hold: &Hold) -> Option<transom_sdk::Hold> {
        let KeptAction { service, function, .. } = &hold.action;
        self.services.holds(service, function).into_iter().find(|it| it.output == hold.output)
    }

    /// Brings the holds up to date with services that may have been edited.
    pub(super) fn follow_edited_holds(&mut self) {
        let holds = self.instance.engine.holds();
        let kept = holds.iter().filter(|hold| {
            holds.is_kept(&hold.action) && self.holds.release_of(&hold.output).is_none()
        });
        for hold in kept.cloned().collect::<Vec<_>>() {
            match self.present_form(&hold) {
                Some(it) if it.options != hold.options => {
                    self.take(Hold { options: it.options, ..hold });
                }
                // `KEEP` must set the output that has taken its place.
                None if self.services.has(&hold.action.service) => {
                    self.follow_ups.push(Input::Hold(HoldChange::Lapsed(hold.action)));
                }
                _ => {}
            }
        }
        self.holds.mark_dirty();
    }

    /// An output must not stay at the value of a row that has left, so the other rows act again.
    pub(super) fn outdated(&mut self, action: KeptAction) {
        if self.instance.engine.holds().iter().any(|hold| hold.action == action) {
            self.follow_ups.push(Input::Hold(HoldChange::Lapsed(action)));
        }
    }

    /// Gives each hold the task that it needs.
    pub(super) fn reconcile_holds(&mut self) {
        if !self.holds.take_is_dirty() {
            return;
        }
        for hold in self.instance.engine.holds().iter() {
            if !self.is_wanted(hold) && self.holds.release_of(&hold.output).is_none() {
                self.holds.release(hold, self.adapters.held_output(hold));
            } else if !self.holds.has(&hold.output) {
                self.holds.watch(hold, self.adapters.held_output(hold));
            }
        }
    }

    pub(super) fn released(&mut self, output: Text) {
        self.instant(|driver| {
            // Timers that were due may have taken the output again.
            driver.drain();
            if driver.holds.release_of(&output).is_some() {
                driver.holds.forget(&output);
                _ = driver.admit(Input::Hold(HoldChange::Released { output }));
            }
        });
    }

    /// A device does not hold an output. That is no news while the action is on its way.
    pub(super) fn lapsed(&mut self, output: &str) {
        let engine = &self.instance.engine;
        let Some(Hold { output, action, query, .. }) = engine.holds().get(output).cloned() else {
            return;
        };
        if engine.is_done(&action) {
            let message = format!("{output} was lost, and is set again");
            let problem = Input::Problem { source: action.service.clone(), message };
            self.feed("gateway", [problem, Input::Hold(HoldChange::Lapsed(action))]);
        } else if engine.is_failing(&action) && self.holds.note_conflict(&output, &query) {
            let message = format!("{output} does not take its value; see sys.calls");
            self.feed("gateway", [Input::Problem { source: query, message }]);
        }
    }
}
