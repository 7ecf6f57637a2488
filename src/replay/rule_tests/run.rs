//! Takes the steps of one test, on an engine of its own.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use transom_sdk::{Timestamp, Zone};

use super::collector::{ACTIONS, Collector, ERRORS, FUNCTIONS, QUERIES};
use super::devices::Devices;
use super::diff::{Anchor, DiffLine, Difference, compare};
use super::lexer::{Fragment, Line, Parsed};
use super::notation::{FIRST_DAY, Notation};
use super::script::{Action, Script, Test, TestStep};
use crate::catalog::system::CALLS;
use crate::catalog::{Kind, Object, Relation, fold_case};
use crate::ddl::{Origin, Reply};
use crate::format::csv::{Hints, Sheet};
use crate::format::unknown;
use crate::replay::events;
use crate::replay::player::Player;
use crate::rules::RulesFile;
use crate::sql::Diagnostic;
use crate::sql::ast::{Statement, StatementKind};

pub struct Run<'a> {
    pub differences: Vec<Difference<'a>>,
    player: Player<Collector>,
    devices: Devices,
    zone: &'a Zone,
    /// What the script's files are relative to.
    folder: &'a Path,
}

impl<'a> Run<'a> {
    /// Runs `test` to its end. A mistake in the script is a [`Diagnostic`].
    pub fn of(
        test: &Test<'a>,
        script: &'a Script<'a>,
        rules: &[(&RulesFile, Statement)],
        folder: &'a Path,
    ) -> Result<Self> {
        let (steps, zone) = (script.setup.iter().chain(&test.steps), &script.zone);
        let player = Player::start(
            rules,
            zone,
            start(&script.setup, &test.steps, zone)?,
            Collector::default(),
        )?;
        let mut run =
            Self { differences: vec![], player, devices: Devices::default(), zone, folder };
        run.player.instance().engine.watch(CALLS);
        let last = test.steps.last().context("this test has no steps")?;
        for step in steps {
            run.take(step).map_err(|error| at_line(&step.line, error))?;
        }
        run.player.settle().map_err(|error| at_line(&last.line, error))?;
        let entries = compare(&[], &run.player.observer.take(), &run.notation());
        if !entries.is_empty() || !test.steps.iter().any(TestStep::is_expectation) {
            run.differences.push(Difference { anchor: Anchor::after(last), entries });
        }
        Ok(run)
    }

    pub fn decisions(&self) -> Vec<String> {
        self.player.decisions()
    }

    fn notation(&self) -> Notation<'a> {
        Notation::at(self.player.now(), self.zone)
    }

    fn take(&mut self, step: &TestStep<'a>) -> Result<()> {
        if let Some(time) = step.time {
            self.move_to(time)?;
        }
        let notation = self.notation();
        match &step.action {
            Action::Wait(length) => {
                self.player.move_to(self.player.now().saturating_add(*length))?
            }
            Action::Change { table, is_deletion, row } => {
                let relation = self.writable(*table)?;
                let row = notation.members(&relation.schema.columns, row)?;
                self.player.instance().engine.handle(events::change(
                    &relation,
                    row,
                    *is_deletion,
                ))?;
            }
            Action::Load { table, file } => {
                let relation = self.writable(*table)?;
                let loaded = self.load(&relation, &self.folder.join(file.plain()?));
                loaded.map_err(|why| file.error(format!("cannot load {}: {why:#}", file.text)))?;
            }
            Action::Device { name, change, answers } => {
                self.devices.play(*name, change, answers, &notation, &mut self.player)?;
            }
            Action::Sql(statements) => statements.iter().try_for_each(|one| self.execute(one))?,
            Action::Watch(names) => self.watch(names)?,
            Action::Expect { end, lines } => self.expect(Anchor::Block(step.line, *end), lines)?,
            Action::ExpectNothing => self.expect(Anchor::Prohibition(step.line), &[])?,
            Action::ExpectNo(names) => self.expect_no(step.line, names)?,
        }
        Ok(())
    }

    fn move_to(&mut self, written: Fragment) -> Result<()> {
        let (notation, now) = (self.notation(), self.player.now());
        let time = notation.time(written)?;
        if time < now {
            let clock = format!("{} {}", notation.day, notation.show_time(now));
            let error = written.error(format!("time runs back: the clock is at {clock}"));
            let next_day = notation.day.tomorrow()?;
            return Err(error.with_help(format!("put a date such as {next_day} before it")).into());
        }
        self.player.move_to(time)
    }

    fn writable(&mut self, table: Fragment) -> Parsed<Relation> {
        let relation = events::writable(self.player.instance().catalog(), &table.plain()?);
        relation.cloned().map_err(|why| table.error(why))
    }

    fn load(&mut self, relation: &Relation, path: &Path) -> Result<()> {
        let (file, columns) = (File::open(path)?, &relation.schema.columns);
        let mut sheet = Sheet::open(file, columns, Hints::default(), self.zone)?;
        while let Some(record) = sheet.record()? {
            let change = events::change(relation, sheet.row(&record)?, false);
            self.player
                .instance()
                .engine
                .handle(change)
                .with_context(|| format!("line {}", record.line))?;
        }
        Ok(())
    }

    /// A definition joins the open instant, as in a rules file. Any other is an instant of its own.
    fn execute(&mut self, statement: &Statement) -> Result<()> {
        let is_alone = !matches!(statement.kind, StatementKind::Create(_));
        if is_alone {
            self.player.settle()?;
        }
        let reply =
            self.player.instance().prepare(statement, Origin::Request).and_then(|prepared| {
                prepared.warnings().iter().for_each(|it| self.player.observer.reply("warning", it));
                self.player.instance().execute(prepared)
            });
        match reply {
            Ok(Reply::Rows(answer)) => self.player.observer.answer(&answer),
            Ok(_) => {}
            Err(error) => self.player.observer.reply("refused", error),
        }
        if is_alone { self.player.settle() } else { Ok(()) }
    }

    /// The name that `written` gives, and the table or stream of that name if it is no query.
    fn subject(&mut self, written: Fragment) -> Parsed<(String, Option<Relation>)> {
        let (name, catalog) = (written.plain()?, self.player.instance().catalog());
        let mut known: Vec<String> = self.devices.names().collect();
        known.extend([QUERIES, ACTIONS, FUNCTIONS, ERRORS].map(str::to_owned));
        known.extend(catalog.relation_names().map(str::to_owned));
        for entry in catalog.entries() {
            if let Object::Interface(interface) = &entry.object {
                known.extend(interface.signature.functions.iter().map(|f| f.name.to_string()));
            }
        }
        if !known.iter().any(|known| fold_case(known) == fold_case(&name)) {
            let known = known.iter().map(String::as_str);
            return Err(written.error(unknown("query, table, function or device", &name, known)));
        }
        let stored = catalog.relation(&name).filter(|it| !matches!(it.kind, Kind::Query { .. }));
        Ok((name, stored.cloned()))
    }

    fn watch(&mut self, names: &[Fragment]) -> Parsed<()> {
        self.player.observer.watched.clear();
        for written in names {
            let (name, stored) = self.subject(*written)?;
            if let Some(relation) = stored {
                self.player.instance().engine.watch(&name);
                self.player.observer.stored.push(relation.schema.name.clone());
            }
            self.player.observer.watched.push(name);
        }
        Ok(())
    }

    fn expect(&mut self, anchor: Anchor<'a>, lines: &[Line<'a>]) -> Result<()> {
        self.player.settle()?;
        let entries = compare(lines, &self.player.observer.take(), &self.notation());
        if !entries.iter().all(DiffLine::is_met) {
            self.differences.push(Difference { anchor, entries });
        }
        Ok(())
    }

    fn expect_no(&mut self, line: Line<'a>, names: &[Fragment]) -> Result<()> {
        self.player.settle()?;
        let (notation, mut entries) = (self.notation(), Vec::new());
        for written in names {
            let (name, stored) = self.subject(*written)?;
            let collector = &self.player.observer;
            if stored.is_some_and(|relation| !collector.stored.contains(&relation.schema.name)) {
                let error = written.error(format!("`{name}` is no query, and is not watched"));
                return Err(error.with_help("name it on a `watch` line first").into());
            }
            entries
                .extend(collector.called(&name).map(|it| DiffLine::Unexpected(it.show(&notation))));
        }
        if !entries.is_empty() {
            self.differences.push(Difference { anchor: Anchor::Prohibition(line), entries });
        }
        Ok(())
    }
}

/// The first time that is named, or midnight if the test gets under way before it names one.
fn start(setup: &[TestStep], own: &[TestStep], zone: &Zone) -> Result<Timestamp> {
    let moves = |step: &&TestStep| step.time.is_some() || matches!(step.action, Action::Wait(_));
    let starts = |step: &&TestStep| moves(step) || step.is_event() || step.is_expectation();
    let first = setup.iter().find(moves).or_else(|| own.iter().find(starts));
    Ok(match first.filter(|step| !step.is_expectation()).and_then(|step| step.time) {
        Some(time) => Notation::on(FIRST_DAY, zone).time(time)?,
        None => FIRST_DAY.to_zoned_datetime(zone.clone())?.timestamp().try_into()?,
    })
}

fn at_line(line: &Line, error: anyhow::Error) -> Diagnostic {
    error.downcast().unwrap_or_else(|error| line.rest.error(format!("{error:#}")))
}
