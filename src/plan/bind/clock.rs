//! The functions that read the clock.

use jiff::civil::Time;
use transom_sdk::{Interval, Type};

use super::Bound;
use super::block::Block;
use super::provider::Provider;
use crate::expr::Typed;
use crate::expr::calendar::{Grid, Hours};
use crate::plan::{Dial, Expr};
use crate::sql::ast::{self, ExprKind};
use crate::sql::{Diagnostic, Span};

pub const CLOCKS: [&str; 5] = ["now", "current_date", "during", "window_start", "window_end"];

impl Block<'_, '_> {
    pub fn clock(&mut self, name: &str, call: &ast::Call, span: Span) -> Bound<Typed> {
        if !call.is_bare() || (name != "during" && !call.args.is_empty()) {
            return Err(Diagnostic::error(span, format!("`{name}` takes no arguments")));
        }
        let (provider, ty) = match name {
            "now" if self.planner.is_once() => return Ok(Typed::new(Expr::Now, Type::Timestamp)),
            "now" => (Provider::Now(span), Type::Timestamp),
            "during" => (Provider::Clock(Dial::During(hours(call, span)?)), Type::Boolean),
            "current_date" => {
                let days = Grid::new(Interval { days: 1, ..Interval::default() });
                (
                    Provider::Clock(Dial::Today(
                        days.ok_or_else(|| Diagnostic::error(span, "a day has no length"))?,
                    )),
                    Type::Timestamp,
                )
            }
            _ => {
                let (slide, range) = self.only_slide(name, span)?;
                let dial = if name == "window_start" {
                    Dial::WindowStart(slide, range)
                } else {
                    Dial::WindowEnd(slide)
                };
                (Provider::Clock(dial), Type::Timestamp)
            }
        };
        self.planner.grow(span)?;
        let column = self.planner.column(format!("{name}()"));
        self.providers.insert(column, provider);
        Ok(match name {
            // The clock gives the midnight that starts the day.
            "current_date" => {
                Typed::new(Expr::Cast(Expr::Column(column).into(), Type::Date), Type::Date)
            }
            _ => Typed::new(Expr::Column(column), ty),
        })
    }

    fn only_slide(&self, name: &str, span: Span) -> Bound<(Grid, Interval)> {
        let slides = &self.windows.slides;
        match slides.first() {
            Some(first) if slides.iter().all(|other| other == first) => Ok(*first),
            Some(_) => {
                Err(Diagnostic::error(span, format!("`{name}` could mean more than one window"))
                    .with_help("use it in a subquery that has only one"))
            }
            None => Err(Diagnostic::error(
                span,
                format!("`{name}` needs a window with a SLIDE in this SELECT's FROM"),
            )
            .with_help("for example [RANGE 15 MINUTES SLIDE 15 MINUTES]")),
        }
    }
}

fn hours(call: &ast::Call, span: Span) -> Bound<Hours> {
    let time = |argument: &ast::Expr| {
        let text =
            if let ExprKind::Literal(value) = &argument.kind { value.as_text() } else { None };
        text.and_then(|text| time_of_day(text.trim())).ok_or_else(|| {
            Diagnostic::error(argument.span, "expected a time of day in quotes, such as '22:00'")
        })
    };
    match &call.args[..] {
        [start, stop] => Ok(Hours::new(time(start)?, time(stop)?, None)),
        _ => Err(Diagnostic::error(span, "expected during('22:00', '06:00')")),
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    match text {
        "24:00" | "24:00:00" => Some(Time::midnight()),
        _ => ["%H:%M", "%H:%M:%S"].iter().find_map(|format| Time::strptime(format, text).ok()),
    }
}
