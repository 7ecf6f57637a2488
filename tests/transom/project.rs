//! What the project's own files must hold to.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::project;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let is_made = |name| ["target", "node_modules", ".venv"].iter().any(|made| name == *made);
        if path.is_dir() && !path.file_name().is_some_and(is_made) {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found
}

/// The source files of a module of the library that are not tests, with their text.
fn sources(module: &str) -> Vec<(PathBuf, String)> {
    let is_test = |path: &PathBuf| path.iter().any(|part| part == "tests" || part == "tests.rs");
    let paths = files(&project("src").join(module), "rs").into_iter();
    let paths = paths.filter(|path| !is_test(&path.strip_prefix(project("src")).unwrap().into()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each may use only those before it.
const CORE: [&str; 9] =
    ["calendar", "sql", "expr", "catalog", "plan", "aql", "placement", "engine", "campus"];

#[test]
fn the_core_has_no_io_clock_thread_or_chance() {
    let forbidden = regex::Regex::new(
        r"tokio::|tracing::|getrandom|fastrand|std::(fs|net|thread|process|env|io)\b|(Instant|SystemTime|Timestamp|Zoned)::now|TimeZone::system|print(ln)?!",
    )
    .unwrap();
    for (path, text) in CORE.into_iter().flat_map(sources) {
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert_eq!(forbidden.find(code), None, "in {}", path.display());
    }
}

#[test]
fn each_layer_of_the_core_knows_only_those_below_it() {
    let module = regex::Regex::new(r"\bcrate::(\w+)").unwrap();
    for (depth, layer) in CORE.into_iter().enumerate() {
        for (path, text) in sources(layer) {
            for (_, [used]) in module.captures_iter(&text).map(|found| found.extract()) {
                assert!(CORE[..=depth].contains(&used), "{} uses `{used}`", path.display());
            }
        }
    }
}

#[test]
fn excerpts_of_the_examples_are_true_to_them() {
    for (page, language, example, extension) in [
        ("README.md", "sql", "examples/night-surveillance", "sql"),
        ("docs/writing-an-adapter.md", "rust", "examples/projector-adapter", "rs"),
    ] {
        let originals = files(&project(example), extension).into_iter().map(fs::read_to_string);
        let originals: String = originals.map(Result::unwrap).collect();
        let text = fs::read_to_string(project(page)).unwrap();
        let fence = format!("```{language}\n");
        let excerpts: Vec<_> =
            text.split(&fence).skip(1).filter_map(|it| it.split("```").next()).collect();
        assert!(!excerpts.is_empty());
        for excerpt in excerpts {
            assert!(originals.contains(excerpt), "{page}:\n{excerpt}");
        }
    }
}
