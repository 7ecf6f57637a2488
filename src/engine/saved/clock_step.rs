//! Moves a query's state across a step of the wall clock, so that every wait has as long to go as
//! it had. Times in rows are data, and stay as they are.

use transom_sdk::{Timestamp, Value, Zone};

use super::{Circuit, Item, ItemKind, Op, Program, Query, Window};
use crate::engine::time::ClockStep;
use crate::expr::Ema;
use crate::expr::calendar::Grid;
use crate::plan::AnalyticFunction;

impl Query {
    /// `now` is the latest instant, by the new clock. Gives the step that the query's instants took.
    pub fn move_clock(&mut self, step: ClockStep, now: Timestamp, zone: &Zone) -> ClockStep {
        // One that waits for other nodes goes by their clocks, unless that leaves it in the future.
        let is_ahead = self.circuit.latest.is_some_and(|latest| latest.time > step.to);
        let moves = self.frontiers.is_empty() || is_ahead;
        let own = if moves { step } else { ClockStep::default() };

        let mut inputs: Vec<_> = self.waiting.iter_mut().map(|(at, _)| &mut at.time).collect();
        inputs.extend(self.start.iter_mut().map(|start| &mut start.stamp.time));
        inputs.extend(self.frontiers.iter_mut().map(|(_, frontier)| frontier));
        if let Some(exchange) = &mut self.exchange {
            for sender in exchange.inputs.iter_mut().flat_map(|(_, senders)| senders.values_mut()) {
                inputs.push(&mut sender.until);
                inputs.extend(sender.held.iter_mut().map(|row| &mut row.stamp.time));
            }
            if let Some(output) = &mut exchange.output {
                inputs.extend(&mut output.full_since);
                inputs.extend(output.rows.iter_mut().map(|row| &mut row.stamp.time));
            }
        }
        let is_back = step.to < step.from;
        inputs.retain(|time| moves || (is_back && **time > step.to));
        inputs.into_iter().for_each(|time| step.shift(time));

        if moves {
            let mover = Mover { step, now: now.saturating_sub(self.lateness), zone };
            if let Some(predecessor) = &mut self.predecessor {
                step.shift(&mut predecessor.stamp.time);
                mover.circuit(&mut predecessor.circuit);
            }
            self.draining.iter_mut().chain([&mut self.circuit]).for_each(|it| mover.circuit(it));
        }
        own
    }
}

struct Mover<'a> {
    step: ClockStep,
    /// How far the query has got, by the new clock.
    now: Timestamp,
    zone: &'a Zone,
}

impl Mover<'_> {
    fn circuit(&self, circuit: &mut Circuit) {
        let Circuit {
            program, states, latest, instants, finished, not_before, late_starts, ..
        } = circuit;
        let starts =
            late_starts.values_mut().flatten().flat_map(|it| [&mut it.from, &mut it.until]);
        starts.for_each(|time| self.step.shift(time));
        let stamps = latest.iter_mut().chain(not_before);
        let stamps = stamps.chain(finished.iter_mut().map(|finished| &mut finished.stamp));
        let stamps = stamps.chain(instants.iter_mut().map(|instant| &mut instant.owner.run.stamp));
        stamps.for_each(|stamp| self.step.shift(&mut stamp.time));
        for (node, items) in program.nodes.iter().zip(states) {
            match &node.op {
                Op::Window(Window::Sliding { slide, .. }) => self.slide(*slide, items),
                Op::Ticks(grid) => self.ticks(*grid, program, items),
                // Its rows' times are data, so each is judged anew.
                Op::Timed(_) => items.iter_mut().for_each(|item| item.time = Some(self.now)),
                op => items.iter_mut().for_each(|item| self.item(op, item)),
            }
        }
    }

    fn item(&self, op: &Op, item: &mut Item) {
        item.time.iter_mut().for_each(|time| self.step.shift(time));
        // These note the instants that their items are from.
        if matches!(op, Op::Throttle { .. } | Op::Lookup { .. } | Op::Held { .. })
            && let Some(Value::Timestamp(time)) = item.notes.first_mut()
        {
            self.step.shift(time);
        }
        if let Op::Over { function: AnalyticFunction::Ema, .. } = op
            && let Some(mut ema) = item.notes.last().and_then(Ema::restore)
        {
            self.step.shift(&mut ema.at);
            item.notes = vec![ema.save()];
        }
    }

    /// Boundaries stay on the wall clock. The slide under way ends at the next one, with all its rows.
    fn slide(&self, grid: Grid, items: &mut [Item]) {
        let timer = items.iter().find(|item| item.kind == ItemKind::Timer);
        let Some(from) = timer.and_then(|timer| timer.time) else { return };
        let start = grid.floor(self.now, self.zone);
        let by_slides = ClockStep { from, to: grid.next_after(self.now, self.zone) };
        for Item { kind, time, .. } in items {
            *time = time.map(|time| match (*kind, by_slides.apply(time)) {
                (ItemKind::Waiting, time) => time.max(start).min(self.now),
                (_, time) => time,
            });
        }
    }

    /// Ticks stay on the wall clock too, and those of a slide go with it. Others that are passed
    /// over are skipped, and one that has just fired is not repeated after a short step back.
    fn ticks(&self, grid: Grid, program: &Program, items: &mut [Item]) {
        let is_sliding = |op: &Op| matches!(op, Op::Window(Window::Sliding { .. }));
        let next = grid.next_after(self.now, self.zone);
        let ends_slides = program.nodes.iter().any(|node| is_sliding(&node.op));
        let latest = Some(grid.next_after(next, self.zone));
        for timer in items.iter_mut().filter(|timer| ends_slides || timer.time > latest) {
            *timer = Item::timer(Some(next));
        }
    }
}
