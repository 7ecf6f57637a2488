use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::Value;

use super::{Context, Inputs, Operator};
use crate::catalog::Method;
use crate::engine::batch::{Batch, Map, Row, canonical, extend, pick};
use crate::engine::dispatch::{CallId, Ending, Request, Target, Terms, device_time};
use crate::plan::CallSite;

/// The invocation operator: starts a call for each row that enters, and waits for none.
///
/// Each row goes on followed by its call's number, and leaves with the same number.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invoke {
    call: Arc<CallShape>,
    /// The calls of the rows that stand, one for each copy.
    standing: Map<Row, Vec<CallId>>,
}

/// What is called, and where in a row its parts are.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CallShape {
    pub site: CallSite,
    pub method: Method,
    pub service: usize,
    pub inputs: Vec<usize>,
    /// The name of an input that has faulted, if one can.
    #[serde(default)]
    pub faulted_input: Option<usize>,
    /// The `COLLAPSE` group that the row won.
    pub group: Vec<usize>,
    /// The seconds that a `BALANCED` action adds to its device's load.
    pub cost: Option<usize>,
    pub terms: Terms,
}

impl CallShape {
    /// Nothing, for the row of NULLs that a `LEFT JOIN` gives.
    fn target(&self, row: &[Value]) -> Option<Target> {
        let service = row[self.service].as_text()?.clone();
        Some(Target {
            service,
            function: self.method.function.name.clone(),
            inputs: pick(row, &self.inputs),
        })
    }

    /// The call for a row that enters: one already made if that will do, else a new one.
    fn call_for(&self, row: &[Value], target: Target, cx: &mut Context<'_>) -> CallId {
        if cx.moment.is_revising
            && let Some(call) =
                cx.ledger.spare.get_mut(&(self.site, target.clone())).and_then(Vec::pop)
        {
            return call;
        }
        let faulted = self.faulted_input.and_then(|input| row[input].as_text());
        if let Some(&call) = cx.ledger.shared.get(&target).filter(|_| faulted.is_none()) {
            cx.dispatcher.share(call);
            return call;
        }
        if cx.ledger.closed.contains(&(self.site, pick(row, &self.group))) {
            let call = cx.dispatcher.unused_id();
            cx.ledger.record(call, Ending::InDoubt);
            return call;
        }
        let cost = self.cost.and_then(|cost| device_time(&row[cost])).unwrap_or(Duration::ZERO);
        let request = Request {
            owner: cx.owner.clone(),
            method: self.method.clone(),
            target,
            terms: self.terms,
            cost,
        };
        if let Some(input) = faulted {
            return cx.dispatcher.refuse(request, format!("not sent, since `{input}` faulted"));
        }
        if self.method.function.is_action {
            return start_action(request, cx);
        }
        let target = request.target.clone();
        let call = cx.dispatcher.submit(request);
        cx.ledger.shared.insert(target, call);
        call
    }
}

/// Starts an action, unless the query that this one replaced had already done so for the same row.
fn start_action(request: Request, cx: &mut Context<'_>) -> CallId {
    match cx.inheritance.take(&request.target, cx.now()) {
        None => cx.dispatcher.submit(request),
        Some((_, Some(ending))) if !ending.is_ok() && request.terms.keep.is_some() => {
            cx.dispatcher.submit(request)
        }
        Some((call, ending)) => {
            let ending = ending.map(|ending| ending.fitted_to(&request.method.function));
            cx.dispatcher.adopt(call, request, ending.is_some());
            if let Some(ending) = ending {
                cx.ledger.record(call, ending);
            }
            call
        }
    }
}

impl Invoke {
    pub fn new(call: Arc<CallShape>) -> Self {
        Self { call, standing: Map::default() }
    }

    /// The actions of the rows that stand.
    pub fn standing_actions(&self) -> impl Iterator<Item = (Target, CallId)> {
        let actions = self.standing.iter().filter(|_| self.call.method.function.is_action);
        actions.flat_map(|(row, calls)| {
            calls.iter().filter_map(|call| Some((self.call.target(row)?, *call)))
        })
    }

    fn enter(&mut self, row: &Row, target: Target, cx: &mut Context<'_>) -> CallId {
        let call = self.call.call_for(row, target, cx);
        self.standing.entry(row.clone()).or_default().push(call);
        call
    }

    fn leave(&mut self, row: &Row, target: Target, cx: &mut Context<'_>) -> Option<CallId> {
        let calls = self.standing.get_mut(row)?;
        // Of equal rows, the one that failover takes back is the one whose call failed.
        let has_failed =
            |call: &CallId| cx.ledger.ending(*call).is_some_and(|ending| ending.rows().is_empty());
        let call = calls.remove(calls.iter().position(has_failed).unwrap_or(calls.len() - 1));
        if calls.is_empty() {
            self.standing.swap_remove(row);
        }
        cx.dispatcher.stop_keeping(call);
        cx.ledger.spare.entry((self.call.site, target)).or_default().push(call);
        Some(call)
    }
}

impl Operator for Invoke {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        for (row, weight) in canonical(changes) {
            let Some(target) = self.call.target(&row) else {
                output.push((extend(&row, &[Value::Null]), weight));
                continue;
            };
            for _ in 0..weight.abs() {
                let call = match weight > 0 {
                    true => Some(self.enter(&row, target.clone(), cx)),
                    false => self.leave(&row, target.clone(), cx),
                };
                output.extend(call.map(|call| (extend(&row, &[call.into()]), weight.signum())));
            }
        }
        output
    }
}
