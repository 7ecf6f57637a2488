//! `SHOW`, `DESCRIBE` and `EXPLAIN`.

use transom_sdk::{Column, Value};

use super::Checked;
use crate::catalog::system::SERVICES;
use crate::catalog::{
    Entry, Key, Kind, Object, OwnOptions, PlanLine, Relation, VirtualTable, fold_case, noun,
};
use crate::engine::{Answer, Engine, Row, StepFigures};
use crate::sql::ast::{Explain, Name, ObjectKind, QueryDef};
use crate::sql::{Diagnostic, secrets};

fn answer<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Value; N]>,
) -> Answer {
    Answer {
        columns: columns.map(Into::into).into(),
        rows: rows.into_iter().map(Row::from).collect(),
        is_plan: false,
    }
}

fn definitions<'a>(entries: impl Iterator<Item = &'a Entry>) -> Answer {
    let definition = |entry: &Entry| match entry.role() {
        Some(_) => Some(secrets::hide(&entry.definition)),
        None => Some(entry.definition.clone()).filter(|definition| !definition.is_empty()),
    };
    answer(
        ["name", "kind", "definition"],
        entries.map(|entry| {
            [entry.name.clone().into(), noun(entry.kind).into(), definition(entry).into()]
        }),
    )
}

fn stored_column(column: &Column) -> [Value; 3] {
    let notes = [
        column.is_key.then(|| "primary key".to_owned()),
        column.not_null.then(|| "not null".to_owned()),
        column.path.as_ref().map(|path| format!("path {path}")),
    ];
    let notes = Some(notes.into_iter().flatten().collect::<Vec<_>>().join(", "))
        .filter(|notes| !notes.is_empty());
    [column.name.clone().into(), column.ty.to_string().into(), notes.into()]
}

fn virtual_columns(table: &VirtualTable) -> impl Iterator<Item = [Value; 3]> {
    table.columns.iter().enumerate().map(|(position, (field, is_virtual))| {
        let roles = table.patterns.iter().filter_map(|pattern| {
            let role = [(&pattern.inputs, "input"), (&pattern.outputs, "output")]
                .into_iter()
                .find(|(columns, _)| columns.contains(&position))?
                .1;
            Some(format!("{role} of {}", pattern.method.function.name))
        });
        let notes: Vec<_> = [if *is_virtual { "virtual" } else { "attribute" }.to_owned()]
            .into_iter()
            .chain(roles)
            .collect();
        [field.name.clone().into(), field.ty.to_string().into(), notes.join(", ").into()]
    })
}

/// Puts a sink's plan under its name.
pub fn headed(sink: &str, plan: Vec<PlanLine>) -> impl Iterator<Item = PlanLine> + use<> {
    let heading = PlanLine { depth: 0, title: format!("Stream \"{sink}\""), keeps: None };
    let lines = plan.into_iter().map(|line| PlanLine { depth: line.depth + 1, ..line });
    [heading].into_iter().chain(lines)
}

/// A plan, after what there is to say of the parts that feed it.
pub fn laid_out(layout: &[String], plan: Vec<PlanLine>) -> Vec<PlanLine> {
    let line = |title: &String| PlanLine { depth: 0, title: title.clone(), keeps: None };
    let indent =
        |line: PlanLine| PlanLine { depth: line.depth + usize::from(!layout.is_empty()), ..line };
    layout.iter().map(line).chain(plan.into_iter().map(indent)).collect()
}

impl Engine {
    /// A query's plan, with the figures of each step for as long as it runs.
    pub fn plan_of(&self, query: &str) -> Option<Vec<(PlanLine, StepFigures)>> {
        let Kind::Query { plan, .. } = &self.catalog.relation(query)?.kind else { return None };
        let id = self.named_queries.get(&fold_case(query))?.as_ref().ok();
        let running = id.and_then(|id| self.queries.get(id));
        let figures = running.into_iter().flat_map(|query| {
            query.circuit.figures(|node| {
                let scan = query.feed.sources.iter().find(|source| source.node == node);
                let table = scan.and_then(|scan| self.tables.get(&scan.relation));
                table.map_or(0, |table| table.readers.withheld_from(query.circuit.caller().id))
            })
        });
        Some(
            plan.iter()
                .cloned()
                .zip(figures.chain(std::iter::repeat(StepFigures::default())))
                .collect(),
        )
    }

    pub(super) fn show(&self, kind: ObjectKind) -> Answer {
        if let Some(table) = self.tables.get(SERVICES).filter(|_| kind == ObjectKind::Service) {
            let columns = table.schema.columns.iter().map(|column| column.name.clone()).collect();
            return Answer {
                columns,
                rows: self.services.known.keys().filter_map(|key| self.service_row(key)).collect(),
                is_plan: false,
            };
        }
        definitions(self.catalog.entries().filter(|entry| {
            entry.kind == kind
                || (entry.kind, kind) == (ObjectKind::VirtualTable, ObjectKind::Table)
                || (entry.kind, kind) == (ObjectKind::Aql, ObjectKind::Query)
        }))
    }

    /// A relation's columns, or the definition of anything else.
    pub(super) fn describe(&self, name: &Name) -> Checked<Answer> {
        const COLUMNS: [&str; 3] = ["name", "type", "notes"];
        let others: Vec<_> = self.catalog.entries().filter(|entry| name.is(&entry.name)).collect();
        match self.catalog.get(&Key::relation(&name.text)).map(|entry| &entry.object) {
            Some(Object::Relation(Relation { kind: Kind::Virtual(table), .. })) => {
                Ok(answer(COLUMNS, virtual_columns(table)))
            }
            Some(Object::Relation(relation)) => {
                Ok(answer(COLUMNS, relation.schema.columns.iter().map(stored_column)))
            }
            _ if !others.is_empty() => Ok(definitions(others.into_iter())),
            _ => Err(Diagnostic::error(
                name.span,
                format!("there is nothing called `{}`", name.text),
            )
            .suggesting(&name.text, self.catalog.entries().map(|entry| &entry.name))),
        }
    }

    fn saved_plan(&self, name: &Name) -> Checked<Vec<PlanLine>> {
        match &self.catalog.find_relation(name)?.kind {
            Kind::Query { plan, layout } => Ok(laid_out(layout, plan.clone())),
            _ => Err(Diagnostic::error(name.span, format!("`{}` is not a query", name.text))),
        }
    }

    pub(super) fn explain(&self, subject: &Explain) -> Checked<Answer> {
        let of_definition = |name: &Name, definition: &QueryDef| {
            let mut options = OwnOptions::new(&definition.options);
            let launch = self.plan_query(name, definition, &mut options)?;
            Ok(laid_out(&launch.layout, launch.plan.explain()))
        };
        let lines = match subject {
            Explain::Create { name, definition } => of_definition(name, definition)?,
            Explain::Query(query) => of_definition(
                &Name::new("SELECT", query.span),
                &QueryDef {
                    schedule: None,
                    keep: None,
                    options: Vec::new(),
                    query: (**query).clone(),
                },
            )?,
            Explain::Aql { name, definition } => self.explain_aql(name, definition)?,
            Explain::Named(name) => match self.catalog.aql(&name.text) {
                None => self.saved_plan(name)?,
                Some(aql) => {
                    let mut lines = Vec::new();
                    for sink in self.catalog.sinks(aql) {
                        let plan = self.saved_plan(&Name::new(sink.name.clone(), name.span))?;
                        lines.extend(headed(&sink.name, plan));
                    }
                    lines
                }
            },
        };
        let lines = lines.into_iter().map(|line| [line.to_string().into()]);
        Ok(Answer { is_plan: true, ..answer(["plan"], lines) })
    }
}
