//! `transom init`

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

const FILES: [(&str, &str); 3] = [
    ("rules.sql", include_str!("starter/rules.sql")),
    ("rules.test", include_str!("starter/rules.test")),
    ("transom.toml", include_str!("starter/transom.toml")),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where the project goes; no file in it is overwritten
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn run(Args { folder }: &Args) -> Result<()> {
    let files = FILES.map(|(name, text)| (folder.join(name), text));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        bail!("`{}` is already there, so nothing was written; name a new folder", path.display());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create `{}`", folder.display()))?;
    for (path, text) in &files {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write `{}`", path.display()))?;
    }
    writeln!(
        io::stderr(),
        "Wrote rules.sql, rules.test and transom.toml in `{}`. From there:\n\n  \
         transom test                        tests the rule\n  \
         transom run --config transom.toml   runs it",
        folder.display()
    )?;
    Ok(())
}
