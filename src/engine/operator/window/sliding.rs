use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Batch, Row};
use crate::engine::operator::{Context, Inputs, Operator};
use crate::engine::time::Stamp;
use crate::expr::calendar::Grid;

/// `[RANGE r SLIDE s]`: the rows of [b − r, b), b being the last boundary.
#[derive(Debug, Clone, Serialize, Deserialize)]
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
}
