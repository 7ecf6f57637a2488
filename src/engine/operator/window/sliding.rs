use std::collections::VecDeque;

use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Batch, Row};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::{Item, ItemKind};
use crate::engine::time::Stamp;
use crate::expr::Env;
use crate::expr::calendar::Grid;

/// `[RANGE r SLIDE s]`: the rows of [b − r, b), b being the last boundary.
#[derive(Debug, Clone)]
pub struct Sliding {
    range: Interval,
    slide: Grid,
    /// Rows with their timestamps, oldest first: those in the window, then those that wait.
    rows: VecDeque<(Timestamp, Row, i64)>,
    shown: usize,
    /// The next boundary. An empty window sleeps through its boundaries.
    next: Option<Timestamp>,
}

impl Sliding {
    pub fn new(range: Interval, slide: Grid) -> Self {
        Self { range, slide, rows: VecDeque::new(), shown: 0, next: None }
    }

    fn drop_while(&mut self, has_left: impl Fn(Timestamp) -> bool, output: &mut Batch) {
        while let Some((_, row, weight)) = self.rows.pop_front_if(|(at, ..)| has_left(*at)) {
            if self.shown > 0 {
                self.shown -= 1;
                output.push((row, -weight));
            }
        }
    }
}

impl Operator for Sliding {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        if !cx.moment.is_open {
            self.drop_while(|_| true, &mut output);
        } else if let Some(boundary) = self.next.take_if(|next| *next <= cx.now()) {
            let start = self.slide.window_start(boundary, self.range, cx.zone());
            self.drop_while(|at| at < start, &mut output);
            output.extend(
                self.rows.range(self.shown..).map(|(_, row, weight)| (row.clone(), *weight)),
            );
            self.shown = self.rows.len();
        }
        self.rows.extend(arrivals.into_iter().map(|(row, weight)| (cx.now(), row, weight)));
        if self.rows.is_empty() {
            self.next = None;
        } else if self.next.is_none() {
            self.next = Some(self.slide.next_after(cx.now(), cx.zone()));
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.next.map(Stamp::from)
    }

    /// Each row with the time when it came, and then the next boundary.
    fn save(&self, save: Save<'_>) {
        for (place, (at, row, copies)) in self.rows.iter().enumerate() {
            let kind = if place < self.shown { ItemKind::Row } else { ItemKind::Waiting };
            save(Item::new(kind, row, *copies).at(*at));
        }
        save(Item::timer(self.next));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { kind, row, copies, time, .. } in items {
            self.shown += usize::from(kind == ItemKind::Row);
            match kind {
                ItemKind::Timer => self.next = time,
                _ => self.rows.extend(time.map(|at| (at, row, copies))),
            }
        }
    }
}
