//! `MATCH_RECOGNIZE`.

use super::{Parsed, Parser};
use crate::sql::Diagnostic;
use crate::sql::ast::{Match, Name, Pattern, Skip, TableFactor};
use crate::sql::lexer::Kind;

/// The clauses of the standard that are left out, and what to write instead.
const UNSUPPORTED: [(&str, &str); 3] = [
    ("ALL ROWS PER MATCH", "gather a match's values with array_agg, and UNNEST them"),
    ("SUBSET", "use coalesce, or an aggregate of all the match's rows with FILTER"),
    ("PERMUTE (", "write each order as an alternative, as in `(a b | b a)`"),
];

impl Parser<'_> {
    /// Whether the clause comes next, and not an alias of that name with its columns.
    pub(super) fn at_match(&self) -> bool {
        self.at("MATCH_RECOGNIZE (") && !self.has_any(self.position + 3, ", )")
    }

    pub(super) fn match_recognize(&mut self, input: TableFactor) -> Parsed<Box<Match>> {
        self.expect("MATCH_RECOGNIZE (")?;
        let outer = std::mem::replace(&mut self.is_in_match, true);
        let partition_by = self.list_clause("PARTITION BY", Self::expr)?;
        let order_by = self.list_clause("ORDER BY", Self::order_key)?;
        let measures =
            self.list_clause("MEASURES", |parser| Ok((parser.expr()?, parser.measure_name()?)))?;
        self.refuse_unsupported()?;
        self.begins("ONE ROW PER MATCH")?;
        let start = self.here();
        let timeouts = self.begins("SHOW TIMEOUTS")?.then(|| self.since(start));
        let skip = self.clause("AFTER MATCH SKIP", Self::skip)?.unwrap_or(Skip::PastLastRow);
        let start = self.here();
        self.expect("PATTERN")?;
        let pattern = self.parenthesized(Self::alternatives)?;
        let pattern_span = self.since(start);
        let within = self.clause("WITHIN", Self::duration)?;
        if let (Some(span), None) = (timeouts, within) {
            return Err(Diagnostic::error(span, "without WITHIN, no match ever times out")
                .with_help(
                    "say after the pattern how long it may take, as in `WITHIN 10 SECONDS`",
                ));
        }
        self.refuse_unsupported()?;
        let definitions = self.list_clause("DEFINE", |parser| {
            let name = parser.name()?;
            parser.expect("AS")?;
            Ok((name, parser.expr()?))
        })?;
        self.expect(")")?;
        self.is_in_match = outer;
        Ok(Box::new(Match {
            input,
            partition_by,
            order_by,
            measures,
            shows_timeouts: timeouts.is_some(),
            skip,
            pattern,
            pattern_span,
            within,
            definitions,
        }))
    }

    fn measure_name(&mut self) -> Parsed<Name> {
        self.expect("AS").and_then(|()| self.any_name())
    }

    fn refuse_unsupported(&self) -> Parsed<()> {
        let Some((words, help)) = UNSUPPORTED.iter().find(|(words, _)| self.at(words)) else {
            return Ok(());
        };
        let message = format!("{} is not supported", words.trim_end_matches(" ("));
        Err(Diagnostic::error(self.here(), message).with_help(*help))
    }

    fn skip(&mut self) -> Parsed<Skip> {
        if self.begins("PAST LAST ROW")? {
            return Ok(Skip::PastLastRow);
        }
        self.expect("TO")?;
        // A variable may itself be called `first` or `last`.
        let is_bare = self.has(self.position + 1, "PATTERN (");
        if self.eat("NEXT ROW") {
            Ok(Skip::ToNextRow)
        } else if !is_bare && self.eat("FIRST") {
            self.name().map(Skip::ToFirst)
        } else {
            let _ = !is_bare && self.eat("LAST");
            self.name().map(Skip::ToLast)
        }
    }

    fn alternatives(&mut self) -> Parsed<Pattern> {
        // A level of a pattern is up to three of its tree.
        self.nested(3, |parser| {
            let mut all = vec![parser.sequence()?];
            while parser.eat("|") {
                all.push(parser.sequence()?);
            }
            Ok(only_or(all, Pattern::Alternatives))
        })
    }

    fn sequence(&mut self) -> Parsed<Pattern> {
        let mut all = vec![self.repeated()?];
        while self.at("(") || matches!(self.peek().kind, Kind::Word | Kind::QuotedName) {
            all.push(self.repeated()?);
        }
        Ok(only_or(all, Pattern::Sequence))
    }

    fn repeated(&mut self) -> Parsed<Pattern> {
        if self.at("PERMUTE (") {
            self.refuse_unsupported()?;
        }
        let body = match self.at("(") {
            true => self.parenthesized(Self::alternatives)?,
            false => Pattern::Variable(self.name()?),
        };
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        let counts = self.eat_one_of(&signs).map(Ok);
        let Some(counts) = counts.or_else(|| self.clause("{", Self::counts).transpose()) else {
            return Ok(body);
        };
        let (min, max) = counts?;
        Ok(Pattern::Repeat { body: body.into(), min, max, is_reluctant: self.eat("?") })
    }

    /// What follows `{`: `n}`, `n,}`, `,m}` or `n,m}`.
    fn counts(&mut self) -> Parsed<(u64, Option<u64>)> {
        let start = self.previous();
        let min = if self.at(",") { 0 } else { self.count()? };
        let max = match self.eat(",") {
            true => (!self.at("}")).then(|| self.count()).transpose()?,
            false => Some(min),
        };
        self.expect("}")?;
        if max.is_some_and(|max| max < min.max(1)) {
            let message = format!("the most repeats must be at least {}", min.max(1));
            return Err(Diagnostic::error(self.since(start), message));
        }
        Ok((min, max))
    }
}

fn only_or(mut all: Vec<Pattern>, several: fn(Vec<Pattern>) -> Pattern) -> Pattern {
    if all.len() == 1 { all.remove(0) } else { several(all) }
}
