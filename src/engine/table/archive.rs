//! Keeps track of the files that hold streams' older rows, through edits and jumps of the clock.
//!
//! The engine writes no file and deletes none. Its driver takes the recent rows, writes them, and
//! says so in an [`ArchiveChange`]. An edit rewrites no file either: it changes how each is read.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Column, Schema, Text, Timestamp, Type, Value, Zone};

use super::jumps::ClockJumps;
use super::migrate::{Migration, Renames, SET_ASIDE_FOR};
use super::retained::{Period, Retained, SegmentReader, number_of, retained_since, time_of};
use super::{Contents, Table, Tables};
use crate::catalog::fold_case;
use crate::engine::batch::{Map, Row, row_size};
use crate::engine::saved::{
    self, Archive, ArchiveChange, ColumnValues, Repair, RowSource, Segment, SegmentColumn,
    SegmentFile, TableDef,
};
use crate::expr::Env;

/// How much memory new rows take before the driver is told to look at them.
const NOTICE_BYTES: usize = 1 << 20;

/// Where the rows go that streams retain.
#[derive(Debug, Clone, Default)]
pub enum HistoryMode {
    /// They stay in memory, up to a limit, as in a replay.
    #[default]
    Memory,
    Files(Arc<dyn SegmentReader>),
    /// No one will read them.
    Discard,
}

#[derive(Debug, Clone, Default)]
pub struct Archives {
    pub mode: HistoryMode,
    by_stream: Map<Text, Archive>,
    revision: u64,
    pub(super) jumps: ClockJumps,
    /// The memory that rows have taken since the driver was last told.
    unnoticed: usize,
}

/// The rows that one stream has in memory, and that may go into a file.
pub struct RecentRows {
    pub definition: TableDef,
    pub revision: u64,
    /// In order of number, each followed by its time and its number.
    pub rows: Vec<Row>,
}

/// One stream's files, for deciding which to merge and which to delete.
pub struct ArchiveStatus {
    pub stream: Text,
    /// How long it retains rows. Nothing, if all its files are set aside.
    pub period: Option<Duration>,
    pub segments: Vec<Segment>,
    /// The files that nothing will read again.
    pub expired: Vec<Text>,
}

/// Roughly what a row takes in memory.
pub fn memory_size(row: &[Value]) -> usize {
    size_of_val(row) + row_size(row)
}

impl Archives {
    pub fn save(&self) -> saved::Archives {
        let streams = self.by_stream.clone().into_iter().collect();
        saved::Archives { streams, revision: self.revision, jumps: self.jumps.0.to_vec() }
    }

    pub fn restore(saved::Archives { streams, revision, jumps }: saved::Archives) -> Self {
        let jumps = ClockJumps(jumps.into());
        Self { by_stream: streams.into_iter().collect(), revision, jumps, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_stream.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.by_stream.contains_key(key)
    }

    pub(super) fn copy_from(&mut self, other: &Self, key: &Text) {
        (self.mode, self.jumps) = (other.mode.clone(), other.jumps.clone());
        self.by_stream.extend(other.by_stream.get(key).map(|it| (key.clone(), it.clone())));
    }

    pub(super) fn note_arrival(&mut self, row: &[Value]) {
        self.unnoticed = self.unnoticed.saturating_add(memory_size(row));
    }

    /// Whether enough has happened, since this last said so, for the driver to look at the files.
    pub fn take_is_due(&mut self) -> bool {
        let is_due = self.unnoticed >= NOTICE_BYTES;
        if is_due {
            self.unnoticed = 0;
        }
        is_due
    }

    fn add(&mut self, table: &Table, file: Arc<SegmentFile>, number_offset: i64) {
        let column = |(place, column): (usize, &Column)| SegmentColumn {
            name: fold_case(&column.name),
            values: ColumnValues::Stored(place),
            set_aside_until: None,
        };
        let columns = table.schema().columns.iter().enumerate().map(column).collect();
        let archive = self.by_stream.entry(fold_case(&table.schema().name)).or_default();
        archive.segments.push(Segment { file, columns, number_offset, set_aside_until: None });
        archive.count = archive.count.max(table.count());
    }

    fn merge(&mut self, inputs: &[Text], output: Arc<SegmentFile>) -> Option<()> {
        let is_input = |segment: &Segment| inputs.contains(&segment.file.name);
        let archive = self.by_stream.values_mut().find(|it| it.segments.iter().any(is_input))?;
        let found: Vec<_> = archive.segments.iter().filter(|it| is_input(it)).collect();
        let columns = found.first()?.columns.clone();
        if found.len() != inputs.len() || found.iter().any(|it| it.columns != columns) {
            return None;
        }
        let set_aside_until = found.iter().filter_map(|it| it.set_aside_until).max();
        archive.segments.retain(|segment| !is_input(segment));
        archive.segments.push(Segment { file: output, columns, number_offset: 0, set_aside_until });
        Some(())
    }

    /// Takes from `table` the rows that a backfill replaces. Nothing is done if its files of that
    /// time are no longer those that were trimmed.
    fn repair(&mut self, table: &mut Table, repair: Repair) -> Option<()> {
        let Repair { replaced, trimmed, missed, still_missed } = repair;
        if let Some(replaced) = replaced {
            let archive = self.by_stream.get(&fold_case(&table.schema().name));
            let files = archive.iter().flat_map(|it| &it.segments).map(|it| &it.file);
            let names = files.filter(|file| file.overlaps(&replaced)).map(|file| &file.name);
            names.eq(trimmed.iter().map(|(name, _)| name)).then_some(())?;
            for (name, rest) in trimmed {
                match rest {
                    Some(rest) => self.merge(&[name], rest)?,
                    None => self.delete(&[name]),
                }
            }
            if let Contents::Stream(history) = &mut table.contents {
                history.rows.retain(|row| !replaced.contains(&time_of(row)));
            }
            // A file that is being written may have some of those rows.
            self.revision += 1;
        }
        if table.coverage.missed == missed {
            table.coverage.missed = still_missed;
        }
        Some(())
    }

    fn delete(&mut self, files: &[Text]) {
        self.by_stream.retain(|_, archive| {
            archive.segments.retain(|segment| !files.contains(&segment.file.name));
            !archive.segments.is_empty()
        });
    }
}

impl ArchiveChange {
    /// The stream, in lower case, whose past it changes, and the time in which it does.
    pub fn loaded(&self) -> Option<(Text, Period)> {
        let Self::Load { schema, files, repair } = self else { return None };
        let replaced = repair.iter().flat_map(|it| &it.replaced).map(|it| [*it.start(), *it.end()]);
        let times = files.iter().map(|file| [file.first, file.last]).chain(replaced).flatten();
        Some((fold_case(&schema.name), times.clone().min()?..=times.max()?))
    }
}

impl TableDef {
    /// Whether it is a stream whose older rows go into files. The system's are short, and stay.
    pub fn is_archived(&self) -> bool {
        self.retention.is_some() && self.source != RowSource::System
    }
}

impl Tables {
    /// The engine's time jumps.
    pub fn note_jump(&mut self, from: Timestamp, to: Timestamp) {
        self.archives.jumps.note(from, to);
        self.by_name.values_mut().for_each(|table| table.jumps = self.archives.jumps.clone());
        self.archives.unnoticed = NOTICE_BYTES;
    }

    /// A stream's retained rows as they are now, if it retains any.
    pub fn retained(&self, key: &str, now: Timestamp, zone: &Zone) -> Option<Retained> {
        let table = self.get(key).filter(|table| table.definition.retention.is_some())?;
        let archive = self.archives.by_stream.get(key);
        Some(Retained {
            schema: table.schema().clone(),
            since: retained_since(Some(&table.definition), now, zone),
            zone: zone.clone(),
            recent: table.retained(now, zone).cloned().collect(),
            segments: archive.map(|it| it.segments.clone()).unwrap_or_default(),
            reader: match &self.archives.mode {
                HistoryMode::Files(reader) => Some(reader.clone()),
                HistoryMode::Memory | HistoryMode::Discard => None,
            },
        })
    }

    /// Whether some of the rows that a stream retains are in files.
    pub fn has_files(&self, key: &str) -> bool {
        self.archives.has(key) && self.get(key).is_some_and(|it| it.definition.is_archived())
    }

    pub fn recent_rows(&self) -> Vec<RecentRows> {
        let recent = |(key, table): (&Text, &Table)| {
            let Contents::Stream(history) = &table.contents else { return None };
            // An edit that is undone gives values back only to rows that are in memory.
            let own = self.set_aside.iter().filter(|rows| rows.is_stream && rows.table == *key);
            let narrowed = own.flat_map(|it| &it.rows).filter(|(_, identity)| identity.is_some());
            let pinned = narrowed.map(|(row, _)| number_of(row)).max();
            let rows = history.rows.iter().filter(|row| Some(number_of(row)) > pinned);
            let (definition, revision) = (table.definition.clone(), self.archives.revision);
            Some(RecentRows { definition, revision, rows: rows.cloned().collect() })
        };
        let archived = self.by_name.iter().filter(|(_, table)| table.definition.is_archived());
        archived.filter_map(recent).filter(|recent| !recent.rows.is_empty()).collect()
    }

    pub fn archive_status(&self, now: Timestamp, zone: &Zone) -> Vec<ArchiveStatus> {
        let status = |(key, archive): (&Text, &Archive)| {
            let definition = self.get(key).map(|table| &table.definition);
            let is_expired = |segment: &&Segment| {
                let now = self.archives.jumps.sure_time(segment.file.last, now);
                segment.file.last < retained_since(definition, now, zone)
                    && segment.set_aside_until.is_none_or(|until| until <= now)
            };
            let expired = archive.segments.iter().filter(is_expired);
            ArchiveStatus {
                stream: key.clone(),
                period: definition.and_then(|it| it.retention).map(|it| it.period.to_duration()),
                segments: archive.segments.clone(),
                expired: expired.map(|segment| segment.file.name.clone()).collect(),
            }
        };
        self.archives.by_stream.iter().map(status).collect()
    }

    /// A change that an edit has overtaken is refused.
    pub fn change_archive(&mut self, change: ArchiveChange) -> Result<(), String> {
        let overtaken = || "the stream was edited meanwhile".to_owned();
        match change {
            ArchiveChange::Flush { stream, revision, first, last, file } => {
                let table = self.by_name.get_mut(&fold_case(&stream));
                let table = table.filter(|_| revision == self.archives.revision);
                let table = table.ok_or_else(overtaken)?;
                if let Contents::Stream(history) = &mut table.contents {
                    history.rows.retain(|row| !(first..=last).contains(&number_of(row)));
                    history.rows.shrink_to_fit();
                }
                file.into_iter().for_each(|file| self.archives.add(table, file, 0));
            }
            ArchiveChange::Load { schema, files, repair } => {
                let table = self.by_name.get_mut(&fold_case(&schema.name));
                let table =
                    table.filter(|it| it.definition.is_archived() && *it.schema() == schema);
                let table = table.ok_or_else(overtaken)?;
                if let Some(repair) = repair {
                    let moved = || "its files changed meanwhile".to_owned();
                    self.archives.repair(table, *repair).ok_or_else(moved)?;
                }
                for file in files {
                    let number_offset = table.count();
                    table.count_up_to(number_offset.saturating_add_unsigned(file.rows));
                    self.archives.add(table, file, number_offset);
                }
                self.archives.unnoticed = NOTICE_BYTES;
            }
            ArchiveChange::Merge { inputs, output } => {
                self.archives.merge(&inputs, output).ok_or_else(overtaken)?
            }
            ArchiveChange::Delete { files } => self.archives.delete(&files),
        }
        self.has_changed = true;
        Ok(())
    }

    /// Takes the files of the relation that was `old` over to `new`, or sets them aside.
    pub(super) fn migrate_archive(
        &mut self,
        old: Option<&TableDef>,
        (key, mut new): (&Text, Option<&mut Table>),
        renames: &Renames,
        env: &mut Env,
        migration: &mut Migration,
    ) {
        self.note_edit(old);
        let keys = renames.relation.iter().chain([key]);
        let archives: Vec<_> =
            keys.filter_map(|key| self.archives.by_stream.swap_remove(key)).collect();
        let Some(count) = archives.iter().map(|archive| archive.count).max() else { return };
        let mut segments: Vec<_> = archives.into_iter().flat_map(|it| it.segments).collect();
        new.iter_mut().for_each(|table| table.count_up_to(count));

        let new = new.as_deref().filter(|table| table.definition.is_archived());
        let [was_since, since] =
            [old, new.map(|it| &it.definition)].map(|it| retained_since(it, env.now, &env.zone));
        let until = env.now.saturating_add(SET_ASIDE_FOR);
        let defaults = new.map(|it| (it.schema(), it.defaults(env)));
        for segment in &mut segments {
            let shown = |segment: &Segment, table: Option<&TableDef>, since| {
                table.map_or(0, |it| segment.fitting_rows(&it.schema, since, &env.zone))
            };
            let before = shown(segment, old, was_since);
            segment.columns.retain(|it| it.set_aside_until.is_none_or(|until| env.now < until));
            segment.columns.iter_mut().for_each(|it| it.name = renames.column(&it.name));
            let is_narrowed = (defaults.as_ref())
                .is_some_and(|(schema, defaults)| segment.fit(schema, defaults, until));
            let after = shown(segment, new.map(|it| &it.definition), since);
            if new.is_some_and(|it| segment.may_not_convert(it.schema())) {
                migration.unchecked += after;
            } else {
                migration.kept += before.min(after);
                migration.returned += after.saturating_sub(before);
            }
            migration.set_aside += before.saturating_sub(after);
            migration.narrowed += if is_narrowed { after } else { 0 };
            if since <= segment.file.first {
                segment.set_aside_until = None;
            } else if was_since < since && was_since <= segment.file.last {
                segment.set_aside_until = Some(until);
            }
        }
        self.archives.by_stream.insert(key.clone(), Archive { segments, count });
        self.archives.unnoticed = NOTICE_BYTES;
    }

    /// `DROP` deletes a stream's files, those that were set aside too.
    pub(super) fn delete_archive(&mut self, key: &str, old: Option<&TableDef>) {
        self.note_edit(old);
        if self.archives.by_stream.swap_remove(key).is_some() {
            self.archives.unnoticed = NOTICE_BYTES;
        }
    }

    /// Recent rows that are being written may no longer be the stream's.
    fn note_edit(&mut self, old: Option<&TableDef>) {
        self.archives.revision += u64::from(old.is_some_and(TableDef::is_archived));
    }

    /// Roughly how many of the rows that a stream retains are in files.
    pub(super) fn archived_rows(&self, definition: &TableDef, env: &Env) -> usize {
        let since = retained_since(Some(definition), env.now, &env.zone);
        let archive = self.archives.by_stream.get(&fold_case(&definition.schema.name));
        let segments = archive.into_iter().flat_map(|archive| &archive.segments);
        segments.map(|segment| segment.fitting_rows(&definition.schema, since, &env.zone)).sum()
    }
}

impl Table {
    /// Has a stream give its next row a number above `count`.
    fn count_up_to(&mut self, count: i64) {
        if let Contents::Stream(history) = &mut self.contents {
            history.count = history.count.max(count);
        }
    }

    fn defaults(&self, env: &mut Env) -> Row {
        self.complete(vec![None; self.schema().columns.len()], env).unwrap_or_default()
    }
}

impl Segment {
    /// Roughly how many of its rows from `since` on have the values that `schema` demands.
    fn fitting_rows(&self, schema: &Schema, since: Timestamp, zone: &Zone) -> usize {
        let misfits = |column: &Column| match self.values(column) {
            Some(ColumnValues::Constant(it)) if it.convert(column.ty, zone).is_err() => {
                self.file.rows
            }
            _ if column.not_null => self.nulls(column),
            _ => 0,
        };
        let misfits = schema.columns.iter().map(misfits).max().unwrap_or(0);
        let fitting = u128::from(self.file.rows.saturating_sub(misfits));
        (u128::from(self.file.rows_from(since)) * fitting / u128::from(self.file.rows.max(1)))
            as usize
    }

    /// Whether some of its values may fail to become the types that `schema` has.
    fn may_not_convert(&self, schema: &Schema) -> bool {
        schema.columns.iter().any(|column| {
            let Some(&ColumnValues::Stored(place)) = self.values(column) else { return false };
            let (from, to) = (self.file.layout.columns[place].1, column.ty);
            from != to && !matches!((from, to), (_, Type::Text) | (Type::Integer, Type::Float))
        })
    }

    /// Gives it the columns of `schema`, and sets others aside `until` then. Says whether there were any.
    fn fit(&mut self, schema: &Schema, defaults: &[Value], until: Timestamp) -> bool {
        let mut is_narrowed = false;
        for column in &mut self.columns {
            let wanted = schema.columns.iter().find(|it| fold_case(&it.name) == column.name);
            is_narrowed |= wanted.is_none() && column.set_aside_until.is_none();
            column.set_aside_until =
                column.set_aside_until.or(Some(until)).filter(|_| wanted.is_none());
        }
        for (column, default) in schema.columns.iter().zip(defaults) {
            // Rows that lack a value for a `NOT NULL` column wait for it to get a default.
            if self.values(column).is_none() && !(column.not_null && default.is_null()) {
                let (name, values) =
                    (fold_case(&column.name), ColumnValues::Constant(default.clone()));
                self.columns.push(SegmentColumn { name, values, set_aside_until: None });
            }
        }
        is_narrowed
    }
}
