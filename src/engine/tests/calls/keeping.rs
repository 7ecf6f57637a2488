//! `KEEP`.

use expect_test::expect;

use super::desk::Desk;

const WANTED: &str = "SELECT c.photo FROM wanted w, camera c WHERE c.place = w.place";

#[test]
fn an_action_is_tried_until_ok_then_at_its_interval_and_when_its_service_returns() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q KEEP EVERY 1 MINUTE AS {WANTED}"));
    desk.sql("INSERT INTO wanted VALUES ('on')").refuse("a.shoot").at(13).answer("a.shoot", "done");
    desk.at(73).answer("a.shoot", "done").at(80).leave("a").arrive("a").check(&expect![[r#"
        0: a.shoot(on)
        0: ! a, shoot, {"place":"on"}, failed, jammed
        1: a.shoot(on)
        11: ! a, shoot, {"place":"on"}, unknown, no answer in time
        13: a.shoot(on)
        13: q of 0 +1 (done)
        73: a.shoot(on)
        80: q of 80 -1 (done)
        80: a.shoot(on)
    "#]]);
}

#[test]
fn a_late_on_never_follows_an_off() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q KEEP AS {WANTED}"));
    desk.sql("INSERT INTO wanted VALUES ('on')").refuse("a.shoot");
    desk.sql("UPDATE wanted SET place = 'off'").answer("a.shoot", "done").at(600);
    desk.check(&expect![[r#"
        0: a.shoot(on)
        0: ! a, shoot, {"place":"on"}, failed, jammed
        0: a.shoot(off)
        0: q of 0 +1 (done)
    "#]]);
}

#[test]
fn a_function_on_the_way_to_the_action_is_tried_until_ok_too() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q KEEP AS {WANTED} AND c.covers"));
    desk.sql("INSERT INTO wanted VALUES ('on')").at(3).answer("a.covers", true);
    desk.answer("a.shoot", "done").at(600).check(&expect![[r#"
        0: a.covers(on)
        2: ! a, covers, {"place":"on"}, unknown, no answer in time
        3: a.covers(on)
        3: a.shoot(on)
        3: q of 0 +1 (done)
    "#]]);
}

#[test]
fn a_shared_function_is_kept_while_any_of_its_rows_stands() {
    let query = "CREATE QUERY q KEEP AS
        SELECT w.place, c.photo FROM wanted w, camera c WHERE c.place = 'on' AND c.covers";
    let mut desk = Desk::new(&["a"], query);
    desk.sql("INSERT INTO wanted VALUES ('x'), ('y')").refuse("a.covers");
    desk.sql("DELETE FROM wanted WHERE place = 'x'").at(1).refuse("a.covers");
    desk.sql("DELETE FROM wanted").at(600).check(&expect![[r#"
        0: a.covers(on)
        0: ! a, covers, {"place":"on"}, failed, jammed
        1: a.covers(on)
        1: ! a, covers, {"place":"on"}, failed, jammed
    "#]]);
}
