//! Follows an edit that moves part of a query, such as its condition, into a query that it reads, or
//! back out. The query then reads the same rows under another name, and its state still holds. The
//! state of the part that has moved goes with it.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::Text;

use super::compile::{Work, parse_definition};
use super::{Instance, Origin};
use crate::catalog::{Catalog, Key};
use crate::engine::saved::{Donor, Program};
use crate::engine::{PhysicalPlan, Renames, Retired};
use crate::sql::ast::ObjectKind;

/// The columns of one relation that another passes on, each with its name there.
type Passed = Vec<(Text, Text)>;

impl Instance {
    /// For each of the new `plans`, by its query, the running queries that it takes a part over from.
    /// One is split if it now reads its old input through another, and merged if the other way round.
    pub(super) fn donors(&self, plans: &BTreeMap<&Text, &Program>) -> BTreeMap<Text, Vec<Donor>> {
        let mut donors = BTreeMap::<Text, Vec<Donor>>::new();
        let mut give = |from: &Text, to: &Text| {
            donors.entry(to.clone()).or_default().extend(self.engine.donate(from));
        };
        for (query, plan) in plans {
            let Some(running) = self.engine.program_of(query) else { continue };
            let (old, new) = (running.relations(), plan.relations());
            let (gone, added) = (&old - &new, &new - &old);
            let reads = |plan: Option<&Program>, any: &BTreeSet<Text>| {
                plan.is_some_and(|plan| !plan.relations().is_disjoint(any))
            };
            for part in added.iter().filter(|it| reads(plans.get(it).copied(), &gone)) {
                give(query, part);
            }
            for part in gone.iter().filter(|it| reads(self.engine.program_of(it), &added)) {
                give(part, query);
            }
        }
        donors
    }

    /// Has `retired` take each relation that `successor` no longer reads for one that it now reads,
    /// if either passes on the rows of the other. `before` is the catalog before the edit.
    pub(super) fn redirect(
        &self,
        retired: &mut Retired,
        successor: &PhysicalPlan,
        before: &Catalog,
    ) {
        let (old, new) = (retired.relations(), successor.program.relations());
        let mut added: Vec<_> = new.difference(&old).collect();
        for gone in old.difference(&new) {
            let related = added.iter().enumerate().find_map(|(place, added)| {
                let back = || {
                    let passed = self.origins(before, gone).remove(*added)?;
                    Some(passed.into_iter().map(|(from, to)| (to, from)).collect())
                };
                Some((place, self.origins(&self.catalog, added).remove(gone).or_else(back)?))
            });
            if let Some((place, columns)) = related {
                let renames = Renames { relation: Some(gone.clone()), columns };
                retired.redirect(added.remove(place), &renames);
            }
        }
    }

    /// The relations whose rows the query `name` passes on, even through other queries.
    fn origins(&self, catalog: &Catalog, name: &Text) -> BTreeMap<Text, Passed> {
        let (mut found, mut unvisited) = (BTreeMap::<Text, Passed>::new(), vec![name.clone()]);
        while let Some(query) = unvisited.pop() {
            for (source, mut passed) in self.passed_on(catalog, &query).unwrap_or_default() {
                if let Some(onward) = found.get(&query) {
                    let follow = |(from, to): (Text, Text)| {
                        Some((from, onward.iter().find(|it| it.0 == to)?.1.clone()))
                    };
                    passed = passed.into_iter().filter_map(follow).collect();
                }
                found.entry(source).or_insert_with_key(|source| {
                    unvisited.push(source.clone());
                    passed
                });
            }
        }
        found
    }

    fn passed_on(&self, catalog: &Catalog, query: &Text) -> Option<Vec<(Text, Passed)>> {
        let entry = catalog.get(&Key::relation(query)).filter(|it| it.kind == ObjectKind::Query)?;
        let create = parse_definition(&entry.definition).ok()?;
        let (_, compiled) = self.compiler_of(catalog).compile(&create, Origin::RulesFile).ok()?;
        let Work::Query(query, _) = compiled.work else { return None };
        Some(query.physical.program.passed_on())
    }
}
