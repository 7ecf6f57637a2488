//! Polls units into a stream or a table.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::MissedTickBehavior;
use transom_sdk::{Error, Host, Inlet, Message, OptionError, Options, Outage, Reading};
use transom_sdk::{Schema, Source, Type, Value};

use crate::bus::{Client, FailureKind};
use crate::map::{self, Cell, Map, Mapped, Missing, Plan};
use crate::{MOST_MISSES, SLOWDOWN};

/// How long the first poll may keep the source from being ready.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Poller {
    client: Client,
    units: Vec<u8>,
    every: Duration,
    map: Map,
    width: usize,
    unit_column: Option<usize>,
    is_table: bool,
}

type Row = Vec<Option<Value>>;

/// What is known of one unit.
struct Unit {
    id: u8,
    plan: Plan,
    /// Its latest row, which has no value until one is read.
    row: Row,
    /// For each column, the polls in a row that did not bring it.
    stale: Vec<u32>,
    problems: Vec<Error>,
    misses: u32,
}

impl Poller {
    pub fn new(
        client: Client,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let (mut mapped, mut unit_column) = (Vec::new(), None);
        for (position, column) in schema.columns.iter().enumerate() {
            match Mapped::new(&column.name, column.ty, position, options)? {
                Some(point) => mapped.push(point),
                None if column.name.eq_ignore_ascii_case("unit") && column.ty == Type::Integer => {
                    unit_column = Some(position);
                }
                None => return Err(map::unmapped(&column.name, options)),
            }
        }
        let keys = schema.columns.iter().enumerate().filter(|(_, column)| column.is_key);
        if !schema.is_stream
            && (unit_column.is_none() || keys.map(|(position, _)| position).ne(unit_column))
        {
            return Err(OptionError::new(
                "a table has a row for each unit, so it needs `unit INTEGER PRIMARY KEY`",
            ));
        } else if mapped.is_empty() {
            return Err(OptionError::new("no column is read from the device"));
        }
        let one = options.integer("unit", 0..=255)?;
        let units = match options.parsed_with("units", units)? {
            Some(_) if one.is_some() => {
                return Err(OptionError::invalid("unit", "`units` is given too"));
            }
            units => units.unwrap_or(vec![one.unwrap_or(1)]),
        };
        let every = options.duration("every")?.unwrap_or(Duration::from_secs(10));
        let every = every.clamp(Duration::from_millis(10), Duration::from_secs(366 * 24 * 3600));
        let (map, width) = (Map::new(mapped, options)?, schema.columns.len());
        Ok(Self { client, units, every, map, width, unit_column, is_table: !schema.is_stream })
    }

    /// A row that has only the unit's id.
    fn key(&self, id: u8) -> Row {
        let cell = |position| (Some(position) == self.unit_column).then(|| i64::from(id).into());
        (0..self.width).map(cell).collect()
    }

    fn unit(&self, id: u8) -> Unit {
        let (row, stale) = (self.key(id), vec![0; self.width]);
        Unit { id, plan: Plan::default(), row, stale, problems: Vec::new(), misses: 0 }
    }

    /// A unit that is away is asked only in round 0, unless all are.
    async fn poll_all(&self, units: &mut [Unit], round: u32, inlet: &dyn Inlet) {
        let skips_absent = is_any_there(units) && round > 0;
        for unit in units {
            if unit.misses >= MOST_MISSES && skips_absent {
                continue;
            }
            let message = self.poll(unit).await;
            if message != Message::default() {
                inlet.deliver(message).await;
            }
        }
    }

    /// A problem is told when it begins, and a table only of what changed.
    async fn poll(&self, unit: &mut Unit) -> Message {
        let mut message = Message::default();
        match self.map.read(&self.client, unit.id, &mut unit.plan).await {
            Ok(cells) => {
                let is_busy = cells.iter().all(|cell| failure_of(cell) == Some(FailureKind::Busy));
                let before = unit.row.clone();
                message.problems = self.take_in(cells, unit);
                let is_news = if self.is_table { unit.row != before } else { !is_busy };
                if is_news {
                    message.readings.push(Reading::Row(unit.row.clone()));
                }
            }
            Err(failure) => {
                unit.misses = unit.misses.saturating_add(1);
                message.problems.extend((unit.misses == 1).then_some(failure.why));
                if self.is_table && unit.misses == MOST_MISSES {
                    unit.row = self.key(unit.id);
                    message.readings.push(Reading::Deletion(unit.row.clone()));
                }
            }
        }
        message
    }

    /// Updates the unit's row, and gives the problems that are new.
    ///
    /// What a unit does not give is NULL. A table keeps it for a while if the cause may pass.
    fn take_in(&self, cells: Vec<Cell>, unit: &mut Unit) -> Vec<Error> {
        use FailureKind::{Busy, Faulty, Silent};
        let mut problems = Vec::new();
        for cell in cells {
            let may_pass = matches!(failure_of(&cell), Some(Busy | Faulty | Silent));
            let (position, value) = cell;
            let (known, stale) = (&mut unit.row[position], &mut unit.stale[position]);
            *stale = if value.is_ok() { 0 } else { stale.saturating_add(1) };
            let is_kept = self.is_table && may_pass && *stale < MOST_MISSES;
            let (value, problem) = match value {
                Ok(value) => (Some(value), None),
                Err(Missing::Unread(failure)) => {
                    (known.take().filter(|_| is_kept), Some(failure.why))
                }
                Err(Missing::Unreadable(why)) => (None, Some(why)),
            };
            *known = Some(value.unwrap_or_default());
            problems.extend(problem.filter(|it| !problems.contains(it)));
        }
        let new = problems.iter().filter(|it| !unit.problems.contains(it)).cloned().collect();
        (unit.problems, unit.misses) = (problems, 0);
        new
    }
}

fn is_any_there(units: &[Unit]) -> bool {
    units.iter().any(|unit| unit.misses < MOST_MISSES)
}

fn failure_of(cell: &Cell) -> Option<FailureKind> {
    match &cell.1 {
        Err(Missing::Unread(failure)) => Some(failure.kind),
        _ => None,
    }
}

#[transom_sdk::async_trait]
impl Source for Poller {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let mut units: Vec<_> = self.units.iter().map(|&id| self.unit(id)).collect();
        let mut ticks = tokio::time::interval(self.every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.tick().await;
        {
            // Timers that fell due while the gateway was down wait for these values, but not long.
            let mut first = pin!(self.poll_all(&mut units, 0, &*inlet));
            let is_done = tokio::time::timeout(FIRST_POLL_TIMEOUT, &mut first).await.is_ok();
            inlet.ready();
            if !is_done {
                first.await;
            }
        }
        for round in (0..SLOWDOWN).cycle().skip(1) {
            ticks.tick().await;
            let was_there = is_any_there(&units);
            self.poll_all(&mut units, round, &*inlet).await;
            match (was_there, is_any_there(&units)) {
                (true, false) => {
                    let mut outage = Outage::new(Error::new("no unit answers"));
                    outage.silence = self.every * MOST_MISSES;
                    inlet.interrupted(outage).await;
                }
                (false, true) => inlet.ready(),
                _ => {}
            }
        }
        Ok(())
    }
}

/// `1,2,10-12`
fn units(text: &str) -> Result<Vec<u8>, &'static str> {
    let mut units = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match [first, last].map(|it| it.trim().parse::<u8>()) {
            [Ok(first), Ok(last)] if first <= last => units.extend(first..=last),
            _ => return Err("expected unit ids from 0 to 255, such as '1,2,10-12'"),
        }
    }
    units.sort_unstable();
    units.dedup();
    Ok(units)
}
