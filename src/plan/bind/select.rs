//! One `SELECT`, clause by clause: first all its names are resolved, then its plan is built.

use transom_sdk::{Text, Value};

use super::block::Block;
use super::clauses::{Clauses, Item, sort_by};
use super::names::{self, Visibility};
use super::provider::Provider;
use super::{Bound, Planned};
use crate::expr;
use crate::plan::{Columns, Expr, Nature, Node};
use crate::sql::ast::{self, ExprKind, Name, SelectItem};
use crate::sql::{Diagnostic, Span};

/// The most columns that a select list may have.
const MAX_ITEMS: usize = 1000;

impl Block<'_, '_> {
    pub fn select(mut self, select: &ast::Select, query: &ast::Query) -> Bound<Planned> {
        self.span = select.span;
        self.written_aliases.extend(select.items.iter().filter_map(|item| match item {
            SelectItem::Expr { alias, .. } => alias.clone(),
            SelectItem::Wildcard { .. } => None,
        }));
        let inputs =
            select.from.iter().map(|input| self.input(input)).collect::<Bound<Vec<_>>>()?;
        let is_joined = select.from.len() > 1
            || select.from.iter().any(|input| matches!(input, ast::TableRef::Join(_)));
        let conditions = select
            .filter
            .as_ref()
            .map(|filter| self.in_clause("WHERE", |block| block.conditions(filter)));
        let conditions = conditions.transpose()?.unwrap_or_default();
        self.binding_candidates.extend_from_slice(&conditions);
        let collapsed = select
            .collapse
            .as_ref()
            .map(|collapse| self.declare_collapsed(collapse))
            .transpose()?;
        let items = self.items(&select.items)?;
        let grouping = self.grouping(select, collapsed, &items)?;
        let mut clauses = self.clauses(items, Some(select), query)?;
        self.resolve_patterns()?;

        let is_grouped =
            grouping.is_explicit() || !self.aggregates.is_empty() || select.having.is_some();
        let recalls =
            self.providers.values().any(|provider| matches!(provider, Provider::Over(..)));
        self.prepare_calls(&grouping, &clauses, is_grouped, recalls);
        let mut node = self.join_all(
            inputs,
            conditions,
            !is_grouped && !recalls && clauses.are_only_outputs(),
        )?;
        if recalls {
            self.recall_all(&mut node, is_joined, is_grouped)?;
        }
        if is_grouped {
            self.group(&mut node, grouping, &mut clauses)?;
        }
        clauses.is_joined = is_joined;
        self.apply_clauses(node, clauses)
    }

    /// The clauses of `query` on the result of its body, which is not a `SELECT`.
    pub fn select_all(mut self, body: Planned, query: &ast::Query) -> Bound<Planned> {
        self.span = query.span;
        let input = self.derived(body, None, query.span);
        let items = self.wildcard(None, query.span)?;
        let clauses = self.clauses(items, None, query)?;
        let node = self.join_all(vec![input], Vec::new(), false)?;
        self.apply_clauses(node, clauses)
    }

    fn items(&mut self, written: &[SelectItem]) -> Bound<Vec<Item>> {
        let mut items = Vec::new();
        for item in written {
            match item {
                SelectItem::Wildcard { table, span } => {
                    items.extend(self.wildcard(table.as_ref(), *span)?)
                }
                SelectItem::Expr { expr, alias } => {
                    let value = expr::bind(expr, self)?;
                    items.push(Item {
                        name: alias
                            .as_ref()
                            .map_or_else(|| self.name_for(expr), |alias| alias.text.clone()),
                        value,
                    });
                }
            }
            if items.len() > MAX_ITEMS {
                return Err(Diagnostic::error(
                    self.span,
                    format!("a SELECT can have at most {MAX_ITEMS} columns"),
                ));
            }
        }
        Ok(items)
    }

    fn wildcard(&mut self, table: Option<&Name>, span: Span) -> Bound<Vec<Item>> {
        let is_chosen = |named: &&names::Named| match table {
            Some(table) => named.is_of(table) && named.visibility != Visibility::Hidden,
            None => named.visibility == Visibility::Shown,
        };
        let mut items: Vec<_> = self
            .names
            .columns
            .iter()
            .filter(is_chosen)
            .map(|named| Item { name: named.name.clone(), value: named.value.clone() })
            .collect();
        match table {
            Some(table) if !self.names.has_table(table) => {
                return Err(names::unknown_table([&self.names].into_iter(), table));
            }
            _ if items.is_empty() => {
                return Err(Diagnostic::error(span, "`*` stands for no column here"));
            }
            _ => {}
        }
        for item in &mut items {
            if matches!(item.value.expr, Expr::Column(column) if !self.virtuals.is_empty() && self.is_blank(column))
            {
                item.value.expr = Expr::Literal(Value::Null);
            }
            self.mention(&item.value, span);
        }
        Ok(items)
    }

    /// What PostgreSQL would call a column that has no alias, but in the case that was declared.
    pub fn name_for(&self, expr: &ast::Expr) -> Text {
        match &expr.kind {
            ExprKind::Column { table, name } => self
                .names
                .find(table.as_ref(), name)
                .ok()
                .flatten()
                .map_or(&name.text, |named| &named.name)
                .clone(),
            ExprKind::Call(call) => call.name.key(),
            ExprKind::Cast(operand, _) => self.name_for(operand),
            ExprKind::Case { .. } => "case".into(),
            ExprKind::Exists(_) => "exists".into(),
            ExprKind::Subquery(query) => match &query.body {
                ast::QueryBody::Select(select) => match select.items.first() {
                    Some(SelectItem::Expr { alias: Some(alias), .. }) => alias.text.clone(),
                    Some(SelectItem::Expr { expr, .. }) => self.name_for(expr),
                    _ => UNNAMED.into(),
                },
                _ => UNNAMED.into(),
            },
            _ => UNNAMED.into(),
        }
    }

    /// Tells the calls what the later clauses mean for them.
    fn prepare_calls(
        &mut self,
        grouping: &super::grouping::Grouping,
        clauses: &Clauses,
        is_grouped: bool,
        recalls: bool,
    ) {
        let nothing = Columns::new();
        self.calls.has_quota = clauses.limit.is_some() || clauses.throttle.is_some();
        if let Some(collapse) = &grouping.collapse {
            let ranking = self
                .needs(collapse.order.iter().flat_map(|key| key.expr.columns()), &nothing)
                .calls;
            self.calls.rank_by(&ranking);
            (self.calls.has_collapse, self.calls.within) = (true, collapse.within);
        }
        // A throttled row can be dropped early only if it has no bearing on the rows of other keys.
        let Some((_, key)) = &clauses.throttle else { return };
        let reads = self.needs(key.iter().flat_map(Expr::columns), &nothing);
        let is_of_groups = grouping.is_explicit() && key.iter().all(|part| grouping.has_key(part));
        let reads_padding = self
            .virtuals
            .iter()
            .any(|table| table.is_optional && !reads.columns.is_disjoint(&table.scan.column_set()));
        if (!is_grouped || is_of_groups)
            && !recalls
            && !reads_padding
            && clauses.limit.is_none()
            && clauses.offset == 0
            && clauses.shows_insertions()
        {
            self.calls.gate = Some(key.iter().map(|part| self.computed(part.clone())).collect());
        }
    }

    /// Works out every `OVER`, for the rows that `WHERE` let through and in their order.
    fn recall_all(&mut self, node: &mut Node, is_joined: bool, is_grouped: bool) -> Bound<()> {
        let recalls: Vec<_> = self
            .providers
            .iter()
            .filter_map(|(column, provider)| {
                if let Provider::Over(_, span) = provider { Some((*column, *span)) } else { None }
            })
            .collect();
        if let Some((_, span)) = recalls.first().filter(|_| is_grouped) {
            return Err(Diagnostic::error(*span, "OVER cannot be used in a SELECT that groups")
                .with_help("compute it in a subquery, and group that subquery's rows"));
        }
        // What OVER has seen cannot be taken back, as it would be if a later call left its row unserved.
        if self.virtuals.iter().any(|table| table.is_optional) {
            self.provide(node, &self.calls.pending_outputs())?;
        }
        let reads: Vec<_> = recalls
            .iter()
            .flat_map(|(column, _)| self.requirements(&self.providers[column]))
            .filter(|column| !self.is_outer(*column))
            .collect();
        self.provide(node, &reads)?;
        if is_joined && node.nature() != Nature::Table {
            let available = node.column_set();
            let named =
                self.planner.mentions.keys().copied().filter(|column| available.contains(column));
            node.push(sort_by(self.arrival_order().into_iter().chain(named)));
        }
        self.provide(node, &recalls.iter().map(|(column, _)| *column).collect::<Vec<_>>())
    }
}

const UNNAMED: &str = "?column?";
