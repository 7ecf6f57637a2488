//! Nodes, where relations live, and the parts that a manager gives to its nodes.

use super::{Parsed, Parser};
use crate::sql::ast::{BridgeDef, Definition, Home, PartDef, PartWork};

impl Parser<'_> {
    pub(super) fn node(&mut self) -> Parsed<Definition> {
        self.connection().map(|(kind, options)| Definition::Node { kind, options })
    }

    /// What follows `AT`.
    pub(super) fn home(&mut self) -> Parsed<Home> {
        Ok(Home { nodes: self.list(Self::foreign_name)?, by: self.clause("BY", Self::name)? })
    }

    pub(super) fn part(&mut self) -> Parsed<Definition> {
        self.expect("PART OF")?;
        let deployment = self.foreign_name()?;
        self.expect("AT")?;
        let node = self.foreign_name()?;
        self.expect("ZONE")?;
        let (zone, mut receives) = (self.string()?, Vec::new());
        while self.eat("RECEIVE") {
            receives.push(self.bridge("FROM")?);
        }
        self.expect("SEND")?;
        let sends = self.bridge("TO")?;
        let query = self.query_terms()?.with_query(*self.query()?);
        let work = PartWork { zone, receives, sends, query };
        Ok(Definition::Part(Box::new(PartDef { deployment, node, work })))
    }

    fn bridge(&mut self, direction: &'static str) -> Parsed<BridgeDef> {
        let is_sorted = self.eat("SORTED");
        let is_stream = self.eat_one_of(&[("STREAM", true), ("TABLE", false)]);
        let is_stream = is_stream.ok_or_else(|| self.expected("`STREAM` or `TABLE`"))?;
        let number = usize::try_from(self.count()?).unwrap_or(usize::MAX);
        let columns = self.tuple(Self::field)?;
        let primary_key = self.clause("KEY", |it| it.tuple(Self::name))?.unwrap_or_default();
        self.expect(direction)?;
        let peers = self.list(Self::foreign_name)?;
        Ok(BridgeDef { number, is_stream, is_sorted, columns, primary_key, peers })
    }
}
