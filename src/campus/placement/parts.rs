//! Joins the steps that share a site into parts, and writes each part in its nodes' language.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cost::Costs;
use super::search::Choice;
use super::sites::{Crossing, SiteId, Sites};
use super::steps::{ALL_DAY, Work};
use super::write::{name, redirect, select_all};
use super::{Global, Layout, Part, explain, flink, zone_name};
use crate::catalog::Bridge;
use crate::sql::Diagnostic;
use crate::sql::ast::{NamedQuery, PartWork, Query, QueryDef};

/// The options that are about the result or the placing, and so are not handed to a part.
const MANAGER_OPTIONS: [&str; 3] = ["order", "pin", "retain"];

pub fn assemble(global: &Global, costs: Costs, choice: &Choice) -> Result<Layout, Diagnostic> {
    let outermost = costs.outermost;
    let mut assembly = Assembly { global, costs, choice, parts: Vec::new(), crossings: Vec::new() };
    let is_outermost = choice[&outermost] == Sites::MANAGER;
    let (query, inputs, mode) = if is_outermost {
        let query = assembly.computation(outermost);
        let (query, inputs) =
            assembly.fuse(query, &assembly.inputs(outermost), Sites::MANAGER, true)?;
        (query, inputs, &global.mode)
    } else {
        let bridge = assembly.cross(outermost, Sites::MANAGER)?;
        (select_all(&bridge.schema.name), vec![bridge], &ALL_DAY)
    };
    let result = assembly.costs.steps.plan(&query, mode)?;
    let description =
        explain::describe(&assembly.costs, &assembly.parts, &assembly.crossings, &query);
    Ok(Layout { result, is_outermost, inputs, parts: assembly.parts, description })
}

struct Assembly<'g, 'a> {
    global: &'g Global<'g>,
    costs: Costs<'a>,
    choice: &'g Choice,
    parts: Vec<Part>,
    /// One for each part.
    crossings: Vec<Crossing>,
}

impl Assembly<'_, '_> {
    fn inputs(&self, step: usize) -> Vec<usize> {
        self.costs.steps.all[step].inputs().to_vec()
    }

    fn computation(&self, step: usize) -> Query {
        let step = &self.costs.steps.all[step];
        step.computation().map_or_else(|| select_all(&step.schema.name), |it| it.query.clone())
    }

    /// Makes `query`, which reads the steps `inputs`, read relations and bridges only. If it
    /// `takes_neighbours`, the steps at its own site become entries of its `WITH`.
    fn fuse(
        &mut self,
        mut query: Query,
        inputs: &[usize],
        site: SiteId,
        takes_neighbours: bool,
    ) -> Result<(Query, Vec<Bridge>), Diagnostic> {
        let (mut entries, mut bridges, mut sources) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut unread: Vec<_> = inputs.iter().rev().copied().collect();
        while let Some(place) = unread.pop() {
            let (step, is_here) = (&self.costs.steps.all[place], self.choice[&place] == site);
            let own_name = step.schema.name.clone();
            match &step.work {
                Work::Read(relation) if is_here => {
                    _ = sources.insert(own_name, relation.schema.name.clone())
                }
                Work::Compute(computation) if is_here && takes_neighbours => {
                    let columns =
                        step.schema.columns.iter().map(|it| name(it.name.clone())).collect();
                    entries.push(NamedQuery {
                        name: name(own_name),
                        columns,
                        query: computation.query.clone(),
                    });
                    unread.extend(computation.inputs.iter().rev());
                }
                _ => {
                    let bridge = self.cross(place, site)?;
                    sources.insert(own_name, bridge.schema.name.clone());
                    bridges.push(bridge);
                }
            }
        }
        query.with.splice(..0, entries.into_iter().rev());
        redirect(&mut query, |read| sources.get(&read.text).cloned());
        Ok((query, bridges))
    }

    /// Adds the part that sends the rows of `step` to `to`, and gives the far end of its bridge.
    fn cross(&mut self, step: usize, to: SiteId) -> Result<Bridge, Diagnostic> {
        let before = self.parts.len();
        self.send(step, to, true).or_else(|error| {
            // Flink may be able to run two steps one after the other, and not as one.
            self.parts.truncate(before);
            self.crossings.truncate(before);
            let is_on_cluster = self.costs.sites[self.choice[&step]].is_cluster;
            if is_on_cluster { self.send(step, to, false) } else { Err(error) }
        })
    }

    fn send(
        &mut self,
        step: usize,
        to: SiteId,
        takes_neighbours: bool,
    ) -> Result<Bridge, Diagnostic> {
        let from = self.choice[&step];
        let (query, inputs, mut schema) = match self.costs.pushdown(step, from) {
            Some(pushdown) => (pushdown.query.clone(), vec![step], pushdown.schema.clone()),
            None => (
                self.computation(step),
                self.inputs(step),
                self.costs.steps.all[step].schema.clone(),
            ),
        };
        let (query, receives) = self.fuse(query, &inputs, from, takes_neighbours)?;
        let number = self.parts.len() + 1;
        Arc::make_mut(&mut schema).name = Bridge::relation_name(number);
        self.costs.steps.add_placeholder(&schema);
        let (sender, is_sorted) = (&self.costs.sites[from], self.costs.is_sorted(step, from));
        let sends = Bridge { number, schema, peers: self.costs.sites[to].nodes.clone(), is_sorted };
        let text = match sender.is_cluster {
            true => self.script(&query, &receives, &sends)?,
            false => self.work(query, step, &receives, &sends).to_string(),
        };
        let nodes = sender.nodes.clone();
        self.parts.push(Part { number, nodes: nodes.clone(), text });
        self.crossings.push(Crossing { step, from, to });
        Ok(Bridge { peers: nodes, ..sends })
    }

    fn script(
        &self,
        query: &Query,
        receives: &[Bridge],
        sends: &Bridge,
    ) -> Result<String, Diagnostic> {
        let plan = self.costs.steps.plan(query, &ALL_DAY)?;
        flink::translate(&plan, receives, sends, self.global.zone).map_err(|why| {
            Diagnostic::error(self.global.name.span, format!("Flink cannot run its part: {why}"))
        })
    }

    fn work(&self, query: Query, step: usize, receives: &[Bridge], sends: &Bridge) -> PartWork {
        let mut query: QueryDef = self.global.written.with_query(query);
        query.options.retain(|option| !MANAGER_OPTIONS.iter().any(|own| option.name.is(own)));
        if step != self.costs.outermost {
            (query.schedule, query.keep) = (None, None);
        }
        PartWork {
            zone: zone_name(self.global.zone).into(),
            receives: receives.iter().map(Bridge::definition).collect(),
            sends: sends.definition(),
            query,
        }
    }
}
