//! `INSERT`, `UPDATE` and `DELETE`. Each is a one-time query whose rows are then written.

use transom_sdk::{Text, Type};

use super::compile::Compiler;
use super::row_scope::RowScope;
use super::{Checked, Instance, Origin};
use crate::catalog::system::ERRORS;
use crate::catalog::{Assignment, Key, OnConflict, Relation, Rule, fold_case, refuse_repeats};
use crate::engine::{PhysicalPlan, Row, Writer};
use crate::plan::Plan;
use crate::sql::ast::{self, Name, Rewrite, SelectItem, Statement, StatementKind};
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

#[derive(Debug, PartialEq)]
enum Verb {
    /// `fixes`: from now on the table refuses writes that do not come from a rules file.
    Insert {
        on_conflict: Option<OnConflict>,
        fixes: bool,
    },
    Update,
    Delete,
}

pub(super) fn types(relation: &Relation, positions: impl IntoIterator<Item = usize>) -> Vec<Type> {
    positions.into_iter().map(|position| relation.schema.columns[position].ty).collect()
}

pub(super) fn positions<'a>(
    relation: &Relation,
    names: impl Iterator<Item = &'a Name> + Clone,
) -> Checked<Vec<usize>> {
    refuse_repeats("column", names.clone())?;
    names.map(|name| relation.column(name)).collect()
}

pub(super) fn assignments(
    relation: &Relation,
    written: &[ast::Assignment],
    scope: &mut RowScope<'_>,
) -> Checked<Vec<Assignment>> {
    let places = positions(relation, written.iter().map(|(name, _)| name))?;
    let bind = |(place, (_, value)): (usize, &ast::Assignment)| {
        Ok((place, scope.value(value, relation.schema.columns[place].ty)?))
    };
    places.into_iter().zip(written).map(bind).collect()
}

/// `SELECT table.*, values FROM table, from WHERE filter`.
pub(super) fn rows_with(written: &Rewrite, span: Span) -> ast::Query {
    let Rewrite { table, alias, assignments, from, filter } = written.clone();
    let own = (!from.is_empty()).then(|| alias.as_ref().unwrap_or(&table).clone());
    let values = assignments.into_iter().map(|(_, expr)| SelectItem::Expr { expr, alias: None });
    let items = [SelectItem::Wildcard { table: own, span }].into_iter().chain(values).collect();
    let factor = ast::TableFactor {
        span: table.span,
        source: ast::TableSource::Named(table),
        window: None,
        alias,
        columns: Vec::new(),
    };
    let from = [ast::TableRef::Factor(Box::new(factor))].into_iter().chain(from).collect();
    ast::Query::select(items, from, filter, span)
}

/// The places of the key or the `UNIQUE` that `ON CONFLICT (names)` means.
fn conflict_target(relation: &Relation, names: &[Name]) -> Checked<Vec<usize>> {
    let (columns, mut places) = (&relation.schema.columns, positions(relation, names.iter())?);
    places.sort_unstable();
    let is_unique = relation.constraints.iter().any(|it| it.rule == Rule::Unique(places.clone()));
    match names.iter().find(|name| !columns.iter().any(|it| it.is_key && name.is(&it.name))) {
        _ if is_unique || names.is_empty() => Ok(places),
        None => Ok((0..columns.len()).filter(|place| columns[*place].is_key).collect()),
        Some(name) => {
            Err(Diagnostic::error(name.span, format!("`{}` is not in the primary key", name.text))
                .with_help("name the columns of the primary key, or those of a UNIQUE"))
        }
    }
}

impl Compiler<'_> {
    pub(super) fn writable(&self, table: &Name, origin: Origin) -> Checked<&Relation> {
        match self.catalog.find_relation(table)? {
            relation if !relation.is_writable() => Err(Diagnostic::error(table.span, format!("`{}` is not a table or a stream that takes rows", table.text))),
            relation if !relation.home.is_also_here() => self.check_at_hand(relation, table.span).map(|()| relation),
            relation if relation.follows_file => Err(Diagnostic::error(table.span, format!("`{}` follows a file", table.text)).with_help("change the file")),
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

    /// Plans an `INSERT`, an `UPDATE` or a `DELETE`.
    pub fn modification(&self, statement: &Statement, origin: Origin) -> Checked<Modification> {
        let span = statement.span;
        match &statement.kind {
            StatementKind::Insert(insert) => self.insert(insert, origin, span),
            StatementKind::Update(it) | StatementKind::Delete(it) => self.rewrite(it, origin, span),
            _ => Err(Diagnostic::error(span, "this writes no rows")),
        }
    }

    /// The functions that it names are added to `uses`.
    pub(super) fn on_conflict(
        &self,
        insert: &ast::Insert,
        relation: &Relation,
        uses: &mut Vec<Key>,
    ) -> Checked<Option<OnConflict>> {
        let Some(written) = &insert.on_conflict else { return Ok(None) };
        let columns = conflict_target(relation, &written.columns)?;
        let Some(update) = &written.update else {
            return Ok(Some(OnConflict { columns, assignments: Vec::new(), condition: None }));
        };
        let (table, schema) = (&insert.table, &*relation.schema);
        if !schema.columns.iter().any(|it| it.is_key)
            && !relation.constraints.iter().any(|it| matches!(it.rule, Rule::Unique(_)))
        {
            let message =
                format!("`{}` has no PRIMARY KEY or UNIQUE, so no row can conflict", table.text);
            return Err(Diagnostic::error(table.span, message));
        }
        let names =
            [insert.alias.as_ref().unwrap_or(table).clone(), Name::new("excluded", table.span)];
        let mut scope = RowScope::new(*self, names.map(|name| (name, schema)).into());
        let assignments = assignments(relation, &update.assignments, &mut scope)?;
        let condition = update.filter.as_ref().map(|it| scope.condition(it)).transpose()?;
        uses.extend(scope.uses);
        Ok(Some(OnConflict { columns, assignments, condition }))
    }

    /// Refuses to have a rules file fill a table that a query writes to.
    fn refuse_if_written(&self, table: &Name) -> Checked<()> {
        let Some(query) = self.catalog.writers(&table.text).next().map(|it| it.title()) else {
            return Ok(());
        };
        let message = format!("{query} writes to `{}`, so a rules file cannot fill it", table.text);
        Err(Diagnostic::error(table.span, message)
            .with_help("only seed it, with INSERT … ON CONFLICT DO NOTHING"))
    }

    fn insert(&self, insert: &ast::Insert, origin: Origin, span: Span) -> Checked<Modification> {
        let relation = self.writable(&insert.table, origin)?;
        let schema = &relation.schema;
        let on_conflict = self.on_conflict(insert, relation, &mut Vec::new())?;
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
        let fixes = origin == Origin::RulesFile && on_conflict.is_none() && !schema.is_stream;
        if fixes {
            self.refuse_if_written(&insert.table)?;
        }
        Ok(Modification {
            table: schema.name.clone(),
            width,
            rows: self.build_once(rows),
            targets,
            verb: Verb::Insert { on_conflict, fixes },
            span,
        })
    }

    fn rewrite(&self, written: &Rewrite, origin: Origin, span: Span) -> Checked<Modification> {
        let Rewrite { table, assignments, .. } = written;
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
        let verb = if assignments.is_empty() { Verb::Delete } else { Verb::Update };
        let (width, targets) = (
            relation.schema.columns.len(),
            positions(relation, assignments.iter().map(|(name, _)| name))?,
        );
        let query = rows_with(written, span);
        let rows =
            self.plan_rows(&query, &types(relation, (0..width).chain(targets.iter().copied())))?;
        // Of its own table it changes the share that is here.
        self.check_presence(rows.uses.iter().filter(|used| !table.is(used.name())), query.span)?;
        Ok(Modification {
            table: relation.schema.name.clone(),
            width,
            rows: self.build_once(rows),
            targets,
            verb,
            span,
        })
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

    /// Carries out all of a transaction or none, and says how many rows stay written.
    pub(super) fn modify_all(&mut self, all: Vec<Modification>, commits: bool) -> Checked<usize> {
        // A row that is too late for its stream is reported there.
        let tables = all.iter().map(|it| fold_case(&it.table)).chain([ERRORS.into()]);
        let savepoint = self.engine.savepoint(tables);
        let count = all.into_iter().map(|it| self.modify(it)).sum::<Checked<usize>>();
        if commits && count.is_ok() {
            return count;
        }
        self.engine.roll_back(savepoint);
        count.map(|_| 0)
    }
}

impl Modification {
    /// Those that it reads or writes, in lower case.
    pub fn relations(&self) -> impl Iterator<Item = Text> {
        let read = self.rows.program.scans().map(|(_, scan)| &scan.schema.name);
        read.chain([&self.table]).map(|name| fold_case(name))
    }

    fn write(&self, rows: Vec<Row>, writer: &mut Writer<'_>) -> Result<usize, String> {
        let (old_width, on_conflict) = match &self.verb {
            Verb::Insert { on_conflict, .. } => (0, on_conflict.as_ref()),
            Verb::Update | Verb::Delete => (self.width, None),
        };
        // All leave before any enters, so that an UPDATE may swap two keys. A row that a join has
        // matched several times leaves only once.
        let mut due = Vec::with_capacity(rows.len());
        for row in rows {
            due.extend((old_width == 0 || writer.take(&row[..old_width])?).then_some(row));
        }
        if self.verb == Verb::Delete {
            return Ok(due.len());
        }
        let mut count = 0;
        for row in due {
            let (old, assigned) = row.split_at(old_width);
            let mut values: Vec<_> =
                (0..self.width).map(|position| old.get(position).cloned()).collect();
            self.targets
                .iter()
                .zip(assigned)
                .for_each(|(target, value)| values[*target] = Some(value.clone()));
            count += usize::from(writer.insert(values, on_conflict)?.is_some());
        }
        Ok(count)
    }
}
