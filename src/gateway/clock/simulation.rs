//! Seeded histories in which the wall clock is stepped, while the gateway runs and between its runs.
//! Each must go, second for second, as it does with a clock that is right.

use std::time::Duration;

use fastrand::Rng;
use transom_sdk::{CallError, Error, Reading, Value, Zone};

use super::Clock;
use super::tests::{at, readings};
use crate::ddl::saved::Checkpoint;
use crate::ddl::{Instance, Origin};
use crate::engine::{AttemptId, Boot, Input, Output};
use crate::sql;
use crate::store::codec;

/// Things happen at whole seconds, and no wait ends at one.
const RULES: &str = "
    CREATE STREAM s (k INTEGER, n INTEGER);
    CREATE TABLE doors (k INTEGER PRIMARY KEY, n INTEGER);
    CREATE QUERY held AS SELECT k FROM doors WHERE n % 3 > 0 HELD FOR 7500 MILLISECONDS;
    CREATE QUERY waited AS SELECT k FROM doors HELD FOR (n % 9 + 0.5) * 1 SECOND BY k;
    CREATE QUERY paused AS SELECT n FROM s THROTTLE (n % 9 + 0.5) * 1 SECOND BY k;
    CREATE QUERY smooth AS SELECT round(ema(n, 5 SECONDS) OVER (PARTITION BY k), 3) FROM s;
    CREATE QUERY is_late AS SELECT 1 WHERE now() >= to_timestamp(1800000039.5);
    CREATE QUERY recent AS SELECT count(*) FROM s [RANGE 5500 MILLISECONDS];
    CREATE QUERY thinned AS SELECT n FROM s THROTTLE 4500 MILLISECONDS BY k;
    CREATE QUERY bursts AS SELECT ISTREAM k, count(*) FROM s [SESSION 2500 MILLISECONDS BY k] GROUP BY k;
    CREATE QUERY moving AS SELECT sum(n) OVER (PARTITION BY k RANGE 6500 MILLISECONDS PRECEDING) FROM s;
    CREATE QUERY matched AS SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k MEASURES sum(n) AS total
        SHOW TIMEOUTS PATTERN (a b+) WITHIN 4500 MILLISECONDS);
    CREATE QUERY latest AS SELECT a.n, b.n FROM s a ASOF JOIN s b ON a.k = 1 - b.k AND a.at >= b.at;
    CREATE SERVICE INTERFACE box {
        ACTION ring(n INTEGER) : (ok BOOLEAN) TIMEOUT 3300 MILLISECONDS EXPIRE 9500 MILLISECONDS };
    CREATE VIRTUAL TABLE boxes (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR boxes USING box { ACTION ring(n) : (ok) };
    CREATE SERVICE hall IMPLEMENTS box USING http;
    CREATE QUERY rung AS SELECT s.n, b.ok FROM s, boxes b WHERE b.n = s.n AND s.k = 0;
    CREATE QUERY stamped AS SELECT now() FROM s;
    CREATE QUERY slides AS SELECT RSTREAM count(*) FROM s [RANGE 10 SECONDS SLIDE 10 SECONDS];";
const QUERIES: [&str; 14] = [
    "held", "waited", "paused", "smooth", "is_late", "recent", "thinned", "bursts", "moving",
    "matched", "latest", "rung", "stamped", "slides",
];
const START: i64 = 1_800_000_000;
/// Events end at this second, and all that they began is over by twice that.
const LAST_EVENT: i64 = 80;

struct Gateway {
    instance: Instance,
    clock: Clock,
    /// How far the wall clock is ahead, in seconds.
    error: i64,
    unanswered: Vec<AttemptId>,
    /// What happened at which second, but for what goes by the wall clock.
    story: Vec<(i64, String)>,
    /// The events that no slide has counted.
    uncounted: i64,
    is_late: bool,
}

impl Gateway {
    fn new() -> Self {
        let mut instance = Instance::new(Zone::UTC, at(START), "test");
        for statement in sql::parse(RULES).unwrap() {
            instance.run(&statement, Origin::Request).unwrap();
        }
        let clock = Clock::new(readings(START, 0), at(START), [None, None]);
        let (error, unanswered, story, uncounted, is_late) = Default::default();
        let mut gateway = Self { instance, clock, error, unanswered, story, uncounted, is_late };
        gateway.watch();
        gateway.commit(0);
        gateway
    }

    fn boot(&self) -> Boot {
        Boot { id: "boot".into(), at: at(START + self.error) }
    }

    fn watch(&mut self) {
        let boot = self.boot();
        self.instance.engine.set_boot(Some(boot));
        QUERIES.into_iter().for_each(|query| assert!(self.instance.engine.watch(query)));
    }

    fn restart(&mut self, second: i64) {
        let saved: Checkpoint = codec::decode(&codec::encode(&self.instance.save())).unwrap();
        let replanned = saved.replan(&Zone::UTC);
        self.instance = Instance::restore(saved, replanned, false);
        let (clocks, boot) = (readings(START + second + self.error, second as u64), self.boot());
        let engine = &mut self.instance.engine;
        self.clock = Clock::new(clocks, engine.now(), [engine.boot(), Some(&boot)]);
        let (now, step) = self.clock.tick(clocks);
        step.into_iter().for_each(|step| engine.move_clock(step));
        self.instance.restart(now, Duration::ZERO, Zone::UTC);
        self.unanswered.clear();
        self.watch();
        self.commit(second);
    }

    fn instant(&mut self, second: i64, input: Option<Input>) {
        let (now, step) = self.clock.tick(readings(START + second + self.error, second as u64));
        if let Some(step) = step {
            self.instance.engine.step_clock(step);
            let boot = self.boot();
            self.instance.engine.set_boot(Some(boot));
        }
        self.instance.engine.begin(now);
        input.into_iter().for_each(|input| self.instance.engine.handle(input).unwrap());
        self.commit(second);
        assert_eq!(self.is_late, second + self.error >= 40, "the present is the wall clock's");
    }

    fn commit(&mut self, second: i64) {
        self.instance.engine.commit();
        while let Some(output) = self.instance.engine.poll() {
            match output {
                Output::Call { attempt, call, .. } => {
                    self.unanswered.push(attempt);
                    self.story.push((second, format!("ring {:?}", call.inputs)));
                }
                Output::Changes { relation, changes, .. } => {
                    for (row, weight) in changes {
                        match (relation.name.as_str(), &row[0]) {
                            ("stamped", Value::Timestamp(time)) => {
                                let wall = at(START + second + self.error);
                                assert!(super::distance(*time, wall) < Duration::from_millis(1));
                            }
                            ("is_late", _) => self.is_late = weight > 0,
                            ("slides", Value::Integer(count)) => self.uncounted -= count,
                            (name, _) => {
                                self.story.push((second, format!("{name} {weight} {row:?}")))
                            }
                        }
                    }
                }
                Output::Abandon(attempt) => self.unanswered.retain(|other| *other != attempt),
                _ => {}
            }
        }
    }
}

fn play(seed: u64, has_steps: bool) -> Vec<(i64, String)> {
    let (mut gateway, mut second) = (Gateway::new(), 0);
    let (mut events, mut steps) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    while second < 2 * LAST_EVENT {
        let is_busy = second < LAST_EVENT;
        if has_steps && is_busy && steps.u8(..6) == 0 {
            let most = steps.choice([3, 30, 86_400, 400_000_000]).unwrap();
            gateway.error = steps.i64(-most..=most);
        }
        second += 1;
        if is_busy && events.u8(..12) == 0 {
            second += events.i64(0..4);
            gateway.restart(second);
        }
        let row = Reading::Row(vec![Some(events.i64(0..3).into()), Some(second.into())]);
        let input = match events.u8(..8) {
            _ if !is_busy => None,
            0 | 1 => Some(Input::Write { table: "s".into(), readings: vec![row] }),
            2 => Some(Input::Write { table: "doors".into(), readings: vec![row] }),
            3..7 => gateway.unanswered.pop().map(|attempt| {
                let result = match second % 3 {
                    0 => Err(CallError::Refused(Error::new("busy"))),
                    _ => Ok(vec![vec![true.into()]]),
                };
                Input::Answer { attempt, result }
            }),
            _ => None,
        };
        let is_event = matches!(&input, Some(Input::Write { table, .. }) if table.as_str() == "s");
        gateway.uncounted += i64::from(is_event);
        gateway.instant(second, input);
    }
    assert_eq!(gateway.uncounted, 0, "slides count each event once, seed {seed}");
    gateway.story.sort();
    gateway.story
}

#[test]
fn steps_of_the_clock_change_no_wait_and_leave_no_timestamp_behind_or_ahead() {
    for seed in 0..40 {
        let (stepped, right) = (play(seed, true), play(seed, false));
        assert!(
            right.iter().any(|(_, what)| what.starts_with("held")),
            "seed {seed} shows nothing"
        );
        assert_eq!(stepped, right, "seed {seed}");
    }
}
