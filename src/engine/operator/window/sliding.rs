use transom_sdk::{Interval, Timestamp};

use super::compactor::{self, Compactor, TimedRows};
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
    rows: TimedRows,
    shown: usize,
    /// The next boundary. An empty window sleeps through its boundaries.
    next: Option<Timestamp>,
    compactor: Option<Box<Compactor>>,
}

impl Sliding {
    pub fn new(range: Interval, slide: Grid, compactor: Option<Compactor>) -> Self {
        let compactor = compactor.map(Box::new);
        Self { range, slide, rows: TimedRows::default(), shown: 0, next: None, compactor }
    }

    fn push(&mut self, at: Timestamp, row: &Row, copies: i64) {
        compactor::push(&mut self.rows, (at, row, copies), self.compactor.as_deref_mut());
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
        self.shown = compactor::rewrite(&mut self.rows, compactor, |compactor, rows| {
            let (shown, waiting) = rows.split_at_mut(self.shown);
            output.extend(compactor.merge_panes(shown, &mut pane_end, cx.evaluator.muted()));
            // The aggregation will not see these rows, so their faults are reported here.
            compactor.merge_panes(waiting, &mut pane_end, cx.env(1));
            shown.iter().filter(|(.., copies)| *copies != 0).count()
        });
    }

    fn drop_while(&mut self, has_left: impl Fn(Timestamp) -> bool, output: &mut Batch) {
        while let Some((row, (_, weight))) = self.rows.pop_front_if(|(at, _)| has_left(*at)) {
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
            let entering = self.rows.iter_from(self.shown);
            output.extend(entering.map(|(row, (_, weight))| (row.to_row(), weight)));
            self.shown = self.rows.len();
        }
        arrivals.iter().for_each(|(row, weight)| self.push(cx.now(), row, *weight));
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
        for (place, (row, (at, copies))) in self.rows.iter().enumerate() {
            let kind = if place < self.shown { ItemKind::Row } else { ItemKind::Waiting };
            save(Item::new(kind, &row.to_row(), copies).at(at));
        }
        save(Item::timer(self.next));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { kind, row, copies, time, .. } in items {
            self.shown += usize::from(kind == ItemKind::Row);
            match kind {
                ItemKind::Timer => self.next = time,
                _ => self.push(time.unwrap_or_default(), &row, copies),
            }
        }
    }

    fn state_size(&self) -> usize {
        self.rows.size() + self.next.map_or(0, |next| size_of_val(&next))
    }

    /// At a boundary the rows that wait enter, and about as many leave.
    fn work(&self, [arrivals, _]: &Inputs, now: Timestamp) -> usize {
        let is_due = self.next.is_some_and(|next| next <= now);
        arrivals.len() + if is_due { self.rows.len() - self.shown } else { 0 }
    }
}
