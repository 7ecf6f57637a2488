//! What a source's outage does to timers, and to the age of what follows.

use std::time::Duration;

use transom_sdk::{Value, Zone};

use super::rig::{Rig, millis};
use crate::engine::{Input, Output, Row};

const SECOND: i64 = 1000;
const HOUR: i64 = 3600 * SECOND;

const BUILDING: &str = "
    CREATE STREAM beats (sensor TEXT) USING mqtt;
    CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN) USING mqtt;
    CREATE STREAM keys (n INTEGER);
    CREATE QUERY silent WITH (retain = '1 day') AS
        SELECT DSTREAM DISTINCT sensor FROM beats [RANGE 6 SECONDS];
    CREATE QUERY opened AS SELECT door FROM doors WHERE open;
    CREATE QUERY ajar WITH (retain = '1 day') AS SELECT ISTREAM door FROM opened HELD FOR 6 SECONDS;
    CREATE QUERY pressed AS SELECT count(*) FROM keys [RANGE 2 SECONDS];";

/// A lock with these terms, which is called for each `n` of the query `wanted`.
fn lock(terms: &str, wanted: &str) -> String {
    format!(
        "CREATE SERVICE INTERFACE i {{ ACTION unlock(n INTEGER) : (ok BOOLEAN) {terms} }};
         CREATE VIRTUAL TABLE lock (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
         BINDING PATTERNS FOR lock USING i {{ ACTION unlock(n) : (ok) }};
         CREATE SERVICE front IMPLEMENTS i USING http WITH (concurrency = 9);
         CREATE STREAM badges (n INTEGER) USING mqtt;
         CREATE STREAM keys (n INTEGER);
         CREATE QUERY wanted AS {wanted};
         CREATE QUERY let_in AS SELECT l.ok FROM wanted w, lock l WHERE l.n = w.n"
    )
}

struct Gateway {
    rig: Rig,
    /// The input of each action that has been sent.
    sent: Vec<Value>,
}

impl Gateway {
    fn new(rules: &str) -> Self {
        let mut rig = Rig::new();
        assert!(rig.reload(rules).starts_with("created"));
        Self { rig, sent: Vec::new() }
    }

    /// One sensor will stay alive and one die, one door be shut and one stay open.
    fn building() -> Self {
        let mut gateway = Self::new(BUILDING);
        for (sensor, door) in [("alive", "shut"), ("dead", "stuck")] {
            gateway.rig.insert("beats", &[sensor.into()]);
            gateway.rig.insert("doors", &[door.into(), true.into()]);
        }
        gateway.at(SECOND);
        gateway
    }

    /// Opens an instant. It goes on from a saved state, so that each step of an outage is stored.
    fn at(&mut self, now: i64) -> &mut Self {
        for output in self.rig.move_to(millis(now)) {
            if let Output::Call { call, .. } = output {
                self.sent.extend(call.inputs);
            }
        }
        self.rig.save_and_restore(&[]);
        self
    }

    fn handle(&mut self, input: Input) -> &mut Self {
        self.rig.instance.engine.handle(input).unwrap();
        self
    }

    fn restart(&mut self, now: i64, rules: &str) -> &mut Self {
        self.rig.instance.engine.commit();
        self.rig.save_and_restore(&[]);
        self.rig.instance.restart(millis(now), Duration::ZERO, Zone::UTC);
        self.rig.reload(rules);
        self
    }

    fn freeze(&mut self, until: i64) -> &mut Self {
        let instance = &mut self.rig.instance;
        instance.engine.commit();
        instance.thaw(instance.engine.now(), millis(until));
        self
    }

    fn lose(&mut self, source: &str, is_queued: bool) -> &mut Self {
        let (source, since) = (source.into(), self.rig.instance.engine.now());
        self.handle(Input::Outage { source, since, reason: "lost".into(), is_queued })
    }

    fn queued(&mut self, source: &str, row: &[Value]) -> &mut Self {
        self.handle(Input::Queued { source: source.into() }).rig.insert(source, row);
        self
    }

    fn resume(&mut self, source: &str) -> &mut Self {
        self.handle(Input::Resumed { source: source.into() })
    }

    fn catch_up(&mut self, now: i64) {
        self.at(now).queued("beats", &["alive".into()]);
        self.at(now + 1).queued("doors", &["shut".into(), false.into()]);
        assert_eq!(self.alarms(), ["", ""]);
        self.at(now + 2).resume("beats").resume("doors");
    }

    fn alarms(&mut self) -> [String; 2] {
        ["silent", "ajar"].map(|query| self.rig.shown(query))
    }
}

#[test]
fn what_was_queued_is_read_before_overdue_timers_are_judged() {
    let edited = BUILDING.replace("6 SECONDS", "7 SECONDS");
    let by_row = BUILDING.replace("FOR 6 SECONDS", "FOR (length(door) + 2) * 1 SECOND");
    for rules in [BUILDING, &edited, &by_row] {
        let mut gateway = Gateway::building();
        gateway.restart(HOUR, rules).catch_up(HOUR + SECOND);
        assert_eq!(gateway.alarms(), ["dead", "stuck"]);
    }

    let mut gateway = Gateway::building();
    gateway.lose("beats", true).lose("doors", true).rig.insert("keys", &[1.into()]);
    assert_eq!(gateway.at(4 * SECOND).rig.shown("pressed"), "0", "other timers go on");
    gateway.catch_up(20 * SECOND);
    assert_eq!(gateway.alarms(), ["dead", "stuck"]);
}

#[test]
fn a_row_that_has_waited_its_own_length_stays_through_an_outage_and_an_edit() {
    let rules = BUILDING.replace("FOR 6 SECONDS", "FOR length(door) * 1 SECOND");
    let mut gateway = Gateway::new(&rules);
    gateway.rig.insert("doors", &["stuck".into(), true.into()]);
    gateway.at(9 * SECOND).restart(HOUR, &rules.replace("1 SECOND", "2 SECONDS - 6 SECONDS"));
    gateway.at(HOUR + SECOND).resume("doors");
    assert_eq!(gateway.at(2 * HOUR).rig.shown("ajar"), "stuck");
}

#[test]
fn a_freeze_is_an_outage() {
    let mut gateway = Gateway::building();
    gateway.freeze(HOUR).catch_up(HOUR + 1);
    assert_eq!(gateway.alarms(), ["dead", "stuck"]);
    assert_eq!(gateway.rig.rows("sys.outages").len(), 2);

    let mut gateway = Gateway::new(&lock("EXPIRE 3 SECONDS", "SELECT n FROM badges"));
    gateway.at(SECOND).freeze(HOUR).at(HOUR + 1).queued("badges", &[1.into()]);
    gateway.at(HOUR + 2).resume("badges").at(HOUR + 3).rig.insert("badges", &[2.into()]);
    assert_eq!(gateway.at(HOUR + 4).sent, [2.into()]);
}

#[test]
fn a_source_that_stays_away_or_queues_nothing_silences_no_alarm() {
    let mut gateway = Gateway::building();
    gateway.lose("beats", false).lose("doors", true);
    assert_eq!(gateway.at(30 * SECOND).alarms(), ["alive, dead", ""]);
    assert_eq!(gateway.at(31 * SECOND).alarms(), ["alive, dead", "shut, stuck"]);
}

#[test]
fn timers_that_waited_fire_in_their_order() {
    let rules = "CREATE STREAM smoke (n INTEGER) USING mqtt;
        CREATE QUERY fire WITH (retain = '1 day') AS
        SELECT ISTREAM DISTINCT n FROM smoke [RANGE 1 MINUTE] HELD FOR 30 SECONDS";
    let mut gateway = Gateway::new(rules);
    gateway.rig.insert("smoke", &[1.into()]);
    gateway.restart(HOUR, rules).at(HOUR + 1).resume("smoke");
    assert_eq!(gateway.rig.shown("fire"), "1");
}

#[test]
fn each_outage_is_a_row_that_follows_its_source_through_edits() {
    let stream = |name| format!("CREATE STREAM {name} (n INTEGER) USING mqtt");
    let mut gateway = Gateway::new(&stream("a"));
    gateway.at(SECOND).lose("a", true).at(2 * SECOND).resume("a");
    gateway.at(3 * SECOND).restart(9 * SECOND, &stream("b RENAMED FROM a"));
    let row = |started, ended: Option<i64>, reason: &str| {
        let row = ["a".into(), millis(started).into(), ended.map(millis).into(), reason.into()];
        Row::from(row)
    };
    let (lost, down) = (row(SECOND, Some(2 * SECOND), "lost"), "the gateway was not running");
    assert_eq!(gateway.rig.rows("sys.outages"), [lost.clone(), row(3 * SECOND, None, down)]);
    gateway.at(10 * SECOND).resume("b");
    assert_eq!(gateway.rig.rows("sys.outages"), [lost, row(3 * SECOND, Some(10 * SECOND), down)]);

    for second in 11..1200 {
        gateway.rig.move_to(millis(second * SECOND));
        gateway.lose("b", false).resume("b");
    }
    assert_eq!(gateway.rig.rows("sys.outages").len(), 1000);
}

#[test]
fn a_stated_expire_counts_from_the_start_of_the_outage() {
    for (terms, back, sent) in
        [("EXPIRE 5 MINUTES", HOUR, 1), ("EXPIRE 5 SECONDS", 3000, 2), ("", HOUR, 2)]
    {
        let rules = lock(terms, "SELECT n FROM badges");
        let mut gateway = Gateway::new(&rules);
        gateway.at(SECOND).restart(back, &rules).at(back + 1).queued("badges", &[1.into()]);
        gateway.at(back + 2).resume("badges").at(back + 3).rig.insert("badges", &[2.into()]);
        assert_eq!(gateway.at(back + 4).sent, [1.into(), 2.into()][2 - sent..], "{terms}, {back}");
    }
}

#[test]
fn a_timer_that_a_queued_message_starts_is_as_old_as_the_message() {
    for wanted in [
        "SELECT DSTREAM n FROM badges [RANGE 1 SECOND]",
        "SELECT ISTREAM n FROM badges [RANGE 1 MINUTE] HELD FOR 1 SECOND",
        "SELECT ISTREAM n FROM badges [RANGE 1 MINUTE] HELD FOR n / n * 1 SECOND",
        "SELECT n FROM badges [SESSION 1 SECOND BY n]",
        "SELECT DSTREAM n FROM (SELECT DSTREAM n FROM badges [RANGE 1 SECOND]) [RANGE 1 SECOND] d",
    ] {
        for (terms, sent) in [("EXPIRE 3 SECONDS", 1), ("EXPIRE 1 MINUTE", 2), ("", 2)] {
            let (rules, back) = (lock(terms, wanted), 13 * SECOND);
            for edited in [rules.clone(), rules.replace("1 SECOND", "2 SECONDS")] {
                let mut gateway = Gateway::new(&rules);
                gateway.at(SECOND).restart(back, &rules).at(back + 1).queued("badges", &[1.into()]);
                gateway
                    .at(back + 2)
                    .resume("badges")
                    .at(back + 3)
                    .rig
                    .insert("badges", &[2.into()]);
                gateway.at(back + 4).rig.reload(&edited);
                let expected = &[1.into(), 2.into()][2 - sent..];
                assert_eq!(gateway.at(back + 9 * SECOND).sent, expected, "{edited}");
            }
        }
    }
}

#[test]
fn an_overdue_timer_opens_no_door_that_states_an_expire() {
    let wanted = [
        "SELECT DSTREAM n FROM badges [RANGE 10 SECONDS]",
        "SELECT b.n FROM keys, badges [RANGE 10 SECONDS] b",
        "SELECT 1 AS n FROM every(1 HOUR) WHERE at > TIMESTAMP '1970-01-01 00:30'",
    ];
    for (wanted, (terms, sent)) in
        wanted.into_iter().flat_map(|it| [(it, ("EXPIRE 5 SECONDS", 0)), (it, ("", 1))])
    {
        let (rules, back) = (lock(terms, wanted), HOUR + 600 * SECOND);
        let mut gateway = Gateway::new(&rules);
        gateway.rig.insert("badges", &[1.into()]);
        gateway.at(SECOND).restart(back, &rules).at(back + 1).rig.insert("keys", &[1.into()]);
        gateway.at(back + 2).resume("badges");
        assert_eq!(gateway.at(back + 3).sent.len(), sent, "{wanted} {terms}");
    }
}

#[test]
fn the_last_tick_that_a_restart_passed_over_fires_once_if_it_is_recent() {
    const DAY: i64 = 24 * HOUR;
    let rules = "CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN) USING mqtt;
        CREATE QUERY daily WITH (retain = '9 days') AS SELECT e.at, open FROM every(1 DAY) e, doors";
    for (back, ticks) in
        [(DAY + SECOND, &[DAY][..]), (3 * DAY + HOUR, &[3 * DAY]), (DAY + 2 * HOUR, &[])]
    {
        let mut gateway = Gateway::new(rules);
        gateway.at(SECOND).rig.insert("doors", &["front".into(), true.into()]);
        gateway.restart(back, rules).at(back).queued("doors", &["front".into(), false.into()]);
        gateway.at(back).resume("doors").restart(back + 1, rules).at(back + 2).resume("doors");
        let fired = ticks.iter().map(|tick| [millis(*tick).into(), false.into()].into());
        assert_eq!(gateway.rig.rows("daily"), fired.collect::<Vec<Row>>(), "{back}");
    }
}
