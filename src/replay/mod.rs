//! The engine on a virtual clock, fed from recorded or hand-written input. It touches no device.

mod backfill;
mod backtest;
mod comparison;
pub mod events;
mod history;
mod line;
mod members;
mod merge;
pub mod player;
mod printer;
pub mod script;
mod sheet;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use transom_sdk::{Interval, Reading, Text, Timestamp, Zone};

pub use self::backfill::Backfill;
pub use self::backtest::Backtest;
use self::merge::{LocatedLine, Merge};
use self::player::Player;
use self::printer::Printer;
use crate::catalog::Catalog;
use crate::catalog::system::CALLS;
use crate::ddl::Instance;
use crate::engine::{Input, Refusal};
use crate::format::csv::Hints;
use crate::rules::{self, Report, RulesFile, Secrets};

/// One file of input.
pub struct Recording<'a> {
    /// What errors call it.
    pub name: String,
    pub content: Box<dyn Read + 'a>,
    pub form: Form,
}

/// What a [`Recording`] holds.
pub enum Form {
    /// Changes and services as JSON Lines. A BLOB's file is relative to `folder`.
    Events { folder: PathBuf },
    /// The rows of one table as CSV.
    Sheet { table: String },
}

pub struct Options {
    pub zone: Zone,
    /// When the clock stops, if not at the last line.
    pub until: Option<Timestamp>,
    /// The headings under which sheets give each row's time.
    pub time_columns: Vec<String>,
    pub hints: Hints,
    /// Whether calls are printed too.
    pub calls: bool,
    /// Whether the decision records are reported at the end.
    pub why: bool,
}

/// Writes every query's changes to `out` as they are released.
pub fn replay(
    files: &[RulesFile],
    recordings: Vec<Recording>,
    options: &Options,
    out: &mut dyn Write,
    report: &mut Report,
) -> Result<()> {
    let rules = rules::check(files, &options.zone, Secrets::Unread, report)?;
    let mut merge = Merge::open(recordings, rules.instance.catalog(), options, report)?;
    let start = merge.start().into_iter().chain(options.until).min();
    let start = start.filter(|_| merge.start().is_some()).unwrap_or_default();

    let mut player = Player::new(&options.zone, start, Printer { out, report });
    player.reload(&rules.rules).map_err(|error| rules.locate(&error))?;
    if options.calls {
        player.instance().engine.watch(CALLS);
    }
    while let Some(LocatedLine { location, line }) = merge.next(options.until)? {
        player.move_to(line.at.unwrap_or(start))?;
        if let Some(input) = line.input {
            player
                .instance()
                .engine
                .handle(input)
                .map_err(|refusal| anyhow!("{location}: {refusal}"))?;
        }
        if let Some(table) = line.cleared {
            clear(player.instance(), table).map_err(|refusal| anyhow!("{location}: {refusal}"))?;
        }
        if let Some((service, update)) = line.script {
            player.script(&service).apply(update);
        }
        if !merge.is_ready() {
            player.observer.out.flush()?;
        }
    }
    player.move_to(options.until.unwrap_or(start))?;
    player.wind_down()?;
    player.observer.out.flush()?;
    if let Some(warning) =
        unsorted_rows(rules.instance.catalog()).filter(|_| options.until.is_none())
    {
        player.observer.report.note(warning);
    }
    if options.why {
        player.decisions().iter().for_each(|decision| player.observer.report.note(decision));
    }
    Ok(())
}

fn clear(instance: &mut Instance, table: Text) -> Result<(), Refusal> {
    let rows = instance.engine.rows(&table)?.rows;
    let deletions =
        rows.iter().map(|row| Reading::Deletion(row.iter().cloned().map(Some).collect()));
    instance.engine.handle(Input::Write { table, readings: deletions.collect() })
}

/// Says so if the clock may stop before the last rows of a `TIME BY` stream have been sorted.
fn unsorted_rows(catalog: &Catalog) -> Option<String> {
    let lateness = |name: &str| Some((catalog.relation(name)?.time_by()?.1, name.to_owned()));
    let (lateness, name) = catalog.relation_names().filter_map(lateness).max()?;
    (!lateness.is_zero()).then(|| {
        format!(
            "what reads `{name}` runs {} behind, and stopped that far short of the last line; \
             --until lets it catch up",
            Interval::from(lateness)
        )
    })
}
