//! Topic filters, and the patterns and templates that rules write topics with.

use std::fmt::{self, Write};
use std::str::FromStr;

use transom_sdk::{Error, Schema, Template, Value, excerpt, nearest};

const LONGEST_TOPIC: usize = u16::MAX as usize;

#[derive(Debug, Clone, PartialEq, Eq)]
enum Level {
    Literal(String),
    /// `+`
    One,
    /// `#`
    Rest,
}

/// What a subscription asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter(Vec<Level>);

impl Filter {
    pub fn matches(&self, topic: &str) -> bool {
        let mut parts = topic.split('/');
        if topic.starts_with('$') && !self.is_reserved() {
            return false;
        }
        for level in &self.0 {
            match (level, parts.next()) {
                (Level::Rest, _) => return true,
                (Level::One, Some(_)) => {}
                (Level::Literal(literal), Some(part)) if literal == part => {}
                _ => return false,
            }
        }
        parts.next().is_none()
    }

    /// The filter that matches this topic alone.
    pub fn exactly(topic: &str) -> Result<Self, Error> {
        check_name(topic).and_then(|()| topic.parse())
    }

    pub fn is_wild(&self) -> bool {
        self.0.iter().any(|level| !matches!(level, Level::Literal(_)))
    }

    pub fn only_topic(&self) -> Option<String> {
        (!self.is_wild()).then(|| self.to_string())
    }

    /// If some topic matches both filters, the narrowest one that matches all that either does.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        if self.is_reserved() != other.is_reserved() {
            return None;
        }
        let differ = |(a, b): (&Level, &Level)| match (a, b) {
            (Level::Literal(a), Level::Literal(b)) => a != b,
            _ => false,
        };
        // Most do not overlap, and this spares them the copies.
        if self.0.iter().zip(&other.0).any(differ) {
            return None;
        }
        let (mut ours, mut theirs) = (self.0.iter(), other.0.iter());
        let mut merged = Vec::new();
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => return Some(Self(merged)),
                (Some(Level::Rest), _) | (_, Some(Level::Rest)) => {
                    merged.push(Level::Rest);
                    return Some(Self(merged));
                }
                (Some(Level::One), Some(_)) | (Some(_), Some(Level::One)) => {
                    merged.push(Level::One);
                }
                (Some(a), Some(b)) if a == b => merged.push(a.clone()),
                _ => return None,
            }
        }
    }

    /// Whether it asks for topics like `$SYS/…`, which no leading wildcard matches.
    fn is_reserved(&self) -> bool {
        matches!(self.0.first(), Some(Level::Literal(first)) if first.starts_with('$'))
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_topic(text)?;
        let last = text.matches('/').count();
        let levels = text.split('/').enumerate().map(|(depth, part)| match part {
            "+" => Ok(Level::One),
            "#" if depth == last => Ok(Level::Rest),
            _ if part.contains(['+', '#']) => {
                Err(Error::new(format!("a wildcard is out of place in `{}`", excerpt(text))))
            }
            _ => Ok(Level::Literal(part.to_owned())),
        });
        levels.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = self.0.iter().map(|level| match level {
            Level::Literal(literal) => literal.as_str(),
            Level::One => "+",
            Level::Rest => "#",
        });
        f.write_str(&levels.collect::<Vec<_>>().join("/"))
    }
}

/// A source's topic: a filter in which `{column}` and `{column#}` are wildcards that fill columns.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub filter: Filter,
    /// The columns that it fills, in the order of their levels.
    pub columns: Vec<usize>,
    depths: Vec<usize>,
}

impl Pattern {
    pub fn parse(text: &str, schema: &Schema) -> Result<Self, Error> {
        check_topic(text)?;
        if text.starts_with("$share/") {
            return Err(Error::new("shared subscriptions are not supported"));
        }
        let (mut levels, mut columns, mut depths) = (Vec::new(), Vec::new(), Vec::new());
        for (depth, part) in text.split('/').enumerate() {
            if levels.last() == Some(&Level::Rest) {
                return Err(Error::new("`#` takes the rest of the topic, so it must come last"));
            }
            let (level, name) = parse_level(part)?;
            levels.push(level);
            if let Some(name) = name {
                let column = find_column(name, schema)?;
                if columns.contains(&column) {
                    return Err(Error::new(format!("column `{name}` is in the topic twice")));
                }
                columns.push(column);
                depths.push(depth);
            }
        }
        Ok(Self { filter: Filter(levels), columns, depths })
    }

    /// What a matching topic has for each of `columns`.
    pub fn parts<'a>(&self, topic: &'a str) -> Vec<&'a str> {
        let part = |&depth: &usize| match self.filter.0.get(depth) {
            Some(Level::Rest) => topic.splitn(depth + 1, '/').nth(depth),
            _ => topic.split('/').nth(depth),
        };
        self.depths.iter().map(|depth| part(depth).unwrap_or_default()).collect()
    }
}

fn parse_level(part: &str) -> Result<(Level, Option<&str>), Error> {
    let name = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    Ok(match (part, name) {
        ("+", _) => (Level::One, None),
        ("#", _) => (Level::Rest, None),
        (_, Some(name)) => match name.strip_suffix('#') {
            Some(name) => (Level::Rest, Some(name)),
            None => (Level::One, Some(name)),
        },
        _ if part.contains(['+', '#', '{', '}']) => {
            let rule = "a wildcard or a {column} must be a whole level between slashes";
            return Err(Error::new(format!("`{part}`: {rule}")));
        }
        _ => (Level::Literal(part.to_owned()), None),
    })
}

fn find_column(name: &str, schema: &Schema) -> Result<usize, Error> {
    let names = || schema.columns.iter().map(|column| column.name.as_str());
    names().position(|column| column.to_lowercase() == name.to_lowercase()).ok_or_else(|| {
        let hint = nearest(name, names()).map(|near| format!("; did you mean `{near}`?"));
        Error::new(format!("`{}` has no column `{name}`{}", schema.name, hint.unwrap_or_default()))
    })
}

/// The topic to publish on. What would make a value more than part of one level is percent-encoded.
pub fn render(template: &Template, values: &[Value]) -> Result<String, Error> {
    let topic = template.render(values, |topic, value| {
        for c in value.chars() {
            if "/+#".contains(c) || is_forbidden(c) || (c == '$' && topic.is_empty()) {
                c.encode_utf8(&mut [0; 4])
                    .bytes()
                    .for_each(|byte| _ = write!(topic, "%{byte:02X}"));
            } else {
                topic.push(c);
            }
        }
    });
    check_name(&topic).map(|()| topic)
}

/// Refuses what cannot be published on.
pub fn check_name(topic: &str) -> Result<(), Error> {
    if topic.contains(['+', '#']) {
        return Err(Error::new("a topic to publish on cannot have the wildcards `+` and `#`"));
    }
    check_topic(topic)
}

fn check_topic(topic: &str) -> Result<(), Error> {
    if !(1..=LONGEST_TOPIC).contains(&topic.len()) {
        Err(Error::new(format!("a topic has 1 to {LONGEST_TOPIC} bytes, not {}", topic.len())))
    } else if topic.contains(is_forbidden) {
        Err(Error::new(format!("the topic `{}` has a control character", excerpt(topic))))
    } else {
        Ok(())
    }
}

/// Brokers hang up on control characters and on Unicode's non-characters.
fn is_forbidden(c: char) -> bool {
    c.is_control() || ('\u{FDD0}'..='\u{FDEF}').contains(&c) || u32::from(c) & 0xFFFE == 0xFFFE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str) -> Filter {
        Pattern::parse(text, &Schema::new("t", Vec::new(), true)).unwrap().filter
    }

    /// Every way to join one to three of `words`.
    fn paths(words: &[&str]) -> Vec<String> {
        let extend = |paths: &[String]| -> Vec<String> {
            paths.iter().flat_map(|path| words.iter().map(move |w| format!("{path}/{w}"))).collect()
        };
        let one: Vec<String> = words.iter().map(|&word| word.into()).collect();
        let two = extend(&one);
        [extend(&two), two, one].concat()
    }

    #[test]
    fn filters_match_as_the_standard_says() {
        for (text, topic, expected) in [
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a/+", "a/b/c", false),
            ("#", "$SYS/load", false),
            ("$SYS/#", "$SYS/load", true),
        ] {
            assert_eq!(filter(text).matches(topic), expected, "{text} and {topic}");
        }
    }

    #[test]
    fn filters_merge_exactly_when_they_overlap_and_lose_no_topic() {
        let topics = paths(&["a", "b", "$s"]);
        let texts = paths(&["a", "$s", "+", "#"]);
        let filters: Vec<_> =
            texts.iter().filter(|t| !t.contains("#/")).map(|t| filter(t)).collect();
        for (a, b) in filters.iter().flat_map(|a| filters.iter().map(move |b| (a, b))) {
            let overlap = topics.iter().any(|topic| a.matches(topic) && b.matches(topic));
            assert_eq!(a.merge(b).is_some(), overlap, "{a} and {b}");
            let Some(merged) = a.merge(b) else { continue };
            let mut wanted = topics.iter().filter(|topic| a.matches(topic) || b.matches(topic));
            assert!(wanted.all(|topic| merged.matches(topic)), "{a} and {b} gave {merged}");
        }
    }
}
