//! Matches the members of an interface to what a description offers. It does no I/O.

use transom_sdk::{Event, Field, Function, Interface, Text, Value, excerpt};

use crate::description::{Affordance, Description, Form, Operation, is_alike};
use crate::home::Home;
use crate::href::Href;
use crate::payload::{self, Body, Reading};
use crate::transports::{Endpoint, Transports};

/// How one member is done.
pub struct Way {
    pub name: Text,
    pub role: Role,
    pub endpoint: Endpoint,
    pub path: String,
    pub method: String,
    /// The inputs that go into the path, by position.
    pub variables: Vec<usize>,
    pub body: Body,
    pub reading: Reading,
    /// The media type that is wanted back.
    pub accept: String,
    /// For an event over HTTP.
    pub listening: Option<Listening>,
}

/// How an event is heard over HTTP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listening {
    /// By server-sent events: those of this name, if the stream has others too.
    Stream(Option<String>),
    LongPoll,
    /// By reading a property again and again.
    Poll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Function,
    Action,
    Event,
}

impl Way {
    /// The transport's inputs for a call: the path's variables, and then any body.
    pub fn inputs(&self, given: &[Value]) -> Vec<Value> {
        let variables = self.variables.iter().map(|&at| given.get(at).cloned().unwrap_or_default());
        variables.chain(self.body.value(given)).collect()
    }
}

/// Why a description does not cover an interface.
#[derive(Debug)]
pub struct Gap {
    pub why: String,
    /// Whether it has none of the members even by name, and so is simply another kind of device.
    pub is_unrelated: bool,
}

/// A member of an interface.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    name: &'a Text,
    role: Role,
    inputs: &'a [Field],
    outputs: &'a [Field],
}

impl<'a> From<&'a Function> for Member<'a> {
    fn from(Function { name, inputs, outputs, is_action, .. }: &'a Function) -> Self {
        Self { name, role: if *is_action { Role::Action } else { Role::Function }, inputs, outputs }
    }
}

impl<'a> From<&'a Event> for Member<'a> {
    fn from(event: &'a Event) -> Self {
        Self { name: &event.name, role: Role::Event, inputs: &[], outputs: &event.fields }
    }
}

/// One Thing, and the means to reach it.
pub struct Cover<'a> {
    pub description: &'a Description,
    pub home: &'a Home,
    pub transports: &'a Transports,
}

impl Cover<'_> {
    pub fn interface(&self, interface: &Interface) -> Result<Vec<Way>, Gap> {
        let functions = interface.functions.iter().map(Member::from);
        let members = functions.chain(interface.events.iter().map(Member::from));
        let ways = members
            .clone()
            .map(|member| self.member(member).map_err(|why| format!("`{}`: {why}", member.name)));
        ways.collect::<Result<_, _>>().map_err(|why| Gap {
            why: format!("its description does not cover `{}`: {why}", interface.name),
            is_unrelated: members.flat_map(|member| self.namesakes(member)).next().is_none(),
        })
    }

    /// The first form that will do, those on the description's own host first.
    pub fn member(&self, member: Member) -> Result<Way, String> {
        let mut attempts = Vec::new();
        for affordance in self.namesakes(member) {
            if member.role == Role::Function && !affordance.is_safe() {
                attempts.push((2, Err("it is not marked `safe`, so declare an ACTION".into())));
                continue;
            }
            let no_form = format!("it has no form for {}", affordance.operation.name());
            attempts.push((3, Err(no_form)));
            for form in affordance.forms() {
                attempts.push(match self.href(member, form) {
                    Ok(href) => {
                        let rank = u8::from(!self.home.is_on(&href.url));
                        (rank, self.way(member, affordance, form, &href))
                    }
                    Err(why) => (2, Err(why)),
                });
            }
        }
        let best = attempts.into_iter().min_by_key(|(rank, way)| (way.is_err(), *rank));
        // The reason may quote the description, which is anyone's text.
        best.map_or(Err("it has nothing of that name".into()), |(_, way)| way)
            .map_err(|why: String| if why.len() > 120 { excerpt(why) } else { why })
    }

    fn namesakes(&self, member: Member) -> Vec<Affordance<'_>> {
        let name = member.name.as_str();
        let after = |verb: &str| {
            name.split_at_checked(3)
                .filter(|(start, _)| is_alike(start, verb))
                .map(|(_, rest)| rest)
        };
        let (first, second, verb) = match member.role {
            Role::Function => (Operation::Read, Operation::Invoke, Some((Operation::Read, "get"))),
            Role::Action => (Operation::Invoke, Operation::Write, Some((Operation::Write, "set"))),
            Role::Event => (Operation::Subscribe, Operation::Observe, None),
        };
        let accessor = verb.and_then(|(operation, verb)| Some((operation, after(verb)?)));
        let wanted = [(first, name), (second, name)].into_iter().chain(accessor);
        wanted
            .filter_map(|(operation, name)| self.description.affordance(operation, name))
            .collect()
    }

    fn href(&self, member: Member, form: Form) -> Result<Href, String> {
        let base = match self.description.text("base") {
            Some(base) => self.home.url.join(base).map_err(|why| format!("bad `base`: {why}"))?,
            None => self.home.url.clone(),
        };
        let is_given = |name: &str| member.inputs.iter().any(|input| is_alike(&input.name, name));
        Href::new(form.text("href").ok_or("its form has no `href`")?, &base, is_given)
    }

    fn way(
        &self,
        member: Member,
        affordance: Affordance,
        form: Form,
        href: &Href,
    ) -> Result<Way, String> {
        let endpoint = self.transports.endpoint(self.home.origin(&href.url)?, form)?;
        let inputs = member.inputs.iter().enumerate();
        let mut variables = Vec::new();
        for name in &href.variables {
            if let Some((at, input)) = inputs.clone().find(|(_, input)| is_alike(&input.name, name))
            {
                payload::check(input, affordance.variable(name))?;
                variables.push(at);
            }
        }
        let others: Vec<_> = inputs.filter(|(at, _)| !variables.contains(at)).collect();
        let is_action = member.role == Role::Action;
        let is_heard_over_http = affordance.operation.listens() && !endpoint.is_coap();
        Ok(Way {
            name: member.name.clone(),
            role: member.role,
            path: href.path_option(),
            method: method(affordance.operation, form)?,
            body: Body::new(&others, affordance.input(), form.request_type())?,
            reading: Reading::new(
                member.outputs,
                affordance.output(),
                form.response_type(),
                is_action,
            )?,
            accept: form.response_type().into(),
            listening: is_heard_over_http.then(|| listening(affordance, form)).transpose()?,
            variables,
            endpoint,
        })
    }
}

fn method(operation: Operation, form: Form) -> Result<String, String> {
    let usual = match operation {
        Operation::Write => "PUT",
        Operation::Invoke => "POST",
        _ => "GET",
    };
    let named = ["htv:methodName", "cov:method", "cov:methodName"].map(|term| form.text(term));
    match named.into_iter().flatten().next().unwrap_or(usual) {
        "GET" => Ok("GET".into()),
        method @ ("POST" | "PUT" | "PATCH" | "DELETE") if !operation.listens() => Ok(method.into()),
        method => Err(format!("it is by the method {method}")),
    }
}

fn listening(affordance: Affordance, form: Form) -> Result<Listening, String> {
    match form.text("subprotocol") {
        Some("sse") => Ok(Listening::Stream(form.is_shared().then(|| affordance.name.into()))),
        // What reads a property answers at once, and so cannot wait for a change.
        Some("longpoll") | None if form.lists(Operation::Read) => Ok(Listening::Poll),
        Some("longpoll") | None => Ok(Listening::LongPoll),
        Some(other) => Err(format!("it is by {other}, and neither by sse nor by longpoll")),
    }
}
