use jiff::civil::{Weekday, time};

use super::*;

const PARIS: &str = "Europe/Paris";
const SAO_PAULO: &str = "America/Sao_Paulo";
const LORD_HOWE: &str = "Australia/Lord_Howe";

/// Zones with a day on which their clocks changed. St John's went back across midnight, and Apia
/// skipped a whole day.
const CHANGES: &[(&str, &str)] = &[
    (PARIS, "2026-03-29"),
    (PARIS, "2026-10-25"),
    (SAO_PAULO, "2018-11-04"),
    (SAO_PAULO, "2018-02-18"),
    (LORD_HOWE, "2026-04-05"),
    (LORD_HOWE, "2026-10-04"),
    ("America/St_Johns", "2006-10-29"),
    ("Pacific/Apia", "2011-12-30"),
];

fn zone(name: &str) -> Zone {
    Zone::get(name).unwrap()
}

fn at(text: &str) -> Timestamp {
    Timestamp::parse(text, &Zone::UTC).unwrap()
}

fn interval(text: &str) -> Interval {
    text.parse().unwrap()
}

fn grid(step: &str) -> Grid {
    Grid::new(interval(step)).unwrap()
}

fn shown(at: Timestamp, zone: &Zone) -> String {
    jiff::Timestamp::from(at).to_zoned_datetime(zone.clone()).strftime("%m-%d %H:%M%:z").to_string()
}

fn boundaries(step: &str, name: &str, after: &str, count: usize) -> Vec<String> {
    let (grid, zone) = (grid(step), zone(name));
    let all = std::iter::successors(Some(at(after)), |&t| Some(grid.next_after(t, &zone)));
    all.skip(1).take(count).map(|t| shown(t, &zone)).collect()
}

fn changes(hours: &Hours, name: &str, after: &str, count: usize) -> Vec<String> {
    let zone = zone(name);
    let all = std::iter::successors(Some(at(after)), |&t| hours.next_change(t, &zone));
    all.skip(1).take(count).map(|t| shown(t, &zone)).collect()
}

#[test]
fn a_day_is_added_by_the_calendar_and_hours_by_the_clock() {
    let (paris, noon) = (zone(PARIS), at("2026-03-28T12:00+01:00"));
    assert_eq!(add(noon, interval("1 day"), &paris), Some(at("2026-03-29T12:00+02:00")));
    assert_eq!(add(noon, interval("24 hours"), &paris), Some(at("2026-03-29T13:00+02:00")));
    assert_eq!(add(noon, interval("300 years"), &paris), None);
}

#[test]
fn short_steps_count_elapsed_time_from_midnight() {
    assert_eq!(
        boundaries("1 hour", PARIS, "2026-10-25T01:30+02:00", 3),
        ["10-25 02:00+02:00", "10-25 02:00+01:00", "10-25 03:00+01:00"]
    );
    assert_eq!(
        boundaries("1 hour", LORD_HOWE, "2026-10-04T22:45+11:00", 3),
        ["10-04 23:30+11:00", "10-05 00:00+11:00", "10-05 01:00+11:00"]
    );
    assert_eq!(
        boundaries("7 minutes", PARIS, "2026-01-01T23:50+01:00", 3),
        ["01-01 23:55+01:00", "01-02 00:00+01:00", "01-02 00:07+01:00"]
    );
}

#[test]
fn long_steps_follow_the_wall_clock() {
    assert_eq!(
        boundaries("2 hours", PARIS, "2026-03-29T00:00+01:00", 2),
        ["03-29 03:00+02:00", "03-29 04:00+02:00"]
    );
    assert_eq!(
        boundaries("1 day", SAO_PAULO, "2018-11-03T12:00-03:00", 2),
        ["11-04 01:00-02:00", "11-05 00:00-02:00"]
    );
    assert_eq!(boundaries("1 week", PARIS, "2026-03-25T00:00Z", 1), ["03-30 00:00+02:00"]);
    assert_eq!(boundaries("3 months", PARIS, "2026-02-10T00:00Z", 1), ["04-01 00:00+02:00"]);
}

#[test]
fn tumbling_windows_neither_overlap_nor_leave_gaps() {
    for &(name, day) in CHANGES {
        for step in [
            "20 minutes",
            "50 minutes",
            "1 hour",
            "90 minutes",
            "6 hours",
            "7 hours",
            "1 day",
            "1 week",
            "1 month",
        ] {
            let (grid, zone) = (grid(step), zone(name));
            let mut start = grid.floor(saturate((at(day).nanos() - DAY).into()), &zone);
            for _ in 0..200 {
                let end = grid.next_after(start, &zone);
                let context = format!("{step} in {name} at {end}");
                assert_eq!(grid.window_start(end, interval(step), &zone), start, "{context}");
                assert_eq!(grid.floor(end, &zone), end, "{context}");
                assert_eq!(grid.floor(Timestamp::from_nanos(end.nanos() - 1), &zone), start);
                start = end;
            }
        }
    }
}

#[test]
fn a_later_window_never_starts_earlier() {
    for &(name, day) in CHANGES {
        for range in ["50 minutes", "3 hours", "1 day", "1 month"] {
            let (grid, zone) = (grid("15 minutes"), zone(name));
            let mut end = grid.floor(saturate((at(day).nanos() - DAY).into()), &zone);
            let mut previous = Timestamp::from_nanos(i64::MIN);
            for _ in 0..400 {
                end = grid.next_after(end, &zone);
                let start = grid.window_start(end, interval(range), &zone);
                assert!(previous <= start && start <= end, "{range} in {name} at {end}");
                previous = start;
            }
        }
    }
}

#[test]
fn the_ends_of_time_saturate() {
    let longest = Interval { months: i32::MAX, days: i32::MAX, nanos: i64::MAX };
    let steps = ["1 ns", "5 hours", "6 hours", "36 hours", "1 day", "9000 years"].map(interval);
    let hours = Hours::new(time(22, 0, 0, 0), time(6, 0, 0, 0), None);
    for t in [i64::MIN, i64::MIN + 1, 0, i64::MAX - 1, i64::MAX].map(Timestamp::from_nanos) {
        for step in steps.into_iter().chain([longest]) {
            let (grid, zone) = (Grid::new(step).unwrap(), zone(PARIS));
            assert!(grid.floor(t, &zone) <= t && t <= grid.next_after(t, &zone));
            assert!(grid.window_start(grid.floor(t, &zone), step, &zone) <= t);
            assert!(grid.window_start(t, longest, &zone) <= t);
            assert!(hours.next_change(t, &zone).is_none_or(|next| next > t));
        }
    }
    assert_eq!(Grid::new(Interval::default()), None);
}

#[test]
fn a_skipped_time_is_the_next_valid_one_and_a_repeated_one_happens_once() {
    let hours = Hours::new(time(2, 30, 0, 0), time(4, 0, 0, 0), None);
    assert_eq!(
        changes(&hours, PARIS, "2026-03-29T00:00+01:00", 2),
        ["03-29 03:00+02:00", "03-29 04:00+02:00"]
    );
    let hours = Hours::new(time(2, 15, 0, 0), time(2, 45, 0, 0), Some(vec![Weekday::Sunday]));
    assert_eq!(
        changes(&hours, PARIS, "2026-10-25T00:00+02:00", 3),
        ["10-25 02:15+02:00", "10-25 02:45+02:00", "11-01 02:15+01:00"]
    );
    assert_eq!(changes(&hours, PARIS, "2026-03-22T03:00+01:00", 1), ["04-05 02:15+02:00"]);
}

#[test]
fn days_name_the_day_on_which_the_hours_start() {
    let night = Hours::new(time(22, 0, 0, 0), time(6, 0, 0, 0), Some(vec![Weekday::Friday]));
    assert!(night.contains(at("2026-01-03T05:59Z"), &Zone::UTC));
    assert!(!night.contains(at("2026-01-02T05:59Z"), &Zone::UTC));
    assert_eq!(night.to_string(), "22:00:00 to 06:00:00 on FRI");

    let weekend = Hours::new(Time::MIN, Time::MIN, Some(vec![Weekday::Saturday, Weekday::Sunday]));
    assert_eq!(
        changes(&weekend, SAO_PAULO, "2018-11-01T00:00Z", 2),
        ["11-03 00:00-03:00", "11-05 00:00-02:00"]
    );
    assert_eq!(Hours::new(Time::MIN, Time::MIN, None).next_change(at("0"), &Zone::UTC), None);
}

#[test]
fn grids_and_hours_are_saved_and_restored() {
    let saved = (grid("1 week"), Hours::new(time(22, 0, 0, 5), time(6, 0, 0, 0), None));
    let bytes = crate::store::codec::encode(&saved);
    assert_eq!(crate::store::codec::decode::<(Grid, Hours)>(&bytes).unwrap(), saved);
}
