//! Other gateways and clusters, what lives on them, and the bridges between them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use transom_sdk::{Column, Schema, Text};

use super::{Catalog, Key, Object, OwnOptions, position_of, refuse_repeats};
use crate::sql::ast::{self, Name, ObjectKind};
use crate::sql::{Diagnostic, Span};

/// The name, as a node, of the gateway that holds the catalog.
pub const MANAGER: &str = "manager";

/// What the name of a query starts with if it is a part of a manager's query.
pub const PART: &str = "part:";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Node {
    pub kind: NodeKind,
    /// What a byte costs on the link between it and the broker.
    pub link_cost: f64,
    /// The rows a second that its windows and joins can take.
    pub capacity: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    Transom,
    Flink,
}

/// Where a relation's rows are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Home {
    /// In lower case and in order. With none they are here.
    pub nodes: Vec<Text>,
    /// The column each of whose values is found on one node only.
    pub by: Option<usize>,
    /// Rows a second, on each node.
    pub rate: Option<f64>,
}

/// One end of a bridge, which carries a relation's changes from one part of a query to another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bridge {
    /// Tells it from the other bridges of its query.
    pub number: usize,
    pub schema: Arc<Schema>,
    /// The nodes at the other end.
    pub peers: Vec<Text>,
    /// Whether an instant's rows are in sorted order, rather than in that of their senders.
    pub is_sorted: bool,
}

/// Whether `name` can be a level of a topic as it stands.
pub fn is_plain(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

impl NodeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transom => "transom",
            Self::Flink => "flink",
        }
    }
}

impl Node {
    pub const GATEWAY: Self = Self { kind: NodeKind::Transom, link_cost: 1.0, capacity: 20_000.0 };
    const CLUSTER: Self = Self { kind: NodeKind::Flink, link_cost: 1.0, capacity: 1_000_000.0 };

    pub fn define(name: &Name, using: &Name, options: &mut OwnOptions) -> Result<Self, Diagnostic> {
        if name.is(MANAGER) {
            return Err(Diagnostic::error(name.span, "this gateway itself is the node `manager`")
                .with_help("choose another name"));
        } else if !is_plain(&name.text) {
            return Err(Diagnostic::error(
                name.span,
                "a node's name has only ASCII letters, digits, `_` and `-`",
            ));
        }
        let usual = [Self::GATEWAY, Self::CLUSTER].into_iter().find(|it| using.is(it.kind.name()));
        let usual =
            usual.ok_or_else(|| Diagnostic::error(using.span, "a node is `transom` or `flink`"))?;
        Ok(Self {
            kind: usual.kind,
            link_cost: options.quantity("link_cost")?.unwrap_or(usual.link_cost),
            capacity: options.quantity("capacity")?.unwrap_or(usual.capacity),
        })
    }
}

impl Home {
    pub fn define(
        written: Option<&ast::Home>,
        schema: &Schema,
        catalog: &Catalog,
    ) -> Result<Self, Diagnostic> {
        let Some(ast::Home { nodes, by }) = written else { return Ok(Self::default()) };
        refuse_repeats("node", nodes)?;
        for name in nodes {
            if catalog.find_node(name)?.kind == NodeKind::Flink {
                let message = format!("`{}` is a cluster, and rows live on gateways", name.text);
                return Err(Diagnostic::error(name.span, message));
            }
        }
        let columns = || schema.columns.iter().map(|column| &column.name);
        let by = by.as_ref().map(|by| position_of(by, "column", &schema.name, columns()));
        let mut nodes: Vec<_> = nodes.iter().map(Name::key).collect();
        nodes.sort();
        if nodes == [MANAGER.into()] {
            nodes.clear();
        }
        Ok(Self { nodes, by: by.transpose()?, rate: None })
    }

    /// The nodes that the catalog must keep for it.
    pub fn uses(&self) -> impl Iterator<Item = Key> {
        let declared = self.nodes.iter().filter(|node| node.as_str() != MANAGER);
        declared.map(|node| Key::new(ObjectKind::Node, node))
    }

    pub fn is_only_here(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn is_also_here(&self) -> bool {
        self.is_only_here() || self.nodes.iter().any(|node| node.as_str() == MANAGER)
    }
}

/// A few of `nodes` by name, and how many more there are.
pub fn some_of(nodes: &[Text]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = nodes.iter().take(SHOWN).map(|node| node.as_str()).collect();
    match nodes.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl Bridge {
    /// What a part's query calls the rows that come over the bridge with this number.
    pub fn relation_name(number: usize) -> Text {
        format!("sys.bridge{number}").into()
    }

    pub fn define(written: &ast::BridgeDef) -> Result<Self, Diagnostic> {
        refuse_repeats("column", written.columns.iter().map(|column| &column.name))?;
        refuse_repeats("node", &written.peers)?;
        if let Some(peer) = written.peers.iter().find(|peer| !is_plain(&peer.text)) {
            return Err(Diagnostic::error(peer.span, "this is not the name of a node"));
        }
        let column = |field: &ast::Field| {
            let mut column = Column::new(field.name.text.clone(), field.ty);
            column.is_key = written.primary_key.contains(&field.name);
            column
        };
        let (name, columns) = (Self::relation_name(written.number), written.columns.iter());
        Ok(Self {
            number: written.number,
            schema: Schema::new(name, columns.map(column).collect(), written.is_stream).into(),
            peers: written.peers.iter().map(Name::key).collect(),
            is_sorted: written.is_sorted,
        })
    }

    /// What [`Self::define`] makes it from.
    pub fn definition(&self) -> ast::BridgeDef {
        let name = |text: &Text| Name::new(text.clone(), Span::default());
        let columns = &self.schema.columns;
        ast::BridgeDef {
            number: self.number,
            is_stream: self.schema.is_stream,
            is_sorted: self.is_sorted,
            columns: columns
                .iter()
                .map(|it| ast::Field { name: name(&it.name), ty: it.ty })
                .collect(),
            primary_key: columns.iter().filter(|it| it.is_key).map(|it| name(&it.name)).collect(),
            peers: self.peers.iter().map(name).collect(),
        }
    }
}

impl Catalog {
    /// The node of this name, which may be the manager.
    pub fn node(&self, name: &str) -> Option<Node> {
        match self.object(ObjectKind::Node, name) {
            Some(Object::Node(node)) => Some(*node),
            _ => name.eq_ignore_ascii_case(MANAGER).then_some(Node::GATEWAY),
        }
    }

    pub fn find_node(&self, name: &Name) -> Result<Node, Diagnostic> {
        self.node(&name.text).ok_or_else(|| {
            Diagnostic::error(name.span, format!("there is no node called `{}`", name.text))
                .suggesting(&name.text, self.names(ObjectKind::Node).chain([MANAGER]))
        })
    }
}
