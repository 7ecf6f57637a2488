//! Which file a change goes to. Only its time has a say in that, never its values.

use std::path::{Path, PathBuf};

use transom_sdk::{Error, OptionError, Options, Timestamp, Zone};

pub struct Name {
    pattern: String,
    zone: Zone,
    is_secret: bool,
}

impl Name {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let (zone, is_secret) = (options.zone().clone(), options.is_secret("path"));
        options.required_with("path", "/var/log/transom/alarms.jsonl", |pattern| {
            let name = Self { pattern: pattern.to_owned(), zone: zone.clone(), is_secret };
            if pattern.is_empty() || pattern.ends_with('/') || pattern.contains('\0') {
                return Err(Error::new("expected the path of a file"));
            }
            if pattern.contains('{') {
                return Err(Error::new("a column cannot choose the file; a date can, as %Y-%m-%d"));
            }
            name.at(Timestamp::default()).map(|_| name)
        })
    }

    pub fn at(&self, time: Timestamp) -> Result<PathBuf, Error> {
        let local = jiff::Timestamp::from(time).to_zoned_datetime(self.zone.clone());
        let path = jiff::fmt::strtime::format(&self.pattern, &local);
        let advice = "a % starts a part of the date, such as %Y, %m, %d or %H; write %% for a %";
        path.map(PathBuf::from).map_err(|_| Error::new(advice))
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        Path::new(&self.pattern).extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    pub fn suggests_csv(&self) -> bool {
        self.has_extension("csv") || self.has_extension("tsv")
    }

    /// What messages call the file at `path`.
    pub fn label(&self, path: &Path) -> String {
        if self.is_secret { "the file".into() } else { format!("`{}`", path.display()) }
    }
}
