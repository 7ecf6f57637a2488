//! The parts of a Thing Description that are needed to call a device.
//!
//! It is read lazily, so that a fault in one part spoils no other.

use serde_json::Value as Tree;

pub struct Description(Tree);

/// A kind of interaction, named by the key that a description has them under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Property,
    Action,
    Event,
}

impl Kind {
    fn key(self) -> &'static str {
        match self {
            Self::Property => "properties",
            Self::Action => "actions",
            Self::Event => "events",
        }
    }
}

/// What is done with a property, an action or an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Observe,
    Invoke,
    Subscribe,
}

impl Operation {
    pub fn kind(self) -> Kind {
        match self {
            Self::Read | Self::Write | Self::Observe => Kind::Property,
            Self::Invoke => Kind::Action,
            Self::Subscribe => Kind::Event,
        }
    }

    /// As a form's `op` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "readproperty",
            Self::Write => "writeproperty",
            Self::Observe => "observeproperty",
            Self::Invoke => "invokeaction",
            Self::Subscribe => "subscribeevent",
        }
    }

    pub fn listens(self) -> bool {
        matches!(self, Self::Observe | Self::Subscribe)
    }
}

impl Description {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let tree: Tree = serde_json::from_slice(json).map_err(|why| why.to_string())?;
        match tree.get("title").or(tree.get("@context")) {
            Some(_) => Ok(Self(tree)),
            None => Err("it is JSON, but no Thing Description".into()),
        }
    }

    /// A term of the Thing as a whole, such as `title`.
    pub fn text(&self, term: &str) -> Option<&str> {
        self.0[term].as_str()
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.0[kind.key()].as_object().into_iter().flat_map(|all| all.keys())
    }

    pub fn affordance(&self, operation: Operation, name: &str) -> Option<Affordance<'_>> {
        let (name, terms) = member(&self.0[operation.kind().key()], name)?;
        Some(Affordance { thing: &self.0, name, terms, operation })
    }
}

/// One operation on a property, an action or an event.
#[derive(Clone, Copy)]
pub struct Affordance<'a> {
    thing: &'a Tree,
    pub name: &'a str,
    terms: &'a Tree,
    pub operation: Operation,
}

impl<'a> Affordance<'a> {
    /// Whether it leaves the world as it is.
    pub fn is_safe(self) -> bool {
        self.operation == Operation::Read || self.terms["safe"] == true
    }

    /// The schema of what is sent.
    pub fn input(self) -> Option<&'a Tree> {
        match self.operation {
            Operation::Write => Some(self.terms),
            Operation::Invoke => self.terms.get("input"),
            _ => None,
        }
    }

    /// The schema of what comes back.
    pub fn output(self) -> Option<&'a Tree> {
        match self.operation {
            Operation::Read | Operation::Observe => Some(self.terms),
            Operation::Invoke => self.terms.get("output"),
            Operation::Subscribe => self.terms.get("data"),
            Operation::Write => None,
        }
    }

    /// The schema of a variable in its forms' URLs.
    pub fn variable(self, name: &str) -> &'a Tree {
        self.terms["uriVariables"].get(name).unwrap_or(&self.thing["uriVariables"][name])
    }

    /// The forms by which the operation is done.
    pub fn forms(self) -> impl Iterator<Item = Form<'a>> {
        let is_default = match self.operation {
            Operation::Read => self.terms["writeOnly"] != true,
            Operation::Write => self.terms["readOnly"] != true,
            Operation::Observe => false,
            Operation::Invoke | Operation::Subscribe => true,
        };
        let serves = move |form: &&Tree| match form.get("op") {
            Some(named) => words(named).any(|op| op == self.operation.name()),
            None => is_default,
        };
        let forms = self.terms["forms"].as_array().into_iter().flatten().filter(serves);
        forms.map(move |terms| Form { thing: self.thing, terms })
    }
}

/// One way to do an operation.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    thing: &'a Tree,
    terms: &'a Tree,
}

impl<'a> Form<'a> {
    pub fn text(self, term: &str) -> Option<&'a str> {
        self.terms[term].as_str()
    }

    /// The media type of what is sent, without its parameters.
    pub fn request_type(self) -> &'a str {
        essence(self.text("contentType").unwrap_or("application/json"))
    }

    pub fn response_type(self) -> &'a str {
        self.terms["response"]["contentType"].as_str().map_or(self.request_type(), essence)
    }

    /// Whether it says that it is for this operation.
    pub fn lists(self, operation: Operation) -> bool {
        words(&self.terms["op"]).any(|op| op == operation.name())
    }

    /// Whether another property or event has a form with the same `href`.
    pub fn is_shared(self) -> bool {
        let all = [Kind::Property, Kind::Event].map(|kind| self.thing[kind.key()].as_object());
        let has_href = |terms: &&Tree| {
            let mut forms = terms["forms"].as_array().into_iter().flatten();
            forms.any(|form| form["href"] == self.terms["href"])
        };
        all.into_iter().flatten().flat_map(|it| it.values()).filter(has_href).nth(1).is_some()
    }

    /// The name and value of each header that it asks for.
    pub fn headers(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let headers = self.terms["htv:headers"].as_array().into_iter().flatten();
        headers.filter_map(|it| it["htv:fieldName"].as_str().zip(it["htv:fieldValue"].as_str()))
    }

    /// The names of the security schemes that must all be met.
    pub fn security(self) -> &'a Tree {
        self.terms.get("security").unwrap_or(&self.thing["security"])
    }

    pub fn security_definition(self, name: &str) -> &'a Tree {
        &self.thing["securityDefinitions"][name]
    }
}

fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

/// A term that is a string, or an array of them.
pub fn words(term: &Tree) -> impl Iterator<Item = &str> {
    let all = term.as_array().map_or(std::slice::from_ref(term), Vec::as_slice);
    all.iter().filter_map(Tree::as_str)
}

/// The member of an object that has this name or, failing that, one that [`is_alike`].
pub fn member<'a>(object: &'a Tree, name: &str) -> Option<(&'a String, &'a Tree)> {
    let members = object.as_object()?;
    members.get_key_value(name).or_else(|| members.iter().find(|(key, _)| is_alike(key, name)))
}

/// Whether two names differ only as `takePhoto`, `take_photo` and `take-photo` do.
pub fn is_alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}
