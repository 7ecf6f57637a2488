//! Seeded histories of a building whose devices come, go, hang, fail and answer late.
//!
//! A seed makes a [`History`]. Playing it gives a [`Record`] of what the devices saw and what came
//! out of the engine, and each promise about calls is checked against that record alone.
//!
//! `TRANSOM_HISTORIES=50000` plays more seeds, and `TRANSOM_HISTORIES=17..18` plays just one.
//! Each is then also played without the optimiser and with restarts, as by default only some are.

mod building;
mod call_promises;
mod device;
mod history;
mod naive;
mod query;
mod record;
mod result_promises;
mod timing_promises;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use building::{Variant, load, play};
use history::{HISTORIES_PER_RULES, History};
use record::Record;

use crate::ddl::Instance;

/// Whether a promise was kept, and if not, how it was broken.
type Kept = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($how:tt)+) => {
        if $condition {} else { return Err(format!($($how)+)) }
    };
}
use ensure;

/// The seeds that the environment asks for, if it does.
fn chosen_seeds() -> Option<Range<u64>> {
    let wanted = std::env::var("TRANSOM_HISTORIES").ok()?;
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    Some(first.parse().unwrap()..end.parse().unwrap())
}

fn goes_the_same(history: &History, record: &Record, instance: Instance, variant: Variant) -> Kept {
    let (plain, varied) = (record.story(), play(history, instance, variant).story());
    let difference = plain.iter().zip(&varied).find(|(plain, varied)| plain != varied);
    ensure!(plain == varied, "{variant:?} differs: {difference:?}");
    Ok(())
}

fn check(history: &History, instance: &Instance, is_thorough: bool) -> Kept {
    let record = play(history, instance.clone(), Variant::Plain);
    call_promises::check(history, &record)?;
    timing_promises::check(history, &record)?;
    result_promises::check(history, &record)?;
    if is_thorough || history.seed % 8 == 1 {
        goes_the_same(history, &record, load(history, Variant::Unoptimised), Variant::Unoptimised)?;
    }
    if is_thorough || history.seed % 40 == 2 {
        goes_the_same(history, &record, instance.clone(), Variant::Restored)?;
    }
    Ok(())
}

/// The first few of `seeds` that break a promise, and how.
fn failures(seeds: impl Iterator<Item = u64>, is_thorough: bool) -> Vec<(u64, String)> {
    let mut loaded = None;
    let failure = |seed| {
        let history = History::generate(seed);
        let rules = seed / HISTORIES_PER_RULES;
        loaded.take_if(|(earlier, _)| *earlier != rules);
        let kept = catch_unwind(AssertUnwindSafe(|| {
            let (_, instance) =
                loaded.get_or_insert_with(|| (rules, load(&history, Variant::Plain)));
            check(&history, instance, is_thorough)
        }));
        Some((seed, kept.unwrap_or_else(|_| Err("a panic".into())).err()?))
    };
    seeds.filter_map(failure).take(20).collect()
}

/// Sums up the seeds that fail, and tells the whole story of the first.
#[test]
fn histories_keep_every_promise() {
    let (seeds, is_thorough) = chosen_seeds().map_or((0..2000, false), |seeds| (seeds, true));
    let threads = thread::available_parallelism().map_or(1, |threads| threads.get() as u64);
    let failures: Vec<_> = thread::scope(|scope| {
        let spawn = |n| {
            let is_its_own = move |seed: &u64| seed / (2 * HISTORIES_PER_RULES) % threads == n;
            let share = seeds.clone().filter(is_its_own);
            scope.spawn(move || failures(share, is_thorough))
        };
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let Some((seed, how)) = failures.iter().min() else { return };
    failures.iter().for_each(|(seed, how)| println!("seed {seed}: {how}"));
    let history = History::generate(*seed);
    println!("\n{}", history.rules());
    history.steps.iter().for_each(|(at, step)| println!("-- {at}: {step:?}"));
    let record = play(&history, load(&history, Variant::Plain), Variant::Plain);
    println!("{}", record.story().join("\n"));
    record.decisions.iter().for_each(|decision| println!("{decision}"));
    panic!("seed {seed}: {how}");
}
