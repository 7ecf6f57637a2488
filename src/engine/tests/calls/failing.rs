//! Timeouts, retries, expiry, and devices that hang or leave.

use expect_test::expect;
use transom_sdk::{CallError, Error};

use super::desk::{ALL, BEST, Desk};

#[test]
fn by_default_a_function_has_two_seconds_an_action_ten_and_neither_a_retry() {
    let mut desk = Desk::new(&["a"], "CALL a.cost('hall'); CALL a.shoot('hall')");
    desk.at(60).check(&expect![[r#"
        0: a.cost(hall)
        0: a.shoot(hall)
        2: the call ended unknown: no answer in time
        2: ! a, cost, {"place":"hall"}, unknown, no answer in time
        10: the call ended unknown: no answer in time
        10: ! a, shoot, {"place":"hall"}, unknown, no answer in time
    "#]]);
}

#[test]
fn retries_wait_ever_longer_under_one_key_and_hold_back_later_events() {
    let mut desk = Desk::on_terms(["", "RETRY 3"], &["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"]).motion(&["yard"]);
    for second in [0, 1, 3, 7] {
        desk.at(second).refuse("a.shoot(hall");
    }
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        0: ! a, shoot, {"place":"hall"}, failed, jammed
        1: a.shoot(hall)
        1: ! a, shoot, {"place":"hall"}, failed, jammed
        3: a.shoot(hall)
        3: ! a, shoot, {"place":"hall"}, failed, jammed
        7: a.shoot(hall)
        7: ! a, shoot, {"place":"hall"}, failed, jammed
        7: q: gave up on `a.shoot`, which ended failed: jammed
        7: a.shoot(yard)
    "#]]);
    assert_eq!(desk.keys, ["test-1", "test-1", "test-1", "test-1", "test-3"]);
}

#[test]
fn only_an_action_that_is_at_least_once_is_repeated_after_unknown() {
    let attempts = |terms| {
        let mut desk = Desk::on_terms(["", terms], &["a"], "CALL a.shoot('hall')");
        desk.at(30).keys.len()
    };
    assert_eq!(
        ["RETRY 1", "AT MOST ONCE RETRY 1", "AT LEAST ONCE RETRY 1"].map(attempts),
        [1, 1, 2]
    );
}

#[test]
fn a_call_expires_after_five_minutes_and_its_timeout_counts_from_sending() {
    let terms = ["", "TIMEOUT 200 SECONDS"];
    let mut desk = Desk::on_terms(terms, &["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"]).at(1).motion(&["yard"]).at(2).motion(&["roof"]).at(500);
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        200: ! a, shoot, {"place":"hall"}, unknown, no answer in time
        200: a.shoot(yard)
        302: ! a, shoot, {"place":"roof"}, failed, it expired before it was sent
        400: ! a, shoot, {"place":"yard"}, unknown, no answer in time
    "#]]);
}

#[test]
fn a_service_that_leaves_and_returns_still_gets_its_actions_in_order() {
    let terms = ["", "AT LEAST ONCE RETRY 1"];
    let mut desk = Desk::on_terms(terms, &["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"]).leave("a").arrive("a").motion(&["yard"]).at(1).answer("a.shoot", "one");
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        0: ! a, shoot, {"place":"hall"}, unknown, the service left after it was sent
        1: a.shoot(hall)
        1: q of 0 +1 (hall, one)
        1: a.shoot(yard)
    "#]]);
}

#[test]
fn a_hung_device_leaves_is_probed_with_a_function_and_returns() {
    let rules = format!(
        "CREATE QUERY listed AS SELECT service FROM camera; CREATE QUERY q AS {ALL} AND covers"
    );
    let mut desk = Desk::new(&["a"], &rules);
    desk.motion(&["hall", "roof", "yard"]).forget().at(2).motion(&["attic"]);
    desk.sql("SELECT state, reason FROM sys.services").at(13).answer("a.covers", true).at(100);
    desk.check(&expect![[r#"
        2: ! a, covers, {"place":"hall"}, unknown, no answer in time
        2: ! a, covers, {"place":"roof"}, unknown, no answer in time
        2: ! a, covers, {"place":"yard"}, unknown, no answer in time
        2: listed of 2 -1 (a)
        2: ! NULL, shoot, {"s.place":"attic"}, failed, no service in `camera` is present and fits the event
        2: = absent, it left three calls in a row unanswered
        3: a.covers(hall)
        7: a.covers(hall)
        13: a.covers(hall)
        13: listed of 13 +1 (a)
    "#]]);
}

#[test]
fn a_device_that_has_only_been_sent_actions_is_probed_by_ping() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["a", "b", "c", "d"]).at(29).forget().at(31).respond("a.ping", Ok(Vec::new()));
    desk.motion(&["e"]).check(&expect![[r#"
        30: ! a, shoot, {"place":"c"}, unknown, no answer in time
        30: ! a, shoot, {"place":"d"}, failed, the service is absent
        31: a.ping
        31: a.shoot(e)
    "#]]);
}

#[test]
fn each_event_of_an_instant_that_no_service_serves_shows_in_sys_calls() {
    let query = "CREATE QUERY q AS SELECT s.place, c.photo
        FROM motion s LEFT JOIN camera c ON c.place = s.place AND c.covers";
    let mut desk = Desk::new(&[], query);
    desk.motion(&["hall"]).arrive("a").at(1).motion(&["roof", "yard"]);
    desk.answer("a.covers(roof", false).answer("a.covers(yard", true).answer("a.shoot", "one");
    desk.check(&expect![[r#"
        0: q of 0 +1 (hall, NULL)
        0: ! NULL, shoot, {"s.place":"hall"}, failed, no service in `camera` is present and fits the event
        1: a.covers(roof)
        1: a.covers(yard)
        1: a.shoot(yard)
        1: q of 1 +1 (roof, NULL)
        1: q of 1 +1 (yard, one)
        1: ! NULL, shoot, {"s.place":"roof"}, failed, no service in `camera` could serve the event
    "#]]);
}

#[test]
fn an_event_whose_query_goes_is_accounted_for() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL} AND c.covers"));
    desk.motion(&["hall"]).sql("DROP QUERY q").answer("a.covers", true).check(&expect![[r#"
        0: a.covers(hall)
        0: ! NULL, shoot, {"s.place":"hall"}, failed, the query was stopped before it had a result
    "#]]);
}

#[test]
fn attempts_that_never_reach_a_service_use_up_no_retry() {
    let unreachable = || Err(CallError::Unreachable(Error::new("no route")));
    let mut desk = Desk::on_terms(["", "RETRY 1"], &["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"]);
    for second in [0, 1, 3] {
        desk.at(second).respond("a.shoot", unreachable());
    }
    desk.motion(&["yard"]);
    for second in [4, 6, 10, 18, 28] {
        desk.at(second).respond("a.ping", unreachable());
    }
    desk.forget().at(38).respond("a.ping", Ok(Vec::new())).refuse("a.shoot");
    desk.at(39).answer("a.shoot", "one").answer("a.shoot", "two").at(600).check(&expect![[r#"
        38: a.ping
        38: a.shoot(hall)
        38: ! a, shoot, {"place":"hall"}, failed, jammed
        39: a.shoot(hall)
        39: q of 0 +1 (hall, one)
        39: a.shoot(yard)
        39: q of 3 +1 (yard, two)
    "#]]);
}

#[test]
fn the_next_candidate_takes_over_at_once_from_one_that_left_whatever_its_retries() {
    let terms = ["", "AT LEAST ONCE RETRY 10"];
    let mut desk = Desk::on_terms(terms, &["a", "b"], &format!("CREATE QUERY q AS {BEST}"));
    desk.motion(&["hall"]).answer("a.cost", 1.0).leave("a").forget().answer("b.cost", 2.0);
    desk.check(&expect![[r#"
        0: ! a, shoot, {"place":"hall"}, failed, the service is absent
        0: b.shoot(hall)
    "#]]);
}
