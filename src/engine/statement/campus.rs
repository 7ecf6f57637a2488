//! Checks the definitions that involve other nodes.

use transom_sdk::{Schema, Text};

use super::define::Work;
use super::reload::definition_of;
use super::start::Launch;
use super::{Checked, Command, Prepared};
use crate::campus::placement::{self, Global, Layout, Pins, zone_name};
use crate::catalog::{Bridge, Key, MANAGER, OwnOptions, PART, Relation, is_plain};
use crate::engine::campus::Joining;
use crate::engine::{Deployment, Engine, Origin};
use crate::plan::Mode;
use crate::sql::ast::{Name, ObjectKind, PartDef, QueryDef};
use crate::sql::{Diagnostic, Span};

impl Prepared {
    /// What it would have nodes run, under an id that is good only for asking them.
    pub fn deployments(&self) -> Vec<Deployment> {
        let commands = match &self.command {
            Command::Several(commands) => commands.as_slice(),
            command => std::slice::from_ref(command),
        };
        let deployment = |command: &Command| {
            let Command::Create(creation) = command else { return None };
            let Work::Query(launch) = &creation.work else { return None };
            let Some(Joining::Result { parts, .. }) = &launch.joining else { return None };
            let (query, parts) = (creation.entry.name.clone(), parts.clone());
            Some(Deployment { id: "trial".into(), query, parts, is_complete: false })
        };
        commands.iter().filter_map(deployment).collect()
    }
}

impl Engine {
    /// Splits a query that reads what lives elsewhere. A replay has everything at hand,
    /// and runs it whole.
    pub(super) fn distribute(
        &self,
        name: &Name,
        written: &QueryDef,
        options: &mut OwnOptions,
        mut launch: Launch,
    ) -> Checked<Launch> {
        let (catalog, zone) = (&self.catalog, self.zone());
        let mode =
            Mode::Continuous { schedule: launch.hours.clone(), is_kept: launch.keep.is_some() };
        let global = Global {
            name,
            written,
            plan: &launch.plan,
            mode,
            pins: Pins::read(options, catalog)?,
            catalog,
            zone,
        };
        let Some(Layout { mut result, is_outermost, inputs, parts, description }) =
            placement::place(&global)?
        else {
            return Ok(launch);
        };
        let nodes =
            parts.iter().flat_map(|part| &part.nodes).map(|it| Key::new(ObjectKind::Node, it));
        let mut nodes: Vec<_> = nodes.filter(|node| catalog.get(node).is_some()).collect();
        nodes.sort();
        nodes.dedup();
        launch.plan.uses.extend(nodes);
        if !self.driving.is_disconnected {
            (result.uses, result.warnings) = (launch.plan.uses, launch.plan.warnings);
            launch.plan = result;
            launch.joining = Some(Joining::Result { receives: inputs, parts });
            if !is_outermost {
                (launch.hours, launch.keep) = (None, None);
            }
        }
        Ok(Launch { layout: description, ..launch })
    }

    /// Plans what a manager asks of this node.
    pub(super) fn plan_part(
        &self,
        name: &Name,
        PartDef { deployment, node, work }: &PartDef,
        options: &mut OwnOptions,
    ) -> Checked<Launch> {
        let refuse = |message: String| Err(Diagnostic::error(name.span, message));
        let own_zone = zone_name(self.zone());
        if !cfg!(feature = "campus") {
            return refuse(placement::NOT_BUILT.to_owned());
        } else if !name.text.starts_with(PART)
            || !is_plain(&deployment.text)
            || !is_plain(&node.text)
        {
            return refuse("parts are made by a manager, which would not name one so".to_owned());
        } else if *work.zone != *own_zone {
            return refuse(format!(
                "its time zone is {own_zone}, and the manager's is {}",
                work.zone
            ));
        }
        let receives = work.receives.iter().map(Bridge::define).collect::<Checked<Vec<_>>>()?;
        let mut catalog = self.catalog.clone();
        receives.iter().for_each(|it| catalog.suppose(Relation::supposed((*it.schema).clone())));
        let mut launch = self.plan_whole(&catalog, &work.query, options)?;
        launch.plan.uses.retain(|used| self.catalog.get(used).is_some());
        if !node.is(MANAGER) {
            self.check_presence(&launch.plan.uses, name.span)?;
        }

        let sends = Bridge::define(&work.sends)?;
        let shape = |schema: &Schema| {
            let types: Vec<_> =
                schema.columns.iter().map(|it| format!("{} {}", it.name, it.ty)).collect();
            format!(
                "a {} of ({})",
                if schema.is_stream { "stream" } else { "table" },
                types.join(", ")
            )
        };
        let (found, wanted) = (shape(&launch.plan.schema(Text::default())), shape(&sends.schema));
        if !found.eq_ignore_ascii_case(&wanted) {
            return refuse(format!(
                "the manager expects {wanted}, and the rules here make it {found}"
            ));
        }
        launch.joining = Some(Joining::Part {
            deployment: deployment.text.clone(),
            node: node.key(),
            receives,
            sends,
        });
        Ok(launch)
    }

    /// Refuses a statement that would take this gateway's share of a relation for the whole.
    pub(super) fn check_presence<'a>(
        &self,
        used: impl IntoIterator<Item = &'a Key>,
        statement: Span,
    ) -> Checked<()> {
        let mut relations = used.into_iter().filter_map(|key| self.catalog.get(key)?.relation());
        relations.try_for_each(|relation| self.check_at_hand(relation, statement))
    }

    pub(in crate::engine) fn check_at_hand(&self, relation: &Relation, span: Span) -> Checked<()> {
        match relation.absence().filter(|_| !self.driving.is_disconnected) {
            Some(why) => Err(Diagnostic::error(span, why)
                .with_help("read it through a CREATE QUERY, and write to it on its node")),
            None => Ok(()),
        }
    }

    /// Replaces an object by its own definition.
    pub(in crate::engine) fn create_again(&mut self, key: &Key) -> Checked<()> {
        let Some(entry) = self.catalog.get(key) else { return Ok(()) };
        let origin = if entry.is_from_file { Origin::RulesFile } else { Origin::Request };
        let prepared = self.prepare_definition(&definition_of(entry)?, origin)?;
        self.execute(prepared).map(drop)
    }
}
