//! What the language promises about when calls are sent.

use std::collections::BTreeSet;

use super::history::{History, INSPECTION, Job, Step};
use super::query::{Choice, Query, Source, WITHIN};
use super::record::{End, Record, Report, Request, Scene, grouped};
use super::{Kept, ensure, naive};

pub fn check(history: &History, record: &Record) -> Kept {
    for query in &history.queries {
        let promises = [
            nothing_is_sent_too_late,
            actions_come_in_event_order,
            events_wait_only_for_their_own_devices,
            kept_devices_reach_their_state,
        ];
        promises.iter().try_for_each(|promise| promise(query, history, record))?;
    }
    Ok(())
}

fn nothing_is_sent_too_late(query: &Query, history: &History, record: &Record) -> Kept {
    let within = if query.has(|collapse| collapse.is_bounded) { WITHIN } else { i64::MAX };
    let actions = record.actions().filter(|action| action.asker == query.name);
    for action in actions.filter(|_| query.source == Source::Events) {
        let age = action.at - Job::arose(action.job);
        ensure!(age < within.min(history.policy.expire), "sent too late: {action:?}");
    }
    Ok(())
}

/// Where a choice waits for all its answers, a query can let events overtake each other.
fn actions_come_in_event_order(query: &Query, history: &History, record: &Record) -> Kept {
    let waits_for_all =
        query.choice != Choice::All || query.is_throttled || (query.is_left_join && query.pages);
    let is_table = matches!(query.source, Source::Table { .. });
    // A row that stays is chosen anew when its rivals change.
    let may_overtake = query.is_unordered
        || query.has(|collapse| collapse.is_balanced)
        || query.source != Source::Events;
    if waits_for_all && may_overtake && !query.is_kept() {
        return Ok(());
    }
    // A device that arrives meets all standing rows at once, so only those of a place have an order.
    let line = |shot: &Request| (shot.device, shot.detail.filter(|_| is_table));
    for mut shots in grouped(record.shots(&query.name), line) {
        let mut keys = BTreeSet::new();
        shots.retain(|shot| keys.insert(&shot.key) || history.concurrency == 1 || query.is_kept());
        let first_of_each = |pair: &&[&Request]| Job::arose(pair[1].job) < Job::arose(pair[0].job);
        let overtaken = shots.windows(2).find(first_of_each);
        ensure!(overtaken.is_none(), "out of event order: {overtaken:?}");
    }
    Ok(())
}

/// A call first goes out as its event arrives, or as a call of that event or of its device ends.
/// An action may also wait for a device to return, or for an earlier event that might choose it.
fn events_wait_only_for_their_own_devices(
    query: &Query,
    history: &History,
    record: &Record,
) -> Kept {
    if query.source != Source::Events || history.policy.is_cached {
        return Ok(());
    }
    let may_be_reserved =
        !query.is_unordered && (query.calls_functions() || query.is_throttled || query.pages);
    let own = record.requests.iter().filter(|it| it.asker == query.name && !it.is_probe);
    for first in grouped(own, |request| &request.key).map(|attempts| attempts[0]) {
        let arose = Job::arose(first.job);
        let frees = |device: Option<usize>, job: Option<i64>| {
            job.map(Job::arose) == Some(arose)
                || (first.is_action() && may_be_reserved && job.map(Job::arose) < Some(arose))
                || (first.is_action() && device == Some(first.device))
        };
        let ends_now = |it: &Request| it.end.is_some_and(|(at, _)| at == first.at);
        let goes_ahead = |it: &Request| {
            (it.at, it.device) == (first.at, first.device)
                && Job::arose(it.job) < arose
                && first.is_action()
        };
        let is_retry = |it: &Report| it.key.as_ref() == Some(&first.key) && it.at < first.at;
        let is_return =
            |pair: &[Scene]| pair[1].at == first.at && pair[0].present != pair[1].present;
        let is_prompt = first.at == arose
            || (history.policy.action_retries > 0 && record.scenes.windows(2).any(is_return))
            || record
                .reports
                .iter()
                .any(|it| is_retry(it) || (it.at == first.at && frees(it.device, it.job)))
            || record.requests.iter().any(goes_ahead)
            || record.requests.iter().any(|it| ends_now(it) && frees(Some(it.device), None))
            || history.steps.iter().any(|(at, step)| {
                *at == first.at && matches!(step, Step::Drop(_) | Step::Replace(_))
            });
        ensure!(is_prompt, "a call waited for another event's device: {first:?}");
    }
    Ok(())
}

/// A device forgets its state when it leaves, and otherwise has that of the last action sent.
fn kept_devices_reach_their_state(query: &Query, history: &History, record: &Record) -> Kept {
    let is_misled = |request: &Request| {
        request.asker == query.name
            && !request.is_action()
            && request.ended() == End::Ok { rows: 0 }
    };
    if !query.is_kept()
        || history.dropped_at(query).is_some()
        || query.has(|collapse| collapse.is_balanced)
        || record.requests.iter().any(is_misled)
    {
        return Ok(());
    }
    for served in naive::table(query, record, INSPECTION) {
        let Some(camera) = served.camera else { continue };
        let is_leaving = |step: &Step| matches!(step, Step::Leave(device) if *device == camera);
        let left = history.steps.iter().rfind(|(_, step)| is_leaving(step)).map(|(at, _)| *at);
        let is_of_place =
            |it: &&Request| (it.device, it.detail) == (camera, Some(served.job.place));
        let shots = record.shots(&query.name).filter(is_of_place);
        let last = shots.filter(|shot| Some(shot.at) > left && shot.at < INSPECTION - 100).last();
        let is_in_state = last.is_some_and(|shot| shot.job == served.job.id && shot.is_ok());
        ensure!(is_in_state, "{} has not kept {served:?}: {last:?}", query.name);
    }
    Ok(())
}
