//! Statements. Each is checked in full before anything changes, and then carried out.

mod aql;
mod campus;
mod carry;
mod conflict;
mod create;
mod deeds;
mod define;
mod inspect;
mod modify;
mod reconnect;
mod reload;
mod start;

use std::time::Duration;

pub use deeds::Deeds;
use define::Creation;
use modify::Modification;
pub use reconnect::Reconnect;
pub use reload::ReloadError;
use transom_sdk::Text;

use super::decision::Fields;
use super::dispatch::{Caller, Owner, QueryId, Request, Target, Terms};
use super::services::Verdict;
use super::time::RunKey;
use super::{Answer, Engine, Origin, Reply, Row, Ticket};
use crate::catalog::{Connection, Key, Method, fold_case};
use crate::expr::Env;
use crate::plan::{Mode, Plan, Planner};
use crate::sql::ast::{self, Name, StatementKind};
use crate::sql::{Diagnostic, Span};

/// A statement that has been checked.
#[derive(Debug)]
pub struct Prepared {
    command: Command,
    warnings: Vec<Diagnostic>,
    connection: Option<Connection>,
}

#[derive(Debug)]
enum Command {
    Nothing,
    Create(Box<Creation>),
    Drop(Key),
    /// Creations and drops.
    Several(Vec<Command>),
    Modify(Box<Modification>),
    Show(Answer),
    Select(Box<Plan>),
    Call(Method, Target),
    Judge(Text, Verdict),
}

impl Prepared {
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Whether it is a `SELECT` that may make a device take an action.
    pub fn acts(&self) -> bool {
        matches!(&self.command, Command::Select(plan)
            if plan.calls().any(|call| call.method.function.is_action))
    }

    /// What an adapter must connect once the statement has been carried out.
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }
}

impl From<Command> for Prepared {
    fn from(command: Command) -> Self {
        Self { command, warnings: Vec::new(), connection: None }
    }
}

type Checked<T> = Result<T, Diagnostic>;

fn attributes(written: &[ast::Attribute]) -> Fields {
    written.iter().map(|attribute| (attribute.name.text.clone(), attribute.value.clone())).collect()
}

impl Engine {
    /// Checks and plans a statement, and changes nothing.
    pub fn prepare(&self, statement: &ast::Statement, origin: Origin) -> Checked<Prepared> {
        let command = match &statement.kind {
            StatementKind::Create(create) => return self.prepare_create(create, statement, origin),
            StatementKind::Drop { kind, if_exists, name } => {
                self.prepare_drop(*kind, *if_exists, name)?
            }
            StatementKind::Insert(insert) => self.prepare_insert(insert, origin, statement.span)?,
            StatementKind::Update { table, alias, assignments, filter } => self.prepare_rewrite(
                table,
                alias.as_ref(),
                Some(assignments),
                filter.as_ref(),
                origin,
                statement.span,
            )?,
            StatementKind::Delete { table, alias, filter } => self.prepare_rewrite(
                table,
                alias.as_ref(),
                None,
                filter.as_ref(),
                origin,
                statement.span,
            )?,
            StatementKind::Show(kind) => Command::Show(self.show(*kind)),
            StatementKind::Describe(name) => Command::Show(self.describe(name)?),
            StatementKind::Explain(subject) => Command::Show(self.explain(subject)?),
            StatementKind::Select(query) => {
                let plan = self.one_time_planner().plan(query)?;
                self.check_presence(&plan.uses, query.span)?;
                Command::Select(Box::new(self.optimised(plan)))
            }
            StatementKind::Call { service, function, args } => {
                self.prepare_call(service, function, args, statement.span)?
            }
            StatementKind::Admit { service, attributes: written } => {
                let verdict = Verdict::Admitted { attributes: attributes(written), pinned: None };
                return Ok(self.prepare_verdict(service, verdict, origin));
            }
            StatementKind::Revoke { service } => {
                return Ok(self.prepare_verdict(service, Verdict::Revoked, origin));
            }
        };
        Ok(command.into())
    }

    /// Carries out, in the open instant, a statement that has just been prepared.
    pub fn execute(&mut self, prepared: Prepared) -> Checked<Reply> {
        self.has_lasting_change |=
            matches!(prepared.command, Command::Create(_) | Command::Drop(_) | Command::Judge(..));
        match prepared.command {
            Command::Nothing => {}
            Command::Create(creation) => self.create(*creation),
            Command::Drop(key) => self.drop_object(&key),
            Command::Several(commands) => {
                commands.into_iter().try_for_each(|it| self.execute(it.into()).map(drop))?;
            }
            Command::Modify(modification) => return self.modify(*modification).map(Reply::Changed),
            Command::Show(answer) => return Ok(Reply::Rows(answer)),
            Command::Select(plan) => return Ok(Reply::Later(Ticket(self.start_one_time(&plan)))),
            Command::Call(method, target) => {
                return Ok(Reply::Later(self.call_by_hand(method, target)));
            }
            Command::Judge(service, verdict) => {
                self.services.verdicts.insert(fold_case(&service), verdict);
                self.update_service(&service, |_| ());
            }
        }
        Ok(Reply::Done)
    }

    fn one_time_planner(&self) -> Planner<'_> {
        Planner::new(&self.catalog, self.zone(), Mode::Once { now: self.now.time })
    }

    fn optimised(&self, mut plan: Plan) -> Plan {
        #[cfg(test)]
        if self.driving.skips_optimiser {
            return plan;
        }
        plan.optimise(self.zone());
        plan
    }

    fn new_query_id(&mut self) -> QueryId {
        self.last_serial += 1;
        QueryId(self.last_serial)
    }

    fn unknown_service(&self, error: Diagnostic, name: &Name) -> Diagnostic {
        error.suggesting(&name.text, self.services.known.values().map(|service| &service.name))
    }

    /// A name may be judged before its device is seen, as a rules file always does.
    fn prepare_verdict(&self, service: &Name, verdict: Verdict, origin: Origin) -> Prepared {
        let mut prepared = Prepared::from(Command::Judge(service.text.clone(), verdict));
        if origin == Origin::Request && self.services.get(&service.text).is_none() {
            let warning = Diagnostic::warning(
                service.span,
                format!("no service called `{}` has been seen yet", service.text),
            );
            prepared.warnings.push(self.unknown_service(warning, service));
        }
        prepared
    }

    fn prepare_call(
        &self,
        name: &Name,
        function: &Name,
        args: &[ast::Expr],
        span: Span,
    ) -> Checked<Command> {
        let unknown = || {
            self.unknown_service(
                Diagnostic::error(name.span, format!("there is no service called `{}`", name.text)),
                name,
            )
        };
        let service = self.services.get(&name.text).ok_or_else(unknown)?;
        if let (_, Some(reason)) = service.state.describe() {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` cannot be called: {reason}", service.name),
            ));
        }
        let method =
            self.catalog.interface(&service.interface).ok_or_else(unknown)?.method(function)?;
        let parameters = &method.function.inputs;
        if args.len() != parameters.len() {
            let parameters: Vec<_> =
                parameters.iter().map(|input| format!("{} {}", input.name, input.ty)).collect();
            return Err(Diagnostic::error(
                span,
                format!("expected {}({})", method.function.name, parameters.join(", ")),
            ));
        }
        let mut env = Env { now: self.now.time, ..Env::new(self.zone().clone()) };
        let input = |(arg, parameter): (&ast::Expr, &transom_sdk::Field)| {
            let value = self.one_time_planner().value(arg, parameter.ty)?.eval(&[], &mut env);
            env.faults.pop().map_or(Ok(value), |fault| Err(Diagnostic::error(arg.span, fault)))
        };
        let inputs = args.iter().zip(parameters).map(input).collect::<Checked<Row>>()?;
        Ok(Command::Call(
            method.clone(),
            Target {
                service: service.name.clone(),
                function: method.function.name.clone(),
                inputs,
            },
        ))
    }

    fn call_by_hand(&mut self, method: Method, target: Target) -> Ticket {
        let id = self.new_query_id();
        self.manual_calls
            .insert(id, method.function.outputs.iter().map(|output| output.name.clone()).collect());
        let decision = Some(self.decisions.open(None, self.now.time, Vec::new(), Vec::new()));
        let owner = Owner {
            caller: Caller { id, name: None, is_observer: false },
            run: RunKey { stamp: self.now, serial: id.0 },
            caused: self.dispatcher.own_time(self.now.time),
            decision,
        };
        self.dispatcher.submit(Request {
            owner,
            method,
            target,
            terms: Terms::default(),
            cost: Duration::ZERO,
        });
        Ticket(id)
    }
}
