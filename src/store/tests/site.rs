//! A driver with no threads, whose commits and crashes a test decides.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tempfile::TempDir;
use transom_sdk::{Call, Change, Digest, Message, Reading, Text, Timestamp, Value, Zone};

use crate::catalog::{Connection, End};
use crate::ddl::{Instance, Origin, Reconnect, Rules};
use crate::engine::saved::Blobs;
use crate::engine::{AttemptId, Input, Output};
use crate::gateway::Router;
use crate::sql;
use crate::store::database::Database;
use crate::store::history::SEGMENTS;
use crate::store::{Barrier, DiskBudget, Folder, Journal, Recovered, SinkId, recover};

pub const DATABASE: &str = "transom.db";
pub const LOG: &str = "transom.db-wal";

/// Milliseconds after the start of 2026.
pub fn at(millis: i64) -> Timestamp {
    Timestamp::from_nanos((1_767_225_600_000 + millis) * 1_000_000)
}

pub fn is_passed(barrier: &Barrier) -> bool {
    barrier.clone().wait().now_or_never() == Some(Ok(()))
}

/// The files that a power cut leaves, by name.
#[derive(Clone, Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn of(folder: &Path) -> Self {
        let segments = fs::read_dir(folder.join(SEGMENTS)).into_iter().flatten();
        let segments =
            segments.map(|it| format!("{SEGMENTS}/{}", it.unwrap().file_name().display()));
        let names = [DATABASE, LOG, "README.txt", "secrets.key"]
            .map(String::from)
            .into_iter()
            .chain(segments);
        let read = |name: String| Some((name.clone(), fs::read(folder.join(name)).ok()?));
        Self(names.filter_map(read).collect())
    }

    pub fn get(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.entry(name.to_owned()).or_default()
    }

    pub fn lay_out(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join(SEGMENTS)).unwrap();
        self.0.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        folder
    }
}

pub struct Site {
    pub instance: Instance,
    pub journal: Journal,
    router: Router,
    database: Database,
    pub folder: TempDir,
    pub problems: Vec<String>,
    /// What the rules changed at the start.
    pub changes: Vec<String>,
    /// The calls that the engine has asked for, each with what it waits for.
    pub calls: Vec<(AttemptId, Text, Call, Barrier)>,
    /// What each instant is said to have taken, which decides how soon a checkpoint is due.
    pub work: Duration,
    sinks: BTreeMap<Text, SinkId>,
}

impl Site {
    pub fn new(rules: &str) -> Self {
        Self::open(&Files::default(), rules, at(0)).unwrap()
    }

    pub fn open(files: &Files, rules: &str, now: Timestamp) -> Result<Self> {
        Self::with_budget(files, rules, now, 1 << 30)
    }

    pub fn with_budget(files: &Files, rules: &str, now: Timestamp, bytes: u64) -> Result<Self> {
        let folder = files.lay_out();
        let budget = DiskBudget::new(folder.path(), bytes);
        let Recovered { mut instance, journal, database, problems, .. } =
            recover(&Folder::claim(Some(folder.path()))?, &budget, &Zone::UTC, now)?;
        let router = Router::resume(journal.store(), &mut instance.engine);
        let (changes, calls, work, sinks) = Default::default();
        let mut site = Self {
            instance,
            journal,
            router,
            database,
            folder,
            problems,
            changes,
            calls,
            work,
            sinks,
        };
        site.journal.restart(&mut site.instance, now, Duration::ZERO, Zone::UTC);
        site.follow(rules, Reconnect::All);
        site.end_instant();
        Ok(site)
    }

    pub fn follow(&mut self, rules: &str, which: Reconnect) {
        let rules = Rules::new(sql::parse(rules).unwrap(), &Zone::UTC).unwrap();
        let reload = self.instance.plan_reload(&rules).unwrap();
        let connections = self.instance.connections(&rules, &reload, which);
        let outcomes = self.journal.reload(&mut self.instance, &rules, reload);
        self.changes = outcomes.iter().map(ToString::to_string).collect();
        self.connect(connections.into_iter().map(|(_, connection)| connection));
    }

    fn connect(&mut self, connections: impl IntoIterator<Item = Connection>) {
        self.drain();
        for connection in connections {
            if let End::Sink(schema) = &connection.end {
                let sink = self.router.open(
                    &connection.name,
                    schema,
                    Default::default(),
                    &mut self.instance,
                );
                self.sinks.insert(connection.name, sink);
            }
        }
    }

    fn drain(&mut self) -> Vec<Output> {
        let mut outputs = Vec::new();
        while let Some(output) = self.journal.poll(&mut self.instance.engine) {
            self.router.see(&output);
            outputs.push(output);
        }
        outputs
    }

    fn end_instant(&mut self) -> Vec<(Text, usize)> {
        self.journal.close(&mut self.instance.engine);
        let outputs = self.drain();
        let backlogs = self.router.end_instant(&mut self.instance.engine);
        let discarded = self.journal.commit(&mut self.instance, backlogs, || self.work);
        self.journal.take_encoding().into_iter().for_each(|encoding| encoding.run());
        for output in outputs {
            if let Output::Call { attempt, service, call } = output {
                self.calls.push((attempt, service, call, self.journal.store().barrier()));
            }
        }
        discarded
    }

    /// Says which sinks it dropped with how many changes unsent.
    pub fn instant(&mut self, now: Timestamp, work: impl FnOnce(&mut Self)) -> Vec<(Text, usize)> {
        self.journal.begin(&mut self.instance.engine, now);
        work(self);
        self.end_instant()
    }

    pub fn input(&mut self, now: Timestamp, input: Input) {
        self.instant(now, |site| site.journal.admit(&mut site.instance.engine, input).unwrap());
    }

    pub fn insert(&mut self, now: Timestamp, table: &str, row: &[Value]) {
        let readings = vec![Reading::Row(row.iter().cloned().map(Some).collect())];
        self.input(now, Input::Write { table: table.into(), readings });
    }

    /// Takes a source's message, and says whether it counted.
    pub fn receive(&mut self, now: Timestamp, source: &Text, message: Message) -> bool {
        let is_new =
            self.journal.receipts.admit(source, &message, &[]) == crate::store::Novelty::New;
        let queued = message.is_queued.then(|| Input::Queued { source: source.clone() });
        let write = Input::Write { table: source.clone(), readings: message.readings };
        self.instant(now, |site| {
            for input in queued.into_iter().chain([write]).filter(|_| is_new) {
                site.journal.admit(&mut site.instance.engine, input).unwrap();
            }
        });
        is_new
    }

    pub fn confirm(&mut self, now: Timestamp, source: &Text, before: u64) {
        if let Some(forgotten) = self.journal.receipts.confirm(source, before) {
            self.instant(now, |site| site.journal.forget_receipts(forgotten));
        }
    }

    pub fn run(&mut self, now: Timestamp, statement: &str) {
        let statement = sql::parse(statement).unwrap().remove(0);
        self.instant(now, |site| {
            let prepared = site.instance.prepare(&statement, Origin::Request).unwrap();
            let connections: Vec<_> = prepared.connections().cloned().collect();
            site.journal.execute(&mut site.instance, &statement, prepared).unwrap();
            if !connections.is_empty() {
                site.connect(connections);
            }
        });
    }

    /// Writes all that there is to write.
    pub fn commit(&mut self) {
        while self.commit_once() {}
    }

    /// Says whether parts of a checkpoint are left.
    pub fn commit_once(&mut self) -> bool {
        let store = self.journal.store();
        let latest = store.state().buffer.latest;
        store.commit(&mut self.database, latest).unwrap();
        store.state().buffer.has_parts()
    }

    pub fn files(&self) -> Files {
        Files::of(self.folder.path())
    }

    /// Has a sink's target take up to `limit` changes.
    pub fn send(&mut self, sink: &str, limit: usize) -> Vec<Change> {
        self.journal.store().read_ahead(&self.database).unwrap();
        let reader = self.journal.store().reader(self.sinks[sink]);
        let (first, changes) = reader.peek(limit).unwrap();
        reader.confirm(first + changes.len() as i64);
        changes
    }

    pub fn blobs_in_use(&mut self) -> HashSet<Digest> {
        let mut blobs = Blobs(self.journal.blobs_in_backlogs());
        self.instance.engine.forget_expired();
        blobs.add_engine(&self.instance.engine.save());
        blobs.0
    }

    pub fn shown(&mut self, table: &str) -> Vec<String> {
        self.instance.engine.rows(table).unwrap().rows.iter().map(|row| show(row)).collect()
    }
}

pub fn show(row: &[Value]) -> String {
    row.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
