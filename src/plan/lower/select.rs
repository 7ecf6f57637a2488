//! The clauses of one `SELECT`, in the order in which they apply. Calls that none of them needs come last.

use std::collections::BTreeSet;
use std::time::Duration;

use transom_sdk::{Interval, Text};

use super::derived::Planned;
use super::joins::{HOW_LONG, Input, Next};
use super::lengths::{Period, Throttling};
use super::providers::Provider;
use super::{Builder, ImpliedWindow};
use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, SortKey, Typed};
use crate::plan::draft::Bound;
use crate::plan::predicate::{copies, pairwise_same};
use crate::plan::{Columns, Expr, GapFill, JoinKind, Length, Node, Op, Output, RelationKind, Top};
use crate::sql::ast::StreamKind;
use crate::sql::{Diagnostic, Span};

/// A `SELECT` whose names have all been resolved.
pub struct Select {
    pub inputs: Vec<Input>,
    /// `WHERE`.
    pub conditions: Vec<Expr>,
    pub grouping: Option<Grouping>,
    pub clauses: Clauses,
}

pub struct Grouping {
    pub key: Vec<ColumnId>,
    pub aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
    pub gap_fill: Option<GapFill<ColumnId>>,
    pub collapse: Option<Collapse>,
}

pub struct Collapse {
    pub top: u64,
    /// The columns under the name after `INTO`.
    pub columns: Vec<ColumnId>,
    pub order: Vec<SortKey<ColumnId>>,
    /// What breaks ties, as far as the rows have it by then.
    pub ties: Vec<ColumnId>,
    pub is_balanced: bool,
    pub within: Option<Duration>,
    pub span: Span,
}

/// The select list, and the clauses after grouping.
pub struct Clauses {
    pub items: Vec<Item>,
    pub having: Vec<Expr>,
    pub is_distinct: bool,
    pub distinct_on: Vec<Expr>,
    pub held: Option<(Period, Vec<Expr>)>,
    pub order: Vec<SortKey<ColumnId>>,
    pub offset: u64,
    pub limit: Option<u64>,
    pub stream: Option<(StreamKind, Span)>,
    pub throttle: Option<(Period, Vec<Expr>)>,
}

/// An entry of the select list.
pub struct Item {
    pub name: Text,
    pub value: Typed,
}

impl Grouping {
    /// The columns that it reads of each row.
    pub(super) fn reads(&self) -> Vec<ColumnId> {
        let aggregated = self.aggregates.iter().flat_map(|(_, aggregate)| aggregate.exprs());
        aggregated.flat_map(Expr::columns).chain(self.key.iter().copied()).collect()
    }

    /// Whether the rows of a group all agree in each part of `key`.
    fn is_by(&self, key: &[Expr]) -> bool {
        let is_key = |part: &Expr| matches!(part, Expr::Column(it) if self.key.contains(it));
        (!self.key.is_empty() || self.collapse.is_some()) && key.iter().all(is_key)
    }
}

impl Clauses {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let periods = self.held.iter_mut().chain(&mut self.throttle);
        let keys = periods.flat_map(|(period, key)| key.iter_mut().chain([&mut period.length]));
        let items = self.items.iter_mut().map(|item| &mut item.value.expr);
        items
            .chain(&mut self.having)
            .chain(self.order.iter_mut().map(|key| &mut key.expr))
            .chain(&mut self.distinct_on)
            .chain(keys)
    }

    /// Whether every row goes to the result, whatever the others are.
    fn are_only_outputs(&self) -> bool {
        self.held.is_none() && !self.choose_rows() && self.throttle.is_none()
    }

    /// Whether a row's place among the others decides whether it is in the result.
    fn choose_rows(&self) -> bool {
        self.limit.is_some() || self.offset > 0 || !self.distinct_on.is_empty()
    }

    /// Whether they take a stream as the table of its rows.
    fn need_a_table(&self) -> bool {
        self.is_distinct || self.choose_rows()
    }

    fn shows_insertions(&self) -> bool {
        matches!(self.stream, None | Some((StreamKind::Istream, _)))
    }
}

fn ascending(
    columns: impl IntoIterator<Item = ColumnId>,
) -> impl Iterator<Item = SortKey<ColumnId>> {
    columns.into_iter().map(|column| SortKey::ascending(Expr::Column(column)))
}

impl Builder<'_> {
    /// `may_defer`: the reader can take over calls, and may reject rows.
    pub fn select(mut self, mut select: Select, may_defer: bool) -> Bound<Planned> {
        self.follow_clock(&mut select);
        let Select { mut inputs, mut conditions, mut grouping, mut clauses } = select;
        // Whether one row of a stream may become several.
        let is_joined = inputs.len() > 1 || matches!(inputs[..], [Input::Join(_)]);
        let is_grouped = grouping.is_some();
        let keeps_rows = is_grouped || clauses.need_a_table();
        let has_analytics = self.providers.iter().any(|(_, it)| matches!(it, Provider::Over(..)));
        self.take_over();
        let is_aggregated =
            grouping.as_ref().is_some_and(|it| it.collapse.is_none() || !it.aggregates.is_empty());
        let has_adopted = !is_joined && !has_analytics && !is_aggregated && self.adopt();
        // KEEP needs its rows to stand, and the other keywords show rows whose calls have been made.
        self.defers = may_defer
            && !self.calls.wanted.is_empty()
            && clauses.shows_insertions()
            && !clauses.is_distinct
            && !(self.draft.is_kept() && clauses.stream.is_some());
        let has_calls = !self.calls.wanted.is_empty() || !self.derived.is_empty();
        if let Some(grouping) = grouping.as_ref().filter(|it| has_calls && !it.key.is_empty()) {
            let is_of_key = |it: &mut Expr| it.columns().iter().all(|it| grouping.key.contains(it));
            conditions.extend(clauses.having.extract_if(.., is_of_key));
        }
        self.prepare_calls(grouping.as_ref(), &clauses, has_analytics);
        let is_per_event =
            self.calls.has_own() || has_adopted && !keeps_rows && clauses.shows_insertions();
        self.imply_window(is_per_event, grouping.as_ref().filter(|_| is_joined), &mut clauses)?;
        let is_kept = match self.streams.implied {
            ImpliedWindow::None => keeps_rows && !self.streams.missing.is_empty(),
            implied => implied == ImpliedWindow::Unbounded,
        };
        if is_kept || !self.streams.lasting.is_empty() {
            self.follow_periods(&mut inputs, &mut conditions, grouping.as_mut())?;
        }
        let next = match &grouping {
            _ if has_analytics => Next::Other,
            Some(grouping) if !has_calls => Next::Table(grouping.reads()),
            None if keeps_rows && !has_calls => {
                Next::Table(clauses.exprs_mut().flat_map(|it| it.columns()).collect())
            }
            None if clauses.are_only_outputs() => Next::Outputs,
            _ => Next::Other,
        };
        let mut node = self.join_all(inputs, conditions, next)?;
        if self.streams.implies_istream && (is_per_event || !keeps_rows) {
            clauses.stream.get_or_insert((StreamKind::Istream, self.providers.span));
        }
        if has_analytics {
            self.recall_all(&mut node, is_joined, is_grouped)?;
        }
        if let Some(grouping) = grouping {
            self.group(&mut node, grouping)?;
            if self.providers.instants.is_empty() && node.relation_kind() == RelationKind::Table {
                self.follow_clock_in_groups(&mut clauses);
            }
        }
        self.apply_clauses(node, clauses, is_joined, is_grouped)
    }

    /// Decides what a stream with no window means here. `joined_groups` groups the rows of a join.
    fn imply_window(
        &mut self,
        has_calls: bool,
        joined_groups: Option<&Grouping>,
        clauses: &mut Clauses,
    ) -> Bound<()> {
        let sums_each_tick = joined_groups.zip(self.streams.ticks).is_some_and(|(grouping, at)| {
            let key = self.providers.needs(grouping.key.iter().copied(), &Columns::new());
            !key.columns.contains(&at) && clauses.shows_insertions() && clauses.held.is_none()
        });
        self.streams.implied = match self.streams.missing[..] {
            [] => ImpliedWindow::None,
            [_, second, ..] if has_calls => {
                let message =
                    "a SELECT that calls services can have only one stream with no window";
                return Err(Diagnostic::error(second, message).with_help(HOW_LONG));
            }
            [_] if has_calls => {
                self.streams.implies_istream = true;
                ImpliedWindow::Now
            }
            // Nobody means to add each tick's rows to those of all earlier ticks.
            [ticks] if sums_each_tick => {
                (clauses.stream, self.draft.triggers) =
                    (Some((StreamKind::Rstream, ticks)), Some(BTreeSet::new()));
                ImpliedWindow::Now
            }
            [_] if !matches!(clauses.stream, Some((StreamKind::Rstream, _))) => ImpliedWindow::None,
            _ => ImpliedWindow::Unbounded,
        };
        Ok(())
    }

    /// Tells the calls what the later clauses mean for them.
    fn prepare_calls(
        &mut self,
        grouping: Option<&Grouping>,
        clauses: &Clauses,
        has_analytics: bool,
    ) {
        let nothing = Columns::new();
        self.calls.group_key = grouping.map(|it| it.key.clone()).unwrap_or_default();
        self.calls.choice.has_limit = clauses.limit.is_some() || !clauses.distinct_on.is_empty();
        self.calls.choice.has_quota = self.calls.choice.has_limit || clauses.throttle.is_some();
        self.calls.counts_candidates =
            grouping.is_some_and(|it| it.collapse.is_some() && !it.aggregates.is_empty());
        if let Some(collapse) = grouping.and_then(|grouping| grouping.collapse.as_ref()) {
            let ranking = self
                .providers
                .needs(collapse.order.iter().flat_map(|key| key.expr.columns()), &nothing)
                .calls;
            self.calls.rank_by(&ranking);
            (self.calls.choice.has_collapse, self.calls.choice.within) = (true, collapse.within);
        }
        // A throttled row can be dropped early only if it has no bearing on the rows of other keys.
        let Some((Period { length: Expr::Literal(_), .. }, key)) = &clauses.throttle else {
            return;
        };
        let reads = self.providers.needs(key.iter().flat_map(Expr::columns), &nothing);

        let reads_padding =
            self.calls.tables.iter().any(|table| {
                table.is_optional && !reads.columns.is_disjoint(&table.scan.column_set())
            });
        if grouping.is_none_or(|grouping| grouping.is_by(key))
            && !has_analytics
            && !reads_padding
            && !clauses.choose_rows()
            && clauses.shows_insertions()
        {
            self.calls.gate = Some(
                key.iter().map(|part| self.providers.computed(self.draft, part.clone())).collect(),
            );
        }
    }

    /// Works out every `OVER`, for the rows that `WHERE` let through and in their order.
    fn recall_all(&mut self, node: &mut Node, is_joined: bool, is_grouped: bool) -> Bound<()> {
        let analytics: Vec<_> = self
            .providers
            .iter()
            .filter_map(|(column, provider)| {
                if let Provider::Over(_, span) = provider { Some((column, *span)) } else { None }
            })
            .collect();
        if let Some((_, span)) = analytics.first().filter(|_| is_grouped) {
            return Err(Diagnostic::error(*span, "OVER cannot be used in a SELECT that groups")
                .with_help("compute it in a subquery, and group that subquery's rows"));
        }
        // What OVER has seen cannot be taken back, as it would be if a later call left its row unserved.
        if self.calls.tables.iter().any(|table| table.is_optional) {
            self.provide(node, &self.calls.pending_outputs())?;
        }
        let reads: Vec<_> = analytics
            .iter()
            .filter_map(|(column, _)| self.providers.get(column))
            .flat_map(|over| self.providers.requirements(over))
            .filter(|column| !self.providers.is_outer(*column))
            .collect();
        self.provide(node, &reads)?;
        if is_joined && node.relation_kind() != RelationKind::Table {
            let available = node.column_set();
            let named =
                self.draft.mentions.keys().copied().filter(|column| available.contains(column));
            node.push(Op::sort_by(self.streams.order.iter().copied().chain(named)));
        }
        self.provide(node, &analytics.iter().map(|(column, _)| *column).collect::<Vec<_>>())
    }

    fn group(&mut self, node: &mut Node, grouping: Grouping) -> Bound<()> {
        if grouping.aggregates.iter().any(|(_, aggregate)| aggregate.is_integral()) {
            return self.group_with_integrals(node, grouping);
        }
        self.provide(node, &grouping.reads())?;
        let Grouping { key, mut aggregates, gap_fill, collapse } = grouping;
        if collapse.is_none() || !aggregates.is_empty() {
            self.note_groups(&aggregates.iter().map(|(column, _)| *column).collect::<Vec<_>>());
        }
        let only_grows = self.only_grows(node);
        if only_grows {
            aggregates.iter_mut().for_each(|(_, aggregate)| aggregate.never_retract());
        }

        *node = node.take().into_table(self.stream_span());
        // The winner of a COLLAPSE keeps its own row, and so its instant.
        if let Some(collapse) = collapse {
            return self.collapse(node, collapse, key, aggregates, only_grows);
        }
        node.push(Op::Aggregate { is_total: key.is_empty(), key, aggregates });
        gap_fill.into_iter().for_each(|gaps| node.push(Op::GapFill(gaps)));
        self.providers.instants.clear();
        Ok(())
    }

    /// Takes each group's first rows. They go on whole, since later calls are made for them.
    fn collapse(
        &mut self,
        node: &mut Node,
        mut collapse: Collapse,
        key: Vec<ColumnId>,
        aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
        only_grows: bool,
    ) -> Bound<()> {
        let balances = collapse.is_balanced.then(|| self.balance(&mut collapse)).transpose()?;
        let ranking: Vec<_> = collapse.order.iter().flat_map(|key| key.expr.columns()).collect();
        // One that chooses among its own services is not there to reject the rows of its inputs.
        if !self.calls.has_own() {
            self.refuse_late_clause(&[key.as_slice(), &ranking].concat(), collapse.span)?;
        }
        self.provide(node, &ranking)?;
        self.allow_strikes(node, None)?;
        let beside = (!aggregates.is_empty()).then(|| {
            self.draft.share(node);
            let renamed = self.draft.columns_like(&key);
            let rows = node.clone().extend(copies(&renamed, &key));
            (
                Op::Aggregate { key: renamed.clone(), aggregates, is_total: false }.over(rows),
                renamed,
            )
        });
        let written_keys = collapse.order.len();
        let available = node.column_set();
        collapse
            .order
            .extend(ascending(collapse.ties.into_iter().filter(|it| available.contains(it))));
        node.push(Op::Top(Top {
            key: key.clone(),
            order: collapse.order,
            written_keys,
            offset: 0,
            limit: Some(collapse.top),
            is_collapse: true,
            balances,
            only_grows,
        }));
        if let Some((aggregated, renamed)) = beside {
            *node = node.take().join(JoinKind::Inner, aggregated, pairwise_same(&key, &renamed));
        }
        self.calls.choice.group = Some(key);
        Ok(())
    }

    /// Has the action that follows count the first key as its cost, and says whose load that is.
    fn balance(&mut self, collapse: &mut Collapse) -> Bound<ColumnId> {
        let action = self
            .calls
            .pending()
            .find(|call| self.calls.is_action(*call))
            .or_else(|| self.calls.wanted.last().copied());
        let action = action.ok_or_else(|| {
            Diagnostic::error(
                collapse.span,
                "BALANCED spreads actions over devices, and this SELECT calls none",
            )
        })?;
        let cost = self.providers.computed(self.draft, collapse.order[0].expr.clone());
        collapse.order[0].expr = Expr::Column(cost);
        self.calls.possible[action].cost = self.calls.is_action(action).then_some(cost);
        Ok(self.calls.service(action))
    }

    fn apply_clauses(
        mut self,
        mut node: Node,
        mut clauses: Clauses,
        is_joined: bool,
        is_grouped: bool,
    ) -> Bound<Planned> {
        self.conditions.extend_from_slice(&clauses.having);
        self.filter_lazily(&mut node, &mut clauses.having)?;
        let outputs = self.all_computed(clauses.items.iter().map(|item| item.value.expr.clone()));
        let is_cut = clauses.limit.is_some() || clauses.offset > 0;
        let chooses = clauses.choose_rows();
        let distinct_key = self.all_computed(clauses.distinct_on);
        let mut order = if chooses || self.draft.is_once() { clauses.order } else { Vec::new() };
        let order_key = self.all_computed(order.iter().map(|key| key.expr.clone()));
        order.iter_mut().zip(&order_key).for_each(|(key, column)| key.expr = Expr::Column(*column));
        let held =
            clauses.held.map(|(it, key)| (self.length(&it), self.all_computed(key), it.span));
        let throttle = clauses.throttle.map(|(period, key)| (period, self.all_computed(key)));
        let throttle = throttle.map(|it| self.throttling(&mut node, it, &outputs, clauses.stream));
        let throttle = throttle.transpose()?;
        let throttle_key = throttle.iter().flat_map(|it| it.carried.clone()).collect::<Vec<_>>();
        let carried = [outputs.as_slice(), &order_key, &throttle_key].concat();
        let held_reads =
            held.iter().flat_map(|(it, key, _)| key.iter().copied().chain(it.column()));
        let held_reads: Vec<_> = held_reads.collect();

        let choosing = [distinct_key.as_slice(), &order_key].concat();
        let periods = held.iter().map(|(.., span)| (&held_reads, *span));
        let periods = periods.chain(throttle.iter().map(|it| (&throttle_key, it.span)));
        for (key, span) in periods.chain(chooses.then_some((&choosing, self.providers.span))) {
            self.refuse_late_clause(key, span)?;
        }
        if let Some((length, key, span)) = &held {
            let is_distinct = clauses.is_distinct || !distinct_key.is_empty();
            let is_by_row = key.is_empty() && !is_distinct && !is_grouped;
            self.check_hold(&node, (*length, *span), is_by_row)?;
        }
        if clauses.is_distinct {
            self.distinct(&mut node, &outputs, &[held_reads.as_slice(), &carried].concat())?;
        }
        if !distinct_key.is_empty() {
            let kept = [carried.as_slice(), &held_reads, &distinct_key].concat();
            let ranking = self.rank(&mut node, &choosing, &order, &kept)?;
            let top = Top::first(distinct_key, ranking, order.len());
            let top = Top { only_grows: self.only_grows(&node), ..top };
            node = Op::Top(top).over(node.into_table(self.stream_span()));
        }
        if let Some((period, key, _)) = held {
            self.provide(&mut node, &held_reads)?;
            self.narrow(&mut node, &[carried.as_slice(), &held_reads].concat())?;
            node.push(Op::Held { period, key: Some(key).filter(|key| !key.is_empty()) });
        }
        if is_cut {
            let written_keys = order.len();
            let order = self.rank(&mut node, &order_key, &order, &carried)?;
            let top = Top {
                key: Vec::new(),
                order,
                written_keys,
                offset: clauses.offset,
                limit: clauses.limit,
                is_collapse: false,
                balances: None,
                only_grows: clauses.limit.is_some() && self.only_grows(&node),
            };
            node = Op::Top(top).over(node.into_table(self.stream_span()));
        }
        if is_joined && node.relation_kind() == RelationKind::Stream {
            let row = [outputs.as_slice(), &throttle_key].concat();
            self.provide(&mut node, &row)?;
            node.push(Op::sort_by(self.streams.order.iter().copied().chain(row)));
        }

        self.emit(&mut node, clauses.stream, throttle, &outputs)?;
        if self.draft.is_once() && !order.is_empty() {
            self.provide(&mut node, &order_key)?;
            let row = self.provide_unless(&mut node, &outputs, &|needs| !needs.calls.is_empty())?;
            node.push(Op::Sort(order.into_iter().chain(ascending(row)).collect()));
        }
        let result = |(item, column): (Item, &ColumnId)| Output {
            name: item.name,
            column: self.draft.column_like(*column),
            ty: item.value.ty,
        };
        let results = clauses.items.into_iter().zip(&outputs).map(result).collect();
        self.hand_over(node, outputs, results)
    }

    /// Readies rows to be chosen among by `keys`, with only the `kept` columns. Gives `order`, followed
    /// by what breaks its ties.
    fn rank(
        &mut self,
        node: &mut Node,
        keys: &[ColumnId],
        order: &[SortKey<ColumnId>],
        kept: &[ColumnId],
    ) -> Bound<Vec<SortKey<ColumnId>>> {
        self.provide(node, keys)?;
        // So that one which is away makes room for one that is present.
        for service in self.calls.awaited_services() {
            self.allow_strikes(node, Some(service))?;
        }
        Ok(order.iter().cloned().chain(ascending(self.narrow(node, kept)?)).collect())
    }

    /// Where to point when a stream is taken as the table of all its rows.
    pub fn stream_span(&self) -> Span {
        self.streams.missing.first().copied().unwrap_or(self.providers.span)
    }

    /// Whether, as a table, `node` never loses a row, not even to a `STOP` or to a failed call.
    fn only_grows(&self, node: &Node) -> bool {
        node.relation_kind() == RelationKind::Stream
            && self.calls.wanted.is_empty()
            && self.draft.schedule().is_none()
    }

    fn all_computed(&mut self, exprs: impl IntoIterator<Item = Expr>) -> Vec<ColumnId> {
        exprs.into_iter().map(|expr| self.providers.computed(self.draft, expr)).collect()
    }

    /// Provides `columns`, and makes every call that is still to be made.
    fn provide_the_rest(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        self.provide(node, &[columns, &self.calls.pending_outputs()].concat())
    }

    fn distinct(&mut self, node: &mut Node, outputs: &[ColumnId], keys: &[ColumnId]) -> Bound<()> {
        self.provide_the_rest(node, outputs)?;
        self.narrow(node, outputs)?;
        *node = node.take().into_table(self.stream_span()).distinct();
        match self.providers.needs(keys.iter().copied(), &node.column_set()).missing.first() {
            Some(column) => Err(self
                .providers
                .out_of_reach(self.draft, *column)
                .with_help("after DISTINCT, only what is in the select list is left")),
            None => Ok(()),
        }
    }

    /// Refuses a `HELD FOR` that no row could satisfy. `is_by_row`: nothing lets one row stand in for another.
    fn check_hold(
        &self,
        node: &Node,
        (length, span): (Length<ColumnId>, Span),
        is_by_row: bool,
    ) -> Bound<()> {
        const FORM: &str = "hold a state: `FROM s [PARTITION BY id ROWS 1] WHERE … HELD FOR …`, or read a TABLE with a primary key";
        let is_outlasted =
            |range: &Interval| is_by_row && matches!(length, Length::Fixed(it) if *range <= it);
        let problem = match self.streams.lifetimes.iter().copied().find(is_outlasted) {
            _ if node.relation_kind() != RelationKind::Table => {
                "a stream's rows do not stay, so none can be held".to_owned()
            }
            Some(range) => format!(
                "rows leave their window after {range}, so none can be held for {}",
                length.horizon()
            ),
            None => return Ok(()),
        };
        Err(Diagnostic::error(span, problem).with_help(FORM))
    }

    /// The stream keyword and `THROTTLE`, and then the calls that only the rows let through need.
    fn emit(
        &mut self,
        node: &mut Node,
        stream: Option<(StreamKind, Span)>,
        throttle: Option<Throttling>,
        outputs: &[ColumnId],
    ) -> Bound<()> {
        let key = throttle.iter().flat_map(|it| &it.carried).copied().collect::<Vec<_>>();
        // The other keywords show a row again, or as it leaves, when its calls must have been made.
        if !self.defers && (throttle.is_none() || !matches!(stream, Some((StreamKind::Istream, _))))
        {
            self.provide_the_rest(node, outputs)?;
        }
        self.provide(node, &key)?;
        if let Some((kind, span)) = stream.filter(|(kind, _)| {
            *kind != StreamKind::Istream || node.relation_kind() != RelationKind::Stream
        }) {
            if self.calls.pending().next().is_some() {
                self.draft.follow_schedule(node);
            }
            self.narrow(node, &[outputs, &key].concat())?;
            *node = self.draft.make_stream(node.take(), kind, span)?;
        }
        let Some(mut throttle) = throttle else { return Ok(()) };
        if node.relation_kind() != RelationKind::Stream {
            let message = "THROTTLE thins a stream, and this result is a table";
            return Err(
                Diagnostic::error(throttle.span, message).with_help("write SELECT ISTREAM …")
            );
        }
        self.provide_length(node, &mut throttle)?;
        for service in &self.calls.awaited_services() & &node.column_set() {
            node.push(Op::PresentFirst(service));
        }
        node.push(Op::Throttle { period: throttle.length, key: throttle.key });
        if self.defers {
            return Ok(());
        }
        let has_calls_left = self.calls.pending().next().is_some();
        self.provide_the_rest(node, outputs)?;
        if has_calls_left {
            node.push(Op::sort_by(outputs.iter().copied()));
        }
        Ok(())
    }
}
