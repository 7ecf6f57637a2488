use std::collections::VecDeque;

use transom_sdk::{Interval, Timestamp};

use super::compactor::{Compactor, Entry, share_key};
use crate::engine::batch::Batch;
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
    rows: VecDeque<Entry>,
    shown: usize,
    /// The next boundary. An empty window sleeps through its boundaries.
    next: Option<Timestamp>,
    compactor: Option<Box<Compactor>>,
}

impl Sliding {
    pub fn new(range: Interval, slide: Grid, compactor: Option<Compactor>) -> Self {
        let compactor = compactor.map(Box::new);
        Self { range, slide, rows: VecDeque::new(), shown: 0, next: None, compactor }
    }

    fn push(&mut self, (at, row, weight): Entry) {
        let row = share_key(&mut self.compactor, row, self.rows.len());
        self.rows.push_back((at, row, weight));
    }

    fn compact(&mut self, output: &mut Batch, cx: &mut Context<'_>) {
        let Some(compactor) = &mut self.compactor else { return };
        if !compactor.should_merge(self.rows.len()) {
            return;
        }
        // A pane ends at a boundary, or where a later window starts. With more panes than rows
        // there is nothing to gain.
        let (slide, range, zone) = (self.slide, self.range, &cx.zone().clone());
        let ends = std::iter::successors(self.next, |end| Some(slide.next_after(*end, zone)));
        let starts = ends.map(|end| slide.window_start(end, range, zone));
        let mut starts = starts.take(self.rows.len()).peekable();
        let mut pane_end = |at| {
            while starts.next_if(|start| *start <= at).is_some() {}
            starts.peek().map_or(at, |start| slide.next_after(at, zone).min(*start))
        };
        let (shown, waiting) = self.rows.make_contiguous().split_at_mut(self.shown);
        output.extend(compactor.merge_panes(shown, &mut pane_end, cx.evaluator.muted()));
        // The aggregation will not see these rows, so their faults are reported here.
        compactor.merge_panes(waiting, &mut pane_end, cx.env(1));
        self.shown = shown.iter().filter(|(.., copies)| *copies != 0).count();
        self.rows.retain(|(.., copies)| *copies != 0);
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
        arrivals.into_iter().for_each(|(row, weight)| self.push((cx.now(), row, weight)));
        if self.rows.is_empty() {
            self.next = None;
        } else if self.next.is_none() {
            self.next = Some(self.slide.next_after(cx.now(), cx.zone()));
        }
        self.compact(&mut output, cx);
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
                _ => self.push((time.unwrap_or_default(), row, copies)),
            }
        }
    }

    fn shared_size(&self) -> usize {
        self.compactor.as_ref().map_or(0, |compactor| compactor.shared_size(self.rows.iter()))
    }
}
