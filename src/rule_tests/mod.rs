//! Users' tests of their rules: scripts in which devices appear, rows arrive and time passes, and
//! which say what must follow. `docs/rule-tests.md` gives their form.

mod collector;
mod devices;
mod diff;
mod effect;
mod lexer;
mod links;
mod notation;
mod parser;
mod report;
mod run;
mod script;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::diff::{Anchor, Difference};
#[cfg(any(test, feature = "workbench"))]
pub use self::parser::parse;
pub use self::report::{Outcome, Verdict, junit};
use self::run::{Run, check, read};
use crate::format::text;
use crate::rules::{self, Report};
use crate::sql::Diagnostic;

pub struct Options {
    /// Only the tests whose names hold this are run.
    pub only: String,
    /// Whether scripts are rewritten to expect what happened.
    pub update: bool,
    /// Whether a failure shows the decision records.
    pub why: bool,
}

/// These files, and the `.test` files in and below these folders, by name.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for path in paths {
        if !path.is_dir() {
            scripts.push(path.strip_prefix(".").unwrap_or(path).to_owned());
            continue;
        }
        let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = entries.with_context(|| format!("cannot read `{}`", path.display()))?;
        entries.retain(|entry| {
            let is_script =
                entry.path().extension().is_some_and(|it| it.eq_ignore_ascii_case("test"));
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            // A link to a folder is not followed, since it may lead in a circle.
            !is_hidden && (is_script || entry.file_type().is_ok_and(|kind| kind.is_dir()))
        });
        let mut below: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
        below.sort();
        scripts.extend(find(&below)?);
    }
    Ok(scripts)
}

/// Runs the tests of the script at `path`. The rules' warnings go to `report`.
pub fn run(path: &Path, options: &Options, report: &mut Report) -> Vec<Verdict> {
    let name = path.display().to_string();
    let broken = |details: String| {
        let (script, test, took) = (name.clone(), String::new(), Duration::ZERO);
        vec![Verdict { script, test, outcome: Outcome::Broken, details, took }]
    };
    match File::open(path).and_then(text::read_all) {
        Ok(source) => {
            let source = if source.contains('\n') { source } else { source.replace('\r', "\n") };
            let file = ScriptFile { path, name: &name, source: &source, options };
            file.run(report).unwrap_or_else(|error| broken(file.explain(&error)))
        }
        Err(error) => broken(format!("cannot read `{name}`: {error}\n")),
    }
}

struct ScriptFile<'a> {
    path: &'a Path,
    name: &'a str,
    source: &'a str,
    options: &'a Options,
}

impl ScriptFile<'_> {
    fn run(&self, report: &mut Report) -> Result<Vec<Verdict>> {
        let script = parser::parse(self.source)?;
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let files = match script.rules.as_slice() {
            [] => rules::read_folder(folder)?,
            named => read(folder, named)?,
        };
        let rules = check(&files, &script.zone, report)?;

        let only = self.options.only.to_lowercase();
        let (mut verdicts, mut differences) = (Vec::new(), Vec::new());
        for test in script.tests.iter().filter(|test| test.name.to_lowercase().contains(&only)) {
            let began = Instant::now();
            let (outcome, details) = match Run::of(test, &script, &rules, folder) {
                Ok(run) => {
                    let judgement = self.judge(&run);
                    differences.extend(run.differences);
                    judgement
                }
                Err(error) => (Outcome::Broken, self.explain(&error)),
            };
            let (script, test) = (self.name.to_owned(), test.name.to_owned());
            verdicts.push(Verdict { script, test, outcome, details, took: began.elapsed() });
        }
        if self.options.update && differences.iter().any(can_be_updated) {
            let rewritten = diff::rewrite(self.source, &differences);
            fs::write(self.path, rewritten).context("cannot update the script")?;
        }
        Ok(verdicts)
    }

    fn judge(&self, run: &Run) -> (Outcome, String) {
        let outcome = match run.differences.as_slice() {
            [] => Outcome::Passed,
            all if self.options.update && all.iter().all(can_be_updated) => Outcome::Updated,
            _ => Outcome::Failed,
        };
        let described = run.differences.iter().map(|it| report::describe(self.name, it));
        let mut details: String = described.collect();
        if self.options.why && outcome == Outcome::Failed {
            details.extend(run.decisions().into_iter().map(|decision| decision + "\n"));
        }
        (outcome, details)
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        match error.downcast_ref::<Diagnostic>() {
            Some(mistake) => mistake.render(self.name, self.source, false),
            None => format!("{error:#}\n"),
        }
    }
}

fn can_be_updated(difference: &Difference) -> bool {
    !matches!(difference.anchor, Anchor::Prohibition(_))
}
