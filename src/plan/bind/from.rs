//! Brings the inputs of `FROM` into scope. How they are joined is decided later.

use transom_sdk::Type;

use super::block::Block;
use super::names::{self, Named, Visibility};
use super::{Bound, NamedQuery, Planned};
use crate::catalog::{Key, Kind, Relation};
use crate::expr::calendar::Grid;
use crate::expr::{self, ColumnId, Comparison, Scope, Typed};
use crate::plan::{Columns, Expr, JoinKind, Nature, Node, Op, Reading};
use crate::sql::ast::{self, JoinConstraint, Name, TableFactor, TableRef, TableSource};
use crate::sql::{Diagnostic, Span};

pub enum Input {
    Rows(Node),
    /// A stream with no window, whose meaning depends on the rest of the `SELECT`.
    Stream(Node, Span),
    /// This one of the block's virtual tables.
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

impl Block<'_, '_> {
    pub fn input(&mut self, written: &TableRef) -> Bound<Input> {
        match written {
            TableRef::Factor(factor) => self.factor(factor),
            TableRef::Join(join) => self.join(join),
        }
    }

    fn factor(&mut self, factor: &TableFactor) -> Bound<Input> {
        self.planner.grow(factor.span)?;
        let own_name =
            if let TableSource::Named(name) = &factor.source { Some(name) } else { None };
        // `sys.calls` is `calls` for short, since a column's qualifier is one word.
        let own_name = own_name
            .map(|name| Name::new(name.text.rsplit('.').next().unwrap_or_default(), name.span));
        let table = factor.alias.as_ref().or(own_name.as_ref());
        if let Some(table) = table.filter(|table| self.names.has_table(table)) {
            return Err(Diagnostic::error(
                table.span,
                format!("`{}` is in FROM twice", table.text),
            )
            .with_help("give each an alias of its own"));
        }
        let first = self.names.columns.len();
        let input = match &factor.source {
            TableSource::Named(name) => self.named(name, table)?,
            TableSource::Subquery(query) => {
                let planned = self.planner.query(query)?;
                self.derived(planned, table, factor.span)
            }
            TableSource::Every(_) if self.planner.is_once() => {
                return Err(Diagnostic::error(factor.span, "`every` ticks for a continuous query")
                    .with_help("use it in CREATE QUERY"));
            }
            TableSource::Every(period) => self.stream(
                Op::Ticks(grid(*period, factor.span)?, *period).leaf(),
                table,
                factor.span,
            ),
            TableSource::Unnest { array, ordinality } => self.unnest(array, *ordinality, table)?,
        };
        self.rename(first, &factor.columns)?;
        match &factor.window {
            Some(window) => self.window(input, window, first),
            None => Ok(input),
        }
    }

    fn named(&mut self, name: &Name, table: Option<&Name>) -> Bound<Input> {
        if let Some(NamedQuery { index, outputs, triggers, .. }) =
            self.planner.named_queries.iter().rfind(|named| named.name == *name).cloned()
        {
            self.planner.triggers.iter_mut().for_each(|all| all.extend(&triggers));
            let node = self.planner.read_shared(
                index,
                outputs.iter().map(|output| (output.column, output.column)).collect(),
            );
            return Ok(self.derived(Planned { node, outputs }, table, name.span));
        }
        let relation = self.planner.catalog.find_relation(name)?;
        self.planner.note_use(Key::relation(&name.text));
        if let Kind::Virtual(definition) = &relation.kind {
            return Ok(Input::Services(self.virtual_table(relation, definition, table, name.span)));
        }
        let Relation { schema, .. } = relation;
        let mut columns: Vec<_> = schema
            .columns
            .iter()
            .map(|column| self.declare(table, &column.name, Some(column.ty), Visibility::Shown))
            .collect();
        let key = columns.iter().zip(&schema.columns).filter(|(_, column)| column.is_key);
        let key: Columns = key.map(|(column, _)| *column).collect();
        if !key.is_empty() && !schema.is_stream {
            self.keyed_tables.push((key, columns.iter().copied().collect()));
        }
        let scan =
            |columns, reading| Op::Scan { relation: schema.name.clone(), columns, reading }.leaf();
        Ok(match (schema.is_stream, self.planner.is_once()) {
            (false, _) => Input::Rows(scan(columns, Reading::Table)),
            (true, false) => self.stream(scan(columns, Reading::Stream), table, name.span),
            (true, true) => {
                columns.extend(self.declare_arrival(table));
                Input::Rows(scan(columns, Reading::History))
            }
        })
    }

    /// The result of another query as an input, with columns of its own.
    pub fn derived(
        &mut self,
        Planned { node, outputs }: Planned,
        table: Option<&Name>,
        span: Span,
    ) -> Input {
        let columns = outputs.iter().map(|output| {
            (
                self.declare(table, &output.name, output.ty, Visibility::Shown),
                Expr::Column(output.column),
            )
        });
        let node = Op::Project(columns.collect()).over(node);
        if node.nature() == Nature::Stream {
            self.stream(node, table, span)
        } else {
            Input::Rows(node)
        }
    }

    fn stream(&mut self, node: Node, table: Option<&Name>, span: Span) -> Input {
        let [at, arrival] = self.declare_arrival(table);
        self.windows.missing.push(span);
        Input::Stream(node.extend(vec![(at, Expr::Now), (arrival, Expr::Arrival)]), span)
    }

    fn declare_arrival(&mut self, table: Option<&Name>) -> [ColumnId; 2] {
        let arrival = [
            self.declare(table, "at", Some(Type::Timestamp), Visibility::Hidden),
            self.planner.column("arrival"),
        ];
        self.names.arrivals.push(arrival);
        arrival
    }

    fn unnest(
        &mut self,
        written: &ast::Expr,
        ordinality: bool,
        table: Option<&Name>,
    ) -> Bound<Input> {
        let array = self.plain("UNNEST", written)?;
        let array = expr::coerce(array, Type::Json, written.span, self.zone())?;
        let element = self.declare(
            table,
            table.map_or("unnest", |table| &table.text),
            Some(Type::Json),
            Visibility::Shown,
        );
        let place = match ordinality {
            true => self.declare(table, "ordinality", Some(Type::Integer), Visibility::Shown),
            false => self.planner.column("ordinality"),
        };
        self.places.push(place);
        Ok(Input::Unnest { array, element, place })
    }

    /// Gives new names to the columns from `first` on.
    fn rename(&mut self, first: usize, names: &[Name]) -> Bound<()> {
        let mut columns = self.names.columns[first..]
            .iter_mut()
            .filter(|named| named.visibility == Visibility::Shown);
        for name in names {
            columns
                .next()
                .ok_or_else(|| Diagnostic::error(name.span, "there are more names than columns"))?
                .name = name.text.clone();
        }
        Ok(())
    }

    fn join(&mut self, join: &ast::Join) -> Bound<Input> {
        let first = self.names.columns.len();
        let left = self.input(&join.left)?;
        let middle = self.names.columns.len();
        let right = self.input(&join.right)?;
        let conditions = match &join.constraint {
            JoinConstraint::Cross => Vec::new(),
            JoinConstraint::On(condition) => {
                self.names.nearest = first;
                let conditions = self.in_clause("ON", |block| block.conditions(condition));
                self.names.nearest = 0;
                // What was bound here saw only some of the names.
                self.bound.clear();
                conditions?
            }
            JoinConstraint::Using(names) => self.merge(join, names, first, middle)?,
            JoinConstraint::Natural => {
                let shown = |columns: &[Named]| -> Vec<_> {
                    columns
                        .iter()
                        .filter(|named| named.visibility == Visibility::Shown)
                        .map(|named| Name::new(named.name.clone(), join.span))
                        .collect()
                };
                let (mut common, of_right) = (
                    shown(&self.names.columns[first..middle]),
                    shown(&self.names.columns[middle..]),
                );
                common.retain(|name| of_right.contains(name));
                self.merge(join, &common, first, middle)?
            }
        };
        let (kind, left, right) = match join.kind {
            ast::JoinKind::Inner => (JoinKind::Inner, left, right),
            ast::JoinKind::Left => (JoinKind::Left, left, right),
            ast::JoinKind::Right => (JoinKind::Left, right, left),
            ast::JoinKind::Full => (JoinKind::Full, left, right),
        };
        if let (JoinKind::Left, Input::Services(table)) = (kind, &right) {
            self.virtuals[*table].is_optional = true;
        }
        if kind == JoinKind::Inner || matches!(right, Input::Services(_)) {
            self.binding_candidates.extend_from_slice(&conditions);
        }
        Ok(Input::Join(Box::new(Joined { kind, left, right, conditions, span: join.span })))
    }

    /// `USING`: makes one column of each pair, at the front, and gives their equalities.
    fn merge(
        &mut self,
        join: &ast::Join,
        using: &[Name],
        first: usize,
        middle: usize,
    ) -> Bound<Vec<Expr>> {
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in using {
            let left = self.retire(name, first..middle, "left")?;
            let right = self.retire(name, middle..self.names.columns.len(), "right")?;
            let ty = expr::common_type(left.value.ty, right.value.ty).ok().flatten();
            let (span, zone, common) = (name.span, self.zone(), ty.unwrap_or(Type::Text));
            let condition =
                expr::compare(Comparison::Eq, left.value.clone(), right.value.clone(), span, zone)?;
            let of_left = expr::coerce(left.value, common, span, zone)?;
            let of_right = expr::coerce(right.value, common, span, zone)?;
            let expr = match join.kind {
                ast::JoinKind::Inner | ast::JoinKind::Left => of_left,
                ast::JoinKind::Right => of_right,
                ast::JoinKind::Full => Expr::Coalesce(vec![of_left, of_right]),
            };
            merged.push(Named {
                table: None,
                name: left.name,
                value: Typed { expr, ty },
                visibility: Visibility::Shown,
            });
            conditions.push(condition);
        }
        self.names.columns.splice(first..first, merged);
        Ok(conditions)
    }

    /// Takes the column `name` out of `*`, and out of reach of an unqualified name.
    fn retire(&mut self, name: &Name, range: std::ops::Range<usize>, side: &str) -> Bound<Named> {
        let columns = &mut self.names.columns[range];
        let named = names::find(columns, None, name)?.cloned().ok_or_else(|| {
            Diagnostic::error(
                name.span,
                format!("the {side} side of this join has no column `{}`", name.text),
            )
            .suggesting(&name.text, columns.iter().map(|named| &named.name))
        })?;
        columns
            .iter_mut()
            .filter(|other| other.value.expr == named.value.expr)
            .for_each(|other| other.visibility = Visibility::Qualified);
        self.mention(&named.value, name.span);
        Ok(named)
    }
}

pub fn grid(step: transom_sdk::Interval, span: Span) -> Bound<Grid> {
    Grid::new(step).ok_or_else(|| {
        Diagnostic::error(span, format!("`{step}` cannot be a step in time"))
            .with_help("use a length in one unit, such as 36 HOURS")
    })
}
