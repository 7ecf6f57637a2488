//! `INSERT`, `UPDATE` and `DELETE`. Each is a one-time query whose rows are then written.

use transom_sdk::{Text, Type};

use super::compile::Compiler;
use super::{Checked, Command, Instance, Origin};
use crate::catalog::{Relation, fold_case, refuse_repeats};
use crate::engine::{PhysicalPlan, Row, Writer};
use crate::plan::Plan;
use crate::sql::ast::{self, Name, SelectItem};
use crate::sql::{Diagnostic, Span};

#[derive(Debug)]
pub struct Modification {
    pub(super) table: Text,
    width: usize,
    pub(super) rows: PhysicalPlan,
    /// Where each value of a row goes. For `UPDATE` these come after the old row.
    targets: Vec<usize>,
    verb: Verb,
    span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verb {
    /// `fixes`: from now on the table refuses writes that do not come from a rules file.
    Insert {
        skips_conflicts: bool,
        fixes: bool,
    },
    Update,
    Delete,
}

pub(super) fn types(relation: &Relation, positions: impl IntoIterator<Item = usize>) -> Vec<Type> {
    positions.into_iter().map(|position| relation.schema.columns[position].ty).collect()
}

fn positions<'a>(
    relation: &Relation,
    names: impl Iterator<Item = &'a Name> + Clone,
) -> Checked<Vec<usize>> {
    refuse_repeats("column", names.clone())?;
    names.map(|name| relation.column(name)).collect()
}

/// `SELECT *, values FROM table WHERE filter`.
pub(super) fn rows_with(
    table: &Name,
    alias: Option<&Name>,
    values: impl Iterator<Item = ast::Expr>,
    filter: Option<&ast::Expr>,
    span: Span,
) -> ast::Query {
    let items = [SelectItem::Wildcard { table: None, span }]
        .into_iter()
        .chain(values.map(|expr| SelectItem::Expr { expr, alias: None }))
        .collect();
    let factor = ast::TableFactor {
        source: ast::TableSource::Named(table.clone()),
        window: None,
        alias: alias.cloned(),
        columns: Vec::new(),
        span: table.span,
    };
    let from = vec![ast::TableRef::Factor(Box::new(factor))];
    let select = ast::Select {
        distinct: false,
        items,
        from,
        filter: filter.cloned(),
        group_by: Vec::new(),
        collapse: None,
        having: None,
        held_for: None,
        span,
    };
    ast::Query {
        with: Vec::new(),
        body: ast::QueryBody::Select(Box::new(select)),
        order_by: Vec::new(),
        offset: None,
        limit: None,
        stream: None,
        throttle: None,
        span,
    }
}

impl Compiler<'_> {
    fn writable(&self, table: &Name, origin: Origin) -> Checked<&Relation> {
        match self.catalog.find_relation(table)? {
            relation if !relation.is_writable() => Err(Diagnostic::error(table.span, format!("`{}` is not a table or a stream that takes rows", table.text))),
            relation if !relation.home.is_also_here() => self.check_at_hand(relation, table.span).map(|()| relation),
            relation if relation.is_fixed && origin == Origin::Request => {
                Err(Diagnostic::error(table.span, format!("`{}` holds exactly the rows that a rules file inserts", table.text))
                    .with_help("change the file, or have it only seed the table with INSERT … ON CONFLICT DO NOTHING"))
            }
            relation => Ok(relation),
        }
    }

    pub(super) fn plan_rows(&self, query: &ast::Query, types: &[Type]) -> Checked<Plan> {
        let plan = self.one_time_planner().plan_assignment(query, types)?;
        if plan.calls().next().is_some() {
            return Err(Diagnostic::error(
                query.span,
                "a statement that writes rows cannot call services",
            )
            .with_help("use CALL, a SELECT or a query for that"));
        }
        Ok(plan)
    }

    pub fn insert(&self, insert: &ast::Insert, origin: Origin, span: Span) -> Checked<Command> {
        let relation = self.writable(&insert.table, origin)?;
        let (schema, skips_conflicts) = (&relation.schema, insert.skip_conflicts.is_some());
        for name in insert.skip_conflicts.iter().flatten() {
            if !schema.columns[relation.column(name)?].is_key {
                return Err(Diagnostic::error(
                    name.span,
                    format!("`{}` is not in the primary key", name.text),
                ));
            }
        }
        let width = schema.columns.len();
        let targets = match (&insert.columns[..], &insert.source.body) {
            // As in PostgreSQL, the last columns may be left to their defaults.
            ([], ast::QueryBody::Values(rows)) => {
                (0..rows.first().map_or(width, Vec::len).min(width)).collect()
            }
            ([], _) => (0..width).collect(),
            (names, _) => positions(relation, names.iter())?,
        };
        let rows = self.plan_rows(&insert.source, &types(relation, targets.iter().copied()))?;
        self.check_presence(&rows.uses, insert.source.span)?;
        let verb = Verb::Insert {
            skips_conflicts,
            fixes: origin == Origin::RulesFile && !skips_conflicts && !schema.is_stream,
        };
        Ok(Command::Modify(Box::new(Modification {
            table: schema.name.clone(),
            width,
            rows: self.build_once(rows),
            targets,
            verb,
            span,
        })))
    }

    /// `UPDATE`, or with no assignments `DELETE`.
    pub fn rewrite(
        &self,
        (table, alias): (&Name, Option<&Name>),
        assignments: Option<&Vec<(Name, ast::Expr)>>,
        filter: Option<&ast::Expr>,
        origin: Origin,
        span: Span,
    ) -> Checked<Command> {
        let relation = match self.catalog.find_relation(table)? {
            relation if relation.is_dead_letters() && origin == Origin::Request => relation,
            _ => self.writable(table, origin)?,
        };
        if relation.schema.is_stream {
            return Err(Diagnostic::error(
                table.span,
                format!("`{}` is a stream, whose rows only arrive", table.text),
            ));
        }
        let (verb, assignments) =
            assignments.map_or((Verb::Delete, &[][..]), |assignments| (Verb::Update, assignments));
        let (width, targets) = (
            relation.schema.columns.len(),
            positions(relation, assignments.iter().map(|(name, _)| name))?,
        );
        let query = rows_with(
            table,
            alias,
            assignments.iter().map(|(_, value)| value.clone()),
            filter,
            span,
        );
        let rows =
            self.plan_rows(&query, &types(relation, (0..width).chain(targets.iter().copied())))?;
        // Of its own table it changes the share that is here.
        self.check_presence(rows.uses.iter().filter(|used| !table.is(used.name())), query.span)?;
        Ok(Command::Modify(Box::new(Modification {
            table: relation.schema.name.clone(),
            width,
            rows: self.build_once(rows),
            targets,
            verb,
            span,
        })))
    }
}

impl Instance {
    /// Says how many rows were written.
    pub(super) fn modify(&mut self, modification: Modification) -> Checked<usize> {
        let refused = |why: String| Diagnostic::error(modification.span, why);
        let rows = self.engine.evaluate(modification.rows.clone()).map_err(refused)?;
        let count = self
            .engine
            .transact(&modification.table, |writer| modification.write(rows, writer))
            .map_err(|refusal| refused(refusal.to_string()))?;
        if matches!(modification.verb, Verb::Insert { fixes: true, .. }) {
            self.catalog.set_fixed(&modification.table, true);
        }
        Ok(count)
    }
}

impl Modification {
    /// Those that it reads or writes, in lower case.
    pub fn relations(&self) -> impl Iterator<Item = Text> {
        let read = self.rows.program.scans().map(|(_, scan)| &scan.schema.name);
        read.chain([&self.table]).map(|name| fold_case(name))
    }

    fn write(&self, rows: Vec<Row>, writer: &mut Writer<'_>) -> Result<usize, String> {
        let (old_width, skips_conflicts) = match self.verb {
            Verb::Insert { skips_conflicts, .. } => (0, skips_conflicts),
            Verb::Update | Verb::Delete => (self.width, false),
        };
        // All leave before any enters, so that an UPDATE may swap two keys.
        if old_width > 0 {
            rows.iter().try_for_each(|row| writer.delete(&row[..old_width]))?;
        }
        if self.verb == Verb::Delete {
            return Ok(rows.len());
        }
        let mut count = 0;
        for row in rows {
            let (old, assigned) = row.split_at(old_width);
            let mut values: Vec<_> =
                (0..self.width).map(|position| old.get(position).cloned()).collect();
            self.targets
                .iter()
                .zip(assigned)
                .for_each(|(target, value)| values[*target] = Some(value.clone()));
            count += usize::from(writer.insert(values, skips_conflicts)?);
        }
        Ok(count)
    }
}
