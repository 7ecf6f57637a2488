//! The places at which a step can run: one node, or each node that has a share of its input.

use transom_sdk::Text;

use crate::catalog::{Catalog, MANAGER, Node, NodeKind};
use crate::sql::ast::ObjectKind;

/// A place in [`Sites`].
pub type SiteId = usize;

pub struct Site {
    pub nodes: Vec<Text>,
    pub is_cluster: bool,
    /// The means over its nodes, of the cost of a byte and of the time for a row.
    pub link_cost: f64,
    pub slowness: f64,
}

pub struct Sites(Vec<Site>);

/// Where a bridge takes the result of a step.
pub struct Crossing {
    pub step: usize,
    pub from: SiteId,
    pub to: SiteId,
}

impl Sites {
    pub const MANAGER: SiteId = 0;

    /// The manager, and every cluster.
    pub fn new(catalog: &Catalog) -> Self {
        let mut sites = Self(Vec::new());
        sites.add(&[], catalog);
        for name in catalog.names(ObjectKind::Node) {
            if catalog.node(name).is_some_and(|node| node.kind == NodeKind::Flink) {
                sites.add(&[name.to_ascii_lowercase().into()], catalog);
            }
        }
        sites
    }

    /// The site of these nodes, or with none, that of the manager.
    pub fn add(&mut self, names: &[Text], catalog: &Catalog) -> SiteId {
        let names = if names.is_empty() { vec![MANAGER.into()] } else { names.to_vec() };
        self.0.iter().position(|site| site.nodes == names).unwrap_or_else(|| {
            let nodes: Vec<_> = names.iter().filter_map(|name| catalog.node(name)).collect();
            let mean =
                |of: fn(&Node) -> f64| nodes.iter().map(of).sum::<f64>() / names.len() as f64;
            self.0.push(Site {
                is_cluster: nodes.iter().any(|node| node.kind == NodeKind::Flink),
                link_cost: mean(|node| node.link_cost),
                slowness: mean(|node| node.capacity.recip()),
                nodes: names,
            });
            self.0.len() - 1
        })
    }

    pub fn clusters(&self) -> impl Iterator<Item = SiteId> {
        (0..self.0.len()).filter(|id| self.0[*id].is_cluster)
    }
}

impl std::ops::Index<SiteId> for Sites {
    type Output = Site;

    fn index(&self, id: SiteId) -> &Site {
        &self.0[id]
    }
}

impl Site {
    pub fn count(&self) -> f64 {
        self.nodes.len() as f64
    }

    pub fn is_partitioned(&self) -> bool {
        self.nodes.len() > 1
    }
}
