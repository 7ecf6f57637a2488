//! Names and aliases.

use super::{Parsed, Parser};
use crate::sql::ast::Name;
use crate::sql::lexer::Kind;
use crate::sql::{Diagnostic, keywords};

impl Parser<'_> {
    pub(super) fn at_name(&self) -> bool {
        let token = self.peek();
        token.kind == Kind::QuotedName
            || token.kind == Kind::Word && !keywords::is_reserved(self.text(token))
    }

    pub(super) fn name(&mut self) -> Parsed<Name> {
        if self.peek().kind == Kind::Word && !self.at_name() {
            let word = self.text(self.peek());
            let help = format!("`{word}` is a keyword; as a name it needs quotes: \"{word}\"");
            return Err(self.expected("a name").with_help(help));
        }
        self.any_name()
    }

    /// A name in a place where no keyword can stand, so that none is reserved.
    pub(super) fn any_name(&mut self) -> Parsed<Name> {
        let token = self.peek();
        let text = match token.kind {
            Kind::Word => self.text(token).to_owned(),
            Kind::QuotedName => super::literal::unquote(self.text(token)),
            _ => return Err(self.expected("a name")),
        };
        if text.is_empty() {
            return Err(Diagnostic::error(token.span, "a name cannot be empty")
                .with_help("text goes in single quotes: ''"));
        }
        Ok(Name::new(text, self.advance().span))
    }

    /// A name that a device or a protocol chose, which may also be written as text.
    pub(super) fn foreign_name(&mut self) -> Parsed<Name> {
        if self.peek().kind == Kind::String && !self.at("''") {
            return Ok(Name::new(self.string()?, self.previous()));
        }
        let name = self.any_name()?;
        if self.at("-") {
            let is_foreign = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
            let tail = self.source[self.here().start..].split(is_foreign).next();
            return Err(Diagnostic::error(self.here(), "a name with `-` in it needs quotes")
                .with_help(format!("write \"{}{}\"", name.text, tail.unwrap_or_default())));
        }
        Ok(name)
    }

    /// `name` or `sys.name`
    pub(super) fn table_name(&mut self) -> Parsed<Name> {
        let first = self.name()?;
        Ok(if self.eat(".") { qualified(&first, &self.any_name()?) } else { first })
    }

    /// `(a, b)`, or nothing.
    pub(super) fn optional_names(&mut self) -> Parsed<Vec<Name>> {
        if self.at("(") { self.tuple(Self::name) } else { Ok(Vec::new()) }
    }

    /// `[[AS] name]`
    pub(super) fn alias(&mut self) -> Parsed<Option<Name>> {
        if self.eat("AS") {
            return if self.at("FROM") { self.name() } else { self.any_name() }.map(Some);
        }
        let is_alias =
            self.at_name() && keywords::is_bare_alias(self.text(self.peek())) && !self.at_command();
        if !is_alias {
            return Ok(None);
        }
        self.bare_alias = Some(self.position);
        self.name().map(Some)
    }
}

/// `schema.name` as one name.
pub(super) fn qualified(schema: &Name, name: &Name) -> Name {
    Name::new(format!("{}.{}", schema.text, name.text), schema.span.to(name.span))
}
