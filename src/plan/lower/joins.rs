//! Joins the inputs of `FROM`, with each condition and each call in its place.
//!
//! Plain inputs come first, then the services. So a call is made only for rows that have passed
//! all that does not need it. The exception is a table that is reached through a call's answer.

use super::Builder;
use super::providers::Provider;
use crate::expr::{ColumnId, Comparison};
use crate::plan::draft::Bound;
use crate::plan::predicate::compare;
use crate::plan::{Columns, Expr, Join, JoinKind, Nature, Node, Offer, Op};
use crate::sql::{Diagnostic, Span};

/// An entry of `FROM`.
pub enum Input {
    Rows(Node),
    /// A stream with no window, whose meaning depends on the rest of the `SELECT`.
    Stream(Node, Span),
    /// This one of the `SELECT`'s virtual tables.
    Services(usize),
    Unnest {
        array: Expr,
        element: ColumnId,
        place: ColumnId,
    },
    Join(Box<Joined>),
}

pub struct Joined {
    pub kind: JoinKind,
    pub left: Input,
    pub right: Input,
    pub conditions: Vec<Expr>,
    pub span: Span,
}

/// One step of a chain of joins.
enum Link {
    Inner(Node),
    Left(Node, Vec<Expr>),
    Unnest(Op),
    Services(usize),
    LeftServices(usize, Vec<Expr>),
}

#[derive(Default)]
struct Chain {
    links: Vec<Link>,
    conditions: Vec<Expr>,
}

fn columns_of(conditions: &[Expr]) -> Vec<ColumnId> {
    conditions.iter().flat_map(Expr::columns).collect()
}

impl Builder<'_> {
    /// The rows of `inputs` for which `conditions` hold. `is_final`: no clause but the select list follows.
    pub fn join_all(
        &mut self,
        inputs: Vec<Input>,
        conditions: Vec<Expr>,
        is_final: bool,
    ) -> Bound<Node> {
        let mut chain = Chain::default();
        inputs.into_iter().try_for_each(|input| self.link(input, &mut chain))?;
        chain.conditions.extend(conditions);
        self.assemble(chain, is_final)
    }

    fn link(&mut self, input: Input, chain: &mut Chain) -> Bound<()> {
        let link = match input {
            Input::Rows(node) => Link::Inner(node),
            Input::Stream(stream, span) => Link::Inner(self.without_window(stream, span)?),
            Input::Services(table) if self.calls.is_called(table) => Link::Services(table),
            Input::Services(table) => Link::Inner(self.calls.tables[table].scan.clone()),
            Input::Unnest { array, element, place } => {
                Link::Unnest(Op::Unnest { array, element, place, keeps_empty: false })
            }
            Input::Join(join) => return self.link_join(*join, chain),
        };
        chain.links.push(link);
        Ok(())
    }

    /// The three meanings of a stream with no window.
    fn without_window(&mut self, stream: Node, span: Span) -> Bound<Node> {
        match (self.calls.wanted.is_empty(), self.streams.missing.get(1)) {
            (false, None) => Ok(self.draft.now_window(stream)),
            (false, Some(second)) => Err(Diagnostic::error(
                *second,
                "a SELECT that calls services can have only one stream with no window",
            )
            .with_help("say how long this one's rows count, for example [RANGE 10 SECONDS]")),
            (true, None) => Ok(stream),
            (true, Some(_)) => Ok(stream.into_table(span)),
        }
    }

    fn link_join(
        &mut self,
        Joined { kind, left, right, conditions, span }: Joined,
        chain: &mut Chain,
    ) -> Bound<()> {
        if kind == JoinKind::Full {
            let (mut left, mut right) = (self.by_itself(left, span)?, self.by_itself(right, span)?);
            self.provide_on_either_side(&mut left, &mut right, &conditions)?;
            chain.links.push(Link::Inner(left.join(kind, right, conditions)));
            return Ok(());
        }
        self.link(left, chain)?;
        let link = match right {
            right if kind == JoinKind::Inner => {
                self.link(right, chain)?;
                chain.conditions.extend(conditions);
                return Ok(());
            }
            Input::Services(table) if self.calls.is_called(table) => {
                Link::LeftServices(table, conditions)
            }
            Input::Unnest { array, element, place }
                if conditions.iter().all(|condition| *condition == Expr::Literal(true.into())) =>
            {
                Link::Unnest(Op::Unnest { array, element, place, keeps_empty: true })
            }
            right => Link::Left(self.by_itself(right, span)?, conditions),
        };
        chain.links.push(link);
        Ok(())
    }

    /// An input of an outer join that may be padded, and so is joined apart from the others.
    fn by_itself(&mut self, input: Input, span: Span) -> Bound<Node> {
        let mut chain = Chain::default();
        self.link(input, &mut chain)?;
        if chain.links.iter().any(|link| matches!(link, Link::Services(_) | Link::LeftServices(..)))
        {
            return Err(Diagnostic::error(
                span,
                "services cannot be called on this side of an outer join",
            )
            .with_help("LEFT JOIN the virtual table itself, or make the calls in a subquery"));
        }
        Ok(self.assemble(chain, false)?.into_table(span))
    }

    fn provide_on_either_side(
        &mut self,
        left: &mut Node,
        right: &mut Node,
        conditions: &[Expr],
    ) -> Bound<()> {
        let available = &left.column_set() | &right.column_set();
        for column in
            columns_of(conditions).into_iter().filter(|column| !available.contains(column))
        {
            let is_left = self.providers.needs([column], &left.column_set()).missing.is_empty();
            self.provide(if is_left { left } else { right }, &[column])?;
        }
        Ok(())
    }

    fn assemble(
        &mut self,
        Chain { mut links, mut conditions }: Chain,
        is_final: bool,
    ) -> Bound<Node> {
        conditions.retain(|condition| !self.calls.bindings.contains(condition));
        links.sort_by_key(|link| match link {
            Link::Inner(_) => 0,
            Link::Left(..) | Link::Unnest(_) => 1,
            Link::Services(_) => 2,
            Link::LeftServices(..) => 3,
        });
        let first = links.iter().position(|link| {
            matches!(link, Link::Inner(_)) && self.is_ready(link, &Columns::new(), &conditions)
        });
        let mut node = match first.map(|first| links.remove(first)) {
            Some(Link::Inner(node)) => node,
            _ => Node::unit(),
        };
        while !links.is_empty() {
            self.providers.filter_without_calls(self.draft, &mut node, &mut conditions)?;
            let available = node.column_set();
            let ready = links.iter().position(|link| self.is_ready(link, &available, &conditions));
            let wants =
                conditions.iter().flat_map(Expr::columns).chain(links.iter().flat_map(Link::reads));
            if ready.is_some()
                || !self.call_for_one_of(&mut node, wants.map(|column| vec![column]))?
            {
                let link = links.remove(ready.unwrap_or(0));
                let is_last = is_final && links.is_empty() && conditions.is_empty();
                self.attach(&mut node, link, is_last)?;
            }
        }
        self.filter_lazily(&mut node, &mut conditions)?;
        match self.providers.needs(columns_of(&conditions), &node.column_set()).missing.first() {
            Some(column) => Err(self.providers.out_of_reach(self.draft, *column)),
            None => Ok(node),
        }
    }

    fn is_ready(&self, link: &Link, available: &Columns, conditions: &[Expr]) -> bool {
        let with = |node: &Node| available | &node.column_set();
        match link {
            Link::Inner(node) => {
                node.nature() != Nature::Table
                    || !self.waits_for_an_answer(&node.column_set(), available, conditions)
            }
            Link::Left(node, _) => self.providers.needs(link.reads(), &with(node)).are_met(),
            Link::Unnest(_) => self.providers.needs(link.reads(), available).are_met(),
            Link::Services(_) => true,
            Link::LeftServices(table, _) => self
                .providers
                .needs(link.reads(), &with(&self.calls.tables[*table].scan))
                .missing
                .is_empty(),
        }
    }

    /// Whether a table is tied to the rest only by what a call will answer. Joining it before the
    /// call would be a cross product, with an action for every one of its rows.
    fn waits_for_an_answer(
        &self,
        table: &Columns,
        available: &Columns,
        conditions: &[Expr],
    ) -> bool {
        let needs =
            conditions.iter().map(|condition| self.providers.needs(condition.columns(), available));
        let mut ties = needs
            .filter(|needs| !needs.columns.is_disjoint(table) && !needs.columns.is_subset(table))
            .peekable();
        let feeds = |call: &usize| {
            !self.providers.needs(self.calls.reads(*call), available).missing.is_disjoint(table)
        };
        ties.peek().is_some()
            && ties.all(|needs| !needs.calls.is_empty() && !needs.calls.iter().any(feeds))
    }

    fn attach(&mut self, node: &mut Node, link: Link, is_last: bool) -> Bound<()> {
        match link {
            Link::Inner(right) => *node = node.take().join(JoinKind::Inner, right, Vec::new()),
            Link::Left(mut right, conditions) => {
                self.provide_on_either_side(node, &mut right, &conditions)?;
                *node = node.take().join(JoinKind::Left, right, conditions);
            }
            Link::Unnest(unnest) => {
                self.provide(node, &Vec::from_iter(unnest.reads()))?;
                node.push(unnest);
            }
            Link::Services(table) => self.offer(node, table),
            Link::LeftServices(table, conditions) => {
                self.offer_optionally(node, table, conditions, is_last)?
            }
        }
        Ok(())
    }

    /// Pairs each row with each service.
    fn offer(&mut self, node: &mut Node, table: usize) {
        let table = &self.calls.tables[table];
        let offer = Offer {
            table: table.name.clone(),
            interface: table.interface.clone(),
            service: table.service,
            picks: table.is_optional || self.calls.has_collapse,
        };
        // A row that stays in a window does not meet a service that comes later, unless it is a state to keep.
        let is_kept = self.draft.is_kept();
        let available = node.column_set();
        let arrivals = self
            .streams
            .lasting
            .iter()
            .filter(|at| available.contains(at) && !is_kept && node.nature() == Nature::Table);
        let was_there = |at: &ColumnId| {
            Expr::Coalesce(vec![
                compare(Comparison::LessOrEq, table.since, *at),
                Expr::Literal(true.into()),
            ])
        };
        let conditions = Some(arrivals.map(was_there).collect::<Vec<_>>())
            .filter(|any| !any.is_empty())
            .map(Expr::Or)
            .into_iter()
            .collect();
        *node = Op::Join(Join { kind: JoinKind::Inner, conditions, offer: Some(offer) })
            .between(node.take(), table.scan.clone());
    }

    /// `LEFT JOIN` on a virtual table. A row that no service serves is padded, also if that shows
    /// only when a later call fails. `is_last`: nothing after it can reject a row.
    fn offer_optionally(
        &mut self,
        node: &mut Node,
        table: usize,
        mut conditions: Vec<Expr>,
        is_last: bool,
    ) -> Bound<()> {
        let service = self.calls.tables[table].service;
        let calls = self.calls.pending().filter(|call| self.calls.service(*call) == service);
        let inputs: Vec<_> = calls.flat_map(|call| self.calls.reads(call)).collect();
        conditions.retain(|condition| !self.calls.bindings.contains(condition));
        self.follow_schedule(node)?;
        let reads = columns_of(&conditions);
        let mut deciding = self.provide_unless(node, &reads, &|needs| !needs.missing.is_empty())?;
        // Another table's call that only gives an input waits for the clauses that may reject its row.
        deciding.extend(self.provide_unless(node, &inputs, &|needs| {
            !needs.missing.is_empty() || !(is_last || needs.calls.is_empty())
        })?);
        self.draft.share(node);
        let mut served = node.clone();
        self.offer(&mut served, table);
        self.filter_lazily(&mut served, &mut conditions)?;
        self.provide(&mut served, &columns_of(&conditions))?;
        if is_last && self.calls.tables.len() == 1 {
            self.provide(&mut served, &self.calls.pending_outputs())?;
        }
        self.allow_strikes(&mut served, Some(service))?;
        // Only the table's own columns are NULL when padded. What came of them is worked out again.
        let left = node.column_set();
        let is_own = |column: &ColumnId| {
            matches!(
                self.providers.get(column),
                None | Some(Provider::Binding(..) | Provider::Call(..))
            )
        };
        let kept: Vec<_> = served
            .columns()
            .into_iter()
            .filter(|column| left.contains(column) || is_own(column))
            .collect();
        let deciding = deciding
            .into_iter()
            .chain(self.streams.lasting.iter().copied().filter(|at| left.contains(at)))
            .collect();
        *node = Op::Pad(deciding).between(node.take(), served.keep(kept));
        Ok(())
    }
}

impl Link {
    fn reads(&self) -> Vec<ColumnId> {
        match self {
            Self::Inner(_) | Self::Services(_) => Vec::new(),
            Self::Left(_, conditions) | Self::LeftServices(_, conditions) => columns_of(conditions),
            Self::Unnest(unnest) => unnest.reads().into_iter().collect(),
        }
    }
}
