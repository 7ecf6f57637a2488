//! What a statement asks an adapter to connect. The gateway does the connecting.

use std::sync::Arc;

use transom_sdk::{Interface, Schema, Text};

use super::NodeKind;
use crate::sql::Span;
use crate::sql::ast::{Name, ObjectKind, WithOption};

#[derive(Debug, Clone)]
pub struct Connection {
    pub name: Text,
    pub adapter: Name,
    /// The options that are the adapter's to read.
    pub options: Vec<WithOption>,
    pub end: End,
}

/// The engine's end of a connection.
#[derive(Debug, Clone)]
pub enum End {
    Source(Arc<Schema>),
    Sink(Arc<Schema>),
    Service(Arc<Interface>),
    Discovery(Arc<Interface>),
    Node(NodeKind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Source,
    Sink,
    Service,
    Discovery,
    Node,
}

impl Role {
    /// What an adapter does for every object of this kind.
    pub fn of(kind: ObjectKind) -> Option<Self> {
        match kind {
            ObjectKind::Sink => Some(Self::Sink),
            ObjectKind::Service => Some(Self::Service),
            ObjectKind::Discovery => Some(Self::Discovery),
            ObjectKind::Node => Some(Self::Node),
            _ => None,
        }
    }
}

impl Connection {
    /// Has all that is wrong with it point at `span`.
    pub fn locate_at(&mut self, span: Span) {
        self.adapter.span = span;
        self.options.iter_mut().for_each(|option| (option.span, option.name.span) = (span, span));
    }

    pub fn role(&self) -> Role {
        match self.end {
            End::Source(_) => Role::Source,
            End::Sink(_) => Role::Sink,
            End::Service(_) => Role::Service,
            End::Discovery(_) => Role::Discovery,
            End::Node(_) => Role::Node,
        }
    }

    /// The options that the engine reads in such a statement, to suggest for a misspelt one.
    pub fn engine_options(&self) -> &'static [&'static str] {
        match self.role() {
            Role::Source => &["rate", "retain"],
            Role::Sink => &[],
            Role::Service => &["concurrency"],
            Role::Discovery => &["admit", "concurrency"],
            Role::Node => &["capacity", "link_cost"],
        }
    }
}
