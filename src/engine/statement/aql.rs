//! A query in AQL is an entry of the catalog that uses an ordinary query for each of its sinks.
//! They are made, replaced and dropped together.

use super::conflict::taken;
use super::inspect::{headed, laid_out};
use super::{Checked, Command, Prepared};
use crate::aql::{self, Compiled};
use crate::catalog::{Entry, Key, OwnOptions, PlanLine, noun};
use crate::engine::{Engine, Origin};
use crate::sql::Diagnostic;
use crate::sql::ast::{Aql, Create, Definition, IfExists, Name, ObjectKind, QueryDef, Statement};

impl Engine {
    /// Checks a `CREATE` that is in AQL, or whose name an AQL query has taken. Others give `None`.
    pub(super) fn prepare_around_aql(
        &self,
        create: &Create,
        statement: &Statement,
        origin: Origin,
    ) -> Checked<Option<Prepared>> {
        let Create { if_exists, name, definition } = create;
        let (key, aql) = (Key::relation(&name.text), self.catalog.aql(&name.text));
        let old = match definition {
            Definition::Aql(_) => aql.or(self.catalog.get(&key)),
            _ if Key::new(definition.kind(), &name.text) == key => aql.or(self.catalog.maker(&key)),
            _ => None,
        };
        match (old, if_exists, definition) {
            (Some(_), IfExists::Skip, _) => Ok(Some(Command::Nothing.into())),
            (Some(old), ..) if !name.is(&old.name) => Err(belongs_to(old, name)),
            (Some(old), IfExists::Fail, _) => Err(taken(name, old)),
            (Some(old), ..) if old.kind != definition.kind() => {
                let help = format!("DROP the {} first", noun(old.kind));
                Err(taken(name, old).with_help(help))
            }
            (_, _, Definition::Aql(written)) => {
                self.prepare_aql(name, written, statement, origin).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// An engine with this catalog, but for an AQL query and its sinks.
    fn without(&self, aql: Option<&Entry>) -> Self {
        let mut rest = self.blank();
        for entry in aql.into_iter().flat_map(|aql| self.catalog.sinks(aql).chain([aql])) {
            rest.catalog.remove(&Key::new(entry.kind, &entry.name));
        }
        rest
    }

    fn prepare_aql(
        &self,
        name: &Name,
        written: &QueryDef<Aql>,
        statement: &Statement,
        origin: Origin,
    ) -> Checked<Prepared> {
        let old = self.catalog.aql(&name.text);
        let mut trial = self.without(old);
        let Compiled { sinks, mut warnings } = aql::compile(name, written, &trial.catalog)?;
        let (mut commands, mut reshaped) = (Vec::new(), Vec::new());
        for sink in &sinks {
            let key = Key::relation(&sink.name.text);
            if let Some(other) = trial.catalog.get(&key).or(trial.catalog.aql(&sink.name.text)) {
                let help = "a sink makes a new stream, so it needs a name of its own";
                return Err(taken(&sink.name, other).with_help(help));
            }
            let prepared = trial.prepare_definition(&sink.statement(), origin)?;
            warnings.extend(prepared.warnings);
            let Command::Create(creation) = prepared.command else { continue };
            let (earlier, entry) = (self.catalog.get(&key), &creation.entry);
            if let Some(earlier) = earlier {
                trial.check_replacement(earlier, entry, &sink.name)?;
                reshaped.extend((!earlier.can_become(entry)).then_some(key));
            }
            trial.catalog.insert(entry.clone());
            let runs_on = earlier.is_some_and(|earlier| {
                earlier.definition == entry.definition && !self.has_failed(earlier)
            });
            if !runs_on || entry.uses.iter().any(|used| reshaped.contains(used)) {
                commands.push(Command::Create(creation));
            }
        }
        commands.push(trial.prepare_definition(statement, origin)?.command);
        let earlier = old.into_iter().flat_map(|old| self.catalog.sinks(old));
        let gone = earlier.filter(|earlier| trial.catalog.relation(&earlier.name).is_none());
        commands.extend(trial.drops(gone, name)?);
        // What lies before a Split is planned once for each sink.
        warnings.sort_by_key(|warning| (warning.span.start, warning.message.clone()));
        warnings.dedup_by_key(|warning| (warning.span.start, warning.message.clone()));
        Ok(Prepared { warnings, ..Command::Several(commands).into() })
    }

    pub(super) fn prepare_drop_of_aql(&self, aql: &Entry, name: &Name) -> Checked<Command> {
        let mut commands = self.without(Some(aql)).drops(self.catalog.sinks(aql), name)?;
        commands.push(Command::Drop(Key::new(aql.kind, &aql.name)));
        Ok(Command::Several(commands))
    }

    /// Drops sinks of the query `name`, readers first, unless something here uses one.
    fn drops<'a>(
        &self,
        sinks: impl Iterator<Item = &'a Entry>,
        name: &Name,
    ) -> Checked<Vec<Command>> {
        let mut commands = Vec::new();
        for sink in sinks {
            let key = Key::relation(&sink.name);
            self.refuse_if_used(&key, &Name::new(sink.name.clone(), name.span), "dropped")?;
            commands.insert(0, Command::Drop(key));
        }
        Ok(commands)
    }

    pub(super) fn refuse_if_sink(&self, key: &Key, name: &Name) -> Checked<()> {
        self.catalog.maker(key).map_or(Ok(()), |aql| Err(belongs_to(aql, name)))
    }

    /// The plan of each sink of a query that is not created.
    pub(super) fn explain_aql(
        &self,
        name: &Name,
        written: &QueryDef<Aql>,
    ) -> Checked<Vec<PlanLine>> {
        let mut trial = self.without(self.catalog.aql(&name.text));
        let mut lines = Vec::new();
        for sink in aql::compile(name, written, &trial.catalog)?.sinks {
            let launch = trial.plan_query(
                &sink.name,
                &sink.query,
                &mut OwnOptions::new(&sink.query.options),
            )?;
            lines.extend(headed(&sink.name.text, laid_out(&launch.layout, launch.plan.explain())));
            let prepared = trial.prepare_definition(&sink.statement(), Origin::Request)?;
            if let Command::Create(creation) = prepared.command {
                trial.catalog.insert(creation.entry);
            }
        }
        Ok(lines)
    }

    /// The `CREATE QUERY` of each sink, if `create` is in AQL.
    pub(super) fn sinks_of(&self, create: &Create) -> Checked<Vec<(Key, Statement)>> {
        let Definition::Aql(written) = &create.definition else { return Ok(Vec::new()) };
        let sinks = aql::compile(&create.name, written, &self.catalog)?.sinks;
        Ok(sinks
            .iter()
            .map(|it| (Key::new(ObjectKind::Query, &it.name.text), it.statement()))
            .collect())
    }
}

fn belongs_to(aql: &Entry, sink: &Name) -> Diagnostic {
    let message = format!("`{}` is a sink of the AQL query `{}`", sink.text, aql.name);
    Diagnostic::error(sink.span, message)
        .with_help(format!("replace or drop the query `{}`", aql.name))
}
