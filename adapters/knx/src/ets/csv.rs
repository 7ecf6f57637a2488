//! The export as CSV.
//!
//! ETS writes names in one column or one for each level, and addresses likewise. It separates by
//! tab, comma or semicolon, and may leave out the heading. Rows such as `1/2/-` are folders.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};
use transom_sdk::{Error, strip_formula_guard};

use super::entry::Entry;
use crate::address::GroupAddress;

const SEPARATORS: [u8; 4] = *b"|,;\t";
/// Names and addresses take up to three columns each.
const LEADING_COLUMNS: usize = 6;

/// Which columns hold what.
#[derive(Default)]
struct Columns {
    names: Vec<usize>,
    levels: Vec<usize>,
    types: Option<usize>,
    security: Option<usize>,
}

pub fn read(text: &str) -> Result<Vec<Entry>, Error> {
    let layouts = SEPARATORS.into_iter().filter_map(|separator| {
        let all: Vec<_> = records(text, separator).collect();
        let heading =
            all.iter().enumerate().find_map(|(at, it)| Some((at + 1, Columns::named(it)?)));
        let has_heading = heading.is_some();
        let (start, mut columns) = heading.or_else(|| Some((0, Columns::guessed(&all)?)))?;
        // A project of two levels leaves one of three columns empty.
        columns.levels.retain(|&it| count_filled(&all[start..], it) > 0);
        let good = all.iter().filter(|it| columns.address(it).parse::<GroupAddress>().is_ok());
        Some(((has_heading, good.count()), separator, start, columns))
    });
    let Some((_, separator, start, columns)) = layouts.max_by_key(|(score, ..)| *score) else {
        return Ok(Vec::new());
    };
    let (mut entries, mut folders) = (Vec::new(), HashMap::new());
    for record in records(text, separator).skip(start) {
        let entry = columns.entry(&record, &mut folders).map_err(|why| {
            let line = record.position().map_or(0, csv::Position::line);
            Error::new(format!("line {line}: {why}"))
        });
        entries.extend(entry?);
    }
    Ok(entries)
}

/// Text is UTF-8 already and rows may differ in length, so reading cannot fail.
fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    reader.from_reader(text.as_bytes()).into_records().flatten()
}

/// Without the quotes that stay when a space comes before them.
fn cell(record: &StringRecord, column: usize) -> &str {
    let text = record.get(column).unwrap_or_default();
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    strip_formula_guard(unquoted.filter(|it| !it.contains('"')).unwrap_or(text))
}

fn count_filled(records: &[StringRecord], column: usize) -> usize {
    records.iter().filter(|it| !cell(it, column).is_empty()).count()
}

fn is_type(text: &str) -> bool {
    text.starts_with("DPT") || text.starts_with("DPST")
}

fn has_year(text: &str) -> bool {
    text.split(['/', '.', '-']).any(|part| matches!(part.parse(), Ok(1900..2100)))
}

impl Columns {
    /// The columns that `record` names, if it is the heading.
    fn named(record: &StringRecord) -> Option<Self> {
        let (mut columns, mut parts) = (Self::default(), Vec::new());
        for column in 0..record.len() {
            let letters = cell(record, column).chars().filter(|c| c.is_alphabetic());
            match letters.flat_map(char::to_lowercase).collect::<String>().as_str() {
                "groupname" | "name" | "gruppenname" => columns.names = vec![column],
                "address" | "groupaddress" | "adresse" => columns.levels = vec![column],
                "main" => parts.push((0, column)),
                "middle" => parts.push((1, column)),
                "sub" => parts.push((2, column)),
                "datapointtype" | "dpt" | "datenpunkttyp" => columns.types = Some(column),
                "security" | "sicherheit" => columns.security = Some(column),
                _ => {}
            }
        }
        // `Main`, `Middle` and `Sub` head the names first, and then the levels of the address.
        for wanted in [&mut columns.names, &mut columns.levels] {
            for level in if wanted.is_empty() { 0..3 } else { 0..0 } {
                let found = parts.iter().position(|&(it, _)| it == level);
                wanted.extend(found.map(|at| parts.remove(at).1));
            }
        }
        (!columns.names.is_empty() && !columns.levels.is_empty()).then_some(columns)
    }

    /// With no heading, names come before the address, and the type after it.
    fn guessed(all: &[StringRecord]) -> Option<Self> {
        let mostly = |column: usize, holds: fn(&str) -> bool| {
            let cells = all.iter().map(|it| cell(it, column)).filter(|it| !it.is_empty());
            let (yes, no): (Vec<_>, Vec<_>) = cells.partition(|it| holds(it));
            yes.len() > no.len()
        };
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let is_joined = |text: &str| {
            text.contains('/') && text.bytes().all(|it| it.is_ascii_digit() || b"/-".contains(&it))
        };
        let levels = match (1..LEADING_COLUMNS).find(|&it| mostly(it, is_joined)) {
            Some(column) => vec![column],
            None => {
                // Names may be numbers too, but folders have none in their last column.
                let is_first = |&it: &usize| {
                    mostly(it, is_number) && count_filled(all, it) >= count_filled(all, it + 1)
                };
                let first = (1..LEADING_COLUMNS).find(is_first)?;
                (first..first + 3).filter(|&it| mostly(it, is_number)).collect()
            }
        };
        let (first, after) = (*levels.first()?, levels.last()? + 1);
        // `Central`, `Unfiltered`, `Description` and maybe `Comment` come between.
        let types = (after..after + 6).find(|&it| mostly(it, is_type));
        let security = Some(types.unwrap_or(after + 3) + 1);
        // ETS never puts the type first, so such a file needs its heading.
        let is_in_order = !(0..first).any(|it| mostly(it, is_type));
        is_in_order.then(|| Self { names: (0..first).collect(), levels, types, security })
    }

    /// As it would be in one column, with `-` for a level that is left out.
    fn address(&self, record: &StringRecord) -> String {
        let levels = self.levels.iter().map(|&column| cell(record, column));
        levels.map(|it| if it.is_empty() { "-" } else { it }).collect::<Vec<_>>().join("/")
    }

    /// Gives nothing for a row that is no address. A folder's name goes into `folders`, by its levels.
    fn entry(
        &self,
        record: &StringRecord,
        folders: &mut HashMap<String, String>,
    ) -> Result<Option<Entry>, Error> {
        let optional = |column: Option<usize>| column.map_or("", |column| cell(record, column));
        let (address, types) = (self.address(record), optional(self.types));
        let names: Vec<_> = self.names.iter().map(|&column| cell(record, column)).collect();
        if address.ends_with('-') && types.is_empty() {
            let name = names.iter().rfind(|name| !name.is_empty()).copied().unwrap_or_default();
            folders.insert(address.trim_end_matches(['/', '-']).to_owned(), name.to_owned());
            return Ok(None);
        }
        let parsed = match address.parse() {
            Ok(parsed) => parsed,
            Err(_) if Self::named(record).is_some() => return Ok(None),
            Err(why) if self.levels.len() == 1 && has_year(&address) => {
                return Err(Error::new(format!("{why}; a spreadsheet may have made a date of it")));
            }
            Err(why) => return Err(why),
        };
        let above = address.match_indices('/').enumerate().map(|(level, (end, _))| {
            let own = names.get(level).filter(|name| level + 1 < names.len() && !name.is_empty());
            own.copied().or(folders.get(&address[..end]).map(String::as_str)).unwrap_or_default()
        });
        let name = names.last().copied().unwrap_or_default();
        Ok(Some(Entry::new(
            parsed,
            name,
            &above.collect::<Vec<_>>(),
            types,
            optional(self.security),
        )))
    }
}
