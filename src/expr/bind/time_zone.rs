//! `AT TIME ZONE`.
//!
//! In PostgreSQL it gives a type of its own: what a wall clock shows, in no zone. Here that is a
//! TIMESTAMP that shows the same in the gateway's zone. A call that is given one is rewritten to
//! hold it in UTC instead, where daylight saving skips no hour.

use transom_sdk::{Type, Value, Zone};

use crate::expr::cast::cast;
use crate::expr::overload::built_in;
use crate::expr::{ColumnId, Typed};
use crate::sql::{Diagnostic, Span};

type Expr = crate::expr::Expr<ColumnId>;

/// The functions that read a time's fields in the zone that is their last argument.
const READERS: [&str; 9] =
    ["date_part", "to_char", "year", "month", "day", "day_of_year", "hour", "minute", "second"];

/// Gives a call its meaning where an argument is a wall clock's time.
pub fn read_wall_clocks(call: &mut Expr, span: Span, zone: &Zone) -> Result<(), Diagnostic> {
    let rewriter = Rewriter { span, zone, takes_literals: false };
    let Expr::Call(function, arguments) = call else { return Ok(()) };
    if function.name() == "timezone"
        && let [named, time] = &arguments[..]
    {
        // A second `AT TIME ZONE` converts back.
        if let Some(held) = (Rewriter { takes_literals: true, ..rewriter }).in_utc(time) {
            *arguments = vec![utc(), held, named.clone()];
        } else if time.nodes().any(is_wall_clock) {
            return Err(Diagnostic::error(
                span,
                "cannot tell which way this AT TIME ZONE converts",
            )
            .with_help("write `timezone(from_zone, t, to_zone)`"));
        }
    } else if READERS.contains(&function.name())
        && let Some(rewritten) = rewriter.call_in_utc(call)
    {
        *call = rewritten;
    }
    Ok(())
}

fn utc() -> Expr {
    Expr::Literal("UTC".into())
}

fn is_wall_clock(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(function, all) if function.name() == "timezone" && all.len() == 2)
}

#[derive(Clone, Copy)]
struct Rewriter<'a> {
    span: Span,
    zone: &'a Zone,
    /// Whether `TIMESTAMP '…'` with no offset is a wall clock's time.
    takes_literals: bool,
}

impl Rewriter<'_> {
    /// The timestamp that shows the same in UTC, if `time` is a wall clock's.
    fn in_utc(self, time: &Expr) -> Option<Expr> {
        match time {
            Expr::Call(function, all) if is_wall_clock(time) => {
                Some(Expr::Call(function.clone(), [all.clone(), vec![utc()]].concat()))
            }
            // A date is in no zone.
            Expr::Cast(inner, Type::Date) => self.in_utc(inner).map(|_| time.clone()),
            Expr::Call(function, all) => match function.name() {
                "date" if all.len() == 1 => self.in_utc(&all[0]).map(|_| time.clone()),
                "+" | "-" | "date_trunc" | "date_bin" => self.call_in_utc(time),
                _ => None,
            },
            Expr::Cast(inner, Type::Timestamp) => match &**inner {
                Expr::Literal(text @ Value::Text(_)) if self.takes_literals => {
                    let read = |zone| cast(text, Type::Timestamp, &zone).ok();
                    let held = read(Zone::UTC)?;
                    let has_offset = read(Zone::fixed(jiff::tz::offset(1))).as_ref() == Some(&held);
                    (!has_offset).then_some(Expr::Literal(held))
                }
                Expr::Cast(time, Type::Date) => self.midnight(time),
                Expr::Call(function, all) if function.name() == "date" => self.midnight(&all[0]),
                _ => None,
            },
            _ => None,
        }
    }

    fn midnight(self, time: &Expr) -> Option<Expr> {
        let time = Typed::new(self.in_utc(time)?, Type::Timestamp);
        let arguments = [time, Typed::new(utc(), Type::Text)];
        built_in("date", arguments, self.span, self.zone).ok().map(|typed| typed.expr)
    }

    /// The call in the zone UTC, if it names no zone and one argument is a wall clock's time.
    fn call_in_utc(self, call: &Expr) -> Option<Expr> {
        let Expr::Call(function, all) = call else { return None };
        let mut times = all.iter().enumerate().filter(|_| function.takes_zone_after(all.len()));
        let (position, held) = times.find_map(|(at, time)| Some((at, self.in_utc(time)?)))?;
        let mut all = [all.clone(), vec![utc()]].concat();
        all[position] = held;
        Some(Expr::Call(function.clone(), all))
    }
}
