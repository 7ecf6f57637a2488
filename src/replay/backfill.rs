//! Works out what a retained query would have given before its earliest row.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use transom_sdk::{Schema, Text, Timestamp, Value, Zone};

use super::history::{Conversion, Timeline, lateness};
use super::player::{Observer, Player};
use crate::catalog::{Entry, Key, Kind, dependency_order};
use crate::ddl::{Instance, Origin};
use crate::engine::{HistoryMode, Output, Period, Retained, Row, time_of};
use crate::format::changes::unweighted;
use crate::sql::ast::Name;
use crate::sql::{self, Span};

/// A query and all that it reads, as they were at one instant. It can run on any thread.
pub struct Backfill {
    pub schema: Arc<Schema>,
    /// When the results are wanted.
    during: Period,
    definitions: Vec<Entry>,
    /// The retained queries that it reads. Their rows are played, and they do not run.
    stand_ins: Vec<Arc<Schema>>,
    tables: Vec<(Text, Vec<Row>)>,
    streams: Vec<Retained>,
    zone: Zone,
}

/// Takes a result, with its time.
pub type Take<'a> = &'a mut dyn FnMut(&[Value], Timestamp) -> Result<()>;

struct Results<'a> {
    query: &'a Text,
    during: &'a Period,
    take: Take<'a>,
}

impl Observer for Results<'_> {
    fn observe(&mut self, _: Timestamp, output: &Output) -> Result<()> {
        match output {
            Output::Changes { relation, at, changes }
                if relation.name == *self.query && self.during.contains(at) =>
            {
                unweighted(*at, changes).try_for_each(|change| (self.take)(&change.row, *at))
            }
            _ => Ok(()),
        }
    }
}

impl Backfill {
    /// It is called between instants.
    pub fn plan(instance: &mut Instance, query: &str) -> Result<Self> {
        let (catalog, root) = (instance.catalog().clone(), Key::relation(query));
        let engine = &mut instance.engine;
        let own = engine.retained(query).filter(|_| engine.program_of(query).is_some());
        let own = own.with_context(|| format!("`{query}` is not a running query with `retain`"))?;
        let is_played = |key: &Key| {
            *key != root
                && catalog
                    .get(key)
                    .and_then(Entry::relation)
                    .is_some_and(|it| it.retention.is_some())
        };
        let uses =
            |key: &Key| catalog.get(key).filter(|_| !is_played(key)).map_or(&[][..], |it| &it.uses);

        // The query has given all its results before this, and will give all from then on.
        let live = engine.now().saturating_sub(lateness(&catalog));
        let end = own.period().map_or(live, |period| live.min(*period.start()));
        let mut backfill = Self {
            during: own.since..=end.saturating_sub(Duration::from_nanos(1)),
            schema: own.schema,
            definitions: Vec::new(),
            stand_ins: Vec::new(),
            tables: Vec::new(),
            streams: Vec::new(),
            zone: engine.zone().clone(),
        };
        for entry in dependency_order([root.clone()], uses).iter().filter_map(|it| catalog.get(it))
        {
            let (name, is_played) = (&entry.name, is_played(&entry.key()));
            if let Some(relation) = entry.relation() {
                if let Some(why) = relation.absence() {
                    bail!(why);
                }
                backfill.streams.extend(engine.retained(name).filter(|_| is_played));
                match (&relation.kind, relation.schema.is_stream) {
                    (Kind::Virtual(_) | Kind::System, _) => {
                        bail!("`{query}` depends on `{name}`, whose past cannot be played again")
                    }
                    (Kind::Query { .. }, _) if is_played => {
                        backfill.stand_ins.push(relation.schema.clone());
                        continue;
                    }
                    (Kind::Query { .. }, _) => {}
                    (Kind::Stored { .. }, true) => {
                        ensure!(is_played, "`{query}` depends on `{name}`, which has no `retain`")
                    }
                    (Kind::Stored { .. }, false) => {
                        backfill.tables.push((entry.key().name().clone(), engine.rows(name)?.rows))
                    }
                }
            }
            backfill.definitions.push(entry.clone());
        }
        Ok(backfill)
    }

    /// Gives `take` the results in order. Tables have their present rows throughout.
    pub fn run(self, is_cancelled: &dyn Fn() -> bool, take: Take<'_>) -> Result<()> {
        let (query, end) = (&self.schema.name, *self.during.end());
        let start = self.streams.iter().filter_map(|it| Some(*it.period()?.start())).min();
        let Some(start) = start.filter(|start| *start <= end) else { return Ok(()) };
        let mut player =
            Player::new(&self.zone, start, Results { query, during: &self.during, take });
        let instance = player.instance();
        instance.engine.set_history_mode(HistoryMode::Discard);
        for statement in
            sql::parse(&self.stand_ins.iter().map(|it| creation(it)).collect::<String>())?
        {
            instance.run(&statement, Origin::RulesFile)?;
        }
        instance.copy_definitions(&self.definitions)?;
        self.tables.into_iter().for_each(|(key, rows)| instance.engine.replace_rows(&key, rows));
        let behind = lateness(instance.catalog());

        let conversions: Vec<_> =
            self.streams.iter().map(|it| Conversion::new(&it.schema, &it.schema, None)).collect();
        let mut timeline = Timeline::new(self.streams, &(start..=end));
        while let Some((stream, row)) = timeline.next()? {
            ensure!(!is_cancelled(), "it was cancelled");
            player.move_to(time_of(&row))?;
            player
                .instance()
                .engine
                .handle(conversions[stream].write([&row]))
                .map_err(Error::new)?;
        }
        player.move_to(end.saturating_add(behind))?;
        player.settle()?;
        let engine = &player.instance().engine;
        let failure =
            |it: &Entry| Some(anyhow!("`{}` stopped: {}", it.name, engine.failure_of(&it.name)?));
        self.definitions.iter().find_map(failure).map_or(Ok(()), Err)
    }
}

/// The statement that creates a plain stream like `schema`.
fn creation(schema: &Schema) -> String {
    let name = |text: &Text| Name { text: text.clone(), span: Span::default() };
    let columns: Vec<_> =
        schema.columns.iter().map(|it| format!("{} {}", name(&it.name), it.ty)).collect();
    format!("CREATE STREAM {} ({});", name(&schema.name), columns.join(", "))
}
