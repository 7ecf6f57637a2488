//! Decision records.

use expect_test::expect;

use super::desk::{ALL, BEST, Desk};

#[test]
fn why_this_camera_and_what_followed() {
    let rules = format!(
        "CREATE QUERY q AS {}; CREATE QUERY told AS SELECT photo FROM q; REVOKE SERVICE e",
        BEST.replace("GROUP", "WHERE c.covers AND c.service <> 'd' GROUP")
    );
    let mut desk = Desk::new(&["a", "b", "c", "d", "e"], &rules);
    desk.motion(&["hall"])
        .answer("a.covers", false)
        .answer("b.covers", true)
        .answer("c.covers", true);
    desk.at(1).answer("b.cost", 1.0).answer("c.cost", 2.5).refuse("b.shoot");
    desk.at(2).answer("c.shoot", "one").check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + motion (place = "hall")
          +0.000  candidates in camera (3 of 5): a, b, c
          +0.000  rejected e: it was revoked
          +0.000  rejected d: its attributes do not meet the conditions
          +0.000  a.covers(place = "hall") after 0.000 s: ok (yes = false)
          +0.000  rejected a: `c.covers` does not hold (c.covers = false)
          +0.000  b.covers(place = "hall") after 0.000 s: ok (yes = true)
          +0.000  c.covers(place = "hall") after 0.000 s: ok (yes = true)
          +1.000  b.cost(place = "hall") after 1.000 s: ok (seconds = 1)
          +1.000  c.cost(place = "hall") after 1.000 s: ok (seconds = 2.5)
          +1.000  rejected c: another ranks before it (c.cost = 2.5)
          +1.000  chose b (c.cost = 1)
          +1.000  b.shoot(place = "hall") after 0.000 s: failed: jammed
          +1.000  chose c (c.cost = 2.5)
          +2.000  c.shoot(place = "hall") after 1.000 s: ok (photo = "one")
          +2.000  result + q (place = "hall", photo = "one")
          +2.000  then told: result + told (photo = "one")
    "#]]);
}

#[test]
fn why_no_photo() {
    let mut desk = Desk::new(&[], &format!("CREATE QUERY q AS {BEST}"));
    desk.motion(&["hall"]).arrive("a").arrive("b").at(1).motion(&["roof"]);
    desk.answer("a.cost", 1.0).answer("b.cost", 2.0).at(20).motion(&["yard"]);
    desk.check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + motion (place = "hall")
          +0.000  no candidate in camera: no service of its interface has been found
          +0.000  unserved: no service in `camera` is present and fits the event (s.place = "hall")
          +0.000  no result
        decision 2 of q at 00:00:01Z
           event  + motion (place = "roof")
          +0.000  candidates in camera: a, b
          +0.000  a.cost(place = "roof") after 0.000 s: ok (seconds = 1)
          +0.000  b.cost(place = "roof") after 0.000 s: ok (seconds = 2)
          +0.000  rejected b: another ranks before it (c.cost = 2)
          +0.000  chose a (c.cost = 1)
         +10.000  a.shoot(place = "roof") after 10.000 s: unknown: no answer in time
         +10.000  no other candidate is tried: the action may have been done, and it is AT MOST ONCE
         +10.000  no result
        decision 3 of q at 00:00:20Z
           event  + motion (place = "yard")
          +0.000  candidates in camera: a, b
               …  under way: it waits for a call, or for an earlier event's result
    "#]]);
}

#[test]
fn a_join_and_a_throttle_say_whom_they_stop() {
    let query = "CREATE QUERY q AS SELECT s.place FROM motion s, camera c, wanted w
        WHERE c.place = s.place AND w.place = c.photo THROTTLE 1 MINUTE";
    let mut desk = Desk::new(&["a"], &format!("INSERT INTO wanted VALUES ('cat'); {query}"));
    desk.motion(&["hall"]).answer("a.shoot", "dog").motion(&["roof"]).answer("a.shoot", "cat");
    desk.at(1).motion(&["yard"]).check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + motion (place = "hall")
          +0.000  candidates in camera: a
          +0.000  a.shoot(place = "hall") after 0.000 s: ok (photo = "dog")
          +0.000  dropped a row: no row that fits has `w.place = c.photo` (c.photo = "dog")
          +0.000  no result
        decision 2 of q at 00:00:00Z
           event  + motion (place = "roof")
          +0.000  candidates in camera: a
          +0.000  a.shoot(place = "roof") after 0.000 s: ok (photo = "cat")
          +0.000  result + q (place = "roof")
        decision 3 of q at 00:00:01Z
           event  + motion (place = "yard")
          +0.000  candidates in camera: a
          +0.000  rejected a: THROTTLE holds it back
          +0.000  no result
    "#]]);
}

#[test]
fn the_choice_for_a_standing_row_is_recorded() {
    let query =
        "CREATE QUERY q AS SELECT best.photo FROM wanted w, camera c WHERE c.place = w.place
        GROUP BY w.place COLLAPSE (c.photo) INTO best USING c.floor";
    let mut desk = Desk::new(&["a"], query);
    desk.announce("b", None, &[("floor", 1.into())]).sql("INSERT INTO wanted VALUES ('hall')");
    desk.answer("b.shoot", "one").check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + wanted (place = "hall")
          +0.000  rejected a: another ranks before it (c.floor = NULL)
          +0.000  chose b (c.floor = 1)
          +0.000  b.shoot(place = "hall") after 0.000 s: ok (photo = "one")
          +0.000  result + q (photo = "one")
    "#]]);
}

#[test]
fn a_busy_query_pushes_out_only_its_own_records() {
    let poll = "CREATE QUERY poll AS SELECT cost FROM every(1 SECOND), camera WHERE place = 'hall'";
    let mut desk = Desk::new(&[], &format!("CREATE QUERY q AS {ALL}; {poll}"));
    desk.motion(&["hall"]).at(1500);
    let queries: Vec<_> =
        desk.rig.instance.engine.decisions().map(|it| it.query.as_deref()).collect();
    assert_eq!((queries.len(), queries[0], queries[1]), (1000, Some("q"), Some("poll")));
}

#[test]
fn among_many_candidates_the_choice_is_still_told() {
    let names: Vec<_> = (0..300).map(|n| format!("c{n:03}")).collect();
    let query = format!("CREATE QUERY q AS {}", BEST.replace("c.cost", "c.floor"));
    let mut desk = Desk::new(&names.iter().map(String::as_str).collect::<Vec<_>>(), &query);
    desk.motion(&["hall"]).answer("c000.shoot", "one");
    let why = desk.rig.instance.engine.decisions().next().unwrap().to_string();
    let parts = ["c099, …", "103 steps were not kept", "chose c000"];
    assert!(parts.iter().all(|part| why.contains(part)) && why.len() < 20_000, "{why}");
}

#[test]
fn a_record_keeps_only_the_start_of_a_long_value() {
    let (mut desk, long) =
        (Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL}")), "é".repeat(9999));
    desk.motion(&[&long]).answer("a.shoot", long.as_str());
    let why = desk.rig.instance.engine.decisions().next().unwrap().to_string();
    assert!(why.matches("é…").count() == 5 && why.len() < 3000, "{why}");
}
