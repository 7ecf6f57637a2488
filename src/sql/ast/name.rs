use std::hash::{Hash, Hasher};

use transom_sdk::Text;

use crate::sql::Span;

/// A name as it was written, without quotes. Names ignore case, quoted or not.
///
/// A system table's name, such as `sys.calls`, is one `Name`.
#[derive(Debug, Clone)]
pub struct Name {
    pub text: Text,
    pub span: Span,
}

impl Name {
    /// The name `text`, written at `span`.
    pub fn new(text: impl Into<Text>, span: Span) -> Self {
        Self { text: text.into(), span }
    }

    /// Whether `other` is this name.
    pub fn is(&self, other: &str) -> bool {
        match self.text.is_ascii() && other.is_ascii() {
            true => self.text.eq_ignore_ascii_case(other),
            false => folded(&self.text).eq(folded(other)),
        }
    }

    /// The name in lower case, to look it up by.
    pub fn key(&self) -> Text {
        folded(&self.text).collect::<String>().into()
    }
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.text)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
