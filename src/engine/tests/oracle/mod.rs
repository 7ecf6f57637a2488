//! Random queries over random histories, checked at every instant against a naive model and SQLite.
//!
//! `ORACLE_SEEDS=1000..9000` runs other seeds than the default ones.

mod campus;
mod case;
mod dialect;
mod drive;
mod forms;
mod generate;
mod model;
mod patterns;
mod whole_history;
mod window;

use std::fmt::Debug;
use std::ops::Range;
use std::panic::catch_unwind;

use case::{Case, END, LATENESS, Outcome};
use drive::{Played, Variant, play};
use model::SECOND;

use crate::sql;

const DEFAULT_SEEDS: Range<u64> = 0..150;
/// What the generator does not foresee, and the planner is right to refuse.
const REFUSALS: [&str; 3] = ["can be held", "cannot join a stream", "inputs, subqueries and calls"];

#[test]
fn every_instant_is_what_recomputation_gives() {
    check_seeds(Case::new, is_as_modelled);
}

#[test]
fn so_is_that_of_distinct_on_and_of_semi_anti_and_asof_joins() {
    check_seeds(Case::choosing, is_as_modelled);
}

fn is_as_modelled(case: &Case, seed: u64) -> Option<usize> {
    let mut expected = model::expected(case)?;
    let played = play_unless_refused(case)?;
    let mut found = played.outcome.clone();
    if !case.is_ordered {
        for step in expected.steps.iter_mut().chain(&mut found.steps) {
            step.entered = model::sorted(std::mem::take(&mut step.entered));
        }
    }
    assert_same(&found, &expected, "the model");
    if case.drains {
        let idle = play(case, Variant::Idle).unwrap();
        assert_eq!(played.state_bytes, idle.state_bytes, "state is left over");
    }
    assert_variants_agree(case, &played.outcome, seed);
    Some(expected.steps.len())
}

#[test]
fn an_action_is_taken_once_for_each_row_that_passes_and_has_no_fault() {
    check_seeds(Case::acting, |case, seed| {
        let (steps, played) = (model::expected(case)?.steps, play_unless_refused(case)?);
        let is_late = played.is_late;
        let rows = steps.iter().flat_map(|step| step.entered.iter().map(|row| (step.time, *row)));
        let expected = rows.filter(|(_, [a, b, _])| a.is_none() || *b != Some(0)).collect();
        // A query that waits for late rows acts that much later.
        let delay = if is_late { LATENESS } else { 0 };
        let sides = [(played.outcome.actions.clone(), delay), (expected, 0)];
        let [found, expected] = sides.map(|(mut actions, delay)| {
            actions.iter_mut().for_each(|(time, _)| *time -= delay * SECOND);
            actions.retain(|(time, _)| *time <= END * SECOND);
            actions.sort_unstable();
            actions
        });
        assert_same_list(&found, &expected, "the model");
        assert_variants_agree(case, &played.outcome, seed);
        Some(found.len())
    });
}

#[test]
fn any_clause_in_any_place_is_refused_or_has_one_meaning() {
    check_seeds(Case::wild, has_one_meaning);
}

#[test]
fn so_is_an_action_in_any_place() {
    check_seeds(Case::wild_and_acting, has_one_meaning);
}

fn has_one_meaning(case: &Case, seed: u64) -> Option<usize> {
    let played = play(case, Variant::Plain).ok().filter(|played| !played.has_stopped)?;
    assert_variants_agree(case, &played.outcome, seed);
    Some(played.outcome.steps.len())
}

#[test]
fn a_graph_in_aql_has_one_meaning() {
    check_seeds(Case::graph, |case, seed| {
        let outcome = play(case, Variant::Plain).unwrap().outcome;
        assert_variants_agree(case, &outcome, seed);
        Some(outcome.steps.len())
    });
}

fn play_unless_refused(case: &Case) -> Option<Played> {
    match play(case, Variant::Plain) {
        Err(error) if REFUSALS.iter().any(|refusal| error.message.contains(refusal)) => None,
        played => Some(played.unwrap()),
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ORACLE_SEEDS") else { return DEFAULT_SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// `check` says how many instants had output, unless the case is too large or is refused.
fn check_seeds(make: fn(u64) -> Case, check: fn(&Case, u64) -> Option<usize>) {
    check_these_seeds(seeds(), make, check);
}

fn check_these_seeds(
    seeds: Range<u64>,
    make: fn(u64) -> Case,
    check: fn(&Case, u64) -> Option<usize>,
) {
    let (mut failed, mut judged) = (Vec::new(), Vec::new());
    for seed in seeds.clone() {
        let case = make(seed);
        let verdict = catch_unwind(|| {
            case.all_statements().for_each(assert_reads_back);
            check(&case, seed)
        });
        match verdict {
            Ok(instants) => judged.extend(instants),
            Err(_) => {
                eprintln!("seed {seed} failed, {case}");
                failed.push(seed);
            }
        }
    }
    let instants: usize = judged.iter().sum();
    let lively = judged.iter().filter(|instants| **instants > 0).count();
    println!("{} cases were judged; {lively} had output, at {instants} instants", judged.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(lively >= seeds.count() / 4, "only {lively} cases had output to judge");
}

fn assert_variants_agree(case: &Case, outcome: &Outcome, seed: u64) {
    // A door that is called later opens later.
    let lagging = (!case.acts).then_some(Variant::Lagging(seed));
    for variant in [Variant::Unoptimised, Variant::Restored(seed)].into_iter().chain(lagging) {
        let other = play(case, variant).unwrap();
        // Without the optimiser, a cross product may be too large.
        if !(other.has_stopped && variant == Variant::Unoptimised) {
            assert_same(outcome, &other.outcome, &format!("{variant:?}"));
        }
    }
}

fn assert_reads_back(statement: &str) {
    let parsed = sql::parse(statement).unwrap();
    let printed = parsed[0].to_string();
    assert!(sql::parse(&printed).unwrap() == parsed, "{printed}\nreads differently");
}

fn assert_same(found: &Outcome, expected: &Outcome, judge: &str) {
    assert_same_list(&found.steps, &expected.steps, judge);
    assert_same_list(&found.answers, &expected.answers, judge);
    assert_same_list(&found.actions, &expected.actions, judge);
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
