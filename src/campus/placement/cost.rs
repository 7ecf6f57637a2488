//! Where each step can run, and what that costs, in bytes a second on a link whose cost is 1.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::Text;

use super::estimate::{self, Flow};
use super::narrow::{self, Shipment};
use super::sites::{SiteId, Sites};
use super::spread::{self, Gathering, Spread};
use super::steps::{Computation, Steps, Work};
use super::{Global, flink, partial};
use crate::catalog::{Bridge, Kind, MANAGER, some_of};
use crate::sql::Diagnostic;

/// What a row is worth in bytes on a node that has no time to spare. It is worth less on an idler one.
const ROW_COST: f64 = 100.0;
/// The bytes a second with which a sender tells a receiver of its progress.
const HEARTBEAT: f64 = 130.0;

pub struct Costs<'a> {
    pub steps: Steps<'a>,
    pub sites: Sites,
    /// By step.
    pub facts: BTreeMap<usize, Facts>,
    pub outermost: usize,
}

pub struct Facts {
    pub flow: Flow,
    /// The rows a second that its windows and joins take in.
    work: f64,
    pub options: Vec<SiteId>,
    /// The site at which each node can compute its share.
    pub spread: Option<(SiteId, Spread)>,
    /// What its reader needs of it, if that can cross a bridge.
    pub shipment: Option<Shipment>,
}

impl<'a> Costs<'a> {
    pub fn of(global: &Global<'a>) -> Result<Self, Diagnostic> {
        let steps = Steps::of(global)?;
        let (pins, outermost) = (global.pins.resolve(&steps)?, steps.all.len() - 1);
        let mut costs =
            Self { steps, sites: Sites::new(global.catalog), facts: BTreeMap::new(), outermost };
        for (step, pin) in pins.into_iter().enumerate() {
            let pin = pin.map(|node| costs.sites.add(std::slice::from_ref(node), global.catalog));
            if !pin.is_some_and(|site| costs.sites[site].is_cluster) {
                costs.take_subtotals(step, global)?;
            }
            costs.gather_inputs(step);
            costs.study(step, pin, global)?;
        }
        Ok(costs)
    }

    /// Has each node sum up its own rows for `step`, if that leaves less to send.
    fn take_subtotals(&mut self, step: usize, global: &Global) -> Result<(), Diagnostic> {
        let (Some(computation), &[input]) =
            (self.steps.all[step].computation(), self.steps.all[step].inputs())
        else {
            return Ok(());
        };
        let Some((site, _)) = self.facts[&input].spread else { return Ok(()) };
        if self.spread_of(computation).is_some_and(|(_, it)| it.gathering != Gathering::Impossible)
        {
            return Ok(());
        }
        let Some(halves) = partial::split(&mut self.steps, step) else { return Ok(()) };
        let (nodes, rows) = (self.sites[site].count(), self.facts[&input].flow);
        let (each, _) = estimate::of(&halves.subtotals.plan, &|_| rows.times(nodes.recip()));
        let raw = narrow::shipment(&mut self.steps, input, step, false);
        let raw = raw.map_or(f64::INFINITY, |it| rows.times(it.selectivity).bytes(&it.schema));
        if each.times(nodes).bytes(&halves.subtotals.plan.schema(Text::default())) >= raw {
            return Ok(());
        }
        let subtotals = self.steps.add_computation(None, halves.subtotals);
        self.steps.all[step].work = Work::Compute(halves.totals.into());
        self.study(subtotals, Some(site), global)?;
        self.facts.entry(subtotals).and_modify(|facts| {
            (facts.flow, facts.spread) = (each.times(nodes), Some((site, Spread::default())));
        });
        Ok(())
    }

    /// Rows that could not leave their nodes are made on one node instead, unless `step` can stay
    /// with them. It may then be able to run on each node over all of them, as a call must.
    fn gather_inputs(&mut self, step: usize) {
        let Some(computation) = self.steps.all[step].computation() else { return };
        if self.spread_of(computation).is_some() {
            return;
        }
        for input in &computation.inputs {
            let Some(Facts { spread, options, .. }) = self.facts.get_mut(input) else { continue };
            if let Some((site, _)) = spread.take_if(|(_, it)| it.gathering == Gathering::Impossible)
            {
                options.retain(|option| *option != site);
            }
        }
    }

    fn study(
        &mut self,
        step: usize,
        pin: Option<SiteId>,
        global: &Global,
    ) -> Result<(), Diagnostic> {
        let facts = match &self.steps.all[step].work {
            Work::Read(relation) => {
                let site = self.sites.add(&relation.home.nodes, global.catalog);
                let keys = relation.home.by.into_iter().collect();
                let spread = Spread { keys, gathering: Gathering::ByNode };
                let spread = self.sites[site].is_spread().then_some((site, spread));
                Facts {
                    flow: Flow::of(relation),
                    work: 0.0,
                    options: vec![site],
                    spread,
                    shipment: None,
                }
            }
            Work::Compute(computation) => self.facts_of(step, computation, pin, global)?,
        };
        self.facts.insert(step, facts);
        for input in self.steps.all[step].inputs().to_vec() {
            let spread = self.facts[&input].spread.as_ref();
            let is_sorted = spread.is_some_and(|(_, it)| it.gathering == Gathering::Sorted);
            let shipment = narrow::shipment(&mut self.steps, input, step, is_sorted);
            self.facts.entry(input).and_modify(|facts| facts.shipment = shipment);
        }
        Ok(())
    }

    fn facts_of(
        &self,
        step: usize,
        computation: &Computation,
        pin: Option<SiteId>,
        global: &Global,
    ) -> Result<Facts, Diagnostic> {
        let inputs = || {
            computation
                .inputs
                .iter()
                .map(|input| (&self.steps.all[*input].schema.name, &self.facts[input]))
        };
        let flows: BTreeMap<_, _> = inputs().map(|(name, facts)| (name, facts.flow)).collect();
        let (flow, work) =
            estimate::of(&computation.plan, &|name| flows.get(name).copied().unwrap_or_default());
        if let Some(site) = pin {
            if let Some(why) =
                self.sites[site].is_cluster.then(|| self.unfit_for_flink(step, global)).flatten()
            {
                let message = format!("this cannot run on `{}`: {why}", self.sites[site].nodes[0]);
                return Err(Diagnostic::error(global.pins.span, message));
            }
            return Ok(Facts { flow, work, options: vec![site], spread: None, shipment: None });
        }
        let spread = self.spread_of(computation);
        let beside_inputs = inputs().flat_map(|(_, facts)| facts.options.iter().copied());
        let mut options: BTreeSet<_> = beside_inputs
            .filter(|site| !self.sites[*site].is_spread() && !self.sites[*site].is_cluster)
            .collect();
        options.extend(spread.iter().map(|(site, _)| *site).chain([Sites::MANAGER]));
        if self.sites.clusters().next().is_some() && self.unfit_for_flink(step, global).is_none() {
            options.extend(self.sites.clusters());
        }
        Ok(Facts { flow, work, options: options.into_iter().collect(), spread, shipment: None })
    }

    fn spread_of(&self, computation: &Computation) -> Option<(SiteId, Spread)> {
        let spread_inputs = || {
            computation.inputs.iter().filter_map(|input| {
                let (site, spread) = self.facts[input].spread.as_ref()?;
                Some((*site, &self.steps.all[*input].schema.name, spread))
            })
        };
        let sites: BTreeSet<_> = spread_inputs().map(|(site, ..)| site).collect();
        sites.into_iter().find_map(|site| {
            let there = spread_inputs().filter(|(at, ..)| *at == site);
            let there = there.map(|(_, name, spread)| (name, spread)).collect();
            Some((site, spread::of(&computation.plan, &there)?))
        })
    }

    fn unfit_for_flink(&self, step: usize, global: &Global) -> Option<String> {
        if global.written.schedule.is_some() || global.written.keep.is_some() {
            return Some("only a gateway keeps hours and holds devices in a state".to_owned());
        }
        let bridge = |number: usize| {
            let schema = self.steps.all[number].schema.clone();
            Bridge { number, schema, peers: vec![MANAGER.into()], is_sorted: false }
        };
        let computation = self.steps.all[step].computation()?;
        let inputs: Vec<_> = computation.inputs.iter().copied().map(bridge).collect();
        flink::translate(&computation.plan, &inputs, &bridge(step), global.zone).err()
    }

    /// The cost of running `step` at `site`. Each row costs more, the busier it makes its node.
    pub fn running(&self, step: usize, site: SiteId) -> f64 {
        let site = &self.sites[site];
        ROW_COST * self.facts[&step].work.powi(2) / site.count() * site.slowness
    }

    /// The cost of bringing the rows of `step` from one site to its reader at another.
    pub fn carrying(&self, step: usize, from: SiteId, to: SiteId) -> f64 {
        let (facts, sender, receiver) = (&self.facts[&step], &self.sites[from], &self.sites[to]);
        let is_shared_out = facts.spread.as_ref().is_some_and(|(site, _)| *site == to);
        let is_impossible = is_shared_out
            || self.gathering(step, from) == Gathering::Impossible
            || (facts.shipment.is_none() && step != self.outermost)
            || (sender.is_cluster && receiver.is_spread())
            || (receiver.is_cluster && self.is_sorted(step, from));
        match (from == to, is_impossible) {
            (true, _) => 0.0,
            (false, true) => f64::INFINITY,
            (false, false) => {
                self.traffic(step, from, to) * (sender.link_cost + receiver.link_cost)
            }
        }
    }

    /// Whether the rows that `step` sends from `site` must be sorted together.
    pub fn is_sorted(&self, step: usize, site: SiteId) -> bool {
        self.gathering(step, site) == Gathering::Sorted
    }

    fn gathering(&self, step: usize, site: SiteId) -> Gathering {
        let spread = self.facts[&step].spread.as_ref().filter(|(spread, _)| *spread == site);
        spread.map(|(_, it)| it.gathering).unwrap_or_default()
    }

    /// What is sent in the place of the rows of `step`. A cluster sends them as they are.
    pub fn shipment(&self, step: usize, from: SiteId) -> Option<&Shipment> {
        self.facts[&step].shipment.as_ref().filter(|_| !self.sites[from].is_cluster)
    }

    /// The bytes a second on a bridge from `step`.
    pub fn traffic(&self, step: usize, from: SiteId, to: SiteId) -> f64 {
        let flow = self.facts[&step].flow;
        let rows = match self.shipment(step, from) {
            Some(shipment) => flow.times(shipment.selectivity).bytes(&shipment.schema),
            None => flow.bytes(&self.steps.all[step].schema),
        };
        (rows + HEARTBEAT * self.sites[from].count()) * self.sites[to].count()
    }

    /// The bytes a second that it would take to send every row to the manager.
    pub fn central_traffic(&self) -> f64 {
        let remote = self.steps.all.iter().filter_map(|step| match &step.work {
            Work::Read(relation) if !relation.home.is_only_here() => Some(relation),
            _ => None,
        });
        let once: BTreeMap<_, _> = remote.map(|it| (&it.schema.name, it)).collect();
        once.values()
            .map(|it| Flow::of(it).bytes(&it.schema) + HEARTBEAT * it.home.nodes.len() as f64)
            .sum()
    }

    /// Only devices and pins can leave a query with nowhere to run.
    pub fn why_impossible(&self, global: &Global) -> Diagnostic {
        let devices =
            self.steps.all.iter().enumerate().filter_map(|(place, step)| match &step.work {
                Work::Read(it)
                    if matches!(it.kind, Kind::Virtual(_))
                        && self.facts[&place].shipment.is_none() =>
                {
                    let nodes = &self.sites[self.facts[&place].options[0]].nodes;
                    Some(format!("`{}` on {}", it.schema.name, some_of(nodes)))
                }
                _ => None,
            });
        let devices: Vec<_> = devices.collect();
        if devices.is_empty() {
            return Diagnostic::error(
                global.pins.span,
                "no bridge can join the steps as they are pinned",
            );
        }
        let message = format!(
            "calls are made where the devices are, and no node can run this with {}",
            devices.join(" and ")
        );
        Diagnostic::error(global.name.span, message).with_help(
            "call each node's devices in a subquery of its own, and pin it nowhere else; for devices \
             on several nodes, declare `AT … BY column`, and join and group by that column",
        )
    }
}
