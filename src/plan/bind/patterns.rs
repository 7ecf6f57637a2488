//! Binding patterns: which equalities give calls their inputs, and which call fills each output.

use transom_sdk::{Type, Value};

use super::Bound;
use super::block::Block;
use super::names::Visibility;
use super::provider::Provider;
use super::virtual_use::{Pattern, VirtualUse};
use crate::catalog::{Relation, VirtualTable};
use crate::expr::ColumnId;
use crate::plan::predicate::{equated, is_not_null};
use crate::plan::{Columns, Expr, Op, Reading};
use crate::sql::ast::Name;
use crate::sql::{Diagnostic, Span};

/// A condition that could give a virtual column its value.
struct Equality {
    table: usize,
    column: ColumnId,
    value: Expr,
    condition: Expr,
}

impl Block<'_, '_> {
    pub fn virtual_table(
        &mut self,
        relation: &Relation,
        definition: &VirtualTable,
        table: Option<&Name>,
        span: Span,
    ) -> usize {
        let (mut all, mut plain, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (field, is_virtual)) in definition.columns.iter().enumerate() {
            let acts = definition.patterns.iter().any(|pattern| {
                pattern.method.function.is_action && pattern.outputs.contains(&position)
            });
            let column = self.declare(
                table,
                &field.name,
                Some(field.ty),
                if acts { Visibility::Hidden } else { Visibility::Shown },
            );
            all.push(column);
            if *is_virtual { columns.push((column, field.ty)) } else { plain.push(column) }
        }
        let (service, since) = (
            self.declare(table, "service", Some(Type::Text), Visibility::Hidden),
            self.planner.column("present since"),
        );
        let name = relation.schema.name.clone();
        let scan = Op::Scan {
            relation: name.clone(),
            columns: [plain, vec![service, since]].concat(),
            reading: Reading::Table,
        }
        .leaf();
        let ids = |positions: &[usize]| positions.iter().map(|position| all[*position]).collect();
        let patterns = definition.patterns.iter().map(|pattern| Pattern {
            method: pattern.method.clone(),
            inputs: ids(&pattern.inputs),
            outputs: ids(&pattern.outputs),
        });
        let interface = definition.interface.clone();
        self.virtuals.push(VirtualUse {
            name,
            interface,
            scan,
            service,
            since,
            is_optional: false,
            span,
            columns,
            patterns: patterns.collect(),
        });
        self.virtuals.len() - 1
    }

    fn patterns(&self) -> impl Iterator<Item = (usize, &Pattern)> {
        self.virtuals
            .iter()
            .enumerate()
            .flat_map(|(index, table)| table.patterns.iter().map(move |pattern| (index, pattern)))
    }

    fn virtual_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.virtuals.iter().flat_map(|table| &table.columns).map(|(column, _)| *column)
    }

    fn producers(&self, column: ColumnId) -> impl Iterator<Item = &Pattern> {
        self.patterns()
            .map(|(_, pattern)| pattern)
            .filter(move |pattern| pattern.outputs.contains(&column))
    }

    fn is_named(&self, column: ColumnId) -> bool {
        self.planner.mentions.contains_key(&column)
    }

    /// Whether an equality with `column` gives it a value. Where a call can also fill it, as a
    /// relay's state is both set and read, that depends on whether the call that takes it is wanted.
    fn takes_a_value(&self, column: ColumnId) -> bool {
        let is_wanted =
            |pattern: &Pattern| pattern.outputs.iter().any(|output| self.is_named(*output));
        self.producers(column).next().is_none()
            || self
                .patterns()
                .any(|(_, pattern)| pattern.inputs.contains(&column) && is_wanted(pattern))
    }

    fn equalities(&self) -> Vec<Equality> {
        let equality = |condition: &Expr, side: &Expr, other: &Expr| {
            let (inner, is_cast) =
                if let Expr::Cast(inner, _) = side { (&**inner, true) } else { (side, false) };
            let mut tables = self.virtuals.iter().enumerate();
            let (table, &(column, ty)) = tables.find_map(|(index, table)| {
                Some((
                    index,
                    table.columns.iter().find(|(column, _)| *inner == Expr::Column(*column))?,
                ))
            })?;
            let value = if is_cast { Expr::Cast(other.clone().into(), ty) } else { other.clone() };
            self.takes_a_value(column).then(|| Equality {
                table,
                column,
                value,
                condition: condition.clone(),
            })
        };
        let candidates = self.binding_candidates.iter();
        candidates
            .flat_map(|condition| {
                equated(condition).filter_map(|(side, other, _)| equality(condition, side, other))
            })
            .collect()
    }

    /// Whether `*` shows NULL for a virtual column, because nothing could give it a value.
    pub fn is_blank(&self, column: ColumnId) -> bool {
        let equalities = self.equalities();
        let is_unbound = |input: ColumnId| {
            self.virtual_columns().any(|other| other == input)
                && self.producers(input).next().is_none()
                && equalities.iter().all(|equality| equality.column != input)
        };
        let mut producers = self.producers(column).peekable();
        match producers.peek() {
            None => is_unbound(column),
            // Someone at a prompt who looks at the cameras should see them, rather than an error.
            Some(_) => {
                self.planner.is_once()
                    && producers
                        .all(|pattern| pattern.inputs.iter().any(|input| is_unbound(*input)))
            }
        }
    }

    /// The first virtual column without a value that `columns` depend on.
    fn first_unknown(&self, columns: Vec<ColumnId>) -> Option<ColumnId> {
        let missing = self.needs(columns, &Columns::new()).missing;
        self.virtual_columns().find(|column| missing.contains(column))
    }

    /// Gives each virtual column that can have one a provider, and decides which calls are wanted.
    pub fn resolve_patterns(&mut self) -> Bound<()> {
        let equalities = self.equalities();
        while self.bind_an_input(&equalities) || self.offer_a_call(&equalities)? {}

        let named: Vec<_> =
            self.virtual_columns().filter(|column| self.is_named(*column)).collect();
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            named.iter().partition(|column| self.producers(**column).next().is_some());
        if let Some(&column) =
            outputs.iter().chain(&inputs).find(|column| !self.providers.contains_key(column))
        {
            return Err(self.why_unknown(column, &equalities));
        }
        self.calls.wanted = self.needs(named.iter().copied(), &Columns::new()).calls;
        let consumed = self
            .needs(
                self.calls.wanted.iter().flat_map(|call| self.calls.reads(*call)),
                &Columns::new(),
            )
            .columns;
        let is_idle = |column: &&ColumnId| {
            matches!(self.providers.get(column), Some(Provider::Binding(..)))
                && !consumed.contains(column)
        };
        named.iter().find(is_idle).map_or(Ok(()), |column| Err(self.not_consumed(*column)))
    }

    fn bind_an_input(&mut self, equalities: &[Equality]) -> bool {
        let is_usable = |equality: &&Equality| {
            !self.providers.contains_key(&equality.column)
                && !self.calls.bindings.contains(&equality.condition)
                && self.first_unknown(equality.value.columns()).is_none()
        };
        let Some(Equality { table, column, value, condition }) = equalities.iter().find(is_usable)
        else {
            return false;
        };
        let VirtualUse { service, is_optional, .. } = self.virtuals[*table];
        let value = match is_optional {
            true => Expr::Case(
                vec![(is_not_null(Expr::Column(service)), value.clone())],
                Expr::Literal(Value::Null).into(),
            ),
            false => value.clone(),
        };
        self.providers.insert(*column, Provider::Binding(value, service));
        self.calls.bindings.push(condition.clone());
        true
    }

    /// Of the patterns whose inputs are all known, takes the one that uses most of them.
    fn offer_a_call(&mut self, equalities: &[Equality]) -> Bound<bool> {
        let is_open = |column: &ColumnId| {
            !self.providers.contains_key(column)
                && equalities.iter().all(|equality| equality.column != *column)
        };
        let usable = self.patterns().filter(|(_, pattern)| {
            pattern.outputs.iter().any(is_open)
                && self.first_unknown(pattern.inputs.clone()).is_none()
        });
        let best = usable.min_by_key(|(_, pattern)| {
            (std::cmp::Reverse(pattern.inputs.len()), pattern.method.function.is_action)
        });
        let Some((table, pattern)) = best else { return Ok(false) };
        let (mut pattern, open): (_, Vec<_>) =
            (pattern.clone(), pattern.outputs.iter().map(is_open).collect());
        for (output, _) in pattern.outputs.iter_mut().zip(open).filter(|(_, is_open)| !is_open) {
            *output = self.planner.column_like(*output);
        }
        let site = self.planner.call_site(self.virtuals[table].span)?;
        let outputs = pattern.outputs.clone();
        let call = self.calls.add(site, table, self.virtuals[table].service, pattern);
        self.providers.extend(outputs.into_iter().map(|output| (output, Provider::Call(call))));
        Ok(true)
    }

    fn place_of(&self, column: ColumnId) -> Span {
        self.planner.mentions.get(&column).copied().unwrap_or(self.span)
    }

    /// Follows what `wanted` depends on to an input that nothing binds, or round a cycle.
    fn why_unknown(&self, wanted: ColumnId, equalities: &[Equality]) -> Diagnostic {
        let label = |column: ColumnId| format!("`{}`", self.planner.label(column));
        let (mut path, mut function) = (vec![wanted], None);
        let mut column = wanted;
        loop {
            let by_equality = equalities
                .iter()
                .find(|equality| equality.column == column)
                .map(|equality| equality.value.columns());
            let by_call = || {
                self.producers(column)
                    .next()
                    .inspect(|pattern| function = Some(&pattern.method.function.name))
                    .map(|pattern| pattern.inputs.clone())
            };
            let Some(next) =
                by_equality.or_else(by_call).and_then(|columns| self.first_unknown(columns))
            else {
                break;
            };
            if let Some(start) = path.iter().position(|earlier| *earlier == next) {
                let cycle: Vec<_> =
                    path[start..].iter().chain([&next]).map(|column| label(*column)).collect();
                return Diagnostic::error(
                    self.place_of(next),
                    format!(
                        "these columns wait for each other in a cycle: {}",
                        cycle.join(" needs ")
                    ),
                )
                .with_help("bind one of the inputs to a constant or to a column of another table");
            }
            path.push(next);
            column = next;
        }
        let message = match function {
            Some(function) => format!(
                "{} needs a call of `{function}`, whose input {} is not bound",
                label(wanted),
                label(column)
            ),
            None => format!("the virtual column {} is not bound to a value", label(column)),
        };
        Diagnostic::error(self.place_of(wanted), message).with_help(format!(
            "add `AND {} = …` to WHERE or ON, outside any OR or NOT",
            self.planner.label(column)
        ))
    }

    fn not_consumed(&self, column: ColumnId) -> Diagnostic {
        let consumers = self.patterns().filter(|(_, pattern)| pattern.inputs.contains(&column));
        let outputs: Vec<_> = consumers
            .flat_map(|(_, pattern)| &pattern.outputs)
            .map(|output| format!("`{}`", self.planner.label(*output)))
            .collect();
        let error = Diagnostic::error(
            self.place_of(column),
            format!("`{}` is bound, but no call uses it", self.planner.label(column)),
        );
        match outputs.is_empty() {
            true => error.with_help("no binding pattern takes it; remove the equality"),
            false => error.with_help(format!(
                "a call is made only if the SELECT names one of its outputs: select {}",
                outputs.join(" or ")
            )),
        }
    }
}
