//! `COLLAPSE` over services: failover, `WITHIN` and `BALANCED`.

use expect_test::expect;

use super::desk::{BEST, Desk};

#[test]
fn the_next_candidate_takes_over_and_one_without_a_cost_ranks_last() {
    let mut desk = Desk::new(&["a", "b", "c", "d"], &format!("CREATE QUERY q AS {BEST}"));
    desk.motion(&["hall"]).forget().refuse("a.cost").answer("d.cost", 1.0);
    desk.answer("c.cost", 2.0).answer("b.cost", 2.0);
    desk.refuse("d.shoot").refuse("b.shoot").refuse("c.shoot").answer("a.shoot", "one");
    desk.check(&expect![[r#"
        0: ! a, cost, {"place":"hall"}, failed, jammed
        0: d.shoot(hall)
        0: ! d, shoot, {"place":"hall"}, failed, jammed
        0: b.shoot(hall)
        0: ! b, shoot, {"place":"hall"}, failed, jammed
        0: c.shoot(hall)
        0: ! c, shoot, {"place":"hall"}, failed, jammed
        0: a.shoot(hall)
        0: q of 0 +1 (hall, one)
    "#]]);
}

#[test]
fn having_is_judged_again_without_the_candidate_that_failed() {
    let mut desk =
        Desk::new(&["a", "b", "c"], &format!("CREATE QUERY q AS {BEST} HAVING count(*) > 1"));
    desk.motion(&["hall"])
        .answer("a.cost", 1.0)
        .answer("b.cost", 2.0)
        .forget()
        .answer("c.cost", 3.0);
    desk.refuse("a.shoot").refuse("b.shoot").check(&expect![[r#"
        0: a.shoot(hall)
        0: ! a, shoot, {"place":"hall"}, failed, jammed
        0: b.shoot(hall)
        0: ! b, shoot, {"place":"hall"}, failed, jammed
    "#]]);
}

#[test]
fn after_unknown_another_device_acts_only_if_the_action_is_at_least_once() {
    let calls = |terms| {
        let mut desk =
            Desk::on_terms(["", terms], &["a", "b"], &format!("CREATE QUERY q AS {BEST}"));
        desk.motion(&["hall"]).answer("a.cost", 1.0).answer("b.cost", 2.0).at(11).keys.len()
    };
    assert_eq!(["", "AT LEAST ONCE"].map(calls), [3, 4]);
}

#[test]
fn within_ends_the_search_and_a_left_join_still_gives_a_row() {
    let query = format!("CREATE QUERY q AS {} WITHIN 3 SECONDS", BEST.replace("JOIN", "LEFT JOIN"));
    let mut desk = Desk::on_terms(["", "AT LEAST ONCE"], &["a", "b", "c"], &query);
    desk.motion(&["hall"])
        .answer("a.cost", 1.0)
        .answer("b.cost", 2.0)
        .forget()
        .answer("c.cost", 3.0);
    desk.at(1).refuse("a.shoot").at(20).check(&expect![[r#"
        0: a.shoot(hall)
        1: ! a, shoot, {"place":"hall"}, failed, jammed
        1: b.shoot(hall)
        3: ! b, shoot, {"place":"hall"}, unknown, no answer when the time of WITHIN ran out
        3: q of 0 +1 (hall, NULL)
    "#]]);
    desk.check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + motion (place = "hall")
          +0.000  candidates in camera: a, b, c
          +0.000  a.cost(place = "hall") after 0.000 s: ok (seconds = 1)
          +0.000  b.cost(place = "hall") after 0.000 s: ok (seconds = 2)
          +0.000  c.cost(place = "hall") after 0.000 s: ok (seconds = 3)
          +0.000  rejected b: another ranks before it (c.cost = 2)
          +0.000  rejected c: another ranks before it (c.cost = 3)
          +0.000  chose a (c.cost = 1)
          +1.000  a.shoot(place = "hall") after 1.000 s: failed: jammed
          +1.000  chose b (c.cost = 2)
          +3.000  b.shoot(place = "hall") after 2.000 s: unknown: no answer when the time of WITHIN ran out
          +3.000  no other candidate is tried: the time of WITHIN has run out
          +3.000  result + q (place = "hall", photo = NULL)
    "#]]);
}

#[test]
fn balanced_adds_what_a_device_has_yet_to_do_and_shows_it() {
    let query = format!("CREATE QUERY q AS {BEST} BALANCED");
    let mut desk = Desk::on_terms(["CACHE 1 MINUTE", ""], &["a", "b"], &query);
    desk.motion(&["yard", "hall", "roof"]);
    for _ in 0..3 {
        desk.forget().answer("a.cost", 2.0).answer("b.cost", 3.0);
    }
    desk.at(1).motion(&["hall"]).answer("a.shoot", "one").answer("b.shoot", "two");
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        0: b.shoot(roof)
        1: a.shoot(yard)
    "#]]);
    desk.check_why(&expect![[r#"
        decision 1 of q at 00:00:00Z
           event  + motion (place = "yard")
           event  + motion (place = "hall")
           event  + motion (place = "roof")
          +0.000  candidates in camera: a, b
          +0.000  a.cost(place = "hall") after 0.000 s: ok (seconds = 2)
          +0.000  b.cost(place = "hall") after 0.000 s: ok (seconds = 3)
          +0.000  a.cost(place = "roof") after 0.000 s: ok (seconds = 2)
          +0.000  b.cost(place = "roof") after 0.000 s: ok (seconds = 3)
          +0.000  a.cost(place = "yard") after 0.000 s: ok (seconds = 2)
          +0.000  b.cost(place = "yard") after 0.000 s: ok (seconds = 3)
          +0.000  rejected b: another ranks before it (s.place = "hall", c.cost = 3, seconds queued = 0)
          +0.000  chose a (s.place = "hall", c.cost = 2, seconds queued = 0)
          +0.000  rejected a: another ranks before it (s.place = "roof", c.cost = 2, seconds queued = 2)
          +0.000  chose b (s.place = "roof", c.cost = 3, seconds queued = 0)
          +0.000  rejected b: another ranks before it (s.place = "yard", c.cost = 3, seconds queued = 3)
          +0.000  chose a (s.place = "yard", c.cost = 2, seconds queued = 2)
          +1.000  a.shoot(place = "hall") after 1.000 s: ok (photo = "one")
          +1.000  b.shoot(place = "roof") after 1.000 s: ok (photo = "two")
               …  under way: it waits for a call, or for an earlier event's result
        decision 2 of q at 00:00:01Z
           event  + motion (place = "hall")
          +0.000  candidates in camera: a, b
          +0.000  a.cost(place = "hall") from the cache: ok (seconds = 2)
          +0.000  b.cost(place = "hall") from the cache: ok (seconds = 3)
          +0.000  rejected b: another ranks before it (c.cost = 3, seconds queued = 3)
          +0.000  chose a (c.cost = 2, seconds queued = 4)
               …  under way: it waits for a call, or for an earlier event's result
    "#]]);
}

#[test]
fn a_cost_with_no_row_is_no_candidate_and_a_left_join_still_gives_a_row() {
    let query = format!("CREATE QUERY q AS {}", BEST.replace("JOIN", "LEFT JOIN"));
    let mut desk = Desk::new(&["a"], &query);
    desk.motion(&["hall"]).respond("a.cost", Ok(Vec::new())).check(&expect![[r#"
        0: a.cost(hall)
        0: q of 0 +1 (hall, NULL)
        0: ! NULL, shoot, {"s.place":"hall"}, failed, no service in `camera` could serve the event
    "#]]);
}

#[test]
fn a_hold_that_ends_behind_slow_calls_still_acts() {
    let query = "CREATE QUERY q AS SELECT best.photo FROM wanted w, camera c
        WHERE c.place = w.place AND c.covers
        GROUP BY w.place COLLAPSE (c.photo) INTO best USING c.floor HELD FOR 2 SECONDS";
    let mut desk = Desk::on_terms(["TIMEOUT 1 MINUTE", ""], &["a"], query);
    for second in [0, 1, 4, 5] {
        desk.at(second).sql(&format!("INSERT INTO wanted VALUES ('{second}')"));
    }
    desk.forget().answer("a.covers", true).answer("a.covers", true).answer("a.covers", true);
    desk.answer("a.shoot", "one").answer("a.shoot", "two").check(&expect![[r#"
        5: a.shoot(0)
        5: q of 2 +1 (one)
        5: a.shoot(1)
        5: q of 3 +1 (two)
    "#]]);
}

#[test]
fn failover_does_not_hold_a_row_again_nor_repeat_what_is_in_doubt() {
    let query =
        "CREATE QUERY q AS SELECT best.photo FROM wanted w, camera c WHERE c.place = w.place
        GROUP BY w.place COLLAPSE (c.photo) INTO best USING c.floor HELD FOR 2 SECONDS";
    let mut desk = Desk::new(&["a", "b", "c"], query);
    desk.sql("INSERT INTO wanted VALUES ('hall')").at(2).refuse("a.shoot").at(60);
    desk.check(&expect![[r#"
        2: a.shoot(hall)
        2: ! a, shoot, {"place":"hall"}, failed, jammed
        2: b.shoot(hall)
        12: ! b, shoot, {"place":"hall"}, unknown, no answer in time
    "#]]);
}

#[test]
fn a_candidate_that_takes_over_after_a_later_call_failed_can_fail_in_its_turn() {
    let query = "CREATE QUERY q AS SELECT best.service, best.photo, best.cost FROM motion s
        LEFT JOIN camera c ON c.place = s.place LEFT JOIN camera d ON d.place = c.photo AND d.service = 'a'
        GROUP BY s.place COLLAPSE (c.service, c.photo, d.cost) INTO best USING d.service";
    let mut desk = Desk::new(&["a", "b"], query);
    desk.motion(&["hall"]).answer("a.shoot", "one").refuse("a.cost").refuse("b.shoot");
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        0: a.cost(one)
        0: ! a, cost, {"place":"one"}, failed, jammed
        0: b.shoot(hall)
        0: ! b, shoot, {"place":"hall"}, failed, jammed
        0: q of 0 +1 (a, one, NULL)
    "#]]);
}
