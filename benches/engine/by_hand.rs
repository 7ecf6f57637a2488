//! Each case as a loop over plain structs, written for that one query.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use crate::workload::{Case, DEVICES, Digest, Reading, Score, VALUES, WINDOW, play, room_of};

pub fn score(case: Case, rows_an_instant: usize) -> Score {
    match case {
        Case::Filter => play(rows_an_instant, |instant, readings, digest| {
            for reading in readings.iter().filter(|reading| reading.value >= VALUES / 2) {
                digest.add(instant, [reading.device, reading.value], 1);
            }
        }),
        Case::GroupedWindow => grouped_window(rows_an_instant),
        Case::TableJoin => table_join(rows_an_instant),
        Case::WindowJoin => window_join(rows_an_instant),
        Case::Top => top(rows_an_instant),
    }
}

/// Hands `change` each reading as it enters the window, and again as it leaves.
fn slide(rows_an_instant: usize, mut change: impl FnMut(u64, Reading, i64, &mut Digest)) -> Score {
    let mut window = VecDeque::new();
    play(rows_an_instant, |instant, readings, digest| {
        for &reading in readings {
            if window.len() == WINDOW
                && let Some(oldest) = window.pop_front()
            {
                change(instant, oldest, -1, digest);
            }
            window.push_back(reading);
            change(instant, reading, 1, digest);
        }
    })
}

fn grouped_window(rows_an_instant: usize) -> Score {
    let mut groups = HashMap::<i64, (i64, i64)>::default();
    slide(rows_an_instant, |instant, Reading { device, value }, weight, digest| {
        let group = groups.entry(device).or_default();
        let before = *group;
        *group = (before.0 + weight, before.1 + weight * value);
        for ((count, sum), weight) in [(before, -1), (*group, 1)] {
            if count > 0 {
                digest.add(instant, [device, count, sum], weight);
            }
        }
    })
}

fn table_join(rows_an_instant: usize) -> Score {
    let rooms: HashMap<_, _> = (0..DEVICES).map(|device| (device, room_of(device))).collect();
    play(rows_an_instant, |instant, readings, digest| {
        for reading in readings {
            if let Some(&room) = rooms.get(&reading.device) {
                digest.add(instant, [room, reading.value], 1);
            }
        }
    })
}

fn window_join(rows_an_instant: usize) -> Score {
    let mut devices_by_value = HashMap::<i64, [VecDeque<i64>; 2]>::default();
    slide(rows_an_instant, |instant, reading, weight, digest| {
        let (sides, side) = (devices_by_value.entry(reading.value).or_default(), reading.side());
        for &other in &sides[1 - side] {
            let pair = if side == 0 { [reading.device, other] } else { [other, reading.device] };
            digest.add(instant, pair, weight);
        }
        if weight > 0 {
            sides[side].push_back(reading.device);
        } else {
            sides[side].pop_front();
        }
    })
}

fn top(rows_an_instant: usize) -> Score {
    let mut groups = HashMap::<i64, BTreeMap<i64, i64>>::default();
    slide(rows_an_instant, |instant, Reading { device, value }, weight, digest| {
        let values = groups.entry(device).or_default();
        let before = values.keys().next_back().copied();
        let copies = values.entry(value).or_default();
        *copies += weight;
        if *copies == 0 {
            values.remove(&value);
        }
        let after = values.keys().next_back().copied();
        if after != before {
            before.into_iter().for_each(|value| digest.add(instant, [device, value], -1));
            after.into_iter().for_each(|value| digest.add(instant, [device, value], 1));
        }
    })
}
