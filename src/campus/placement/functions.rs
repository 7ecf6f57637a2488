//! Spells out the functions that the manager's rules define, which its nodes do not have.

use super::write::cast;
use crate::catalog::{Catalog, Key};
use crate::sql;
use crate::sql::ast::*;

pub fn inline(query: &mut Query, catalog: &Catalog) {
    query.walk(&mut Inliner(catalog));
}

struct Inliner<'a>(&'a Catalog);

impl Inliner<'_> {
    /// The body of the function that `call` calls, if that is one of the rules', over its arguments.
    fn body(&mut self, call: &Call) -> Option<Expr> {
        let returns = self.0.function(&call.name.text)?.returns;
        let entry = self.0.get(&Key::new(ObjectKind::Function, &call.name.text))?;
        let StatementKind::Create(create) = sql::parse(&entry.definition).ok()?.pop()?.kind else {
            return None;
        };
        let Definition::Function { parameters, mut body, .. } = create.definition else {
            return None;
        };
        body.walk(self);
        body.walk(&mut Arguments { parameters: &parameters, values: &call.args });
        Some(returns.into_iter().fold(body, cast))
    }
}

impl Visitor for Inliner<'_> {
    fn expr(&mut self, expr: &mut Expr) {
        if let ExprKind::Call(call) = &expr.kind
            && let Some(body) = self.body(call)
        {
            *expr = body;
        }
    }

    /// A column that was named after its function keeps that name.
    fn select(&mut self, select: &mut Select) {
        for item in &mut select.items {
            let SelectItem::Expr { expr, alias: alias @ None } = item else { continue };
            let mut named = &*expr;
            while let ExprKind::Cast(operand, _) = &named.kind {
                named = operand;
            }
            if let ExprKind::Call(call) = &named.kind
                && self.0.function(&call.name.text).is_some()
            {
                *alias = Some(Name::new(call.name.key(), expr.span));
            }
        }
    }
}

struct Arguments<'a> {
    parameters: &'a [Field],
    values: &'a [Expr],
}

impl Visitor for Arguments<'_> {
    fn expr(&mut self, expr: &mut Expr) {
        let ExprKind::Column { name, .. } = &expr.kind else { return };
        let mut given = self.parameters.iter().zip(self.values);
        if let Some((parameter, value)) = given.find(|(parameter, _)| parameter.name == *name) {
            *expr = cast(value.clone(), parameter.ty);
        }
    }
}
