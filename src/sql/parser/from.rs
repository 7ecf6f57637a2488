//! The entries of `FROM`.

use super::{Parsed, Parser};
use crate::sql::ast::{Join, JoinConstraint, JoinKind, TableFactor, TableRef, TableSource};
use crate::sql::lexer::Kind;
use crate::sql::{Diagnostic, Span, keywords};

/// The joins whose first word can also be an alias.
const NAMED_JOINS: [(&str, JoinKind); 8] = [
    ("SEMI JOIN", JoinKind::Semi),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("ANTI JOIN", JoinKind::Anti),
    ("LEFT ANTI JOIN", JoinKind::Anti),
    ("ASOF JOIN", JoinKind::Asof),
    ("ASOF INNER JOIN", JoinKind::Asof),
    ("ASOF LEFT JOIN", JoinKind::AsofLeft),
    ("ASOF LEFT OUTER JOIN", JoinKind::AsofLeft),
];

impl Parser<'_> {
    /// An input and all that is joined to it.
    pub(super) fn table_ref(&mut self) -> Parsed<TableRef> {
        self.nested(1, |parser| {
            let mut left = parser.table_term()?;
            while let Some((kind, implied)) = parser.join_keywords()? {
                parser.deepen(1)?;
                let right = parser.nested(1, Self::table_term)?;
                left = parser.join(left, kind, right, implied)?;
            }
            Ok(left)
        })
    }

    /// The words up to `JOIN`: the kind, and the constraint if they imply one.
    fn join_keywords(&mut self) -> Parsed<Option<(JoinKind, Option<JoinConstraint>)>> {
        if self.begins("CROSS JOIN")? {
            return Ok(Some((JoinKind::Inner, Some(JoinConstraint::Cross))));
        }
        if let Some(kind) = self.eat_one_of(&NAMED_JOINS) {
            return Ok(Some((kind, None)));
        }
        let implied = self.eat("NATURAL").then_some(JoinConstraint::Natural);
        let sides =
            [("LEFT", JoinKind::Left), ("RIGHT", JoinKind::Right), ("FULL", JoinKind::Full)];
        let side = self.eat_one_of(&sides);
        if side.is_some() {
            self.eat("OUTER");
        }
        if side.is_some() || self.eat("INNER") || implied.is_some() {
            self.expect("JOIN")?;
        } else if !self.eat("JOIN") {
            return Ok(None);
        }
        Ok(Some((side.unwrap_or(JoinKind::Inner), implied)))
    }

    fn join(
        &mut self,
        left: TableRef,
        kind: JoinKind,
        right: TableRef,
        implied: Option<JoinConstraint>,
    ) -> Parsed<TableRef> {
        let constraint = match implied {
            Some(constraint) => constraint,
            None if self.eat("ON") => JoinConstraint::On(self.expr()?),
            None if self.eat("USING") => JoinConstraint::Using(self.tuple(Self::name)?),
            None => return Err(self.expected("`ON` or `USING`")),
        };
        let span = self.since(left.span());
        Ok(TableRef::Join(Box::new(Join { kind, left, right, constraint, span })))
    }

    fn table_term(&mut self) -> Parsed<TableRef> {
        if self.at("(") && !self.at_subquery() {
            return self.parenthesized(Self::table_ref);
        }
        let start = self.here();
        let mut factor = self.table_source().and_then(|source| self.table_factor(source, start))?;
        if self.at_match() {
            let source = self.nested(1, |parser| parser.match_recognize(factor))?;
            factor = self.table_factor(TableSource::Match(source), start)?;
        }
        Ok(TableRef::Factor(factor.into()))
    }

    fn table_source(&mut self) -> Parsed<TableSource> {
        if self.at("(") {
            self.subquery().map(TableSource::Subquery)
        } else if let Some(stream) = self.stream_keyword() {
            self.streamed(stream).map(TableSource::Subquery)
        } else if self.eat_either("UNNEST (", "LATERAL UNNEST (") {
            self.unnest()
        } else if self.eat("EVERY (") {
            let step = self.recurrence()?;
            let at = self.clause("AT", Self::tick_time)?;
            self.expect(")").map(|()| TableSource::Every(step, at))
        } else if self.at("LATERAL (") {
            Err(Diagnostic::error(self.here(), "LATERAL is supported only before UNNEST")
                .with_help("use a join, or a subquery in the SELECT list"))
        } else if self.at_name() {
            self.named_source()
        } else {
            Err(self.expected("a table, a stream or a subquery"))
        }
    }

    fn named_source(&mut self) -> Parsed<TableSource> {
        let name = self.table_name()?;
        if self.at("(") {
            let help = format!(
                "only every() and UNNEST() can: for an array's elements, write `UNNEST({name}(…))`"
            );
            return Err(Diagnostic::error(name.span, format!("{name}() cannot stand in FROM"))
                .with_help(help)
                .suggesting(&name.text, ["every", "UNNEST"]));
        }
        Ok(TableSource::Named(name))
    }

    fn unnest(&mut self) -> Parsed<TableSource> {
        let array = self.expr()?;
        self.expect(")")?;
        Ok(TableSource::Unnest { array, ordinality: self.begins("WITH ORDINALITY")? })
    }

    /// Refuses a word of another dialect that would pass for an alias, and so change the meaning.
    fn refuse_as_alias(&self) -> Parsed<()> {
        let (token, word) = (self.peek(), self.text(self.peek()));
        if token.kind != Kind::Word || !keywords::is_bare_alias(word) {
            return Ok(());
        }
        let joins = self.has_any(self.position + 1, "JOIN INNER LEFT RIGHT FULL OUTER");
        let is_keyword_case = word.len() > 3 && word == word.to_uppercase();
        let meant = transom_sdk::nearest(word, ["LEFT", "RIGHT", "FULL", "OUTER", "NATURAL"]);
        let help = match (word.to_uppercase().as_str(), meant) {
            ("NOW" | "UNBOUNDED", _) => format!("a window goes in brackets: [{word}]"),
            ("MINUS", _) if self.has_any(self.position + 1, "SELECT (") => {
                "write `EXCEPT`".to_owned()
            }
            _ if !joins => return Ok(()),
            ("ANTI" | "SEMI", _) => format!("write `{} JOIN`", word.to_uppercase()),
            ("ASOF" | "TEMPORAL", _) => "write `ASOF JOIN` or `ASOF LEFT JOIN`".to_owned(),
            _ if keywords::is_foreign_join(word) => {
                "there are inner, left, right, full, cross, semi, anti and ASOF joins".to_owned()
            }
            (_, Some(meant)) if is_keyword_case => format!("did you mean `{meant}`?"),
            _ => return Ok(()),
        };
        if self.is_qualifier(word) {
            return Ok(());
        }
        let message = format!("`{word}` is not supported here, and as an alias it needs AS");
        Err(Diagnostic::error(token.span, message).with_help(help))
    }

    /// Whether `word` stands before a dot somewhere in this statement, and so is an alias.
    fn is_qualifier(&self, word: &str) -> bool {
        let is_inside = |at: &usize| !self.has(*at, ";");
        let before = (0..self.position).rev().take_while(is_inside);
        let after = (self.position..self.tokens.len()).take_while(is_inside);
        before.chain(after).any(|at| self.has(at, word) && self.has(at + 1, "."))
    }

    /// The window and the alias after `source`, in either order.
    fn table_factor(&mut self, source: TableSource, start: Span) -> Parsed<TableFactor> {
        let mut window = self.clause("[", Self::window)?;
        let is_join = NAMED_JOINS.iter().any(|(words, _)| self.at(words))
            && !self.is_qualifier(self.text(self.peek()));
        let alias = match is_join || self.at_match() {
            true => None,
            false => self.refuse_as_alias().and_then(|()| self.alias())?,
        };
        let columns = if alias.is_some() { self.optional_names()? } else { Vec::new() };
        if window.is_none() {
            window = self.clause("[", Self::window)?;
        }
        if self.at("[") {
            return Err(Diagnostic::error(self.here(), "an input can have only one window"));
        }
        let span = self.since(start);
        Ok(TableFactor { source, window, alias, columns, span })
    }
}
