//! The same random queries, split over gateways that crash, on a network that loses messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::case::{Action, Case, END, Event, LATE, LATENESS, Outcome, RELATIONS, SCHEMA, Step};
use super::drive::{Variant, play, record, send};
use super::generate::CHOSEN;
use super::model::{SECOND, sorted};
use super::{assert_same, check_seeds, check_these_seeds, patterns, seeds, whole_history};
use crate::campus::simulation::Campus;
use crate::catalog::MANAGER;
use crate::engine::batch::Bag;
use crate::engine::tests::rig::millis;

/// In order.
const NODES: [&str; 4] = ["east", MANAGER, "north", "west"];
/// The seconds after the end in which the network is sound, and all catches up.
const CALM: i64 = 12;

#[test]
fn a_query_gives_the_same_on_one_engine_and_on_several() {
    check_seeds(Case::new, compare);
}

#[test]
fn so_does_any_clause_in_any_place() {
    check_seeds(Case::wild, compare);
}

#[test]
fn so_does_a_graph_in_aql() {
    check_seeds(Case::graph, compare);
}

#[test]
fn so_do_patterns_frames_and_the_joins_that_choose() {
    const KINDS: [fn(u64) -> Case; 3] = [patterns::case, whole_history::case, Case::choosing];
    let Range { start, end } = seeds();
    check_these_seeds(
        start..start + (end - start).div_ceil(5),
        |seed| KINDS[seed as usize % 3](seed),
        compare,
    );
}

/// Where a relation lives, and whether its column `a` says which node has a row.
struct Home {
    nodes: Vec<&'static str>,
    is_by_a: bool,
}

impl Home {
    fn random(relation: usize, usual: &[&'static str], rng: &mut Rng) -> Self {
        // Late rows of one timestamp are in order of arrival, which no two nodes could agree on.
        let nodes = match rng.u8(..4) {
            _ if relation == LATE => vec![NODES[rng.usize(..4)]],
            0 => vec![NODES[rng.usize(..4)]],
            _ => usual.to_vec(),
        };
        Self { nodes, is_by_a: rng.bool() }
    }

    /// A table's rows always go by `a`, or a deletion could miss its row.
    fn nodes_of(&self, event: &Event, rng: &mut Rng) -> Vec<&'static str> {
        let place = match &event.action {
            Action::Rewrite { .. } | Action::Ask { .. } => return self.nodes.clone(),
            Action::Arrive(_) if !self.is_by_a => rng.usize(..),
            Action::Arrive(row)
            | Action::ArriveTooLate(row)
            | Action::Insert(row)
            | Action::Delete(row) => row[0].unwrap_or(7) as usize,
        };
        vec![self.nodes[place % self.nodes.len()]]
    }
}

fn compare(case: &Case, seed: u64) -> Option<usize> {
    let mut rng = Rng::with_seed(seed);
    let usual = [&NODES[..], &["east", "north", "west"], &["north", "west"]][rng.usize(..3)];
    let homes: Vec<_> = (0..RELATIONS.len()).map(|it| Home::random(it, usual, &mut rng)).collect();
    let reads_others = |event: &&Event| matches!(&event.action, Action::Ask { statement, .. } | Action::Rewrite { statement, .. } if statement.contains("SELECT"));
    let mut routed = Vec::new();
    for event in case.history.iter().filter(|event| !reads_others(event)) {
        routed.push((homes[event.relation].nodes_of(event, &mut rng), event.clone()));
    }
    // One engine hears an instant's rows in the order of their nodes.
    routed.sort_by_key(|(nodes, event)| {
        (event.arrives, Some(nodes[0]).filter(|_| matches!(event.action, Action::Arrive(_))))
    });
    let history = routed.iter().map(|(_, event)| event.clone()).collect();
    let alone = Case {
        statements: case.statements.clone(),
        created: case.created,
        history,
        ..Case::default()
    };
    let mut expected =
        play(&alone, Variant::Plain).ok().filter(|played| !played.has_stopped)?.outcome;

    let (mut found, takes_late) = play_split(case, &homes, &routed, &mut rng);
    if takes_late {
        [&mut expected, &mut found].into_iter().for_each(net_by_time);
    } else if !case.is_ordered {
        for step in expected.steps.iter_mut().chain(&mut found.steps) {
            step.entered = sorted(std::mem::take(&mut step.entered));
        }
    }
    assert_same(&expected, &found, "the campus");
    Some(expected.steps.len())
}

/// An absent node's rows keep their time, but come after later ones.
fn net_by_time(outcome: &mut Outcome) {
    let mut times = BTreeMap::<_, BTreeMap<_, isize>>::new();
    for Step { time, left, entered } in outcome.steps.drain(..) {
        for (row, weight) in left.iter().map(|it| (it, -1)).chain(entered.iter().map(|it| (it, 1)))
        {
            *times.entry(time).or_default().entry(*row).or_default() += weight;
        }
    }
    for (time, weights) in times {
        let [left, entered] = [-1, 1].map(|sign| {
            let copies = |weight: isize| (sign * weight).max(0) as usize;
            weights.iter().flat_map(|(row, weight)| vec![*row; copies(*weight)]).collect::<Vec<_>>()
        });
        if left.len() + entered.len() > 0 {
            outcome.steps.push(Step { time, left, entered });
        }
    }
}

fn set_up(homes: &[Home]) -> Campus {
    let gateways = NODES.into_iter().filter(|node| *node != MANAGER);
    let mut campus = Campus::new(gateways.clone().map(Into::into), millis(0), true);
    for node in gateways {
        campus.run(node, SCHEMA).unwrap();
        campus.run(MANAGER, &format!("CREATE NODE {node} USING transom")).unwrap();
    }
    for (definition, Home { nodes, is_by_a }) in SCHEMA.split(';').zip(homes) {
        let by = if *is_by_a { "BY a" } else { "" };
        let definition = format!("{definition} AT {} {by} WITH (rate = 1000)", nodes.join(", "));
        eprintln!("{}", definition.trim());
        campus.run(MANAGER, &definition).unwrap();
    }
    campus
}

fn deploy(campus: &mut Campus, case: &Case, rng: &mut Rng) {
    for statement in &case.statements {
        let step = if statement.contains(CHOSEN) { format!("{CHOSEN} AT ") } else { String::new() };
        let pin = format!("pin = '{step}{}'", NODES[rng.usize(..4)]);
        let pinned = match statement.contains("WITH (max_state") {
            _ if rng.u8(..4) > 0 => statement.clone(),
            true => statement.replacen("max_state", &format!("{pin}, max_state"), 1),
            false => statement.replacen(" AS ", &format!(" WITH ({pin}) AS "), 1),
        };
        campus.run(MANAGER, &pinned).unwrap();
    }
    eprintln!("{:#?}", campus.deployments());
    campus.reconcile().unwrap();
}

/// Also says whether a query goes on without an absent node.
fn play_split(
    case: &Case,
    homes: &[Home],
    routed: &[(Vec<&str>, Event)],
    rng: &mut Rng,
) -> (Outcome, bool) {
    let (mut campus, mut outcome, mut result) = (set_up(homes), Outcome::default(), Bag::default());
    let (mut cut_off, loss) = (None, rng.u8(..40));
    while campus.now.nanos() < (END + LATENESS + CALM) * SECOND {
        let (now, is_calm) = (campus.now.nanos(), campus.now.nanos() > END * SECOND);
        if now == case.created * SECOND {
            NODES.iter().for_each(|node| _ = campus.instance(node).unwrap());
            deploy(&mut campus, case, rng);
        }
        for (nodes, event) in routed.iter().filter(|(_, event)| event.arrives * SECOND == now) {
            nodes.iter().for_each(|node| send(campus.instance(node).unwrap(), event).unwrap());
        }
        let node = NODES[rng.usize(..4)];
        match rng.u8(..40) {
            _ if is_calm => NODES.iter().for_each(|node| _ = campus.instance(node).unwrap()),
            // A query that has no bridge skips the ticks that its gateway is down for.
            0 | 1 if node != MANAGER || campus.deployments().len() == case.statements.len() => {
                campus.crash(node)
            }
            2..=7 => _ = campus.instance(node).unwrap(),
            8 => cut_off = Some(node).filter(|_| rng.bool()),
            _ => {}
        }
        campus.tick(&mut |topic| {
            let is_cut = cut_off.is_some_and(|node| *topic.to == *node || *topic.from == *node);
            let copies = match rng.u8(..100) {
                _ if is_calm => return vec![Duration::ZERO],
                chance if is_cut || chance < loss => 0,
                95.. => 2,
                _ => 1,
            };
            (0..copies).map(|_| Duration::from_millis(rng.u64(..3000))).collect()
        });
        campus
            .outputs(MANAGER)
            .into_iter()
            .for_each(|output| record(output, &mut outcome, &mut result));
    }
    let mut queries = campus.instance(MANAGER).unwrap().engine.queries.iter();
    (outcome, queries.any(|query| query.feed.late_from().is_some()))
}
