//! Short ways to write SQL's syntax tree.

use transom_sdk::Value;

use crate::sql::Span;
use crate::sql::ast::{
    BinaryOp, Call, Expr, ExprKind, Name, Query, QueryBody, Select, SelectItem, SetOp, StreamKind,
    TableFactor, TableRef, TableSource,
};

pub fn column(table: Option<&Name>, name: &Name) -> Expr {
    Expr { kind: ExprKind::Column { table: table.cloned(), name: name.clone() }, span: name.span }
}

pub fn literal(value: impl Into<Value>, span: Span) -> Expr {
    Expr { kind: ExprKind::Literal(value.into()), span }
}

pub fn binary(left: Expr, op: BinaryOp, right: Expr) -> Expr {
    Expr { span: right.span, kind: ExprKind::Binary { op, left: left.into(), right: right.into() } }
}

/// `name(args)`, with `OVER (PARTITION BY keys)` if there is a list of keys.
pub fn call(name: &str, args: Vec<Expr>, over: Option<Vec<Expr>>, span: Span) -> Expr {
    Expr {
        kind: ExprKind::Call(Call { over, ..Call::bare(Name::new(name, span), args) }.into()),
        span,
    }
}

/// `count(*) > 0`
pub fn has_rows(span: Span) -> Expr {
    let count = Call { star: true, ..Call::bare(Name::new("count", span), Vec::new()) };
    binary(Expr { kind: ExprKind::Call(count.into()), span }, BinaryOp::Greater, literal(0, span))
}

/// `CASE WHEN condition THEN value END`
pub fn only_if(condition: Expr, value: Expr) -> Expr {
    let span = value.span;
    let branches = vec![(condition, value)];
    Expr { kind: ExprKind::Case { operand: None, branches, otherwise: None }, span }
}

/// The conditions joined by `AND`, if there are any.
pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    let terms = conditions.into_iter().flat_map(|condition| match condition.kind {
        ExprKind::And(terms) => terms,
        _ => vec![condition],
    });
    match <[Expr; 1]>::try_from(terms.collect::<Vec<_>>()) {
        Ok([only]) => Some(only),
        Err(terms) => Some(Expr { span: terms.first()?.span, kind: ExprKind::And(terms) }),
    }
}

/// The conditions joined by `OR`, if there are any.
pub fn any(conditions: Vec<Expr>) -> Option<Expr> {
    match <[Expr; 1]>::try_from(conditions) {
        Ok([only]) => Some(only),
        Err(terms) => Some(Expr { span: terms.first()?.span, kind: ExprKind::Or(terms) }),
    }
}

/// The `SELECT` of `query`, if it only filters and projects one stream, under that stream's own names.
pub fn rowwise(query: &Query) -> Option<&Select> {
    let QueryBody::Select(select) = &query.body else { return None };
    let [TableRef::Factor(only)] = &select.from[..] else { return None };
    let is_plain = only.window.is_none()
        && only.alias.is_none()
        && matches!(only.source, TableSource::Named(_));
    (is_plain && query.is_plain()).then_some(select)
}

/// `condition` on the outputs of `select` as one on its input, unless that would remember earlier rows.
pub fn before(select: &Select, mut condition: Expr, terms_left: &mut usize) -> Option<Expr> {
    fn count(expr: &Expr, terms_left: &mut usize) -> Option<()> {
        let remembers = matches!(&expr.kind, ExprKind::Call(call) if call.over.is_some());
        *terms_left = terms_left.checked_sub(1).filter(|_| !remembers)?;
        expr.children().into_iter().try_for_each(|child| count(child, terms_left))
    }

    let ExprKind::Column { name, .. } = &condition.kind else {
        for child in condition.children_mut() {
            *child = before(select, child.clone(), terms_left)?;
        }
        return Some(condition);
    };
    let defined = select.items.iter().find_map(|item| match item {
        SelectItem::Expr { expr, alias }
            if alias.as_ref().map_or(*expr == condition, |it| it == name) =>
        {
            Some(expr)
        }
        _ => None,
    });
    let value = defined.unwrap_or(&condition);
    count(value, terms_left).map(|()| value.clone())
}

/// `SELECT * FROM (inner) WHERE condition`
pub fn filtered(inner: Query, condition: Expr) -> Query {
    let span = inner.span;
    let from = vec![table(TableSource::Subquery(Box::new(inner)), span)];
    let items = vec![SelectItem::Wildcard { table: None, span }];
    query(Select { items, filter: Some(condition), ..select(Vec::new(), from, span) })
}

pub fn table(source: TableSource, span: Span) -> TableRef {
    let factor = TableFactor { source, window: None, alias: None, columns: Vec::new(), span };
    TableRef::Factor(Box::new(factor))
}

/// `SELECT expr AS name, … FROM from`
pub fn select(items: Vec<(Expr, Name)>, from: Vec<TableRef>, span: Span) -> Select {
    let item = |(expr, name): (Expr, Name)| {
        let is_its_own =
            matches!(&expr.kind, ExprKind::Column { name: own, .. } if own.text == name.text);
        SelectItem::Expr { expr, alias: (!is_its_own).then_some(name) }
    };
    Select {
        distinct: false,
        distinct_on: Vec::new(),
        items: items.into_iter().map(item).collect(),
        from,
        filter: None,
        group_by: Vec::new(),
        collapse: None,
        having: None,
        held_for: None,
        span,
    }
}

pub fn query(select: Select) -> Query {
    let span = select.span;
    Query::of(QueryBody::Select(Box::new(select)), span)
}

pub fn stream(kind: StreamKind, select: Select) -> Query {
    Query { stream: Some((kind, select.span)), ..query(select) }
}

/// `SELECT names FROM (inner) [WHERE condition]`
pub fn around<'a>(
    inner: Query,
    names: impl IntoIterator<Item = &'a Name>,
    condition: Option<&Name>,
) -> Query {
    let span = inner.span;
    let items = names.into_iter().map(|name| (column(None, name), name.clone())).collect();
    let from = vec![table(TableSource::Subquery(Box::new(inner)), span)];
    query(Select { filter: condition.map(|name| column(None, name)), ..select(items, from, span) })
}

pub fn union_all(left: Query, right: Query) -> Query {
    let (span, left, right) = (left.span, left.into(), right.into());
    Query::of(QueryBody::SetOperation { op: SetOp::Union, all: true, left, right, span }, span)
}
