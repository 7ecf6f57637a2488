//! Which row and columns of a stream or a table each group address fills.

use std::collections::{BTreeMap, HashSet};

use transom_sdk::{
    Column, Error, Message, OptionError, Options, Reading, Schema, Type, Value, Zone,
};

use crate::address::GroupAddress;
use crate::place::Place;
use crate::telegram::Telegram;

type Row = Vec<Option<Value>>;

pub struct Layout {
    targets: BTreeMap<GroupAddress, Vec<Target>>,
    sender_column: Option<usize>,
    zone: Zone,
}

/// One row that an address fills.
struct Target {
    /// The row's columns that never change.
    row: Row,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    column: usize,
    ty: Type,
    place: Place,
}

impl Layout {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        if let Some(column) = schema.columns.iter().find(|column| column.path.is_some()) {
            return Err(about(column, "a telegram has no parts for a PATH to pick"));
        }
        let zone = options.zone().clone();
        let mut layout = Self { targets: BTreeMap::new(), sender_column: None, zone };
        if options.has("points") {
            let points = options.required_with("points", "1/2/3 9.001", points)?;
            layout.add_points(schema, &points)?;
        } else {
            options.also_known(&["points"]);
            layout.add_places(schema, options)?;
        }
        Ok(layout)
    }

    pub fn addresses(&self) -> impl ExactSizeIterator<Item = GroupAddress> {
        self.targets.keys().copied()
    }

    pub fn has(&self, address: GroupAddress) -> bool {
        self.targets.contains_key(&address)
    }

    /// A value that cannot be read is NULL, and a problem.
    pub fn message(&self, telegram: &Telegram) -> Message {
        let mut message = Message::default();
        for Target { row, cells } in self.targets.get(&telegram.address).into_iter().flatten() {
            let mut row = row.clone();
            for Cell { column, ty, place } in cells {
                let value = place.value(telegram, *ty, &self.zone);
                row[*column] = Some(value.unwrap_or_else(|why| {
                    message.problems = vec![why];
                    Value::Null
                }));
            }
            if let Some(column) = self.sender_column {
                row[column] = Some(telegram.sender.to_string().into());
            }
            message.readings.push(Reading::Row(row));
        }
        message
    }

    /// A row for each point, whose columns are known by their names.
    fn add_points(
        &mut self,
        schema: &Schema,
        points: &[(Place, String)],
    ) -> Result<(), OptionError> {
        let [address, name, dpt, sender, value, text] = match_columns(schema)?;
        let key = key_among(schema, &[address, name], "`address` or `name`")?;
        self.sender_column = sender;
        let mut keys = HashSet::new();
        for (place, label) in points {
            let mut row: Row = vec![None; schema.columns.len()];
            let facts = [place.address.to_string(), label.clone(), place.dpt.to_string()];
            for (column, fact) in [address, name, dpt].into_iter().zip(facts) {
                column.into_iter().for_each(|column| row[column] = Some(fact.as_str().into()));
            }
            if let Some(key) = key.and_then(|key| row[key].clone())
                && !keys.insert(key.clone())
            {
                let why = format!("`{key}` is there twice, and is the table's key");
                return Err(OptionError::invalid("points", why));
            }
            let cell =
                |column: usize| Cell { column, ty: schema.columns[column].ty, place: *place };
            let cells = [value, text].into_iter().flatten().map(cell);
            // A list has points of all types, so a `value` that cannot hold this one stays NULL.
            let cells = cells.filter(|cell| place.dpt.fits(cell.ty)).collect();
            self.targets.entry(place.address).or_default().push(Target { row, cells });
        }
        Ok(())
    }

    /// Columns with places: `celsius.at`, or for each of several rows `celsius.lab.at`.
    fn add_places(&mut self, schema: &Schema, options: &mut Options) -> Result<(), OptionError> {
        let (mut cells, mut address, mut unplaced) = (Vec::new(), None, Vec::new());
        for (position, column) in schema.columns.iter().enumerate() {
            let places = places_of(column, options)?;
            let is = |name| column.ty == Type::Text && column.name.eq_ignore_ascii_case(name);
            match places.is_empty() {
                true if is("address") => address = Some(position),
                true if is("sender") => self.sender_column = Some(position),
                true => unplaced.push(position),
                false => cells.extend(places.into_iter().map(|(label, place)| {
                    (label, Cell { column: position, ty: column.ty, place })
                })),
            }
        }
        let has_labels = cells.iter().any(|(label, _)| label.is_some());
        let is_label = |&at: &usize| schema.columns[at].is_key || schema.is_stream && has_labels;
        let label_column = unplaced.iter().copied().find(is_label);
        if let Some(&position) = unplaced.iter().find(|&&it| Some(it) != label_column) {
            let Column { name, ty, .. } = &schema.columns[position];
            return Err(Place::missing(name, *ty, options));
        } else if cells.is_empty() {
            return Err(options.missing("points", "1/2/3 9.001"));
        }
        key_among(schema, &[label_column, address], "a column that names the row, as `room TEXT`")?;

        for (label, cell) in cells {
            let mut row = vec![None; schema.columns.len()];
            if let Some(position) = label_column {
                let column = &schema.columns[position];
                let unnamed = if column.ty == Type::Text { &schema.name } else { "1" };
                let label = label.as_deref().unwrap_or(unnamed);
                let label = Value::parse(label, column.ty, &self.zone);
                row[position] = Some(
                    label.map_err(|why| about(column, format!("it names the row, and {why}")))?,
                );
            }
            if let Some(position) = address {
                row[position] = Some(cell.place.source().to_string().into());
            }
            let targets = self.targets.entry(cell.place.source()).or_default();
            match targets.iter_mut().find(|target| target.row == row) {
                Some(target) => target.cells.push(cell),
                None => targets.push(Target { row, cells: vec![cell] }),
            }
        }
        Ok(())
    }
}

/// A column's places, each with the name of its row if it has one.
fn places_of(
    column: &Column,
    options: &mut Options,
) -> Result<Vec<(Option<String>, Place)>, OptionError> {
    let mut places =
        Vec::from_iter(Place::read(&column.name, column.ty, options)?.map(|it| (None, it)));
    for member in options.members_of(&column.name) {
        if let Some((label, last)) = member.rsplit_once('.')
            && last.eq_ignore_ascii_case("at")
        {
            let place = Place::read(&Options::key(&column.name, label), column.ty, options)?;
            places.extend(place.map(|place| (Some(label.to_owned()), place)));
        }
    }
    Ok(places)
}

/// Where the columns of a list of points are.
fn match_columns(schema: &Schema) -> Result<[Option<usize>; 6], OptionError> {
    const NAMES: [&str; 6] = ["address", "name", "type", "sender", "value", "text"];
    let mut positions = [None; 6];
    for (position, column) in schema.columns.iter().enumerate() {
        let Some(role) = NAMES.iter().position(|name| column.name.eq_ignore_ascii_case(name))
        else {
            return Err(about(column, format!("with `points`, columns are {}", NAMES.join(", "))));
        };
        if column.ty != Type::Text && NAMES[role] != "value" {
            return Err(about(column, "it must be TEXT"));
        }
        positions[role] = Some(position);
    }
    Ok(positions)
}

/// A table's key, which must be one of `candidates`. A stream has none.
fn key_among(
    schema: &Schema,
    candidates: &[Option<usize>],
    advice: &str,
) -> Result<Option<usize>, OptionError> {
    let keys = schema.columns.iter().enumerate().filter(|(_, column)| column.is_key);
    match keys.map(|(position, _)| Some(position)).collect::<Vec<_>>()[..] {
        _ if schema.is_stream => Ok(None),
        [key] if candidates.contains(&key) => Ok(key),
        _ => Err(OptionError::new(format!("a table needs one PRIMARY KEY: {advice}"))),
    }
}

/// A line for each point: its address, its type, and any name.
fn points(text: &str) -> Result<Vec<(Place, String)>, Error> {
    let mut points = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let mut words = line.split_whitespace();
        let place = Place::from_words(words.next(), words.next());
        let place =
            place.map_err(|why| Error::new(format!("point {}: {why}", points.len() + 1)))?;
        let name = words.collect::<Vec<_>>().join(" ");
        points.push((place, if name.is_empty() { place.address.to_string() } else { name }));
    }
    match points.is_empty() {
        true => Err(Error::new("expected a line for each point, such as 1/2/3 9.001 Hall")),
        false => Ok(points),
    }
}

fn about(column: &Column, why: impl std::fmt::Display) -> OptionError {
    OptionError::new(format!("column `{}`: {why}", column.name))
}
