//! Makes rows of metrics: one for each metric, or one for each device with a column for each.

use std::collections::HashMap;

use transom_sdk::{Column, Error, Message, MessageBudget, OptionError, Options, Reading, Schema};
use transom_sdk::{Text, Timestamp, Type, Value, Zone, excerpt};

use super::nodes::{Change, News, Sample, Update};
use crate::topic::Pattern;

/// One message can hold thousands of metrics, all with the same fault.
const MOST_PROBLEMS: usize = 8;

type Row = Vec<Option<Value>>;

pub struct Rows {
    pattern: Pattern,
    columns: Vec<Column>,
    shape: Shape,
    timestamp: Option<usize>,
    historical: Option<usize>,
    is_stream: bool,
    zone: Zone,
}

enum Shape {
    /// The columns for a metric's name, its value, and its value as text.
    ByMetric { name: usize, value: Option<usize>, text: Option<usize> },
    /// The columns of each metric, by its name in lower case.
    ByDevice(HashMap<String, Vec<usize>>),
}

impl Rows {
    pub fn new(
        pattern: Pattern,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let mut rest: Vec<_> = schema.columns.iter().enumerate().collect();
        if let Some((_, column)) = rest.iter().find(|(_, column)| column.path.is_some()) {
            let why = format!("a metric has no PATH; write {}.metric = '…'", column.name);
            return Err(about(column, why));
        }
        rest.retain(|(position, _)| !pattern.columns.contains(position));
        let mut claim = |name: &str, ty: Option<Type>| {
            let found = rest.iter().position(|(_, it)| {
                it.name.eq_ignore_ascii_case(name) && !options.has(&metric_option(it))
            });
            match (found.map(|at| rest.remove(at)), ty) {
                (Some((_, column)), Some(ty)) if column.ty != ty => {
                    Err(about(column, format!("it must be {ty}")))
                }
                (found, _) => Ok(found.map(|(position, _)| position)),
            }
        };
        let timestamp = claim("timestamp", Some(Type::Timestamp))?;
        let historical = claim("historical", Some(Type::Boolean))?;
        let name = claim("metric", Some(Type::Text))?;
        let shape = if let Some(name) = name {
            let (value, text) = (claim("value", None)?, claim("text", Some(Type::Text))?);
            if let Some((_, column)) = rest.first() {
                let known = "value, text, timestamp, historical, and those of the topic";
                return Err(about(column, format!("beside `metric`, the columns are {known}")));
            }
            Shape::ByMetric { name, value, text }
        } else if rest.is_empty() {
            return Err(OptionError::new("add a column for each metric, or `metric` and `value`"));
        } else {
            let mut metrics = HashMap::<_, Vec<_>>::new();
            for (position, column) in rest {
                let metric = options.text(&metric_option(column))?.unwrap_or(column.name.clone());
                metrics.entry(metric.to_lowercase()).or_default().push(position);
            }
            Shape::ByDevice(metrics)
        };
        let is_key = |position: usize| schema.columns[position].is_key;
        let mut keys = (0..schema.columns.len()).filter(|&it| is_key(it)).peekable();
        let is_keyed = keys.peek().is_some()
            && keys.all(|it| pattern.columns.contains(&it) || Some(it) == name)
            && name.is_none_or(is_key);
        if !schema.is_stream && !is_keyed {
            return Err(OptionError::new(
                "a table's PRIMARY KEY is made of columns of the topic, such as {device}, and of `metric` if it has that",
            ));
        }
        let (columns, zone) = (schema.columns.clone(), options.zone().clone());
        Ok(Self {
            pattern,
            columns,
            shape,
            timestamp,
            historical,
            is_stream: schema.is_stream,
            zone,
        })
    }

    pub fn message(&self, News { updates, problems }: News) -> Message {
        let mut message = Message::default();
        message.problems = problems;
        let mut writer =
            Writer { rows: self, message, budget: MessageBudget::default(), topic: String::new() };
        for update in updates {
            if let Err(why) = writer.write(update) {
                writer.report(why);
            }
        }
        writer.message
    }
}

/// One message as it is being made.
struct Writer<'a> {
    rows: &'a Rows,
    message: Message,
    budget: MessageBudget,
    /// That of the data of the device at hand.
    topic: String,
}

impl Writer<'_> {
    fn write(&mut self, Update { node, device, change }: Update) -> Result<(), Error> {
        let Rows { pattern, columns, shape, is_stream, zone, .. } = self.rows;
        self.topic = node.topic("DATA", &device);
        if !pattern.filter.matches(&self.topic) {
            return Ok(());
        }
        let mut key = vec![None; columns.len()];
        for (&position, part) in pattern.columns.iter().zip(pattern.parts(&self.topic)) {
            key[position] = Some(Value::parse(part, columns[position].ty, zone)?);
        }
        let is_birth = matches!(change, Change::Birth { .. });
        let (mut samples, mut gone) = match change {
            Change::Data(samples) => (samples, Vec::new()),
            Change::Birth { samples, gone } => (samples, gone),
            Change::Death { gone } => (Vec::new(), gone),
        };
        // A table has the present, and a stream what has happened.
        samples.retain(|it| if *is_stream { !it.is_repeat } else { !it.is_historical });
        gone.retain(|_| !is_stream);
        match shape {
            &Shape::ByMetric { name, value, text } => {
                self.by_metric(&key, (name, [value, text]), samples, gone)
            }
            Shape::ByDevice(metrics) => self.by_device(key, metrics, &samples, &gone, is_birth),
        }
    }

    fn by_metric(
        &mut self,
        key: &Row,
        (name, values): (usize, [Option<usize>; 2]),
        samples: Vec<Sample>,
        gone: Vec<Text>,
    ) -> Result<(), Error> {
        let named = |metric: &Text| {
            let mut row = key.clone();
            row[name] = Some(metric.clone().into());
            row
        };
        self.message.readings.extend(gone.iter().map(named).map(Reading::Deletion));
        for sample in samples.iter().filter(|it| !is_control(&it.name)) {
            let mut row = named(&sample.name);
            for position in values.into_iter().flatten() {
                // Metrics are of all types, so a column that cannot hold this one has NULL.
                row[position] = Some(self.convert(sample, position).unwrap_or_default());
            }
            self.stamp(&mut row, sample);
            self.push(row)?;
        }
        Ok(())
    }

    /// A message with several values of one metric gives as many rows.
    fn by_device(
        &mut self,
        key: Row,
        metrics: &HashMap<String, Vec<usize>>,
        samples: &[Sample],
        gone: &[Text],
        is_birth: bool,
    ) -> Result<(), Error> {
        let columns_of = |name: &Text| metrics.get(&name.to_lowercase()).into_iter().flatten();
        let mut blank = key.clone();
        if is_birth && !self.rows.is_stream {
            metrics.values().flatten().for_each(|&position| blank[position] = Some(Value::Null));
        }
        let (mut rows, mut counts) = (Vec::new(), vec![0; key.len()]);
        for sample in samples {
            for &position in columns_of(&sample.name) {
                if counts[position] == rows.len() {
                    self.budget.add_row(key.len())?;
                    rows.push(if rows.is_empty() { blank.clone() } else { key.clone() });
                }
                let row = &mut rows[counts[position]];
                row[position] = Some(self.convert(sample, position).unwrap_or_else(|why| {
                    self.report(Error::new(format!("`{}`: {why}", excerpt(&*sample.name))));
                    Value::Null
                }));
                self.stamp(row, sample);
                counts[position] += 1;
            }
        }
        if rows.is_empty() && gone.iter().any(|name| columns_of(name).next().is_some()) {
            self.message.readings.push(Reading::Deletion(key));
        }
        self.message.readings.extend(rows.into_iter().map(Reading::Row));
        Ok(())
    }

    fn convert(&self, sample: &Sample, position: usize) -> Result<Value, Error> {
        sample.value.clone()?.convert(self.rows.columns[position].ty, &self.rows.zone)
    }

    /// A row of several metrics has the latest of their times.
    fn stamp(&self, row: &mut Row, sample: &Sample) {
        if let Some(cell) = self.rows.timestamp.map(|position| &mut row[position]) {
            let earlier: Option<Timestamp> = cell.take().and_then(|it| it.as_timestamp(&Zone::UTC));
            *cell = Some(earlier.max(sample.timestamp).into());
        }
        if let Some(cell) = self.rows.historical.map(|position| &mut row[position]) {
            *cell = Some((sample.is_historical || *cell == Some(true.into())).into());
        }
    }

    fn push(&mut self, row: Row) -> Result<(), Error> {
        self.budget.add_row(row.len())?;
        self.message.readings.push(Reading::Row(row));
        Ok(())
    }

    fn report(&mut self, why: Error) {
        if self.message.problems.len() < MOST_PROBLEMS {
            self.message.problems.push(Error::new(format!("{}: {why}", excerpt(&self.topic))));
        }
    }
}

/// Whether a metric is part of the protocol, and no measurement.
fn is_control(name: &str) -> bool {
    name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/")
}

fn metric_option(column: &Column) -> String {
    Options::key(&column.name, "metric")
}

fn about(column: &Column, why: String) -> OptionError {
    OptionError::new(format!("column `{}`: {why}", column.name))
}
