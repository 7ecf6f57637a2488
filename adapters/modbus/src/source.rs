//! Polls units into a stream or a table.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::MissedTickBehavior;
use transom_sdk::{CallError, Error, Host, Inlet, Message, OptionError, Options, Reading};
use transom_sdk::{Schema, Source, Type, Value};

use crate::MOST_MISSES;
use crate::bus::Client;
use crate::map::{self, Block, Mapped};

/// A unit that is gone is asked this much less often, since the others wait out each silence.
const SLOWDOWN: u32 = 5;

pub struct Poller {
    client: Client,
    units: Vec<u8>,
    every: Duration,
    blocks: Vec<Block>,
    width: usize,
    unit_column: Option<usize>,
    is_table: bool,
}

type Row = Vec<Option<Value>>;

/// What is known of one unit.
#[derive(Default)]
struct Memory {
    row: Option<Row>,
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
        let (blocks, width) = (Block::plan(mapped, client.longest_block), schema.columns.len());
        Ok(Self { client, units, every, blocks, width, unit_column, is_table: !schema.is_stream })
    }

    /// What a unit refuses to give is NULL.
    async fn read(&self, unit: u8, problems: &mut Vec<Error>) -> Result<Row, CallError> {
        let mut row = vec![Some(Value::Null); self.width];
        if let Some(position) = self.unit_column {
            row[position] = Some(i64::from(unit).into());
        }
        for block in &self.blocks {
            match self.client.read(unit, block).await {
                Ok(words) => {
                    for (position, value) in block.values(&words) {
                        row[position] =
                            Some(value.map_err(|why| problems.push(why)).unwrap_or_default());
                    }
                }
                Err(CallError::Refused(why) | CallError::Unclear(why)) => problems.push(why),
                Err(silence) => return Err(silence),
            }
        }
        Ok(row)
    }

    /// A problem is told when it begins, and a table only of what changed.
    async fn poll(&self, unit: u8, memory: &mut Memory) -> Message {
        let (mut message, mut problems) = (Message::default(), Vec::new());
        match self.read(unit, &mut problems).await {
            Ok(row) => {
                memory.misses = 0;
                if !self.is_table || memory.row.replace(row.clone()).as_ref() != Some(&row) {
                    message.readings.push(Reading::Row(row));
                }
            }
            Err(why) => {
                problems.push(Error::new(why));
                memory.misses += 1;
                if self.is_table && memory.misses == MOST_MISSES {
                    memory.row = None;
                    let key = |position| {
                        (Some(position) == self.unit_column).then(|| i64::from(unit).into())
                    };
                    message.readings.push(Reading::Deletion((0..self.width).map(key).collect()));
                }
            }
        }
        message.problems =
            problems.iter().filter(|it| !memory.problems.contains(it)).cloned().collect();
        memory.problems = problems;
        message
    }
}

#[transom_sdk::async_trait]
impl Source for Poller {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let mut memories: Vec<_> =
            self.units.iter().map(|&unit| (unit, Memory::default())).collect();
        let mut ticks = tokio::time::interval(self.every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        inlet.ready();
        for round in (0..SLOWDOWN).cycle() {
            ticks.tick().await;
            let is_any_there = memories.iter().any(|(_, memory)| memory.misses < MOST_MISSES);
            for (unit, memory) in &mut memories {
                if memory.misses >= MOST_MISSES && is_any_there && round > 0 {
                    continue;
                }
                let message = self.poll(*unit, memory).await;
                if message != Message::default() {
                    inlet.deliver(message).await;
                }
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
