//! The points of a statement, and the fewest requests that read them.

use transom_sdk::{Error, OptionError, Options, Text, Type, Value};

use crate::point::{Point, Table};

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
        } else if !matches!(
            ty,
            Type::Boolean | Type::Integer | Type::Float | Type::Timestamp | Type::Date
        ) {
            return Err(OptionError::invalid(
                &key,
                format!("registers hold numbers, and `{name}` is {ty}"),
            ));
        }
        Ok(Some(Self { name: name.clone(), ty, point: options.required(&key, EXAMPLE)?, position }))
    }
}

const EXAMPLE: &str = "holding 0 int16";

pub fn key(name: &str) -> String {
    Options::key(name, "at")
}

pub fn unmapped(name: &str, options: &Options) -> OptionError {
    options.missing(&key(name), EXAMPLE)
}

/// Neighbouring points, which one request reads.
pub struct Block {
    pub table: Table,
    pub start: u16,
    pub count: u16,
    pub members: Vec<Mapped>,
}

impl Block {
    /// No block spans a gap, which some devices refuse, or splits a value.
    pub fn plan(mut all: Vec<Mapped>, longest: u16) -> Vec<Self> {
        all.sort_by_key(|mapped| (mapped.point.table, mapped.point.address));
        let mut blocks = Vec::<Self>::new();
        for mapped in all {
            let (table, start, count) =
                (mapped.point.table, mapped.point.address, mapped.point.format.length);
            match blocks.last_mut().filter(|last| last.table == table) {
                Some(last)
                    if start - last.start <= last.count
                        && start - last.start + count <= longest =>
                {
                    last.count = last.count.max(start - last.start + count);
                    last.members.push(mapped);
                }
                _ => blocks.push(Self { table, start, count, members: vec![mapped] }),
            }
        }
        blocks
    }

    /// Each member's place in a row, and its value in what was read.
    pub fn values(&self, words: &[u16]) -> impl Iterator<Item = (usize, Result<Value, Error>)> {
        self.members.iter().map(move |Mapped { name, ty, point, position }| {
            let own = words
                .iter()
                .skip((point.address - self.start).into())
                .take(point.format.length.into());
            let value = point.read(&own.copied().collect::<Vec<_>>(), *ty);
            (*position, value.map_err(|why| Error::new(format!("`{name}` at {point}: {why}"))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_share_a_request_up_to_its_limit() {
        let points = ["40003 int32", "40001 int32", "40002 bit 1", "40005 int32", "40009", "30001"];
        let mapped = points.map(|text| Mapped {
            name: text.into(),
            ty: Type::Float,
            point: text.parse().unwrap(),
            position: 0,
        });
        let blocks = Block::plan(mapped.into(), 5);
        let spans: Vec<_> =
            blocks.iter().map(|it| format!("{} {}+{}", it.table, it.start, it.count)).collect();
        assert_eq!(spans, ["input 0+1", "holding 0+4", "holding 4+2", "holding 8+1"]);
    }
}
