use transom_sdk::Text;

use super::{Field, Name, QueryDef};

/// `AT nodes [BY column]`
#[derive(Debug, Clone, PartialEq)]
pub struct Home {
    pub nodes: Vec<Name>,
    pub by: Option<Name>,
}

/// `PART OF 'deployment' AT node work`
#[derive(Debug, Clone, PartialEq)]
pub struct PartDef {
    pub deployment: Name,
    pub node: Name,
    pub work: PartWork,
}

/// `ZONE 'zone' [RECEIVE bridge FROM nodes]… SEND bridge TO nodes … AS query`
#[derive(Debug, Clone, PartialEq)]
pub struct PartWork {
    pub zone: Text,
    pub receives: Vec<BridgeDef>,
    pub sends: BridgeDef,
    pub query: QueryDef,
}

/// `[SORTED] {STREAM | TABLE} number (columns) [KEY (columns)]`, and the nodes at its other end.
#[derive(Debug, Clone, PartialEq)]
pub struct BridgeDef {
    pub number: usize,
    pub is_stream: bool,
    pub is_sorted: bool,
    pub columns: Vec<Field>,
    pub primary_key: Vec<Name>,
    pub peers: Vec<Name>,
}
