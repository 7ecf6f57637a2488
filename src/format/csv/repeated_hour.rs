//! Tells the two passes apart of the hour that local time repeats in autumn.

use std::collections::{BTreeSet, HashMap};

use transom_sdk::Timestamp;

/// A row within the repeated hour.
pub struct Row {
    pub line: u64,
    /// Its time, if it is of the first pass.
    pub time: Timestamp,
    /// Its key, which tells the rows of one meter from those of another.
    pub series: Vec<String>,
}

/// A time next to the repeated hour in a file, and how many rows in a row have it.
pub type Neighbour = Option<(Timestamp, usize)>;

/// The lines of the second pass, among `rows` that follow each other in a file.
pub fn second_pass(rows: &[Row], before: Neighbour, after: Neighbour) -> BTreeSet<u64> {
    let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return BTreeSet::new() };
    let is_newest_first = match (before, after) {
        (Some((before, _)), Some((after, _))) if (before < first.time) != (after < last.time) => {
            after < before
        }
        (Some((before, _)), _) => before > first.time,
        (None, after) => after.is_some_and(|(after, _)| after < last.time),
    };
    let mut rows: Vec<_> = rows.iter().collect();
    if is_newest_first {
        rows.reverse();
    }
    // A log runs back where the clock did.
    let steps = rows.windows(2).map(|pair| pair[0].time.nanos() - pair[1].time.nanos());
    if let Some((step, _)) = steps.enumerate().filter(|(_, back)| *back > 0).max_by_key(|it| it.1) {
        return rows[step + 1..].iter().map(|row| row.line).collect();
    }
    // Sorted by local time, the rows have each time more often than their neighbours do.
    let Some(usual) = before.into_iter().chain(after).map(|(_, count)| count).max() else {
        return BTreeSet::new();
    };
    let doubled = rows.chunk_by(|a, b| a.time == b.time).filter(|same| same.len() > usual);
    doubled.flat_map(|same| second_half(same, usual)).collect()
}

/// Of rows with one local time, the later half of each series.
fn second_half(rows: &[&Row], usual: usize) -> Vec<u64> {
    let mut series = HashMap::<_, Vec<u64>>::new();
    rows.iter().for_each(|row| series.entry(&row.series).or_default().push(row.line));
    if series.len() == rows.len() && rows.len() == 2 * usual {
        return rows[usual..].iter().map(|row| row.line).collect();
    }
    series.values().flat_map(|lines| &lines[lines.len().div_ceil(2)..]).copied().collect()
}
