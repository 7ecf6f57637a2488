//! `USING file`: the sink of `transom-file`, and a source by which a table follows a spreadsheet.
//!
//! The source is here since it reads CSV as uploads do. Each of its messages is either all of the
//! table's rows, or the problem for which the table stays as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value as Json};
use transom_sdk::{
    Adapter, Column, Error, Host, Inlet, Message, OptionError, Options, Reading, Schema, Sink,
    Source, Zone, async_trait,
};

use crate::format::csv::{Hints, Sheet};
use crate::format::text;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// For how many looks a file must stay the same if it is wrong, or may be part of a longer one.
const DOUBTFUL_LOOKS: u32 = 10;
/// A file's times may be as coarse as two seconds, so it is read for this many looks after a change.
const REREAD_LOOKS: u32 = 6;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct File(transom_file::File);

impl Adapter for File {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn rules_file_only(&self) -> bool {
        self.0.rules_file_only()
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        self.0.sink(schema, options)
    }

    fn source(&self, schema: &Schema, given: &mut Options) -> Result<Box<dyn Source>, OptionError> {
        if schema.is_stream {
            return Err(OptionError::new("only a TABLE can follow a file"));
        }
        let (is_secret, path) = (given.is_secret("path"), given.required_text("path")?);
        if path.is_empty() && !is_secret {
            return Err(OptionError::invalid("path", "expected the path of a file"));
        }
        let path = std::path::absolute(&*path).unwrap_or_else(|_| path.as_str().into());
        let label = if is_secret { "its file".to_owned() } else { format!("`{}`", path.display()) };
        let (columns, hints, zone) = (schema.columns.clone(), hints(given)?, given.zone().clone());
        Ok(Box::new(Follower::new(path, label, Reader { columns, hints, zone })))
    }
}

/// The options that settle an ambiguous file, which are those of an upload.
fn hints(options: &mut Options) -> Result<Hints, OptionError> {
    let (mut given, mut hints) = (Map::new(), Hints::default());
    for name in ["delimiter", "decimal", "dates", "unnamed"] {
        let parsed = options.parsed_with(name, |word| {
            // The sink's `delimiter` is the sign itself.
            let signs = [(",", "comma"), (";", "semicolon"), ("|", "bar"), (".", "point")];
            let word = signs.iter().find(|(sign, _)| *sign == word).map_or(word, |it| it.1);
            let mut given = given.clone();
            given.insert(name.into(), word.to_lowercase().into());
            serde_json::from_value(Json::Object(given.clone())).map(|hints| (given, hints))
        })?;
        (given, hints) = parsed.unwrap_or((given, hints));
    }
    Ok(hints)
}

/// A file's bytes, or why they cannot be had.
type Content = Result<Vec<u8>, String>;

/// Looks at a file again and again, and tells each version of it once that has settled.
struct Follower {
    path: PathBuf,
    /// What messages call the file.
    label: String,
    reader: Reader,
    /// The file's length and time at the last look, and for how many looks those have stayed.
    stamp: Option<((u64, SystemTime), u32)>,
    /// The version that it has now, unless it has not been looked at.
    current: Option<Version>,
    /// The last version that could be read.
    taken: Vec<u8>,
}

struct Version {
    content: Content,
    /// What is to be told, and after how many more looks that find the same.
    untold: Option<(Message, u32)>,
}

impl Follower {
    fn new(path: PathBuf, label: String, reader: Reader) -> Self {
        Self { path, label, reader, stamp: None, current: None, taken: Vec::new() }
    }

    fn look(&mut self) -> Option<Message> {
        let content = self.may_have_changed().then(|| read(&self.path));
        let is_new =
            |content: &Content| self.current.as_ref().is_none_or(|it| it.content != *content);
        if let Some(content) = content.filter(is_new) {
            self.current = Some(Version { untold: Some(self.judge(&content)), content });
            return None;
        }
        let Version { content, untold } = self.current.as_mut()?;
        untold.iter_mut().for_each(|(_, looks)| *looks -= 1);
        let (message, _) = untold.take_if(|(_, looks)| *looks == 0)?;
        if let (Ok(bytes), []) = (content, &message.problems[..]) {
            self.taken.clone_from(bytes);
        }
        Some(message)
    }

    /// Whether the file was saved so long ago that a start need not wait to see it stay.
    fn has_settled(&self) -> bool {
        let age = self.stamp.and_then(|((_, modified), _)| modified.elapsed().ok());
        age.is_some_and(|age| age > POLL_INTERVAL * DOUBTFUL_LOOKS)
    }

    fn may_have_changed(&mut self) -> bool {
        let stamp = fs::metadata(&self.path).and_then(|it| Ok((it.len(), it.modified()?))).ok();
        let looks = self.stamp.filter(|(old, _)| Some(*old) == stamp).map_or(0, |it| it.1);
        self.stamp = stamp.map(|stamp| (stamp, looks.saturating_add(1)));
        looks < REREAD_LOOKS || self.current.as_ref().is_none_or(|it| it.content.is_err())
    }

    /// What a version says, and for how many looks it must stay before that is believed.
    fn judge(&self, content: &Content) -> (Message, u32) {
        let mut message = Message::default();
        match content.clone().and_then(|bytes| self.reader.read(&bytes, &self.taken)) {
            Ok((readings, is_doubtful)) => {
                message.readings = readings;
                (message, if is_doubtful { DOUBTFUL_LOOKS } else { 1 })
            }
            Err(why) => {
                let why =
                    format!("{} was not taken, so the table keeps its rows: {why}", self.label);
                message.problems.push(Error::new(why));
                // At a start, nothing is gained by keeping the gateway waiting.
                (message, if self.current.is_none() { 1 } else { DOUBTFUL_LOOKS })
            }
        }
    }
}

fn read(path: &Path) -> Content {
    match fs::metadata(path).map_err(|why| why.to_string())? {
        about if !about.is_file() => Err("it is not a plain file".to_owned()),
        about if about.len() > MAX_BYTES => Err(format!("it is over {} MiB", MAX_BYTES >> 20)),
        _ => fs::read(path).map_err(|why| why.to_string()),
    }
}

struct Reader {
    columns: Vec<Column>,
    hints: Hints,
    zone: Zone,
}

impl Reader {
    /// The rows of a file that had been `earlier`, and whether it may still be being written.
    fn read(&self, bytes: &[u8], earlier: &[u8]) -> Result<(Vec<Reading>, bool), String> {
        let with_advice = |why: crate::format::LineError| match why.message.contains("`--") {
            true => format!("{why}; in the rules that is an option, as in WITH (dates = 'dmy')"),
            false => why.to_string(),
        };
        if bytes.is_empty() {
            return Err("it is empty".to_owned());
        }
        let mut sheet =
            Sheet::open(bytes, &self.columns, self.hints, &self.zone).map_err(with_advice)?;
        let is_start_of_earlier = bytes.len() < earlier.len() && earlier.starts_with(bytes);
        let ends_line = ends_line(bytes);
        let ends_short = sheet.ends_short();
        let rows = sheet.rows().map_err(with_advice)?;
        // Taking the last line out by hand can take the line break before it too.
        let is_cut = is_start_of_earlier && !b"\r\n".contains(&earlier[bytes.len()]);
        if !ends_line && (is_cut || ends_short || rows.is_empty()) {
            return Err("its last line seems cut short; if it is whole, end it with a line break"
                .to_owned());
        }
        if let Some(column) = sheet.header.missing(&self.columns).next().filter(|_| rows.is_empty())
        {
            return Err(format!("it has no rows, and no heading for `{column}`"));
        }
        let is_doubtful = is_start_of_earlier || !ends_line || rows.is_empty();
        Ok((rows.into_iter().map(Reading::Row).collect(), is_doubtful))
    }
}

fn ends_line(bytes: &[u8]) -> bool {
    let text = text::read_all(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    text.ends_with(['\n', '\r'])
}

#[async_trait]
impl Source for Follower {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let (mut follower, mut is_ready) = (self, false);
        loop {
            let look = tokio::task::spawn_blocking(move || (follower.look(), follower));
            let message;
            (message, follower) = look.await.map_err(Error::new)?;
            if let Some(message) = message {
                inlet.deliver(message).await;
                if !std::mem::replace(&mut is_ready, true) {
                    inlet.ready();
                }
            }
            if is_ready || !follower.has_settled() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::Type;

    use super::*;

    const WHOLE: &str = "day,name\n2026-05-01,May Day\n2026-12-25,Christmas\n";

    /// A follower that has taken [`WHOLE`].
    fn follower(folder: &Path) -> Follower {
        let columns = vec![Column::new("day", Type::Date), Column::new("name", Type::Text)];
        let reader = Reader { columns, hints: Hints::default(), zone: Zone::UTC };
        let mut follower = Follower::new(folder.join("days.csv"), "it".into(), reader);
        assert_eq!(save(&mut follower, WHOLE), (2, Ok(2)));
        follower
    }

    /// After how many looks the follower tells of a new content, and its rows or its problem.
    fn save(follower: &mut Follower, content: &str) -> (u32, Result<usize, String>) {
        fs::write(&follower.path, content).unwrap();
        told(follower)
    }

    fn told(follower: &mut Follower) -> (u32, Result<usize, String>) {
        let (looks, message) = (1..50).find_map(|look| Some((look, follower.look()?))).unwrap();
        assert!((0..50).all(|_| follower.look().is_none()));
        let problem = message.problems.first().map(ToString::to_string);
        (looks, problem.map_or(Ok(message.readings.len()), Err))
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused_or_must_stay_so() {
        let folder = tempfile::tempdir().unwrap();
        for end in 0..WHOLE.len() {
            let (looks, rows) = save(&mut follower(folder.path()), &WHOLE[..end]);
            assert_eq!(looks, DOUBTFUL_LOOKS + 1, "{end}");
            let lines = WHOLE[..end].lines().count();
            let is_whole =
                WHOLE[..end].ends_with('\n') || (lines > 1 && WHOLE[end..].starts_with('\n'));
            assert_eq!(rows.ok(), is_whole.then(|| lines - 1), "{end}");
        }
    }

    #[test]
    fn a_slow_save_is_told_only_when_it_is_done() {
        let folder = tempfile::tempdir().unwrap();
        let (mut follower, next) = (follower(folder.path()), WHOLE.replace("Christmas", "Yule"));
        for end in 0..next.len() {
            fs::write(&follower.path, &next[..end]).unwrap();
            assert!((0..DOUBTFUL_LOOKS).all(|_| follower.look().is_none()), "{end}");
        }
        assert_eq!(save(&mut follower, &next), (2, Ok(2)));
    }

    #[test]
    fn a_file_that_is_missing_or_wrong_is_told_once_and_then_taken_when_mended() {
        let folder = tempfile::tempdir().unwrap();
        let mut follower = follower(folder.path());
        fs::remove_file(&follower.path).unwrap();
        assert!(told(&mut follower).1.is_err());
        for (content, cause) in [
            ("day,name\nsoon,May Day\n", "line 2: column `day`"),
            ("room,floor\nlab,1\n", "no heading names a column"),
            ("name,floor\n", "no heading for `day`"),
            ("day,name\n03/04/2026,Easter\n", "WITH (dates = 'dmy')"),
            ("day,name\n2026-01-01,New Year\n2026-04-03", "cut short"),
        ] {
            let problem = save(&mut follower, content).1.unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
        assert_eq!(save(&mut follower, WHOLE), (2, Ok(2)));
    }
}
