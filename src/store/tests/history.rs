//! Retained rows that are in files behave as those in memory do.

use std::fs;

use fastrand::Rng;
use serde_json::json;
use transom_sdk::{Blob, Date, Interval, Reading, Time, Timestamp, Value, Zone};

use super::site::{Site, at, show};
use crate::ddl::{Origin, Reconnect};
use crate::engine::saved::{ArchiveChange, Repair, Segment};
use crate::engine::{ALL_TIME, ClockStep, Input, Output, RecentRows, Row, number_of};
use crate::replay::Backfill;
use crate::sql;
use crate::store::history::{SEGMENTS, SegmentFolder, policy};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const READINGS: &str =
    "CREATE STREAM s (point INTEGER, room TEXT, value FLOAT) WITH (retain = '10 days');";

/// What a gateway's upkeep does, a step at a time.
impl Site {
    fn segment_folder(&self) -> SegmentFolder {
        SegmentFolder::new(self.folder.path())
    }

    fn segments(&self) -> Vec<Segment> {
        self.instance.engine.archive_status().into_iter().flat_map(|it| it.segments).collect()
    }

    fn change(&mut self, change: ArchiveChange) {
        self.input(self.instance.engine.now(), Input::Archive(change));
    }

    fn write_recent_rows(&mut self) -> Vec<ArchiveChange> {
        let folder = self.segment_folder();
        let write = |RecentRows { definition, revision, rows }| {
            let (first, last) = (number_of(&rows[0]), number_of(&rows[rows.len() - 1]));
            let file = Some(folder.write(&definition.schema, rows).unwrap());
            let stream = definition.schema.name.clone();
            ArchiveChange::Flush { stream, revision, first, last, file }
        };
        self.instance.engine.recent_rows().into_iter().map(write).collect()
    }

    fn flush(&mut self) {
        self.write_recent_rows().into_iter().for_each(|change| self.change(change));
    }

    fn merge_all(&mut self) {
        let segments = self.segments();
        let output = self.segment_folder().merge(&segments, &|| false).unwrap();
        let inputs = segments.iter().map(|segment| segment.file.name.clone()).collect();
        self.change(ArchiveChange::Merge { inputs, output });
    }

    fn add(&mut self, name: &str, rows: Vec<(Timestamp, Vec<Value>)>, repair: Option<Box<Repair>>) {
        let schema = self.instance.engine.retained(name).unwrap().schema;
        let timed = |(n, (at, row)): (i64, (Timestamp, Vec<Value>))| -> Row {
            row.into_iter().chain([at.into(), n.into()]).collect()
        };
        let rows: Vec<_> = (1..).zip(rows).map(timed).collect();
        let file = (!rows.is_empty()).then(|| self.segment_folder().write(&schema, rows).unwrap());
        self.change(ArchiveChange::Load { schema, files: Vec::from_iter(file), repair });
    }

    /// Loads 1 kWh of `point` in the middle of each of these hours.
    fn load(&mut self, point: i64, hours: std::ops::Range<i64>) {
        let rows = hours.map(|hour| (at(hour * HOUR + HOUR / 2), vec![point.into(), 1.into()]));
        self.add("s", rows.collect(), None);
    }

    /// Says how many rows it added.
    fn backfill(&mut self, query: &str) -> usize {
        let (backfill, mut rows) = (Backfill::plan(&mut self.instance, query).unwrap(), Vec::new());
        self.input(self.instance.engine.now(), Input::Refill { query: query.into() });
        let repair = backfill.run(&self.segment_folder(), &|| false, &mut |row, at| {
            rows.push((at, row.to_vec()));
            Ok(())
        });
        let count = rows.len();
        self.add(query, rows, Some(repair.unwrap().into()));
        count
    }

    fn wait_until(&mut self, now: i64) {
        self.instant(at(now), |_| ());
    }

    fn after_a_crash(mut self, rules: &str) -> Self {
        self.commit();
        Self::open(&self.files(), rules, self.instance.engine.now()).unwrap()
    }

    fn expired(&mut self, now: i64) -> usize {
        self.wait_until(now);
        self.instance.engine.archive_status().iter().map(|it| it.expired.len()).sum()
    }

    fn edit(&mut self, now: i64, rules: &str) -> String {
        self.instant(at(now), |site| site.follow(rules, Reconnect::Changed));
        self.changes.join("; ")
    }

    fn write(&mut self, now: i64, rows: impl IntoIterator<Item = Vec<Value>>) {
        let reading = |row: Vec<Value>| Reading::Row(row.into_iter().map(Some).collect());
        let readings = rows.into_iter().map(reading).collect();
        self.input(at(now), Input::Write { table: "s".into(), readings });
    }

    fn select(&mut self, query: &str) -> Result<Vec<String>, String> {
        self.instance.run(&sql::parse(query).unwrap()[0], Origin::Request).unwrap();
        self.instance.engine.commit();
        let answer = std::iter::from_fn(|| self.instance.engine.poll()).filter_map(|it| match it {
            Output::Answered { answer, .. } => Some(answer),
            _ => None,
        });
        Ok(answer.last().unwrap()?.rows.iter().map(|row| show(row)).collect())
    }
}

fn readings(rng: &mut Rng, count: usize) -> Vec<Vec<Value>> {
    let mut reading = |_| {
        let point = rng.i64(0..40);
        let row = [
            point.into(),
            format!("room {}", point % 7).into(),
            (rng.i64(0..900) as f64 / 4.0).into(),
        ];
        row.map(|value: Value| if rng.u8(..30) == 0 { Value::Null } else { value }).into()
    };
    (0..count).map(&mut reading).collect()
}

/// One with its rows in files of several sizes and in memory, and one with them all in memory.
fn twins(rules: &str) -> [Site; 2] {
    let (mut rng, mut sites) = (Rng::with_seed(7), [(); 2].map(|()| Site::new(rules)));
    for minute in 1..=30 {
        let rows = readings(&mut rng, 200);
        sites.iter_mut().for_each(|site| site.write(minute * 60_000, rows.clone()));
        match minute {
            3 | 4 | 11 | 17 | 25 | 28 => sites[0].flush(),
            20 => sites[0].merge_all(),
            _ => {}
        }
    }
    sites
}

#[test]
fn a_select_over_files_gives_what_it_gives_over_memory() {
    let rules = format!(
        "{READINGS} CREATE TABLE points (id INTEGER PRIMARY KEY, label TEXT);
         INSERT INTO points VALUES (3, 'three'), (17, 'seventeen'), (99, 'unheard of')"
    );
    let [mut files, mut memory] = twins(&rules);
    assert_eq!(files.segments().len(), 3);
    for query in [
        "SELECT at, * FROM s",
        "SELECT count(*), count(value), sum(value), min(room), max(at), median(value) FROM s",
        "SELECT count(*), avg(value) FROM s WHERE point = 1000",
        "SELECT at, value FROM s WHERE point = 17",
        "SELECT at, value FROM s WHERE point IN (0, 21, 39) AND value > 100",
        "SELECT at, value FROM s WHERE 38 <= point OR point < 1",
        "SELECT at, value FROM s WHERE point IS NULL",
        "SELECT at, point FROM s WHERE room = 'room 3' AND at BETWEEN '2026-01-01 00:04' AND '2026-01-01 00:26'",
        "SELECT count(*) FROM s [RANGE 7 MINUTES]",
        "SELECT * FROM s [ROWS 700]",
        "SELECT * FROM s [PARTITION BY point ROWS 2]",
        "SELECT point, first(value), last(value), count(DISTINCT room) FROM s GROUP BY point",
        "SELECT time_bucket(10 MINUTES, at) AS t, room, avg(value) FROM s GROUP BY t, room HAVING count(*) > 99",
        "SELECT time_bucket_gapfill(20 SECONDS, at) AS t, point, locf(max(value)), count(*) FROM s GROUP BY t, point",
        "SELECT DISTINCT room FROM s",
        "SELECT point, value FROM s ORDER BY value DESC, point LIMIT 9 OFFSET 3",
        "SELECT label, count(value) FROM s JOIN points ON id = point GROUP BY label",
        "SELECT label, count(point) FROM points LEFT JOIN s ON id = point GROUP BY label",
        "SELECT label, count(*) FROM s FULL JOIN points ON id = point AND value > 50 GROUP BY label",
        "SELECT label, (SELECT max(value) FROM s WHERE point = id) FROM points",
        "SELECT label FROM points WHERE id NOT IN (SELECT point FROM s WHERE point IS NOT NULL)",
        "WITH m AS (SELECT point, max(value) AS v FROM s GROUP BY point) SELECT * FROM m WHERE v = (SELECT min(v) FROM m)",
        "SELECT point FROM s EXCEPT SELECT id FROM points",
        "SELECT count(*) FROM (SELECT point FROM s UNION ALL SELECT id FROM points) x",
    ] {
        let expected = memory.select(query).unwrap();
        assert!(!expected.is_empty() && files.select(query) == Ok(expected), "{query}");
    }
    assert_eq!(files.shown("s"), memory.shown("s"));
    for site in [&mut files, &mut memory] {
        site.run(at(DAY), "CREATE TABLE peaks (point INTEGER, value FLOAT)");
        site.run(at(DAY), "INSERT INTO peaks SELECT point, max(value) FROM s GROUP BY point");
    }
    assert_eq!(files.shown("peaks"), memory.shown("peaks"));
}

#[test]
fn slices_of_time_hold_each_row_once() {
    let [files, _] = twins(READINGS);
    let retained = files.instance.engine.retained("s").unwrap();
    let slices = retained.slices(ALL_TIME, 500);
    assert!(slices.len() > 8, "{slices:?}");
    let rows: Vec<_> = slices.into_iter().flat_map(|it| retained.rows(it, None).unwrap()).collect();
    assert!(rows.iter().map(|row| number_of(row)).eq(1..=6000));
}

#[test]
fn values_of_every_type_come_back_as_they_were() {
    let mut site = Site::new(
        r#"CREATE STREAM s (b BOOLEAN, n INTEGER, x FLOAT, "a.b/ü" TEXT, at TIMESTAMP, d DATE,
           i INTERVAL, photo BLOB, _number JSON, t TIME) WITH (retain = '1 day')"#,
    );
    let (small, large) = (Blob::new(vec![0, 255, 7]), Blob::new(vec![1; 5000]));
    let handle = Blob::handle(large.digest(), large.size(), "image/jpeg");
    let day = |nanos| Date::of(Timestamp::from_nanos(nanos), &Zone::UTC).unwrap().into();
    let interval = Interval { months: -1, days: 2, nanos: 3 };
    let rows = [
        vec![
            true.into(),
            i64::MIN.into(),
            f64::MAX.into(),
            "".into(),
            at(-1).into(),
            day(-1),
            interval.into(),
            small.into(),
            json!(null).into(),
            Time::default().into(),
        ],
        vec![
            false.into(),
            i64::MAX.into(),
            5e-324.into(),
            "é\0".repeat(99).into(),
            Timestamp::from_nanos(i64::MIN).into(),
            day(1 << 62),
            Interval::default().into(),
            handle.into(),
            json!({"a": [0.1, "b"]}).into(),
            Time::parse("24:00", &Zone::UTC).unwrap().into(),
        ],
        vec![Value::Null; 10],
    ];
    site.write(1, rows.clone());
    site.flush();
    let read = site.instance.engine.rows("s").unwrap().rows;
    assert!(read.iter().map(|row| &row[..]).eq(rows.iter().map(Vec::as_slice)), "{read:?}");
    assert!(matches!(&read[0][7], Value::Blob(blob) if blob.content().is_some()));
    assert!(site.blobs_in_use().contains(&large.digest()));
}

#[test]
fn a_crash_at_any_step_leaves_each_row_once() {
    let (mut site, mut rng) = (Site::new(READINGS), Rng::with_seed(1));
    let check = |site: &mut Site| {
        site.commit();
        let now = site.instance.engine.now();
        let mut recovered = Site::open(&site.files(), READINGS, now).unwrap();
        assert_eq!((recovered.shown("s"), &recovered.problems), (site.shown("s"), &Vec::new()));
        recovered
    };
    for round in 0..3 {
        site.write(round * 10 + 1, readings(&mut rng, 20));
        let changes = site.write_recent_rows();
        site.write(round * 10 + 2, readings(&mut rng, 5));
        let recovered = check(&mut site);
        let archives = recovered.instance.engine.archive_status();
        assert_eq!(recovered.segment_folder().unused(&archives).unwrap().0.len(), 1);
        changes.into_iter().for_each(|change| site.change(change));
        check(&mut site);
    }
    site.merge_all();
    assert_eq!(check(&mut site).shown("s").len(), 75);
}

#[test]
fn rows_that_were_written_before_an_edit_are_not_taken_for_the_new_stream_s() {
    let mut site = Site::new("");
    site.run(at(1), READINGS);
    site.write(2, readings(&mut Rng::with_seed(1), 3));
    let change = site.write_recent_rows().remove(0);
    site.run(at(3), "DROP STREAM s");
    site.run(at(4), READINGS);
    assert!(site.instance.engine.handle(Input::Archive(change)).is_err());
}

#[test]
fn edits_treat_rows_in_files_as_they_treat_those_in_memory() {
    let stream = |name: &str, columns: &str, days: u8| {
        format!("CREATE STREAM {name} ({columns}) WITH (retain = '{days} days')")
    };
    let [mut files, mut memory] = twins(READINGS);
    let before = memory.shown("s");
    for (step, (name, rules)) in (0..).zip([
        ("s", stream("s", "value FLOAT, unit TEXT DEFAULT 'C', point INTEGER", 10)),
        ("s", stream("s", "value FLOAT NOT NULL, unit TEXT DEFAULT 'K', point TEXT", 10)),
        ("s", stream("s", "point INTEGER, room INTEGER, value FLOAT", 10)),
        ("s", READINGS.to_owned()),
        (
            "t",
            stream("t RENAMED FROM s", "id INTEGER RENAMED FROM point, room TEXT, value FLOAT", 10),
        ),
        ("s", READINGS.to_owned()),
        ("s", stream("s", "point INTEGER, room TEXT, value FLOAT", 1)),
        ("s", "CREATE STREAM s (point INTEGER)".to_owned()),
        ("other", "CREATE TABLE other (n INTEGER)".to_owned()),
        ("s", READINGS.to_owned()),
    ]) {
        let [of_files, of_memory] = [&mut files, &mut memory].map(|site| {
            site.edit(2 * DAY + step, &rules);
            site.shown(name)
        });
        assert!(of_files == of_memory, "{rules}: {} rows for {}", of_files.len(), of_memory.len());
        files.flush();
        assert_eq!(files.expired(2 * DAY + step), 0, "{rules}");
    }
    assert_eq!(files.shown("s"), before);
}

#[test]
fn files_go_when_they_expire_or_are_dropped_and_not_sooner() {
    let stored = || {
        let mut site = Site::new(READINGS);
        site.write(1, readings(&mut Rng::with_seed(1), 9));
        site.flush();
        site
    };
    let mut site = stored();
    assert_eq!((site.expired(10 * DAY), site.shown("s").len()), (0, 9));
    assert_eq!((site.expired(10 * DAY + 1), site.shown("s").len()), (1, 0));

    let mut site = stored();
    let outcome = site.edit(DAY, "CREATE TABLE other (n INTEGER)");
    assert!(outcome.contains("setting aside 9 rows for 30 days"), "{outcome}");
    assert_eq!((site.expired(31 * DAY - 1), site.expired(31 * DAY)), (0, 1));

    let mut site = stored();
    site.edit(DAY, "CREATE TABLE other (n INTEGER)");
    site.run(at(DAY), "DROP STREAM s");
    assert!(site.segments().is_empty());
}

#[test]
fn a_step_of_the_clock_deletes_nothing_while_it_is_in_doubt() {
    let (mut site, mut rng) = (Site::new(READINGS), Rng::with_seed(1));
    site.write(1, readings(&mut rng, 9));
    site.flush();
    site.write(2, readings(&mut rng, 4));
    site.instance.engine.step_clock(ClockStep { from: at(3), to: at(3650 * DAY) });
    site.write(3650 * DAY + 1, readings(&mut rng, 1));
    assert_eq!(site.instance.engine.recent_rows()[0].rows.len(), 5);
    assert_eq!((site.expired(3659 * DAY), site.shown("s").len()), (0, 1));

    // The clock is put right. The row that was written meanwhile keeps its time.
    site.instance.engine.step_clock(ClockStep { from: at(3659 * DAY + 1), to: at(9 * DAY) });
    assert_eq!((site.expired(9 * DAY + 1), site.shown("s").len()), (0, 14));
    assert_eq!((site.expired(11 * DAY), site.shown("s").len()), (1, 1));
}

#[test]
fn a_new_window_is_filled_from_files_and_fires_nothing_for_them() {
    let rules = format!(
        "{READINGS}
         CREATE QUERY recent AS SELECT room, count(*), max(value) FROM s [RANGE 20 MINUTES] GROUP BY room;
         CREATE QUERY one AS SELECT sum(value) FROM s [RANGE 1 DAY] WHERE point = 5;
         CREATE QUERY latest AS SELECT * FROM s [ROWS 1000];
         CREATE QUERY fired WITH (retain = '1 day') AS SELECT ISTREAM * FROM s [RANGE 1 HOUR]"
    );
    let [of_files, of_memory] = twins(READINGS).map(|mut site| {
        site.edit(31 * 60_000, &rules);
        ["recent", "one", "latest", "fired"].map(|query| site.shown(query))
    });
    assert_eq!(of_files.each_ref().map(Vec::len), [8, 1, 1000, 0]);
    assert_eq!(of_files, of_memory);
}

#[test]
fn damage_to_any_byte_is_named_or_harmless_and_a_file_can_be_given_up() {
    let mut site = Site::new(READINGS);
    site.write(1, readings(&mut Rng::with_seed(1), 5));
    site.flush();
    let name = site.segments()[0].file.name.to_string();
    let path = site.folder.path().join(SEGMENTS).join(&name);
    let (bytes, rows) = (fs::read(&path).unwrap(), site.select("SELECT at, * FROM s [ROWS 9]"));
    for place in (0..bytes.len()).step_by(3) {
        let mut damaged = bytes.clone();
        damaged[place] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        let read = site.select("SELECT at, * FROM s [ROWS 9]");
        assert!(read == rows || read.is_err_and(|why| why.contains(&name)), "at {place}");
    }
    fs::remove_file(&path).unwrap();
    assert!(site.select("SELECT * FROM s").unwrap_err().contains("from a backup"));
    fs::write(&path, "").unwrap();
    assert_eq!(site.select("SELECT * FROM s"), Ok(Vec::new()));
}

#[test]
fn a_select_reads_only_the_files_of_its_time_and_stops_when_cancelled() {
    let [mut site, _] = twins(READINGS);
    let statement = &sql::parse("SELECT count(*) FROM s").unwrap()[0];
    let prepared = site.instance.prepare(statement, Origin::Request).unwrap();
    let (snapshot, _) = site.instance.suspend(prepared).unwrap();
    assert_eq!(snapshot.run(&|| true).unwrap_err(), "it was cancelled");

    let oldest = site.segments().into_iter().min_by_key(|it| it.file.first).unwrap();
    fs::remove_file(site.folder.path().join(SEGMENTS).join(&*oldest.file.name)).unwrap();
    assert_eq!(site.select("SELECT count(*) FROM s [RANGE 10 MINUTES]").unwrap(), ["2000"]);
}

#[test]
fn small_files_are_merged_and_the_largest_stream_gives_way() {
    let rules = format!("{READINGS} CREATE STREAM bills (n INTEGER) WITH (retain = '1 year')");
    let (mut site, mut rng) = (Site::new(&rules), Rng::with_seed(1));
    site.insert(at(1), "bills", &[1.into()]);
    for hour in 1..=8 {
        let status = site.instance.engine.archive_status();
        assert!(policy::next_merge(&status, 1 << 30, |_| true).is_none());
        site.write(hour * 3_600_000, readings(&mut rng, 1500));
        site.flush();
    }
    let status = site.instance.engine.archive_status();
    assert_eq!(policy::next_merge(&status, 1 << 30, |_| true).unwrap().len(), 8);

    let used = policy::used_bytes(&status);
    let [(stream, oldest)] = &policy::evictions(&status, used - 1)[..] else { panic!() };
    assert_eq!((stream.as_str(), oldest.file.last), ("s", at(3_600_000)));
    let need: u64 = policy::forecast(&status, at(9 * 3_600_000)).iter().map(|it| it.1).sum();
    assert!((used * 28..used * 32).contains(&need), "{need} for {used}, in 8 of 240 hours");
}

#[test]
fn one_old_row_does_not_lower_the_forecast() {
    let [alone, with_old] = [0, 1].map(|old| {
        let mut site = Site::new(METERS);
        let times = (0..old).map(|_| -80 * DAY).chain((1..=20_000).map(|n| n * -2000));
        site.add("s", times.map(|it| (at(it), vec![(it % 7).into(), it.into()])).collect(), None);
        let status = site.instance.engine.archive_status();
        policy::forecast(&status, at(0))[0].1 / policy::used_bytes(&status)
    });
    // The rows span a 194th of `retain`.
    assert!([alone, with_old].iter().all(|it| (175..215).contains(it)), "{alone}, {with_old}");
}

#[test]
fn not_null_is_refused_for_rows_in_files_until_they_expire() {
    let mut site = Site::new("");
    site.run(at(0), READINGS);
    site.write(1, [vec![1.into(), "lab".into(), Value::Null]]);
    site.write(DAY, [vec![2.into(), "lab".into(), 1.0.into()]]);
    site.flush();
    let refusal = |site: &mut Site, alteration: &str| {
        let statement = &sql::parse(&format!("ALTER STREAM s {alteration}")).unwrap()[0];
        site.instance.prepare(statement, Origin::Request).err().map(|it| it.to_string())
    };
    let (add, set) = ("ADD COLUMN unit TEXT NOT NULL", "ALTER value SET NOT NULL");
    assert!(refusal(&mut site, add).unwrap().contains("NULL in 2 rows"));
    assert!(refusal(&mut site, set).unwrap().contains("NULL in 1 row"));
    assert_eq!(refusal(&mut site, "ALTER room SET NOT NULL"), None);
    site.wait_until(10 * DAY + 2);
    assert!(refusal(&mut site, add).unwrap().contains("NULL in 1 row"));
    assert_eq!(refusal(&mut site, set), None);
}

#[test]
fn a_reload_does_not_say_that_it_keeps_rows_in_files_that_do_not_fit() {
    let mut site = Site::new(READINGS);
    site.write(1, [Value::Null, 1.0.into()].map(|value| vec![1.into(), "lab".into(), value]));
    site.flush();
    for (columns, said) in [
        ("room TEXT, value FLOAT, unit TEXT NOT NULL", "setting aside 2 rows for 30 days"),
        ("room TEXT, value FLOAT", "bringing back 2 rows"),
        ("room TEXT, value FLOAT NOT NULL", "keeping 1 row, setting aside 1 row for 30 days"),
        (
            "room INTEGER, value FLOAT",
            "converting 2 rows in files (any that do not fit are set aside)",
        ),
    ] {
        let outcome = site.edit(2, &READINGS.replace("room TEXT, value FLOAT", columns));
        assert_eq!(outcome, format!("replaced the stream `s`, {said}"));
    }
}

const METERS: &str = "
    CREATE STREAM s (point INTEGER, kwh INTEGER) WITH (retain = '90 days');
    CREATE QUERY daily WITH (retain = '10 years') AS
      SELECT RSTREAM point, sum(kwh) FROM s [RANGE 1 DAY SLIDE 1 DAY] GROUP BY point;
    CREATE QUERY hourly WITH (retain = '10 years') AS
      SELECT RSTREAM point, sum(kwh) AS kwh FROM s [RANGE 1 HOUR SLIDE 1 HOUR] GROUP BY point;
    CREATE QUERY of_hours WITH (retain = '10 years') AS
      SELECT point, sum(kwh) FROM hourly [RANGE 1 DAY], every(1 DAY) GROUP BY point;
    CREATE QUERY high WITH (retain = '10 years') AS
      SELECT ISTREAM point FROM s [RANGE 1 DAY] GROUP BY point HAVING sum(kwh) > 5;";

#[test]
fn a_backfill_fills_the_open_window_fires_nothing_and_outlasts_a_crash() {
    let mut site = Site::new(METERS);
    site.insert(at(DAY - 9), "s", &[1.into(), 1.into()]);
    site.load(1, -24..24);
    assert_eq!(["daily", "hourly", "of_hours", "high"].map(|it| site.backfill(it)), [1, 47, 1, 1]);
    let mut site = site.after_a_crash(METERS);
    assert_eq!(site.select("SELECT count(*) FROM high WHERE at > '2026-01-01'").unwrap(), ["0"]);
    site.insert(at(DAY - 5), "s", &[1.into(), 1.into()]);
    site.wait_until(DAY + 1);
    assert_eq!(site.shown("daily"), ["1 24", "1 26"]);
    assert_eq!(site.shown("of_hours"), site.shown("daily"));
}

#[test]
fn a_backfill_mends_the_results_that_later_loads_belong_in() {
    let mut site = Site::new(METERS);
    site.wait_until(4 * DAY + 12 * HOUR + 1);
    for (point, hours) in [(1, 40..72), (1, 0..10), (1, 10..40), (2, 60..108), (2, 100..101)] {
        site.load(point, hours);
        ["daily", "hourly", "of_hours"].into_iter().for_each(|query| _ = site.backfill(query));
    }
    assert_eq!(site.backfill("daily"), 0);
    let mut site = site.after_a_crash(METERS);
    site.wait_until(5 * DAY);
    assert_eq!(site.shown("daily"), ["1 24", "1 24", "1 24", "2 12", "2 24", "2 13"]);
    assert_eq!(site.shown("of_hours"), site.shown("daily"));
}

#[test]
fn a_window_that_cannot_be_filled_is_mended_once_it_has_closed() {
    let rules = METERS.replacen("FROM s", "FROM valid", 1);
    let valid = "CREATE QUERY valid AS SELECT * FROM s WHERE kwh > 0; CREATE QUERY daily";
    let mut site = Site::new(&rules.replace("CREATE QUERY daily", valid));
    site.insert(at(DAY - 9), "s", &[1.into(), 1.into()]);
    site.load(1, 0..24);
    site.backfill("daily");
    site.wait_until(DAY + 1);
    site.backfill("daily");
    assert_eq!(site.shown("daily"), ["1 25"]);
}

#[test]
fn a_backfill_leaves_a_result_whose_rows_are_not_all_retained() {
    let mut site = Site::new(&METERS.replace(" WITH (retain = '90 days')", ""));
    site.insert(at(HOUR), "s", &[1.into(), 7.into()]);
    site.edit(2 * HOUR, METERS);
    site.wait_until(3 * DAY);
    site.load(1, -24..0);
    site.backfill("daily");
    assert_eq!(site.shown("daily"), ["1 24", "1 7"]);
}

#[test]
fn a_new_query_that_runs_behind_gets_the_latest_retained_rows_once_and_fires_nothing() {
    let stream = "CREATE STREAM s (ts TIMESTAMP, v INTEGER) TIME BY ts LATENESS 1 HOUR
                    WITH (retain = '9 days');";
    let rules = format!(
        "{stream} CREATE QUERY total AS SELECT sum(v) FROM s [RANGE 1 DAY];
         CREATE QUERY entered WITH (retain = '1 day') AS SELECT ISTREAM v FROM s [RANGE 1 DAY];
         CREATE QUERY each WITH (retain = '1 day') AS SELECT v FROM s"
    );
    let (mut site, row) = (Site::new(stream), |time, v: i64| vec![at(time).into(), v.into()]);
    site.write(HOUR, [row(HOUR, 1)]);
    site.write(3 * HOUR, [row(3 * HOUR - 5, 2)]);
    site.add("s", vec![(at(3 * HOUR - 9), row(3 * HOUR - 9, 4))], None);
    site.edit(3 * HOUR, &rules);
    site.write(3 * HOUR + 1, [row(3 * HOUR - 5, 8)]);
    let rules = rules.replace("sum(v) FROM s [RANGE 1 DAY]", "sum(v) FROM s [RANGE 2 DAYS]");
    site.edit(3 * HOUR + 2, &rules);
    let mut site = site.after_a_crash(&rules);
    site.wait_until(5 * HOUR);
    assert_eq!(["total", "entered", "each"].map(|it| site.shown(it)), [["15"], ["8"], ["8"]]);
    site.backfill("each");
    assert_eq!(site.select("SELECT v FROM each ORDER BY v").unwrap(), ["1", "2", "4", "8"]);
}
