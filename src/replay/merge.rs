//! The lines of all recordings, merged in order of time.

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use transom_sdk::Timestamp;

use super::events::Events;
use super::line::{Line, Reader};
use super::sheet::Rows;
use super::{Form, Options, Recording};
use crate::catalog::Catalog;
use crate::format::{LineError, text};
use crate::rules::Report;

/// A [`Line`] and the recording that it is in.
pub struct LocatedLine {
    pub location: Location,
    pub line: Line,
}

/// A file's name and a line's number.
pub struct Location(Rc<str>, u64);

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

struct Cursor<'a> {
    name: Rc<str>,
    reader: Box<dyn Reader + 'a>,
    /// The next line. It is read only when it is needed, since reading can block.
    ahead: Option<Line>,
    latest: Option<Timestamp>,
    has_ended: bool,
}

impl Cursor<'_> {
    fn read_ahead(&mut self) -> Result<()> {
        if self.ahead.is_some() || self.has_ended {
            return Ok(());
        }
        self.ahead = self.reader.next().map_err(|error| located(&self.name, error))?;
        self.has_ended = self.ahead.is_none();
        if let Some(Line { number, at: Some(at), .. }) = self.ahead
            && let Some(latest) = self.latest.replace(at).filter(|&latest| at < latest)
        {
            let message = format!("time runs back from {latest} to {at}; sort the lines by time");
            return Err(located(&self.name, LineError::new(number, message)));
        }
        Ok(())
    }
}

fn located(name: &Rc<str>, error: LineError) -> anyhow::Error {
    anyhow!("{}: {}", Location(name.clone(), error.line), error.message)
}

pub struct Merge<'a>(Vec<Cursor<'a>>);

impl<'a> Merge<'a> {
    pub fn open(
        recordings: Vec<Recording<'a>>,
        catalog: &'a Catalog,
        options: &'a Options,
        report: &mut Report,
    ) -> Result<Self> {
        let is_alone = recordings.len() == 1;
        let mut cursors = Vec::new();
        for Recording { name, content, form } in recordings {
            let name = Rc::from(name);
            let reader: Box<dyn Reader> = match form {
                Form::Events { folder } => {
                    let text =
                        text::decode(content).with_context(|| format!("cannot read `{name}`"))?;
                    Box::new(Events::new(text, folder, catalog, &options.zone))
                }
                Form::Sheet { table } => {
                    let rows = Rows::open(content, &table, catalog, options, is_alone);
                    let rows = rows.map_err(|error| located(&name, error))?;
                    rows.notes().for_each(|note| report.note(format_args!("{name}: {note}")));
                    Box::new(rows)
                }
            };
            let mut cursor = Cursor { name, reader, ahead: None, latest: None, has_ended: false };
            cursor.read_ahead()?;
            cursors.push(cursor);
        }
        Ok(Self(cursors))
    }

    /// The time of the first line that has one.
    pub fn start(&self) -> Option<Timestamp> {
        self.0.iter().filter_map(|cursor| cursor.ahead.as_ref()?.at).min()
    }

    /// The earliest line left, unless it is after `until`. A tie goes to the earlier recording.
    pub fn next(&mut self, until: Option<Timestamp>) -> Result<Option<LocatedLine>> {
        self.0.iter_mut().try_for_each(Cursor::read_ahead)?;
        let cursors = self.0.iter_mut().filter(|cursor| !cursor.has_ended);
        let earliest = cursors.min_by_key(|cursor| cursor.ahead.as_ref().and_then(|line| line.at));
        Ok(earliest.and_then(|cursor| {
            let line = cursor.ahead.take_if(|line| until.is_none() || line.at <= until)?;
            Some(LocatedLine { location: Location(cursor.name.clone(), line.number), line })
        }))
    }

    /// Whether [`Merge::next`] would not wait.
    pub fn is_ready(&self) -> bool {
        self.0
            .iter()
            .all(|cursor| cursor.has_ended || cursor.ahead.is_some() || cursor.reader.is_ready())
    }
}
