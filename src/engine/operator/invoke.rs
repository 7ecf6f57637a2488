use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Text, Value};

use super::{CandidateServices, Context, Inputs, Operator, Save};
use crate::engine::batch::{Bag, Batch, Map, Row, canonical, extend, key_of, pick};
use crate::engine::dispatch::device_time;
use crate::engine::saved::{CallId, CallResult, CallShape, Item, Request, Target};
use crate::expr::Env;

/// The invocation operator: starts a call for each row that enters, and waits for none.
///
/// Each row goes on followed by its call's number, and leaves with the same number.
#[derive(Debug, Clone)]
pub struct Invoke {
    call: Arc<CallShape>,
    /// The calls of the rows that stand, one for each copy.
    standing: Map<Row, Vec<CallId>>,
    /// If it is a kept action, the inputs of those calls, by service.
    kept: Map<Text, Bag>,
}

impl CallShape {
    /// Nothing, for the row of NULLs that a `LEFT JOIN` gives.
    pub(super) fn target(&self, row: &[Value]) -> Option<Target> {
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
                cx.calls.spare.get_mut(&(self.site, target.clone())).and_then(Vec::pop)
        {
            return call;
        }
        let faulted = self.faulted_input.and_then(|input| row[input].as_text());
        let carried = cx.carried.get_mut(row).and_then(Vec::pop);
        let is_shared = |_: &&CallId| faulted.is_none() && carried.is_none();
        if let Some(&call) = cx.calls.shared.get(&target).filter(is_shared) {
            cx.dispatcher.share(call);
            return call;
        }
        if cx.calls.closed.contains(&(self.site, pick(row, &self.group))) {
            let call = cx.dispatcher.unused_id();
            cx.calls.record(call, CallResult::InDoubt);
            return call;
        }
        let cost = self.cost.and_then(|cost| device_time(&row[cost])).unwrap_or(Duration::ZERO);
        let CandidateServices { group, by_group } = &cx.calls.candidates;
        let request = Request {
            owner: cx.owner.clone(),
            method: self.method.clone(),
            target,
            terms: self.terms,
            cost,
            candidates: by_group.get(&*key_of(row, group)).cloned().unwrap_or_default(),
        };
        if let Some(call) = carried.and_then(|carried| resume(carried, &request, cx)) {
            return call;
        }
        if let Some(input) = faulted {
            return cx.dispatcher.refuse(request, format!("not sent, since `{input}` faulted"));
        }
        let is_null =
            |input: &&usize| request.target.inputs.get(**input).is_some_and(Value::is_null);
        let unknown = cx.calls.unknown_inputs.iter().find(is_null);
        if let Some(input) = unknown.and_then(|it| self.method.function.inputs.get(*it)) {
            let why =
                format!("not sent, since `{}` needs a value from before the edit", input.name);
            return cx.dispatcher.refuse(request, why);
        }
        if self.method.function.is_action {
            return cx.dispatcher.submit(request);
        }
        let target = request.target.clone();
        let call = cx.dispatcher.submit(request);
        cx.calls.shared.insert(target, call);
        call
    }
}

/// The call that was made for the same row before the query was edited, unless it must be made again.
fn resume(carried: Item, request: &Request, cx: &mut Context<'_>) -> Option<CallId> {
    let call = CallId(carried.number(0)?);
    let ending = carried.ending.map(|ending| ending.fitted_to(&request.method.function));
    cx.dispatcher.adopt(call, request.clone(), ending.as_ref()).then_some(())?;
    ending.into_iter().for_each(|ending| cx.calls.record(call, ending));
    Some(call)
}

impl Invoke {
    pub fn new(call: Arc<CallShape>) -> Self {
        Self { call, standing: Map::default(), kept: Map::default() }
    }

    /// Its function, and the services for which rows stand, if it is a kept action.
    pub fn kept(&self) -> (&Text, &Map<Text, Bag>) {
        (&self.call.method.function.name, &self.kept)
    }

    fn count_kept(&mut self, row: &[Value], copies: i64) {
        let is_kept = self.call.terms.keep.is_some() && self.call.method.function.is_action;
        let Some(service) = row[self.call.service].as_text().filter(|_| is_kept) else { return };
        let inputs = self.kept.entry(service.clone()).or_default();
        inputs.add(pick(row, &self.call.inputs), copies);
        if inputs.is_empty() {
            self.kept.swap_remove(service);
        }
    }

    fn enter(&mut self, row: &Row, target: Target, cx: &mut Context<'_>) -> CallId {
        let call = self.call.call_for(row, target, cx);
        self.standing.entry(row.clone()).or_default().push(call);
        self.count_kept(row, 1);
        call
    }

    fn leave(&mut self, row: &Row, target: Target, cx: &mut Context<'_>) -> Option<CallId> {
        let calls = self.standing.get_mut(row)?;
        // Of equal rows, the one that failover takes back is the one whose call failed.
        let has_failed =
            |call: &CallId| cx.calls.ending(*call).is_some_and(|ending| ending.rows().is_empty());
        let call = calls.remove(calls.iter().position(has_failed).unwrap_or(calls.len() - 1));
        if calls.is_empty() {
            self.standing.swap_remove(row);
        }
        cx.dispatcher.stop_keeping(call);
        if self.kept.contains_key(&target.service) {
            self.count_kept(row, -1);
            cx.dispatcher.touch(&target.service);
        }
        cx.calls.spare.entry((self.call.site, target)).or_default().push(call);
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

    /// Each copy of a row, with its call.
    fn save(&self, save: Save<'_>) {
        for (row, calls) in &self.standing {
            calls.iter().for_each(|call| save(Item::row(row, 1).noting([call.0.into()])));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for item in items {
            self.count_kept(&item.row, 1);
            self.standing.entry(item.row.clone()).or_default().extend(item.number(0).map(CallId));
        }
    }
}
