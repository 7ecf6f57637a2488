//! Finds the cheapest sites for a tree of steps.
//!
//! What a step and all below it cost depends only on the step's own site. So one pass from the
//! leaves finds the best for each site, and one from the root picks it.

use std::collections::BTreeMap;

use super::cost::Costs;
use super::sites::{SiteId, Sites};

/// The site of each step.
pub type Choice = BTreeMap<usize, SiteId>;

/// There is none if every choice is impossible.
pub fn cheapest(costs: &Costs) -> Option<Choice> {
    let mut search = Search { costs, least: BTreeMap::new() };
    search.price(costs.outermost);
    let (mut choice, mut unplaced) = (Choice::new(), vec![(costs.outermost, Sites::MANAGER)]);
    while let Some((step, reader)) = unplaced.pop() {
        let (site, _) = search.best(step, reader).filter(|(_, cost)| cost.is_finite())?;
        choice.insert(step, site);
        unplaced.extend(costs.steps.all[step].inputs().iter().map(|input| (*input, site)));
    }
    Some(choice)
}

struct Search<'c, 'a> {
    costs: &'c Costs<'a>,
    /// For each step, the least that it and its inputs cost at each of its sites.
    least: BTreeMap<usize, Vec<(SiteId, f64)>>,
}

impl Search<'_, '_> {
    fn price(&mut self, step: usize) {
        let inputs = self.costs.steps.all[step].inputs();
        inputs.iter().for_each(|input| self.price(*input));
        let at = |&site: &SiteId| {
            let fed =
                |input: &usize| self.best(*input, site).map_or(f64::INFINITY, |(_, cost)| cost);
            (site, self.costs.run_cost(step, site) + inputs.iter().map(fed).sum::<f64>())
        };
        let prices = self.costs.properties[&step].options.iter().map(at).collect();
        self.least.insert(step, prices);
    }

    /// The site from which `step` feeds a reader at `reader` for the least, and that cost.
    fn best(&self, step: usize, reader: SiteId) -> Option<(SiteId, f64)> {
        let delivered = |&(site, cost): &(SiteId, f64)| {
            (site, cost + self.costs.transfer_cost(step, site, reader))
        };
        self.least[&step].iter().map(delivered).min_by(|(_, a), (_, b)| a.total_cmp(b))
    }
}
