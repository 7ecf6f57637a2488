//! Resolves the names of one `SELECT`, clause by clause.

use transom_sdk::{Interval, Text, Type, Value};

use super::names::{self, Visibility};
use super::{Binder, may_reject};
use crate::expr::{self, ColumnId, Scope, SortKey, Typed};
use crate::plan::draft::Bound;
use crate::plan::lower::{
    Builder, Clauses, Collapse, Grouping, Input, Item, Period, Planned, Provider, Select,
};
use crate::plan::predicate::rewrite;
use crate::plan::{Columns, Expr};
use crate::sql::ast::{self, ExprKind, Name, SelectItem};
use crate::sql::{Diagnostic, Span};

/// The most columns that a select list may have.
const MAX_ITEMS: usize = 1000;
const UNNAMED: &str = "?column?";

/// What a bare name means if both an input's column and an item of the select list have it.
#[derive(Clone, Copy, PartialEq)]
enum Prefer {
    Input,
    Item,
}

/// What `GROUP BY` and `COLLAPSE` say.
#[derive(Default)]
struct Groups {
    /// Each expression of `GROUP BY`, with its column.
    key: Vec<(ColumnId, Expr)>,
    collapse: Option<Collapse>,
    has_having: bool,
}

impl Binder<'_, '_> {
    /// `may_defer`: its last calls can be left to its reader.
    pub fn select(
        mut self,
        select: &ast::Select,
        query: &ast::Query,
        may_defer: bool,
    ) -> Bound<Planned> {
        self.inputs_may_defer = may_defer || may_reject(query);
        self.written_aliases.extend(select.items.iter().filter_map(|item| match item {
            SelectItem::Expr { alias, .. } => alias.clone(),
            SelectItem::Wildcard { .. } => None,
        }));
        let mut inputs =
            select.from.iter().map(|input| self.input(input)).collect::<Bound<Vec<_>>>()?;
        let mut conditions = match &select.filter {
            Some(filter) => self.in_clause("WHERE", |binder| binder.conditions(filter))?,
            None => Vec::new(),
        };
        self.virtuals.candidates.extend_from_slice(&conditions);
        self.join_on_intervals(&mut inputs, &mut conditions);
        let collapse = select.collapse.as_ref().map(|it| self.declare_collapsed(it)).transpose()?;
        let items = self.items(&select.items)?;
        let groups = self.groups(select, collapse, &items)?;
        let clauses = self.clauses(items, Some(select), query)?;
        self.lower(inputs, conditions, groups, clauses, may_defer)
    }

    /// The clauses of `query` on the result of its body, which is not a `SELECT`.
    pub fn select_all(
        mut self,
        body: Planned,
        query: &ast::Query,
        may_defer: bool,
    ) -> Bound<Planned> {
        let input = self.derived(body, None, query.span);
        let items = self.wildcard(None, query.span)?;
        let clauses = self.clauses(items, None, query)?;
        self.lower(vec![input], Vec::new(), Groups::default(), clauses, may_defer)
    }

    /// Hands the `SELECT` on to be planned, now that all its names are known.
    fn lower(
        mut self,
        inputs: Vec<Input>,
        conditions: Vec<Expr>,
        mut groups: Groups,
        mut clauses: Clauses,
        may_defer: bool,
    ) -> Bound<Planned> {
        let calls = std::mem::take(&mut self.virtuals)
            .resolve(&mut self.planner.draft, &mut self.providers)?;
        if let Some(collapse) = &mut groups.collapse {
            collapse.ties.extend(calls.tables.iter().map(|table| table.service));
            collapse.ties.extend(self.row(!calls.wanted.is_empty()));
        }
        let grouping = self.grouping(groups, &conditions, &mut clauses)?;
        let Self { planner, providers, mut streams, names, places, derived, .. } = self;
        let fleeting = names.arrivals.iter().filter(|[at, _]| !streams.lasting.contains(at));
        streams.order = fleeting.map(|[_, arrival]| *arrival).chain(places).collect();
        let builder = Builder::new(&mut planner.draft, providers, calls, streams, derived);
        builder.select(Select { inputs, conditions, grouping, clauses }, may_defer)
    }

    /// The columns of `FROM`. Beside calls, only those that the query names count, because a change
    /// to any other is no new row.
    fn row(&self, has_calls: bool) -> impl Iterator<Item = ColumnId> {
        let is_named = |column: &ColumnId| self.planner.draft.is_named(*column);
        let shown = self.names.columns.iter().filter(|it| it.visibility != Visibility::Hidden);
        let row = shown.flat_map(|named| named.value.expr.columns()).filter(move |column| {
            self.providers.get(column).is_none() && (!has_calls || is_named(column))
        });
        row.chain(self.names.arrivals.iter().flatten().copied().filter(is_named))
    }

    fn groups(
        &mut self,
        select: &ast::Select,
        mut collapse: Option<Collapse>,
        items: &[Item],
    ) -> Bound<Groups> {
        self.aliases = items.iter().map(|item| (item.name.clone(), item.value.clone())).collect();
        let mut key: Vec<(ColumnId, Expr)> = Vec::new();
        for written in &select.group_by {
            let expr = self.key_before_grouping("GROUP BY", written, items)?.expr;
            if collapse
                .iter()
                .flat_map(|collapse| &collapse.columns)
                .any(|column| expr.columns().contains(column))
            {
                let message = "GROUP BY cannot use what COLLAPSE makes of its groups";
                return Err(Diagnostic::error(written.span, message));
            }
            if key.iter().all(|(_, earlier)| *earlier != expr) {
                key.push((self.providers.computed(&mut self.planner.draft, expr.clone()), expr));
            }
        }
        if let (Some(collapse), Some(written)) = (&mut collapse, &select.collapse) {
            self.bind_using(collapse, written)?;
        }
        Ok(Groups { key, collapse, has_having: select.having.is_some() })
    }

    /// Has the later clauses read the groups, if there are any.
    fn grouping(
        &mut self,
        Groups { key, collapse, has_having }: Groups,
        conditions: &[Expr],
        clauses: &mut Clauses,
    ) -> Bound<Option<Grouping>> {
        let gap_fill =
            self.gap_fill(if collapse.is_none() { &key[..] } else { &[] }, conditions)?;
        let aggregates = std::mem::take(&mut self.aggregates);
        if key.is_empty() && collapse.is_none() && aggregates.is_empty() && !has_having {
            return Ok(None);
        }
        let mut columns: Vec<_> = key.iter().map(|(column, _)| *column).collect();
        columns.extend(self.settled_by(&columns, clauses));
        let mut results: Columns =
            columns.iter().chain(aggregates.iter().map(|(column, _)| column)).copied().collect();
        results.extend(collapse.iter().flat_map(|collapse| &collapse.columns));
        let to_key = |part: &Expr| {
            key.iter().find(|(_, expr)| expr == part).map(|(column, _)| Expr::Column(*column))
        };
        let instants = std::mem::take(&mut self.providers.instants);
        for expr in clauses.exprs_mut() {
            rewrite(expr, &to_key);
            if let Some(column) = self.providers.needs(expr.columns(), &results).missing.first() {
                return Err(self.not_grouped(expr, *column, &results, collapse.is_some()));
            }
        }
        self.providers.instants = instants;
        Ok(Some(Grouping { key: columns, aggregates, gap_fill, collapse }))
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
                let message = format!("a SELECT can have at most {MAX_ITEMS} columns");
                return Err(Diagnostic::error(self.providers.span, message));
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
            if let Expr::Column(column) = item.value.expr
                && self.virtuals.is_blank(&self.planner.draft, column)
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

    /// Brings the columns of `COLLAPSE … INTO name` into scope.
    fn declare_collapsed(&mut self, written: &ast::Collapse) -> Bound<Collapse> {
        if self.names.has_table(&written.into) {
            let message = format!("`{}` is in FROM already", written.into.text);
            return Err(Diagnostic::error(written.into.span, message)
                .with_help("collapse INTO another name"));
        }
        let mut columns = Vec::new();
        for (expr, alias) in &written.columns {
            let value = self.plain("COLLAPSE", expr)?;
            let name =
                alias.as_ref().map_or_else(|| self.name_for(expr), |alias| alias.text.clone());
            let column = self.declare(Some(&written.into), &name, value.ty, Visibility::Qualified);
            self.providers.insert(column, Provider::Collapsed(value.expr));
            columns.push(column);
        }
        let within = written.within.map(Interval::to_duration);
        Ok(Collapse {
            top: written.top,
            columns,
            order: Vec::new(),
            ties: Vec::new(),
            is_balanced: written.balanced,
            within,
            span: written.span,
        })
    }

    fn bind_using(&mut self, collapse: &mut Collapse, written: &ast::Collapse) -> Bound<()> {
        for (index, using) in written.using.iter().enumerate() {
            let typed = self.plain("USING", &using.expr)?;
            if index == 0
                && written.balanced
                && (using.descending || !matches!(typed.ty, Some(Type::Integer | Type::Float)))
            {
                let message = "BALANCED reads the first USING key as seconds, so it must be a number in ascending order";
                return Err(Diagnostic::error(using.expr.span, message));
            }
            collapse.order.push(SortKey {
                expr: typed.expr,
                descending: using.descending,
                nulls_first: using.nulls_first.unwrap_or(false),
            });
        }
        Ok(())
    }

    fn key_before_grouping(
        &mut self,
        clause: &'static str,
        written: &ast::Expr,
        items: &[Item],
    ) -> Bound<Typed> {
        let typed = self.in_clause(clause, |binder| binder.key(written, items, Prefer::Input))?;
        match self.aggregates.iter().any(|(aggregate, _)| typed.expr.columns().contains(aggregate))
        {
            true => Err(Diagnostic::error(
                written.span,
                format!("an aggregate cannot be used in {clause}"),
            )),
            false => Ok(typed),
        }
    }

    fn clauses(
        &mut self,
        items: Vec<Item>,
        select: Option<&ast::Select>,
        query: &ast::Query,
    ) -> Bound<Clauses> {
        let having = select
            .and_then(|select| select.having.as_ref())
            .map(|having| self.conditions(having))
            .transpose()?;
        let held = select
            .and_then(|select| select.held_for.as_ref())
            .map(|held| self.period(held, &items))
            .transpose()?;
        let throttle =
            query.throttle.as_ref().map(|throttle| self.period(throttle, &items)).transpose()?;
        let mut order = Vec::new();
        for ast::OrderKey { expr, descending, nulls_first } in &query.order_by {
            order.push(SortKey {
                expr: self.key(expr, &items, Prefer::Item)?.expr,
                descending: *descending,
                nulls_first: nulls_first.unwrap_or(*descending),
            });
        }
        let distinct_on = select.iter().flat_map(|select| &select.distinct_on);
        let distinct_on = distinct_on.map(|part| Ok(self.key(part, &items, Prefer::Item)?.expr));
        let distinct_on = distinct_on.collect::<Bound<_>>()?;
        let in_time = held
            .iter()
            .chain(&throttle)
            .map(|(period, _)| period.span)
            .chain(query.stream.map(|(_, span)| span))
            .next();
        if let Some(span) = in_time.filter(|_| self.planner.draft.is_once()) {
            let message = "this follows rows over time, and a bare SELECT answers once";
            return Err(Diagnostic::error(span, message).with_help("use it in CREATE QUERY"));
        }
        Ok(Clauses {
            items,
            having: having.unwrap_or_default(),
            is_distinct: select.is_some_and(|select| select.distinct),
            distinct_on,
            held,
            order,
            offset: query.offset.unwrap_or(0),
            limit: query.limit,
            stream: query.stream,
            throttle,
        })
    }

    fn period(&mut self, written: &ast::Period, items: &[Item]) -> Bound<(Period, Vec<Expr>)> {
        let length = self.length(&written.length)?;
        let key = written.by.iter().map(|part| Ok(self.key(part, items, Prefer::Item)?.expr));
        Ok((Period { length, span: written.span }, key.collect::<Bound<_>>()?))
    }

    /// An INTERVAL, which must be positive if it is the same for all rows.
    pub fn length(&mut self, written: &ast::Expr) -> Bound<Expr> {
        let typed = expr::bind(written, self)?;
        let is_positive =
            |it: &Value| matches!(*it, Value::Interval(it) if it > Interval::default());
        match expr::coerce(typed, Type::Interval, written.span, self.zone())?.fold(self.zone()) {
            Expr::Literal(length) if !is_positive(&length) => {
                Err(Diagnostic::error(written.span, "this must be longer than zero"))
            }
            length => Ok(length),
        }
    }

    /// An expression, or an item of the select list by its position or its name.
    fn key(&mut self, written: &ast::Expr, items: &[Item], prefer: Prefer) -> Bound<Typed> {
        let item = match &written.kind {
            ExprKind::Literal(Value::Integer(position)) => {
                let item = usize::try_from(*position)
                    .ok()
                    .and_then(|position| items.get(position.checked_sub(1)?));
                let missing = || format!("the select list has no column number {position}");
                Some(item.ok_or_else(|| Diagnostic::error(written.span, missing()))?)
            }
            ExprKind::Column { table: None, name } if prefer == Prefer::Item => {
                let mut named = items.iter().filter(|item| name.is(&item.name));
                named.next().filter(|first| named.all(|other| other.value.expr == first.value.expr))
            }
            _ => None,
        };
        let Some(Item { value, .. }) = item else { return expr::bind(written, self) };
        self.planner.draft.count_repeated(value.expr.nodes().count(), written.span)?;
        Ok(value.clone())
    }

    /// The other columns that the later clauses read of the tables whose primary key is in `key`.
    fn settled_by(&self, key: &[ColumnId], clauses: &mut Clauses) -> Columns {
        let key = key.iter().copied().collect();
        let read =
            self.providers.needs(clauses.exprs_mut().flat_map(|expr| expr.columns()), &key).missing;
        let tables = self.keyed_tables.iter().filter(|(primary, _)| primary.is_subset(&key));
        tables.flat_map(|(_, columns)| columns & &read).collect()
    }

    fn not_grouped(
        &self,
        expr: &Expr,
        missing: ColumnId,
        results: &Columns,
        is_collapsed: bool,
    ) -> Diagnostic {
        let is_written = |column: &ColumnId| {
            self.planner.draft.is_named(*column)
                && !self.providers.needs([*column], results).missing.is_empty()
        };
        let column = expr.columns().into_iter().find(is_written).unwrap_or(missing);
        let span = self.providers.place_of(&self.planner.draft, column);
        let help = if is_collapsed {
            "add it to GROUP BY or to the columns of COLLAPSE, and use it by the name after INTO"
        } else {
            "add it to GROUP BY, or use it in an aggregate"
        };
        Diagnostic::error(
            span,
            format!("`{}` has no single value in a group", self.planner.draft.label(column)),
        )
        .with_help(help)
    }
}
