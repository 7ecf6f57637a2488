//! The interop suite checks such scripts against a real cluster.

use expect_test::{expect, expect_file};
use transom_sdk::{Column, Schema, Type, Zone};

use super::translate;
use crate::catalog::{Bridge, Catalog, Relation};
use crate::plan::{Mode, Planner};
use crate::sql::{self, ast};

fn bridge(number: usize, name: &str, columns: &[(&str, Type)], peers: &[&str]) -> Bridge {
    let columns = columns.iter().map(|(name, ty)| Column::new(*name, *ty)).collect();
    let peers = peers.iter().map(|peer| (*peer).into()).collect();
    Bridge { number, schema: Schema::new(name, columns, true).into(), peers, is_sorted: false }
}

fn script_in(zone: &str, query: &str) -> Result<String, String> {
    use Type::*;
    let air = [("room", Text), ("co2", Integer), ("temp", Float)];
    let doors = [("room", Text), ("open", Boolean), ("more", Json)];
    let mut inputs =
        vec![bridge(1, "air", &air, &["east", "west"]), bridge(2, "doors", &doors, &["east"])];
    inputs.retain(|input| query.contains(input.schema.name.as_str()));
    let mut catalog = Catalog::default();
    inputs
        .iter()
        .for_each(|it| catalog.add_placeholder(Relation::placeholder((*it.schema).clone())));

    let statements = sql::parse(query).unwrap();
    let ast::StatementKind::Select(query) = &statements[0].kind else { panic!("not a query") };
    let (zone, mode) =
        (Zone::get(zone).unwrap(), Mode::Continuous { schedule: None, is_kept: false });
    let mut plan = Planner::new(&catalog, &zone, mode).plan(query).unwrap();
    plan.optimise(&zone);
    let columns = plan.outputs.iter().map(|it| (it.name.as_str(), it.ty.unwrap_or(Text)));
    translate(&plan, &inputs, &bridge(3, "out", &Vec::from_iter(columns), &["manager"]), &zone)
}

#[test]
fn scripts() {
    let queries = [
        "SELECT room, -co2 / 2 AS half, NULL AS nothing FROM air WHERE temp * 2 > 1.5 OR room < 'm'",
        "SELECT room, at FROM air UNION ALL SELECT NULL, at + 1 SECOND FROM doors WHERE open",
        "SELECT RSTREAM room, window_start(), avg(temp), count(*) FILTER (WHERE co2 > 900) \
         FROM air [RANGE 1 HOUR SLIDE 15 MINUTES] GROUP BY room HAVING max(co2) > 1000",
        "SELECT air.room, open FROM air JOIN doors [RANGE 150 SECONDS] USING (room)",
        "SELECT ISTREAM co2 FROM air [RANGE 1 MINUTE] JOIN doors [RANGE 5 SECONDS] USING (room)",
    ];
    let scripts =
        queries.map(|query| format!("-- {query}\n\n{}", script_in("UTC", query).unwrap()));
    expect_file!["scripts.sql"].assert_eq(&scripts.join("\n"));
}

#[test]
fn names_and_text_cannot_become_syntax() {
    let script = script_in("UTC", "SELECT 'é'');\n--\\%+' AS \"`;\nDROP x\" FROM air").unwrap();
    assert!(script.contains("  drop_x_0 STRING\n"), "{script}");
    assert!(script.contains("text('%C3%A9%27%29%3B%0A--%5C%25%2B')"), "{script}");
}

#[test]
fn boundaries_are_those_of_the_zone() {
    let lengths = |zone: &str, slide: &str| {
        let query = format!("SELECT RSTREAM room FROM air [RANGE {slide} SLIDE {slide}]");
        let script = script_in(zone, &query)?;
        let (_, rest) = script.split_once("DESCRIPTOR(event_time), ").unwrap();
        Ok::<_, String>(rest.split_once("))").unwrap().0.to_owned())
    };
    let cases = [
        ("Europe/Paris", "1 HOUR"),
        ("Europe/Paris", "2 HOURS"),
        ("Europe/Paris", "1 DAY"),
        ("Europe/Paris", "45 MINUTES"),
        ("Australia/Lord_Howe", "1 HOUR"),
        ("Asia/Kolkata", "1 HOUR"),
        ("Asia/Tokyo", "1 DAY"),
        ("UTC", "7 DAYS"),
        ("UTC", "7 MINUTES"),
        ("UTC", "1 MONTH"),
    ];
    let lines = cases.map(|(zone, slide)| format!("{zone}, {slide}: {:?}\n", lengths(zone, slide)));
    expect![[r#"
        Europe/Paris, 1 HOUR: Ok("INTERVAL '1' HOUR")
        Europe/Paris, 2 HOURS: Err("its slides do not follow daylight saving")
        Europe/Paris, 1 DAY: Err("its days do not follow daylight saving")
        Europe/Paris, 45 MINUTES: Err("its slides do not follow daylight saving")
        Australia/Lord_Howe, 1 HOUR: Err("its slides do not follow daylight saving")
        Asia/Kolkata, 1 HOUR: Ok("INTERVAL '1' HOUR, INTERVAL '30' MINUTE")
        Asia/Tokyo, 1 DAY: Ok("INTERVAL '1' DAY, INTERVAL '15' HOUR")
        UTC, 7 DAYS: Ok("INTERVAL '7' DAY, INTERVAL '4' DAY")
        UTC, 7 MINUTES: Err("its slides do not start afresh at midnight")
        UTC, 1 MONTH: Err("it has no windows of months")
    "#]]
    .assert_eq(&lines.concat());
}

#[test]
fn refusals() {
    let hourly = "FROM air [RANGE 1 HOUR SLIDE 1 HOUR]";
    let queries = [
        "SELECT upper(room) FROM air",
        "SELECT CAST(temp AS TEXT) FROM air",
        "SELECT at + 1 DAY FROM air",
        "SELECT room FROM doors WHERE more = more",
        "SELECT room FROM air [RANGE 1 HOUR]",
        "SELECT lag(co2) OVER () FROM air",
        "SELECT room FROM air THROTTLE 1 HOUR",
        "SELECT room FROM air WHERE during('22:00', '06:00')",
        "SELECT ISTREAM room FROM air [ROWS 1]",
        "SELECT ISTREAM room, count(*) FROM air [RANGE 1 HOUR] GROUP BY room",
        "SELECT RSTREAM room FROM air [RANGE 90 MINUTES SLIDE 1 HOUR]",
        &format!("SELECT ISTREAM room {hourly}"),
        &format!("SELECT RSTREAM count(*) {hourly}"),
        &format!("SELECT RSTREAM count(*) {hourly} HAVING count(*) < 5"),
        &format!("SELECT RSTREAM median(temp) {hourly} GROUP BY room"),
        &format!("SELECT RSTREAM min(room) {hourly} GROUP BY co2"),
        &format!("SELECT RSTREAM sum(DISTINCT co2) {hourly} GROUP BY room"),
        &format!("SELECT RSTREAM * FROM (SELECT RSTREAM room {hourly}) [RANGE 1 DAY SLIDE 1 DAY]"),
        "SELECT co2 FROM air LEFT JOIN doors [RANGE 1 HOUR] USING (room)",
        "SELECT co2 FROM air, doors [RANGE 1 HOUR]",
        "SELECT co2 FROM air JOIN doors [RANGE 1 HOUR] USING (room) UNION ALL SELECT co2 FROM air",
    ];
    let lines = queries.map(|query| format!("{}\n", script_in("UTC", query).unwrap_err()));
    expect![[r#"
        it has no `upper`
        it has no cast of FLOAT to TEXT
        it has `+` only for numbers
        it cannot compare or sort JSON
        it takes and gives only streams
        it has no OVER
        it has no THROTTLE
        it has no clock
        it has only windows of time: [RANGE …] and [NOW]
        it groups only the rows of a window with a SLIDE
        its range must be a whole number of slides, 1440 at most
        it gives a window with a SLIDE only by RSTREAM of that alone
        it gives no row for an empty window: add HAVING count(*) > 0
        it gives no row for an empty window: add HAVING count(*) > 0
        it has no `median`
        it has no `min` of TEXT
        it has no `sum` of DISTINCT values
        it cannot window or join the results of a window or a join
        it has only inner joins
        its joins need an equality between the two sides
        it would hold a union's results back by the range of its join
    "#]]
    .assert_eq(&lines.concat());
    script_in("UTC", &format!("SELECT RSTREAM count(*) {hourly} HAVING count(*) > 0")).unwrap();
}
