//! From the definition in a `CREATE` to an entry of the catalog.

use transom_sdk::Type;

use super::start::Launch;
use super::{Checked, Command, Prepared, attributes};
use crate::catalog::{
    Catalog, Connection, Discovery, End, Entry, Interface, Keep, Key, Kind, NamedExpr, Node,
    Object, OwnOptions, Relation, Retention, refuse_repeats,
};
use crate::engine::gauge::DEFAULT_MAX_STATE;
use crate::engine::services::{Provenance, Service};
use crate::engine::{Engine, Origin};
use crate::expr::calendar::Hours;
use crate::expr::coerce;
use crate::plan::{Mode, Nature, Op, Plan, Planner, is_built_in};
use crate::sql::Diagnostic;
use crate::sql::ast::{self, Definition, IfExists, Name, ObjectKind};

#[derive(Debug)]
pub struct Creation {
    pub entry: Entry,
    pub work: Work,
}

/// What there is to start, beyond the catalog's entry.
#[derive(Debug, Default)]
pub enum Work {
    #[default]
    Nothing,
    Query(Box<Launch>),
    Service(Box<Service>),
}

/// What checking a definition gathers beside its object.
#[derive(Default)]
struct Gathered {
    uses: Vec<Key>,
    work: Work,
    warnings: Vec<Diagnostic>,
    connection: Option<Connection>,
}

impl Gathered {
    fn connect(&mut self, name: &Name, adapter: &Name, options: OwnOptions, end: End) {
        self.connection = Some(Connection {
            name: name.text.clone(),
            adapter: adapter.clone(),
            options: options.into_rest(),
            end,
        });
    }

    fn use_interface(&mut self, name: &Name) {
        self.uses.push(Key::new(ObjectKind::Interface, &name.text));
    }
}

impl Engine {
    /// Checks a `CREATE` as if its name were free. Of AQL it makes the entry, and not the sinks.
    pub(super) fn prepare_definition(
        &self,
        statement: &ast::Statement,
        origin: Origin,
    ) -> Checked<Prepared> {
        let ast::StatementKind::Create(create) = &statement.kind else {
            return Ok(Command::Nothing.into());
        };
        let name = &create.name;
        if name.key().starts_with("sys.") {
            return Err(Diagnostic::error(
                name.span,
                "names that start with `sys.` are the gateway's own",
            ));
        }
        let mut gathered = Gathered::default();
        let object = self.define(name, &create.definition, &mut gathered)?;
        let Gathered { mut uses, work, warnings, connection } = gathered;
        if let Object::Relation(relation) = &object {
            uses.extend(relation.home.uses());
        }
        let (kind, definition, is_from_file) =
            (create.definition.kind(), definition_text(create), origin == Origin::RulesFile);
        let entry = Entry { kind, name: name.text.clone(), definition, is_from_file, uses, object };
        Ok(Prepared {
            command: Command::Create(Box::new(Creation { entry, work })),
            warnings,
            connection,
        })
    }

    fn define(
        &self,
        name: &Name,
        definition: &Definition,
        gathered: &mut Gathered,
    ) -> Checked<Object> {
        Ok(match definition {
            Definition::Relation(written) => {
                Object::Relation(self.define_stored(name, written, gathered)?)
            }
            Definition::VirtualTable(written) => {
                gathered.use_interface(&written.interface);
                Object::Relation(Relation::define_virtual(name, written, &self.catalog)?)
            }
            Definition::Interface(written) => Object::Interface(Interface::define(name, written)?),
            Definition::Query(written) => {
                let mut options = OwnOptions::new(&written.options);
                let launch = self.plan_query(name, written, &mut options)?;
                Object::Relation(define_query(name, launch, options, gathered)?)
            }
            Definition::Part(part) => {
                let mut options = OwnOptions::new(&part.work.query.options);
                let launch = self.plan_part(name, part, &mut options)?;
                Object::Relation(define_query(name, launch, options, gathered)?)
            }
            Definition::Node { kind, options } => {
                let mut options = OwnOptions::new(options);
                let node = Node::define(name, kind, &mut options)?;
                gathered.connect(name, kind, options, End::Node(node.kind));
                Object::Node(node)
            }
            Definition::Aql(written) => {
                let sinks = crate::aql::compile(name, written, &self.catalog)?.sinks;
                gathered.uses.extend(sinks.iter().map(|sink| Key::relation(&sink.name.text)));
                Object::Link
            }
            Definition::Function { parameters, returns, body } => {
                Object::Function(self.define_function(name, parameters, *returns, body, gathered)?)
            }
            Definition::Sink { from, adapter, options } => {
                self.check_at_hand(self.catalog.find_relation(from)?, from.span)?;
                gathered.uses.push(Key::relation(&from.text));
                gathered.connect(
                    name,
                    adapter,
                    OwnOptions::new(options),
                    End::Sink(self.catalog.find_relation(from)?.schema.clone()),
                );
                Object::Link
            }
            Definition::Service { interface, adapter, options, attributes: written } => {
                if self.services.get(&name.text).is_some_and(|service| {
                    matches!(service.provenance, Provenance::Discovered { .. })
                }) {
                    return Err(Diagnostic::error(
                        name.span,
                        format!("a discovered service is already called `{}`", name.text),
                    ));
                }
                let (signature, mut options) = (
                    self.catalog.find_interface(interface)?.signature.clone(),
                    OwnOptions::new(options),
                );
                let concurrency = options.count("concurrency")?.unwrap_or(1);
                gathered.work = Work::Service(Box::new(Service::new(
                    name.text.clone(),
                    signature.name.clone(),
                    Provenance::Declared(attributes(written)),
                    concurrency,
                )));
                gathered.use_interface(interface);
                gathered.connect(name, adapter, options, End::Service(signature));
                Object::Link
            }
            Definition::Discovery { interface, adapter, options } => {
                let (signature, mut options) = (
                    self.catalog.find_interface(interface)?.signature.clone(),
                    OwnOptions::new(options),
                );
                let discovery = Discovery {
                    admits_all: options.is_either("admit", "manual", "auto")?,
                    concurrency: options.count("concurrency")?.unwrap_or(1),
                };
                gathered.use_interface(interface);
                gathered.connect(name, adapter, options, End::Discovery(signature));
                Object::Discovery(discovery)
            }
        })
    }

    fn define_stored(
        &self,
        name: &Name,
        written: &ast::RelationDef,
        gathered: &mut Gathered,
    ) -> Checked<Relation> {
        let default = |column: &ast::ColumnDef| {
            column
                .default
                .as_ref()
                .map(|default| self.one_time_planner().value(default, column.ty))
                .transpose()
        };
        let defaults = written.columns.iter().map(default).collect::<Checked<_>>()?;
        let mut options = OwnOptions::new(&written.options);
        let relation =
            Relation::define_stored(name, written, defaults, &mut options, &self.catalog)?;
        written.from_event.iter().for_each(|(interface, _)| gathered.use_interface(interface));
        match &written.adapter {
            None => options.finish()?,
            Some(adapter) => {
                gathered.connect(name, adapter, options, End::Source(relation.schema.clone()))
            }
        }
        if written.adapter.is_some() && !written.is_stream && written.primary_key.is_empty() {
            let warning = Diagnostic::warning(
                name.span,
                "this table has no primary key, so it keeps every message for ever",
            );
            gathered.warnings.push(warning.with_help(
                "give it a PRIMARY KEY to hold the latest row per key, or make it a STREAM",
            ));
        }
        Ok(relation)
    }

    /// Plans a continuous query, and reads the options that are not the result's.
    pub(super) fn plan_query(
        &self,
        name: &Name,
        written: &ast::QueryDef,
        options: &mut OwnOptions,
    ) -> Checked<Launch> {
        let whole = self.plan_whole(&self.catalog, written, options)?;
        self.distribute(name, written, options, whole)
    }

    /// Plans it as if all that `catalog` has were here.
    pub(super) fn plan_whole(
        &self,
        catalog: &Catalog,
        written: &ast::QueryDef,
        options: &mut OwnOptions,
    ) -> Checked<Launch> {
        let hours = written
            .schedule
            .as_ref()
            .map(|schedule| Hours::new(schedule.start, schedule.stop, schedule.days.clone()));
        let mode = Mode::Continuous { schedule: hours.clone(), is_kept: written.keep.is_some() };
        let plan = self.optimised(Planner::new(catalog, self.zone(), mode).plan(&written.query)?);
        if let Some(keep) = written.keep.as_ref().filter(|_| !has_standing_action(&plan)) {
            return Err(Diagnostic::error(keep.span, "KEEP holds devices in a state, so it needs an action for rows that stay")
                .with_help("name an action's output, and read a table or a window such as [PARTITION BY room ROWS 1] rather than a stream's events"));
        }
        let keep = written
            .keep
            .as_ref()
            .map(|keep| Keep { every: keep.every.map(|every| every.to_duration()) });
        let (is_unordered, max_state) = (
            options.is_either("order", "timestamp", "any")?,
            options.bytes("max_state")?.unwrap_or(DEFAULT_MAX_STATE),
        );
        Ok(Launch { hours, keep, is_unordered, max_state, ..Launch::of(plan) })
    }

    fn define_function(
        &self,
        name: &Name,
        parameters: &[ast::Field],
        returns: Option<Type>,
        body: &ast::Expr,
        gathered: &mut Gathered,
    ) -> Checked<NamedExpr> {
        if is_built_in(&name.key()) {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` is a built-in function", name.text),
            )
            .with_help("choose another name"));
        }
        refuse_repeats("parameter", parameters.iter().map(|parameter| &parameter.name))?;
        let planner = Planner::new(
            &self.catalog,
            self.zone(),
            Mode::Continuous { schedule: None, is_kept: false },
        );
        let (typed, uses) = planner.expr(body, parameters)?;
        gathered.uses = uses;
        let returns = returns.or(typed.ty);
        let body = coerce(typed, returns.unwrap_or(Type::Text), body.span, self.zone())?;
        Ok(NamedExpr {
            parameters: parameters.iter().map(|parameter| parameter.ty).collect(),
            body,
            returns,
        })
    }
}

fn define_query(
    name: &Name,
    launch: Launch,
    mut options: OwnOptions,
    gathered: &mut Gathered,
) -> Checked<Relation> {
    let plan = &launch.plan;
    let retention = Retention::read(&mut options, plan.is_stream(), name.span)?;
    options.finish()?;
    let kind = Kind::Query { plan: plan.explain(), layout: launch.layout.clone() };
    let relation = Relation::new(plan.schema(name.text.clone()), kind, retention);
    (gathered.uses, gathered.warnings) = (plan.uses.clone(), plan.warnings.clone());
    gathered.work = Work::Query(Box::new(launch));
    Ok(relation)
}

/// The statement in one spelling, by which two definitions are compared.
pub(super) fn definition_text(create: &ast::Create) -> String {
    let plain = Box::new(ast::Create { if_exists: IfExists::Fail, ..create.clone() });
    ast::Statement { kind: ast::StatementKind::Create(plain), span: create.name.span }.to_string()
}

fn has_standing_action(plan: &Plan) -> bool {
    plan.nodes().iter().any(|node| {
        matches!(&node.op, Op::Invoke(call) if call.method.function.is_action)
            && node.nature() == Nature::Table
    })
}
