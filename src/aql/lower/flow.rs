//! A stream of the graph: what the text may call its elements, and how SQL reads it as an entry of `FROM`.

use std::collections::BTreeSet;

use transom_sdk::{Schema, Text};

use super::sql;
use crate::aql::Checked;
use crate::aql::syntax::{Extent, Window};
use crate::catalog::fold_case;
use crate::plan::takes_over;
use crate::sql::ast::{self, Expr, ExprKind, Name, TableFactor, TableRef, TableSource};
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

fn unknown(flows: &[&Flow], stream: Option<&Name>, name: &Name) -> Diagnostic {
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

fn ambiguous(name: &Name) -> Diagnostic {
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

/// SQL's hidden columns, which an element of the same name would hide for good.
pub const AT: &str = "at";
pub const BATCH: &str = "batch";

/// What AQL calls some of SQL's functions.
const SYNONYMS: [(&str, &str); 2] = [("previous", "lag"), ("enumerate", "row_number")];

pub struct Input<'f> {
    pub flow: &'f Flow,
    /// Only where `FROM` has other entries.
    alias: Option<Name>,
    /// What SQL calls its columns here.
    names: Vec<Name>,
    span: Span,
}

impl<'f> Input<'f> {
    /// `span` is that of the operator that reads it.
    pub fn new(flow: &'f Flow, span: Span) -> Checked<Self> {
        if flow.place == Place::Clock {
            return Err(Diagnostic::error(flow.relation.span, "TIME has no items of its own")
                .with_help("Merge() it with a stream, to add the time to that stream's items"));
        }
        let mut namer = Namer::avoiding(flow.columns.iter().map(|column| &column.name));
        let names = flow.columns.iter().map(|column| match &column.name {
            name if name.is(AT) || name.is(BATCH) => namer.fresh(&name.text, span),
            name => Name::new(name.text.clone(), span),
        });
        Ok(Self { flow, alias: None, names: names.collect(), span })
    }

    /// As `$1` or `$2`, beside another entry.
    pub fn numbered(flow: &'f Flow, number: usize, span: Span) -> Checked<Self> {
        Ok(Self { alias: Some(Name::new(format!("${number}"), span)), ..Self::new(flow, span)? })
    }

    pub fn from(&self, window: Option<ast::Window>) -> TableRef {
        let is_renamed = !self.names.iter().eq(self.flow.columns.iter().map(|column| &column.name));
        let relation = Name::new(self.flow.relation.text.clone(), self.span);
        TableRef::Factor(Box::new(TableFactor {
            alias: self.alias.clone().or(is_renamed.then(|| Name::new("$1", self.span))),
            source: TableSource::Named(relation),
            window,
            columns: if is_renamed { self.names.clone() } else { Vec::new() },
            span: self.span,
        }))
    }

    pub fn column(&self, position: usize) -> Expr {
        sql::column(self.alias.as_ref(), &self.names[position])
    }

    pub fn columns(&self) -> impl Iterator<Item = Expr> {
        (0..self.names.len()).map(|position| self.column(position))
    }

    /// Each column under its own name, and then the mark of what is kept.
    pub fn items(&self) -> Vec<(Expr, Name)> {
        let names = self.flow.columns.iter().map(|column| column.name.clone());
        self.columns().zip(names).chain(self.kept().zip(self.flow.kept.clone())).collect()
    }

    pub fn hidden(&self, name: &str) -> Expr {
        sql::column(self.alias.as_ref(), &Name::new(name, self.span))
    }

    pub fn kept(&self) -> Option<Expr> {
        self.flow.kept.as_ref().map(|kept| self.hidden(&kept.text))
    }

    pub fn reference(&self, written: &Expr) -> Checked<Expr> {
        Ok(Expr { span: written.span, ..self.column(self.flow.find(written)?) })
    }

    pub fn references(&self, written: &[Expr]) -> Checked<Vec<Expr>> {
        written.iter().map(|reference| self.reference(reference)).collect()
    }

    /// An expression for each item by itself, which may remember earlier items of its partition.
    /// It is not worked out for rejected items, so they cause no faults.
    pub fn rowwise(&self, written: &Expr, partition: &[Expr]) -> Checked<Expr> {
        let memory = self.references(partition)?.into_iter().chain(self.kept()).collect();
        let expr =
            Scope { inputs: &[self], services: None, memory: Some(memory) }.resolved(written)?;
        Ok(match self.kept() {
            Some(kept) if !matches!(expr.kind, ExprKind::Column { .. }) => sql::only_if(kept, expr),
            _ => expr,
        })
    }
}

/// What the names in an operator's expressions mean.
pub struct Scope<'s> {
    pub inputs: &'s [&'s Input<'s>],
    /// The virtual table that a Call reads.
    pub services: Option<&'s Name>,
    /// The keys of `OVER`, in an operator that can remember earlier items.
    pub memory: Option<Vec<Expr>>,
}

impl<'s> Scope<'s> {
    pub fn of(inputs: &'s [&'s Input<'s>]) -> Self {
        Self { inputs, services: None, memory: None }
    }

    pub fn resolved(&self, written: &Expr) -> Checked<Expr> {
        let mut expr = written.clone();
        self.resolve(&mut expr).map(|()| expr)
    }

    fn resolve(&self, expr: &mut Expr) -> Checked<()> {
        expr.children_mut().into_iter().try_for_each(|child| self.resolve(child))?;
        match &mut expr.kind {
            ExprKind::Column { table: Some(table), .. } if self.services == Some(table) => {}
            ExprKind::Column { table, name } => expr.kind = self.column(table.as_ref(), name)?.kind,
            ExprKind::Call(call) => {
                let written = call.name.text.clone();
                if let Some((_, sql)) = SYNONYMS.iter().find(|(ours, _)| call.name.is(ours)) {
                    call.name.text = (*sql).into();
                }
                if takes_over(&call.name.key()) {
                    let keys = self.memory.clone().ok_or_else(|| {
                        Diagnostic::error(expr.span, format!("`{written}` cannot be used here"))
                            .with_help("compute it in a Map before this operator")
                    })?;
                    call.over.get_or_insert_default().extend(keys);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn column(&self, stream: Option<&Name>, name: &Name) -> Checked<Expr> {
        let mut found = Vec::new();
        for input in self.inputs {
            let positions = input.flow.matches(stream, name).into_iter();
            found.extend(positions.map(|position| input.column(position)));
        }
        if found.is_empty() && name.is(AT) {
            let is_meant = |input: &&&Input| stream.is_none() || stream == input.alias.as_ref();
            found.extend(self.inputs.iter().filter(is_meant).map(|input| input.hidden(AT)));
        }
        let flows: Vec<_> = self.inputs.iter().map(|input| input.flow).collect();
        match found.pop() {
            Some(only) if found.is_empty() => Ok(only),
            Some(_) => Err(ambiguous(name)),
            None => Err(unknown(&flows, stream, name)),
        }
    }
}
