//! Keeps calls lazy across a whole query.
//!
//! A subquery in `FROM`, or an entry of `WITH`, leaves its last calls to the `SELECT` that reads it,
//! if that may reject rows. Where an action cannot wait for a clause that does not need its answer,
//! the query is refused.

use std::collections::BTreeMap;

use transom_sdk::Text;

use super::Builder;
use super::calls::PotentialCall;
use super::providers::Provider;
use crate::expr::ColumnId;
use crate::plan::draft::Bound;
use crate::plan::{CallSite, Columns, Expr, Node, Op, Output, RelationKind};
use crate::sql::{Diagnostic, Span};

/// A query or a part of one.
#[derive(Clone)]
pub struct Planned {
    /// It lacks the outputs that need a deferred call.
    pub node: Node,
    pub outputs: Vec<Output>,
    pub deferred: Deferred,
    /// The actions that `node` takes.
    pub actions: Actions,
}

/// The calls that a `SELECT` leaves to its reader.
#[derive(Clone, Default)]
pub struct Deferred {
    calls: Vec<PotentialCall>,
    /// The other columns that wait for them.
    providers: Vec<(ColumnId, Provider)>,
    /// The conditions that do.
    conditions: Vec<Expr>,
}

pub type Actions = BTreeMap<CallSite, Action>;

/// An action that is in the plan.
#[derive(Clone)]
pub struct Action {
    function: Text,
    /// The columns that come of its answer.
    answers: Columns,
    /// Whether the answer has decided which rows there are, so that `LIMIT` and the like need it.
    is_judged: bool,
}

/// An input of `FROM` that makes calls, or has left some to be made.
pub struct Derived {
    /// What its outputs are in this `SELECT`.
    columns: Vec<ColumnId>,
    /// The columns by which its rows are recognised.
    marks: Columns,
    deferred: Deferred,
    /// Where the deferred calls are among those of this `SELECT`, until they are made.
    calls: Vec<usize>,
    actions: Actions,
    /// A stream's number in order of arrival. It is added after the calls, since failover takes rows back.
    pub arrival: Option<ColumnId>,
    span: Span,
}

impl Planned {
    pub fn new(node: Node, outputs: Vec<Output>) -> Self {
        Self { node, outputs, deferred: Deferred::default(), actions: Actions::new() }
    }

    pub fn is_complete(&self) -> bool {
        self.deferred.calls.is_empty()
    }

    /// Its actions, if its outputs are called `columns`.
    pub fn actions_as(&self, columns: &[ColumnId]) -> Actions {
        let mut actions = self.actions.clone();
        for Action { answers, .. } in actions.values_mut() {
            let pairs = self.outputs.iter().zip(columns);
            *answers =
                pairs.filter(|(it, _)| answers.contains(&it.column)).map(|(_, it)| *it).collect();
        }
        actions
    }

    /// Refuses an action in a subquery of an expression, which would not wait for the outer rows.
    pub fn refuse_actions(&self, span: Span) -> Bound<()> {
        let Some(Action { function, .. }) = self.actions.values().next() else { return Ok(()) };
        let message =
            format!("this subquery would call `{function}` whatever rows the query around it has");
        Err(Diagnostic::error(span, message).with_help(
            "join the virtual table in that query, or make the subquery a query of its own",
        ))
    }

    /// Its rows as an input whose outputs are `columns`, and what they mean for calls, if anything.
    pub fn into_input(self, columns: Vec<ColumnId>, span: Span) -> (Node, Option<Derived>) {
        let (actions, available) = (self.actions_as(&columns), self.node.column_set());
        let Self { node, outputs, mut deferred, .. } = self;
        let (mut ready, mut waiting) = (Vec::new(), Vec::new());
        for (column, output) in columns.iter().zip(outputs) {
            let list = if available.contains(&output.column) { &mut ready } else { &mut waiting };
            list.push((*column, Expr::Column(output.column)));
        }
        deferred
            .providers
            .extend(waiting.into_iter().map(|(it, value)| (it, Provider::Computed(value))));
        let is_complete = deferred.calls.is_empty();
        let node = if is_complete { Op::Project(ready).over(node) } else { node.extend(ready) };
        let derived = (!is_complete || !actions.is_empty()).then(|| {
            let (marks, calls) = (node.column_set(), Vec::new());
            Derived { columns, marks, deferred, calls, actions, arrival: None, span }
        });
        (node, derived)
    }
}

impl Derived {
    pub fn is_in(&self, node: &Node) -> bool {
        node.columns().iter().any(|column| self.marks.contains(column))
    }

    pub fn is_waiting(&self) -> bool {
        !self.deferred.calls.is_empty()
    }
}

impl Action {
    fn refusal(&self, span: Span) -> Diagnostic {
        let message =
            format!("`{}` would be called even for rows that are rejected here", self.function);
        Diagnostic::error(span, message).with_help(
            "reject them before the call, or to act on every row, make the call in a query of its own",
        )
    }
}

impl Builder<'_> {
    /// Makes the calls that the inputs have deferred this `SELECT`'s to place.
    pub fn take_over(&mut self) {
        for derived in &mut self.derived {
            for (column, provider) in std::mem::take(&mut derived.deferred.providers) {
                self.providers.insert(column, provider);
            }
            for call in derived.deferred.calls.iter().cloned() {
                let index = self.calls.add(call, &mut self.providers);
                self.calls.wanted.push(index);
                derived.calls.push(index);
            }
        }
    }

    /// Treats the deferred calls of the only input as its own, to be made after all its clauses.
    pub fn adopt(&mut self) -> bool {
        let [derived] = &mut self.derived[..] else { return false };
        let is_waiting = derived.is_waiting();
        derived.deferred.calls.clear();
        self.postponed.append(&mut derived.deferred.conditions);
        is_waiting
    }

    /// Makes the deferred calls of an input for the rows in `node`.
    pub fn complete(&mut self, index: usize, node: &mut Node) -> Bound<()> {
        let derived = &mut self.derived[index];
        let Deferred { mut conditions, .. } = std::mem::take(&mut derived.deferred);
        let (columns, calls, arrival) =
            (derived.columns.clone(), derived.calls.clone(), derived.arrival);
        let (gate, judging) = (self.calls.gate.take(), conditions.clone());
        self.filter_lazily(node, &mut conditions)?;
        let outputs = calls.iter().map(|call| self.calls.possible[*call].pattern.outputs[0]);
        self.provide(node, &outputs.chain(columns.iter().copied()).collect::<Vec<_>>())?;
        self.calls.gate = gate;
        if let Some(arrival) = arrival {
            if node.relation_kind() != RelationKind::Table {
                node.push(Op::sort_by(columns));
            }
            *node = node.take().extend(vec![(arrival, Expr::Arrival)]);
        }
        let mut actions = self.actions_among(&calls);
        actions.values_mut().for_each(|action| self.judge(action, &judging));
        self.derived[index].actions.extend(actions);
        Ok(())
    }

    fn actions_among(&self, calls: &[usize]) -> Actions {
        let made = calls
            .iter()
            .filter(|it| self.calls.is_action(**it))
            .map(|it| &self.calls.possible[*it]);
        let action = |PotentialCall { site, service, pattern, can_strike, .. }: &PotentialCall| {
            // After failover, even which service served depends on the answers.
            let answers =
                pattern.outputs.iter().copied().chain(can_strike.then_some(*service)).collect();
            (
                *site,
                Action {
                    function: pattern.method.function.name.clone(),
                    answers,
                    is_judged: false,
                },
            )
        };
        made.filter(|call| call.is_made).map(action).collect()
    }

    fn needs_answer(&self, action: &Action, columns: impl IntoIterator<Item = ColumnId>) -> bool {
        !self.providers.needs(columns, &Columns::new()).columns.is_disjoint(&action.answers)
    }

    fn judge(&self, action: &mut Action, conditions: &[Expr]) {
        action.is_judged |= self.needs_answer(action, conditions.iter().flat_map(Expr::columns));
    }

    /// Refuses any of `conditions` that could have spared an input its action.
    pub fn refuse_late_conditions(&self, index: usize, conditions: &[Expr]) -> Bound<()> {
        let derived = &self.derived[index];
        let called = (0..self.calls.tables.len()).filter(|table| self.calls.is_called(*table));
        let attributes: Columns =
            called.flat_map(|it| self.calls.tables[it].scan.columns()).collect();
        for condition in conditions {
            let needs = self.providers.needs(condition.columns(), &Columns::new());
            // An event that no service fits is reported as unserved, and not rejected.
            let picks_services = !needs.missing.is_disjoint(&attributes)
                && needs.calls.iter().all(|call| derived.calls.contains(call));
            let mut actions = derived.actions.values();
            if let Some(action) =
                actions.find(|it| needs.columns.is_disjoint(&it.answers) && !picks_services)
            {
                let named =
                    condition.columns().into_iter().find_map(|it| self.draft.mentions.get(&it));
                return Err(action.refusal(named.copied().unwrap_or(derived.span)));
            }
        }
        Ok(())
    }

    /// Refuses a clause that picks rows by `key`, if it could have spared an input its action.
    pub fn refuse_late_clause(&self, key: &[ColumnId], span: Span) -> Bound<()> {
        let mut actions = self.derived.iter().flat_map(|derived| derived.actions.values());
        let is_spared = |action: &&Action| {
            let read = self.conditions.iter().flat_map(Expr::columns).chain(key.iter().copied());
            !action.is_judged && !self.needs_answer(action, read)
        };
        actions.find(is_spared).map_or(Ok(()), |action| Err(action.refusal(span)))
    }

    /// Notes that the actions so far have decided these aggregates, and which groups there are.
    pub fn note_groups(&mut self, aggregates: &[ColumnId]) {
        let mut own = self.actions_among(&self.calls.wanted);
        own.retain(|site, _| self.derived.iter().all(|it| !it.actions.contains_key(site)));
        self.grouped_actions = own;
        let inherited = self.derived.iter_mut().flat_map(|derived| derived.actions.values_mut());
        for action in inherited.chain(self.grouped_actions.values_mut()) {
            action.answers.extend(aggregates);
            action.is_judged = true;
        }
    }

    /// Ends the `SELECT`, whose select list is `columns`, as `outputs`.
    pub fn hand_over(
        mut self,
        mut node: Node,
        columns: Vec<ColumnId>,
        outputs: Vec<Output>,
    ) -> Bound<Planned> {
        let mut actions = self.actions_among(&self.calls.wanted);
        actions.append(&mut self.grouped_actions);
        self.derived.iter_mut().for_each(|derived| actions.append(&mut derived.actions));
        for action in actions.values_mut() {
            self.judge(action, &self.conditions);
            let answered =
                outputs.iter().zip(&columns).filter(|(_, it)| self.needs_answer(action, [**it]));
            action.answers = answered.map(|(output, _)| output.column).collect();
        }
        self.providers.filter_without_calls(self.draft, &mut node, &mut self.postponed)?;
        let values =
            outputs.iter().zip(&columns).map(|(it, value)| (it.column, Expr::Column(*value)));
        if self.calls.pending().next().is_none() {
            self.provide(&mut node, &columns)?;
            let node = Op::Project(values.collect()).over(node);
            return Ok(Planned { actions, ..Planned::new(node, outputs) });
        }
        self.draft.has_deferred_calls = true;
        let available = Columns::from_iter(self.narrow(&mut node, &columns)?);
        let (ready, waiting): (Vec<_>, Vec<_>) = values
            .partition(|(_, value)| available.is_superset(&value.columns().into_iter().collect()));
        let wanted = columns.iter().copied().chain(self.still_needed());
        let needed = self.providers.needs(wanted, &available).columns;
        let providers = needed
            .difference(&available)
            .filter_map(|column| Some((*column, self.providers.get(column)?.clone())))
            .filter(|(_, provider)| !matches!(provider, Provider::Call(..)))
            .chain(waiting.into_iter().map(|(column, value)| (column, Provider::Computed(value))));
        let deferred = Deferred {
            calls: self.calls.defer(),
            providers: providers.collect(),
            conditions: self.postponed,
        };
        Ok(Planned { node: node.extend(ready), outputs, deferred, actions })
    }
}
