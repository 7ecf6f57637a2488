//! A data folder of each released format opens whole, and carries on as if this version had written it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rusqlite::Connection;
use serde_json::json;
use transom_sdk::{Blob, CallError, Error, Interval, Reading, Value};

use super::site::{DATABASE, Files, Site, at, show};
use crate::engine::Input;

fn rules() -> String {
    fs::read_to_string(folder(1).with_file_name("rules.sql")).unwrap()
}

fn folder(format: u8) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}/data"))
}

fn photo() -> Blob {
    Blob::new("not really a photo\n".repeat(300))
}

fn find_camera(site: &mut Site, now: i64) {
    let (name, interface, discovery) = ("yard".into(), "camera".into(), Some("others".into()));
    let (address, attributes, rival) = ("here".into(), vec![("id".into(), 2.into())], None);
    site.input(
        at(now),
        Input::ServiceFound {
            name,
            interface,
            discovery,
            address,
            attributes,
            rival,
            identity: None,
        },
    );
}

fn answer_calls(site: &mut Site, now: i64) {
    while let Some((attempt, service, call, _)) = site.calls.pop() {
        let cost = Value::from(service.len() as f64);
        let result = Ok(vec![vec![if call.function.is_action { true.into() } else { cost }]]);
        site.input(at(now), Input::Answer { attempt, result });
    }
}

/// Five seconds of the building's life. It leaves calls under way. The fixture depends on every line.
fn live(site: &mut Site, round: i64) {
    let (now, room) = (round * 5000, ["hall", "lab", "attic"][round as usize % 3]);
    answer_calls(site, now + 10);
    let (co2, warmth) = ([400, 900, 600, 950][round as usize % 4], 20.1 + round as f64);
    site.insert(
        at(now + 20),
        "air",
        &[room.into(), co2.into(), warmth.into(), json!([room, 1]).into()],
    );
    site.insert(at(now + 30), "meter", &[at(now - 3000).into(), 0.5.into()]);
    site.insert(at(now + 40), "doors", &[room.into(), (room != "lab" || round % 2 == 0).into()]);
    let (service, event) = ("lobby".into(), "tampered".into());
    site.input(at(now + 50), Input::Event { service, event, values: vec![0.5.into()] });
    site.run(at(now + 60), "UPDATE settings SET level = level + 1");
}

/// Leaves a checkpoint, a journal with each kind of step, and a backlog.
fn first_minute() -> Site {
    let mut site = Site::new(&rules());
    find_camera(&mut site, 1);
    site.run(at(2), "ADMIT SERVICE yard ATTRIBUTES (id = 3)");
    site.run(at(3), "CREATE QUERY requested AS SELECT sum(co2) FROM air [ROWS 100]");
    let handle = Blob::handle(photo().digest(), photo().size(), photo().media_type());
    for blob in [handle, Blob::new("small")] {
        site.insert(at(4), "album", &[blob.into(), at(4).into(), Interval::from_nanos(9).into()]);
    }
    live(&mut site, 1);
    site.run(at(5100), "REVOKE SERVICE stranger");
    let failures = [CallError::Refused(Error::new("jammed")), CallError::Lost(Error::new("gone"))];
    for failure in failures {
        let (attempt, ..) = site.calls.remove(0);
        site.input(at(5200), Input::Answer { attempt, result: Err(failure) });
    }
    (2..=7).for_each(|round| live(&mut site, round));
    site.instant(at(36_000), |site| site.journal.checkpoint());
    site.commit();

    (8..=9).for_each(|round| live(&mut site, round));
    let (attempt, ..) = site.calls.remove(0);
    let readings = vec![Reading::Deletion(vec![Some("lab".into()), None])];
    for input in [
        Input::Answer { attempt, result: Err(CallError::Refused(Error::new("jammed"))) },
        Input::Write { table: "doors".into(), readings },
        Input::Presence { name: "lobby".into(), is_present: true },
        Input::ServiceLost { name: "yard".into() },
    ] {
        site.input(at(46_000), input);
    }
    find_camera(&mut site, 46_001);
    site.send("alarms", 2);
    site.instant(at(47_000), |site| {
        site.journal.refresh(&mut site.instance.engine, "sys.services");
        let problem = Input::Problem { source: "air".into(), message: "unreadable".into() };
        site.journal.admit(&mut site.instance.engine, problem).unwrap();
        site.journal.hold_calls(&mut site.instance.engine);
    });
    site.commit();
    site
}

/// Restarts on `files`, lives on, and gives all that can then be seen.
fn second_minute(files: &Files) -> BTreeMap<String, Vec<String>> {
    let mut site = Site::open(files, &rules(), at(48_000)).unwrap();
    site.changes.retain(|change| !change.starts_with("replaced"));
    assert_eq!((&site.problems, &site.changes), (&vec![], &vec![]));
    find_camera(&mut site, 49_000);
    (10..=14).for_each(|round| live(&mut site, round));
    answer_calls(&mut site, 75_000);
    site.commit();
    let names = site.instance.catalog().relation_names().filter(|name| !name.starts_with("sys."));
    let names: Vec<_> = names.map(str::to_owned).collect();
    let mut seen: BTreeMap<_, _> =
        names.into_iter().map(|name| (name.clone(), site.shown(&name))).collect();
    seen.insert("alarms".into(), site.send("alarms", 99).iter().map(|it| show(&it.row)).collect());
    seen
}

#[test]
fn each_format_carries_on_as_this_version_would() {
    let seen = second_minute(&Files::of(&folder(1)));
    assert_eq!(seen, second_minute(&Files::of(&folder(2))));
    assert_eq!(seen, second_minute(&first_minute().files()));
    assert_eq!(seen["settings"], ["armed 14"]);
    assert_eq!(seen["requested"], ["10050"]);
    assert_eq!((seen["air"].len(), seen["alarms"].len()), (14, 12));
    let empty: Vec<_> =
        seen.iter().filter(|(_, rows)| rows.is_empty()).map(|(name, _)| name).collect();
    assert_eq!(empty, ["meter"], "what is empty shows nothing");
}

/// `TRANSOM_WRITE_FIXTURE` names the folder to write.
#[test]
#[ignore = "writes the fixture, which must never change once its format has been released"]
fn write_the_fixture() {
    let Some(folder) = env::var_os("TRANSOM_WRITE_FIXTURE").map(PathBuf::from) else { return };
    let copy = first_minute().files().lay_out();
    let merge = "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
    Connection::open(copy.path().join(DATABASE)).unwrap().execute_batch(merge).unwrap();
    let blobs = folder.join("blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::copy(copy.path().join(DATABASE), folder.join(DATABASE)).unwrap();
    fs::write(blobs.join(photo().digest().to_string()), photo().content().unwrap()).unwrap();
}
