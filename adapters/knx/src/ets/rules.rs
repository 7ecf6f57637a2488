//! An export as SQL: tables of values, a stream of commands, and services.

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

/// How an address is followed. The answer to a read of a command's address could move a device.
#[derive(PartialEq)]
enum Role {
    Value,
    /// It may be a sensor's value, or a command that has no state.
    Unknown,
    Command,
}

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

    fn write_list(&self, f: &mut Formatter, head: &str, role: Role) -> fmt::Result {
        let points = self.points.iter().filter(|point| point.role() == role);
        let lines = points.map(|it| format!("\n    {} {} {}", it.entry.address, it.dpt, it.name));
        let lines: String = lines.collect();
        if lines.is_empty() {
            return Ok(());
        }
        let points = quoted(&(lines + "\n  "), '\'');
        let read = if role == Role::Unknown { ", read = false" } else { "" };
        writeln!(f, "{head}\n  USING knx WITH (url = {}{read}, points = {points});\n", self.url)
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
        let heard = "-- These may be commands, so they are only heard. Move sensors to knx_values.\n\
            CREATE TABLE knx_heard (address TEXT PRIMARY KEY, name TEXT, value FLOAT, text TEXT)";
        self.write_list(f, table, Role::Value)?;
        self.write_list(f, heard, Role::Unknown)?;
        self.write_list(f, stream, Role::Command)?;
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

    fn role(&self) -> Role {
        match (self.dpt.main, self.dpt.sub) {
            _ if self.is_state() => Role::Value,
            _ if self.state.is_some() => Role::Command,
            (1, Some(7 | 8 | 10 | 15..=17)) | (2 | 3 | 17 | 18, _) => Role::Command,
            _ if self.kind().is_some() => Role::Unknown,
            _ => Role::Value,
        }
    }

    fn is_state(&self) -> bool {
        // A folder such as "Switching and status" holds both kinds.
        let folders = self.entry.folders.iter();
        let folders =
            folders.filter(|it| !words(it).iter().any(|it| ["and", "und"].contains(&it.as_str())));
        (self.dpt.main, self.dpt.sub) == (1, Some(11))
            || folders
                .chain([&self.entry.name])
                .flat_map(|it| words(it))
                .any(|it| is_state_word(&it))
    }
}

/// In lower case. "Rm" before a number is a room, and no feedback.
fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let mut words: Vec<_> = words.map(str::to_lowercase).collect();
    for next in 1..words.len() {
        if words[next - 1] == "rm" && words[next].starts_with(|c: char| c.is_ascii_digit()) {
            words[next - 1] = "room".to_owned();
        }
    }
    words
}

/// German joins words, as in "Schaltstatus".
fn is_state_word(word: &str) -> bool {
    is_among(word, STATE_WORDS) || ["status", "rückmeldung"].iter().any(|it| word.ends_with(it))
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
            let is_telling = |it: &String| !is_state_word(it) && !is_among(it, COMMAND_WORDS);
            let names = point.entry.folders.iter().chain([&point.entry.name]);
            let words: Vec<_> = names.flat_map(|it| words(it)).filter(is_telling).collect();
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
