//! Runs that crash at random end as an uninterrupted one does, apart from the `unknown`s they report.
//!
//! A crash loses all that was not committed, and may tear the commit under way. The clock is then
//! put back to the last thing that the outside saw, and senders repeat what was not acknowledged.
//! The link to a broker is lost at random too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use transom_sdk::{Text, Value};

use super::broker::Broker;
use super::site::{Files, LOG, Site, at, is_passed, show};
use crate::engine::{AttemptId, Input};
use crate::store::Barrier;

const RULES: &str = "
    CREATE STREAM air (n INTEGER, room INTEGER, co2 INTEGER);
    CREATE STREAM chatter (n INTEGER);
    CREATE TABLE doors (door INTEGER PRIMARY KEY, open BOOLEAN);
    CREATE QUERY mean AS SELECT room, avg(co2), count(*) FROM air [RANGE 3 SECONDS] GROUP BY room;
    CREATE QUERY peaks WITH (retain = '1 day') AS
        SELECT RSTREAM window_end(), max(co2) FROM air [RANGE 2 SECONDS SLIDE 1 SECOND] HAVING count(*) > 0;
    CREATE QUERY fans WITH (retain = '1 day') AS
        SELECT n, latch(co2 > 800, co2 < 300) OVER (PARTITION BY room) FROM air;
    CREATE QUERY ajar WITH (retain = '1 day') AS
        SELECT ISTREAM door FROM doors WHERE open HELD FOR 750 MILLISECONDS;
    CREATE QUERY alerts AS SELECT n, room FROM air WHERE co2 > 500 THROTTLE 1 SECOND BY room;
    CREATE QUERY even AS SELECT n FROM chatter WHERE n % 2 = 0;
    CREATE SINK to_mean FROM mean USING mqtt; CREATE SINK to_ajar FROM ajar USING mqtt;
    CREATE SINK to_even FROM even USING mqtt;

    CREATE SERVICE INTERFACE box {
        FUNCTION loud(n INTEGER) : (yes BOOLEAN) TIMEOUT 1 HOUR
        ACTION ring(n INTEGER) : (ok BOOLEAN) TIMEOUT 1 HOUR
        ACTION light(n INTEGER) : (ok BOOLEAN) TIMEOUT 1 HOUR AT LEAST ONCE
    };
    CREATE VIRTUAL TABLE boxes
        (n INTEGER VIRTUAL, loud BOOLEAN VIRTUAL, rang BOOLEAN VIRTUAL, lit BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR boxes USING box
        { FUNCTION loud(n) : (loud) ACTION ring(n) : (rang) ACTION light(n) : (lit) };
    CREATE SERVICE hall IMPLEMENTS box USING http;
    CREATE QUERY rung WITH (retain = '1 day') AS
        SELECT a.n, b.rang FROM alerts a, boxes b WHERE b.n = a.n AND b.loud;
    CREATE QUERY lit WITH (retain = '1 day') AS
        SELECT a.n, b.lit FROM air a, boxes b WHERE b.n = a.n AND a.co2 > 800;
    CREATE QUERY doubtful WITH (retain = '1 day') AS
        SELECT input ->> 'n' FROM sys.calls WHERE \"function\" = 'ring' AND outcome = 'unknown';

    CREATE STREAM pulses (kwh INTEGER) USING mqtt;
    CREATE STREAM beats (sensor INTEGER) USING mqtt;
    CREATE TABLE gates (gate INTEGER PRIMARY KEY, open BOOLEAN) USING mqtt;
    CREATE QUERY used AS SELECT sum(kwh) FROM pulses;
    CREATE QUERY swings WITH (retain = '1 day') AS SELECT ISTREAM gate, open FROM gates;
    CREATE QUERY silent WITH (retain = '1 day') AS
        SELECT DSTREAM DISTINCT sensor FROM beats [RANGE 2 SECONDS];
    CREATE SERVICE INTERFACE doser { ACTION dose(n INTEGER) : (ok BOOLEAN) TIMEOUT 1 HOUR };
    CREATE VIRTUAL TABLE dosers (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR dosers USING doser { ACTION dose(n) : (ok) };
    CREATE SERVICE pump IMPLEMENTS doser USING http;
    CREATE QUERY dosed AS SELECT d.ok FROM pulses p, dosers d WHERE d.n = p.kwh;
    CREATE QUERY doses WITH (retain = '1 day') AS
        SELECT outcome FROM sys.calls WHERE \"function\" = 'dose';";

const EXACT: [&str; 9] =
    ["doors", "mean", "peaks", "fans", "ajar", "lit", "requested", "used", "swings"];
const SINKS: [&str; 3] = ["to_mean", "to_ajar", "to_even"];
const DEAD_SENSOR: i64 = 2;
const EVENTS: i64 = 150;
/// Time goes in steps of this many milliseconds. An event comes at each of the first ones.
const STEP: i64 = 100;

/// Event `n` is the same in every run with this seed.
fn happen(site: &mut Site, seed: u64, n: i64) {
    let (mut random, now) = (Rng::with_seed(seed << 16 | n as u64), at(n * STEP));
    match random.u8(..10) {
        _ if n % 50 == 1 => site.run(
            now,
            &format!(
                "CREATE OR REPLACE QUERY requested AS SELECT sum(co2) + {n} FROM air [ROWS 9]"
            ),
        ),
        0 => site.run(now, "UPDATE doors SET open = NOT open WHERE door = 1"),
        1 | 2 => site.insert(now, "doors", &[random.i64(0..3).into(), random.bool().into()]),
        3..=5 => site.insert(now, "chatter", &[n.into()]),
        _ => site.insert(
            now,
            "air",
            &[n.into(), random.i64(0..3).into(), random.i64(0..1000).into()],
        ),
    }
}

/// What devices publish at step `n`. The pulses are all equal, and most of a gate's reports are no news.
fn publish(broker: &mut Broker, seed: u64, n: i64) {
    let mut random = Rng::with_seed(!(seed << 16 | n as u64));
    match random.u8(..4) {
        _ if n == 1 => broker.publish("beats", vec![DEAD_SENSOR.into()]),
        0 => broker.publish("pulses", vec![1.into()]),
        _ => broker.publish("gates", vec![0.into(), (random.u8(..4) == 0).into()]),
    }
}

/// What lies outside the gateway, and so outlasts its crashes.
#[derive(Default)]
struct World {
    /// The calls that the device carried out: the function, its input, and the key.
    done: Vec<(Text, String, Text)>,
    received: BTreeMap<&'static str, Vec<String>>,
    /// The last step of which anything was committed or acknowledged.
    settled: i64,
    broker: Broker,
    /// The last step at which devices have published.
    published: i64,
    crashes: usize,
    torn: usize,
}

impl World {
    fn did(&self, function: &str) -> Vec<String> {
        let calls = self.done.iter().filter(|(called, ..)| &**called == function);
        calls.map(|(_, input, _)| input.clone()).collect()
    }

    fn receive(&mut self, site: &mut Site, sink: &'static str, limit: usize) {
        let lines = site.send(sink, limit).into_iter();
        let lines = lines.map(|it| format!("{} {} {}", it.at, it.is_deletion, show(&it.row)));
        self.received.entry(sink).or_default().extend(lines);
    }
}

/// The files after a power cut in the middle of a commit.
fn tear(site: &mut Site, random: &mut Rng) -> Files {
    let mut files = site.files();
    site.commit();
    let (old, new) = (files.get(LOG), site.files().get(LOG).clone());
    let differs = |offset: &usize| old.get(*offset) != new.get(*offset);
    if let Some((first, last)) = (0..new.len()).find(differs).zip((0..new.len()).rfind(differs)) {
        let cut = random.usize(first.max(32)..=last);
        old.splice(..cut.min(old.len()), new[..cut].iter().copied());
    }
    files
}

fn simulate(seed: u64, crash_rate: f64) -> (World, Site) {
    let (mut world, mut site, mut random) =
        (World::default(), Site::new(RULES), Rng::with_seed(seed));
    let mut unacknowledged: VecDeque<(i64, Barrier)> = VecDeque::new();
    let mut answers: Vec<(AttemptId, bool)> = Vec::new();
    let mut step = 0;
    site.commit();
    let is_queued = |broker: &Broker| ["pulses", "gates"].map(|it| broker.has_message_for(it));
    while step < EVENTS + 60
        || !site.calls.is_empty()
        || !answers.is_empty()
        || is_queued(&world.broker).contains(&true)
    {
        step += 1;
        site.work = Duration::from_millis(random.u64(..10));
        match step <= EVENTS {
            true => happen(&mut site, seed, step),
            false => _ = site.instant(at(step * STEP), |_| ()),
        }
        if (world.published + 1..=EVENTS).contains(&step) {
            publish(&mut world.broker, seed, step);
            world.published = step;
        }
        world.broker.publish("beats", vec![1.into()]);
        let outage_rate = if step <= EVENTS { crash_rate / 2.0 } else { 0.0 };
        world.broker.step(&mut site, at(step * STEP + 1), outage_rate, &mut random);
        for (attempt, answer) in answers.extract_if(.., |_| random.bool()).collect::<Vec<_>>() {
            let result = Ok(vec![vec![answer.into()]]);
            site.input(at(step * STEP + 1), Input::Answer { attempt, result });
        }
        if random.bool() {
            SINKS.into_iter().for_each(|sink| world.receive(&mut site, sink, random.usize(..5)));
        }
        unacknowledged.push_back((step, site.journal.store().barrier()));

        if random.f64() < crash_rate {
            let files = if random.bool() { tear(&mut site, &mut random) } else { site.files() };
            (step, unacknowledged, answers) = (world.settled, VecDeque::new(), Vec::new());
            site = Site::open(&files, RULES, at(step * STEP + 2)).unwrap();
            world.broker.disconnect();
            assert!(site.changes.is_empty() && site.journal.in_doubt.is_empty(), "seed {seed}");
            assert!(site.problems.iter().all(|problem| problem.contains("cut short")));
            (world.crashes, world.torn) = (world.crashes + 1, world.torn + site.problems.len());
            continue;
        }
        if random.u8(..3) == 0 {
            site.commit();
        }
        while let Some((step, _)) = unacknowledged.pop_front_if(|(_, barrier)| is_passed(barrier)) {
            world.settled = step;
        }
        for (attempt, _, call, _) in site.calls.extract_if(.., |(.., barrier)| is_passed(barrier)) {
            let is_odd = matches!(call.inputs[0], Value::Integer(n) if n % 4 > 0);
            answers.push((attempt, call.function.is_action || is_odd));
            world.done.push((call.function.name.clone(), show(&call.inputs), call.key));
        }
    }
    site.commit();
    SINKS.into_iter().for_each(|sink| world.receive(&mut site, sink, usize::MAX));
    (world, site)
}

fn first_occurrences(items: &[String]) -> Vec<&String> {
    let mut seen = BTreeSet::new();
    items.iter().filter(|item| seen.insert(*item)).collect()
}

#[test]
fn crashes_change_nothing_but_what_is_reported_unknown() {
    let seeds = std::env::var("TRANSOM_CRASH_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let (mut crashes, mut torn, mut unknowns, mut outages, mut repeats) = (0, 0, 0, 0, 0);
    for seed in 0..seeds {
        let ((calm, mut calm_site), (rough, mut site)) =
            (simulate(seed, 0.0), simulate(seed, 0.04));
        for table in EXACT {
            assert_eq!(site.shown(table), calm_site.shown(table), "`{table}`, seed {seed}");
        }
        for sink in SINKS {
            let [calm, rough] =
                [&calm, &rough].map(|world| first_occurrences(&world.received[sink]));
            assert_eq!(rough, calm, "`{sink}`, seed {seed}");
        }

        let doubtful = site.shown("doubtful");
        let (rang, should_ring) = (rough.did("ring"), calm.did("ring"));
        let expected = should_ring.iter().filter(|n| rang.contains(n) || !doubtful.contains(n));
        assert_eq!(rang, expected.cloned().collect::<Vec<_>>(), "seed {seed}");
        let mut results = calm_site.shown("rung");
        results.retain(|row| !doubtful.iter().any(|n| *row == format!("{n} true")));
        assert_eq!(site.shown("rung"), results, "seed {seed}");

        assert_eq!(site.shown("silent"), [DEAD_SENSOR.to_string()], "seed {seed}");
        let (doses, outcomes) = (rough.did("dose").len(), site.shown("doses"));
        let sure = outcomes.iter().filter(|outcome| *outcome == "ok").count();
        assert_eq!(outcomes.len(), calm.did("dose").len(), "a call a pulse, seed {seed}");
        assert!((sure..=outcomes.len()).contains(&doses), "seed {seed}");

        let lit = rough.did("light");
        assert_eq!(first_occurrences(&lit), first_occurrences(&calm.did("light")), "seed {seed}");
        let actions = rough.done.iter().filter(|(function, ..)| &**function != "loud");
        let keys: BTreeSet<_> = actions.map(|(.., key)| key).collect();
        assert_eq!(
            keys.len(),
            doses + rang.len() + first_occurrences(&lit).len(),
            "a key an action"
        );

        (crashes, torn, unknowns) =
            (crashes + rough.crashes, torn + rough.torn, unknowns + doubtful.len());
        (outages, repeats) = (outages + rough.broker.outages, repeats + rough.broker.repeats);
    }
    println!("{crashes} crashes, {torn} torn commits, {unknowns} unknown actions");
    println!("{outages} lost links, {repeats} messages recognised as repeats");
    assert!(
        torn > 0 && unknowns > 0 && outages > 0 && repeats > 0,
        "the runs were too gentle to show anything"
    );
}
