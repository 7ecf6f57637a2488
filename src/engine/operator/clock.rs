//! Operators with no input: their rows come from the plan or from the passing of time.

use transom_sdk::{Timestamp, Value};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Row};
use crate::engine::saved::Item;
use crate::engine::time::{Phase, Stamp};
use crate::expr::Env;
use crate::expr::calendar::Grid;
use crate::plan::ClockFunction;

/// Rows that enter at the query's first instant and stay.
#[derive(Debug, Clone)]
pub struct Constant(pub Batch);

impl Operator for Constant {
    fn step(&mut self, _: Inputs, _: &mut Context<'_>) -> Batch {
        std::mem::take(&mut self.0)
    }

    /// The rows that it has yet to give.
    fn save(&self, save: Save<'_>) {
        self.0.iter().for_each(|(row, copies)| save(Item::row(row, *copies)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.0 = items.into_iter().map(|item| (item.row, item.copies)).collect();
    }
}

/// A table of one row that the clock keeps up to date.
#[derive(Debug, Clone)]
pub struct Clock {
    function: ClockFunction,
    shown: Option<Row>,
    next_change: Option<Timestamp>,
}

impl Clock {
    pub fn new(function: ClockFunction) -> Self {
        Self { function, shown: None, next_change: None }
    }

    /// What the function gives, and when that will change.
    fn read(&self, cx: &Context<'_>) -> (Value, Option<Timestamp>) {
        let (now, clock, zone) = (cx.now(), cx.moment.clock, cx.zone());
        let wall = clock.to_wall(now);
        match &self.function {
            ClockFunction::During(hours) => (
                hours.contains(wall, zone).into(),
                hours.next_change(wall, zone).map(|change| clock.to_engine(change)),
            ),
            ClockFunction::Today(days) => {
                (days.floor(wall, zone).into(), Some(clock.to_engine(days.next_after(wall, zone))))
            }
            ClockFunction::WindowStart(slide, range) => (
                slide.window_start(slide.floor(now, zone), *range, zone).into(),
                Some(slide.next_after(now, zone)),
            ),
            ClockFunction::WindowEnd(slide) => {
                (slide.floor(now, zone).into(), Some(slide.next_after(now, zone)))
            }
        }
    }
}

impl Operator for Clock {
    fn step(&mut self, _: Inputs, cx: &mut Context<'_>) -> Batch {
        let (value, next_change) = self.read(cx);
        let row = Row::from([value]);
        self.next_change = next_change.filter(|next| *next > cx.now());
        match self.shown.replace(row.clone()) {
            Some(old) if old == row => Batch::new(),
            old => old.map(|old| (old, -1)).into_iter().chain([(row, 1)]).collect(),
        }
    }

    fn deadline(&self) -> Option<Stamp> {
        self.next_change.map(Stamp::from)
    }

    fn recurs(&self) -> bool {
        true
    }

    fn save(&self, save: Save<'_>) {
        self.shown.iter().for_each(|row| save(Item::row(row, 1).at(self.next_change)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for item in items {
            (self.shown, self.next_change) = (Some(item.row), item.time);
        }
    }
}

/// A stream with an empty row at each boundary of a grid.
#[derive(Debug, Clone)]
pub struct Ticks {
    grid: Grid,
    next: Option<Timestamp>,
}

impl Ticks {
    pub fn new(grid: Grid) -> Self {
        Self { grid, next: None }
    }
}

impl Operator for Ticks {
    fn step(&mut self, _: Inputs, cx: &mut Context<'_>) -> Batch {
        let now = cx.now();
        if self.next.is_some_and(|next| next > now) || cx.moment.run.stamp.phase == Phase::Leaving {
            return Batch::new();
        }
        let is_boundary = self.grid.floor(now, cx.zone()) == now;
        if let Some(first_missed) = self.next.filter(|next| *next < now) {
            let step = self.grid.next_after(first_missed, cx.zone()).since(first_missed);
            let missed = now.since(first_missed).as_nanos().div_ceil(step.as_nanos().max(1));
            cx.env(1).faults.push(format!("{missed} ticks were skipped in a jump or a stall"));
        }
        self.next = Some(self.grid.next_after(now, cx.zone())).filter(|next| *next > now);
        if is_boundary && cx.moment.is_open { vec![(Row::default(), 1)] } else { Batch::new() }
    }

    fn deadline(&self) -> Option<Stamp> {
        self.next.map(Stamp::from)
    }

    fn recurs(&self) -> bool {
        true
    }

    fn save(&self, save: Save<'_>) {
        save(Item::timer(self.next));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.next = items.first().and_then(|timer| timer.time);
    }
}
