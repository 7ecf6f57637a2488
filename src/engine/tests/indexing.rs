//! The index of a relation's readers changes nothing that can be seen.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use transom_sdk::{Text, Value, Zone};

use super::rig::{Rig, millis};
use crate::engine::Output;

const RELATIONS: &str = "
    CREATE STREAM s (k TEXT, n INTEGER, x FLOAT, sent TIMESTAMP);
    CREATE STREAM late (k TEXT, n INTEGER, x FLOAT, sent TIMESTAMP) TIME BY sent LATENESS 2 SECONDS;
    CREATE TABLE t (k TEXT PRIMARY KEY, n INTEGER, x FLOAT, sent TIMESTAMP);
    CREATE QUERY echo AS SELECT * FROM s";

/// Each `?` stands for a condition of its own.
const FORMS: [&str; 12] = [
    "SELECT k, n FROM s WHERE ?",
    "SELECT k, 6 / n FROM echo WHERE ?",
    "SELECT k, n FROM t WHERE ?",
    "SELECT k, n FROM late WHERE ?",
    "SELECT count(*), sum(n) FROM s [RANGE 3 SECONDS] WHERE ?",
    "SELECT count(*) FROM s [NOW] WHERE ?",
    "SELECT RSTREAM count(*) FROM s [RANGE 2 SECONDS SLIDE 2 SECONDS] WHERE ?",
    "SELECT k, n FROM s [PARTITION BY k ROWS 1] WHERE ? HELD FOR 1 SECOND BY k",
    "SELECT k FROM s WHERE ? THROTTLE 2 SECONDS BY k",
    "SELECT n FROM s WHERE ? UNION ALL SELECT n FROM s WHERE ?",
    "SELECT n FROM s WHERE ? UNION ALL SELECT n FROM s",
    "SELECT a.n, b.x FROM (SELECT * FROM s WHERE ?) a JOIN (SELECT * FROM t WHERE ?) b USING (k)",
];

fn condition(rng: &mut Rng, depth: u32) -> String {
    let (number, how) = (rng.i64(0..4), ["=", "=", "<", "<=", ">", ">=", "<>"][rng.usize(..7)]);
    let subject = ["n", "n", "x", "6 / n", "k::INTEGER", "coalesce(n, 1)"][rng.usize(..6)];
    let mut inner = || condition(&mut rng.fork(), depth.saturating_sub(1));
    let (a, b) = if depth > 0 { (inner(), inner()) } else { Default::default() };
    match rng.u32(..if depth > 0 { 13 } else { 7 }) {
        0 | 1 => format!("{subject} {how} {number}"),
        2 => format!("{number}.5 {how} {subject}"),
        3 => format!("{number} {how} {subject}"),
        4 => format!("k {how} '{number}'"),
        5 => format!("k IN ('{number}', 'a', {})", ["'1'", "NULL"][rng.usize(..2)]),
        6 => format!("{subject} BETWEEN {number} AND 3"),
        7..=9 => format!("({a} AND {b})"),
        10 | 11 => format!("({a} OR {b})"),
        _ => format!("NOT {a}"),
    }
}

fn rule(rng: &mut Rng) -> String {
    let mut rule = FORMS[rng.usize(..FORMS.len())].to_owned();
    while rule.contains('?') {
        rule = rule.replacen('?', &condition(rng, 2), 1);
    }
    rule
}

fn row(rng: &mut Rng, now: i64) -> [Value; 4] {
    let k = ["0", "1", "2", "a"][rng.usize(..4)];
    let values = [k.into(), rng.i64(0..4).into(), (f64::from(rng.u8(..8)) / 2.0).into()];
    let [k, n, x] = values.map(|value| if rng.u8(..5) == 0 { Value::Null } else { value });
    [k, n, x, millis(now - rng.i64(0..1500)).into()]
}

/// All that a user could have seen, under the name of what showed it.
#[derive(Default)]
struct Seen {
    lines: BTreeMap<Text, Vec<String>>,
    withheld: u64,
}

impl Seen {
    fn note(&mut self, name: &str, line: impl std::fmt::Debug) {
        self.lines.entry(name.into()).or_default().push(format!("{line:?}"));
    }

    fn note_outputs(&mut self, outputs: Vec<Output>) {
        for output in outputs {
            if let Output::Changes { relation, at, changes } = output {
                changes.iter().for_each(|change| self.note(&relation.name, (at, change)));
            }
        }
    }

    fn note_figures(&mut self, rig: &mut Rig, rules: &BTreeMap<String, String>) {
        for row in rig.rows("sys.queries") {
            let (name, mut row) = (row[0].as_text().unwrap().as_str(), row.to_vec());
            // Rows that wait are state, and a throttle holds the serial numbers of instants.
            if rules.get(name).is_some_and(|it| it.contains("FROM late") || it.contains("THROTTLE"))
            {
                row.remove(3);
            } else {
                let steps = rig.instance.plan_of(name).unwrap().into_iter().map(|(_, step)| step);
                self.note(name, steps.collect::<Vec<_>>());
            }
            self.note("sys.queries", row);
        }
        for name in ["s", "late", "t", "echo"] {
            let readers = &rig.instance.engine.tables.get(name).unwrap().readers;
            self.withheld += readers.iter().map(|id| readers.withheld_from(id)).sum::<u64>();
        }
    }
}

fn play(seed: u64, skips_index: bool) -> Seen {
    let (mut rng, mut rig, mut seen) = (Rng::with_seed(seed), Rig::new(), Seen::default());
    let (mut rules, mut now) = (BTreeMap::new(), 0);
    if skips_index {
        rig.instance.engine.queries.drop_index(&mut rig.instance.engine.tables);
    }
    rig.run(RELATIONS);
    rig.instance.engine.watch("sys.errors");
    for step in 0..80 {
        match if step < 12 { 0 } else { rng.u8(..20) } {
            0 | 1 => {
                let (name, rule) = (format!("q{}", rng.u8(..12)), rule(&mut rng));
                rig.run(&format!("DROP QUERY IF EXISTS {name}; CREATE QUERY {name} AS {rule}"));
                rules.insert(name, rule);
            }
            2 => {
                seen.note_figures(&mut rig, &rules);
                seen.note_outputs(rig.move_to(millis(now)));
                let watched = rules.keys().map(String::as_str).chain(["sys.errors"]);
                rig.save_and_restore(&watched.collect::<Vec<_>>());
                if skips_index {
                    rig.instance.engine.queries.drop_index(&mut rig.instance.engine.tables);
                }
                now += 700;
                rig.instance.restart(millis(now), Duration::ZERO, Zone::UTC);
            }
            _ => {}
        }
        for _ in 0..rng.u8(..5) {
            let (relation, row) = (["s", "s", "late", "t"][rng.usize(..4)], row(&mut rng, now));
            if relation != "t" || !row[0].is_null() {
                rig.insert(relation, &row);
            }
        }
        now += rng.i64(0..4) * 250;
        seen.note_outputs(rig.move_to(millis(now)));
    }
    seen.note_figures(&mut rig, &rules);
    seen
}

#[test]
fn results_faults_and_figures_are_those_of_giving_every_row_to_every_query() {
    let (mut withheld, mut faults) = (0, 0);
    for seed in 0..60 {
        let (indexed, plain) = (play(seed, false), play(seed, true));
        assert!(indexed.lines.keys().eq(plain.lines.keys()), "seed {seed}");
        for (name, expected) in &plain.lines {
            let found = &indexed.lines[name];
            let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
            assert_eq!((difference, found.len()), (None, expected.len()), "seed {seed}, {name}");
        }
        assert_eq!(plain.withheld, 0);
        withheld += indexed.withheld;
        faults += plain.lines.get("sys.errors").map_or(0, Vec::len);
    }
    assert!(withheld > 1000 && faults > 1000, "{withheld} rows withheld, {faults} faults");
}

#[test]
fn an_event_wakes_only_the_rule_that_it_concerns() {
    for (form, [k, n]) in [
        ("s WHERE k = '#'", ["7".into(), 0.into()]),
        ("s WHERE n >= 0 AND x = 1 AND k = '#' AND 1 / n < 1", ["7".into(), 2.into()]),
        ("s WHERE k IN ('#', '-#')", ["-7".into(), 0.into()]),
        ("s [RANGE 1 HOUR] WHERE n / 2 = #", [Value::Null, 14.into()]),
        ("s [PARTITION BY k ROWS 1] WHERE k = '#' AND n > 0", ["7".into(), 1.into()]),
        ("s WHERE n > # OR n < -#", [Value::Null, 2.into()]),
        ("s WHERE k = '#' OR # >= n", [Value::Null, 50.into()]),
    ] {
        let mut rig = Rig::new();
        rig.run("CREATE STREAM s (k TEXT, n INTEGER, x FLOAT)");
        for number in 1..=50 {
            let from = form.replace('#', &number.to_string());
            rig.run(&format!("CREATE QUERY q{number} AS SELECT k FROM {from}"));
        }
        rig.move_to(millis(1));
        rig.insert("s", &[k, n, 2.0.into()]);
        rig.instance.engine.commit();
        let readers = &rig.instance.engine.tables.get("s").unwrap().readers;
        let woken = readers.iter().filter(|id| readers.withheld_from(*id) == 0);
        assert_eq!(woken.count(), 1, "{form}");
    }
}

#[test]
fn a_dropped_query_leaves_nothing_in_the_index() {
    let (mut rng, mut rig) = (Rng::with_seed(1), Rig::new());
    rig.run(RELATIONS);
    let size =
        |rig: &Rig| format!("{:?}", rig.instance.engine.tables.get("s").unwrap().readers).len();
    let before = size(&rig);
    for number in (0..40).chain(0..40) {
        let condition = condition(&mut rng, 2);
        rig.run(&format!("CREATE OR REPLACE QUERY q{number} AS SELECT k FROM s WHERE {condition}"));
    }
    assert!(size(&rig) > before);
    (0..40).for_each(|number| drop(rig.run(&format!("DROP QUERY q{number}"))));
    assert_eq!(size(&rig), before);
}
