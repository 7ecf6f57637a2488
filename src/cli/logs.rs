//! The log, which goes to standard error.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{fmt, io};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::terminal;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// A JSON object on each line
    Json,
    /// With the priority that journald reads, and no time
    Journald,
}

/// Logs Transom's own events from `level` up, unless `TRANSOM_LOG` says otherwise.
pub fn start(level: Level, format: Option<LogFormat>) {
    let wanted = std::env::var("TRANSOM_LOG").ok();
    let wanted = wanted.filter(|text| !text.is_empty()).map(|text| text.parse::<Targets>());
    let (filter, mistake) = match wanted.transpose() {
        Ok(filter) => (filter, None),
        Err(why) => (None, Some(why)),
    };
    let filter = filter.unwrap_or_else(|| Targets::new().with_target("transom", level));
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let log = match format.or_else(|| goes_to_journal().then_some(LogFormat::Journald)) {
        Some(LogFormat::Json) => log.json().flatten_event(true).with_span_list(false).boxed(),
        Some(LogFormat::Journald) => log.with_ansi(false).event_format(Journald).boxed(),
        Some(LogFormat::Text) | None => {
            log.with_ansi(terminal::has_colour()).with_target(false).boxed()
        }
    };
    tracing_subscriber::registry().with(log).with(filter).init();
    if let Some(why) = mistake {
        tracing::warn!("TRANSOM_LOG is ignored, as it is not like `transom=debug`: {why}");
    }
}

/// systemd names the stream that it connected. A child whose output goes elsewhere inherits the name.
fn goes_to_journal() -> bool {
    let stderr = io::stderr().as_fd().try_clone_to_owned();
    let metadata = stderr.and_then(|stderr| std::fs::File::from(stderr).metadata());
    let stream = metadata.map(|stderr| format!("{}:{}", stderr.dev(), stderr.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Lines as sd-daemon(3) describes them.
struct Journald;

impl<S, N> FormatEvent<S, N> for Journald
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        message.lines().try_for_each(|line| writeln!(writer, "<{priority}>{line}"))
    }
}
