//! What a query must give, by the definitions of the language and with no thought for cost.
//!
//! A query is a list of parts. At each moment every part is worked out afresh from the whole past
//! of the parts before it, and put in an SQLite table, where the relational parts read it.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::case::{Action, Case, END, KEYED, Outcome, Step};
use super::window::Window;

pub const SECOND: i64 = 1_000_000_000;
/// No window, hold or throttle is longer, in seconds.
pub const LONGEST: i64 = 5;
/// A case in which some part has more rows is given up, to keep the test quick.
const MAX_ROWS: usize = 150;

/// Every relation has the integer columns `a`, `b` and `c`.
pub type Row = [Option<i64>; 3];

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| row.map(|value| (value.is_none(), value)));
    rows
}

/// A row, with its timestamp and its place in its stream.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Item {
    pub row: Row,
    pub at: i64,
    pub serial: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub time: i64,
    /// Whether this is the step in which rows leave `[NOW]`, ahead of all else at its time.
    pub is_leaving: bool,
}

impl Moment {
    /// What was due up to this time has happened.
    pub fn elapsed(self) -> i64 {
        self.time - i64::from(self.is_leaving)
    }
}

/// An `input` is the number of an earlier part. Periods are in seconds, and keys are column `a`.
/// With no period, each row has [its own](OWN_PERIOD).
#[derive(Debug, Clone)]
pub enum Part {
    Table,
    Arrivals,
    Ticks(i64),
    /// The one tick of the day, at that second.
    DailyTick(i64),
    /// One row, whose `a` is the present second.
    Clock,
    Select(String),
    Window {
        input: usize,
        window: Window,
    },
    Entered {
        input: usize,
    },
    Left {
        input: usize,
    },
    Snapshot {
        input: usize,
        trigger: usize,
    },
    Held {
        input: usize,
        period: Option<i64>,
        is_keyed: bool,
    },
    Throttle {
        input: usize,
        period: Option<i64>,
        is_keyed: bool,
    },
    /// Puts the function's value in `c`.
    Over {
        input: usize,
        function: AnalyticFunction,
        is_keyed: bool,
    },
}

/// The length of a hold or a throttle that a row gives itself.
pub const OWN_PERIOD: &str = "abs(b) % 4 * 1 SECOND";

fn own_period(row: &Row) -> Option<i64> {
    row[1].map(|b| b.abs() % 4)
}

/// A function of column `b`. The latch is set by `b > 2` and reset by `c < 2`.
#[derive(Debug, Clone, Copy)]
pub enum AnalyticFunction {
    Lag,
    Changed(Option<i64>),
    Increase,
    Latch(bool),
    /// In twelfths, with a half-life of two seconds.
    Ema,
}

impl AnalyticFunction {
    /// Its value for the last of `items`.
    fn value(self, items: &[Item]) -> Option<i64> {
        let all = rows(items);
        let (&row, earlier) = all.split_last()?;
        let last = earlier.iter().rev().find_map(|row| row[1]);
        match self {
            Self::Lag => last,
            Self::Ema => {
                let readings = items.iter().filter_map(|it| Some((it.row[1]? as f64, it.at)));
                let (average, _) = readings.reduce(|(average, then), (reading, at)| {
                    let kept = 0.5_f64.powf((at - then) as f64 / (2 * SECOND) as f64);
                    (reading + (average - reading) * kept, at)
                })?;
                Some((average * 12.0 + 0.0001).round() as i64)
            }
            Self::Changed(first) => Some((row[1].is_some() && row[1] != last.or(first)).into()),
            Self::Increase => {
                // What a fall means is tested beside `increase`. Here it is which rows it is given.
                let readings = earlier.iter().chain([&row]).map(|row| row[1].into());
                let (step, _) = readings.fold(Default::default(), |(_, memory), reading| {
                    crate::expr::increase(&memory, &reading)
                });
                if let transom_sdk::Value::Integer(step) = step { Some(step) } else { None }
            }
            Self::Latch(first) => {
                let says = |[_, b, c]: &Row| {
                    (*b > Some(2)).then_some(true).or(c.filter(|c| *c < 2).map(|_| false))
                };
                Some(
                    [row].iter().chain(earlier.iter().rev()).find_map(says).unwrap_or(first).into(),
                )
            }
        }
    }
}

struct Model<'a> {
    case: &'a Case,
    sqlite: Connection,
    /// What each part has in SQLite.
    present: Vec<Vec<Item>>,
    /// What every part had at each moment since the query was created, the present one last.
    past: Vec<(Moment, Vec<Vec<Item>>)>,
    /// The first moment since the schedule was last closed.
    opened: usize,
}

/// What the engine must give, unless the case is too large.
pub fn expected(case: &Case) -> Option<Outcome> {
    let mut model = Model::new(case);
    let mut outcome = Outcome::default();
    let mut agenda: BTreeSet<_> = (0..=END).map(|second| (second * SECOND, true)).collect();
    while let Some((time, is_main)) = agenda.pop_first().filter(|(time, _)| *time <= END * SECOND) {
        let arrivals = model.take_actions(time, &mut outcome);
        if time >= case.created * SECOND
            && model.advance(Moment { time, is_leaving: !is_main }, &arrivals)?
        {
            agenda.insert((time + 1, false));
            agenda.extend(
                (0..=LONGEST)
                    .filter(|seconds| *seconds > 0 || !is_main)
                    .map(|seconds| (time + seconds * SECOND, true)),
            );
            outcome.steps.extend(model.result(time));
        }
    }
    Some(outcome)
}

fn rows(items: &[Item]) -> Vec<Row> {
    items.iter().map(|item| item.row).collect()
}

/// The bag difference, in order.
fn without(rows: Vec<Row>, mut others: Vec<Row>) -> Vec<Row> {
    let is_left = |row: &Row| {
        others
            .iter()
            .position(|other| other == row)
            .map(|index| others.swap_remove(index))
            .is_none()
    };
    sorted(rows.into_iter().filter(is_left).collect())
}

impl<'a> Model<'a> {
    fn new(case: &'a Case) -> Self {
        let sqlite = Connection::open_in_memory().unwrap();
        sqlite.set_prepared_statement_cache_capacity(200);
        for part in 0..case.parts.len() {
            let columns = "a INTEGER, b INTEGER, c INTEGER, at INTEGER, serial INTEGER";
            sqlite.execute_batch(&format!("CREATE TABLE p{part} ({columns})")).unwrap();
        }
        let present = vec![Vec::new(); case.parts.len()];
        Self { case, sqlite, present, past: Vec::new(), opened: 0 }
    }

    fn select(&self, sql: &str) -> Vec<Row> {
        let mut statement = self.sqlite.prepare_cached(sql).unwrap();
        let found = statement.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]));
        found.unwrap().map(Result::unwrap).collect()
    }

    fn store(&mut self, part: usize, items: &[Item]) {
        if self.present[part] == items {
            return;
        }
        self.sqlite.prepare_cached(&format!("DELETE FROM p{part}")).unwrap().execute([]).unwrap();
        let mut insert = self
            .sqlite
            .prepare_cached(&format!("INSERT INTO p{part} VALUES (?, ?, ?, ?, ?)"))
            .unwrap();
        for Item { row: [a, b, c], at, serial } in items {
            insert.execute((a, b, c, at / SECOND, serial)).unwrap();
        }
        self.present[part] = items.to_vec();
    }

    /// Does what the history has for `time`, and gives the rows that are for streams.
    fn take_actions(&mut self, time: i64, outcome: &mut Outcome) -> Vec<(usize, Row)> {
        let mut arrivals = Vec::new();
        for event in self.case.history.iter().filter(|event| event.second * SECOND == time) {
            let mut table = rows(&self.present[event.relation]);
            let is_hit = |old: &Row, row: &Row| {
                if event.relation == KEYED { old[0] == row[0] } else { old == row }
            };
            match &event.action {
                Action::Arrive(row) => arrivals.push((event.relation, *row)),
                Action::ArriveTooLate(_) => {}
                Action::Insert(row) => {
                    table.retain(|old| event.relation != KEYED || !is_hit(old, row));
                    table.push(*row);
                }
                Action::Delete(row) => {
                    _ = table
                        .iter()
                        .position(|old| is_hit(old, row))
                        .map(|index| table.remove(index))
                }
                Action::Rewrite { rows_after, .. } => table = self.select(rows_after),
                Action::Ask { rows, .. } => outcome.answers.push(sorted(self.select(rows))),
            }
            if matches!(self.case.parts[event.relation], Part::Table) {
                self.store(event.relation, &ordered(table));
            }
        }
        arrivals
    }

    /// Works out every part, and says whether any differs from the moment before.
    fn advance(&mut self, now: Moment, arrivals: &[(usize, Row)]) -> Option<bool> {
        let is_open = self.case.is_open_at(now.time);
        self.past.push((now, Vec::new()));
        if !is_open {
            self.opened = self.past.len();
        }
        let was_open =
            self.past.iter().nth_back(1).map(|(then, _)| self.case.is_open_at(then.time));
        let mut has_changed = was_open != Some(is_open);
        for (index, part) in self.case.parts.iter().enumerate() {
            let items = match part {
                Part::Table => self.present[index].clone(),
                Part::Select(_) if !has_changed => self.present[index].clone(),
                Part::Select(sql) => ordered(self.select(sql)),
                Part::Clock => ordered(vec![[Some(now.time / SECOND), None, None]]),
                Part::Held { input, period: Some(period), is_keyed } => {
                    ordered(self.held(*input, *period, *is_keyed, now))
                }
                Part::Held { input, period: None, is_keyed } => {
                    let held_for = |period| {
                        let held = self.held(*input, period, *is_keyed, now).into_iter();
                        held.filter(move |row| own_period(row) == Some(period))
                    };
                    ordered((0..4).flat_map(held_for).collect())
                }
                _ if !is_open => Vec::new(),
                Part::Window { input, window } => {
                    window.contents(&self.log(*input, self.opened), now)
                }
                _ => ordered(self.stream(index, now, arrivals)),
            };
            if items.len() > MAX_ROWS {
                return None;
            }
            has_changed |= items != self.before(index);
            self.store(index, &items);
            self.past.last_mut()?.1.push(items);
        }
        Some(has_changed)
    }

    /// What a part had at the moment before this one.
    fn before(&self, part: usize) -> &[Item] {
        self.past.iter().nth_back(1).map_or(&[], |(_, parts)| &parts[part])
    }

    /// All that a stream has given from the moment numbered `first` on.
    fn log(&self, stream: usize, first: usize) -> Vec<Item> {
        let stamped = self.past[first..]
            .iter()
            .flat_map(|(moment, parts)| parts[stream].iter().map(|item| (item.row, moment.time)));
        stamped.zip(0..).map(|((row, at), serial)| Item { row, at, serial }).collect()
    }

    /// The rows that a stream gives at this moment.
    fn stream(&self, index: usize, now: Moment, arrivals: &[(usize, Row)]) -> Vec<Row> {
        let (present, before) =
            (|part: usize| rows(&self.present[part]), |part| rows(self.before(part)));
        match self.case.parts[index] {
            Part::Ticks(period) if now.time % (period * SECOND) == 0 => vec![[Some(1); 3]],
            Part::DailyTick(second) if now.time == second * SECOND => vec![[Some(1); 3]],
            // The rows that stand at START enter then.
            Part::Entered { input } if self.past.len() == self.opened + 1 => sorted(present(input)),
            Part::Entered { input } => without(present(input), before(input)),
            Part::Left { input } => without(before(input), present(input)),
            Part::Snapshot { input, trigger } if !present(trigger).is_empty() => {
                sorted(present(input))
            }
            Part::Throttle { input, period, is_keyed } => {
                let mut passed: Vec<Item> = Vec::new();
                let log = self.log(input, 0);
                for item in &log {
                    let period = period.or(own_period(&item.row)).unwrap_or(0);
                    let blocks = |pass: &Item| {
                        (!is_keyed || pass.row[0] == item.row[0])
                            && item.at < pass.at + period * SECOND
                    };
                    passed.extend((!passed.iter().any(blocks)).then_some(item));
                }
                passed.retain(|item| item.serial >= (log.len() - present(input).len()) as i64);
                rows(&passed)
            }
            Part::Over { input, function, is_keyed } => {
                let log = self.log(input, 0);
                let analytic = |place: usize| {
                    let (row, mut seen) = (log[place].row, log[..=place].to_vec());
                    seen.retain(|other| !is_keyed || other.row[0] == row[0]);
                    [row[0], row[1], function.value(&seen)]
                };
                (log.len() - present(input).len()..log.len()).map(analytic).collect()
            }
            _ => arrivals
                .iter()
                .filter(|(stream, _)| *stream == index)
                .map(|(_, row)| *row)
                .collect(),
        }
    }

    /// The rows, or the keys' rows, that have been there at every moment of the last period.
    fn held(&self, input: usize, period: i64, is_keyed: bool, now: Moment) -> Vec<Row> {
        let since = self
            .past
            .iter()
            .rposition(|(moment, _)| moment.time + period * SECOND <= now.elapsed());
        let Some(since) = since else { return Vec::new() };
        let mut held = rows(&self.present[input]);
        for (_, parts) in &self.past[since..] {
            match is_keyed {
                true => held.retain(|row| parts[input].iter().any(|item| item.row[0] == row[0])),
                false => held = without(held.clone(), without(held, rows(&parts[input]))),
            }
        }
        held
    }

    fn result(&self, time: i64) -> Option<Step> {
        let root = self.case.root;
        // Outside its hours a query has no rows.
        let shown = |back: usize| match self.past.iter().nth_back(back) {
            Some((moment, parts)) if self.case.is_open_at(moment.time) => rows(&parts[root]),
            _ => Vec::new(),
        };
        let (present, before) = (shown(0), shown(1));
        let (left, entered) = match self.case.is_stream {
            true => (Vec::new(), present),
            false => (without(before.clone(), present.clone()), without(present, before)),
        };
        (!left.is_empty() || !entered.is_empty()).then_some(Step { time, left, entered })
    }
}

fn ordered(rows: Vec<Row>) -> Vec<Item> {
    rows.into_iter().zip(0..).map(|(row, serial)| Item { row, at: 0, serial }).collect()
}
