//! Compares what happened with what a script expects, and rewrites the script to match.

use std::collections::{BTreeMap, HashMap};

use super::happening::Happening;
use super::notation::{Notation, take_time};
use super::script::Step;
use super::words::Line;

/// An expectation that did not hold.
pub struct Difference<'a> {
    pub place: Place<'a>,
    pub entries: Vec<Entry<'a>>,
}

pub enum Place<'a> {
    /// An `expect`, whose keyword ends at this offset in the script.
    Block(Line<'a>, usize),
    /// An `expect nothing` or an `expect no`, which is never rewritten.
    Prohibition(Line<'a>),
    /// The end of a test, where an `expect` is lacking.
    End { last_line: usize, indent: &'a str },
}

pub enum Entry<'a> {
    Met(Line<'a>),
    Missing(Line<'a>),
    Unexpected(String),
}

impl<'a> Place<'a> {
    pub fn after(step: &Step<'a>) -> Self {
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

impl Entry<'_> {
    pub fn is_met(&self) -> bool {
        matches!(self, Self::Met(_))
    }
}

/// The expected lines in their order, with each happening that none stands for put in among them.
pub fn compare<'a>(
    lines: &[Line<'a>],
    actual: &[Happening],
    notation: &Notation,
) -> Vec<Entry<'a>> {
    let mut waiting: BTreeMap<usize, &Happening> = actual.iter().enumerate().collect();
    let mut latest = HashMap::new();
    let mut meet = |line: &Line| {
        let mut rest = line.rest;
        let at = take_time(&mut rest).map(|time| notation.time(time)).transpose().ok()?;
        let (&index, happening) = waiting.iter().find(|&(index, happening)| {
            (at.is_none() || at == happening.at)
                && latest.get(&happening.names.first()).is_none_or(|latest| latest < index)
                && happening.is_meant_by(rest, notation)
        })?;
        latest.insert(happening.names.first(), index);
        waiting.remove(&index).map(|_| index)
    };
    let met: Vec<_> = lines.iter().map(&mut meet).collect();

    let notation = notation.suited_to(actual.iter().filter_map(|happening| happening.at));
    let unexpected = |happening: &Happening| Entry::Unexpected(happening.show(&notation));
    let mut entries = Vec::new();
    for (&line, met) in lines.iter().zip(met) {
        while let Some(earlier) = waiting.first_entry().filter(|entry| Some(*entry.key()) < met) {
            entries.push(unexpected(earlier.remove()));
        }
        entries.push(if met.is_some() { Entry::Met(line) } else { Entry::Missing(line) });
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
    for Difference { place, entries } in differences {
        let is_empty = entries.iter().all(|entry| matches!(entry, Entry::Missing(_)));
        let nothing = if is_empty { " nothing" } else { "" };
        let mut at = place.line();
        let mut indent = match place {
            Place::Prohibition(_) => continue,
            Place::Block(line, end) => {
                lines[at][0].insert_str(line.indent.len() + end - line.rest.start, nothing);
                format!("{}  ", line.indent)
            }
            Place::End { indent, .. } => {
                lines[at].push(format!("{indent}expect{nothing}"));
                format!("{indent}  ")
            }
        };
        for entry in entries {
            match entry {
                Entry::Unexpected(text) => lines[at].push(format!("{indent}{text}")),
                Entry::Met(line) | Entry::Missing(line) => {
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
