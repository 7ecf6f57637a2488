//! How a test ended, for people and as JUnit XML.

use std::fmt::Write;
use std::time::Duration;

use super::diff::{Anchor, DiffLine, Difference};

/// The most lines of one difference that are shown.
const MAX_LINES: usize = 60;

pub struct Verdict {
    /// The script's path.
    pub script: String,
    /// Empty where the verdict is on the whole script.
    pub test: String,
    pub outcome: Outcome,
    /// The differences, or the mistake.
    pub details: String,
    pub took: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Passed,
    /// The test differed, and the script now says what happened.
    Updated,
    Failed,
    /// The test could not be run.
    Broken,
}

pub fn describe(script: &str, Difference { anchor, entries }: &Difference) -> String {
    let heading = match anchor {
        Anchor::Block(..) => "this is not what happened",
        Anchor::Prohibition(_) => "this must not happen",
        Anchor::End { .. } if entries.is_empty() => "the test has no `expect`",
        Anchor::End { .. } => "no `expect` lists what happened by the end",
    };
    let mut text = format!("{script}:{}: {heading}\n", anchor.line() + 1);
    let is_near_a_fault = |at: usize| {
        !entries[at.saturating_sub(2)..entries.len().min(at + 3)].iter().all(DiffLine::is_met)
    };
    let mut shown = entries.iter().enumerate().filter(|(at, _)| is_near_a_fault(*at));
    for (_, entry) in shown.by_ref().take(MAX_LINES) {
        let (mark, line) = match entry {
            DiffLine::Met(line) => ("", line.rest.text),
            DiffLine::Missing(line) => ("missing", line.rest.text),
            DiffLine::Unexpected(line) => ("unexpected", line.as_str()),
        };
        _ = writeln!(text, "  {mark:>10}  {line}");
    }
    if let left @ 1.. = shown.count() {
        _ = writeln!(text, "  and {left} more lines");
    }
    text
}

/// A suite for each script.
pub fn junit(verdicts: &[Verdict]) -> String {
    let counts = |verdicts: &[Verdict]| {
        let count = |outcome| verdicts.iter().filter(|verdict| verdict.outcome == outcome).count();
        let (failures, errors) = (count(Outcome::Failed), count(Outcome::Broken));
        format!(r#"tests="{}" failures="{failures}" errors="{errors}""#, verdicts.len())
    };
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    _ = writeln!(xml, "<testsuites {}>", counts(verdicts));
    for suite in verdicts.chunk_by(|a, b| a.script == b.script) {
        let script = escape(&suite[0].script);
        _ = writeln!(xml, r#"  <testsuite name="{script}" {}>"#, counts(suite));
        for Verdict { test, outcome, details, took, .. } in suite {
            let name = if test.is_empty() { script.clone() } else { escape(test) };
            let time = took.as_secs_f64();
            _ = write!(
                xml,
                r#"    <testcase classname="{script}" name="{name}" time="{time:.3}">"#
            );
            let tag = match outcome {
                Outcome::Failed => Some("failure"),
                Outcome::Broken => Some("error"),
                Outcome::Passed | Outcome::Updated => None,
            };
            if let Some(tag) = tag {
                let message = escape(details.lines().next().unwrap_or_default());
                _ = write!(xml, r#"<{tag} message="{message}">{}</{tag}>"#, escape(details));
            }
            xml.push_str("</testcase>\n");
        }
        xml.push_str("  </testsuite>\n");
    }
    xml + "</testsuites>\n"
}

/// XML cannot hold most control characters at all, so they are spelt out.
fn escape(text: &str) -> String {
    let escape = |c: char| match c {
        '<' | '>' | '&' | '"' => format!("&#{};", u32::from(c)),
        '\n' | '\t' => c.to_string(),
        _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
            c.escape_default().to_string()
        }
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}
