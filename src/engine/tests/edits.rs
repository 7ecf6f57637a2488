//! Random edits during random histories, against the same history with no edit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use expect_test::expect;
use fastrand::Rng;
use transom_sdk::{Text, Value, Zone};

use super::rig::{Rig, millis};
use crate::ddl::Rules;
use crate::engine::{AttemptId, Input, Output};
use crate::sql;

/// Each is a name, what it shows, and the rest of it. `#` stands for a threshold and `~` for a number
/// of seconds. `^` is where a `HELD FOR` may come, and `@` is `s` with a condition that may move
/// into a query of its own.
const QUERIES: [(&str, &str, &str); 20] = [
    ("plain", "id", "FROM s WHERE n > #"),
    ("recent", "id, k", "FROM s [RANGE ~ SECONDS] WHERE n > #"),
    ("sums", "k, sum(n) AS total", "FROM s [RANGE ~ SECONDS] GROUP BY k"),
    ("totals", "k, count(*) AS total", "FROM s [UNBOUNDED] GROUP BY k"),
    ("batches", "k, max(n) AS top", "FROM s [RANGE ~ SECONDS SLIDE 2 SECONDS] GROUP BY k"),
    ("latest", "k, id", "FROM s [PARTITION BY k ROWS 1] WHERE n > # ^"),
    ("entered", "ISTREAM k, id", "FROM latest"),
    ("held", "k", "FROM s [PARTITION BY k ROWS 1] WHERE n > # HELD FOR ~ SECONDS BY k"),
    ("alarmed", "ISTREAM k", "FROM held"),
    ("calm", "id", "FROM @ THROTTLE ~ SECONDS BY k"),
    ("steps", "id, lag(n) OVER (PARTITION BY k) AS before", "FROM s"),
    ("joined", "s.id, t.level", "FROM s JOIN t USING (k) WHERE s.n > t.level - #"),
    ("rung", "s.id, b.ok", "FROM s, bell b WHERE s.n > # AND b.what = 'event ' || s.id"),
    ("paged", "l.id, b.ok", "FROM latest l, bell b WHERE b.what = 'alarm ' || l.id"),
    ("levels", "k, id", "FROM t WHERE level > # ^"),
    ("raised", "l.k, b.ok", "FROM levels l, bell b WHERE b.what = 'level ' || l.id"),
    ("hot", "ISTREAM id", "FROM s [PARTITION BY k ROWS 1] WHERE n > # HELD FOR ~ SECONDS"),
    ("gone", "DSTREAM id", "FROM s [RANGE ~ SECONDS]"),
    ("means", "k, avg(n) AS mean", "FROM s [UNBOUNDED] GROUP BY k"),
    (
        "lasting",
        "s.id, b.ok",
        "FROM s [RANGE ~ SECONDS], bell b WHERE s.n > # AND b.what = 'window ' || s.id",
    ),
];

const DEVICES: &str = "
    CREATE SERVICE INTERFACE ringer { ACTION ring(what TEXT) : (ok BOOLEAN) TIMEOUT 1 HOUR EXPIRE 1 HOUR };
    CREATE VIRTUAL TABLE bell (what TEXT VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bell USING ringer { ACTION ring(what) : (ok) };
    CREATE SERVICE hall IMPLEMENTS ringer USING http WITH (concurrency = 1000);";

#[derive(Clone, Copy, Default)]
struct Wording {
    threshold: u8,
    seconds: u8,
    is_wider: bool,
    is_held: bool,
    is_split: bool,
    is_removed: bool,
}

/// Each query that reads another, after that one.
const READERS: [(&str, &str); 4] =
    [("latest", "entered"), ("latest", "paged"), ("held", "alarmed"), ("levels", "raised")];

/// One version of the rules.
#[derive(Clone)]
struct Version {
    /// Whether `s` and `t` have a column that nothing reads.
    is_wider: [bool; 2],
    is_retained: bool,
    queries: [Wording; QUERIES.len()],
}

impl Version {
    fn first(is_retained: bool) -> Self {
        let wording = Wording { threshold: 3, seconds: 4, ..Wording::default() };
        Self { is_wider: [false; 2], is_retained, queries: [wording; QUERIES.len()] }
    }

    fn text(&self) -> String {
        let [s, t] = self.is_wider.map(|is_wider| if is_wider { ", unused TEXT" } else { "" });
        let retain = if self.is_retained { "WITH (retain = '1 hour')" } else { "" };
        let query = |((name, shown, rest), wording): (&(&str, &str, &str), &Wording)| {
            let (source, rows) = match wording.is_split && rest.contains('@') {
                true => ("CREATE QUERY high AS SELECT id, k FROM s WHERE n > #;", "high"),
                false => ("", "s WHERE n > #"),
            };
            let rest = rest.replace('^', if wording.is_held { "HELD FOR ~ SECONDS" } else { "" });
            let more = if wording.is_wider { ", 'more' AS more" } else { "" };
            let text = format!("{source} CREATE QUERY {name} AS SELECT {shown}{more} {rest};");
            let text = text.replace('@', rows).replace('#', &wording.threshold.to_string());
            if self.has(name) {
                text.replace('~', &wording.seconds.to_string())
            } else {
                String::new()
            }
        };
        let queries: String = QUERIES.iter().zip(&self.queries).map(query).collect();
        format!(
            "CREATE STREAM s (id INTEGER, k TEXT, n INTEGER{s}) {retain};
             CREATE TABLE t (k TEXT PRIMARY KEY, level INTEGER, id INTEGER{t}); {DEVICES} {queries}"
        )
    }

    /// A query goes with the one that it reads.
    fn has(&self, name: &str) -> bool {
        let is_needed = |other: &str| other == name || READERS.contains(&(other, name));
        QUERIES.iter().zip(&self.queries).all(|(query, it)| !(it.is_removed && is_needed(query.0)))
    }

    /// Makes one edit of the query `index`. If that changes what it gives, says so.
    fn edit(&mut self, index: usize, rng: &mut Rng) -> bool {
        let (wording, kind) = (&mut self.queries[index], rng.u8(..8));
        match kind {
            _ if wording.is_removed => wording.is_removed = false,
            0 => self.is_wider[rng.usize(..2)] ^= true,
            1 => wording.is_wider ^= true,
            2 => wording.is_split ^= true,
            3 => wording.is_held ^= true,
            4 => wording.is_removed = true,
            _ => (wording.threshold, wording.seconds) = (rng.u8(..7), 2 * rng.u8(1..5)),
        }
        kind > 2
    }
}

/// All that came of a history.
#[derive(Default)]
struct Seen {
    /// By query: each event of a stream, and a table's rows at the end of each step.
    results: BTreeMap<Text, Vec<String>>,
    actions: Vec<String>,
    /// The queries whose meaning was changed.
    touched: BTreeSet<&'static str>,
    edits: usize,
}

impl Seen {
    /// Notes results, and gives the calls that were made.
    fn note(&mut self, outputs: Vec<Output>) -> Vec<AttemptId> {
        let mut attempts = Vec::new();
        for output in outputs {
            match output {
                Output::Changes { relation, changes, .. } if relation.is_stream => {
                    let results = self.results.entry(relation.name.clone()).or_default();
                    results.extend(changes.iter().map(|(row, _)| show(row)));
                }
                Output::Call { attempt, call, .. } => {
                    self.actions.push(show(&call.inputs));
                    attempts.push(attempt);
                }
                _ => {}
            }
        }
        attempts
    }
}

/// Without the column that an edit may add.
fn show(row: &[Value]) -> String {
    let shown = row.iter().take(2).map(ToString::to_string).filter(|value| value != "more");
    shown.collect::<Vec<_>>().join(" ")
}

fn play(seed: u64, has_edits: bool) -> Seen {
    let (mut history, mut editor) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let (mut rig, mut seen) = (Rig::new(), Seen::default());
    let (mut version, mut now) = (Version::first(seed.is_multiple_of(2)), 0);
    let (names, mut unanswered) = (QUERIES.map(|(name, ..)| name), Vec::new());
    assert!(rig.reload(&version.text()).starts_with("created"));
    // Most edits go to a few queries, so that they build on each other and are undone.
    let favourites = [(); 3].map(|()| editor.usize(..QUERIES.len()));
    for id in 0..60_i64 {
        let k = ["a", "b", "c"][history.usize(..3)];
        match history.u8(..6) {
            0 => rig.insert(
                "t",
                &[k.into(), history.i64(3..9).into(), id.into(), Value::Null]
                    [..3 + usize::from(version.is_wider[1])],
            ),
            _ => rig.insert(
                "s",
                &[id.into(), k.into(), history.i64(0..9).into(), Value::Null]
                    [..3 + usize::from(version.is_wider[0])],
            ),
        }
        unanswered.extend(seen.note(rig.move_to(millis(now + 1))));
        if has_edits && editor.u8(..3) == 0 {
            let index = favourites.get(editor.usize(..4)).copied();
            let index = index.unwrap_or_else(|| editor.usize(..QUERIES.len()));
            seen.touched.extend(version.edit(index, &mut editor).then_some(names[index]));
            let outcome = rig.reload(&version.text());
            assert!(!outcome.starts_with("refused"), "{outcome}");
            seen.edits += 1;
        }
        unanswered.extend(seen.note(rig.move_to(millis(now + 2))));
        if has_edits && editor.u8(..4) == 0 {
            rig.instance.engine.commit();
            unanswered
                .extend(seen.note(std::iter::from_fn(|| rig.instance.engine.poll()).collect()));
            rig.save_and_restore(&Vec::from_iter(names.into_iter().filter(|it| version.has(it))));
        }
        while !unanswered.is_empty() {
            for attempt in std::mem::take(&mut unanswered) {
                let result = Ok(vec![vec![true.into()]]);
                rig.instance.engine.handle(Input::Answer { attempt, result }).unwrap();
            }
            unanswered.extend(seen.note(rig.move_to(millis(now + 3))));
        }
        now += history.i64(1..8) * 250;
        unanswered.extend(seen.note(rig.move_to(millis(now))));
        for name in names.into_iter().filter(|name| version.has(name)) {
            if !rig.instance.catalog().relation(name).unwrap().schema.is_stream {
                let rows: Vec<_> = rig.rows(name).iter().map(|row| show(row)).collect();
                seen.results.entry(name.into()).or_default().push(format!("{id}: {rows:?}"));
            }
        }
    }
    seen
}

#[test]
fn what_an_edit_leaves_alone_goes_on_as_if_there_had_been_none_and_no_action_is_repeated() {
    let (mut compared, mut edits, mut faults) = (0, 0, Vec::new());
    let seeds = std::env::var("TRANSOM_HISTORIES").map_or(12, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let (mut edited, plain) = (play(seed, true), play(seed, false));
        for (source, reader) in READERS {
            edited.touched.extend(edited.touched.contains(source).then_some(reader));
        }
        for (name, ..) in QUERIES.iter().filter(|(name, ..)| !edited.touched.contains(name)) {
            let [found, expected] =
                [&edited, &plain].map(|it| it.results.get(*name).cloned().unwrap_or_default());
            let mut places = 0..found.len().max(expected.len());
            let difference = places.find(|it| found.get(*it) != expected.get(*it));
            faults.extend(difference.map(|it| {
                format!("seed {seed}, {name}: {:?} for {:?}", found.get(it), expected.get(it))
            }));
            compared += expected.len();
        }
        // Each id comes once, so whatever names one may happen only once.
        let events = ["entered", "hot", "gone"].into_iter().flat_map(|name| {
            edited.results.get(name).into_iter().flatten().map(move |row| format!("{name} {row}"))
        });
        let mut taken = BTreeSet::new();
        let repeated =
            edited.actions.iter().cloned().chain(events).filter(|it| !taken.insert(it.clone()));
        faults.extend(repeated.map(|action| format!("seed {seed}: `{action}` was repeated")));
        edits += edited.edits;
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(compared > 2000 && edits > 100, "{compared} results, {edits} edits");
}

#[test]
fn a_window_that_is_narrowed_and_restored_is_as_if_it_had_been_left_alone() {
    let windows = [
        ["[RANGE 20 SECONDS]", "[RANGE # SECONDS]"],
        ["[RANGE 20 SECONDS SLIDE 2 SECONDS]", "[RANGE # SECONDS SLIDE 2 SECONDS]"],
        ["[PARTITION BY k ROWS 9]", "[PARTITION BY k ROWS #]"],
        ["[ROWS 9]", "[RANGE # SECONDS]"],
    ];
    for (seed, [wide, narrow]) in (0..40).zip(windows.iter().cycle()) {
        let rules = |window: &str| {
            format!(
                "CREATE STREAM s (k INTEGER, n INTEGER) {};
                 CREATE QUERY edited AS SELECT k, n FROM s {window};
                 CREATE QUERY untouched AS SELECT k, n FROM s {wide}",
                ["", "WITH (retain = '5 seconds')", "WITH (retain = '1 hour')"][seed as usize % 3]
            )
        };
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.reload(&rules(wide));
        for second in 1..60 {
            match second {
                30 | 35 | 40 => {
                    _ = rig.reload(&rules(&narrow.replace('#', &(2 * rng.u8(1..4)).to_string())))
                }
                45 => _ = rig.reload(&rules(wide)),
                _ => rig.insert("s", &[rng.i64(0..3).into(), second.into()]),
            }
            if !(30..45).contains(&second) {
                assert_eq!(rig.shown("edited"), rig.shown("untouched"), "seed {seed} at {second}");
            }
            rig.move_to(millis(second * 1000 - 1));
            rig.save_and_restore(&[]);
            rig.move_to(millis(second * 1000));
        }
    }
}

#[test]
fn a_plan_counts_the_rows_that_would_fire() {
    let rules = |limit: u8| {
        let text = format!(
            "{DEVICES} CREATE TABLE t (k TEXT, n INTEGER);
             CREATE QUERY high AS SELECT k FROM t WHERE n > {limit};
             CREATE QUERY entered AS SELECT ISTREAM k FROM high;
             CREATE QUERY rung AS SELECT b.ok FROM high, bell b WHERE b.what = high.k"
        );
        (Rules::new(sql::parse(&text).unwrap(), &Zone::UTC).unwrap(), text)
    };
    let mut rig = Rig::new();
    rig.reload(&rules(5).1);
    rig.run("INSERT INTO t VALUES ('a', 2), ('b', 4), ('c', 4), ('d', 6)");
    for attempt in Seen::default().note(rig.move_to(millis(1))) {
        rig.instance.engine.handle(Input::Answer { attempt, result: Ok(vec![]) }).unwrap();
    }
    rig.move_to(millis(2));
    let (rules, _) = rules(3);
    let plan = rig.instance.preview_reload(&rules, &rig.instance.plan_reload(&rules).unwrap());
    expect![[r#"
        replaced the query `high`, keeping 1 row
        replaced the query `entered`, firing for 2 rows
        replaced the query `rung`, firing for 2 rows
    "#]]
    .assert_eq(&plan.unwrap().iter().map(|it| it.to_string() + "\n").collect::<String>());
    assert!(rig.move_to(millis(3)).is_empty());
}

/// A definition of `t` that may have lost or gained columns, changed their types or its key, or gone.
fn misfit(rng: &mut Rng, is_stream: bool) -> String {
    let mut columns = vec!["added TEXT DEFAULT 'x'".to_owned()];
    for name in ["k", "n", "x", "note"] {
        let ty = ["TEXT", "INTEGER", "FLOAT", "BOOLEAN", "TEXT NOT NULL"][rng.usize(..5)];
        columns.extend((rng.u8(..4) > 0).then(|| format!("{name} {ty}")));
    }
    rng.shuffle(&mut columns);
    if !is_stream && rng.bool() {
        columns[0].push_str(" PRIMARY KEY");
    }
    let columns = columns.join(", ");
    match rng.u8(..8) {
        0 => "CREATE TABLE other (n INTEGER)".to_owned(),
        1 if is_stream => format!("CREATE STREAM t ({columns})"),
        _ if is_stream => format!("CREATE STREAM t ({columns}) WITH (retain = '1 day')"),
        _ => format!("CREATE TABLE t ({columns})"),
    }
}

#[test]
fn edits_that_are_undone_lose_no_row() {
    const COLUMNS: &str = "n INTEGER, x FLOAT, note TEXT";
    let definitions = [
        format!("CREATE TABLE t (k TEXT PRIMARY KEY, {COLUMNS})"),
        format!("CREATE TABLE t (k TEXT, {COLUMNS})"),
        format!("CREATE STREAM t (k TEXT, {COLUMNS}) WITH (retain = '1 day')"),
    ];
    let mut faults = Vec::new();
    for (seed, first) in (0..150).zip(definitions.iter().cycle()) {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.reload(first);
        for _ in 0..12 {
            let note = [Value::Null, "7".into(), "true".into(), "a note".into()];
            let (k, x) = (rng.u8(..9).to_string(), f64::from(rng.u8(..6)) / 2.0);
            rig.insert("t", &[k.into(), rng.i64(0..3).into(), x.into(), rng.choice(note).unwrap()]);
        }
        let (before, mut edits) = (rig.shown("t"), Vec::new());
        for step in 1..=rng.i64(1..4) {
            rig.move_to(millis(step * 10));
            edits.push(misfit(&mut rng, first.contains("STREAM")));
            rig.reload(&edits[edits.len() - 1]);
            rig.move_to(millis(step * 10 + 1));
            rig.save_and_restore(&[]);
            rig.instance.restart(millis(step * 10 + 2), Duration::ZERO, Zone::UTC);
        }
        rig.move_to(millis(99));
        rig.reload(first);
        let after = rig.shown("t");
        faults.extend((after != before).then(|| format!("{first} {edits:?}: {before} / {after}")));
    }
    assert!(faults.is_empty(), "{} faults: {:#?}", faults.len(), &faults[..faults.len().min(6)]);
}

#[test]
fn alter_changes_a_table_under_its_readers() {
    let mut rig = Rig::new();
    rig.run(
        "CREATE TABLE doors (name TEXT PRIMARY KEY, floor TEXT, note TEXT);
         INSERT INTO doors VALUES ('east', '1', 'sticks');
         CREATE QUERY entered AS SELECT ISTREAM name FROM doors",
    );
    rig.move_to(millis(1));
    rig.run(
        "ALTER TABLE doors ADD COLUMN open BOOLEAN DEFAULT false, DROP COLUMN note,
           RENAME COLUMN floor TO level;
         ALTER TABLE doors ALTER COLUMN level TYPE INTEGER",
    );
    let outputs = rig.move_to(millis(2));
    assert!(!outputs.iter().any(|output| matches!(output, Output::Changes { .. })), "{outputs:?}");
    assert_eq!(rig.rows("doors"), [["east".into(), 1.into(), false.into()].into()]);
    rig.move_to(millis(3));
    let refusal = rig.try_run("ALTER TABLE doors RENAME COLUMN name TO door").unwrap_err();
    assert!(refusal.message.contains("the query `entered`, which cannot follow"), "{refusal}");
}

#[test]
fn what_is_renamed_in_the_rules_keeps_its_rows_and_its_readers_state() {
    let rules = |table: &str, said: &str, column: &str, column_said: &str| {
        format!(
            "CREATE TABLE {table} {said} ({column} TEXT {column_said});
             CREATE QUERY entered AS SELECT ISTREAM {column} AS door FROM {table}"
        )
    };
    let first = rules("doors", "", "name", "");
    let renamed = rules("gates", "RENAMED FROM doors", "label", "RENAMED FROM name");
    let mut rig = Rig::new();
    rig.reload(&first);
    rig.insert("doors", &["east".into()]);
    rig.move_to(millis(1));
    for (now, rules, table) in
        [(2, &renamed, "gates"), (3, &renamed, "gates"), (4, &first, "doors")]
    {
        rig.reload(rules);
        let outputs = rig.move_to(millis(now));
        assert!(!outputs.iter().any(|it| matches!(it, Output::Changes { .. })), "{outputs:?}");
        assert_eq!(rig.shown(table), "east");
    }
}

#[test]
fn an_edit_leaves_the_repeats_of_a_kept_action_on_time() {
    let rules = |more: &str| {
        format!(
            "{DEVICES} CREATE TABLE wanted (what TEXT); INSERT INTO wanted VALUES ('on');
             CREATE QUERY kept KEEP EVERY 10 SECONDS AS
             SELECT b.ok{more} FROM wanted w, bell b WHERE b.what = w.what"
        )
    };
    let (mut rig, mut seen, mut times) = (Rig::new(), Seen::default(), Vec::new());
    for second in 0..25 {
        rig.reload(&rules(if second % 2 == 0 { "" } else { ", 1 AS more" }));
        for attempt in seen.note(rig.move_to(millis(second * 1000))) {
            let result = Ok(vec![vec![true.into()]]);
            rig.instance.engine.handle(Input::Answer { attempt, result }).unwrap();
            times.push(second);
        }
        rig.instance.engine.commit();
        rig.instance.engine.begin(millis((second + 1) * 1000));
    }
    assert_eq!(times, [0, 10, 20]);
}

#[test]
fn totals_outlast_a_change_of_their_column_s_type() {
    let rules = |ty: &str| {
        format!(
            "CREATE STREAM s (v {ty}); CREATE QUERY total AS SELECT sum(v), max(v) FROM s [UNBOUNDED];
             CREATE QUERY used WITH (retain = '1 day') AS SELECT increase(v) OVER () AS step FROM s"
        )
    };
    let mut rig = Rig::new();
    for (now, ty) in (1..).zip(["INTEGER", "INTEGER", "FLOAT", "FLOAT", "INTEGER"]) {
        rig.reload(&rules(ty));
        rig.insert("s", &[(now * 10).into()]);
        rig.move_to(millis(now));
    }
    assert_eq!(rig.rows("total"), [[150.into(), 50.into()].into()]);
    assert!(rig.shown("used").starts_with("NULL, 10, 10, 10"), "{}", rig.shown("used"));
}
