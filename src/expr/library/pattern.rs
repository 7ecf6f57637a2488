//! `LIKE`, which needs no compiling, and regular expressions, which match in time linear in the text.

use std::borrow::Cow;
use std::sync::Arc;

use regex::{Captures, Regex, RegexBuilder};
use serde_json::Value as Tree;
use transom_sdk::Type;

use super::argument::{Accepts, Argument, Arguments, Cache, FromText, at_least_0, text_argument};
use super::function::functions;
use crate::expr::limits::{self, Budget, MAX_COMPILED_BYTES, MAX_PATTERN_BYTES, append};
use crate::expr::outcome::{Outcome, fault, quoted};

functions! {
    /// Whether the whole text fits a pattern, in which `%` is any text and `_` any character.
    /// A backslash, or the character after `ESCAPE`, makes them plain.
    "LIKE", "'door_3' LIKE 'door%'" => "true" {
        (text: &str, pattern: Like, escape: &str = "\\") -> bool {
            pattern.matches(text, escape, |a, b| a == b)?
        }
    }

    /// `LIKE`, ignoring case.
    "ILIKE", "'Door_3' ILIKE 'DOOR__'" => "true" {
        (text: &str, pattern: Like, escape: &str = "\\") -> bool {
            pattern.matches(text, escape, |a, b| a == b || a.to_lowercase().eq(b.to_lowercase()))?
        }
    }

    /// Whether a regular expression matches somewhere in the text. `!~` is its opposite.
    "~", "'door_3' ~ '_[0-9]+$'" => "true" {
        (text: &str, pattern: Pattern) -> bool { pattern.compile("")?.is_match(text) }
    }

    /// `~`, ignoring case.
    "~*", "'Door' ~* '^d'" => "true" {
        (text: &str, pattern: Pattern) -> bool { pattern.compile("i")?.is_match(text) }
    }

    /// `~` with flags: `i` ignores case, `n` or `m` matches line by line, `x` ignores spaces in
    /// the pattern.
    "regexp_like", "regexp_like('ERROR 5', '^error', 'i')" => "true" {
        (text: &str, pattern: Pattern, flags: Flags = Flags("")) -> bool {
            pattern.compile(flags.0)?.is_match(text)
        }
    }

    /// The groups of the first match as an array, or the match itself if there are no groups.
    "regexp_match", "regexp_match('t=21', '(\\w+)=(\\d+)')" => "[\"t\",\"21\"]" {
        (text: &str, pattern: Pattern, flags: Flags = Flags("")) -> Option<Tree> {
            pattern.compile(flags.0)?.captures(text).map(|found| groups(&found)).transpose()?
        }
    }

    /// The nth match from the character `start`, or one of its groups.
    "regexp_substr" | "regexp_substring", "regexp_substr('t=21 h=40', '\\d+', 1, 2)" => "40" {
        (
            text: &str, pattern: Pattern, start: i64 = 1, n: i64 = 1, flags: Flags = Flags(""),
            group: i64 = 0
        ) -> Option<&str> {
            let regex = pattern.compile(flags.0)?;
            let group = usize::try_from(group).map_err(|_| fault("a group below 0"))?;
            // With no groups, the first is the match.
            let group = if (group, regex.captures_len()) == (1, 1) { 0 } else { group };
            let found = matches(&regex, text, from_1(start)?).nth(at_least_0(from_1(n)?));
            found.and_then(|all| all.get(group)).map(|part| part.as_str())
        }
    }

    /// The number of matches from the character `start`.
    "regexp_count", "regexp_count('a1b22', '\\d+')" => "2" {
        (text: &str, pattern: Pattern, start: i64 = 1, flags: Flags = Flags("")) -> usize {
            matches(&*pattern.compile(flags.0)?, text, from_1(start)?).count()
        }
    }

    /// Where the first match starts, counting from 1, or 0.
    "regexp_instr", "regexp_instr('room 12', '\\d')" => "6" {
        (text: &str, pattern: Pattern) -> usize {
            let found = pattern.compile("")?.find(text);
            found.map_or(0, |found| text[..found.start()].chars().count() + 1)
        }
    }

    /// Replaces the first match, or every match with the flag `g`. In the replacement, `\1` is the
    /// first group and `\&` the match.
    "regexp_replace", "regexp_replace('a1b2', '(\\d)', '(\\1)', 'g')" => "a(1)b(2)" {
        (text: &str, pattern: Pattern, replacement: &str, flags: AllFlags = AllFlags("")) -> String {
            let times = if flags.0.contains('g') { usize::MAX } else { 1 };
            replace(text, &*pattern.compile(flags.0)?, replacement, times)?
        }
    }

    /// The parts between matches.
    "regexp_split_to_array", "regexp_split_to_array('a, b;c', '[,;] *')" => "[\"a\",\"b\",\"c\"]" {
        (text: &str, pattern: Pattern, flags: Flags = Flags("")) -> Tree {
            split(text, &*pattern.compile(flags.0)?)?
        }
    }
}

/// A regular expression, compiled once its flags are known.
pub struct Pattern<'a> {
    source: &'a str,
    cache: &'a Cache,
}

impl<'a> Pattern<'a> {
    pub fn compile(&self, flags: &str) -> Outcome<Cow<'a, Arc<Regex>>> {
        self.cache.regex(self.source, flags, || compile(within_limit(self.source)?, flags))
    }
}

impl<'a> Argument<'a> for Pattern<'a> {
    const ACCEPTS: Accepts = Accepts::Only(Type::Text);

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Ok(Self { source: Argument::read(arguments)?, cache: arguments.cache })
    }

    fn check(source: &str) -> Outcome<()> {
        compile(within_limit(source)?, "").map(drop)
    }
}

/// A `LIKE` pattern.
struct Like<'a>(&'a str);

text_argument!(Like<'a>);

impl<'a> FromText<'a> for Like<'a> {
    fn parse(pattern: &'a str) -> Outcome<Self> {
        within_limit(pattern).map(Self)
    }
}

impl Like<'_> {
    /// At a mismatch it is enough to let the last `%` take one more character.
    fn matches(
        &self,
        text: &str,
        escape: &str,
        is_same: impl Fn(char, char) -> bool,
    ) -> Outcome<bool> {
        const MAX_STEPS: usize = 50_000_000;
        if escape.chars().nth(1).is_some() {
            return Err(fault("an ESCAPE of more than one character"));
        }
        let escape = escape.chars().next();
        if self.0.chars().rev().take_while(|last| Some(*last) == escape).count() % 2 == 1 {
            return Err(fault("a pattern that ends in its escape"));
        }
        let (mut text, mut pattern, mut retry) = (text.chars(), self.0.chars(), None);
        for _ in 0..MAX_STEPS {
            let fits = match pattern.next() {
                wanted @ Some(_) if wanted == escape => {
                    pattern.next().zip(text.next()).map(|(a, b)| is_same(a, b))
                }
                Some('%') if pattern.as_str().is_empty() => return Ok(true),
                Some('%') => {
                    retry = Some((text.clone(), pattern.clone()));
                    continue;
                }
                Some(wanted) => text.next().map(|found| wanted == '_' || is_same(wanted, found)),
                None if text.as_str().is_empty() => return Ok(true),
                None => Some(false),
            };
            match (fits, &mut retry) {
                (Some(true), _) => {}
                (Some(false), Some((from, rest))) => {
                    from.next();
                    (text, pattern) = (from.clone(), rest.clone());
                }
                _ => return Ok(false),
            }
        }
        Err(fault("a pattern that takes too long on this text"))
    }
}

/// The flags that any function takes.
struct Flags<'a>(&'a str);

/// [`Flags`], and `g` for every match.
struct AllFlags<'a>(&'a str);

text_argument!(Flags<'a>);
text_argument!(AllFlags<'a>);

impl<'a> FromText<'a> for Flags<'a> {
    fn parse(flags: &'a str) -> Outcome<Self> {
        if flags.contains('g') {
            return Err(fault("the flag 'g' is only for regexp_replace"));
        }
        AllFlags::parse(flags).map(|_| Self(flags))
    }
}

impl<'a> FromText<'a> for AllFlags<'a> {
    fn parse(flags: &'a str) -> Outcome<Self> {
        match flags.chars().find(|&flag| !"cgimnsx".contains(flag)) {
            Some(flag) => {
                Err(fault(format!("the flag {flag:?} is not one of c, g, i, m, n, s, x")))
            }
            None => Ok(Self(flags)),
        }
    }
}

fn within_limit(source: &str) -> Outcome<&str> {
    if source.len() > MAX_PATTERN_BYTES {
        return Err(fault(format!("a pattern of more than {MAX_PATTERN_BYTES} bytes")));
    }
    Ok(source)
}

fn compile(source: &str, flags: &str) -> Outcome<Regex> {
    let is_by_line = flags.rfind(['m', 'n']) > flags.rfind('s');
    let compiled = RegexBuilder::new(source)
        .case_insensitive(flags.rfind('i') > flags.rfind('c'))
        .multi_line(is_by_line)
        .dot_matches_new_line(!is_by_line)
        .ignore_whitespace(flags.contains('x'))
        .size_limit(MAX_COMPILED_BYTES)
        .build();
    compiled.map_err(|error| {
        // The lines before the last repeat the pattern.
        let report = error.to_string();
        let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        fault(format!("bad regular expression {}: {cause}", quoted(source)))
    })
}

/// A position that counts from 1, as one that counts from 0.
fn from_1(position: i64) -> Outcome<i64> {
    if position < 1 { Err(fault("a position below 1")) } else { Ok(position - 1) }
}

/// The matches after `skipped` characters. As in PostgreSQL, an empty one may follow another.
fn matches<'t>(regex: &Regex, text: &'t str, skipped: i64) -> impl Iterator<Item = Captures<'t>> {
    let starts = text.char_indices().map(|(index, _)| index).chain([text.len()]);
    let mut start = { starts }.nth(at_least_0(skipped));
    std::iter::from_fn(move || {
        let found = regex.captures_at(text, start?)?;
        let (whole, end) = (found.get_match(), found.get_match().end());
        let after_next = text[end..].chars().next().map(|next| end + next.len_utf8());
        start = if whole.is_empty() { after_next } else { Some(end) };
        Some(found)
    })
}

fn groups(found: &Captures<'_>) -> Outcome<Tree> {
    let groups = found.iter().skip(usize::from(found.len() > 1));
    limits::array(groups.map(|group| group.map(|group| group.as_str())))
}

fn replace(text: &str, regex: &Regex, replacement: &str, times: usize) -> Outcome<String> {
    let (mut result, mut copied, mut work) = (String::new(), 0, Budget::default());
    for found in matches(regex, text, 0).take(times) {
        // A replacement may name many empty groups, which would cost time but no space.
        work.spend(replacement.len())?;
        append(&mut result, &text[copied..found.get_match().start()])?;
        expand(replacement, &found, &mut result)?;
        copied = found.get_match().end();
    }
    Ok(result + &text[copied..])
}

fn expand(mut replacement: &str, found: &Captures<'_>, result: &mut String) -> Outcome<()> {
    let group = |number: u8| found.get(number.into()).map_or("", |group| group.as_str());
    while let Some((before, after)) = replacement.split_once('\\') {
        let (part, rest) = match after.as_bytes().first() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), &after[1..]),
            Some(b'&') => (group(0), &after[1..]),
            Some(b'\\') => ("\\", &after[1..]),
            _ => ("\\", after),
        };
        append(result, before)?;
        append(result, part)?;
        replacement = rest;
    }
    append(result, replacement)
}

/// An empty match splits nothing off at either end, or straight after another match.
fn split(text: &str, regex: &Regex) -> Outcome<Tree> {
    let splits = |found: &regex::Match<'_>| found.end() > 0 && found.start() < text.len();
    let separators = regex.find_iter(text).filter(splits).map(|found| found.range());
    let mut start = 0;
    limits::array(
        separators
            .chain(std::iter::once(text.len()..text.len()))
            .map(|separator| &text[std::mem::replace(&mut start, separator.end)..separator.start]),
    )
}
