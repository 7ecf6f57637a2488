//! Compares what happened with what a script expects, and rewrites the script to match.

use std::collections::{BTreeMap, HashMap};

use super::effect::Effect;
use super::lexer::Line;
use super::notation::{Notation, take_time};
use super::script::TestStep;

/// A line that is not met has been compared with every effect. After this many such lines, the rest
/// are compared with only this many, so that a test that is all wrong fails quickly.
const MAX_SEARCHES: usize = 20;

/// An expectation that did not hold.
pub struct Difference<'a> {
    pub anchor: Anchor<'a>,
    pub entries: Vec<DiffLine<'a>>,
}

pub enum Anchor<'a> {
    /// An `expect`, whose keyword ends at this offset in the script.
    Block(Line<'a>, usize),
    /// An `expect nothing` or an `expect no`, which is never rewritten.
    Prohibition(Line<'a>),
    /// The end of a test, where an `expect` is lacking.
    End { last_line: usize, indent: &'a str },
}

pub enum DiffLine<'a> {
    Met(Line<'a>),
    Missing(Line<'a>),
    Unexpected(String),
}

impl<'a> Anchor<'a> {
    pub fn after(step: &TestStep<'a>) -> Self {
        Self::End { last_line: step.last_line, indent: step.line.indent }
    }

    /// Counted from 0.
    pub fn line(&self) -> usize {
        match self {
            Self::Block(line, _) | Self::Prohibition(line) => line.index,
            Self::End { last_line, .. } => *last_line,
        }
    }
}

impl DiffLine<'_> {
    pub fn is_met(&self) -> bool {
        matches!(self, Self::Met(_))
    }
}

/// The expected lines in their order, with each effect that none stands for put in among them.
pub fn compare<'a>(
    lines: &[Line<'a>],
    actual: &[Effect],
    notation: &Notation,
) -> Vec<DiffLine<'a>> {
    let mut waiting: BTreeMap<usize, &Effect> = actual.iter().enumerate().collect();
    let mut latest = HashMap::new();
    let mut meet = |line: &Line, reach: usize| {
        let mut rest = line.rest;
        let at = take_time(&mut rest).map(|time| notation.time(time)).transpose().ok()?;
        let (&index, effect) = waiting.iter().take(reach).find(|&(index, effect)| {
            (at.is_none() || at == effect.at)
                && latest.get(&effect.names.first()).is_none_or(|latest| latest < index)
                && effect.matches(rest, notation)
        })?;
        latest.insert(effect.names.first(), index);
        waiting.remove(&index).map(|_| index)
    };
    let mut misses = 0;
    let met = lines.iter().map(|line| {
        let met = meet(line, if misses < MAX_SEARCHES { usize::MAX } else { MAX_SEARCHES });
        misses += usize::from(met.is_none());
        met
    });
    let met: Vec<_> = met.collect();

    let notation = notation.suited_to(actual.iter().filter_map(|effect| effect.at));
    let unexpected = |effect: &Effect| DiffLine::Unexpected(effect.show(&notation));
    let mut entries = Vec::new();
    for (&line, met) in lines.iter().zip(met) {
        while let Some(earlier) = waiting.first_entry().filter(|entry| Some(*entry.key()) < met) {
            entries.push(unexpected(earlier.remove()));
        }
        entries.push(if met.is_some() { DiffLine::Met(line) } else { DiffLine::Missing(line) });
    }
    entries.extend(waiting.into_values().map(unexpected));
    entries
}

/// The script with what happened in place of what it expected. All else stays as it was typed.
pub fn rewrite<'a>(
    source: &str,
    differences: impl IntoIterator<Item = &'a Difference<'a>>,
) -> String {
    // Each line of the script becomes any number of lines.
    let mut lines: Vec<Vec<String>> = source.lines().map(|line| vec![line.to_owned()]).collect();
    for Difference { anchor, entries } in differences {
        let is_empty = entries.iter().all(|entry| matches!(entry, DiffLine::Missing(_)));
        let nothing = if is_empty { " nothing" } else { "" };
        let mut at = anchor.line();
        let mut indent = match anchor {
            Anchor::Prohibition(_) => continue,
            Anchor::Block(line, end) => {
                lines[at][0].insert_str(line.indent.len() + end - line.rest.start, nothing);
                format!("{}  ", line.indent)
            }
            Anchor::End { indent, .. } => {
                lines[at].push(format!("{indent}expect{nothing}"));
                format!("{indent}  ")
            }
        };
        for entry in entries {
            match entry {
                DiffLine::Unexpected(text) => lines[at].push(format!("{indent}{text}")),
                DiffLine::Met(line) | DiffLine::Missing(line) => {
                    (at, indent) = (line.index, line.indent.to_owned());
                    if !entry.is_met() {
                        lines[at].remove(0);
                    }
                }
            }
        }
    }
    let end = if source.contains("\r\n") { "\r\n" } else { "\n" };
    lines.concat().join(end) + end
}
