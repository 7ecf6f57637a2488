//! What is known while one `SELECT` is planned.

use std::collections::BTreeMap;

use transom_sdk::{Interval, Text, Type};

use super::calls::Calls;
use super::names::{Named, Names, Visibility};
use super::provider::Provider;
use super::virtual_use::VirtualUse;
use super::{Bound, Planner};
use crate::expr::aggregate::Aggregate;
use crate::expr::calendar::Grid;
use crate::expr::{self, ColumnId, Typed};
use crate::plan::predicate::{conjuncts, only_if_true};
use crate::plan::{Columns, Expr};
use crate::sql::{Diagnostic, Span, ast};

pub struct Block<'p, 'a> {
    pub planner: &'p mut Planner<'a>,
    /// Columns before this one belong to enclosing queries.
    first_column: ColumnId,
    pub span: Span,
    pub names: Names,
    /// The aliases of the select list, once other clauses may use them.
    pub aliases: Vec<(Text, Typed)>,
    /// The aliases as they are written, to explain why an earlier clause cannot.
    pub written_aliases: Vec<ast::Name>,
    /// The clause at hand, if it is one in which aggregates and `OVER` have no place.
    pub plain_clause: Option<&'static str>,
    /// How to get each column that no input simply has.
    pub providers: BTreeMap<ColumnId, Provider>,
    /// The subqueries, aggregates and such that have been bound, so that equal ones are one column.
    pub bound: Vec<(ast::Expr, Typed)>,
    pub aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
    /// Whether grouping has taken away the columns of `FROM`.
    pub is_grouped: bool,
    /// The columns of each table in `FROM` that has a primary key: those of the key, and all.
    pub keyed_tables: Vec<(Columns, Columns)>,
    pub windows: Windows,
    /// The places that `UNNEST` gives its elements, which order a stream's rows.
    pub places: Vec<ColumnId>,
    pub virtuals: Vec<VirtualUse>,
    /// The conditions that may bind a virtual input column.
    pub binding_candidates: Vec<Expr>,
    pub calls: Calls,
}

/// How the streams of `FROM` are windowed.
#[derive(Default)]
pub struct Windows {
    /// Where the streams with no window are.
    pub missing: Vec<Span>,
    /// The windows that have a `SLIDE` in time, with their ranges.
    pub slides: Vec<(Grid, Interval)>,
    /// How long rows stay in each window that goes by time.
    pub lifetimes: Vec<Interval>,
    /// The timestamps of the streams whose rows stay beyond their instant.
    pub lasting: Vec<ColumnId>,
}

impl<'p, 'a> Block<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>) -> Self {
        Self {
            first_column: ColumnId(planner.labels.len() as u32),
            planner,
            span: Span::default(),
            names: Names::default(),
            aliases: Vec::new(),
            written_aliases: Vec::new(),
            plain_clause: None,
            providers: BTreeMap::new(),
            bound: Vec::new(),
            aggregates: Vec::new(),
            is_grouped: false,
            keyed_tables: Vec::new(),
            windows: Windows::default(),
            places: Vec::new(),
            virtuals: Vec::new(),
            binding_candidates: Vec::new(),
            calls: Calls::default(),
        }
    }

    pub fn is_outer(&self, column: ColumnId) -> bool {
        column < self.first_column
    }

    /// Brings a new column into scope.
    pub fn declare(
        &mut self,
        table: Option<&ast::Name>,
        name: &str,
        ty: Option<Type>,
        visibility: Visibility,
    ) -> ColumnId {
        let column = self.planner.column(
            table.map_or_else(|| name.to_owned(), |table| format!("{}.{name}", table.text)),
        );
        let value = Typed { expr: Expr::Column(column), ty };
        self.names.columns.push(Named {
            table: table.cloned(),
            name: name.into(),
            value,
            visibility,
        });
        column
    }

    /// Runs `bind` for a clause that takes no aggregate and no `OVER`.
    pub fn in_clause<T>(
        &mut self,
        clause: &'static str,
        bind: impl FnOnce(&mut Self) -> Bound<T>,
    ) -> Bound<T> {
        let outer = self.plain_clause.replace(clause);
        let bound = bind(self);
        self.plain_clause = outer;
        bound
    }

    pub fn plain(&mut self, clause: &'static str, expr: &ast::Expr) -> Bound<Typed> {
        self.in_clause(clause, |block| expr::bind(expr, block))
    }

    /// A condition as the conditions that must all be true.
    pub fn conditions(&mut self, condition: &ast::Expr) -> Bound<Vec<Expr>> {
        Ok(conjuncts(expr::condition(condition, self)?).into_iter().map(only_if_true).collect())
    }

    /// An expression outside any query, over `parameters`.
    pub fn standalone(mut self, expr: &ast::Expr, parameters: &[ast::Field]) -> Bound<Typed> {
        for parameter in parameters {
            self.declare(None, &parameter.name.text, Some(parameter.ty), Visibility::Shown);
        }
        let typed = self.plain("this expression", expr)?;
        if !self.providers.is_empty() {
            return Err(Diagnostic::error(
                expr.span,
                "this expression can read neither tables nor the clock",
            )
            .with_help("a function can be given what it needs as an argument"));
        }
        Ok(typed)
    }
}
