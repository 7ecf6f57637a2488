use expect_test::{Expect, expect};
use fastrand::Rng;
use transom_sdk::{Timestamp, Zone};

use super::cost::Costs;
use super::search::{Choice, cheapest};
use super::sites::Sites;
use super::steps::ALL_DAY;
use super::*;
use crate::ddl::{Instance, Origin, Reply};
use crate::plan::Planner;
use crate::sql::ast::{Definition, StatementKind};
use crate::sql::parse;

const CAMPUS: &str = "
    CREATE NODE north USING transom;
    CREATE NODE south USING transom;
    CREATE NODE big USING flink;
    CREATE STREAM air (building TEXT, room TEXT, co2 INTEGER, heat FLOAT, note TEXT)
      AT north, south BY building WITH (rate = 1000);
    CREATE STREAM badge (card INTEGER, door TEXT) AT north WITH (rate = 5000);
    CREATE STREAM turnstile (card INTEGER, gate TEXT) AT south WITH (rate = 5000);
    CREATE TABLE limits (room TEXT PRIMARY KEY, co2 INTEGER);
    CREATE SERVICE INTERFACE fan { ACTION spin(speed INTEGER) : (ok BOOLEAN) };
    CREATE VIRTUAL TABLE fans (building TEXT, speed INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
      BINDING PATTERNS USING fan { ACTION spin(speed) : (ok) } AT north, south BY building;
    CREATE FUNCTION stuffy(co2 FLOAT) AS co2 > 1000";

fn run(instance: &mut Instance, statements: &str) -> Result<Reply, Diagnostic> {
    let mut run = |statement| instance.execute(instance.prepare(&statement, Origin::Request)?);
    parse(statements)?.into_iter().try_fold(Reply::Done, |_, statement| run(statement))
}

fn instance(definitions: &str) -> Instance {
    let mut instance = Instance::new(Zone::UTC, Timestamp::default(), "test");
    run(&mut instance, definitions).unwrap();
    instance
}

/// What `EXPLAIN` says of each query's layout, or why it is refused.
fn check(queries: &[&str], expected: Expect) {
    let mut instance = instance(CAMPUS);
    let explain =
        |query: &&str| match run(&mut instance, &format!("EXPLAIN CREATE QUERY q {query}")) {
            Ok(Reply::Rows(answer)) => {
                let lines = answer.rows.iter().map(|row| format!("{}\n", row[0]));
                lines.take_while(|line| !line.starts_with("Its plan")).collect()
            }
            Ok(other) => panic!("{other:?}"),
            Err(error) => format!("{error}\n"),
        };
    expected.assert_eq(&queries.iter().map(explain).collect::<Vec<String>>().join("\n"));
}

#[test]
fn filters_and_subtotals_stay_at_the_source() {
    check(
        &[
            "AS SELECT room FROM air WHERE stuffy(co2)",
            "AS SELECT RSTREAM building, max(co2) FROM air [RANGE 1 MINUTE SLIDE 1 MINUTE] GROUP BY 1",
            "AS SELECT RSTREAM room, window_end(), avg(heat), count(*) AS n
             FROM air [RANGE 1 MINUTE SLIDE 1 MINUTE] WHERE co2 > 400 GROUP BY room HAVING sum(co2) > 5",
            "AS SELECT room, median(heat) FROM air [ROWS 100] WHERE co2 > 400 GROUP BY room",
            "AS SELECT room, median(heat) FROM air [RANGE 1 HOUR] WHERE co2 > 400 GROUP BY room",
            "AS SELECT a.room FROM air a JOIN limits l ON l.room = a.room WHERE a.co2 > l.co2",
        ],
        expect![[r##"
            Part 1, on north, south
              ZONE 'UTC' SEND STREAM 1 (room TEXT) TO manager AS SELECT room FROM air AS air WHERE CAST(CAST(co2 AS FLOAT) > 1000 AS BOOLEAN)
            Bridge 1, to manager: about 28.9 kB/s
            Traffic: about 28.9 kB/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT * FROM sys.bridge1

            Part 1, on north, south
              ZONE 'UTC' SEND SORTED STREAM 1 (building TEXT, max INTEGER) TO manager AS SELECT RSTREAM building, max(co2) FROM air [RANGE 1 MINUTE SLIDE 1 MINUTE] AS air GROUP BY 1
            Bridge 1, to manager: about 340 B/s
            Traffic: about 340 B/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT * FROM sys.bridge1

            Part 1, on north, south
              ZONE 'UTC' SEND STREAM 1 ("#1" TEXT, "#2" TIMESTAMP, "#3" JSON, "#4" INTEGER, "#5" JSON) TO manager AS WITH "sys.step2" ("#1", "#2", "#3", "#4", "#5") AS (SELECT RSTREAM room AS "#1", window_end() AS "#2", subtotal(heat) AS "#3", count(*) AS "#4", subtotal(co2) AS "#5" FROM air [RANGE 1 MINUTE SLIDE 1 MINUTE] AS air WHERE co2 > 400 GROUP BY room) SELECT "#1", "#2", "#3", "#4", "#5" FROM sys.step2
            Bridge 1, to manager: about 887 B/s
            Traffic: about 887 B/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT RSTREAM "#1" AS room, max("#2") AS window_end, merged_avg("#3") AS avg, coalesce(sum("#4"), 0) AS n FROM sys.bridge1 [NOW] GROUP BY "#1" HAVING CAST(merged_sum("#5") AS INTEGER) > 5

            Part 1, on north, south
              ZONE 'UTC' SEND STREAM 1 (room TEXT, co2 INTEGER, heat FLOAT) TO manager AS SELECT room, co2, heat FROM air
            Bridge 1, to manager: about 112.3 kB/s
            Traffic: about 112.3 kB/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT room, median(heat) FROM sys.bridge1 [ROWS 100] AS air WHERE co2 > 400 GROUP BY room

            Part 1, on north, south
              ZONE 'UTC' SEND STREAM 1 (room TEXT, co2 INTEGER, heat FLOAT) TO manager AS SELECT room, co2, heat FROM air WHERE co2 > 400
            Bridge 1, to manager: about 37.6 kB/s
            Traffic: about 37.6 kB/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT room, median(heat) FROM sys.bridge1 [RANGE 1 HOUR] AS air WHERE co2 > 400 GROUP BY room

            Part 1, on manager
              ZONE 'UTC' SEND TABLE 1 (room TEXT, co2 INTEGER) KEY (room) TO north, south AS SELECT room, co2 FROM limits
            Bridge 1, to north, south: about 270 B/s
            Part 2, on north, south
              ZONE 'UTC' RECEIVE TABLE 1 (room TEXT, co2 INTEGER) KEY (room) FROM manager SEND STREAM 2 (room TEXT) TO manager AS SELECT a.room FROM air AS a JOIN sys.bridge1 AS l ON l.room = a.room WHERE a.co2 > l.co2
            Bridge 2, to manager: about 86.3 kB/s
            Traffic: about 86.5 kB/s, against 176.3 kB/s if every row went to the manager
            Result, on manager
              SELECT * FROM sys.bridge2
        "##]],
    );
}

#[test]
fn calls_are_made_where_the_devices_are() {
    check(
        &[
            "AS SELECT a.room, f.ok FROM air a JOIN fans f ON f.building = a.building AND f.speed = 3",
            "AS SELECT count(*) FROM fans",
            "AS SELECT a.room, f.ok FROM air a, fans f WHERE f.speed = 3 LIMIT 1",
        ],
        expect![[r#"
            Part 1, on north, south
              ZONE 'UTC' SEND SORTED STREAM 1 (room TEXT, ok BOOLEAN) TO manager AS SELECT a.room, f.ok FROM air AS a JOIN fans AS f ON f.building = a.building AND f.speed = 3
            Bridge 1, to manager: about 96.3 kB/s
            Traffic: about 96.3 kB/s, against 176.5 kB/s if every row went to the manager
            Result, on manager
              SELECT * FROM sys.bridge1

            Part 1, on north, south
              ZONE 'UTC' SEND TABLE 1 (service TEXT) KEY (service) TO manager AS SELECT service FROM fans
            Bridge 1, to manager: about 269 B/s
            Traffic: about 269 B/s, against 272 B/s if every row went to the manager
            Result, on manager
              SELECT count(*) FROM sys.bridge1 AS fans

            calls are made where the devices are, and no node can run this with `fans` on north, south; call each node's devices in a subquery of its own, and pin it nowhere else; for devices on several nodes, declare `AT … BY column`, and join and group by that column
        "#]],
    );
}

#[test]
fn heavy_joins_go_to_the_cluster_unless_they_are_pinned() {
    let join =
        "AS SELECT door, gate FROM badge b JOIN turnstile [RANGE 5 SECONDS] t ON b.card = t.card";
    let where_it_runs = |options: &str| {
        let mut instance = instance(CAMPUS);
        run(&mut instance, &format!("CREATE QUERY q {options} {join}")).unwrap();
        let parts = instance.deployments().next().unwrap().parts;
        parts.iter().map(|part| part.nodes[0].to_string()).collect::<Vec<_>>()
    };
    assert_eq!(where_it_runs(""), ["north", "south", "big"]);
    assert_eq!(where_it_runs("WITH (pin = 'south')"), ["north", "south"]);
    assert_eq!(
        where_it_runs("START atTime(1, 0) STOP atTime(2, 0) WITH (pin = 'manager')"),
        ["north", "south"]
    );
}

#[test]
fn a_pin_that_cannot_hold_is_refused() {
    check(
        &[
            "WITH (pin = 'nroth') AS SELECT * FROM air",
            "WITH (pin = 'inner AT north') AS WITH hot AS (SELECT * FROM air) SELECT * FROM hot",
            "WITH (pin = 'north, q AT south') AS SELECT * FROM air",
            "WITH (pin = 'big') AS SELECT * FROM air [ROWS 3]",
            "WITH (pin = 'big') START atTime(1, 0) STOP atTime(2, 0) AS SELECT * FROM air",
            "WITH (pin = 'manager') AS SELECT ok FROM badge, fans WHERE speed = card",
        ],
        expect![[r#"
            there is no node called `nroth`; did you mean `north`?

            `inner` is not a step that can be placed by itself; those that can are `hot`, `q`

            a step is pinned twice

            this cannot run on `big`: it takes and gives only streams

            this cannot run on `big`: only a gateway keeps hours and holds devices in a state

            calls are made where the devices are, and no node can run this with `fans` on north, south; call each node's devices in a subquery of its own, and pin it nowhere else; for devices on several nodes, declare `AT … BY column`, and join and group by that column
        "#]],
    );
}

/// Each part of each sink of `aql`, as its nodes and the telling words of its text.
fn outline(options: &str, aql: &str) -> String {
    let mut instance = instance(CAMPUS);
    if let Err(error) = run(&mut instance, &format!("CREATE QUERY q {options} AS AQL $$ {aql} $$"))
    {
        return error.to_string();
    }
    let mut lines = Vec::new();
    for deployment in instance.deployments() {
        for Part { nodes, text, .. } in &deployment.parts {
            let words = ["BATCH", "RANGE", "subtotal", "lag", "row_number", "all_seen", "fans"];
            let words: Vec<_> = words.into_iter().filter(|word| text.contains(word)).collect();
            lines.push(format!("{} on {}: {words:?}", deployment.query, nodes.join(", ")));
        }
    }
    lines.join("\n")
}

#[test]
fn operators_of_aql_run_on_each_node_if_they_go_by_its_column() {
    let spin = "Call(fans.spin(1), fans.building = building)";
    for (aql, words) in [
        ("air : Aggregate(max(co2), window = 'size 50 partition building')", r#"["BATCH"]"#),
        ("air : Aggregate(max(co2), window = 'size 50 partition room')", "[]"),
        ("air : Filter(co2 > previous(co2), partition = building)", r#"["lag"]"#),
        ("air : Filter(co2 > previous(co2))", "[]"),
        ("air : Map(co2, n = enumerate()), Filter(n = 1)", "[]"),
        (
            "air : Split(co2 < 1), Union(), Aggregate(avg(co2), window = 1h)",
            r#"["RANGE", "subtotal"]"#,
        ),
        (&format!("air : Split(co2 < 1), Union(), {spin}"), r#"["fans"]"#),
        (
            &format!(
                "air : Aggregate(max(co2), window = 'size 9 on co2 partition building'), {spin}"
            ),
            r#"["BATCH", "fans"]"#,
        ),
    ] {
        assert_eq!(
            outline("", &format!("{aql} : o")),
            format!("o on north, south: {words}"),
            "{aql}"
        );
    }
}

#[test]
fn what_has_lost_its_nodes_column_reaches_their_devices_through_the_manager() {
    let aql =
        "air, air : Merge(partition = building), Call(fans.spin(1), fans.building = building) : o";
    expect![[r#"
        o on north, south: []
        o on north, south: []
        o on manager: ["all_seen"]
        o on north, south: ["fans"]"#]]
    .assert_eq(&outline("", aql));
}

#[test]
fn a_pin_in_aql_holds_the_operator_s_work_for_the_sinks_that_it_leads_to() {
    let aql = "badge : Filter(card > previous(card)) AS rising, Map(door) : o;
               turnstile : Aggregate(count(*), window = 5) : p";
    let pinned = |pin: &str| outline(&format!("WITH (pin = '{pin}')"), aql);
    expect![[r#"
        o on north: []
        o on south: ["lag"]
        p on south: ["BATCH"]"#]]
    .assert_eq(&pinned("rising AT south"));
    expect![[r#"
        o on north: ["lag"]
        p on south: []
        p on north: ["BATCH"]"#]]
    .assert_eq(&pinned("north"));
    expect!["this query has no operator or sink called `risng`; did you mean `rising`?"]
        .assert_eq(&pinned("p AT manager, risng AT south"));
    expect!["option `pin`: expected 'node', or 'step AT node' with commas between"]
        .assert_eq(&pinned("rising south"));
}

fn random_stream(rng: &mut Rng, depth: u8) -> String {
    let inner = |rng: &mut Rng| random_stream(rng, depth - 1);
    match rng.u8(..if depth == 0 { 1 } else { 5 }) {
        0 => format!("SELECT k, v FROM s{} WHERE v > 1", rng.u8(..3)),
        1 => format!("SELECT k, v FROM ({}) AS x WHERE v = 2", inner(rng)),
        2 => format!(
            "SELECT RSTREAM k, sum(v) AS v FROM ({}) [RANGE 1 MINUTE SLIDE 1 MINUTE] GROUP BY k",
            inner(rng)
        ),
        3 => format!(
            "SELECT x.k, y.v FROM ({}) AS x JOIN ({}) [RANGE 1 SECOND] AS y ON x.k = y.k",
            inner(rng),
            inner(rng)
        ),
        _ => format!("({}) UNION ALL ({})", inner(rng), inner(rng)),
    }
}

fn random_campus(rng: &mut Rng) -> String {
    let mut text = String::new();
    for (node, kind) in [("a", "transom"), ("b", "transom"), ("c", "transom"), ("f", "flink")] {
        let (cost, capacity) = (rng.u8(1..10), 10_u64.pow(rng.u32(3..7)));
        text += &format!(
            "CREATE NODE {node} USING {kind} WITH (link_cost = {cost}, capacity = {capacity});"
        );
    }
    for stream in 0..3 {
        let home = ["a", "b", "manager", "a, b", "a, b BY k", "a, b, c"][rng.usize(..6)];
        text += &format!(
            "CREATE STREAM s{stream} (k INTEGER, v INTEGER) AT {home} WITH (rate = {});",
            10_u64.pow(rng.u32(..5))
        );
    }
    text
}

fn total(costs: &Costs, choice: &Choice) -> f64 {
    let of_step = |(&step, &site): (&usize, &usize)| {
        let inputs = costs.steps.all[step].inputs().iter();
        costs.run_cost(step, site)
            + inputs.map(|input| costs.transfer_cost(*input, choice[input], site)).sum::<f64>()
    };
    let result = costs.transfer_cost(costs.outermost, choice[&costs.outermost], Sites::MANAGER);
    choice.iter().map(of_step).sum::<f64>() + result
}

fn every_choice(costs: &Costs) -> Vec<Choice> {
    costs.properties.iter().fold(vec![Choice::new()], |choices, (step, properties)| {
        let with = |choice: &Choice, site: &usize| {
            choice.clone().into_iter().chain([(*step, *site)]).collect()
        };
        choices
            .iter()
            .flat_map(|choice| properties.options.iter().map(move |site| with(choice, site)))
            .collect()
    })
}

#[test]
fn no_other_choice_of_sites_is_cheaper() {
    let mut sites_used = std::collections::BTreeSet::new();
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let instance = instance(&random_campus(&mut rng));
        let text = format!("CREATE QUERY q AS {}", random_stream(&mut rng, 2));
        let StatementKind::Create(create) = parse(&text).unwrap().remove(0).kind else {
            unreachable!()
        };
        let Definition::Query(written) = &create.definition else { unreachable!() };
        let (catalog, zone) = (instance.catalog(), &Zone::UTC);
        let plan = &Planner::new(catalog, zone, ALL_DAY).plan(&written.query).unwrap();
        let global = Global {
            name: &create.name,
            written,
            plan,
            mode: ALL_DAY,
            pins: Pins::default(),
            running: None,
            catalog,
            zone,
        };

        let costs = Costs::of(&global).unwrap().keeping_nodes_apart();
        let chosen = cheapest(&costs).unwrap();
        let least =
            every_choice(&costs).iter().map(|it| total(&costs, it)).fold(f64::INFINITY, f64::min);
        assert!(total(&costs, &chosen) <= least * (1.0 + 1e-9), "seed {seed}: {text}");
        sites_used.insert(costs.sites[chosen[&costs.outermost]].nodes.join(", "));
        place(&global).unwrap();
    }
    assert!(
        ["a", "a, b", "f", "manager"].iter().all(|site| sites_used.contains(*site)),
        "{sites_used:?}"
    );
}
