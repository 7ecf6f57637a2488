//! How long cameras take to clear a burst of events: each event to its cheapest camera, with
//! `BALANCED`, and with the best assignment that brute force finds.
//!
//! Time is virtual, so the figures depend only on the seeds. A photo takes its camera a settling
//! time and a slew from where the head points by then, while its cost is quoted from where the head
//! points when it is asked. So `BALANCED` works from estimates, as it does with real cameras.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use transom::workbench::{Sent, Workbench};
use transom_sdk::{Timestamp, Value};

const BURSTS: u64 = 200;
const SETTLING_SECONDS: f64 = 0.5;
const DEGREES_A_SECOND: f64 = 120.0;
const LARGEST_SEARCH: f64 = 100_000.0;

/// For each camera and place the pan at which it sees the place, if it does.
struct Burst {
    pans: Vec<Vec<Option<f64>>>,
    places: usize,
}

impl Burst {
    /// Every head starts at 0°. A camera sees a place three times in four, and some camera always does.
    fn random(cameras: usize, places: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let surely: Vec<_> = (0..places).map(|_| random.usize(..cameras)).collect();
        let mut pan =
            |is_sure: bool| (is_sure || random.f64() < 0.75).then(|| random.f64() * 340.0 - 170.0);
        Self {
            pans: (0..cameras)
                .map(|camera| surely.iter().map(|sure| pan(*sure == camera)).collect())
                .collect(),
            places,
        }
    }

    /// When the last photo is taken if each place goes to the given camera, in the order of the events.
    fn time_to_clear(&self, assignment: impl Iterator<Item = usize>) -> Option<f64> {
        let mut heads = vec![(0.0, 0.0); self.pans.len()];
        for (place, camera) in assignment.enumerate() {
            let (pan, (at, busy)) = (self.pans[camera][place]?, heads[camera]);
            heads[camera] = (pan, busy + photo_seconds(at, pan));
        }
        heads.into_iter().map(|(_, busy)| busy).reduce(f64::max)
    }

    fn best(&self) -> Option<f64> {
        let cameras = self.pans.len();
        let assignments = (cameras as f64).powi(self.places as i32);
        let digits = |number: usize| {
            (0..self.places as u32).map(move |place| number / cameras.pow(place) % cameras)
        };
        let searched = if assignments <= LARGEST_SEARCH { assignments as usize } else { 0 };
        (0..searched).filter_map(|number| self.time_to_clear(digits(number))).reduce(f64::min)
    }
}

fn photo_seconds(from: f64, to: f64) -> f64 {
    SETTLING_SECONDS + (to - from).abs() / DEGREES_A_SECOND
}

fn rules(balanced: &str) -> String {
    format!(
        "CREATE STREAM motion (place INTEGER);
         CREATE SERVICE INTERFACE eye {{
           FUNCTION cost(place INTEGER) : (seconds FLOAT)
           ACTION shoot(place INTEGER) : (done BOOLEAN)
         }};
         CREATE VIRTUAL TABLE camera (place INTEGER VIRTUAL, cost FLOAT VIRTUAL, done BOOLEAN VIRTUAL)
         BINDING PATTERNS FOR camera USING eye {{ FUNCTION cost(place) : (cost) ACTION shoot(place) : (done) }};
         CREATE QUERY shots AS
         SELECT m.place, best.done FROM motion m, camera c WHERE c.place = m.place AND c.cost IS NOT NULL
         GROUP BY m.place COLLAPSE (c.done) INTO best USING c.cost {balanced};
         CREATE QUERY taken AS SELECT count(*) FROM shots"
    )
}

/// Runs the engine on a burst whose events each have an instant of their own, as they do live.
fn engine_time(burst: &Burst, balanced: &str) -> Result<f64> {
    let mut bench = Workbench::new(&rules(balanced))?;
    (0..burst.pans.len()).try_for_each(|camera| bench.add_service(&camera.to_string(), "eye"))?;
    let mut heads = vec![0.0; burst.pans.len()];
    let mut answers: BTreeMap<(i64, usize), (Sent, Value)> = BTreeMap::new();
    let (mut events, mut now, mut serial) = (0..burst.places as i64, 0, 0);
    loop {
        for sent in bench.move_to(Timestamp::from_nanos(now))? {
            let camera: usize = sent.service.parse()?;
            let pan =
                burst.pans[camera][sent.call.inputs[0].as_f64().context("no place")? as usize];
            let seconds = pan.map(|pan| photo_seconds(heads[camera], pan));
            serial += 1;
            match pan.zip(seconds).filter(|_| sent.call.function.is_action) {
                None => answers.insert((now, serial), (sent, seconds.into())),
                Some((pan, seconds)) => {
                    heads[camera] = pan;
                    answers.insert((now + (seconds * 1e9) as i64, serial), (sent, true.into()))
                }
            };
        }
        if let Some(place) = events.next() {
            bench.insert("motion", [place.into()])?;
        } else if let Some(((at, _), (sent, value))) = answers.pop_first() {
            now = at;
            bench.move_to(Timestamp::from_nanos(now))?;
            bench.answer(&sent, value)?;
        } else {
            ensure!(
                bench.rows("taken")? == [[Value::from(burst.places as i64)]],
                "a photo is missing"
            );
            return Ok(now as f64 / 1e9);
        }
    }
}

fn main() -> Result<()> {
    println!("Seconds to clear a burst: the mean of {BURSTS} seeded bursts");
    println!("cameras events  cheapest  BALANCED      best");
    for (cameras, places) in [(2, 6), (3, 6), (3, 9), (4, 8), (8, 40)] {
        let bursts: Vec<_> = (0..BURSTS).map(|seed| Burst::random(cameras, places, seed)).collect();
        let mean = |balanced| {
            bursts
                .iter()
                .map(|burst| engine_time(burst, balanced))
                .sum::<Result<f64>>()
                .map(|sum| sum / BURSTS as f64)
        };
        let best = bursts.iter().map(Burst::best).sum::<Option<f64>>();
        let best = best.map_or("-".to_owned(), |sum| format!("{:.2}", sum / BURSTS as f64));
        println!("{cameras:>7}{places:>7}{:>10.2}{:>10.2}{best:>10}", mean("")?, mean("BALANCED")?);
    }
    Ok(())
}
