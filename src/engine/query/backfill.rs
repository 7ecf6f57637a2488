//! Fetches the retained rows with which a new query's windows and totals are filled.

use crate::engine::batch::Row;
use crate::engine::circuit::{Circuit, Reach};
use crate::engine::table::{ALL_TIME, Retained, number_of};

/// How many rows are fetched at a time.
const SLICE_ROWS: u64 = 1 << 18;
/// How many slices are looked at for a window that has no range in time.
const COUNTED_SLICES: usize = 4;
/// The most rows that one scan's windows are filled with, since all are in memory meanwhile.
const MAX_ROWS: usize = 4_000_000;

/// The rows up to the number `last` that are within the `reach` of `scan`, oldest first.
/// If that is not all of them, also says why.
pub fn fetch(
    circuit: &Circuit,
    (scan, last): (usize, i64),
    retained: &Retained,
    reach: &Reach,
) -> (Vec<Row>, Option<String>) {
    let latest = reach.has_untimed.then(|| retained.slices(ALL_TIME, SLICE_ROWS));
    let latest = latest.iter().flatten().rev().take(COUNTED_SLICES);
    let Some(start) = latest.map(|slice| *slice.start()).chain(reach.since).min() else {
        return (Vec::new(), None);
    };

    let (mut slices, mut count, mut shortfall) = (Vec::new(), 0, None);
    for slice in retained.slices(start..=*ALL_TIME.end(), SLICE_ROWS).into_iter().rev() {
        let rows = match count < MAX_ROWS {
            true => retained.rows(slice.clone(), circuit.condition_after(scan)),
            false => Err(format!("a query starts from at most {MAX_ROWS} rows")),
        };
        match rows {
            Ok(rows) => {
                count += rows.len();
                slices.push(rows);
            }
            Err(why) => {
                let (stream, end) = (&retained.schema.name, slice.end());
                shortfall =
                    Some(format!("it starts without the rows of `{stream}` up to {end}: {why}"));
                break;
            }
        }
    }
    let rows = slices.into_iter().rev().flatten().filter(|row| number_of(row) <= last);
    (rows.collect(), shortfall)
}
