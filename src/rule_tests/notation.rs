//! Times and values as scripts spell them, read and written.

use jiff::civil::Date;
use transom_sdk::{Timestamp, Type, Value, Zone};

use super::lexer::{Fragment, Pair, Parsed};
use crate::format::columns::{self, Slot};
use crate::format::text::printable;

/// The day of a test that names none, a Monday.
pub const FIRST_DAY: Date = jiff::civil::date(2026, 1, 5);

#[derive(Clone, Copy)]
pub struct Notation<'a> {
    zone: &'a Zone,
    /// The day of a time with no date.
    pub day: Date,
    /// Whether dates and seconds are shown even where they could be left out.
    shows_dates: bool,
    shows_seconds: bool,
}

/// Takes a time of day, a date, or both.
pub fn take_time<'a>(line: &mut Fragment<'a>) -> Option<Fragment<'a>> {
    line.take_while(|word| word.text.starts_with(|c: char| c.is_ascii_digit()))
}

impl<'a> Notation<'a> {
    pub fn on(day: Date, zone: &'a Zone) -> Self {
        Self { zone, day, shows_dates: false, shows_seconds: false }
    }

    pub fn at(now: Timestamp, zone: &'a Zone) -> Self {
        Self::on(zone.to_datetime(now.into()).date(), zone)
    }

    /// A notation that shows all these times in the same form.
    pub fn suited_to(mut self, times: impl IntoIterator<Item = Timestamp>) -> Self {
        for local in times.into_iter().map(|time| self.zone.to_datetime(time.into())) {
            self.shows_dates |= local.date() != self.day;
            self.shows_seconds |= local.second() != 0 || local.subsec_nanosecond() != 0;
        }
        self
    }

    pub fn time(&self, written: Fragment) -> Parsed<Timestamp> {
        // A bare number would pass for seconds since 1970.
        let time = self.timestamp(written.text).filter(|_| written.text.contains([':', '-']));
        time.ok_or_else(|| {
            written.error("expected a time such as 08:00, 08:00:02.5 or 2026-03-02 08:00")
        })
    }

    fn timestamp(&self, text: &str) -> Option<Timestamp> {
        let (day, clock) = match text.split_once(char::is_whitespace) {
            Some((day, clock)) => (day.to_owned(), clock.trim_start()),
            None if matches!(text.find(':'), Some(1 | 2)) => (self.day.to_string(), text),
            None => return Timestamp::parse(text, self.zone).ok(),
        };
        let zero = if clock.find(':') == Some(1) { "0" } else { "" };
        Timestamp::parse(&format!("{day} {zero}{clock}"), self.zone).ok()
    }

    pub fn show_time(&self, time: Timestamp) -> String {
        let Self { shows_dates, shows_seconds, .. } = self.suited_to([time]);
        let local = jiff::Timestamp::from(time).to_zoned_datetime(self.zone.clone());
        let is_repeated = self.zone.to_ambiguous_timestamp(local.datetime()).is_ambiguous();
        let parts = [
            (shows_dates, "%F "),
            (true, "%H:%M"),
            (shows_seconds, ":%S%.f"),
            (is_repeated, "%:z"),
        ];
        let format: String =
            parts.iter().filter(|(is_shown, _)| *is_shown).map(|(_, part)| *part).collect();
        local.strftime(&format).to_string()
    }

    pub fn value(&self, written: Fragment, ty: Type) -> Parsed<Value> {
        if written.is("null") {
            return Ok(Value::Null);
        }
        let text = written.plain()?;
        let value = match ty {
            Type::Json if written.text.starts_with('"') => Ok(serde_json::Value::from(text).into()),
            Type::Timestamp | Type::Date => {
                match self.timestamp(&text).filter(|_| ty == Type::Timestamp || text.contains(':'))
                {
                    Some(time) => Value::Timestamp(time).convert(ty, self.zone),
                    None => Value::parse(&text, ty, self.zone),
                }
            }
            _ => Value::parse(&text, ty, self.zone),
        };
        value.map_err(|error| written.error(error))
    }

    /// A place for each slot, filled where a pair names it.
    pub fn members<S: Slot>(&self, slots: &[S], pairs: &[Pair]) -> Parsed<Vec<Option<Value>>> {
        let mut values = vec![None; slots.len()];
        for Pair { name, value } in pairs {
            let found = columns::find(slots, &name.plain()?);
            let (position, slot) = found.map_err(|why| name.error(why))?;
            if values[position].replace(self.value(*value, slot.ty())?).is_some() {
                return Err(name.error(format!("`{}` is given twice", slot.name())));
            }
        }
        Ok(values)
    }

    /// A value for each slot, NULL where no pair names it.
    pub fn row<S: Slot>(&self, slots: &[S], pairs: &[Pair]) -> Parsed<Vec<Value>> {
        Ok(self.members(slots, pairs)?.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// What is shown for a value always means it, even where that could not be read as input.
    pub fn means(&self, written: Fragment, value: &Value) -> bool {
        let ty = value.type_of().unwrap_or(Type::Text);
        self.value(written, ty).is_ok_and(|read| read == *value)
            || written.text == printable(&self.show(value))
    }

    pub fn show(&self, value: &Value) -> String {
        match value {
            Value::Null => "null".to_owned(),
            Value::Json(json) => json.to_string(),
            Value::Timestamp(time) => self.show_time(*time).replace(' ', "T"),
            Value::Blob(blob) => match blob.content().map(|bytes| str::from_utf8(bytes)) {
                Some(Ok(text)) => word(text),
                _ => format!("sha256:{}", blob.digest()),
            },
            _ => word(&value.to_string()),
        }
    }
}

/// `text` as one word, in quotes if it needs them.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "+-_.:/?@%".contains(c);
    let is_special = text.is_empty() || text.starts_with("--") || text.eq_ignore_ascii_case("null");
    if text.chars().all(is_plain) && !is_special {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}
