//! Short ways to write syntax that no user wrote.

use transom_sdk::{Text, Type, Value};

use crate::sql::Span;
use crate::sql::ast::*;

pub fn name(text: impl Into<Text>) -> Name {
    Name::new(text, Span::default())
}

pub fn expr(kind: ExprKind) -> Expr {
    Expr { kind, span: Span::default() }
}

pub fn column(text: impl Into<Text>) -> Expr {
    expr(ExprKind::Column { table: None, name: name(text) })
}

pub fn literal(value: impl Into<Value>) -> Expr {
    expr(ExprKind::Literal(value.into()))
}

pub fn cast(operand: Expr, to: Type) -> Expr {
    expr(ExprKind::Cast(operand.into(), to))
}

pub fn call(function: &str, args: Vec<Expr>) -> Expr {
    let (order_by, filter, over) = (Vec::new(), None, None);
    let name = name(function);
    expr(ExprKind::Call(
        Call { name, args, star: false, distinct: false, order_by, filter, over, frame: None }
            .into(),
    ))
}

pub fn item(expr: Expr, alias: Option<Text>) -> SelectItem {
    SelectItem::Expr { expr, alias: alias.map(name) }
}

pub fn from(relation: &Text, window: Option<WindowKind>) -> Vec<TableRef> {
    let span = Span::default();
    let (source, window) =
        (TableSource::Named(name(relation.clone())), window.map(|kind| Window { kind, span }));
    vec![TableRef::Factor(
        TableFactor { source, window, alias: None, columns: Vec::new(), span }.into(),
    )]
}

/// `SELECT items FROM relation WHERE filter`
pub fn select(items: Vec<SelectItem>, relation: &Text, filter: Option<Expr>) -> Query {
    let span = Span::default();
    let select = Select {
        distinct: false,
        distinct_on: Vec::new(),
        items,
        from: from(relation, None),
        filter,
        group_by: Vec::new(),
        collapse: None,
        having: None,
        held_for: None,
        span,
    };
    Query::of(QueryBody::Select(select.into()), span)
}

/// `SELECT * FROM relation`
pub fn select_all(relation: &Text) -> Query {
    select(vec![SelectItem::Wildcard { table: None, span: Span::default() }], relation, None)
}

/// Has `query` read another relation wherever `other` gives one.
pub fn redirect(query: &mut Query, other: impl FnMut(&Name) -> Option<Text>) {
    struct Redirect<F>(F);

    impl<F: FnMut(&Name) -> Option<Text>> Visitor for Redirect<F> {
        fn factor(&mut self, factor: &mut TableFactor) {
            if let TableSource::Named(read) = &mut factor.source
                && let Some(other) = self.0(read)
            {
                read.text = other;
            }
        }
    }
    query.walk(&mut Redirect(other));
}
