//! `MATCH_RECOGNIZE`.
//!
//! Whatever a condition or a measure reads of a match's rows is a *term*. Each term is replaced by a
//! column, after which the rest is an ordinary expression.

use transom_sdk::{Text, Type};

use super::Binder;
use super::frame::{offset, place_in};
use super::names::{Named, Visibility};
use crate::catalog::refuse_repeats;
use crate::expr::{self, ColumnId, Scope, Typed, aggregate};
use crate::plan::draft::Bound;
use crate::plan::lower::{Input, Planned};
use crate::plan::sequence::{Navigation, Pattern, Recognizer, Skip, Term, TermSource, Variable};
use crate::plan::{Columns, Expr, Node, Op, Output};
use crate::sql::ast::{self, ExprKind, Name};
use crate::sql::{Diagnostic, Span};

/// The most variables and repeats in a pattern, with its counts spelt out.
const MAX_SIZE: u64 = 2000;
/// The table of the columns that stand for terms. No name can be empty, so none clashes with it.
const TERMS: &str = "";

struct Matcher<'p, 'a> {
    /// It has the names of the input.
    binder: Binder<'p, 'a>,
    available: Columns,
    variables: Vec<Name>,
    /// The input's columns that are kept of each row.
    columns: Vec<ColumnId>,
    /// The terms of the clause at hand, each with its column.
    terms: Vec<(Term, ColumnId)>,
    /// The variable whose condition is at hand.
    defining: Option<usize>,
}

impl<'p, 'a> Binder<'p, 'a> {
    /// The stream of the matches.
    pub fn matches(mut self, written: &ast::Match, span: Span) -> Bound<Planned> {
        if self.planner.draft.is_once() {
            let message = "MATCH_RECOGNIZE follows rows over time, and a bare SELECT answers once";
            return Err(Diagnostic::error(span, message).with_help("use it in CREATE QUERY"));
        }
        let Input::Stream(input, _) = self.factor(&written.input)? else {
            let message = "MATCH_RECOGNIZE reads a stream with no window, and this is a table";
            return Err(Diagnostic::error(written.input.span, message).with_help(
                "WITHIN limits a match's time; for a table's changes, use ISTREAM in a subquery",
            ));
        };
        self.check_order(&written.order_by)?;
        // An edit may want any column of the rows that are held.
        let is_small = |named: &&Named| named.value.ty != Some(Type::Blob);
        let columns =
            self.names.columns.iter().filter(is_small).flat_map(|it| it.value.expr.columns());
        let (columns, available) = (columns.collect(), input.column_set());
        let (variables, terms) = Default::default();
        Matcher { binder: self, available, variables, columns, terms, defining: None }
            .plan(written, input)
    }
}

impl Matcher<'_, '_> {
    fn plan(mut self, written: &ast::Match, mut input: Node) -> Bound<Planned> {
        let pattern = self.checked_pattern(written)?;
        let skip = match &written.skip {
            ast::Skip::PastLastRow => Skip::PastLastRow,
            ast::Skip::ToNextRow => Skip::ToNextRow,
            ast::Skip::ToFirst(name) => Skip::ToFirst(self.variable(name)?),
            ast::Skip::ToLast(name) => Skip::ToLast(self.variable(name)?),
        };
        let variables = self.definitions(&written.definitions)?;
        let terms = self.terms.drain(..).map(|(term, _)| term).collect();

        // The operator gives the key, the measures' terms, and whether the match timed out.
        let (mut key, mut given, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for part in &written.partition_by {
            let Typed { expr, ty } = self.binder.plain("PARTITION BY", part)?;
            let Binder { providers, planner, .. } = &mut self.binder;
            key.push(providers.computed(&mut planner.draft, expr));
            given.push(planner.draft.column_like(key[key.len() - 1]));
            let value = Typed { expr: Expr::Column(given[given.len() - 1]), ty };
            results.push((Name::new(self.binder.name_for(part), part.span), value));
        }
        for (expr, name) in &written.measures {
            results.push((name.clone(), self.over_terms("MEASURES", expr)?));
        }
        let (measures, measured): (Vec<_>, Vec<_>) = self.terms.into_iter().unzip();
        let Binder { providers, planner, .. } = self.binder;
        let (draft, span) = (&mut planner.draft, written.pattern_span);
        let timed_out = draft.column("timed_out");
        given.extend(measured.into_iter().chain([timed_out]));
        let flag =
            (Name::new("timed_out", span), Typed::new(Expr::Column(timed_out), Type::Boolean));
        results.extend(written.shows_timeouts.then_some(flag));
        refuse_repeats("column", written.measures.iter().map(|(_, name)| name))?;

        providers.compute(draft, &mut input, &key)?;
        let (within, shows_timeouts) = (written.within, written.shows_timeouts);
        let recognizer =
            Recognizer { pattern, variables, terms, measures, skip, within, shows_timeouts };
        let (recognizer, text) = (recognizer.into(), written.pattern.to_string().into());
        input.push(Op::Match { recognizer, text, key, columns: self.columns, outputs: given });
        let (mut outputs, mut values) = (Vec::new(), Vec::new());
        for (name, Typed { expr, ty }) in results {
            let column = draft.column(name.text.clone());
            outputs.push(Output { name: name.text, column, ty });
            values.push((column, expr));
        }
        Ok(Planned::new(Op::Project(values).over(input), outputs))
    }

    fn checked_pattern(&mut self, written: &ast::Match) -> Bound<Pattern> {
        let span = written.pattern_span;
        let pattern = self.pattern(&written.pattern).filter(|it| it.size() <= MAX_SIZE);
        let pattern = pattern.ok_or_else(|| {
            let message =
                format!("this pattern comes to more than {MAX_SIZE} variables and repeats");
            Diagnostic::error(span, message)
                .with_help("for a long run, write `+` and use count() in DEFINE")
        })?;
        let draft = &mut self.binder.planner.draft;
        if written.within.is_none() && pattern.longest().is_none() && draft.schedule().is_none() {
            let message =
                "a match may go on for ever, and the query keeps its rows: its state is unbounded";
            let help = "say after the pattern how long it may take, as in `WITHIN 1 HOUR`";
            draft.warnings.push(Diagnostic::warning(span, message).with_help(help));
        }
        Ok(pattern)
    }

    /// Nothing, if it has too many variables.
    fn pattern(&mut self, written: &ast::Pattern) -> Option<Pattern> {
        let mut all =
            |all: &[ast::Pattern]| all.iter().map(|it| self.pattern(it)).collect::<Option<_>>();
        Some(match written {
            ast::Pattern::Sequence(parts) => Pattern::Sequence(all(parts)?),
            ast::Pattern::Alternatives(parts) => Pattern::Alternatives(all(parts)?),
            ast::Pattern::Variable(_) if self.variables.len() as u64 > MAX_SIZE => return None,
            ast::Pattern::Variable(name) => {
                Pattern::Variable(place_in(&mut self.variables, name.clone()))
            }
            &ast::Pattern::Repeat { ref body, min, max, is_reluctant } => {
                Pattern::Repeat { body: self.pattern(body)?.into(), min, max, is_reluctant }
            }
        })
    }

    fn variable(&self, name: &Name) -> Bound<usize> {
        self.variables.iter().position(|other| other == name).ok_or_else(|| {
            Diagnostic::error(name.span, format!("there is no `{}` in the pattern", name.text))
                .suggesting(&name.text, self.variables.iter().map(|other| &other.text))
        })
    }

    /// A variable that is not defined takes any row.
    fn definitions(&mut self, written: &[(Name, ast::Expr)]) -> Bound<Vec<Variable>> {
        refuse_repeats("variable", written.iter().map(|(name, _)| name))?;
        let any = |name: &Name| Variable {
            name: name.key(),
            condition: expr::Expr::Literal(true.into()),
        };
        let mut variables: Vec<_> = self.variables.iter().map(any).collect();
        for (name, condition) in written {
            let variable = self.variable(name)?;
            self.defining = Some(variable);
            let typed = self.over_terms("DEFINE", condition)?;
            let zone = self.binder.zone();
            let condition = expr::coerce(typed, Type::Boolean, condition.span, zone)?.fold(zone);
            let place = |column: &ColumnId| self.terms.iter().position(|(_, it)| it == column);
            variables[variable].condition =
                condition.map_columns(&mut |it| place(it).unwrap_or_default());
        }
        self.defining = None;
        Ok(variables)
    }

    /// `written` as an expression of terms.
    fn over_terms(&mut self, clause: &'static str, written: &ast::Expr) -> Bound<Typed> {
        let mut replaced = written.clone();
        self.replace_terms(clause, &mut replaced)?;
        let typed = self.binder.plain(clause, &replaced)?;
        let is_term = |column: &ColumnId| self.terms.iter().any(|(_, it)| it == column);
        match typed.expr.columns().iter().all(is_term) {
            true => Ok(typed),
            false => Err(reads_beyond_the_match(clause, written.span)),
        }
    }

    fn replace_terms(&mut self, clause: &'static str, written: &mut ast::Expr) -> Bound<()> {
        let is_term = match &written.kind {
            ExprKind::Column { .. } => true,
            ExprKind::Call(call) if call.name.is("next") && self.is_built_in(call) => {
                return Err(Diagnostic::error(written.span, "NEXT is not supported").with_help(
                    "add a variable for the row that follows, and use PREV in its condition",
                ));
            }
            ExprKind::Call(call) => {
                call.over.is_none() && aggregate::is_aggregate(&call.name.key())
                    || self.is_prev(call)
            }
            _ => false,
        };
        if !is_term {
            return written
                .children_mut()
                .into_iter()
                .try_for_each(|it| self.replace_terms(clause, it));
        }
        let (term, ty) = self.term(clause, written.clone())?;
        let known = self.terms.iter().find(|(other, _)| *other == term).map(|(_, column)| *column);
        let column = known.unwrap_or_else(|| self.binder.planner.draft.column(written.to_string()));
        let (table, name) =
            (Some(Name::new(TERMS, written.span)), Text::from(column.0.to_string()));
        if known.is_none() {
            let (value, visibility) =
                (Typed { expr: Expr::Column(column), ty }, Visibility::Qualified);
            self.binder.names.columns.push(Named {
                table: table.clone(),
                name: name.clone(),
                value,
                visibility,
            });
            self.terms.push((term, column));
        }
        written.kind = ExprKind::Column { table, name: Name::new(name, written.span) };
        Ok(())
    }

    /// Whether no function of the user's has its name.
    fn is_built_in(&self, call: &ast::Call) -> bool {
        self.binder.planner.catalog.function(&call.name.key()).is_none()
    }

    fn is_prev(&self, call: &ast::Call) -> bool {
        call.name.is("prev") && self.is_built_in(call)
    }

    fn term(
        &mut self,
        clause: &'static str,
        mut written: ast::Expr,
    ) -> Bound<(Term, Option<Type>)> {
        let (span, mut navigation) = (written.span, Navigation::default());
        let mut is_aggregate = matches!(written.kind, ExprKind::Call(_));
        if let ExprKind::Call(call) = &written.kind
            && self.is_prev(call)
        {
            (written, navigation.back) = navigated(call, 1, span)?;
            is_aggregate = false;
        }
        if let ExprKind::Call(call) = &written.kind
            && (call.name.is("first") || call.name.is("last"))
        {
            navigation.is_from_first = call.name.is("first");
            (written, navigation.offset) = navigated(call, 0, span)?;
            is_aggregate = false;
        }
        let mut owners = Vec::new();
        self.unqualify(&mut written, &mut owners)?;
        if owners.len() > 1 {
            let message = "the columns in here must all be of one variable of the pattern";
            return Err(Diagnostic::error(span, message));
        }
        let mut variable = owners.pop().flatten();
        let mut is_beyond = false;
        let mut place = |column: &ColumnId| {
            is_beyond |= !self.available.contains(column);
            place_in(&mut self.columns, *column)
        };
        let (source, ty) = match written.kind {
            ExprKind::Call(call) if is_aggregate => {
                let (mut aggregate, ty) = self.binder.lone_aggregate(*call, span)?;
                aggregate.never_retract();
                (TermSource::Aggregate(aggregate.map_columns(&mut place)), ty)
            }
            _ => {
                // A variable's last row is the row at hand while that is tried, so none need be remembered.
                let is_last = !navigation.is_from_first && navigation.offset == 0;
                variable.take_if(|variable| is_last && self.defining == Some(*variable));
                let Typed { expr, ty } = self.binder.plain("PREV, FIRST or LAST", &written)?;
                (TermSource::Row(navigation, expr.map_columns(&mut place)), ty)
            }
        };
        if is_beyond {
            Err(reads_beyond_the_match(clause, span))
        } else {
            Ok((Term { variable, source }, ty))
        }
    }

    /// Takes the variables off the columns of `written`, and adds each to `owners` once.
    fn unqualify(&self, written: &mut ast::Expr, owners: &mut Vec<Option<usize>>) -> Bound<()> {
        match &mut written.kind {
            ExprKind::Column { table, .. } => {
                let is_input = |name: &Name| {
                    self.binder.names.has_table(name) && !self.variables.contains(name)
                };
                let owner = table.take().filter(|name| !is_input(name));
                place_in(owners, owner.map(|name| self.variable(&name)).transpose()?);
            }
            ExprKind::Call(call) if self.is_prev(call) => {
                return Err(Diagnostic::error(written.span, "PREV cannot be used in here")
                    .with_help("compute the value with lag() in a subquery, and match that subquery's rows"));
            }
            _ => {}
        }
        written.children_mut().into_iter().try_for_each(|child| self.unqualify(child, owners))
    }
}

/// What `PREV`, `FIRST` or `LAST` reads, and how many rows away.
fn navigated(call: &ast::Call, usual: usize, span: Span) -> Bound<(ast::Expr, usize)> {
    match (&call.args[..], call.is_bare() && call.over.is_none()) {
        ([value], true) => Ok((value.clone(), usual)),
        ([value, rows], true) => Ok((value.clone(), offset(rows)?)),
        _ => Err(Diagnostic::error(span, format!("expected {}(x [, rows])", call.name.text))),
    }
}

fn reads_beyond_the_match(clause: &str, span: Span) -> Diagnostic {
    Diagnostic::error(span, format!("{clause} can read only the rows of the match")).with_help(
        "for the time use `at`; join a table in a subquery, and match that subquery's rows",
    )
}
