//! Buildings that are cut off, and rows that are hard to carry.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use transom_sdk::{Blob, Reading, Text, Timestamp, Value};

use super::{AIR, GATEWAYS, beats, breathe, campus, results, write};
use crate::campus::bridge::{Endpoint, wire};
use crate::campus::simulation::Campus;
use crate::catalog::MANAGER;
use crate::engine::{Input, Output, Row};

const DOORS: &str = "CREATE TABLE doors (building TEXT, door INTEGER PRIMARY KEY, co2 INTEGER)";
const AT_MANAGER: &str = "
    CREATE TABLE armed (room TEXT PRIMARY KEY, level INTEGER);
    CREATE SERVICE INTERFACE pager { ACTION page(co2 INTEGER) : (ok BOOLEAN) };
    CREATE VIRTUAL TABLE pagers (co2 INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS USING pager { ACTION page(co2) : (ok) };
    CREATE SERVICE guard IMPLEMENTS pager USING any WITH (concurrency = 32)";

/// None of these combines rows of different buildings. Each has the building first.
const APART: [(&str, &str); 12] = [
    ("plain", "AS SELECT building, co2, now() FROM air WHERE co2 % 4 > 0"),
    ("inserted", "AS SELECT ISTREAM building, co2 FROM air"),
    ("fleeting", "AS SELECT building, room, co2, heat FROM air [NOW]"),
    ("open", "AS SELECT building, door, co2 FROM doors WHERE co2 % 3 > 0"),
    ("guarded", "AS SELECT ISTREAM building, co2, level FROM air [NOW] JOIN armed USING (room)"),
    ("second", "AS SELECT ISTREAM building, co2, level FROM plain [NOW], armed"),
    ("paged", "AS SELECT a.building, a.co2, p.ok FROM plain a, pagers p WHERE p.co2 = a.co2"),
    ("night", "START atTime(0,0,20) STOP atTime(0,0,50) AS SELECT building, co2 FROM plain"),
    ("timed", "AS SELECT building, co2 FROM plain WHERE during('00:01', '00:02')"),
    ("changes", "AS SELECT building, lag(co2) OVER (PARTITION BY building) FROM air"),
    ("recent", "AS SELECT building, room, co2, heat FROM air [PARTITION BY building ROWS 2]"),
    ("held", "AS SELECT building, door FROM doors WHERE co2 % 3 > 0 HELD FOR 2 SECONDS"),
];
const TOGETHER: [(&str, &str); 3] = [
    ("total", "AS SELECT sum(co2) FROM air [RANGE 4 SECONDS]"),
    ("last", "AS SELECT co2 FROM plain [ROWS 3]"),
    ("doors_open", "AS SELECT count(*), max(co2) FROM open"),
];

const TICKS: usize = 360;
/// The time to notice that a node is absent, and for a heartbeat before and after.
const DELAY: Duration = Duration::from_secs(8);

/// What a manager has let out and called.
#[derive(Default)]
struct Record {
    /// By query, time and row: the weight, and when it came.
    changes: BTreeMap<(Text, Timestamp, Row), (i64, Timestamp)>,
    pages: Vec<Value>,
}

impl Record {
    fn follow(&mut self, campus: &mut Campus) {
        for output in campus.outputs(MANAGER) {
            match output {
                Output::Changes { relation, at, changes } => {
                    for (row, weight) in changes {
                        let entry = self.changes.entry((relation.name.clone(), at, row));
                        entry.or_insert((0, campus.now)).0 += weight;
                    }
                }
                Output::Call { attempt, call, .. } => {
                    self.pages.extend(call.inputs);
                    let answer = Input::Answer { attempt, result: Ok(vec![vec![true.into()]]) };
                    campus.instance(MANAGER).unwrap().engine.handle(answer).unwrap();
                }
                Output::Problem { source, message } => panic!("{source}: {message}"),
                _ => {}
            }
        }
    }

    fn of(&self, query: &str) -> Vec<(Timestamp, &Row, i64)> {
        let own = self.changes.iter().filter(|((name, ..), _)| **name == *query);
        own.map(|((_, at, row), (weight, _))| (*at, row, *weight)).collect()
    }
}

/// North is cut off twice, and each gateway is killed and restarted, as `seed` has it.
fn play(seed: u64) -> (Record, Record) {
    let (mut split, mut alone) =
        (campus(&[AIR, DOORS]), Campus::new([], Timestamp::default(), false));
    alone.run(MANAGER, &format!("{AIR}; {DOORS}")).unwrap();
    for campus in [&mut split, &mut alone] {
        campus.run(MANAGER, AT_MANAGER).unwrap();
        for (name, query) in APART.iter().chain(&TOGETHER) {
            campus.run(MANAGER, &format!("CREATE QUERY {name} {query}")).unwrap();
        }
        campus.reconcile().unwrap();
    }
    let mut rng = Rng::with_seed(seed);
    let cuts = [rng.usize(..40)..rng.usize(100..140), rng.usize(150..230)..rng.usize(270..TICKS)];
    let (mut found, mut expected) = (Record::default(), Record::default());
    for tick in 0..TICKS + 80 {
        let (number, side) = (tick as i64, rng.usize(..2));
        let node = GATEWAYS[side];
        let (node, table, row): (_, _, Vec<Value>) = match rng.u8(..8) {
            _ if tick >= TICKS => (MANAGER, "armed", vec!["hall".into(), 0.into()]),
            0 => (MANAGER, "armed", vec!["lab".into(), number.into()]),
            1 | 2 => {
                let door = rng.i64(0..3) * 2 + side as i64;
                (node, "doors", vec![node.into(), door.into(), number.into()])
            }
            _ => (node, "air", vec![node.into(), "lab".into(), number.into(), Value::Null]),
        };
        write(&mut split, node, table, &row);
        write(&mut alone, MANAGER, table, &row);

        let is_cut = cuts.iter().any(|cut| cut.contains(&tick));
        split.tick(
            &mut |topic| match [&topic.from, &topic.to].iter().any(|it| ***it == *"north") {
                true if is_cut || (tick < TICKS && rng.u8(..5) == 0) => Vec::new(),
                true => vec![Duration::ZERO, Duration::from_millis(rng.u64(..2000))],
                false => vec![Duration::ZERO],
            },
        );
        beats(&mut alone, 1);
        found.follow(&mut split);
        expected.follow(&mut alone);
        if let Some(node) = ["north", "south", MANAGER].get(rng.usize(..90)) {
            split.crash(node);
            split.instance(node).unwrap();
        }
    }
    (found, expected)
}

#[test]
fn a_building_that_is_cut_off_holds_up_only_what_combines_its_rows_with_others() {
    for seed in 0..4 {
        let (mut found, mut expected) = play(seed);
        for (name, _) in APART.iter().chain(&TOGETHER) {
            assert!(expected.of(name).len() > 10, "`{name}` gives too little to judge");
            assert_eq!(found.of(name), expected.of(name), "`{name}`, seed {seed}");
        }
        for ((query, at, row), (_, came)) in &found.changes {
            let is_held_up = row[0] == "south".into() && came.since(*at) > DELAY;
            assert!(!is_held_up, "`{query}` gave {row:?} of {at} at {came}, seed {seed}");
        }
        [&mut found, &mut expected].into_iter().for_each(|record| record.pages.sort());
        assert_eq!(found.pages, expected.pages, "seed {seed}");
    }
}

#[test]
fn a_query_says_whether_it_waits_for_an_absent_node() {
    let mut campus = campus(&[AIR]);
    let queries = "CREATE QUERY q AS SELECT co2 FROM air;
                   CREATE QUERY most AS SELECT max(co2) FROM air [RANGE 1 MINUTE]";
    campus.run(MANAGER, queries).unwrap();
    campus.reconcile().unwrap();
    beats(&mut campus, 1);
    campus.crash("north");
    beats(&mut campus, 30);
    campus.run(MANAGER, "SELECT reason FROM sys.queries ORDER BY name").unwrap();
    beats(&mut campus, 1);
    let reasons = campus.outputs(MANAGER).into_iter().find_map(|output| match output {
        Output::Answered { answer, .. } => Some(answer.unwrap().rows),
        _ => None,
    });
    let expected = ["it waits for north", "it goes on without north"];
    assert_eq!(reasons.unwrap(), expected.map(|reason| Row::from([reason.into()])));
}

#[test]
fn a_row_too_large_for_the_broker_crosses_through_losses_and_restarts() {
    for seed in 0..3 {
        let mut campus = campus(&["CREATE STREAM shots (building TEXT, photo BLOB)"]);
        campus.run(MANAGER, "CREATE QUERY q AS SELECT photo FROM shots").unwrap();
        campus.reconcile().unwrap();
        let mut rng = Rng::with_seed(seed);
        let photos = [10, 1_200_000, 300_000, 10].map(|size| {
            let mut bytes = vec![0; size];
            rng.fill(&mut bytes);
            Value::from(Blob::new(bytes))
        });
        let readings = photos.iter().map(|it| Reading::Row(vec![None, Some(it.clone())])).collect();
        let input = Input::Write { table: "shots".into(), readings };
        campus.instance("north").unwrap().engine.handle(input).unwrap();
        for tick in 0..160 {
            campus.tick(&mut |_| vec![Duration::ZERO; [0, 1, 1, 1, 1, 1, 1, 2][rng.usize(..8)]]);
            if let Some(node) = ["north", MANAGER].get(tick / 8).filter(|_| tick % 8 == 7) {
                campus.crash(node);
                campus.instance(node).unwrap();
            }
        }
        beats(&mut campus, 40);
        let rows = results(&mut campus).0;
        assert!(rows.iter().map(|(_, row, _)| &row[0]).eq(&photos), "seed {seed}");
    }
}

#[test]
fn a_row_that_cannot_be_read_is_reported_and_passed() {
    let mut campus = campus(&[AIR]);
    campus.run(MANAGER, "CREATE QUERY q AS SELECT co2 FROM air").unwrap();
    campus.reconcile().unwrap();
    (0..3).for_each(|co2| breathe(&mut campus, "north", co2));
    let instance = campus.instance(MANAGER).unwrap();
    let end = instance.engine.bridge_ends().next().unwrap();
    let (deployment, to, from) = (end.deployment.clone(), MANAGER.into(), "north".into());
    let topic = wire::Topic { deployment, to, bridge: 1, from, has_rows: true };
    let payload = br#"{"oldest": 0, "first": 0, "until": 0, "rows": [[0, 1, 1, "high"], []]}"#;
    let (message, problem) = wire::decode(&topic, payload, &end.bridge.schema).unwrap();
    assert_eq!(problem.unwrap(), "a row's `co2` is not INTEGER, and was made NULL");
    instance.handle_campus(Endpoint::default().receive(message, &instance.engine));
    beats(&mut campus, 8);
    let values: Vec<_> = results(&mut campus).0.iter().map(|(_, row, _)| row[0].clone()).collect();
    assert_eq!(values, [Value::Null, 2.into()]);
}
