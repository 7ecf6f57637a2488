//! Random queries over random histories, checked at every instant against a naive model and SQLite.
//!
//! `ORACLE_SEEDS=1000..9000` runs other seeds than the default ones.

mod case;
mod dialect;
mod drive;
mod forms;
mod generate;
mod model;
mod window;

use std::fmt::Debug;
use std::ops::Range;
use std::panic::catch_unwind;

use case::{Case, Outcome};
use drive::{Variant, play};

use crate::sql;

const DEFAULT_SEEDS: Range<u64> = 0..200;
/// What the generator does not foresee, and the planner is right to refuse.
const REFUSALS: [&str; 3] = ["can be held", "cannot join a stream", "inputs, subqueries and calls"];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ORACLE_SEEDS") else { return DEFAULT_SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_instant_is_what_recomputation_gives() {
    let (mut failed, mut judged) = (Vec::new(), Vec::new());
    for seed in seeds() {
        let case = Case::new(seed);
        match catch_unwind(|| check(&case, seed)) {
            Ok(instants) => judged.extend(instants),
            Err(_) => {
                eprintln!("seed {seed} failed, {case}");
                failed.push(seed);
            }
        }
    }
    let (instants, lively) =
        (judged.iter().sum::<usize>(), judged.iter().filter(|instants| **instants > 0).count());
    println!("{} cases were judged; {lively} had output, at {instants} instants", judged.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(lively * 2 >= seeds().count(), "only {lively} cases had output to judge");
}

/// Says how many instants had output, unless the case is too large or is rightly refused.
fn check(case: &Case, seed: u64) -> Option<usize> {
    case.all_statements().for_each(assert_reads_back);
    let mut expected = model::expected(case)?;
    let played = match play(case, Variant::Plain) {
        Err(error) if REFUSALS.iter().any(|refusal| error.message.contains(refusal)) => {
            return None;
        }
        played => played.unwrap(),
    };
    let mut found = played.outcome.clone();
    if !case.is_ordered {
        for step in expected.steps.iter_mut().chain(&mut found.steps) {
            step.entered = model::sorted(std::mem::take(&mut step.entered));
        }
    }
    assert_same(&found, &expected, "the model");
    for variant in [Variant::Unoptimised, Variant::Restored(seed)] {
        assert_same(
            &played.outcome,
            &play(case, variant).unwrap().outcome,
            &format!("{variant:?}"),
        );
    }
    if case.drains {
        let idle = play(case, Variant::Idle).unwrap();
        assert_eq!(played.state_bytes, idle.state_bytes, "state is left over");
    }
    Some(expected.steps.len())
}

fn assert_reads_back(statement: &str) {
    let parsed = sql::parse(statement).unwrap();
    let printed = parsed[0].to_string();
    assert!(sql::parse(&printed).unwrap() == parsed, "{printed}\nreads differently");
}

fn assert_same(found: &Outcome, expected: &Outcome, judge: &str) {
    assert_same_list(&found.steps, &expected.steps, judge);
    assert_same_list(&found.answers, &expected.answers, judge);
}

fn assert_same_list<T: PartialEq + Debug>(found: &[T], expected: &[T], judge: &str) {
    for index in 0..found.len().max(expected.len()) {
        let (found, expected) = (found.get(index), expected.get(index));
        let show = |item| format!("{item:?}").replace("Some", "");
        assert!(
            found == expected,
            "the engine gives\n{}\nand {judge}\n{}",
            show(found),
            show(expected)
        );
    }
}
