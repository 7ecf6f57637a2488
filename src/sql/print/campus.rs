use std::fmt::{self, Display, Formatter};

use super::{clause, commas, string, tuple, when};
use crate::sql::ast::{BridgeDef, Home, PartDef, PartWork};

impl Display for Home {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", commas(&self.nodes))?;
        clause(f, "BY", self.by.as_ref())
    }
}

/// What follows the name.
impl Display for PartDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, " PART OF {} AT {} {}", string(&self.deployment.text), self.node, self.work)
    }
}

impl Display for PartWork {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "ZONE {}", string(&self.zone))?;
        for bridge in &self.receives {
            write!(f, " RECEIVE {bridge} FROM {}", commas(&bridge.peers))?;
        }
        write!(f, " SEND {} TO {}{}", self.sends, commas(&self.sends.peers), self.query)
    }
}

/// Without its peers.
impl Display for BridgeDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = if self.is_stream { "STREAM" } else { "TABLE" };
        write!(f, "{}{kind} {}", when(self.is_sorted, "SORTED "), self.number)?;
        tuple(f, " ", &self.columns)?;
        tuple(f, " KEY ", &self.primary_key)
    }
}
