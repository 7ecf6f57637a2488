//! The sink against real files.

#![cfg(test)]

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use transom_file::File;
use transom_sdk::conformance::{Behaviour, Check, Device, Kit};
use transom_sdk::testing::{TestHost, change, configure, stream, table};
use transom_sdk::{Adapter, Change, Schema, Sink, SinkError, Timestamp, Type, Value, async_trait};

const COLUMNS: [(&str, Type); 2] = [("n", Type::Integer), ("note", Type::Text)];

struct Rig {
    sink: Box<dyn Sink>,
    path: PathBuf,
    folder: TempDir,
}

impl Rig {
    fn new(schema: &Schema, name: &str, more: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name);
        let given = [&[("path", path.to_str().unwrap())], more].concat();
        let sink = configure(&given, |options| File::default().sink(schema, options)).unwrap();
        Self { sink, path, folder }
    }

    async fn write(&mut self, change: Change) -> Result<(), SinkError> {
        self.sink.write(&TestHost::default().shared(), &change).await?;
        self.sink.flush().await.map_err(SinkError::Away)
    }

    async fn add(&mut self, n: i64, note: &str) -> Result<(), SinkError> {
        self.write(change(&[n.into(), note.into()], false)).await
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }
}

#[tokio::test]
async fn a_table_says_which_rows_left() {
    for (name, expected) in [
        (
            "new/t.jsonl",
            "{\"n\":1,\"note\":null,\"op\":\"+\"}\n{\"n\":1,\"note\":null,\"op\":\"-\"}\n",
        ),
        ("t.CSV", "n,note,op\n1,,+\n1,,-\n"),
        ("t.tsv", "n\tnote\top\n1\t\t+\n1\t\t-\n"),
    ] {
        let mut rig = Rig::new(&table(&COLUMNS), name, &[]);
        for is_deletion in [false, true] {
            rig.write(change(&[1.into(), Value::Null], is_deletion)).await.unwrap();
        }
        assert_eq!(rig.text(), expected);
    }
}

#[tokio::test]
async fn text_stays_text_in_a_spreadsheet() {
    let formulas = ["=1+1", "+1", "-1+A1", "@SUM(A1)", " \t=1", "＝1", "=\"a\",\"b\""];
    let others = ["a,b", "a;b", "say \"hi\"", "two\nlines", "", "1=1"];
    let mut rig = Rig::new(&stream(&COLUMNS), "t.csv", &[("delimiter", ";"), ("bom", "true")]);
    for note in formulas.iter().chain(&others) {
        rig.add(-5, note).await.unwrap();
    }
    let text = rig.text();
    assert!(text.starts_with("\u{feff}n;note\n-5;'=1+1\n"), "{text}");
    let reader = csv::ReaderBuilder::new().delimiter(b';').from_reader(text.as_bytes());
    let notes: Vec<_> = reader.into_records().map(|record| record.unwrap()[1].to_owned()).collect();
    let guarded = formulas.map(|formula| format!("'{formula}"));
    assert_eq!(notes, [&guarded[..], &others.map(String::from)].concat());
}

#[tokio::test]
async fn a_value_cannot_forge_a_line() {
    let mut rig = Rig::new(&stream(&COLUMNS), "t.log", &[("payload", "{n}: {note}")]);
    rig.add(1, "shut\n2: open").await.unwrap();
    assert_eq!(rig.text(), "1: shut 2: open\n");
}

#[tokio::test]
async fn a_file_that_is_moved_deleted_or_emptied_is_begun_again() {
    let mut rig = Rig::new(&stream(&COLUMNS), "t.csv", &[]);
    rig.add(0, "x").await.unwrap();
    fs::rename(&rig.path, rig.path.with_extension("old")).unwrap();
    rig.add(1, "x").await.unwrap();
    assert_eq!(rig.text(), "n,note\n1,x\n");
    fs::remove_file(&rig.path).unwrap();
    rig.add(2, "x").await.unwrap();
    assert_eq!(rig.text(), "n,note\n2,x\n");
    fs::write(&rig.path, "").unwrap();
    rig.add(3, "x").await.unwrap();
    assert_eq!(rig.text(), "n,note\n3,x\n");
}

#[tokio::test]
async fn an_existing_file_is_continued_and_a_torn_line_spoils_no_other() {
    for (before, after) in [
        ("n,note\n1,x\n", "n,note\n1,x\n2,y\n"),
        ("\u{feff}n,note\r\n1,x\r\n", "\u{feff}n,note\r\n1,x\r\n2,y\n"),
        ("n,note", "n,note\n2,y\n"),
        ("n,note\n1,\"a,", "n,note\n1,\"a,\"\n2,y\n"),
    ] {
        let mut rig = Rig::new(&stream(&COLUMNS), "t.csv", &[]);
        fs::write(&rig.path, before).unwrap();
        rig.add(2, "y").await.unwrap();
        assert_eq!(rig.text(), after);
    }
}

#[tokio::test]
async fn rows_wait_while_the_file_has_other_columns_or_its_disk_is_full() {
    let mut rig = Rig::new(&stream(&COLUMNS), "t.csv", &[]);
    fs::write(&rig.path, "n,note,room\n").unwrap();
    let Err(SinkError::Away(why)) = rig.add(1, "x").await else { panic!("{}", rig.text()) };
    assert!(why.to_string().contains("its first line is not `n,note`"), "{why}");

    fs::remove_file(&rig.path).unwrap();
    std::os::unix::fs::symlink("/dev/full", &rig.path).unwrap();
    let Err(SinkError::Away(why)) = rig.add(1, "x").await else { panic!("it was written") };
    assert!(why.to_string().contains("No space left"), "{why}");

    fs::remove_file(&rig.path).unwrap();
    rig.add(1, "x").await.unwrap();
    assert_eq!(rig.text(), "n,note\n1,x\n");
}

#[tokio::test]
async fn a_change_goes_to_the_file_of_its_own_day() {
    let mut rig = Rig::new(&stream(&COLUMNS), "%Y/%m-%d.csv", &[]);
    for (seconds, n) in [(86_399, 1), (86_400, 2)] {
        let at = Timestamp::from_nanos(seconds * 1_000_000_000);
        rig.write(Change::new(at, [n.into(), "x".into()].into(), false)).await.unwrap();
    }
    for (name, text) in [("1970/01-01.csv", "n,note\n1,x\n"), ("1970/01-02.csv", "n,note\n2,x\n")] {
        assert_eq!(fs::read_to_string(rig.folder.path().join(name)).unwrap(), text);
    }
}

#[test]
fn wrong_options_are_explained() {
    for (given, words) in [
        (&[("path", "rooms/{note}.csv")][..], "a column cannot choose the file"),
        (&[("path", "100%")], "write %% for a %"),
        (&[("path", "logs/")], "the path of a file"),
        (&[("path", "t.csv"), ("payload", "{n}")], "CSV has the columns"),
        (&[("path", "t"), ("format", "cvs")], "did you mean `csv`?"),
    ] {
        let made = configure(given, |options| File::default().sink(&stream(&COLUMNS), options));
        let error = made.err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

/// A file's place, which a folder takes while it is off.
struct Place(PathBuf);

#[async_trait]
impl Device for Place {
    async fn behave(&self, how: Behaviour) {
        if how == Behaviour::Off {
            fs::remove_file(&self.0).unwrap();
            fs::create_dir(&self.0).unwrap();
        } else if self.0.is_dir() {
            fs::remove_dir(&self.0).unwrap();
        }
    }
}

#[tokio::test]
async fn the_sink_conforms() {
    let Rig { sink, path, folder: _folder } = Rig::new(&stream(&COLUMNS), "t.jsonl", &[]);
    let place = Place(path);
    let lines = async || fs::read_to_string(&place.0).unwrap_or_default().lines().count();
    // A file gives no answers that could be late, missing or noise.
    let kit =
        Kit::new(&place).waive(Check::Timeout).waive(Check::Cancellation).waive(Check::Garbage);
    kit.sink(sink, &change(&[1.into(), "x".into()], false), lines).await.unwrap();
}
