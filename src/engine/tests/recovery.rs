//! Restarts, and steps of the wall clock.

use std::time::Duration;

use transom_sdk::Zone;

use super::rig::{Rig, millis};
use crate::engine::{AttemptId, Effect, Input, Output};

const HOUR: i64 = 3_600_000;

fn relay(policy: &str, query: &str) -> String {
    format!(
        "CREATE SERVICE INTERFACE i {{ ACTION switch(room TEXT) : (ok BOOLEAN) {policy} }};
         CREATE VIRTUAL TABLE relay (room TEXT VIRTUAL, ok BOOLEAN VIRTUAL)
         BINDING PATTERNS FOR relay USING i {{ ACTION switch(room) : (ok) }};
         CREATE DISCOVERY d IMPLEMENTS i USING coap WITH (admit = 'auto');
         CREATE TABLE lit (room TEXT);
         CREATE QUERY q AS SELECT l.room, r.ok FROM lit l, relay r WHERE r.room = l.room {query}"
    )
}

impl Rig {
    /// The discovery `d` finds a service of the interface `i`.
    pub(super) fn find(&mut self, name: &str) {
        let (name, interface, discovery) = (name.into(), "i".into(), Some("d".into()));
        let found = Input::ServiceFound {
            name,
            interface,
            discovery,
            address: "here".into(),
            attributes: Vec::new(),
            rival: None,
            identity: None,
        };
        self.instance.engine.handle(found).unwrap();
    }

    fn with_relay(rules: &str) -> Self {
        let mut rig = Self::new();
        rig.reload(rules);
        rig.find("hall");
        rig.insert("lit", &["hall".into()]);
        rig
    }

    /// The attempts that are sent until `now`, each with its key.
    fn sent_until(&mut self, now: i64) -> Vec<(AttemptId, String)> {
        let sent = |output| {
            if let Output::Call { attempt, call, .. } = output {
                Some((attempt, call.key.to_string()))
            } else {
                None
            }
        };
        self.move_to(millis(now)).into_iter().filter_map(sent).collect()
    }

    fn succeed(&mut self, attempt: AttemptId) {
        self.instance
            .engine
            .handle(Input::Answer { attempt, result: Ok(vec![vec![true.into()]]) })
            .unwrap();
    }

    fn restart_at(&mut self, now: i64) {
        self.instance.engine.commit();
        self.save_and_restore(&[]);
        self.instance.restart(millis(now), Duration::ZERO, Zone::UTC);
        self.instance.engine.begin(millis(now));
    }
}

#[test]
fn an_action_in_flight_is_unknown_and_repeated_only_if_it_may_be() {
    for (policy, repeats) in [("AT MOST ONCE RETRY 3", 0), ("AT LEAST ONCE", 1)] {
        let mut rig = Rig::with_relay(&relay(policy, ""));
        let first = rig.sent_until(1);
        rig.restart_at(60_000);
        assert_eq!(rig.sent_until(61_000), [], "nothing is sent before the device is found again");
        rig.find("hall");
        let keys: Vec<_> = rig.sent_until(62_000).into_iter().map(|(_, key)| key).collect();
        assert_eq!(keys, vec![first[0].1.clone(); repeats]);
        assert!(rig.shown("sys.calls").contains("unknown the gateway stopped"));
    }
}

#[test]
fn a_standing_row_does_not_act_again_after_a_restart_or_an_edit() {
    let mut rig = Rig::with_relay(&relay("", ""));
    let sent = rig.sent_until(1);
    rig.succeed(sent[0].0);
    rig.restart_at(HOUR);
    assert!(
        rig.reload(&relay("TIMEOUT 3 SECONDS", "AND l.room <> ''"))
            .contains("replaced the query `q`")
    );
    rig.find("hall");
    assert_eq!(rig.sent_until(2 * HOUR), []);
    assert_eq!(rig.shown("q"), "hall true");
}

#[test]
fn a_service_that_is_not_found_again_leaves() {
    let mut rig = Rig::with_relay(&relay("", ""));
    rig.restart_at(HOUR);
    assert_eq!(rig.shown("relay"), "hall");
    rig.move_to(millis(HOUR + 5000));
    assert_eq!(rig.shown("relay"), "");
}

#[test]
fn a_timer_that_fell_due_while_down_acts_once_and_does_not_expire() {
    let mut rig = Rig::with_relay(&relay("", "HELD FOR 5 MINUTES"));
    assert_eq!(rig.sent_until(1000), []);
    rig.restart_at(9 * HOUR);
    rig.find("hall");
    let sent = rig.sent_until(9 * HOUR + 1);
    rig.succeed(sent[0].0);
    assert_eq!((sent.len(), rig.sent_until(10 * HOUR).len()), (1, 0));
    assert_eq!(rig.shown("q"), "hall true");
}

#[test]
fn a_jump_of_the_clock_skips_ticks_and_times_no_call_out() {
    let mut rig =
        Rig::with_relay(&relay("", "; CREATE QUERY ticks AS SELECT count(*) FROM every(1 SECOND)"));
    let sent = rig.sent_until(1500);
    rig.instance.engine.commit();
    let decades = 500_000 * HOUR + 500;
    rig.instance.engine.clock_stepped(millis(decades), Duration::ZERO);
    rig.move_to(millis(decades + 2000));
    rig.succeed(sent[0].0);
    assert_eq!([rig.shown("q"), rig.shown("ticks")], ["hall true", "4"]);
    assert!(rig.shown("sys.errors").contains("1799999999 ticks were skipped"));
}

#[test]
fn a_stop_that_was_missed_still_empties_the_windows() {
    let mut rig = Rig::new();
    rig.reload("CREATE STREAM s (v INTEGER); CREATE QUERY q START atTime(0,0,0) STOP atTime(6,0,0) AS SELECT count(*) FROM s");
    rig.insert("s", &[1.into()]);
    rig.restart_at(49 * HOUR);
    rig.insert("s", &[1.into()]);
    assert_eq!(rig.shown("q"), "1");
}

#[test]
fn only_input_that_state_depends_on_is_a_lasting_change() {
    let mut rig = Rig::new();
    rig.reload(
        "CREATE STREAM s (v INTEGER); CREATE TABLE t (v INTEGER);
         CREATE QUERY passing AS SELECT s.v FROM s LEFT JOIN t USING (v);
         CREATE QUERY windowed AS SELECT count(*) FROM s [RANGE 1 HOUR] WHERE v > 100",
    );
    let lasts = |rig: &mut Rig| {
        rig.instance.engine.commit();
        rig.instance.engine.take_effect() > Effect::None
    };
    assert!(lasts(&mut rig));
    for (table, value, is_lasting) in
        [("s", 1, false), ("s", 101, true), ("t", 1, true), ("s", 1, false)]
    {
        rig.insert(table, &[value.into()]);
        assert_eq!(lasts(&mut rig), is_lasting, "{value} into {table}");
    }
    rig.run("SELECT count(*) FROM t");
    assert!(!lasts(&mut rig));
}

#[test]
fn rows_with_times_of_their_own_are_not_late_after_the_clock_is_stepped_back() {
    let mut rig = Rig::new();
    rig.reload(
        "CREATE STREAM s (taken TIMESTAMP) TIME BY taken LATENESS 5 SECONDS;
         CREATE QUERY q AS SELECT count(*) FROM s [RANGE 1 MINUTE]",
    );
    rig.instance.engine.commit();
    rig.instance.engine.clock_stepped(millis(2 * HOUR), Duration::from_secs(3600));
    rig.move_to(millis(2 * HOUR + 10_000));
    rig.insert("s", &[millis(HOUR + 9000).into()]);
    for (seconds, count) in [(13, "0"), (14, "1"), (73, "1"), (74, "0")] {
        rig.move_to(millis(2 * HOUR + seconds * 1000));
        assert_eq!(rig.shown("q"), count, "at {seconds} s");
    }
}
