//! One thing that the rules did, and the line under `expect` that stands for it.

use transom_sdk::{Text, Timestamp, Value};

use super::lexer::{Fragment, Pair};
use super::notation::{self, Notation};
use crate::format::text::printable;

#[derive(Clone)]
pub struct Effect {
    /// The answer to a statement has no time.
    pub at: Option<Timestamp>,
    /// What kind of effect this is, such as `+alerts` or `call lamp.switch`.
    pub head: String,
    pub detail: Detail,
    /// What `watch` and `expect no` know the effect by. Order counts among effects with the same first name.
    pub names: Vec<Text>,
}

#[derive(Clone)]
pub enum Detail {
    Fields(Vec<(Text, Value)>),
    Message(String),
    /// A line of a plan, whose indentation matters.
    Verbatim(String),
}

impl Effect {
    /// Part of what a statement of the script was answered.
    pub fn reply(head: &str, detail: Detail) -> Self {
        Self { at: None, head: head.to_owned(), detail, names: Vec::new() }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.to_lowercase() == name.to_lowercase())
    }

    pub fn show(&self, notation: &Notation) -> String {
        let time = self.at.map(|at| notation.show_time(at) + " ").unwrap_or_default();
        let field = |(name, value): &(Text, Value)| {
            format!(" {}={}", notation::word(name), notation.show(value))
        };
        let detail = match &self.detail {
            Detail::Fields(fields) => fields.iter().map(field).collect(),
            Detail::Message(text) => format!(": {text}"),
            Detail::Verbatim(text) => format!(" {text}"),
        };
        printable(format!("{time}{}{detail}", self.head).trim_end())
    }

    /// Whether `line`, less its time, stands for this effect. The line may leave out fields and messages.
    pub fn matches(&self, line: Fragment, notation: &Notation) -> bool {
        let head = printable(&self.head);
        if !line.text.get(..head.len()).is_some_and(|start| start.eq_ignore_ascii_case(&head)) {
            return false;
        }
        let rest = line.split_at(head.len()).1;
        let is = |text: &str, written: &str| printable(text).trim_end() == written;
        match &self.detail {
            Detail::Fields(fields) => {
                let (space, mut rest) =
                    rest.split_at(rest.text.len() - rest.text.trim_start().len());
                let holds = |pair: &Pair| {
                    let name = pair.name.plain().unwrap_or_default();
                    let named = fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name));
                    named.is_some_and(|(_, value)| notation.means(pair.value, value))
                };
                (rest.text.is_empty() || !space.text.is_empty())
                    && rest.pairs(&[]).is_ok_and(|pairs| pairs.iter().all(holds))
            }
            Detail::Message(text) => match rest.text.strip_prefix(':') {
                Some(written) => is(text.trim_start(), written.trim_start()),
                None => rest.text.is_empty(),
            },
            Detail::Verbatim(text) => is(&format!(" {text}"), rest.text),
        }
    }
}
