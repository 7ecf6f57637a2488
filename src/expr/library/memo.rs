use std::borrow::Cow;
use std::sync::OnceLock;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZoneDatabase;
use regex::Regex;
use transom_sdk::Zone;

use crate::expr::outcome::{Outcome, fault, quoted};

/// The first pattern or zone that a call met, so that a constant one is compiled only once.
#[derive(Debug, Clone, Default)]
pub struct Memo {
    regex: OnceLock<Box<Remembered<Regex>>>,
    zone: OnceLock<Box<Remembered<Zone>>>,
}

#[derive(Debug, Clone)]
struct Remembered<T> {
    source: [String; 2],
    compiled: T,
}

impl Memo {
    /// The regular expression that `compile` makes of a pattern and its options.
    pub fn regex(
        &self,
        pattern: &str,
        options: &str,
        compile: impl FnOnce() -> Outcome<Regex>,
    ) -> Outcome<Cow<'_, Regex>> {
        recall(&self.regex, [pattern, options], compile)
    }

    /// The zone with that name or offset. The built-in database is used, so that no file is read.
    pub fn zone(&self, name: &str) -> Outcome<Cow<'_, Zone>> {
        recall(&self.zone, [name, ""], || {
            DateTimeParser::new()
                .parse_time_zone_with(&TimeZoneDatabase::bundled(), name)
                .map_err(|_| fault(format!("unknown time zone {}", quoted(name))))
        })
    }
}

fn recall<'a, T: Clone>(
    cell: &'a OnceLock<Box<Remembered<T>>>,
    source: [&str; 2],
    compile: impl FnOnce() -> Outcome<T>,
) -> Outcome<Cow<'a, T>> {
    let remembered = match cell.get() {
        Some(remembered) if remembered.source == source => remembered,
        Some(_) => return compile().map(Cow::Owned),
        None => {
            let first = Remembered { source: source.map(str::to_owned), compiled: compile()? };
            cell.get_or_init(|| first.into())
        }
    };
    Ok(Cow::Borrowed(&remembered.compiled))
}
