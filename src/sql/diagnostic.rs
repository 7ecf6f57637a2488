use std::fmt;
use std::sync::OnceLock;

use ariadne::{Color, Config, IndexType, Label, Report, ReportKind, Source};

use super::{Span, secrets};

/// A longer text gets no excerpt, since making one takes many times its size in memory.
const MAX_EXCERPTED_BYTES: usize = 2 << 20;

/// Whether a [`Diagnostic`] stops its statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// A text with its lines found and its passwords hidden, which is done once for all its diagnostics.
#[derive(Default)]
pub struct Excerpts(OnceLock<Source>);

/// Something to tell the user about a place in their text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub span: Span,
    pub help: Option<String>,
}

impl Diagnostic {
    /// An error at `span`.
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), span, help: None }
    }

    /// A warning at `span`.
    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(span, message) }
    }

    /// Says how to put it right.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Offers the candidate that `name` is a misspelling of, if there is one, as the help.
    pub fn suggesting(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let candidates: Vec<_> = candidates.into_iter().collect();
        match transom_sdk::nearest(name, candidates.iter().map(AsRef::as_ref)) {
            Some(near) => self.with_help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// The line and the column, in characters, where it starts. Both count from 1.
    pub fn line_column(&self, source: &str) -> (usize, usize) {
        let before = &source[..source.floor_char_boundary(self.span.start)];
        let line = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// The message with an excerpt of `source` that marks the place, and shows no password.
    pub fn render(&self, file_name: &str, source: &str, colour: bool) -> String {
        self.render_from(&Excerpts::default(), file_name, source, colour)
    }

    /// The same, with the `excerpts` of `source`.
    pub fn render_from(
        &self,
        Excerpts(excerpts): &Excerpts,
        file_name: &str,
        source: &str,
        colour: bool,
    ) -> String {
        let (kind, color) = match self.severity {
            Severity::Error => (ReportKind::Error, Color::Red),
            Severity::Warning => (ReportKind::Warning, Color::Yellow),
        };
        if source.len() > MAX_EXCERPTED_BYTES {
            let (word, (line, column)) =
                (kind.to_string().to_lowercase(), self.line_column(source));
            return format!("{word}: {file_name}:{line}:{column}: {self}\n");
        }
        let start = source.floor_char_boundary(self.span.start);
        let range = start..source.ceil_char_boundary(self.span.end).max(start);
        let mut report = Report::build(kind, (file_name, range.clone()))
            .with_config(Config::new().with_color(colour).with_index_type(IndexType::Byte))
            .with_message(&self.message)
            .with_label(Label::new((file_name, range)).with_message("here").with_color(color));
        report.with_helps(&self.help);
        let (mut text, word) = (Vec::new(), kind.to_string());
        let lines = excerpts.get_or_init(|| secrets::blank_out(source).into());
        match report.finish().write((file_name, lines), &mut text) {
            // All else says `error:`. A custom kind would too, but is coloured even in a pipe.
            Ok(()) => String::from_utf8_lossy(&text).replacen(&word, &word.to_lowercase(), 1),
            Err(_) => format!("{self}\n"),
        }
    }
}

/// The message and its help on one line, for places that have no source to show.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}
