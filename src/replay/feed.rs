//! The lines of all recordings, merged in order of time.

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use transom_sdk::Timestamp;

use super::events::Events;
use super::line::{Feed, Line};
use super::sheet::Rows;
use super::{Form, Options, Recording};
use crate::catalog::Catalog;
use crate::format::{LineError, text};
use crate::rules::Report;

/// A [`Line`] and the recording that it is in.
pub struct Placed {
    pub place: Place,
    pub line: Line,
}

/// A file's name and a line's number.
pub struct Place(Rc<str>, u64);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

struct Track<'a> {
    name: Rc<str>,
    feed: Box<dyn Feed + 'a>,
    /// The next line. It is read only when it is needed, since reading can block.
    ahead: Option<Line>,
    latest: Option<Timestamp>,
    has_ended: bool,
}

impl Track<'_> {
    fn read_ahead(&mut self) -> Result<()> {
        if self.ahead.is_some() || self.has_ended {
            return Ok(());
        }
        self.ahead = self.feed.next().map_err(|error| located(&self.name, error))?;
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
    anyhow!("{}: {}", Place(name.clone(), error.line), error.message)
}

pub struct Feeds<'a>(Vec<Track<'a>>);

impl<'a> Feeds<'a> {
    pub fn open(
        recordings: Vec<Recording<'a>>,
        catalog: &'a Catalog,
        options: &'a Options,
        report: &mut Report,
    ) -> Result<Self> {
        let is_alone = recordings.len() == 1;
        let mut tracks = Vec::new();
        for Recording { name, content, form } in recordings {
            let name = Rc::from(name);
            let feed: Box<dyn Feed> = match form {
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
            let mut track = Track { name, feed, ahead: None, latest: None, has_ended: false };
            track.read_ahead()?;
            tracks.push(track);
        }
        Ok(Self(tracks))
    }

    /// The time of the first line that has one.
    pub fn start(&self) -> Option<Timestamp> {
        self.0.iter().filter_map(|track| track.ahead.as_ref()?.at).min()
    }

    /// The earliest line left, unless it is after `until`. A tie goes to the earlier recording.
    pub fn next(&mut self, until: Option<Timestamp>) -> Result<Option<Placed>> {
        self.0.iter_mut().try_for_each(Track::read_ahead)?;
        let tracks = self.0.iter_mut().filter(|track| !track.has_ended);
        let earliest = tracks.min_by_key(|track| track.ahead.as_ref().and_then(|line| line.at));
        Ok(earliest.and_then(|track| {
            let line = track.ahead.take_if(|line| until.is_none() || line.at <= until)?;
            Some(Placed { place: Place(track.name.clone(), line.number), line })
        }))
    }

    /// Whether [`Feeds::next`] would not wait.
    pub fn is_ready(&self) -> bool {
        self.0.iter().all(|track| track.has_ended || track.ahead.is_some() || track.feed.is_ready())
    }
}
