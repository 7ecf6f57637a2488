mod outages;

use std::time::Duration;

use fastrand::Rng;
use transom_sdk::{Blob, Column, Interval, Reading, Schema, Text, Timestamp, Value};

use super::bridge::{Endpoint, Message, wire};
use super::reconcile::{Action, reconcile};
use super::simulation::Campus;
use crate::catalog::MANAGER;
use crate::ddl::{CampusInput, DeploymentStatus};
use crate::engine::{Input, Output, RemoteBatch, RemoteRow, Route, Row};

const GATEWAYS: [&str; 2] = ["north", "south"];
const AIR: &str = "CREATE STREAM air (building TEXT, room TEXT, co2 INTEGER, heat FLOAT)";

/// Both gateways have these relations, and the manager knows them to be there.
fn campus(relations: &[&str]) -> Campus {
    let mut campus = Campus::new(GATEWAYS.map(Text::from), Timestamp::default(), true);
    campus
        .run(MANAGER, "CREATE NODE north USING transom; CREATE NODE south USING transom")
        .unwrap();
    for relation in relations {
        GATEWAYS.iter().for_each(|node| _ = campus.run(node, relation).unwrap());
        let home = if relation.contains("INTERFACE") { "" } else { "AT north, south BY building" };
        let rate = if relation.contains("STREAM") { "WITH (rate = 1000)" } else { "" };
        campus.run(MANAGER, &format!("{relation} {home} {rate}")).unwrap();
    }
    campus
}

fn write(campus: &mut Campus, node: &str, table: &str, row: &[Value]) {
    let readings = vec![Reading::Row(row.iter().cloned().map(Some).collect())];
    campus
        .instance(node)
        .unwrap()
        .engine
        .handle(Input::Write { table: table.into(), readings })
        .unwrap();
}

fn breathe(campus: &mut Campus, node: &str, co2: i64) {
    write(campus, node, "air", &[node.into(), "lab".into(), co2.into(), Value::Null]);
}

fn beats(campus: &mut Campus, count: usize) {
    (0..count).for_each(|_| campus.tick(&mut |_| vec![Duration::ZERO]));
}

/// The changes of the manager's query `q`, and its problems.
fn results(campus: &mut Campus) -> (Vec<(Timestamp, Row, i64)>, Vec<String>) {
    campus.instance(MANAGER).unwrap();
    beats(campus, 1);
    let (mut rows, mut problems) = (Vec::new(), Vec::new());
    for output in campus.outputs(MANAGER) {
        match output {
            Output::Changes { relation, at, changes } if *relation.name == *"q" => {
                rows.extend(changes.into_iter().map(|(row, weight)| (at, row, weight)));
            }
            Output::Problem { message, .. } => problems.push(message.to_string()),
            _ => {}
        }
    }
    (rows, problems)
}

fn parts(campus: &Campus, node: &str) -> Vec<String> {
    campus.observe()[node].clone().unwrap().into_keys().map(|name| name.to_string()).collect()
}

#[test]
fn subtotals_give_the_very_floats_that_one_engine_gives() {
    let window = "FROM air [RANGE 3 SECONDS SLIDE 1 SECOND]";
    for query in [
        format!(
            "SELECT RSTREAM room, window_start(), avg(heat), sum(heat), avg(co2), sum(co2) {window} GROUP BY room"
        ),
        format!(
            "SELECT RSTREAM count(*), count(heat), min(heat), sum(heat) FILTER (WHERE co2 > 0) {window}"
        ),
        format!(
            "SELECT air.co2 % 3 AS rest, max(room), bool_or(heat > 0) {window} GROUP BY rest HAVING count(*) > 2"
        ),
        format!(
            "SELECT ISTREAM room, avg(heat) AS mean {window} WHERE co2 <> 0 GROUP BY 1 ORDER BY mean LIMIT 2"
        ),
        format!("SELECT count(*), window_end() {window}"),
    ] {
        let (mut split, mut alone) = (campus(&[AIR]), Campus::new([], Timestamp::default(), false));
        alone.run(MANAGER, AIR).unwrap();
        for campus in [&mut split, &mut alone] {
            campus.run(MANAGER, &format!("CREATE QUERY q AS {query}")).unwrap();
            campus.reconcile().unwrap();
        }
        assert!(
            split.deployments()[0].parts[0].text.contains("\"#1\""),
            "{query} has no subtotals"
        );
        let mut rng = Rng::with_seed(1);
        for tick in 0..80 {
            for node in GATEWAYS.into_iter().cycle().take(if tick < 40 { 6 } else { 0 }) {
                let heat =
                    (rng.u8(..5) > 0).then(|| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-8..18)));
                let room = ["lab", "hall", "loft"][rng.usize(..3)];
                let row = [node.into(), room.into(), (rng.i64(..) >> 6).into(), heat.into()];
                write(&mut split, node, "air", &row);
                write(&mut alone, MANAGER, "air", &row);
            }
            [&mut split, &mut alone].into_iter().for_each(|campus| beats(campus, 1));
        }
        let [split, alone] = [split, alone].map(|mut campus| {
            let (mut rows, _) = results(&mut campus);
            rows.retain(|(at, ..)| at.nanos() < 15_000_000_000);
            rows
        });
        assert!(alone.len() > 10);
        assert_eq!(split, alone, "{query}");
    }
}

/// Runs an example whose streams live at `homes` on a campus and on one engine, and compares `sink`.
/// Every `pause` beats, the next stream gets the row that `row` makes for its number and the turn's.
fn compare_example(
    (rules, sink): (&str, &str),
    homes: &[&[&str]],
    pause: usize,
    row: fn(usize, usize, &mut Rng) -> Vec<Value>,
) {
    let (mut split, mut alone) = (campus(&[]), Campus::new([], Timestamp::default(), false));
    let streams: Vec<_> = rules.lines().filter(|it| it.starts_with("CREATE STREAM")).collect();
    for (stream, home) in streams.iter().zip(homes) {
        home.iter().for_each(|node| _ = split.run(node, stream).unwrap());
        let columns = &stream[..stream.find(" USING").unwrap()];
        split.run(MANAGER, &format!("{columns} AT {}", home.join(", "))).unwrap();
    }
    split.run(MANAGER, &rules[rules.find("CREATE QUERY").unwrap()..]).unwrap();
    alone.run(MANAGER, rules).unwrap();
    for campus in [&mut split, &mut alone] {
        campus.run(MANAGER, &format!("CREATE QUERY q AS SELECT * FROM {sink}")).unwrap();
        campus.reconcile().unwrap();
    }
    let mut rng = Rng::with_seed(1);
    for turn in 0..150 {
        let stream = turn % homes.len();
        let node = rng.usize(..homes[stream].len());
        let name = streams[stream].split(' ').nth(2).unwrap();
        let row = row(stream, turn, &mut rng);
        write(&mut split, homes[stream][node], name, &row);
        write(&mut alone, MANAGER, name, &row);
        for _ in 0..pause {
            split.tick(&mut |_| {
                (0..rng.u8(..3)).map(|_| Duration::from_millis(rng.u64(..2000))).collect()
            });
        }
        beats(&mut alone, pause);
    }
    beats(&mut split, 40);
    let expected = results(&mut alone);
    assert!(expected.0.len() >= 3, "{expected:?}");
    assert_eq!(results(&mut split), expected);
}

#[test]
fn patients_are_found_across_two_wards() {
    let example = (include_str!("../../../examples/patient-monitoring/rules.sql"), "at_risk");
    compare_example(example, &[&GATEWAYS, &GATEWAYS], 2, |stream, turn, rng| {
        let reading = [rng.i64(40..180).into(), format!("door {turn}").into()];
        vec![rng.i64(0..3).into(), Value::clone(&reading[stream])]
    });
}

#[test]
fn an_animal_is_followed_by_sensors_on_two_gateways() {
    let example = (include_str!("../../../examples/habitat-monitoring/rules.sql"), "recovery");
    compare_example(example, &[&["north"], &["south"], &GATEWAYS], 100, |stream, turn, _| {
        let rise = if turn % 45 < 12 { 2.0 } else { 0.0 };
        let readings = [(7.0 + rise).into(), (37.0 + rise).into(), turn.to_string().into()];
        vec![Value::clone(&readings[stream])]
    });
}

#[test]
fn each_gateway_calls_its_own_devices_while_the_manager_is_down() {
    let mut campus = campus(&[
        AIR,
        "CREATE SERVICE INTERFACE fan { FUNCTION noise() : (level INTEGER) ACTION spin() : (ok BOOLEAN) }",
        "CREATE VIRTUAL TABLE fans (building TEXT, level INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
         BINDING PATTERNS USING fan { FUNCTION noise() : (level) ACTION spin() : (ok) }",
    ]);
    for (node, fan) in [("north", "n1"), ("north", "n2"), ("south", "s1")] {
        let service = format!(
            "CREATE SERVICE {fan} IMPLEMENTS fan USING any ATTRIBUTES (building = '{node}')"
        );
        campus.run(node, &service).unwrap();
    }
    let query = "CREATE QUERY q START atTime(0, 0) STOP atTime(6, 0) AS
        SELECT a.building, best.service, best.ok FROM air a LEFT JOIN fans f ON f.building = a.building
        WHERE a.co2 > 1000 GROUP BY a.building COLLAPSE (f.service, f.ok) INTO best USING f.level";
    campus.run(MANAGER, query).unwrap();
    campus.reconcile().unwrap();
    beats(&mut campus, 1);
    campus.crash(MANAGER);

    let (at, mut calls) = (campus.now, Vec::new());
    GATEWAYS.iter().for_each(|node| breathe(&mut campus, node, 2000));
    for node in GATEWAYS.into_iter().cycle().take(12) {
        beats(&mut campus, 1);
        for output in campus.outputs(node) {
            let Output::Call { attempt, service, call } = output else { continue };
            let answer = if call.function.is_action {
                true.into()
            } else {
                i64::from(*service == *"n1").into()
            };
            calls.push(format!("{node}: {service}.{}", call.function.name));
            campus
                .instance(node)
                .unwrap()
                .engine
                .handle(Input::Answer { attempt, result: Ok(vec![vec![answer]]) })
                .unwrap();
        }
    }
    calls.sort();
    assert_eq!(
        calls,
        [
            "north: n1.noise",
            "north: n2.noise",
            "north: n2.spin",
            "south: s1.noise",
            "south: s1.spin"
        ]
    );

    campus.instance(MANAGER).unwrap();
    beats(&mut campus, 16);
    let row =
        |building: &str, fan: &str| (at, Row::from([building.into(), fan.into(), true.into()]), 1);
    let mut rows = results(&mut campus).0;
    rows.sort();
    assert_eq!(rows, [row("north", "n2"), row("south", "s1")]);
}

#[test]
fn no_part_starts_while_a_node_is_away_and_none_outlives_its_query() {
    let mut campus = campus(&[AIR]);
    beats(&mut campus, 1);
    campus.crash("south");
    campus.run(MANAGER, "CREATE QUERY q AS SELECT co2 FROM air").unwrap();
    campus.reconcile().unwrap();
    assert!(parts(&campus, "north").is_empty());
    assert_eq!(results(&mut campus).1, ["it is not deployed yet: `south`: it is down"]);

    campus.instance("south").unwrap();
    campus.reconcile().unwrap();
    assert_eq!(GATEWAYS.map(|node| parts(&campus, node)), [["part:q:1:manager-1"]; 2]);

    beats(&mut campus, 1);
    campus.crash("south");
    campus.run(MANAGER, "DROP QUERY q").unwrap();
    campus.reconcile().unwrap();
    campus.instance("south").unwrap();
    assert_eq!(GATEWAYS.map(|node| parts(&campus, node).len()), [0, 1]);
    campus.reconcile().unwrap();
    assert!(parts(&campus, "south").is_empty());
}

#[test]
fn a_node_refuses_a_part_whose_rows_are_on_nodes_of_its_own() {
    let mut campus = campus(&[AIR]);
    let own = format!("DROP STREAM air; CREATE NODE attic USING transom; {AIR} AT attic");
    campus.run("north", &own).unwrap();
    campus.run(MANAGER, "CREATE QUERY q AS SELECT co2 FROM air").unwrap();
    assert!(campus.reconcile().unwrap_err().message.starts_with("`air` lives on attic"));
}

#[test]
fn a_query_is_deployed_anew_when_a_node_has_lost_its_part() {
    let mut campus = campus(&[AIR]);
    campus.run(MANAGER, "CREATE QUERY q AS SELECT co2 FROM air").unwrap();
    campus.reconcile().unwrap();
    campus.run("north", r#"DROP QUERY "part:q:1:manager-1""#).unwrap();
    (0..2).for_each(|_| campus.reconcile().unwrap());
    assert_eq!(GATEWAYS.map(|node| parts(&campus, node)), [["part:q:1:manager-1_2"]; 2]);
    breathe(&mut campus, "north", 7);
    beats(&mut campus, 8);
    let (rows, problems) = results(&mut campus);
    assert_eq!(rows, [(Timestamp::default(), Row::from([7.into()]), 1)]);
    assert_eq!(problems, ["it is deployed anew: part 1 is gone from `north`"]);
}

#[test]
fn a_query_whose_parts_change_fires_nothing_twice() {
    const ROOMS: &str = "CREATE TABLE rooms (building TEXT, room TEXT, co2 INTEGER)";
    for place in ["", "WITH (pin = 'manager')"] {
        let mut campus = campus(&[ROOMS]);
        for (node, co2) in [("north", 9), ("north", 5), ("south", 7), ("south", 3)] {
            write(&mut campus, node, "rooms", &[node.into(), "lab".into(), co2.into()]);
        }
        let mut fired = |limit: i64, first: &str| {
            let query = format!("SELECT ISTREAM co2 FROM rooms WHERE co2 > {limit}");
            campus
                .run(MANAGER, &format!("{first} CREATE OR REPLACE QUERY q {place} AS {query}"))
                .unwrap();
            beats(&mut campus, 3);
            campus.reconcile().unwrap();
            beats(&mut campus, 16);
            let (rows, _) = results(&mut campus);
            campus.crash(MANAGER);
            rows.iter().map(|(_, row, _)| row[0].to_string()).collect::<String>()
        };
        let edits = [(6, ""), (4, ""), (8, ""), (2, ""), (8, "DROP QUERY q;")];
        assert_eq!(
            edits.map(|(limit, first)| fired(limit, first)),
            ["79", "5", "", "3", "9"],
            "{place}"
        );
    }
}

#[test]
fn a_part_that_outgrows_its_bounds_stops_its_query() {
    let mut campus = campus(&[AIR]);
    let query = "SELECT building, count(DISTINCT co2) FROM air [UNBOUNDED] GROUP BY building HAVING count(*) < 0";
    campus.run(MANAGER, &format!("CREATE QUERY q WITH (max_state = 2000) AS {query}")).unwrap();
    campus.reconcile().unwrap();
    (0..1000).for_each(|co2| breathe(&mut campus, "north", co2));
    beats(&mut campus, 1);
    (0..2).for_each(|_| campus.reconcile().unwrap());
    assert!(results(&mut campus).1[0].contains("passed its max_state of 2000"));
    assert_eq!(GATEWAYS.map(|node| parts(&campus, node).len()), [0, 0]);
}

#[test]
fn a_full_bridge_hands_over_what_it_has_and_then_gives_way() {
    let mut campus = Campus::new(["north".into()], Timestamp::default(), false);
    let stream = "CREATE STREAM notes (note TEXT)";
    campus.run("north", stream).unwrap();
    let query = "CREATE QUERY q AS SELECT note FROM notes";
    campus
        .run(MANAGER, &format!("CREATE NODE north USING transom; {stream} AT north; {query}"))
        .unwrap();
    campus.reconcile().unwrap();
    let note = Value::from("n".repeat(crate::engine::MAX_WAITING / 16));
    for _ in 0..20 {
        write(&mut campus, "north", "notes", std::slice::from_ref(&note));
        campus.tick(&mut |_| Vec::new());
    }
    beats(&mut campus, 250);
    assert_eq!(results(&mut campus).0.len(), 16);
    assert!(parts(&campus, "north").is_empty());
}

fn batch_of_every_type() -> (Schema, Message) {
    let values: [Value; 9] = [
        true.into(),
        i64::MIN.into(),
        (0.1 + 0.2).into(),
        "\"é\"\n".into(),
        Timestamp::from_nanos(1_800_000_000_000_000_001).into(),
        Interval { months: 1, days: -2, nanos: 3 }.into(),
        Blob::new(vec![0, 255]).into(),
        Value::Json(serde_json::Value::Null.into()),
        3.0.into(),
    ];
    let columns = values.iter().map(|value| Column::new("c", value.type_of().unwrap())).collect();
    let carried = |row: Row| RemoteRow { stamp: Timestamp::from_nanos(5).into(), row, weight: -2 };
    let rows = vec![carried(values.into()), carried(vec![Value::Null; 9].into())];
    let route =
        Route { deployment: "d".into(), bridge: 1, sender: "a".into(), receiver: "b".into() };
    let batch = RemoteBatch { oldest: 1, first: 2, until: Timestamp::from_nanos(i64::MIN), rows };
    (Schema::new("t", columns, false), Message::Batch(route, batch))
}

#[test]
fn a_message_reads_back_whole() {
    let (schema, message) = batch_of_every_type();
    let (topic, payload) = wire::encode(message.clone());
    assert_eq!(topic.levels(), ["d", "b", "1", "a", "rows"].map(Text::from));
    assert_eq!(wire::decode(&topic, &payload, &schema), Ok((message, None)));
}

#[test]
fn damaged_messages_are_refused_or_taken_without_a_panic() {
    let mut campus = campus(&[AIR]);
    let query = "SELECT room, median(heat), sum(co2) FROM air [RANGE 1 SECOND] GROUP BY room";
    campus.run(MANAGER, &format!("CREATE QUERY q AS {query}")).unwrap();
    campus.reconcile().unwrap();
    let (mut rng, mut taken) = (Rng::with_seed(1), 0);
    let numbers = [
        "0",
        "1",
        "1",
        "2",
        "-1",
        "18446744073709551615",
        "9223372036854775807",
        "-9223372036854775808",
        "null",
        "1.5",
    ];
    for _ in 0..3000 {
        beats(&mut campus, 1);
        let mut number = || numbers[rng.usize(..numbers.len())];
        let rows = format!(r#"[[{},1,{},"lab",{},{}]]"#, number(), number(), number(), number());
        let payload =
            format!(r#"{{"oldest":0,"first":{},"until":{},"rows":{rows}}}"#, number(), number());
        let instance = campus.instance(MANAGER).unwrap();
        let end = instance.engine.bridge_ends().next().unwrap();
        let topic = wire::Topic {
            deployment: end.deployment.clone(),
            to: MANAGER.into(),
            bridge: 1,
            from: "north".into(),
            has_rows: true,
        };
        if let Ok((message, _)) = wire::decode(&topic, payload.as_bytes(), &end.bridge.schema) {
            let input = Endpoint::default().receive(message, &instance.engine);
            instance.handle_campus(input);
            taken += 1;
        }
    }
    assert!((100..2900).contains(&taken), "{taken}");
}

#[test]
fn a_part_that_restarts_holds_its_query_up_and_loses_nothing() {
    let mut campus = campus(&[AIR]);
    campus.run(MANAGER, "CREATE QUERY q AS SELECT room FROM air").unwrap();
    campus.reconcile().unwrap();
    let (held, mut restarting) = (DeploymentStatus::Held("it restarts".into()), campus.observe());
    let parts = restarting.get_mut("north").unwrap().as_mut().unwrap();
    parts.values_mut().for_each(|status| *status = Some(held.clone()));

    let deployments = campus.deployments();
    assert_eq!(
        reconcile(&deployments, &restarting),
        [Action::SetStatus(&deployments[0], held.clone())]
    );
    let news = CampusInput::Deployment { id: deployments[0].id.clone(), status: held };
    campus.instance(MANAGER).unwrap().handle_campus(news);
    assert!(campus.deployments()[0].obstacle.is_some());
    assert_eq!(results(&mut campus).1, ["it is held up: it restarts"]);

    campus.reconcile().unwrap();
    let [after] = &campus.deployments()[..] else { unreachable!() };
    assert_eq!((&after.id, &after.obstacle), (&deployments[0].id, &None));
}
