//! A stream as an entry of `FROM`, and expressions over such entries.

use super::flow::{Flow, Namer, Place, ambiguous, unknown};
use super::sql;
use crate::aql::Checked;
use crate::plan::takes_over;
use crate::sql::ast::{Expr, ExprKind, Name, TableFactor, TableRef, TableSource, Window};
use crate::sql::{Diagnostic, Span};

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

    pub fn from(&self, window: Option<Window>) -> TableRef {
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
