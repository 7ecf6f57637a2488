//! What the language promises about the results of queries that call.

use std::collections::BTreeMap;

use transom_sdk::Value;

use super::history::{END, History, INSPECTION, Job, RECOVERED};
use super::naive::{self, Served};
use super::query::{Choice, QUIET, Query, Source};
use super::record::{Change, End, Record, in_millis, integer};
use super::{Kept, ensure};
use crate::engine::saved::{Note, Outcome};
use crate::engine::tests::rig::millis;

pub fn check(history: &History, record: &Record) -> Kept {
    results_are_in_order_and_add_up("odd", history, record)?;
    for query in &history.queries {
        results_are_in_order_and_add_up(&query.name, history, record)?;
        let promises = [
            every_photo_shown_was_taken,
            every_photo_taken_is_shown,
            every_event_has_a_result_or_a_reason,
            without_faults_results_are_the_naive_ones,
        ];
        promises.iter().try_for_each(|promise| promise(query, history, record))?;
    }
    Ok(())
}

fn results_are_in_order_and_add_up(name: &str, history: &History, record: &Record) -> Kept {
    let query = history.query(name);
    let (mut latest, mut rows) = (millis(0), BTreeMap::new());
    for change in record.results_of(name) {
        let is_unordered = query.is_some_and(|query| query.is_unordered);
        ensure!(is_unordered || change.stamp >= latest, "out of order: {change:?}");
        latest = change.stamp;
        if change.is_stream {
            let keeps_time =
                query.is_none() || change.job().map(Job::arose) == Some(in_millis(latest));
            ensure!(change.weight > 0 && keeps_time, "not an arrival at its event: {change:?}");
        } else {
            let copies = rows.entry(&change.row).or_insert(0);
            *copies += change.weight;
            ensure!(*copies >= 0, "a row left that was not there: {change:?}");
        }
    }
    let must_empty = query.is_none_or(|query| history.dropped_at(query).is_none());
    let left_over = rows.iter().find(|(_, copies)| must_empty && **copies > 0);
    ensure!(left_over.is_none(), "a row of {name} outlived its input: {left_over:?}");
    Ok(())
}

fn every_photo_shown_was_taken(query: &Query, _: &History, record: &Record) -> Kept {
    for change in record.results_of(&query.name) {
        let Some(camera) = integer(&change.row[1]) else {
            ensure!(query.is_left_join && change.row[2].is_null(), "no camera: {change:?}");
            continue;
        };
        let was_taken = record.shots(&query.name).any(|shot| {
            let photo = super::device::photo(shot.device, shot.job);
            let End::Ok { rows } = shot.ended() else { return false };
            (Some(shot.job), shot.device as i64) == (change.job(), camera)
                && integer(&change.row[2])
                    .is_some_and(|it| (photo..photo + rows as i64).contains(&it))
        });
        ensure!(was_taken, "a photo that was not taken: {change:?}");
    }
    Ok(())
}

fn every_photo_taken_is_shown(query: &Query, history: &History, record: &Record) -> Kept {
    let may_be_discarded = query.pages
        || record.has_two_prices(&query.name)
        || query.is_kept()
        || query.has(|collapse| collapse.needs_rival || collapse.is_bounded)
        || history.upheavals(query).next().is_some();
    for shot in record.shots(&query.name).filter(|_| !may_be_discarded) {
        let End::Ok { rows } = shot.ended() else { continue };
        let first = super::device::photo(shot.device, shot.job);
        let is_shown =
            |photo| record.results_of(&query.name).any(|it| it.row[2] == Value::Integer(photo));
        ensure!((first..first + rows as i64).all(is_shown), "a photo was lost: {shot:?}");
    }
    Ok(())
}

fn every_event_has_a_result_or_a_reason(query: &Query, history: &History, record: &Record) -> Kept {
    let end = history.dropped_at(query).unwrap_or(END);
    let scenes = record.scenes.iter().filter(|scene| scene.at < end && query.is_open(scene.at));
    let events = scenes.flat_map(|scene| &scene.motion).filter(|job| job.level > QUIET);
    let is_thinned = query.is_throttled
        || matches!(query.choice, Choice::Limit(_))
        || query.has(|collapse| collapse.needs_rival);
    for job in events.filter(|_| query.source == Source::Events) {
        if record.results_of(&query.name).any(|change| change.job() == Some(job.id)) {
            continue;
        }
        let decision = record.decisions.iter().find(|decision| {
            decision.query.as_deref() == Some(&query.name)
                && decision.at == millis(Job::arose(job.id))
        });
        let notes: Vec<_> = decision
            .iter()
            .flat_map(|it| &it.steps)
            .filter(|step| step.follower.is_none())
            .map(|step| &step.note)
            .collect();
        let is_cut = |note: &&Note| matches!(note, Note::Unserved { reason, .. } if reason.contains("replaced"));
        let was_cut_short =
            notes.iter().any(is_cut) && history.upheavals(query).any(|at| at > Job::arose(job.id));
        let has_reason =
            decision.is_some_and(|it| it.is_finished) && notes.iter().any(|note| is_reason(note));
        ensure!(has_reason, "{} has no result and no reason for {job:?}", query.name);
        ensure!(
            !query.is_left_join || is_thinned || was_cut_short,
            "{}'s LEFT JOIN lost {job:?}",
            query.name
        );
    }
    Ok(())
}

fn is_reason(note: &Note) -> bool {
    match note {
        Note::Rejected { .. }
        | Note::Dropped { .. }
        | Note::Unserved { .. }
        | Note::Halted { .. } => true,
        Note::Call { outcome: Outcome::Ok(rows), .. } => rows.is_empty(),
        Note::Call { .. } => true,
        Note::Candidates { .. } | Note::Chosen { .. } | Note::Result(_) => false,
    }
}

/// This holds for the whole of a calm history, and for the events that end any other.
fn without_faults_results_are_the_naive_ones(
    query: &Query,
    history: &History,
    record: &Record,
) -> Kept {
    let is_calm = history.is_calm && history.upheavals(query).next().is_none();
    let since = if is_calm { 0 } else { RECOVERED };
    let results = || record.results_of(&query.name);
    match query.source {
        _ if history.dropped_at(query).is_some() => Ok(()),
        Source::Events => {
            let results = results().filter(|change| change.stamp >= millis(since));
            compare(query, results, naive::stream(query, record, since))
        }
        // What a fault did to a standing row stays with it.
        Source::Table { .. } if !history.is_calm => Ok(()),
        _ => {
            let moments = record.scenes.iter().flat_map(|scene| [scene.at, scene.at + 2500]);
            // A kept action is not sent, and so shows no result, if its row leaves first.
            let is_lasting = |at: &i64| {
                !query.is_kept()
                    || !record.scenes.iter().any(|scene| (at + 1..at + 200).contains(&scene.at))
            };
            moments.filter(is_lasting).chain([INSPECTION]).filter(|at| *at >= since).try_for_each(
                |at| {
                    let results = results().filter(|change| change.stamp <= millis(at));
                    compare(query, results, naive::table(query, record, at))
                        .map_err(|difference| format!("at {at}, {difference}"))
                },
            )
        }
    }
}

fn compare<'a>(
    query: &Query,
    results: impl Iterator<Item = &'a Change>,
    naive: Vec<Served>,
) -> Kept {
    let results = results.map(|change| (change.row.to_vec(), change.weight));
    let mut surplus = BTreeMap::new();
    for (mut row, weight) in results.chain(naive.iter().map(|served| (served.row(query), -1))) {
        // Which camera BALANCED takes depends on how busy each was.
        if query.has(|collapse| collapse.is_balanced) {
            row.drain(1..3);
        }
        *surplus.entry(row).or_insert(0) += weight;
    }
    surplus.retain(|_, weight| *weight != 0);
    ensure!(surplus.is_empty(), "{} differs from recomputation by {surplus:?}", query.name);
    Ok(())
}
