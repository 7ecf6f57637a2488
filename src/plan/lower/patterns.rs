//! Binding patterns: which equalities give calls their inputs, and which call fills each output.

use transom_sdk::Value;

use super::calls::{Calls, Pattern, PotentialCall, VirtualUse};
use super::providers::{Provider, Providers};
use crate::expr::ColumnId;
use crate::plan::draft::{Bound, Draft};
use crate::plan::predicate::{equated, is_not_null};
use crate::plan::{Columns, Expr};
use crate::sql::Diagnostic;

/// The virtual tables of one `SELECT`.
#[derive(Default)]
pub struct VirtualTables {
    pub all: Vec<VirtualUse>,
    /// The conditions that may bind an input.
    pub candidates: Vec<Expr>,
}

/// A condition that could give a virtual column its value.
struct Equality {
    table: usize,
    column: ColumnId,
    value: Expr,
    condition: Expr,
}

impl VirtualTables {
    /// Gives each virtual column that can have one a provider, and decides which calls are wanted.
    pub fn resolve(self, draft: &mut Draft, providers: &mut Providers) -> Bound<Calls> {
        let mut calls = Calls::default();
        Resolver { tables: &self, draft, providers, calls: &mut calls }.resolve()?;
        calls.tables = self.all;
        Ok(calls)
    }

    fn patterns(&self) -> impl Iterator<Item = (usize, &Pattern)> {
        self.all
            .iter()
            .enumerate()
            .flat_map(|(index, table)| table.patterns.iter().map(move |pattern| (index, pattern)))
    }

    fn virtual_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.all.iter().flat_map(|table| &table.columns).map(|(column, _)| *column)
    }

    fn producers(&self, column: ColumnId) -> impl Iterator<Item = &Pattern> {
        self.patterns()
            .map(|(_, pattern)| pattern)
            .filter(move |pattern| pattern.outputs.contains(&column))
    }

    /// Whether an equality with `column` gives it a value. Where a call can also fill it, as a
    /// relay's state is both set and read, that depends on whether the call that takes it is wanted.
    fn takes_a_value(&self, draft: &Draft, column: ColumnId) -> bool {
        let is_wanted =
            |pattern: &Pattern| pattern.outputs.iter().any(|output| draft.is_named(*output));
        self.producers(column).next().is_none()
            || self
                .patterns()
                .any(|(_, pattern)| pattern.inputs.contains(&column) && is_wanted(pattern))
    }

    fn equalities(&self, draft: &Draft) -> Vec<Equality> {
        let equality = |condition: &Expr, side: &Expr, other: &Expr| {
            let (inner, is_cast) =
                if let Expr::Cast(inner, _) = side { (&**inner, true) } else { (side, false) };
            let mut tables = self.all.iter().enumerate();
            let (table, &(column, ty)) = tables.find_map(|(index, table)| {
                Some((
                    index,
                    table.columns.iter().find(|(column, _)| *inner == Expr::Column(*column))?,
                ))
            })?;
            let value = if is_cast { Expr::Cast(other.clone().into(), ty) } else { other.clone() };
            self.takes_a_value(draft, column).then(|| Equality {
                table,
                column,
                value,
                condition: condition.clone(),
            })
        };
        let candidates = self.candidates.iter();
        candidates
            .flat_map(|condition| {
                equated(condition).filter_map(|(side, other, _)| equality(condition, side, other))
            })
            .collect()
    }

    /// Whether `*` shows NULL for a virtual column, because nothing could give it a value.
    pub fn is_blank(&self, draft: &Draft, column: ColumnId) -> bool {
        if self.virtual_columns().all(|other| other != column) {
            return false;
        }
        let equalities = self.equalities(draft);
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
                draft.is_once()
                    && producers
                        .all(|pattern| pattern.inputs.iter().any(|input| is_unbound(*input)))
            }
        }
    }
}

struct Resolver<'a> {
    tables: &'a VirtualTables,
    draft: &'a mut Draft,
    providers: &'a mut Providers,
    calls: &'a mut Calls,
}

impl Resolver<'_> {
    fn resolve(&mut self) -> Bound<()> {
        let equalities = self.tables.equalities(self.draft);
        while self.bind_an_input(&equalities) || self.offer_a_call(&equalities)? {}

        let named: Vec<_> =
            self.tables.virtual_columns().filter(|column| self.draft.is_named(*column)).collect();
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            named.iter().partition(|column| self.tables.producers(**column).next().is_some());
        if let Some(&column) =
            outputs.iter().chain(&inputs).find(|column| self.providers.get(column).is_none())
        {
            return Err(self.why_unknown(column, &equalities));
        }
        self.calls.wanted = self.providers.needs(named.iter().copied(), &Columns::new()).calls;
        let consumed = self
            .providers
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

    /// The first virtual column without a value that `columns` depend on.
    fn first_unknown(&self, columns: Vec<ColumnId>) -> Option<ColumnId> {
        let missing = self.providers.needs(columns, &Columns::new()).missing;
        self.tables.virtual_columns().find(|column| missing.contains(column))
    }

    fn bind_an_input(&mut self, equalities: &[Equality]) -> bool {
        let is_usable = |equality: &&Equality| {
            self.providers.get(&equality.column).is_none()
                && !self.calls.bindings.contains(&equality.condition)
                && self.first_unknown(equality.value.columns()).is_none()
        };
        let Some(Equality { table, column, value, condition }) = equalities.iter().find(is_usable)
        else {
            return false;
        };
        let VirtualUse { service, is_optional, .. } = self.tables.all[*table];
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
            self.providers.get(column).is_none()
                && equalities.iter().all(|equality| equality.column != *column)
        };
        let usable = self.tables.patterns().filter(|(_, pattern)| {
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
            *output = self.draft.column_like(*output);
        }
        let site = self.draft.call_site(self.tables.all[table].span)?;

        self.calls
            .add(PotentialCall::new(site, self.tables.all[table].service, pattern), self.providers);
        Ok(true)
    }

    /// Follows what `wanted` depends on to an input that nothing binds, or round a cycle.
    fn why_unknown(&self, wanted: ColumnId, equalities: &[Equality]) -> Diagnostic {
        let label = |column: ColumnId| format!("`{}`", self.draft.label(column));
        let (mut path, mut function) = (vec![wanted], None);
        let mut column = wanted;
        loop {
            let by_equality = equalities
                .iter()
                .find(|equality| equality.column == column)
                .map(|equality| equality.value.columns());
            let by_call = || {
                self.tables
                    .producers(column)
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
                    self.providers.place_of(self.draft, next),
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
        Diagnostic::error(self.providers.place_of(self.draft, wanted), message).with_help(format!(
            "add `AND {} = …` to WHERE or ON, outside any OR or NOT",
            self.draft.label(column)
        ))
    }

    fn not_consumed(&self, column: ColumnId) -> Diagnostic {
        let consumers =
            self.tables.patterns().filter(|(_, pattern)| pattern.inputs.contains(&column));
        let outputs: Vec<_> = consumers
            .flat_map(|(_, pattern)| &pattern.outputs)
            .map(|output| format!("`{}`", self.draft.label(*output)))
            .collect();
        let error = Diagnostic::error(
            self.providers.place_of(self.draft, column),
            format!("`{}` is bound, but no call uses it", self.draft.label(column)),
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
