//! Decides which rows go into a file, which files are merged, and which go when room runs out.

use std::time::Duration;

use transom_sdk::{Text, Timestamp};

use crate::engine::saved::Segment;
use crate::engine::{ALL_TIME, ArchiveStatus, RecentRows, memory_size, time_of};

/// The memory that all streams' recent rows may take. Each checkpoint holds them all.
const MAX_RECENT_BYTES: usize = 4 << 20;
/// How long a row waits for others to fill a file with.
const MAX_RECENT_AGE: Duration = Duration::from_secs(3600);
/// How many files of about one size are merged into one.
const FAN_IN: usize = 8;
/// A file with this many rows is merged no further.
const FULL_ROWS: u64 = 1 << 20;
/// This part of the room is kept free for a merge, and for rows that come meanwhile.
const HEADROOM: u64 = 16;
/// A stream's rate and the size of its rows are judged from no less than this.
const MIN_SAMPLE: (Duration, u64) = (Duration::from_secs(600), 10_000);

/// The streams whose recent rows are to be written now.
pub fn due_for_files(recent: Vec<RecentRows>, now: Timestamp) -> Vec<RecentRows> {
    let size = |it: &RecentRows| it.rows.iter().map(|row| memory_size(row)).sum::<usize>();
    let mut sized: Vec<_> = recent.into_iter().map(|it| (size(&it), it)).collect();
    sized.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let mut left: usize = sized.iter().map(|(size, _)| size).sum();
    sized.retain(|(size, recent)| {
        let has_waited = recent.rows.iter().any(|it| now.since(time_of(it)) > MAX_RECENT_AGE);
        let is_due = left > MAX_RECENT_BYTES || has_waited;
        left -= if is_due { *size } else { 0 };
        is_due
    });
    sized.into_iter().map(|(_, recent)| recent).collect()
}

fn bytes<'a>(segments: impl IntoIterator<Item = &'a Segment>) -> u64 {
    segments.into_iter().map(|segment| segment.file.bytes).sum()
}

/// The time from the earliest row of these files to the latest.
fn span<'a>(segments: impl IntoIterator<Item = &'a Segment> + Clone) -> Duration {
    let first = segments.clone().into_iter().map(|segment| segment.file.first).min();
    let last = segments.into_iter().map(|segment| segment.file.last).max();
    last.zip(first).map(|(last, first)| last.since(first)).unwrap_or_default()
}

pub fn used_bytes(archives: &[ArchiveStatus]) -> u64 {
    bytes(archives.iter().flat_map(|archive| &archive.segments))
}

/// How much of `room` files may fill.
pub fn capacity(room: u64) -> u64 {
    room - room / HEADROOM
}

/// Files to merge, of those for which `is_sound` holds. Each row is rewritten only a few times,
/// since files are merged with others of their size.
pub fn next_merge(
    archives: &[ArchiveStatus],
    room: u64,
    is_sound: impl Fn(&Text) -> bool,
) -> Option<Vec<Segment>> {
    let tier = |segment: &Segment| segment.file.rows.max(1).ilog(FAN_IN as u64);
    archives.iter().find_map(|archive| {
        let period = archive.period?;
        let small = archive.segments.iter().filter(|it| it.file.rows < FULL_ROWS);
        let mut small: Vec<_> = small.filter(|it| is_sound(&it.file.name)).collect();
        small.sort_by_key(|segment| (tier(segment), segment.file.first));
        let is_alike = |a: &&Segment, b: &&Segment| {
            tier(a) == tier(b) && a.file.layout == b.file.layout && a.columns == b.columns
        };
        let fits = |group: &&[&Segment]| {
            // A file goes only when its last row has expired, so it spans a small part of `retain`.
            let longest = group.iter().map(|it| span([*it])).max().unwrap_or_default();
            span(group.iter().copied()) <= (period / 8).max(longest.saturating_mul(2))
                && bytes(group.iter().copied()) <= room / HEADROOM
        };
        let group = small.chunk_by(is_alike).flat_map(|alike| alike.windows(FAN_IN)).find(fits)?;
        Some(group.iter().copied().cloned().collect())
    })
}

/// The files that must go before their time for the rest to fit in `capacity`, each with its stream.
/// First go those that were set aside, then the oldest of whichever stream takes the most.
pub fn evictions(archives: &[ArchiveStatus], capacity: u64) -> Vec<(Text, Segment)> {
    let mut streams: Vec<_> = archives.iter().map(|it| (it, it.segments.clone())).collect();
    for (_, segments) in &mut streams {
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.file.last));
    }
    let (mut used, mut evicted) = (used_bytes(archives), Vec::new());
    while used > capacity {
        let rank = |(_, segments): &&mut (_, Vec<Segment>)| {
            (segments.last().map(|oldest| oldest.set_aside_until.is_some()), bytes(segments.iter()))
        };
        let Some((archive, segments)) = streams.iter_mut().max_by_key(rank) else { break };
        let Some(oldest) = segments.pop() else { break };
        used -= oldest.file.bytes;
        evicted.push((archive.stream.clone(), oldest));
    }
    evicted
}

/// The room that each stream will need once it holds all of its `retain`, at its rate of late.
pub fn forecast(archives: &[ArchiveStatus], now: Timestamp) -> Vec<(Text, u64)> {
    let need = |archive: &ArchiveStatus| {
        let files = || archive.segments.iter().map(|segment| &segment.file);
        let rows_from = |time: Timestamp| files().map(|file| file.rows_from(time)).sum::<u64>();
        let (largest, all) = (files().max_by_key(|it| it.rows)?, rows_from(*ALL_TIME.start()));
        // The rate is that of the later half of the rows, which a few very old ones do not dilute.
        let mut times: Vec<_> = files().map(|file| file.median).collect();
        times.sort_unstable();
        let middle = times[times.partition_point(|it| rows_from(*it) >= all / 2).saturating_sub(1)];
        let (age, rows) = (now.since(middle), rows_from(middle));
        let period = archive.period.filter(|_| age >= MIN_SAMPLE.0 / 2 && all >= MIN_SAMPLE.1)?;
        // Small files are merged into ones as dense as the largest.
        let row_bytes = largest.bytes as f64 / largest.rows.max(1) as f64;
        Some((row_bytes * rows as f64 * period.div_duration_f64(age)) as u64)
    };
    let of = |it: &ArchiveStatus| need(it).unwrap_or_default().max(bytes(&it.segments));
    archives.iter().map(|archive| (archive.stream.clone(), of(archive))).collect()
}
