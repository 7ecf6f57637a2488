use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::{Interval, Text, Type, Value, Zone};

/// What was written for one option.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Setting {
    /// A literal.
    Plain(Value),
    /// What `env()` or `file()` gave. It is never shown back.
    Secret(Text),
    /// An `env()` or `file()` that `check` and `replay` leave unread. Any reading of it succeeds.
    Unread,
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(value) => f.debug_tuple("Plain").field(value).finish(),
            Self::Secret(_) => f.write_str("Secret"),
            Self::Unread => f.write_str("Unread"),
        }
    }
}

/// The `WITH (…)` of a statement. Names ignore case.
///
/// Validate a value inside [`parsed_with`](Self::parsed_with) or
/// [`required_with`](Self::required_with), not after [`text`](Self::text). Those keep a secret out
/// of the error, and skip a [`Setting::Unread`], which counts as left out where that is allowed.
#[derive(Debug)]
pub struct Options {
    zone: Zone,
    given: Vec<(Text, Setting)>,
    asked: Vec<Text>,
    has_typed_secret: bool,
}

impl Options {
    /// These options, for a gateway in this zone.
    pub fn new(given: Vec<(Text, Setting)>, zone: Zone) -> Self {
        Self { zone, given, asked: Vec::new(), has_typed_secret: false }
    }

    /// Says that a literal holds a secret, such as a password, for [`has_secrets`](Self::has_secrets).
    pub fn note_typed_secret(&mut self) {
        self.has_typed_secret = true;
    }

    /// Names options that are valid but are not read here, so that a misspelling can point to them.
    pub fn also_known(&mut self, names: &[&str]) {
        self.asked.extend(names.iter().copied().map(Text::from));
    }

    /// The name of an option for one function or event: `takePhoto.path`.
    pub fn key(member: &str, name: &str) -> String {
        format!("{member}.{name}")
    }

    /// The gateway's zone.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Whether the option was written.
    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// What follows `group.` in the name of each option that starts so, such as `header.Accept`.
    pub fn members_of(&self, group: &str) -> Vec<Text> {
        let member = |(name, _): &(Text, Setting)| {
            let (start, rest) = name.split_at_checked(group.len())?;
            rest.strip_prefix('.').filter(|_| start.eq_ignore_ascii_case(group)).map(Text::from)
        };
        self.given.iter().filter_map(member).collect()
    }

    /// Whether the option came from `env()` or `file()`, so that no part of it may be shown.
    pub fn is_secret(&self, name: &str) -> bool {
        matches!(self.find(name), Some(Setting::Secret(_) | Setting::Unread))
    }

    /// Whether any option came from `env()` or `file()` or has a secret typed in it, which a peer's
    /// own words might quote.
    pub fn has_secrets(&self) -> bool {
        self.has_secrets_besides(&[])
    }

    pub(crate) fn has_secrets_besides(&self, harmless: &[&str]) -> bool {
        let counts = |name: &str| !harmless.iter().any(|other| name.eq_ignore_ascii_case(other));
        self.has_typed_secret
            || self.given.iter().any(|(name, _)| counts(name) && self.is_secret(name))
    }

    /// A text option. One that is unread is empty.
    pub fn text(&mut self, name: &str) -> Result<Option<Text>, OptionError> {
        match self.take(name) {
            None => Ok(None),
            Some(Setting::Plain(Value::Text(text)) | Setting::Secret(text)) => Ok(Some(text)),
            Some(Setting::Unread) => Ok(Some(Text::default())),
            Some(Setting::Plain(_)) => Err(OptionError::invalid(name, EXPECTED_TEXT)),
        }
    }

    /// A text option that must be there.
    pub fn required_text(&mut self, name: &str) -> Result<Text, OptionError> {
        self.text(name)?.ok_or_else(|| self.missing(name, "…"))
    }

    /// A text option that spells a `T`.
    pub fn parsed<T: FromStr<Err: Display>>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>, OptionError> {
        self.parsed_with(name, str::parse)
    }

    /// A text option that `parse` accepts.
    pub fn parsed_with<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, OptionError> {
        self.read(name, |value| {
            parse(value.as_text().ok_or(EXPECTED_TEXT)?).map_err(|why| why.to_string())
        })
    }

    /// An option that must be there and spell a `T`. See [`required_with`](Self::required_with).
    pub fn required<T: FromStr<Err: Display>>(
        &mut self,
        name: &str,
        example: &str,
    ) -> Result<T, OptionError> {
        self.required_with(name, example, str::parse)
    }

    /// A text option that must be there and that `parse` accepts.
    ///
    /// `example` is a good value. It is shown if the option is missing, and stands in if it is unread.
    pub fn required_with<T, E: Display>(
        &mut self,
        name: &str,
        example: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, OptionError> {
        match self.parsed_with(name, &parse)? {
            Some(value) => Ok(value),
            None if self.has(name) => parse(example).map_err(|why| OptionError::invalid(name, why)),
            None => Err(self.missing(name, example)),
        }
    }

    /// A whole number in `range`.
    pub fn integer<T: TryFrom<i64> + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, OptionError> {
        self.read(name, |value| {
            let number = match value.convert(Type::Integer, &Zone::UTC) {
                Ok(Value::Integer(n)) => T::try_from(n).ok().filter(|n| range.contains(n)),
                _ => None,
            };
            let (least, most) = (range.start(), range.end());
            number.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
        })
    }

    /// A number in `range`, whole or not.
    pub fn number(
        &mut self,
        name: &str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, OptionError> {
        self.read(name, |value| match value.convert(Type::Float, &Zone::UTC) {
            Ok(Value::Float(x)) if range.contains(&x) => Ok(x),
            _ => Err(format!("expected a number from {} to {}", range.start(), range.end())),
        })
    }

    /// `true` or `false`.
    pub fn boolean(&mut self, name: &str) -> Result<Option<bool>, OptionError> {
        self.read(name, |value| match value.convert(Type::Boolean, &Zone::UTC) {
            Ok(Value::Boolean(flag)) => Ok(flag),
            _ => Err("expected true or false".into()),
        })
    }

    /// A length of time above zero, such as `'30 seconds'`.
    pub fn duration(&mut self, name: &str) -> Result<Option<Duration>, OptionError> {
        self.read(name, |value| {
            let interval = match value {
                Value::Interval(interval) => Some(*interval),
                Value::Text(text) => text.parse().ok(),
                _ => None,
            };
            let duration = interval.map(Interval::to_duration).filter(|d| !d.is_zero());
            duration.ok_or_else(|| "expected a length of time, such as '30 seconds'".into())
        })
    }

    /// One of a few words, in any case.
    pub fn choice<T: Clone>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, OptionError> {
        self.parsed_with(name, |word| {
            let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(word));
            chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
                let words: Vec<&str> = choices.iter().map(|(choice, _)| *choice).collect();
                format!("expected one of '{}'{}", words.join("', '"), suggestion(word, words))
            })
        })
    }

    /// The error for an option that is needed and absent, or for what looks like its misspelling.
    pub fn missing(&self, name: &str, example: &str) -> OptionError {
        let misspelt = self.unasked().find(|given| nearest(given, [name]).is_some());
        match misspelt {
            Some(given) => OptionError::unknown(given, [name]),
            None => OptionError::new(format!("missing option `{name}`: add {name} = '{example}'")),
        }
    }

    /// Refuses the first option that nobody asked for, naming the nearest one that exists.
    pub fn finish(self) -> Result<(), OptionError> {
        if let Some(name) = self.unasked().next() {
            return Err(OptionError::unknown(name, self.asked.iter().map(Text::as_str)));
        }
        for (position, (name, _)) in self.given.iter().enumerate() {
            if self.given.iter().take(position).any(|(other, _)| other.eq_ignore_ascii_case(name)) {
                return Err(OptionError::invalid(name, "it is given twice"));
            }
        }
        Ok(())
    }

    fn read<T>(
        &mut self,
        name: &str,
        check: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<Option<T>, OptionError> {
        let outcome = match self.take(name) {
            None | Some(Setting::Unread) => return Ok(None),
            Some(Setting::Plain(value)) => check(&value),
            // The cause may quote the value, so it is withheld.
            Some(Setting::Secret(text)) => check(&text.into()).map_err(|_| BAD_SECRET.into()),
        };
        outcome.map(Some).map_err(|why| OptionError::invalid(name, why))
    }

    fn take(&mut self, name: &str) -> Option<Setting> {
        self.asked.push(name.into());
        self.find(name).cloned()
    }

    fn find(&self, name: &str) -> Option<&Setting> {
        let found = self.given.iter().find(|(given, _)| given.eq_ignore_ascii_case(name));
        found.map(|(_, setting)| setting)
    }

    fn unasked(&self) -> impl Iterator<Item = &Text> {
        let names = self.given.iter().map(|(name, _)| name);
        names.filter(|name| !self.asked.iter().any(|asked| asked.eq_ignore_ascii_case(name)))
    }
}

const EXPECTED_TEXT: &str = "expected text in quotes";
const BAD_SECRET: &str = "the value from env() or file() is not of the form that this option takes";

/// Why a statement's options were refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    option: Option<Text>,
    message: String,
}

impl OptionError {
    /// The option `name` has a value that cannot be used.
    pub fn invalid(name: &str, why: impl Display) -> Self {
        Self { option: Some(name.into()), message: format!("option `{name}`: {why}") }
    }

    /// The statement as a whole does not suit the adapter.
    pub fn new(why: impl Display) -> Self {
        Self { option: None, message: why.to_string() }
    }

    pub(crate) fn unsupported(adapter: &str, role: &str) -> Self {
        Self::new(format!("the `{adapter}` adapter cannot be a {role}"))
    }

    fn unknown<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let message = format!("unknown option `{name}`{}", suggestion(name, known));
        Self { option: Some(name.into()), message }
    }

    /// The option that the caret belongs under, if one is at fault.
    pub fn option(&self) -> Option<&str> {
        self.option.as_deref()
    }
}

/// The candidate that `name` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerance = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown `name`. It is empty if nothing is near.
pub(crate) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}
