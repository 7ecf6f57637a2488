//! An export as SQL: a table of values, a stream of commands, and services.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use super::entry::Entry;
use crate::address::GroupAddress;
use crate::dpt::Dpt;
use crate::endpoint::Endpoint;

/// Words by which installers mark the address on which an actuator reports.
const STATE_WORDS: &str =
    "status state feedback fb rückmeldung rueckmeldung rm zustand état etat retour stato estado";
/// Words that a command's name may have, and its state's lack.
const COMMAND_WORDS: &str = "switch switching sw on off value set command cmd \
    schalten ein aus wert";

/// A kind of actuator, and its interface.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    interface: &'static str,
    action: &'static str,
    input: &'static str,
    ty: &'static str,
}

const SWITCH: Kind =
    Kind { interface: "knx_switch", action: "turn", input: "state", ty: "BOOLEAN" };
const BLIND: Kind = Kind { interface: "knx_blind", action: "move", input: "down", ty: "BOOLEAN" };
const LEVEL: Kind = Kind { interface: "knx_level", action: "set", input: "percent", ty: "FLOAT" };
const SCENE: Kind =
    Kind { interface: "knx_scene", action: "recall", input: "scene", ty: "INTEGER" };

/// An address that has a type.
struct Point<'a> {
    entry: &'a Entry,
    dpt: Dpt,
    /// A name that no other point has.
    name: String,
    /// Where the effect of a command to it is reported.
    state: Option<GroupAddress>,
}

pub struct Rules<'a> {
    entries: &'a [Entry],
    points: Vec<Point<'a>>,
    url: String,
}

impl<'a> Rules<'a> {
    pub fn new(entries: &'a [Entry], url: Option<&Endpoint>) -> Self {
        let point = |entry: &'a Entry| {
            Some(Point {
                entry,
                dpt: entry.dpt.clone().ok()?,
                name: entry.name.clone(),
                state: None,
            })
        };
        let mut points: Vec<_> = entries.iter().filter_map(point).collect();
        make_names_unique(&mut points);
        pair(&mut points);
        let url = url.map_or("env('KNX_URL')".to_owned(), |url| quoted(&url.to_string(), '\''));
        Self { entries, points, url }
    }

    fn write_list(&self, f: &mut Formatter, head: &str, is_command: bool) -> fmt::Result {
        let points = self.points.iter().filter(|point| point.is_command() == is_command);
        let lines = points.map(|it| format!("\n    {} {} {}", it.entry.address, it.dpt, it.name));
        let lines: String = lines.collect();
        if lines.is_empty() {
            return Ok(());
        }
        let points = quoted(&(lines + "\n  "), '\'');
        writeln!(f, "{head}\n  USING knx WITH (url = {}, points = {points});\n", self.url)
    }

    fn write_services(&self, f: &mut Formatter, kind: Kind) -> fmt::Result {
        let is_it = |point: &&Point| point.kind() == Some(kind) && !point.is_state();
        let mut points = self.points.iter().filter(is_it).peekable();
        if points.peek().is_none() {
            return Ok(());
        }
        let Kind { interface, action, input, ty } = kind;
        let member = format!("ACTION {action}({input} {ty}) : (done BOOLEAN)");
        writeln!(f, "CREATE SERVICE INTERFACE {interface} {{ {member} }};")?;
        for Point { entry, dpt, name, state } in points {
            let state = state.map(|state| format!(" state {state}")).unwrap_or_default();
            let place = format!("{input}.at = '{} {dpt}{state}'", entry.address);
            writeln!(f, "CREATE SERVICE {} IMPLEMENTS {interface}", quoted(name, '"'))?;
            writeln!(f, "  USING knx WITH (url = {}, {place});", self.url)?;
        }
        writeln!(f)
    }
}

impl Display for Rules<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let table = "-- The latest value of each address. These are read from the bus.\n\
            CREATE TABLE knx_values (address TEXT PRIMARY KEY, name TEXT, value FLOAT, text TEXT)";
        let stream = "-- Commands from buttons and other devices. These are never read.\n\
            CREATE STREAM knx_commands (address TEXT, name TEXT, value FLOAT, sender TEXT)";
        self.write_list(f, table, false)?;
        self.write_list(f, stream, true)?;
        for kind in [SWITCH, BLIND, LEVEL, SCENE] {
            self.write_services(f, kind)?;
        }
        for Entry { address, name, dpt, .. } in self.entries {
            if let Err(why) = dpt {
                writeln!(f, "-- Left out: {address} {name}: {why}")?;
            }
        }
        Ok(())
    }
}

impl Point<'_> {
    fn kind(&self) -> Option<Kind> {
        match (self.dpt.main, self.dpt.sub) {
            (1, None | Some(1 | 11)) => Some(SWITCH),
            (1, Some(8)) => Some(BLIND),
            (5, Some(1)) => Some(LEVEL),
            (17 | 18, _) => Some(SCENE),
            _ => None,
        }
    }

    /// Whether it carries orders and not a value. The answer to a read of it could move a device.
    fn is_command(&self) -> bool {
        let is_order = matches!(
            (self.dpt.main, self.dpt.sub),
            (1, Some(7 | 8 | 10 | 15..=17)) | (2 | 3 | 17 | 18, _)
        );
        self.state.is_some() || is_order && !self.is_state()
    }

    fn is_state(&self) -> bool {
        (self.dpt.main, self.dpt.sub) == (1, Some(11))
            || self.words().any(|word| is_among(&word, STATE_WORDS))
    }

    /// Those of its folders and its name, in lower case.
    fn words(&self) -> impl Iterator<Item = String> {
        let names = self.entry.folders.iter().chain([&self.entry.name]);
        let words = names.flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        words.filter(|word| !word.is_empty()).map(str::to_lowercase)
    }
}

/// A name that is taken twice gets its folder's before it, and failing that its address after it.
fn make_names_unique(points: &mut [Point]) {
    let with_folder = |it: &Point| match it.entry.folders.last() {
        Some(folder) => format!("{folder} {}", it.name),
        None => it.name.clone(),
    };
    let with_address = |it: &Point| format!("{} {}", it.name, it.entry.address);
    for rename in [with_folder, with_address, with_address] {
        let (mut seen, mut shared) = (HashSet::new(), HashSet::from([String::new()]));
        for name in points.iter().map(|point| point.name.to_lowercase()) {
            shared.extend(seen.replace(name));
        }
        for point in points.iter_mut().filter(|it| shared.contains(&it.name.to_lowercase())) {
            point.name = rename(point).trim().to_owned();
        }
    }
}

/// Gives a command its state, where exactly two addresses have the same name but for such words.
fn pair(points: &mut [Point]) {
    let mut namesakes = HashMap::<_, Vec<usize>>::new();
    for (position, point) in points.iter().enumerate() {
        if let Some(kind @ (SWITCH | LEVEL)) = point.kind() {
            let is_telling =
                |it: &String| !is_among(it, STATE_WORDS) && !is_among(it, COMMAND_WORDS);
            let words: Vec<_> = point.words().filter(is_telling).collect();
            namesakes.entry((kind, words)).or_default().push(position);
        }
    }
    for positions in namesakes.into_values() {
        if let [a, b] = positions[..]
            && points[a].is_state() != points[b].is_state()
        {
            let (command, state) = if points[a].is_state() { (b, a) } else { (a, b) };
            points[command].state = Some(points[state].entry.address);
        }
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}
