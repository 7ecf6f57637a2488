//! Cuts text into tokens. A token is only a kind and a place: the parser reads its value.

use super::keywords::is_among;
use super::limits::{MAX_BYTES, MAX_STATEMENTS, MAX_TOKENS, too_large, too_many};
use super::{Diagnostic, Span};

/// Longer ones come first, so that the first that matches is the longest.
const SYMBOLS: &[&str] = &[
    "->>", "#>>", "!~*", "->", "#>", "@>", "<@", "<<", ">>", "<=", ">=", "<>", "!=", "!~", "~*",
    "||", "::", ",", "(", ")", "[", "]", "{", "}", ";", ":", ".", "=", "<", ">", "+", "-", "*",
    "/", "%", "^", "&", "|", "#", "~", "?",
];

/// What sort of thing a [`Token`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or a name.
    Word,
    /// `"name"`, or the same in backticks.
    QuotedName,
    /// `'text'`
    String,
    /// `E'text\n'`
    EscapedString,
    /// `x'00ff'`
    Blob,
    /// `$$ text $$` or `$tag$ text $tag$`
    DollarQuoted,
    Number,
    Symbol,
    End,
}

/// A word, a value or a sign.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// The tokens of `source`, without its spaces and comments.
pub fn tokenize(source: &str) -> Result<Vec<Token>, Diagnostic> {
    let mut lexer = Lexer { source, rest: source };
    let mut tokens: Vec<Token> = Vec::new();
    let mut statement_start = 0;
    while let Some(token) = lexer.token()? {
        let first = tokens.get(statement_start).unwrap_or(&token).span;
        if token.span.end - first.start > MAX_BYTES || tokens.len() - statement_start > MAX_TOKENS {
            return Err(too_large(first));
        }
        tokens.push(token);
        if &source[token.span.start..token.span.end] == ";" {
            statement_start = tokens.len();
        }
    }
    Ok(tokens)
}

/// Refuses statements that are too many or too long together, without keeping their tokens.
pub fn check_request(source: &str) -> Result<(), Diagnostic> {
    let (mut lexer, mut tokens, mut statements) = (Lexer { source, rest: source }, 0, 0);
    while source.len() > MAX_STATEMENTS
        && let Some(Token { span, .. }) = lexer.token()?
    {
        tokens += 1;
        statements += usize::from(&source[span.start..span.end] == ";");
        if tokens > MAX_TOKENS || statements > MAX_STATEMENTS {
            return Err(too_many(span));
        }
    }
    Ok(())
}

/// Whether more text could add nothing to the last statement of `source`.
pub fn is_complete(source: &str) -> bool {
    match tokenize(source) {
        Ok(tokens) => {
            let text = |token: &Token| &source[token.span.start..token.span.end];
            let verbs = tokens.split(|it| text(it) == ";").filter_map(|it| it.first().map(text));
            let mut bounds = verbs.filter(|it| is_among(it, "BEGIN START COMMIT END ROLLBACK"));
            let is_in_transaction =
                bounds.next_back().is_some_and(|it| is_among(it, "BEGIN START"));
            !is_in_transaction && tokens.last().is_none_or(|last| text(last) == ";")
        }
        Err(error) => !error.message.ends_with("is never closed"),
    }
}

/// Whether `text` would be read as one word.
pub fn is_word(text: &str) -> bool {
    text.starts_with(starts_word) && text.chars().all(continues_word)
}

/// The `$$` or `$tag$` that `text` starts with.
pub fn dollar_quote(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('$')?;
    let (tag, rest) = inside.split_at(inside.find(|c| !continues_word(c))?);
    (rest.starts_with('$') && (tag.is_empty() || is_word(tag))).then(|| &text[..tag.len() + 2])
}

fn starts_word(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Byte order marks and zero-width spaces come along unseen when text is pasted or joined.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

struct Lexer<'a> {
    source: &'a str,
    rest: &'a str,
}

impl Lexer<'_> {
    fn token(&mut self) -> Result<Option<Token>, Diagnostic> {
        self.skip_blanks()?;
        let start = self.offset();
        let mut chars = self.rest.chars();
        let Some(first) = chars.next() else { return Ok(None) };
        let kind = match (first, chars.next()) {
            ('\'', _) => self.quoted(Kind::String, 1, '\'')?,
            ('"' | '`', _) => self.quoted(Kind::QuotedName, 1, first)?,
            ('x' | 'X', Some('\'')) => self.quoted(Kind::Blob, 2, '\'')?,
            ('e' | 'E', Some('\'')) => self.quoted(Kind::EscapedString, 2, '\'')?,
            ('$', _) => self.dollar_quoted()?,
            ('0', Some('x' | 'X')) => self.run(Kind::Number),
            ('0'..='9', _) | ('.', Some('0'..='9')) => self.decimal(),
            _ if starts_word(first) => self.run(Kind::Word),
            _ if SYMBOLS.iter().any(|symbol| self.eat(symbol)) => Kind::Symbol,
            _ => return Err(stray(first, self.next_bytes(first.len_utf8()))),
        };
        Ok(Some(Token { kind, span: Span { start, end: self.offset() } }))
    }

    fn offset(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn next_bytes(&self, count: usize) -> Span {
        Span { start: self.offset(), end: self.offset() + count }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn skip_while(&mut self, belongs: impl Fn(char) -> bool) {
        self.rest = self.rest.trim_start_matches(belongs);
    }

    fn skip_blanks(&mut self) -> Result<(), Diagnostic> {
        loop {
            self.skip_while(is_blank);
            if self.eat("--") {
                self.skip_while(|c| c != '\n' && c != '\r');
            } else if self.rest.starts_with("/*") {
                self.skip_block_comment()?;
            } else {
                return Ok(());
            }
        }
    }

    fn skip_block_comment(&mut self) -> Result<(), Diagnostic> {
        let opening = self.next_bytes(2);
        let mut open = 0_usize;
        loop {
            if self.eat("/*") {
                open += 1;
            } else if self.eat("*/") {
                open -= 1;
                if open == 0 {
                    return Ok(());
                }
            } else if self.next_char().is_none() {
                return Err(Diagnostic::error(opening, "this comment is never closed")
                    .with_help("every `/*` needs its own `*/`, even inside a comment"));
            }
        }
    }

    fn run(&mut self, kind: Kind) -> Kind {
        self.skip_while(continues_word);
        kind
    }

    fn decimal(&mut self) -> Kind {
        let is_digit = |c: char| c.is_ascii_digit() || c == '_';
        self.skip_while(is_digit);
        if self.eat(".") {
            self.skip_while(is_digit);
        }
        let exponent = (self.rest.strip_prefix(['e', 'E']))
            .map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest))
            .filter(|digits| digits.starts_with(|c: char| c.is_ascii_digit()));
        if let Some(digits) = exponent {
            self.rest = digits.trim_start_matches(is_digit);
        }
        Kind::Number
    }

    fn dollar_quoted(&mut self) -> Result<Kind, Diagnostic> {
        let quote = dollar_quote(self.rest).ok_or_else(|| stray('$', self.next_bytes(1)))?;
        let opening = self.next_bytes(quote.len());
        let (_, rest) = self.rest[quote.len()..].split_once(quote).ok_or_else(|| {
            Diagnostic::error(opening, "this quote is never closed")
                .with_help(format!("end it with {quote}"))
        })?;
        self.rest = rest;
        Ok(Kind::DollarQuoted)
    }

    fn quoted(&mut self, kind: Kind, opening_len: usize, quote: char) -> Result<Kind, Diagnostic> {
        let opening = self.next_bytes(opening_len);
        self.rest = &self.rest[opening_len..];
        while let Some(c) = self.next_char() {
            let is_escape = c == '\\' && kind == Kind::EscapedString;
            if is_escape || c == quote && self.rest.starts_with(quote) {
                self.next_char();
            } else if c == quote {
                return Ok(kind);
            }
        }
        Err(Diagnostic::error(opening, "this quote is never closed")
            .with_help(format!("end it with {quote}, and write {quote}{quote} for one inside it")))
    }
}

fn stray(c: char, span: Span) -> Diagnostic {
    let typographic = || Diagnostic::error(span, format!("`{c}` is a typographic quote"));
    match c {
        '‘' | '’' | '‚' | '´' => {
            typographic().with_help("text goes in straight quotes: 'text'")
        }
        '“' | '”' | '„' | '«' | '»' => {
            typographic().with_help("use straight quotes: 'text' for text, \"name\" for a name")
        }
        '–' | '—' | '−' => Diagnostic::error(span, format!("`{c}` is a typographic dash"))
            .with_help("write `-` for minus, or `--` to start a comment"),
        _ => Diagnostic::error(span, format!("unexpected character `{}`", c.escape_debug())),
    }
}
