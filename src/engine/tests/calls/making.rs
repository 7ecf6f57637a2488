//! Which calls are made.

use expect_test::expect;

use super::desk::{ALL, Desk};

#[test]
fn an_input_must_be_bound_once_and_for_a_call() {
    let mut desk = Desk::new(&[], "");
    for tail in [
        "photo FROM camera",
        "photo FROM camera WHERE place = 'a' OR place = 'b'",
        "photo FROM camera WHERE place = photo",
        "floor FROM camera WHERE place = 'hall'",
        "photo FROM motion a, motion b, camera c WHERE c.place = a.place",
    ] {
        desk.sql(&format!("CREATE QUERY q AS SELECT {tail}"));
    }
    desk.check(&expect![[r#"
        0: error: `camera.photo` needs a call of `shoot`, whose input `camera.place` is not bound
        0: error: `camera.photo` needs a call of `shoot`, whose input `camera.place` is not bound
        0: error: these columns wait for each other in a cycle: `camera.photo` needs `camera.place` needs `camera.photo`
        0: error: `camera.place` is bound, but no call uses it
        0: error: a SELECT that calls services can have only one stream with no window
    "#]]);
}

#[test]
fn a_star_acts_on_nothing() {
    let mut desk = Desk::new(&["a"], "SELECT * FROM camera");
    desk.sql("SELECT * FROM camera WHERE place = 'hall'")
        .answer("a.covers", true)
        .answer("a.cost", 1.0);
    desk.check(&expect![[r#"
        0: = NULL, NULL, NULL, NULL
        0: a.covers(hall)
        0: a.cost(hall)
        0: = NULL, hall, true, 1
    "#]]);
}

#[test]
fn each_row_of_an_answer_is_a_result_and_null_is_sent() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"]).respond("a.shoot", Ok(vec![vec!["one".into()], vec!["two".into()]]));
    desk.at(1).motion(&["yard"]).respond("a.shoot", Ok(Vec::new()));
    desk.at(2).sql("INSERT INTO motion VALUES (NULL)").answer("a.shoot", "three");
    desk.check(&expect![[r#"
        0: a.shoot(hall)
        0: q of 0 +1 (hall, one)
        0: q of 0 +1 (hall, two)
        1: a.shoot(yard)
        2: a.shoot(NULL)
        2: q of 2 +1 (NULL, three)
    "#]]);
}

#[test]
fn functions_filter_in_written_order_and_before_actions() {
    let query = format!("CREATE QUERY q AS {ALL} AND c.photo <> '' AND c.cost < 5 AND c.covers");
    let mut desk = Desk::new(&["a", "b", "c"], &query);
    desk.motion(&["hall"]).answer("a.cost", 9.0).answer("b.cost", 1.0).answer("c.cost", 1.0);
    desk.answer("b.covers", false).answer("c.covers", true).answer("c.shoot", "one");
    desk.check(&expect![[r#"
        0: a.cost(hall)
        0: b.cost(hall)
        0: c.cost(hall)
        0: b.covers(hall)
        0: c.covers(hall)
        0: c.shoot(hall)
        0: q of 0 +1 (hall, one)
    "#]]);
}

#[test]
fn an_action_that_feeds_a_left_join_waits_for_the_clauses_that_reject() {
    let query = "CREATE QUERY q AS SELECT d.cost FROM motion s JOIN camera c ON c.place = s.place
        LEFT JOIN camera d ON d.place = c.photo AND d.service = 'a' WHERE c.covers";
    let mut desk = Desk::new(&["a", "b"], query);
    desk.motion(&["hall"]).answer("a.covers", false).answer("b.covers", true);
    desk.answer("b.shoot", "one").answer("a.cost", 2.0).check(&expect![[r#"
        0: a.covers(hall)
        0: b.covers(hall)
        0: b.shoot(hall)
        0: a.cost(one)
        0: q of 0 +1 (2)
    "#]]);
}

#[test]
fn equal_functions_of_an_instant_are_shared_and_actions_never() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL} AND c.covers"));
    desk.motion(&["hall", "hall"]).answer("a.covers", true).answer("a.shoot", "one");
    desk.answer("a.shoot", "two").at(1).motion(&["hall"]).check(&expect![[r#"
        0: a.covers(hall)
        0: a.shoot(hall)
        0: a.shoot(hall)
        0: q of 0 +1 (hall, one)
        0: q of 0 +1 (hall, two)
        1: a.covers(hall)
    "#]]);
}

#[test]
fn a_cache_keeps_ok_answers_for_its_time() {
    let query = "CREATE QUERY q AS SELECT cost FROM motion s, camera c WHERE c.place = s.place";
    let mut desk = Desk::on_terms(["CACHE 5 SECONDS", ""], &["a"], query);
    desk.motion(&["hall"]).refuse("a.cost").at(1).motion(&["hall"]).answer("a.cost", 1.5);
    desk.at(5).motion(&["hall"]).at(6).motion(&["hall"]).check(&expect![[r#"
        0: a.cost(hall)
        0: ! a, cost, {"place":"hall"}, failed, jammed
        1: a.cost(hall)
        1: q of 1 +1 (1.5)
        5: q of 5 +1 (1.5)
        6: a.cost(hall)
    "#]]);
}

#[test]
fn a_standing_row_is_called_for_once_and_leaves_with_its_answer() {
    let query = "CREATE OR REPLACE QUERY q AS
        SELECT c.photo FROM wanted w, camera c WHERE c.place = w.place";
    let mut desk = Desk::new(&["a"], query);
    desk.sql("INSERT INTO wanted VALUES ('hall')").answer("a.shoot", "one");
    desk.at(1).announce("a", None, &[("floor", 2.into())]).sql(&format!("{query} AND true"));
    desk.at(2).sql("DELETE FROM wanted").check(&expect![[r#"
        0: a.shoot(hall)
        0: q of 0 +1 (one)
        2: q of 2 -1 (one)
    "#]]);
}

#[test]
fn outside_its_hours_a_left_join_has_no_rows_either() {
    let query = "CREATE QUERY q START atTime(0,0,2) STOP atTime(0,0,4) AS
        SELECT w.place, c.photo FROM wanted w LEFT JOIN camera c ON c.place = w.place";
    let mut desk = Desk::new(&["a"], query);
    desk.sql("INSERT INTO wanted VALUES ('hall')").at(2).answer("a.shoot", "one").at(5);
    desk.check(&expect![[r#"
        2: a.shoot(hall)
        2: q of 2 +1 (hall, one)
        4: q of 4 -1 (hall, one)
    "#]]);
}

#[test]
fn results_wait_for_earlier_ones_unless_the_order_is_any() {
    let select = "SELECT s.place, cost FROM motion s, camera c WHERE c.place = s.place";
    let rules = format!(
        "CREATE QUERY sorted AS {select}; CREATE QUERY eager WITH (order = 'any') AS {select};
        CREATE QUERY reader AS SELECT place FROM sorted"
    );
    let mut desk = Desk::on_terms(["TIMEOUT 9 SECONDS", ""], &["a"], &rules);
    desk.motion(&["hall"]).at(1).motion(&["yard"]);
    desk.at(2).answer("a.cost(yard", 1.0).answer("a.cost(yard", 1.0);
    desk.at(3).answer("a.cost(hall", 2.0).answer("a.cost(hall", 2.0).check(&expect![[r#"
        0: a.cost(hall)
        0: a.cost(hall)
        1: a.cost(yard)
        1: a.cost(yard)
        2: eager of 1 +1 (yard, 1)
        3: sorted of 0 +1 (hall, 2)
        3: reader of 3 +1 (hall)
        3: sorted of 1 +1 (yard, 1)
        3: reader of 3 +1 (yard)
        3: eager of 0 +1 (hall, 2)
    "#]]);
}

#[test]
fn an_answer_meets_a_table_as_it_stood_at_the_event() {
    let query = "CREATE QUERY q AS SELECT s.place, w.place FROM motion s, camera c, wanted w
        WHERE c.place = s.place AND w.place = c.photo";
    let mut desk = Desk::new(&["a"], &format!("INSERT INTO wanted VALUES ('old'); {query}"));
    desk.at(1).motion(&["hall"]).motion(&["roof"]).sql("UPDATE wanted SET place = 'new'");
    desk.motion(&["yard"])
        .answer("a.shoot", "old")
        .answer("a.shoot", "new")
        .answer("a.shoot", "new");
    desk.check(&expect![[r#"
        1: a.shoot(hall)
        1: q of 1 +1 (hall, old)
        1: a.shoot(roof)
        1: a.shoot(yard)
        1: q of 1 +1 (yard, new)
    "#]]);
}

#[test]
fn an_action_that_is_read_only_for_some_rows_is_refused() {
    let is_refused = |select: &str| {
        let query = select.replace('@', "motion s, camera c WHERE c.place = s.place");
        match Desk::new(&[], "").rig.try_run(&format!("CREATE QUERY q AS SELECT {query}")) {
            Ok(_) => false,
            Err(error) if error.message.contains("is not read here") => true,
            Err(error) => panic!("{select}: {}", error.message),
        }
    };
    for select in [
        "CASE WHEN s.place = 'hall' THEN c.photo END FROM @",
        "CASE s.place WHEN 'hall' THEN 'x' ELSE upper(c.photo) END FROM @",
        "coalesce(s.place, c.photo) FROM @",
        "s.place = 'hall' AND c.photo > '' FROM @",
        "s.place FROM @ AND (s.place = 'hall' OR c.photo > '')",
        "s.place, max(c.photo) FILTER (WHERE c.floor = 1) FROM @ GROUP BY s.place",
        "CASE WHEN place = 'hall' THEN photo END FROM (SELECT s.place, c.photo FROM @)",
        "CASE WHEN b.floor = 1 THEN b.photo END FROM @ COLLAPSE (c.floor, c.photo) INTO b USING c.cost",
    ] {
        assert!(is_refused(select), "{select}");
    }
    for select in [
        "CASE WHEN c.photo > '' THEN c.photo END FROM @",
        "c.photo, CASE WHEN s.place = 'hall' THEN c.photo END FROM @",
        "CASE WHEN s.place = 'hall' THEN c.photo ELSE upper(c.photo) END FROM @",
        "coalesce(c.photo, 'none') FROM @",
        "s.place FROM @ AND s.place = 'hall' AND c.photo > ''",
        "CASE WHEN s.place = 'hall' THEN c.cost END FROM @",
        "d.cost FROM motion s JOIN camera c ON c.place = s.place LEFT JOIN camera d ON d.place = c.photo",
    ] {
        assert!(!is_refused(select), "{select}");
    }
}
