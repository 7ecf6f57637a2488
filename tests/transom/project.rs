//! What the project's own files must hold to.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::project;

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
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
