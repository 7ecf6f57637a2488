//! The points of a statement, and how they are read in few requests.
//!
//! Values that belong together, such as a number and its scale factor, agree only if one request
//! reads them. So a request spans the gaps between points, until a unit shows that it cannot.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;
use transom_sdk::{Error, OptionError, Options, Text, Type, Value};

use crate::bus::{Client, Failure, FailureKind};
use crate::point::{Point, Span};
use crate::{MOST_MISSES, SLOWDOWN};

const EXAMPLE: &str = "holding 0 int16";
/// The farthest that SunSpec's common models put a scale factor from its value.
const USUAL_GAP: u32 = 32;
/// How long a block stays split before it is tried whole again, since the unit may only have been
/// starting up. The time grows for as long as the block has to be split again.
const FIRST_SPLIT_TIME: Duration = Duration::from_secs(60);
const LONGEST_SPLIT_TIME: Duration = Duration::from_secs(24 * 3600);

/// A column, input or output that has a place in the device.
pub struct Mapped {
    pub name: Text,
    pub ty: Type,
    pub point: Point,
    /// Its place in a row.
    pub position: usize,
}

impl Mapped {
    /// Reads the option `name.at`, if it is there.
    pub fn new(
        name: &Text,
        ty: Type,
        position: usize,
        options: &mut Options,
    ) -> Result<Option<Self>, OptionError> {
        let key = key(name);
        if !options.has(&key) {
            options.also_known(&[&key]);
            return Ok(None);
        }
        let example = if ty == Type::Text { "holding 0 string 8" } else { EXAMPLE };
        let point: Point = options.required(&key, example)?;
        let why = match (point.is_string(), ty) {
            (true, Type::Text)
            | (false, Type::Boolean | Type::Integer | Type::Float | Type::Timestamp | Type::Date) =>
            {
                return Ok(Some(Self { name: name.clone(), ty, point, position }));
            }
            (true, _) => format!("a `string` is TEXT, and `{name}` is {ty}"),
            (false, Type::Text) => format!("`{name}` is TEXT, so say how long, as in '{example}'"),
            (false, _) => format!("registers hold numbers and text, and `{name}` is {ty}"),
        };
        Err(OptionError::invalid(&key, why))
    }

    /// Its value in what was read of `span`.
    fn cell(&self, span: Span, words: &[u16], factor: Option<u16>) -> Cell {
        let Self { name, ty, point, position } = self;
        let factor = factor.or_else(|| point.factor_span()?.within(span, words).first().copied());
        let value = point.scaled_by(factor).and_then(|scaled| match scaled {
            Some(scaled) => scaled.read(point.value_span().within(span, words), *ty),
            None => Ok(Value::Null),
        });
        let unreadable =
            |why| Missing::Unreadable(Error::new(format!("`{name}` at {point}: {why}")));
        (*position, value.map_err(unreadable))
    }
}

pub fn key(name: &str) -> String {
    Options::key(name, "at")
}

pub fn unmapped(name: &str, options: &Options) -> OptionError {
    options.missing(&key(name), EXAMPLE)
}

/// A point's place in a row, and its value.
pub type Cell = (usize, Result<Value, Missing>);

/// Why a point of a unit that answers has no value.
pub enum Missing {
    Unread(Failure),
    /// Its registers hold nothing of its type.
    Unreadable(Error),
}

/// The points that are read together, in the order of their addresses.
pub struct Map {
    points: Vec<Mapped>,
    longest_block: u32,
    longest_gap: u32,
}

/// The requests by which one unit is read, which follow from what it has refused so far.
#[derive(Default)]
pub struct Plan {
    blocks: Vec<Block>,
    /// When to go back to whole blocks, if any is split.
    expires: Option<Instant>,
    /// When it last did.
    rejoined: Option<Instant>,
    split_time: Duration,
    /// The point that is read to tell whether the unit is there.
    witness: usize,
    is_gone: bool,
}

/// The points that one request reads.
#[derive(Clone)]
struct Block {
    members: Range<usize>,
    /// Whether its one point cannot be read together with its scale factor.
    is_apart: bool,
    /// How it failed the last time, and how many times in a row it has.
    failure: Option<(Failure, u32)>,
}

impl Map {
    /// Reads the options `block` and `gap`.
    pub fn new(mut points: Vec<Mapped>, options: &mut Options) -> Result<Self, OptionError> {
        points.sort_by_key(|mapped| mapped.point.span());
        Ok(Self {
            points,
            longest_block: options.integer("block", 1..=125)?.unwrap_or(125),
            longest_gap: options.integer("gap", 0..=125)?.unwrap_or(USUAL_GAP),
        })
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().map(|mapped| &mapped.point)
    }

    /// A cell for each point. An error means that the unit does not answer at all.
    pub async fn read(
        &self,
        client: &Client,
        unit: u8,
        plan: &mut Plan,
    ) -> Result<Vec<Cell>, Failure> {
        if plan.blocks.is_empty() || plan.expires.take_if(|at| *at <= Instant::now()).is_some() {
            (plan.blocks, plan.rejoined) = (self.blocks(), Some(Instant::now()));
        }
        let mut reader = Reader { map: self, client, unit, plan };
        if reader.plan.is_gone {
            reader.probe().await?;
        }
        let (mut cells, mut next) = (Vec::new(), 0);
        while next < reader.plan.blocks.len() {
            next += usize::from(reader.read_block(next, &mut cells).await?);
        }
        Ok(cells)
    }

    /// The fewest blocks within the limits. None splits a value.
    fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::<(Span, Range<usize>)>::new();
        for (position, span) in self.points().map(Point::span).enumerate() {
            let has_room = |(whole, _): &&mut (Span, _)| {
                whole.table == span.table
                    && whole.gap_to(span) <= self.longest_gap
                    && whole.join(span).count() <= self.longest_block
            };
            match blocks.last_mut().filter(has_room) {
                Some((whole, members)) => (*whole, members.end) = (whole.join(span), position + 1),
                None => blocks.push((span, position..position + 1)),
            }
        }
        let block = |(span, members): (Span, _)| Block {
            is_apart: span.count() > self.longest_block,
            ..Block::of(members)
        };
        blocks.into_iter().map(block).collect()
    }

    /// What to ask for in place of a block that a unit will not give, if it can be had in parts.
    ///
    /// It is cut at its widest gap, and of equal ones at the middle.
    fn split(&self, block: &Block) -> Option<Vec<Block>> {
        let Range { start, end } = block.members;
        let gap_before = |at: usize| self.span(start..at).gap_to(self.points[at].point.span());
        let cut = (start + 1..end).max_by_key(|&at| (gap_before(at), (at - start).min(end - at)));
        match cut {
            Some(cut) => Some(vec![Block::of(start..cut), Block::of(cut..end)]),
            None if block.is_apart || self.points[start].point.factor_span().is_none() => None,
            None => Some(vec![Block { is_apart: true, ..Block::of(start..end) }]),
        }
    }

    /// What these points take up. There must be one.
    fn span(&self, members: Range<usize>) -> Span {
        let first = self.points[members.start].point.span();
        self.points[members].iter().fold(first, |whole, mapped| whole.join(mapped.point.span()))
    }
}

impl Plan {
    fn split(&mut self, at: usize, parts: Vec<Block>) {
        self.blocks.splice(at..=at, parts);
        if self.expires.is_none() {
            let is_again = self.rejoined.is_some_and(|at| at.elapsed() < self.split_time);
            let time = if is_again { 10 * self.split_time } else { FIRST_SPLIT_TIME };
            self.split_time = time.min(LONGEST_SPLIT_TIME);
            self.expires = Some(Instant::now() + self.split_time);
        }
    }
}

impl Block {
    fn of(members: Range<usize>) -> Self {
        Self { members, is_apart: false, failure: None }
    }

    fn silences(&self) -> u32 {
        let silence = self.failure.as_ref().filter(|(it, _)| it.kind == FailureKind::Silent);
        silence.map_or(0, |(_, times)| *times)
    }
}

/// One reading of one unit.
struct Reader<'a> {
    map: &'a Map,
    client: &'a Client,
    unit: u8,
    plan: &'a mut Plan,
}

impl Reader<'_> {
    /// Adds the cells of a block, or else replaces it with its parts and returns false.
    async fn read_block(&mut self, at: usize, cells: &mut Vec<Cell>) -> Result<bool, Failure> {
        use FailureKind::{Rejected, Silent};
        let block = self.plan.blocks[at].clone();
        let failure = match self.ask(&block).await? {
            Ok(values) => {
                cells.extend(values);
                self.plan.witness = block.members.start;
                // What it refused before it now gives, so it may give the whole again too.
                if self.plan.blocks[at].failure.take().is_some_and(|(it, _)| it.kind == Rejected) {
                    self.plan.expires = Some(Instant::now());
                }
                return Ok(true);
            }
            Err(failure) => failure,
        };
        if let Some(parts) =
            self.map.split(&block).filter(|_| matches!(failure.kind, Rejected | Silent))
        {
            self.plan.split(at, parts);
            return Ok(false);
        }
        let members = self.map.points[block.members].iter();
        cells.extend(members.map(|it| (it.position, Err(Missing::Unread(failure.clone())))));
        let times = block.failure.map_or(1, |(_, times)| times.wrapping_add(1));
        self.plan.blocks[at].failure = Some((failure, times));
        Ok(true)
    }

    /// The outer error is the unit's, and the inner one the block's alone.
    async fn ask(&mut self, block: &Block) -> Result<Result<Vec<Cell>, Failure>, Failure> {
        let silences = block.silences();
        if let Some((failure, _)) = &block.failure
            && silences >= MOST_MISSES
            && !silences.is_multiple_of(SLOWDOWN)
        {
            return Ok(Err(failure.clone()));
        }
        let mut outcome = self.fetch(block).await;
        // The request may have come too soon, or met noise.
        if silences == 0 && outcome.as_ref().is_err_and(|it| it.kind == FailureKind::Silent) {
            outcome = self.fetch(block).await;
        }
        match outcome {
            Err(failure) if failure.kind == FailureKind::Unreachable => Err(failure),
            Err(failure) if failure.kind == FailureKind::Silent => match self.probe().await {
                Ok(()) => Ok(Err(failure)),
                Err(_) => Err(failure),
            },
            outcome => Ok(outcome),
        }
    }

    /// Each probe that fails is of another point, since the unit may be silent about only some.
    async fn probe(&mut self) -> Result<(), Failure> {
        let (points, plan) = (&self.map.points, &mut *self.plan);
        let outcome = self.client.probe(self.unit, &points[plan.witness].point).await;
        plan.is_gone = outcome.is_err();
        if plan.is_gone {
            plan.witness = plan.witness.checked_sub(1).unwrap_or(points.len() - 1);
        }
        outcome
    }

    async fn fetch(&self, block: &Block) -> Result<Vec<Cell>, Failure> {
        let members = &self.map.points[block.members.clone()];
        if let [only] = members
            && let Some(factor) = only.point.factor_span().filter(|_| block.is_apart)
        {
            return Ok(vec![self.fetch_apart(only, factor).await?]);
        }
        let span = self.map.span(block.members.clone());
        let words = self.client.read(self.unit, span).await?;
        Ok(members.iter().map(|mapped| mapped.cell(span, &words, None)).collect())
    }

    /// A value counts only if its scale factor is the same before and after it.
    async fn fetch_apart(&self, mapped: &Mapped, factor: Span) -> Result<Cell, Failure> {
        let (client, unit, span) = (self.client, self.unit, mapped.point.value_span());
        let mut before = client.read(unit, factor).await?;
        for _ in 0..MOST_MISSES {
            let (words, after) = (client.read(unit, span).await?, client.read(unit, factor).await?);
            if after == before {
                return Ok(mapped.cell(span, &words, after.first().copied()));
            }
            before = after;
        }
        let why = format!("`{}` at {}: its scale factor keeps changing", mapped.name, mapped.point);
        Err(Failure::new(FailureKind::Busy, why))
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::configure;

    use super::*;

    fn map(points: &[&str], given: &[(&str, &str)]) -> Map {
        let mapped = points.iter().map(|&text| Mapped {
            name: text.into(),
            ty: Type::Float,
            point: text.parse().unwrap(),
            position: 0,
        });
        configure(given, |options| Map::new(mapped.collect(), options)).unwrap()
    }

    fn spans(map: &Map, blocks: &[Block]) -> Vec<String> {
        let spans = blocks.iter().map(|block| map.span(block.members.clone()));
        spans.map(|it| format!("{} {}+{}", it.table, it.first, it.count())).collect()
    }

    #[test]
    fn neighbours_share_a_request_up_to_its_limit() {
        let points = ["40003 int32", "40001 int32", "40002 bit 1", "40005 int32", "40009", "30001"];
        let map = map(&points, &[("block", "5"), ("gap", "0")]);
        let expected = ["input 0+1", "holding 0+4", "holding 4+2", "holding 8+1"];
        assert_eq!(spans(&map, &map.blocks()), expected);
    }

    #[test]
    fn a_request_spans_gaps_and_is_cut_at_the_widest() {
        let map = map(&["input 0", "input 4", "input 30", "input 31", "input 200 sf 100"], &[]);
        let blocks = map.blocks();
        assert_eq!(spans(&map, &blocks), ["input 0+32", "input 100+101"]);
        assert_eq!(spans(&map, &map.split(&blocks[0]).unwrap()), ["input 0+5", "input 30+2"]);
    }
}
