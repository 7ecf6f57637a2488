//! A secret that is typed into a statement outlasts a restart, and is in no database or backup.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, params};
use tempfile::TempDir;

use super::site::{DATABASE, Files, Site, at};
use crate::ddl::Reconnect;
use crate::sql::redact::WITHHELD;
use crate::store::entry::JournalEntry;
use crate::store::{backup, codec};

fn sink(name: &str) -> String {
    format!("CREATE SINK {name} FROM air USING http WITH (url = 'http://h', token = 'hush-{name}')")
}

/// The token of each sink that has one.
fn tokens(site: &Site) -> Vec<String> {
    let definitions = site.instance.catalog().entries().map(|entry| &entry.definition);
    let tokens = definitions.filter_map(|sql| sql.split_once("token = ")?.1.strip_suffix(')'));
    tokens.map(str::to_owned).collect()
}

/// Looks at each file's bytes, and at what its checkpoint and journal hold once they are unpacked.
fn assert_no_secret_in(folder: &Path) {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    // Opening a database may empty its log, so all are read first.
    let read = files.filter(|file| file.is_file()).map(|file| (fs::read(&file).unwrap(), file));
    for (bytes, file) in read.collect::<Vec<_>>() {
        let mut contents = vec![bytes];
        if contents[0].starts_with(b"SQLite format") {
            let database = Connection::open(&file).unwrap();
            let select = "SELECT state FROM checkpoint UNION ALL SELECT steps FROM journal";
            let mut select = database.prepare(select).unwrap();
            let packed = select.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
            contents.extend(packed.map(|packed| codec::unpack(&packed.unwrap()).unwrap()));
        }
        let has_secret = |bytes: &Vec<u8>| bytes.windows(5).any(|part| part == b"hush-");
        assert!(!contents.iter().any(has_secret), "{}", file.display());
    }
}

#[test]
fn only_the_folder_s_key_brings_a_secret_back() {
    let rules = format!("CREATE STREAM air (n INTEGER); {}", sink("filed"));
    let mut site = Site::new("CREATE STREAM air (n INTEGER)");
    site.run(at(1), &sink("a"));
    site.instant(at(2), |site| site.journal.checkpoint());
    site.run(at(3), &sink("b"));
    site.instant(at(4), |site| site.follow(&rules, Reconnect::Changed));
    site.commit();
    assert_no_secret_in(site.files().lay_out().path());

    let restarted = Site::open(&site.files(), &rules, at(5)).unwrap();
    assert_eq!(tokens(&restarted), ["'hush-a'", "'hush-b'", "'hush-filed'"]);
    assert_eq!(restarted.changes, [""; 0]);

    let copy = TempDir::new().unwrap();
    backup(site.folder.path(), copy.path()).unwrap();
    let restored = Site::open(&Files::of(copy.path()), &rules, at(5)).unwrap();
    let withheld = format!("env('{WITHHELD}')");
    assert_eq!(tokens(&restored), [withheld.as_str(), &withheld, "'hush-filed'"]);
}

#[test]
fn a_migration_from_format_1_leaves_none_behind() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let rules = fs::read_to_string(fixture.join("rules.sql")).unwrap();
    let old = Files::of(&fixture.join("data")).lay_out();
    // Format 1 writes a statement as format 2 does. Its database also has what was deleted.
    let entry = codec::pack(&codec::encode(&JournalEntry::Statement(sink("old"))));
    let database = Connection::open(old.path().join(DATABASE)).unwrap();
    let append =
        "INSERT INTO journal SELECT (SELECT next_entry FROM checkpoint) + count(*), ? FROM journal";
    database.execute(append, params![entry]).unwrap();
    database.execute("INSERT INTO journal VALUES (-1, ?)", ["hush-gone".repeat(5000)]).unwrap();
    database.execute("DELETE FROM journal WHERE entry = -1", []).unwrap();
    drop(database);

    let copy = TempDir::new().unwrap();
    backup(old.path(), copy.path()).unwrap();
    assert_no_secret_in(copy.path());

    let mut site = Site::open(&Files::of(old.path()), &rules, at(600_000)).unwrap();
    site.commit();
    let files = site.files();
    assert_no_secret_in(site.folder.path());
    assert_eq!(tokens(&Site::open(&files, &rules, at(600_001)).unwrap()), ["'hush-old'"]);

    let way_back = fs::read(site.folder.path().join("transom.db.format-1")).unwrap();
    let way_back = Site::open(&Files([(DATABASE.into(), way_back)].into()), &rules, at(600_001));
    assert_eq!(tokens(&way_back.unwrap()), [format!("env('{WITHHELD}')")]);
}
