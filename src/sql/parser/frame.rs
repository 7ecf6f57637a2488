//! What follows the keys in `OVER (…)`.

use super::{Parsed, Parser};
use crate::sql::Diagnostic;
use crate::sql::ast::{Extent, Frame};

impl Parser<'_> {
    pub(super) fn frame(&mut self) -> Parsed<Option<Box<Frame>>> {
        let order_by = self.list_clause("ORDER BY", Self::order_key)?;
        let extent = if self.eat("ROWS") {
            let (start, end) = self.bounds(Self::count)?;
            Some(Extent::Rows { start, end })
        } else if self.eat("RANGE") {
            let (start, end) = self.bounds(Self::duration_or_zero)?;
            Some(Extent::Range { start, end })
        } else {
            None
        };
        if self.has_any(self.position, "GROUPS EXCLUDE") {
            let message = format!("{} is not supported", self.text(self.peek()).to_uppercase());
            return Err(Diagnostic::error(self.here(), message).with_help(
                "a frame is ROWS or RANGE; to leave out the row itself, end it at `1 PRECEDING`",
            ));
        }
        Ok((!order_by.is_empty() || extent.is_some()).then(|| Frame { order_by, extent }.into()))
    }

    /// How far back a frame starts, if anywhere, and how far back it ends.
    fn bounds<T: Default + PartialOrd>(
        &mut self,
        distance: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<(Option<T>, T)> {
        let (first, has_end) = (self.previous(), self.eat("BETWEEN"));
        let start = self.bound(distance)?;
        let end = match has_end {
            true => self.expect("AND").and_then(|()| self.bound(distance))?,
            false => Some(T::default()),
        };
        match end {
            Some(end) if start.as_ref().is_none_or(|start| *start >= end) => Ok((start, end)),
            _ => Err(Diagnostic::error(self.since(first), "this frame ends before it starts")),
        }
    }

    fn bound<T: Default>(&mut self, distance: fn(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        if self.begins("CURRENT ROW")? {
            return Ok(Some(T::default()));
        }
        let bound = if self.eat("UNBOUNDED") { None } else { Some(distance(self)?) };
        if self.at("FOLLOWING") {
            return Err(Diagnostic::error(self.here(), "a frame cannot look ahead in a stream")
                .with_help("end it at CURRENT ROW, or find what follows with MATCH_RECOGNIZE"));
        }
        self.expect("PRECEDING").map(|()| bound)
    }
}
