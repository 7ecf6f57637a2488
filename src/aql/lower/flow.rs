//! A stream of the graph: where SQL finds it, and what the text may call its elements.

use std::collections::BTreeSet;

use transom_sdk::{Schema, Text};

use super::sql;
use crate::aql::Checked;
use crate::aql::syntax::{Extent, Window};
use crate::catalog::fold_case;
use crate::sql::ast::{Expr, ExprKind, Name};
use crate::sql::{Diagnostic, Span};

/// The built-in source, and its one element.
pub const TIME: &str = "TIME";

#[derive(Clone)]
pub struct Flow {
    pub relation: Name,
    pub place: Place,
    pub columns: Vec<Column>,
    /// A window that was put on it upstream, and that waits for an Aggregate or a Join.
    pub window: Option<Window>,
    /// Such a window also counts the items that a Filter rejects. So they travel on with it, and
    /// this further column is true only for the others.
    pub kept: Option<Name>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Catalog,
    Clock,
    Part(usize),
}

#[derive(Clone)]
pub struct Column {
    pub name: Name,
    /// The streams that it has come through, each with its name there, all in lower case.
    pub origins: BTreeSet<(Text, Text)>,
}

impl Column {
    pub fn new(name: Name) -> Self {
        Self { name, origins: BTreeSet::new() }
    }
}

impl Flow {
    pub fn new(relation: Name, place: Place, columns: Vec<Column>) -> Self {
        Self { relation, place, columns, window: None, kept: None }
    }

    pub fn of_catalog(name: &Name, schema: &Schema) -> Self {
        let columns =
            schema.columns.iter().map(|it| Column::new(Name::new(it.name.clone(), name.span)));
        let mut flow = Self::new(name.clone(), Place::Catalog, columns.collect());
        flow.known_as(&name.text);
        flow
    }

    pub fn clock(name: &Name) -> Self {
        let mut flow =
            Self::new(name.clone(), Place::Clock, vec![Column::new(Name::new(TIME, name.span))]);
        flow.known_as(TIME);
        flow
    }

    /// Lets `stream.element` mean its elements, here and downstream.
    pub fn known_as(&mut self, stream: &str) {
        for column in &mut self.columns {
            column.origins.insert((fold_case(stream), column.name.key()));
        }
    }

    /// Makes these the streams that `$1`, `$2`… mean.
    pub fn number(flows: &mut [Self]) {
        for (flow, number) in flows.iter_mut().zip(1..) {
            for column in &mut flow.columns {
                column.origins.retain(|(stream, _)| !stream.starts_with('$'));
            }
            flow.known_as(&format!("${number}"));
        }
    }

    /// The positions of the columns that `[stream.]name` may mean.
    pub fn matches(&self, stream: Option<&Name>, name: &Name) -> Vec<usize> {
        let origin = stream.map(|stream| (stream.key(), name.key()));
        let is_meant = |column: &Column| match &origin {
            Some(origin) => column.origins.contains(origin),
            None => column.name == *name,
        };
        (0..self.columns.len()).filter(|at| is_meant(&self.columns[*at])).collect()
    }

    /// The position of the column that a reference means.
    pub fn find(&self, reference: &Expr) -> Checked<usize> {
        let ExprKind::Column { table, name } = &reference.kind else {
            return Err(Diagnostic::error(reference.span, "expected the name of an element"));
        };
        match self.matches(table.as_ref(), name)[..] {
            [only] => Ok(only),
            [] => Err(unknown(&[self], table.as_ref(), name)),
            _ => Err(ambiguous(name)),
        }
    }

    /// `window`, with the elements that it goes by under their plain names.
    pub fn localised(&self, window: &Window) -> Checked<Window> {
        let mut window = window.clone();
        let on = if let Extent::Value { on, .. } = &mut window.extent { Some(on) } else { None };
        for reference in window.partition.iter_mut().chain(on) {
            let name = &self.columns[self.find(reference)?].name;
            *reference = sql::column(None, &Name::new(name.text.clone(), reference.span));
        }
        Ok(window)
    }

    /// Its window, if that goes by the clock alone, and so holds whatever operators come between.
    pub fn timed_window(&self) -> Option<&Window> {
        let is_timed =
            |it: &&Window| matches!(it.extent, Extent::Time { .. }) && it.partition.is_empty();
        self.window.as_ref().filter(is_timed)
    }

    /// The window by the clock that all these streams have, if there is one.
    pub fn shared_window(flows: &[Self]) -> Option<Window> {
        let first = flows.first()?.timed_window()?;
        flows.iter().all(|flow| flow.timed_window() == Some(first)).then(|| first.clone())
    }

    /// A name for a further column.
    pub fn spare_name(&self, stem: &str, span: Span) -> Name {
        let names = self.columns.iter().map(|column| &column.name).chain(&self.kept);
        Namer::avoiding(names).fresh(stem, span)
    }
}

pub fn unknown(flows: &[&Flow], stream: Option<&Name>, name: &Name) -> Diagnostic {
    let columns = || flows.iter().flat_map(|flow| &flow.columns);
    let is_known =
        |stream: &&Name| columns().flat_map(|it| &it.origins).any(|(it, _)| stream.is(it));
    let message = match stream {
        Some(stream) if !is_known(&stream) => {
            let message = format!("no element of `{}` reaches this operator", stream.text);
            return Diagnostic::error(stream.span, message);
        }
        Some(stream) => format!("`{}` has no element `{}` here", stream.text, name.text),
        None => format!("there is no element `{}` here", name.text),
    };
    let names: Vec<_> = columns().map(|column| &*column.name.text).take(20).collect();
    Diagnostic::error(name.span, message)
        .with_help(format!("the elements are `{}`", names.join("`, `")))
        .suggesting(&name.text, columns().map(|column| &column.name.text))
}

pub fn ambiguous(name: &Name) -> Diagnostic {
    Diagnostic::error(name.span, format!("`{}` could be more than one element", name.text))
        .with_help(format!("say whose it is, as in `$1.{}`", name.text))
}

/// Makes up names that are not taken.
pub struct Namer(pub BTreeSet<Text>);

impl Namer {
    pub fn avoiding<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        Self(names.into_iter().map(Name::key).collect())
    }

    /// The first that is free of `stem`, `stem_2`, `stem_3`…
    pub fn fresh(&mut self, stem: &str, span: Span) -> Name {
        let mut names =
            std::iter::once(stem.to_owned()).chain((2..).map(|n| format!("{stem}_{n}")));
        Name::new(names.find(|name| self.0.insert(fold_case(name))).unwrap_or_default(), span)
    }
}

/// Numbers each column whose name an earlier one has, as the columns of a SQL query are.
pub fn distinct(mut columns: Vec<Column>) -> Vec<Column> {
    let mut namer = Namer::avoiding(columns.iter().map(|column| &column.name));
    let mut seen = BTreeSet::new();
    for Column { name, .. } in columns.iter_mut().filter(|column| !seen.insert(column.name.key())) {
        *name = namer.fresh(&name.text, name.span);
    }
    columns
}
