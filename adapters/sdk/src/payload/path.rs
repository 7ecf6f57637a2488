use std::str::FromStr;

use crate::{Error, Text};

/// A place in a JSON document: `$.a["b c"][0]`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Path(pub(super) Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Step {
    /// The key that is spelt like this or, failing that, differs only in case.
    Name(Text),
    Key(Text),
    Index(usize),
}

impl Path {
    pub(crate) const WHOLE: Self = Self(Vec::new());

    /// Where a column with no `PATH` is.
    pub(crate) fn of_name(name: &Text) -> Self {
        Self(vec![Step::Name(name.clone())])
    }

    /// Whether it is `$`.
    pub(crate) fn is_whole(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut rest = (text.trim().strip_prefix('$'))
            .ok_or_else(|| Error::new(format!("a path starts with `$`, as in '$.{text}'")))?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = step(rest).ok_or_else(|| {
                let forms = r#".key, ["any key"] or [0]"#;
                Error::new(format!("expected {forms} at `{rest}` in the path '{text}'"))
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        let ends_key = |c: char| c.is_whitespace() || ".[]*\"'".contains(c);
        let (key, rest) = rest.split_at(rest.find(ends_key).unwrap_or(rest.len()));
        return (!key.is_empty()).then(|| (Step::Key(key.into()), rest));
    }
    let inside = text.strip_prefix('[')?;
    if let Some(quoted) = inside.strip_prefix('\'') {
        let (key, rest) = quoted.split_once("']")?;
        return Some((Step::Key(key.into()), rest));
    }
    if inside.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(inside).into_iter::<String>();
        let key = strings.next()?.ok()?;
        let rest = inside.get(strings.byte_offset()..)?.strip_prefix(']')?;
        return Some((Step::Key(key.into()), rest));
    }
    let (index, rest) = inside.split_once(']')?;
    Some((Step::Index(index.parse().ok()?), rest))
}
