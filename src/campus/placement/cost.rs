//! Where each step can run, and what that costs, in bytes a second on a link whose cost is 1.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::Text;

use super::estimate::{self, Flow};
use super::partitioning::{self, MergeOrder, Partitioning};
use super::pushdown::{self, Pushdown};
use super::sites::{SiteId, Sites};
use super::steps::{Computation, Steps, Work};
use super::{Global, flink, subtotals};
use crate::catalog::{Bridge, Kind, MANAGER, some_of};
use crate::plan::{Op, Plan, RelationKind, Window};
use crate::sql::Diagnostic;
use crate::sql::ast::StreamKind;

/// What a row is worth in bytes on a node that has no time to spare. It is worth less on an idler one.
const ROW_COST: f64 = 100.0;
/// The bytes a second with which a sender tells a receiver of its progress.
const HEARTBEAT: f64 = 130.0;

pub struct Costs<'a> {
    pub steps: Steps<'a>,
    pub sites: Sites,
    /// By step.
    pub properties: BTreeMap<usize, Properties>,
    pub outermost: usize,
}

pub struct Properties {
    pub flow: Flow,
    /// The rows a second that the step's windows and joins take in.
    work: f64,
    pub options: Vec<SiteId>,
    /// The site at which each node can compute its share.
    pub partitioning: Option<(SiteId, Partitioning)>,
    /// What the step's reader needs of it, if that can cross a bridge.
    pub pushdown: Option<Pushdown>,
}

/// Whether a plan takes each row by itself, so that the manager can take an absent node's late.
fn is_row_wise(plan: &Plan) -> bool {
    // As a result, the rows of a `[NOW]` are kept until they leave.
    plan.root.relation_kind() != RelationKind::Instant
        && plan.nodes().into_iter().all(|node| match node.op {
            Op::Scan { .. } | Op::Shared { .. } | Op::Filter(_) | Op::Project(_) => true,
            Op::Unnest { .. } | Op::Sort(_) | Op::Combine(None, _) => true,
            Op::Window(Window::Now | Window::Unbounded(_)) => true,
            Op::Emit(StreamKind::Dstream) => false,
            Op::Emit(_) => node.inputs[0].relation_kind() != RelationKind::Table,
            _ => false,
        })
}

impl<'a> Costs<'a> {
    pub fn of(global: &Global<'a>) -> Result<Self, Diagnostic> {
        let steps = Steps::of(global)?;
        let (pins, outermost) = (global.pins.resolve(&steps)?, steps.all.len() - 1);
        let mut costs = Self {
            steps,
            sites: Sites::new(global.catalog),
            properties: BTreeMap::new(),
            outermost,
        };
        for (step, pin) in pins.into_iter().enumerate() {
            let pin = pin.map(|node| costs.sites.add(std::slice::from_ref(node), global.catalog));
            if !pin.is_some_and(|site| costs.sites[site].is_cluster) {
                costs.take_subtotals(step, global)?;
            }
            costs.gather_inputs(step);
            costs.analyse(step, pin, global)?;
        }
        Ok(costs)
    }

    /// Rules out the sites at which a step would wait for a node whose rows it need not combine.
    pub fn keeping_nodes_apart(mut self) -> Self {
        self.keep_apart(self.outermost, false);
        self
    }

    /// Keeps what `step` remembers of each node's rows on that node, whatever that costs, if no
    /// later step combines them. Anywhere else it would wait for a node that is cut off.
    /// `has_siblings`: other steps give rows to the same result.
    fn keep_apart(&mut self, step: usize, has_siblings: bool) {
        let Some(computation) = self.steps.all[step].computation() else { return };
        if is_row_wise(&computation.plan) {
            let inputs = computation.inputs.clone();
            let has_siblings = has_siblings || inputs.len() > 1;
            return inputs.into_iter().for_each(|input| self.keep_apart(input, has_siblings));
        }
        let Some(home) = self.home_of(step) else { return };
        if (has_siblings || self.sites[home].is_partitioned())
            && self.transfer_cost(step, home, Sites::MANAGER).is_finite()
            && let Some(properties) = self.properties.get_mut(&step)
        {
            properties.options.retain(|site| *site == home || self.sites[*site].is_cluster);
        }
    }

    /// The site at which `step` can run with no rows from elsewhere.
    fn home_of(&self, step: usize) -> Option<SiteId> {
        let options = &self.properties[&step].options;
        let mut homes = self.steps.all[step].inputs().iter().map(|input| self.home_of(*input));
        let home = homes.next().unwrap_or(options.first().copied())?;
        (options.contains(&home) && homes.all(|other| other == Some(home))).then_some(home)
    }

    /// Has each node sum up its own rows for `step`, if that leaves less to send.
    fn take_subtotals(&mut self, step: usize, global: &Global) -> Result<(), Diagnostic> {
        let (Some(computation), &[input]) =
            (self.steps.all[step].computation(), self.steps.all[step].inputs())
        else {
            return Ok(());
        };
        let Some((site, _)) = self.properties[&input].partitioning else { return Ok(()) };
        if self
            .partitioning_of(computation)
            .is_some_and(|(_, it)| it.merge_order != MergeOrder::Impossible)
        {
            return Ok(());
        }
        let Some(halves) = subtotals::split(&mut self.steps, step) else { return Ok(()) };
        let (nodes, rows) = (self.sites[site].count(), self.properties[&input].flow);
        let (each, _) = estimate::of(&halves.subtotals.plan, &|_| rows.times(nodes.recip()));
        let raw = pushdown::pushdown(&mut self.steps, input, step, false);
        let raw = raw.map_or(f64::INFINITY, |it| rows.times(it.selectivity).bytes(&it.schema));
        if each.times(nodes).bytes(&halves.subtotals.plan.schema(Text::default())) >= raw {
            return Ok(());
        }
        let subtotals = self.steps.add_computation(None, halves.subtotals);
        self.steps.all[step].work = Work::Compute(halves.totals.into());
        self.analyse(subtotals, Some(site), global)?;
        self.properties.entry(subtotals).and_modify(|properties| {
            (properties.flow, properties.partitioning) =
                (each.times(nodes), Some((site, Partitioning::default())));
        });
        Ok(())
    }

    /// Rows that could not leave their nodes are made on one node instead, unless `step` can stay
    /// with them. It may then be able to run on each node over all of them, as a call must.
    fn gather_inputs(&mut self, step: usize) {
        let Some(computation) = self.steps.all[step].computation() else { return };
        if self.partitioning_of(computation).is_some() {
            return;
        }
        for input in &computation.inputs {
            let Some(Properties { partitioning, options, .. }) = self.properties.get_mut(input)
            else {
                continue;
            };
            if let Some((site, _)) =
                partitioning.take_if(|(_, it)| it.merge_order == MergeOrder::Impossible)
            {
                options.retain(|option| *option != site);
            }
        }
    }

    fn analyse(
        &mut self,
        step: usize,
        pin: Option<SiteId>,
        global: &Global,
    ) -> Result<(), Diagnostic> {
        let properties = match &self.steps.all[step].work {
            Work::Read(relation) => {
                let site = self.sites.add(&relation.home.nodes, global.catalog);
                let keys = relation.home.by.into_iter().collect();
                let partitioning = Partitioning { keys, merge_order: MergeOrder::ByNode };
                let partitioning =
                    self.sites[site].is_partitioned().then_some((site, partitioning));
                Properties {
                    flow: Flow::of(relation),
                    work: 0.0,
                    options: vec![site],
                    partitioning,
                    pushdown: None,
                }
            }
            Work::Compute(computation) => self.properties_of(step, computation, pin, global)?,
        };
        self.properties.insert(step, properties);
        for input in self.steps.all[step].inputs().to_vec() {
            let partitioning = self.properties[&input].partitioning.as_ref();
            let is_sorted =
                partitioning.is_some_and(|(_, it)| it.merge_order == MergeOrder::Sorted);
            let pushdown = pushdown::pushdown(&mut self.steps, input, step, is_sorted);
            self.properties.entry(input).and_modify(|properties| properties.pushdown = pushdown);
        }
        Ok(())
    }

    fn properties_of(
        &self,
        step: usize,
        computation: &Computation,
        pin: Option<SiteId>,
        global: &Global,
    ) -> Result<Properties, Diagnostic> {
        let inputs = || {
            computation
                .inputs
                .iter()
                .map(|input| (&self.steps.all[*input].schema.name, &self.properties[input]))
        };
        let flows: BTreeMap<_, _> =
            inputs().map(|(name, properties)| (name, properties.flow)).collect();
        let (flow, work) =
            estimate::of(&computation.plan, &|name| flows.get(name).copied().unwrap_or_default());
        if let Some(site) = pin {
            if let Some(why) =
                self.sites[site].is_cluster.then(|| self.unfit_for_flink(step, global)).flatten()
            {
                let message = format!("this cannot run on `{}`: {why}", self.sites[site].nodes[0]);
                return Err(Diagnostic::error(global.pins.span, message));
            }
            return Ok(Properties {
                flow,
                work,
                options: vec![site],
                partitioning: None,
                pushdown: None,
            });
        }
        let partitioning = self.partitioning_of(computation);
        let beside_inputs = inputs().flat_map(|(_, properties)| properties.options.iter().copied());
        let mut options: BTreeSet<_> = beside_inputs
            .filter(|site| !self.sites[*site].is_partitioned() && !self.sites[*site].is_cluster)
            .collect();
        options.extend(partitioning.iter().map(|(site, _)| *site).chain([Sites::MANAGER]));
        if self.sites.clusters().next().is_some() && self.unfit_for_flink(step, global).is_none() {
            options.extend(self.sites.clusters());
        }
        Ok(Properties {
            flow,
            work,
            options: options.into_iter().collect(),
            partitioning,
            pushdown: None,
        })
    }

    fn partitioning_of(&self, computation: &Computation) -> Option<(SiteId, Partitioning)> {
        let spread_inputs = || {
            computation.inputs.iter().filter_map(|input| {
                let (site, partitioning) = self.properties[input].partitioning.as_ref()?;
                Some((*site, &self.steps.all[*input].schema.name, partitioning))
            })
        };
        let sites: BTreeSet<_> = spread_inputs().map(|(site, ..)| site).collect();
        sites.into_iter().find_map(|site| {
            let there = spread_inputs().filter(|(at, ..)| *at == site);
            let there = there.map(|(_, name, partitioning)| (name, partitioning)).collect();
            Some((site, partitioning::of(&computation.plan, &there)?))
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
    pub fn run_cost(&self, step: usize, site: SiteId) -> f64 {
        let site = &self.sites[site];
        ROW_COST * self.properties[&step].work.powi(2) / site.count() * site.slowness
    }

    /// The cost of bringing the rows of `step` from one site to its reader at another.
    pub fn transfer_cost(&self, step: usize, from: SiteId, to: SiteId) -> f64 {
        let (properties, sender, receiver) =
            (&self.properties[&step], &self.sites[from], &self.sites[to]);
        let is_shared_out = properties.partitioning.as_ref().is_some_and(|(site, _)| *site == to);
        let is_impossible = is_shared_out
            || self.merge_order(step, from) == MergeOrder::Impossible
            || (properties.pushdown.is_none() && step != self.outermost)
            || (sender.is_cluster && receiver.is_partitioned())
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
        self.merge_order(step, site) == MergeOrder::Sorted
    }

    fn merge_order(&self, step: usize, site: SiteId) -> MergeOrder {
        let partitioning = self.properties[&step]
            .partitioning
            .as_ref()
            .filter(|(partitioning, _)| *partitioning == site);
        partitioning.map(|(_, it)| it.merge_order).unwrap_or_default()
    }

    /// What is sent in the place of the rows of `step`. A cluster sends them as they are.
    pub fn pushdown(&self, step: usize, from: SiteId) -> Option<&Pushdown> {
        self.properties[&step].pushdown.as_ref().filter(|_| !self.sites[from].is_cluster)
    }

    /// The bytes a second on a bridge from `step`.
    pub fn traffic(&self, step: usize, from: SiteId, to: SiteId) -> f64 {
        let flow = self.properties[&step].flow;
        let rows = match self.pushdown(step, from) {
            Some(pushdown) => flow.times(pushdown.selectivity).bytes(&pushdown.schema),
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
                        && self.properties[&place].pushdown.is_none() =>
                {
                    let nodes = &self.sites[self.properties[&place].options[0]].nodes;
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
