//! `differential CASE ROWS_AN_INSTANT` prints the nanoseconds that a row took, and the digest.
//!
//! One worker runs on the calling thread, over tuples of integers. As in Transom, an instant's
//! changes are all out before the next one starts.

#[path = "../../engine/workload.rs"]
mod workload;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::error::Error;
use std::rc::Rc;

use differential_dataflow::VecCollection;
use differential_dataflow::input::Input;
use differential_dataflow::operators::count::CountTotal;
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;
use workload::{CASES, Case, DEVICES, Digest, Score, VALUES, WINDOW, play, room_of};

#[derive(Default)]
struct Output {
    digest: Rc<RefCell<Digest>>,
    probe: ProbeHandle<u64>,
}

impl Output {
    fn take<D: Copy + 'static, const N: usize>(
        &self,
        changes: VecCollection<'_, u64, D, isize>,
        columns: impl Fn(D) -> [i64; N] + 'static,
    ) {
        let digest = Rc::clone(&self.digest);
        let add = move |&(row, instant, weight): &(D, u64, isize)| {
            digest.borrow_mut().add(instant, columns(row), weight as i64)
        };
        changes.inspect(add).probe_with(&self.probe);
    }
}

fn score(worker: &mut Worker, case: Case, rows_an_instant: usize) -> Score {
    let output = Output::default();
    let mut inputs = worker.dataflow::<u64, _, _>(|scope| {
        let (input, readings) = scope.new_collection::<(i64, i64), isize>();
        let mut inputs = vec![input];
        match case {
            Case::Filter => {
                output.take(readings.filter(|(_, value)| *value >= VALUES / 2), Into::into)
            }
            // The sums ride in the weights, so that no group is ever read through.
            Case::GroupedWindow => output.take(
                readings.explode(|(device, value)| [(device, (1, value as isize))]).count_total(),
                |(device, (count, sum)): (i64, (isize, isize))| [device, count as i64, sum as i64],
            ),
            // The table is closed, so that the join need not keep the stream.
            Case::TableJoin => {
                let devices = (0..DEVICES).map(|device| (device, room_of(device)));
                let (_, rooms) = scope.new_collection_from(devices);
                output.take(readings.join_map(rooms, |_, value, room| (*room, *value)), Into::into)
            }
            Case::WindowJoin => {
                let (input, others) = scope.new_collection();
                inputs.push(input);
                let [left, right] =
                    [readings, others].map(|side| side.map(|(device, value)| (value, device)));
                output.take(left.join_map(right, |_, left, right| (*left, *right)), Into::into)
            }
            Case::Top => {
                let highest = readings.reduce(|_, sorted, top| {
                    top.extend(sorted.last().map(|(value, _)| (**value, 1)))
                });
                output.take(highest, Into::into)
            }
        }
        inputs
    });
    let has_window = !matches!(case, Case::Filter | Case::TableJoin);
    let mut window = VecDeque::new();
    play(rows_an_instant, |instant, readings, digest| {
        for reading in readings {
            let side = reading.side().min(inputs.len() - 1);
            let row = (reading.device, reading.value);
            inputs[side].insert(row);
            window.extend(has_window.then_some((side, row)));
        }
        for (side, row) in window.drain(..window.len().saturating_sub(WINDOW)) {
            inputs[side].remove(row);
        }
        for input in &mut inputs {
            input.advance_to(instant + 1);
            input.flush();
        }
        worker.step_while(|| output.probe.less_equal(&instant));
        *digest = *output.digest.borrow();
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, rows] = &arguments[..] else {
        return Err("usage: differential CASE ROWS_AN_INSTANT".into());
    };
    let &(_, case) = CASES.iter().find(|(known, _)| known == name).ok_or("no such case")?;
    let rows = rows.parse()?;
    let Score { nanos_a_row, digest } =
        timely::execute_directly(move |worker| score(worker, case, rows));
    println!("{nanos_a_row} {}", digest.0);
    Ok(())
}
