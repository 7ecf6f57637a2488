//! Runs edited rules over a gateway's own history, beside what the gateway's rules made of it.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use transom_sdk::{Change, Field, Function, Schema, Text, Timestamp, Type, Value, Zone};

use super::comparison::{CALL_TOLERANCE, Comparison, Fired, Subject};
use super::history::{Conversion, Timeline, lateness, reach};
use super::player::{Observer, Player};
use super::script::{Answer, ScriptUpdate};
use crate::catalog::{Catalog, Entry, Key, Kind};
use crate::ddl::Instance;
use crate::engine::{ALL_TIME, HistoryMode, Input, Output, Period, Retained, Row, time_of};
use crate::format::changes::unweighted;
use crate::format::text::printable;
use crate::rules::{self, Report, RulesFile, Secrets};
use crate::sql::ast::ObjectKind;

/// How long before the first result the rules are started, besides what their windows need.
const MIN_WARM_UP: Duration = Duration::from_secs(3600);

pub struct Backtest {
    /// As its data folder has it.
    pub gateway: Instance,
    pub zone: Zone,
    pub from: Option<Timestamp>,
    /// The results are those before it.
    pub to: Option<Timestamp>,
}

/// Keeps what comes out of an engine until it is taken.
#[derive(Default)]
struct Outputs(Vec<Output>);

impl Observer for Outputs {
    fn observe(&mut self, _: Timestamp, output: &Output) -> Result<()> {
        if matches!(output, Output::Changes { .. } | Output::Problem { .. }) {
            self.0.push(output.clone());
        }
        Ok(())
    }
}

/// One of the two sets of rules, running.
struct Side {
    fired: Fired,
    player: Player<Outputs>,
    /// By the place of a stream in the timeline, how its rows are written here, if they are.
    inputs: Vec<Option<Conversion>>,
    /// Which subject each query is, by name.
    subjects: HashMap<Text, usize>,
    /// How many rows the rules' streams did not take, and why the first was not.
    refused: Option<(u64, String)>,
}

impl Backtest {
    /// Writes each result of either set of rules to `out`, and a summary to `report`.
    pub fn run(
        mut self,
        files: &[RulesFile],
        out: &mut dyn Write,
        report: &mut Report,
    ) -> Result<()> {
        let rules = rules::check(files, &self.zone, Secrets::Unread, report)?;
        let (new, old) = (rules.instance.catalog(), self.gateway.catalog().clone());
        let engine = &self.gateway.engine;
        let sources = old.entries().filter(|it| it.relation().is_some_and(|it| it.is_writable()));
        let mut streams: Vec<_> = sources.filter_map(|it| engine.retained(&it.name)).collect();
        let first = streams.iter().filter_map(|it| Some(*it.period()?.start())).min();
        let first = first.context("the gateway retains no rows; give its streams a `retain`")?;

        let behind = lateness(new).max(lateness(&old));
        let stored = engine.now().saturating_sub(behind);
        let to =
            self.to.map_or(stored, |to| stored.min(to.saturating_sub(Duration::from_nanos(1))));
        let from = self.from.map_or(first, |from| from.max(first));
        ensure!(
            from <= to,
            "the gateway's history is from {first} to {stored}, and has no such time"
        );
        let reach = longest_reach(&rules.instance).max(longest_reach(&self.gateway));
        let start = first.max(from.saturating_sub(reach.saturating_add(MIN_WARM_UP)));
        report.note(format_args!("the results are from {from} to {to}"));

        let mut comparison = Comparison::new(self.subjects(&rules.instance, &(from..=to)));
        let mut sides = vec![self.side(Fired::New, start, &comparison)];
        sides[0].player.reload(&rules.rules).map_err(|error| rules.locate(&error))?;
        if comparison.subjects.iter().any(|it| it.schemas[1].is_some() && !it.is_recorded) {
            let keys = old.in_order(old.entries().filter(|it| !it.is_transient()).map(Entry::key));
            let entries: Vec<_> = keys.iter().filter_map(|key| old.get(key).cloned()).collect();
            let mut side = self.side(Fired::Old, start, &comparison);
            side.player.instance().copy_definitions(&entries)?;
            sides.push(side);
        }
        for side in &mut sides {
            self.connect(side, &streams, report)?;
        }

        // The results that the gateway retained come through the same timeline, after the inputs.
        let (inputs, mut recorded) = (streams.len(), Vec::new());
        for (place, subject) in comparison.subjects.iter().enumerate().filter(|it| it.1.is_recorded)
        {
            streams.extend(
                subject.schemas[1].iter().filter_map(|it| self.gateway.engine.retained(&it.name)),
            );
            recorded.push(place);
        }
        let (mut timeline, during) = (Timeline::new(streams, &(start..=to)), from..=to);
        let is_shown = |at: &Timestamp| during.contains(at);
        while let Some((stream, row)) = timeline.next()? {
            let at = time_of(&row);
            for side in &mut sides {
                side.player.move_to(at)?;
                side.collect(&mut comparison, &is_shown, report);
                side.write(stream, &row);
            }
            if stream >= inputs && is_shown(&at) {
                comparison.add(recorded[stream - inputs], Fired::Old, Change::new(at, row, false));
            }
            comparison.print(at.saturating_sub(behind + CALL_TOLERANCE * 2), out)?;
        }
        for side in &mut sides {
            side.player.move_to(to.saturating_add(behind))?;
            side.player.wind_down()?;
            side.collect(&mut comparison, &is_shown, report);
            if let Some((count, why)) = &side.refused {
                report.note(format_args!(
                    "rows that were left out: {count}, such as {}",
                    printable(why)
                ));
            }
        }
        comparison.print(*ALL_TIME.end(), out)?;
        out.flush()?;
        comparison.summary().for_each(|line| report.note(printable(&line)));
        Ok(())
    }

    /// The queries of both sets of rules, each with what it was before the edit.
    fn subjects(&self, edited: &Instance, during: &Period) -> Vec<Subject> {
        let (new, old) = (edited.catalog(), self.gateway.catalog());
        let mut pairs: Vec<_> = queries(new).map(|it| (Some(it), former(old, it))).collect();
        let is_paired =
            |it: &Entry| pairs.iter().any(|(_, old)| old.is_some_and(|old| old.name == it.name));
        let removed: Vec<_> = queries(old).filter(|it| it.is_from_file && !is_paired(it)).collect();
        pairs.extend(removed.into_iter().map(|it| (None, Some(it))));
        let subject = |(is, was): (Option<&Entry>, Option<&Entry>)| {
            let was = was.filter(|entry| entry.kind == ObjectKind::Query);
            let schemas = [is, was].map(|entry| Some(entry?.relation()?.schema.clone()));
            let shared_columns = match &schemas {
                [Some(new), Some(old)] => {
                    let places = Conversion::new(old, new, is).places.into_iter().enumerate();
                    places.filter_map(|(new, old)| Some([new, old?])).collect()
                }
                _ => Vec::new(),
            };
            Subject {
                schemas,
                shared_columns,
                has_calls: is.is_some_and(|entry| has_calls(edited, entry)),
                is_recorded: was.is_some_and(|entry| self.is_recorded(entry, during)),
                counts: [0; 3],
            }
        };
        pairs.into_iter().map(subject).collect()
    }

    /// Whether the gateway's query was running and retaining, and was sent all its rows, `during` a time.
    fn is_recorded(&self, query: &Entry, during: &Period) -> bool {
        let engine = &self.gateway.engine;
        let Some(retained) = engine.retained(&query.name) else { return false };
        let coverage = engine.coverage_of(&query.name);
        let began = coverage.since.or_else(|| Some(*retained.period()?.start()));
        began.is_some_and(|began| began.max(retained.since) <= *during.start())
            && coverage.missed.is_none_or(|it| it.last < *during.start() || *during.end() < it.from)
    }

    /// With no rules yet.
    fn side(&self, fired: Fired, start: Timestamp, comparison: &Comparison) -> Side {
        let mut player = Player::new(&self.zone, start, Outputs::default());
        player.instance().engine.set_history_mode(HistoryMode::Discard);
        let named = |(place, subject): (usize, &Subject)| {
            let schema = subject.schemas[fired as usize].as_ref()?;
            (fired == Fired::New || !subject.is_recorded).then(|| (schema.name.clone(), place))
        };
        let subjects = comparison.subjects.iter().enumerate().filter_map(named).collect();
        Side { fired, player, inputs: Vec::new(), subjects, refused: None }
    }

    /// Gives a side the gateway's tables and services, and ties its streams to `streams`.
    fn connect(
        &mut self,
        side: &mut Side,
        streams: &[Retained],
        report: &mut Report,
    ) -> Result<()> {
        let (own, old) = (side.player.instance().catalog().clone(), self.gateway.catalog().clone());
        side.inputs.resize_with(streams.len(), || None);
        for entry in own.entries() {
            let Some(relation) = entry.relation().filter(|it| it.is_writable()) else { continue };
            let was: Option<&Arc<Schema>> =
                former(&old, entry).and_then(Entry::relation).map(|it| &it.schema);
            let was = was.filter(|was| was.is_stream == relation.schema.is_stream);
            let stream = streams.iter().position(|it| Some(&it.schema) == was);
            let conversion = was.map(|was| Conversion::new(was, &relation.schema, Some(entry)));
            let note = match (stream, was.zip(conversion)) {
                (Some(stream), Some((_, conversion))) => {
                    side.inputs[stream] = Some(conversion);
                    continue;
                }
                _ if relation.schema.is_stream => "has no history, so it gets no rows",
                // What the new rules fill a table with may be the very edit that is being tried.
                (_, Some((was, conversion))) if !relation.is_fixed || side.fired == Fired::Old => {
                    let rows = self.gateway.engine.rows(&was.name)?.rows;
                    side.player.instance().engine.replace_rows(entry.key().name(), Vec::new());
                    rows.iter().for_each(|row| side.handle(conversion.write([row])));
                    match own.writers(&entry.name).next() {
                        Some(_) => "has no history, so queries write on top of its present rows",
                        None => "has no history, so it has its present rows throughout",
                    }
                }
                _ => continue,
            };
            if side.fired == Fired::New && own.users(&entry.key()).next().is_some() {
                report.note(printable(&format!("`{}` {note}", entry.name)));
            }
        }

        let declared = side.player.instance().engine.services().iter();
        let found =
            self.gateway.engine.services().iter().filter(|it| !it.is_declared() && it.is_trusted());
        let services: Vec<_> = declared.chain(found).cloned().collect();
        for service in &services {
            let Some(interface) = own.interface(&service.interface) else { continue };
            let answers = interface.signature.functions.iter().map(success).collect();
            side.player.script(&service.name).apply(ScriptUpdate::Scripted(answers));
            side.handle(Input::ServiceFound {
                name: service.name.clone(),
                interface: service.interface.clone(),
                discovery: None,
                address: "replay".into(),
                attributes: service.sighting.attributes.clone(),
                rival: None,
                identity: None,
            });
        }
        if side.fired == Fired::New && !services.is_empty() {
            report
                .note("devices have no history, so each call succeeds at once, with TRUE or NULL");
        }
        Ok(())
    }
}

impl Side {
    fn handle(&mut self, input: Input) {
        if let Err(why) = self.player.instance().engine.handle(input) {
            self.refused.get_or_insert_with(|| (0, why.to_string())).0 += 1;
        }
    }

    fn write(&mut self, stream: usize, row: &Row) {
        if let Some(Some(conversion)) = self.inputs.get(stream) {
            self.handle(conversion.write([row]));
        }
    }

    fn collect(
        &mut self,
        comparison: &mut Comparison,
        is_shown: &impl Fn(&Timestamp) -> bool,
        report: &mut Report,
    ) {
        for output in self.player.observer.0.drain(..) {
            match output {
                Output::Changes { relation, at, changes } if is_shown(&at) => {
                    let Some(subject) = self.subjects.get(&relation.name) else { continue };
                    unweighted(at, &changes)
                        .for_each(|it| comparison.add(*subject, self.fired, it));
                }
                Output::Problem { source, message } if self.fired == Fired::New => {
                    report.note(printable(&format!("{source}: {message}")));
                }
                _ => {}
            }
        }
    }
}

fn queries(catalog: &Catalog) -> impl Iterator<Item = &Entry> {
    let is_query =
        |it: &&Entry| it.relation().is_some_and(|it| matches!(it.kind, Kind::Query { .. }));
    catalog.entries().filter(is_query).filter(|entry| !entry.is_transient())
}

/// What the relation `entry` is in the catalog from before the edit.
fn former<'a>(old: &'a Catalog, entry: &Entry) -> Option<&'a Entry> {
    old.get(&entry.key()).or_else(|| old.get(&Key::relation(entry.former.name.as_ref()?)))
}

/// Whether a query, or one that it reads, calls devices.
fn has_calls(instance: &Instance, query: &Entry) -> bool {
    let upstream = instance.catalog().upstream(&[query.key()]);
    let mut programs = upstream.iter().filter_map(|key| instance.engine.program_of(key.name()));
    programs.any(|program| program.calls().next().is_some())
}

fn longest_reach(instance: &Instance) -> Duration {
    let catalog = instance.catalog();
    reach(&instance.engine, catalog.in_order(queries(catalog).map(Entry::key)))
}

/// An answer that lets a rule go on to its next step.
fn success(function: &Function) -> Answer {
    let value = |it: &Field| if it.ty == Type::Boolean { true.into() } else { Value::Null };
    let outcome = Ok(vec![function.outputs.iter().map(value).collect()]);
    Answer { function: function.name.clone(), when: Vec::new(), after: Duration::ZERO, outcome }
}
