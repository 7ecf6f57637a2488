//! From syntax to checked aggregates.

use transom_sdk::{Type, Value};

use super::condition;
use crate::expr::aggregate::{self, Aggregate, Definition, Kind, Takes};
use crate::expr::overload::{built_in, wrong_arguments};
use crate::expr::types::{advise_on_json_text, is_implicit};
use crate::expr::{self, ColumnId, Expr, Scope, SortKey, Typed, coerce};
use crate::sql::ast::{self, ExprKind};
use crate::sql::{Diagnostic, Span};

type Arrival = [Expr<ColumnId>; 2];

/// Checks a call of an aggregate function, and gives the type of its result.
///
/// `arrival` is the rows' timestamp and tie-breaking number, if they come from a stream. It is the
/// order of those aggregates that need one and do not say `ORDER BY`.
pub fn bind_aggregate(
    call: &ast::Expr,
    scope: &mut dyn Scope,
    arrival: Option<&Arrival>,
) -> Result<(Aggregate<ColumnId>, Option<Type>), Diagnostic> {
    if let ExprKind::Call(written) = &call.kind
        && let Some(definition) = aggregate::find(&written.name.text)
    {
        let ordered = with_order(definition.kind, written);
        let written = ordered.as_ref().unwrap_or(written);
        return Binder { definition, call: written, span: call.span, scope }.aggregate(arrival);
    }
    Err(Diagnostic::error(call.span, "expected an aggregate"))
}

/// `last(x, t)` as `last(x ORDER BY t)`, and likewise `first`. A row with no `t` does not lead.
fn with_order(kind: Kind, call: &ast::Call) -> Option<ast::Call> {
    let (Kind::First | Kind::Last, [value, time], []) = (kind, &call.args[..], &call.order_by[..])
    else {
        return None;
    };
    let nulls_first = Some(kind == Kind::Last);
    let order_by = vec![ast::OrderKey { expr: time.clone(), descending: false, nulls_first }];
    Some(ast::Call { args: vec![value.clone()], order_by, ..call.clone() })
}

/// `arg_min(x, by)` as `first(x ORDER BY by)` of the rows that have a `by`, and likewise `arg_max`.
fn as_first(mut aggregate: Aggregate<ColumnId>) -> Aggregate<ColumnId> {
    let Some(by) = aggregate.parameter.take() else { return aggregate };
    let is_known = Expr::Not(Expr::IsNull(by.clone().into()).into());
    let filter = Some(Expr::And(aggregate.filter.take().into_iter().chain([is_known]).collect()));
    let descending = aggregate.kind == Kind::ArgMax;
    let order = vec![SortKey { expr: by, descending, nulls_first: descending }];
    Aggregate { kind: Kind::First, order, filter, is_distinct: false, ..aggregate }
}

struct Binder<'a> {
    definition: &'static Definition,
    call: &'a ast::Call,
    span: Span,
    scope: &'a mut dyn Scope,
}

type Bound<T> = Result<T, Diagnostic>;

impl Binder<'_> {
    fn aggregate(
        mut self,
        arrival: Option<&Arrival>,
    ) -> Bound<(Aggregate<ColumnId>, Option<Type>)> {
        use Kind::*;
        let kind = self.definition.kind;
        let (mut argument, parameter) = self.arguments()?;
        if matches!(kind, Min | Max | PercentileDisc | Mode) {
            argument = argument.without_json_null(self.span, self.scope.zone())?;
        }
        let (input, output) =
            self.types(&argument).ok_or_else(|| self.wrong_arguments(&[&argument]))?;
        let argument = coerce(argument, input, self.span, self.scope.zone())?;
        let parameter = parameter.map(|typed| self.parameter(typed)).transpose()?;
        let order = self.order(&argument, arrival)?;
        let filter = self.call.filter.as_ref().map(|e| condition(e, self.scope)).transpose()?;
        let repeats_matter =
            !matches!(kind, Min | Max | First | Last | BoolAnd | BoolOr | TimeWeightedAvg);
        let is_distinct = self.call.distinct && repeats_matter;
        if is_distinct && matches!(kind, RegrSlope | Integral) {
            return Err(self.error("cannot take DISTINCT"));
        }
        let only_grows = false;
        let aggregate =
            Aggregate { kind, argument, input, parameter, is_distinct, order, filter, only_grows };
        Ok((if matches!(kind, ArgMin | ArgMax) { as_first(aggregate) } else { aggregate }, output))
    }

    fn error(&self, complaint: &str) -> Diagnostic {
        Diagnostic::error(self.span, format!("`{}` {complaint}", self.call.name.key()))
    }

    fn wrong_arguments(&self, operands: &[&Typed]) -> Diagnostic {
        let name = self.call.name.key();
        let known = self.definition.describe(&name).join("; ");
        let error =
            wrong_arguments(&name, operands, self.span).with_help(format!("there is {known}"));
        advise_on_json_text(error, operands)
    }

    fn arguments(&mut self) -> Bound<(Typed, Option<Typed>)> {
        if self.call.over.is_some() {
            return Err(self
                .error("cannot be used with OVER")
                .with_help("give the stream a window, such as `[ROWS 10]`, and use GROUP BY"));
        }
        if self.call.star {
            if self.definition.kind != Kind::Count || self.call.distinct {
                return Err(self.error("cannot take `*` here").with_help("name a column"));
            }
            return Ok((Typed::new(Expr::Literal(true.into()), Type::Boolean), None));
        }
        let all = self.call.args.iter().map(|e| expr::bind(e, self.scope));
        match (&all.collect::<Bound<Vec<_>>>()?[..], self.definition.parameter()) {
            ([argument], None) => Ok((argument.clone(), None)),
            ([argument, parameter], Some(_)) => Ok((argument.clone(), Some(parameter.clone()))),
            (all, _) => Err(self.wrong_arguments(&all.iter().collect::<Vec<_>>())),
        }
    }

    /// The type that the argument is given, and that of the result.
    fn types(&self, argument: &Typed) -> Option<(Type, Option<Type>)> {
        let own = argument.ty.unwrap_or(Type::Text);
        match self.definition.takes {
            Takes::AnyGiving(output) => Some((own, Some(output))),
            Takes::AnyGivingSame => Some((own, argument.ty)),
            Takes::OneOf(types) => {
                let fits = |input| match argument.ty {
                    None => true,
                    Some(Type::Json) => input != Type::Integer,
                    Some(from) => is_implicit(from, input),
                };
                let &(input, output) = types.iter().find(|&&(input, _)| fits(input))?;
                Some((input, Some(output)))
            }
        }
    }

    fn parameter(&self, typed: Typed) -> Bound<Expr<ColumnId>> {
        let (span, zone) = (self.call.args.last().map_or(self.span, |e| e.span), self.scope.zone());
        match (self.definition.kind, typed.ty) {
            (Kind::StringAgg, _) => return coerce(typed, Type::Text, span, zone),
            (Kind::ArgMin | Kind::ArgMax, _) => {
                return Ok(typed.without_json_null(span, zone)?.expr);
            }
            (Kind::RegrSlope, Some(Type::Timestamp | Type::Date)) => {
                let epoch = Typed::new(Expr::Literal("epoch".into()), Type::Text);
                return Ok(built_in("date_part", [epoch, typed], span, zone)?.expr);
            }
            (Kind::RegrSlope, _) => return coerce(typed, Type::Float, span, zone),
            _ => {}
        }
        match coerce(typed, Type::Float, span, zone)?.fold(zone) {
            fraction @ Expr::Literal(Value::Float(0.0..=1.0)) => Ok(fraction),
            _ => Err(Diagnostic::error(span, "the fraction must be a constant from 0 to 1")
                .with_help("the 95th percentile is `percentile(x, 0.95)`")),
        }
    }

    fn order(
        &mut self,
        argument: &Expr<ColumnId>,
        arrival: Option<&Arrival>,
    ) -> Bound<Vec<SortKey<ColumnId>>> {
        let (keys, types): (Vec<_>, Vec<_>) = self.written_order()?.into_iter().unzip();
        let by_arrival = arrival.into_iter().flatten().cloned().map(SortKey::ascending);
        match self.definition.kind {
            Kind::ArrayAgg | Kind::StringAgg if self.call.distinct => {
                if keys.iter().any(|key| key.expr != *argument) {
                    return Err(self.error("with DISTINCT can be ordered only by its argument"));
                }
                Ok(keys)
            }
            Kind::First | Kind::Last | Kind::TimeWeightedAvg
                if keys.is_empty() && arrival.is_none() =>
            {
                let name = self.call.name.key();
                Err(self
                    .error("needs an order, and these rows do not come from a stream")
                    .with_help(format!(
                        "name the column that has their time: `{name}(x ORDER BY t)`"
                    )))
            }
            Kind::Integral if !keys.is_empty() || arrival.is_none() => {
                Err(self.error("takes a stream's rows at their own times").with_help(
                    "give the stream a window such as [RANGE 1 HOUR SLIDE 1 HOUR], and write no ORDER BY",
                ))
            }
            Kind::Integral => Ok(by_arrival.collect()),
            Kind::TimeWeightedAvg
                if keys
                    .first()
                    .is_some_and(|k| k.descending || types[0] != Some(Type::Timestamp)) =>
            {
                Err(self.error("must be ordered by a TIMESTAMP, ascending"))
            }
            Kind::First | Kind::Last | Kind::TimeWeightedAvg | Kind::ArrayAgg | Kind::StringAgg => {
                Ok(keys.into_iter().chain(by_arrival).collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn written_order(&mut self) -> Bound<Vec<(SortKey<ColumnId>, Option<Type>)>> {
        let key = |key: &ast::OrderKey| {
            let Typed { mut expr, mut ty } = expr::bind(&key.expr, self.scope)?;
            if (self.definition.kind, ty) == (Kind::TimeWeightedAvg, Some(Type::Date)) {
                (expr, ty) = (Expr::Cast(expr.into(), Type::Timestamp), Some(Type::Timestamp));
            }
            let nulls_first = key.nulls_first.unwrap_or(key.descending);
            Ok((SortKey { expr, descending: key.descending, nulls_first }, ty))
        };
        self.call.order_by.iter().map(key).collect()
    }
}
