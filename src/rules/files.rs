use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::format::text;
use crate::sql::{Diagnostic, Excerpts};

/// The text of one rules file.
pub struct RulesFile {
    pub path: PathBuf,
    pub text: String,
    excerpts: Excerpts,
}

impl RulesFile {
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into(), excerpts: Excerpts::default() }
    }

    /// The message of `diagnostic`, with an excerpt that marks its place.
    pub fn render(&self, diagnostic: &Diagnostic, colour: bool) -> String {
        diagnostic.render_from(&self.excerpts, &self.path.to_string_lossy(), &self.text, colour)
    }

    /// What its `file('…')` paths are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

/// Reads these files, and the `.sql` files in these folders by name. No file is read twice.
pub fn read(paths: &[PathBuf]) -> Result<Vec<RulesFile>> {
    let unreadable = |path: &Path| format!("cannot read `{}`", path.display());
    let mut files = Vec::new();
    let mut seen = BTreeSet::new();
    for given in paths {
        let found = expand(given).with_context(|| unreadable(given))?;
        if found.is_empty() {
            tracing::warn!("there is no .sql file in `{}`", given.display());
        }
        for path in found {
            if seen.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
                let text = File::open(&path).and_then(text::read_all);
                files.push(RulesFile::new(&path, text.with_context(|| unreadable(&path))?));
            }
        }
    }
    Ok(files)
}

/// Reads the `.sql` files of one folder, which need have none. The empty path is the current folder.
pub fn read_folder(folder: &Path) -> Result<Vec<RulesFile>> {
    let found = expand(&Path::new(".").join(folder));
    let found = found.with_context(|| format!("cannot read `{}`", folder.display()))?;
    read(&found.iter().filter_map(|path| Some(folder.join(path.file_name()?))).collect::<Vec<_>>())
}

fn expand(path: &Path) -> io::Result<BTreeSet<PathBuf>> {
    if !path.is_dir() {
        return Ok([path.to_owned()].into());
    }
    let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()));
    entries.filter(|entry| entry.as_deref().map_or(true, is_rules_file)).collect()
}

/// Hidden files are editors' locks and backups.
fn is_rules_file(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && !path.is_dir() && path.extension().is_some_and(|e| e.eq_ignore_ascii_case("sql"))
}
