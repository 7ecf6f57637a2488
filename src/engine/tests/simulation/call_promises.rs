//! What the language promises about the calls that devices are sent.

use std::collections::BTreeSet;

use super::device::{PAGER, covers};
use super::history::{END, History, Job, RECOVERED, Step};
use super::query::{Choice, HOLD, Query, Source, THROTTLE};
use super::record::{End, Record, Report, Request, grouped};
use super::{Kept, ensure, naive};

pub fn check(history: &History, record: &Record) -> Kept {
    ensure!(record.complaints.is_empty(), "{}", record.complaints[0]);
    let present = &record.scene_at(RECOVERED).present;
    ensure!(present.len() == history.devices, "a hung device has not returned: {present:?}");
    a_key_names_one_action(history, record)?;
    every_attempt_is_reported(history, record)?;
    followers_act_once_for_each_row(history, record)?;
    for query in &history.queries {
        let promises = [
            no_action_for_a_rejected_row,
            no_action_is_repeated_under_a_new_key,
            no_more_actions_than_were_chosen,
        ];
        promises.iter().try_for_each(|promise| promise(query, history, record))?;
    }
    Ok(())
}

fn count_keys(requests: &[&Request]) -> usize {
    requests.iter().map(|request| &request.key).collect::<BTreeSet<_>>().len()
}

fn a_key_names_one_action(history: &History, record: &Record) -> Kept {
    for attempts in grouped(record.actions(), |action| &action.key) {
        let is_kept = history.query(&attempts[0].asker).is_some_and(Query::is_kept);
        let retries = history.policy.action_retries;
        let counted = attempts.iter().filter(|it| !it.is_unreached || retries == 0);
        let is_allowed = is_kept || counted.count() <= 1 + retries;
        ensure!(is_allowed, "more attempts than RETRY allows: {:?}", attempts[0]);
        for (first, next) in attempts.iter().zip(&attempts[1..]) {
            let what = |action: &Request| (action.device, action.job, action.detail);
            let is_same = what(first) == what(next) && first.asker == next.asker;
            ensure!(is_same, "two actions share a key: {next:?}");
            let may_follow = match first.end {
                Some((at, End::Failed)) => at + 1000 <= next.at,
                Some((at, End::Unknown)) => {
                    at + 1000 <= next.at && (is_kept || history.policy.is_at_least_once)
                }
                _ => false,
            };
            ensure!(may_follow, "an action was sent again that must not be: {next:?}");
        }
    }
    Ok(())
}

fn every_attempt_is_reported(history: &History, record: &Record) -> Kept {
    for request in &record.requests {
        let mut reports = record.reports.iter().filter(|it| it.key.as_ref() == Some(&request.key));
        let is_bounded = history.query(&request.asker).is_some_and(|it| it.has(|it| it.is_bounded));
        let (at, outcome) = match request.end.unwrap() {
            (at, End::Ok { .. }) => (at, "ok"),
            (at, End::Failed) => (at, "failed"),
            (at, End::Unknown) => (at, "unknown"),
        };
        let is_reported = reports.any(|report| {
            (report.at, report.outcome.as_str()) == (at, outcome)
                || (is_bounded && report.at <= at && report.outcome == "unknown")
        });
        ensure!(is_reported != request.is_probe, "sys.calls is wrong about {request:?}");
    }
    Ok(())
}

fn followers_act_once_for_each_row(history: &History, record: &Record) -> Kept {
    let is_alarming =
        |report: &&Report| report.outcome != "ok" && report.query.as_deref() != Some("alarm");
    let results = record.results_of("q0").map(|change| change.weight).sum::<i64>();
    let followers = [
        ("relay", history.has_relay, results as usize),
        ("alarm", history.has_alarm, record.reports.iter().filter(is_alarming).count()),
    ];
    for (name, _, rows) in followers.into_iter().filter(|(_, exists, _)| *exists) {
        let pages = count_keys(&Vec::from_iter(record.actions().filter(|it| it.asker == name)));
        let had_pager = record.scenes.iter().all(|scene| scene.present.first() == Some(&0));
        let is_revoked = history.steps.iter().any(|(_, step)| matches!(step, Step::Revoke(PAGER)));
        let waits = history.policy.action_retries > 0 && history.policy.expire > END && !is_revoked;
        let is_exact = waits || (had_pager && !record.had_trouble(name, 0));
        ensure!(
            pages == rows || (pages < rows && !is_exact),
            "{name}: {pages} pages for {rows} rows"
        );
    }
    Ok(())
}

fn no_action_for_a_rejected_row(query: &Query, history: &History, record: &Record) -> Kept {
    let is_asked_its_price = |it: &&Request| it.function == "price" && it.asker == query.name;
    for request in record.requests.iter().filter(is_asked_its_price) {
        let is_needed = !query.asks_coverage || covers(request.device, request.detail.unwrap());
        ensure!(is_needed, "a price was asked in vain: {request:?}");
    }
    let waits = history.policy.action_retries > 0 && !query.calls_functions();
    for shot in record.shots(&query.name) {
        let (job, scene) = record.origin(shot.job).unwrap();
        let was_taken = match query.source {
            Source::Table { .. } => true,
            _ => (waits || scene.present.contains(&shot.device)) && query.is_open(scene.at),
        };
        let stood = |at| record.scene_at(at).wanted.iter().any(|other| other.id == job.id);
        let was_held = shot.at >= scene.at + HOLD && stood(scene.at + HOLD - 1);
        let waits_for_answers = query.calls_functions() || query.pages;
        let still_stood = stood(shot.at - 1) || stood(shot.at);
        let was_cancelled = query.is_kept() && !waits_for_answers && !still_stood;
        let lacks_rival = query.source == Source::Events
            && query.has(|collapse| collapse.needs_rival)
            && naive::candidates(query, job, scene).len() < 2
            && !record.has_two_prices(&query.name);
        let is_wanted = was_taken
            && naive::is_eligible(query, job, shot.device, scene)
            && (was_held || !query.is_held())
            && history.dropped_at(query).is_none_or(|dropped| shot.at <= dropped)
            && !(was_cancelled || lacks_rival || is_outranked(shot, query, record));
        ensure!(is_wanted, "an action for a rejected row: {shot:?}");
    }
    Ok(())
}

/// Whether enough better cameras, with which nothing ever went wrong, were there to be chosen.
fn is_outranked(shot: &Request, query: &Query, record: &Record) -> bool {
    let Some(collapse) = query.collapse() else { return false };
    let (job, scene) = record.origin(shot.job).unwrap();
    let better =
        naive::candidates(query, job, scene).into_iter().take_while(|it| *it != shot.device);
    query.source == Source::Events
        && !(collapse.is_balanced || query.pages)
        && better.filter(|camera| !record.had_trouble(&query.name, *camera)).count() >= collapse.top
}

fn no_action_is_repeated_under_a_new_key(
    query: &Query,
    history: &History,
    record: &Record,
) -> Kept {
    // A standing row enters again when a device returns or the choice goes back to it.
    let comings = record.scenes.windows(2).filter(|pair| pair[0].present != pair[1].present);
    let is_displaced = matches!(query.choice, Choice::Limit(_)) || query.hours.is_some();
    let revocations = history.steps.iter().filter(|(_, step)| matches!(step, Step::Revoke(_)));
    let waits_in_place =
        history.policy.action_retries > 0 && !query.is_kept() && !query.calls_functions();
    let entries = match query.source {
        Source::Events => 1,
        _ if waits_in_place && query.hours.is_none() => 1 + revocations.count(),
        Source::Table { keep: Some(keep), .. } if keep.contains("EVERY") => return Ok(()),
        // A kept function that answers at last can change the choice.
        _ if query.is_kept() && query.calls_functions() && !history.is_calm => return Ok(()),
        _ if is_displaced => return Ok(()),
        _ if query.is_kept() && !history.is_calm => {
            1 + comings.count() + history.upheavals(query).count()
        }
        _ => 1 + comings.count(),
    };
    let copies = if record.has_two_prices(&query.name) { 2 } else { 1 };
    for shots in grouped(record.shots(&query.name), |shot| (shot.job, shot.device)) {
        ensure!(
            count_keys(&shots) <= entries * copies,
            "an action was repeated: {:?}",
            shots.last()
        );
    }
    Ok(())
}

fn no_more_actions_than_were_chosen(query: &Query, history: &History, record: &Record) -> Kept {
    if query.source != Source::Events {
        return Ok(());
    }
    // A photo that could not be paged fails its candidate, so another camera rightly takes over.
    let counts = |shot: &&Request| match shot.ended() {
        End::Ok { .. } => !query.pages,
        End::Unknown => !history.policy.is_at_least_once,
        End::Failed => false,
    };
    let done = || record.shots(&query.name).filter(counts);
    let (most, group): (_, fn(&Request) -> i64) = match query.choice {
        Choice::All => (usize::MAX, |shot| shot.job),
        Choice::Limit(limit) => (limit, |shot| Job::arose(shot.job)),
        Choice::Collapse(collapse) => (collapse.top, |shot| shot.job),
    };
    for shots in grouped(done(), group) {
        ensure!(shots.len() <= most, "another camera acted after one may have: {:?}", shots.last());
    }
    for shots in grouped(done().filter(|_| query.is_throttled), |shot| shot.detail) {
        let mut times: Vec<_> = shots.iter().map(|shot| Job::arose(shot.job)).collect();
        times.sort_unstable();
        for pair in times.windows(2).filter(|pair| pair[1] < pair[0] + THROTTLE) {
            let is_anew = history.upheavals(query).any(|at| (pair[0]..pair[1]).contains(&at));
            ensure!(is_anew, "THROTTLE let two actions through: {pair:?} in {}", query.name);
        }
    }
    Ok(())
}
