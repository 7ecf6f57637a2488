//! How a property's value is read from a message, and written to one.

use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Type, Value, Zone, excerpt};

use crate::jinja::Jinja;
use crate::topic::Filter;

/// The state of an entity that has yet to report one.
pub const UNKNOWN: &str = "unknown";
/// The state of a lock whose bolt is stuck.
pub const JAMMED: &str = "jammed";

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub topic: Filter,
    pub source: Source,
    pub form: Form,
}

/// Where in a report the value is.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// A member of the JSON object that each message is.
    Member(String),
    /// The text, or what a template makes of it. If that is a JSON object, then its `member`.
    Text { template: Option<Jinja>, member: Option<&'static str> },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub topic: String,
    pub target: Target,
    pub form: Form,
}

/// Where in a command the value goes.
#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Whole,
    /// A member of a JSON object, which all the values for one topic share.
    Member(String),
    Template(Jinja),
    /// One template for true, and one for false.
    Templates([Jinja; 2]),
    /// Only a variable in the template of another property.
    Variable,
}

/// The values that a device says or takes.
#[derive(Debug, Clone, PartialEq)]
pub enum Form {
    Any,
    Number {
        min: f64,
        max: f64,
    },
    Scaled(Scale),
    /// These words, and no others.
    Only(Vec<Word>),
    /// These words have a meaning, and any other value is taken as it is.
    Known(Vec<Word>),
}

/// Maps a device's own range onto 0 to `top`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scale {
    pub zero: f64,
    pub full: f64,
    pub top: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Word {
    /// As it is in a message.
    pub raw: Tree,
    /// As it is in a TEXT, if that differs.
    pub name: Option<&'static str>,
    /// As it is in a BOOLEAN.
    pub flag: Option<bool>,
    /// The command that it shows to be obeyed. A door that is closing is still open.
    pub obeys: Option<bool>,
}

impl Word {
    pub fn plain(raw: Tree) -> Self {
        Self { raw, name: None, flag: None, obeys: None }
    }

    pub fn flag(raw: Tree, flag: bool) -> Self {
        Self { flag: Some(flag), obeys: Some(flag), ..Self::plain(raw) }
    }

    pub fn pair(on: Tree, off: Tree) -> Vec<Self> {
        vec![Self::flag(on, true), Self::flag(off, false)]
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    fn text(&self) -> String {
        self.name.map_or_else(|| bare(&self.raw), str::to_owned)
    }
}

impl Scale {
    fn to_device(self, x: f64) -> f64 {
        let steps = (x / self.top * (self.full - self.zero).abs()).round();
        // A little is not nothing: the dimmest light is still on.
        self.zero + steps.max(f64::from(x > 0.0)).copysign(self.full - self.zero)
    }

    fn to_user(self, x: f64) -> f64 {
        ((x - self.zero) / (self.full - self.zero) * self.top).round().clamp(0.0, self.top) + 0.0
    }
}

impl Form {
    pub const NUMBER: Self = Self::Number { min: f64::MIN, max: f64::MAX };

    pub fn words(&self) -> &[Word] {
        match self {
            Self::Only(words) | Self::Known(words) => words,
            _ => &[],
        }
    }

    pub fn word_for(&self, flag: bool) -> Option<&Word> {
        self.words().iter().find(|word| word.flag == Some(flag))
    }

    /// The word that a device said. A template writes JSON's `true` as `True`, so case is let go.
    fn said(&self, said: &Tree) -> Option<&Word> {
        let (text, words) = (bare(said), || self.words().iter());
        let exact = words().find(|word| bare(&word.raw) == text);
        exact.or_else(|| words().find(|word| bare(&word.raw).eq_ignore_ascii_case(&text)))
    }

    /// The word that a rule means.
    pub fn meant(&self, value: &Value) -> Option<&Word> {
        let is_named = |word: &&Word| word.name.is_some_and(|it| it == value.to_string());
        match value {
            Value::Boolean(flag) => self.word_for(*flag),
            _ => self.words().iter().find(is_named).or_else(|| self.said(&value.to_json())),
        }
    }

    /// What the device is sent for a value, unless it takes no such value.
    pub fn encode(&self, value: &Value) -> Result<Tree, Error> {
        let within = |min: f64, max: f64| {
            let x = number(&value.to_json()).filter(|x| (min..=max).contains(x));
            x.ok_or_else(|| match (min, max) {
                (f64::MIN, f64::MAX) => Error::new("it takes a number"),
                (f64::MIN, _) => Error::new(format!("it takes a number up to {max}")),
                (_, f64::MAX) => Error::new(format!("it takes a number from {min}")),
                _ => Error::new(format!("it takes a number from {min} to {max}")),
            })
        };
        match (self, self.meant(value), value) {
            (.., Value::Null) => Err(Error::new("it cannot be set to NULL")),
            (_, Some(word), _) => Ok(word.raw.clone()),
            (Self::Only(words), ..) => {
                let names: Vec<_> = words.iter().map(Word::text).collect();
                Err(Error::new(format!("it takes only `{}`", names.join("`, `"))))
            }
            (Self::Number { min, max }, ..) => within(*min, *max).map(shortest),
            (Self::Scaled(scale), ..) => Ok(shortest(scale.to_device(within(0.0, scale.top)?))),
            (.., Value::Float(x)) => Ok(shortest(*x)),
            _ => Ok(value.to_json()),
        }
    }
}

impl Report {
    /// What a message says of the property, if anything. `state` is the entity's, for templates.
    pub fn read(&self, payload: &str, state: &str) -> Result<Option<Tree>, Error> {
        let Some(said) = self.source.read(payload, state)? else { return Ok(None) };
        Ok(match &self.form {
            _ if said.is_null() => Some(said),
            Form::Any | Form::Known(_) => Some(said),
            // Any other word is from another sender on the topic.
            Form::Only(_) => self.form.said(&said).map(|word| word.raw.clone()),
            Form::Number { .. } | Form::Scaled(_) => match (number(&said), bare(&said).as_str()) {
                (_, "") => None,
                (Some(x), _) if x.is_finite() => Some(said),
                (Some(_), _) | (_, "unknown" | "unavailable") => Some(Tree::Null),
                (_, text) => return Err(Error::new(format!("not a number: {}", excerpt(text)))),
            },
        })
    }

    pub fn typed(&self, said: &Tree, ty: Type, zone: &Zone) -> Result<Value, Error> {
        let converted = match (&self.form, self.form.said(said), number(said)) {
            _ if said == "" && ty != Type::Text => Tree::Null,
            (_, Some(word), _) if ty == Type::Boolean => return Ok(word.flag.into()),
            (_, Some(Word { name: Some(name), .. }), _) => (*name).into(),
            (Form::Scaled(scale), _, Some(x)) => shortest(scale.to_user(x)),
            _ => return Value::from_json(said, ty, zone),
        };
        Value::from_json(&converted, ty, zone)
    }

    /// What the device said, as Home Assistant would write it as an entity's state.
    pub fn as_state(&self, said: &Tree) -> String {
        match self.form.said(said) {
            _ if said.is_null() => UNKNOWN.to_owned(),
            Some(Word { name: Some(name), .. }) => (*name).to_owned(),
            Some(Word { flag: Some(is_on), .. }) => if *is_on { "on" } else { "off" }.to_owned(),
            _ => bare(said),
        }
    }

    /// Whether the device says that it is, or is on its way to being, on or off.
    pub fn obeys(&self, said: &Tree, flag: bool) -> bool {
        self.form.said(said).is_some_and(|word| word.obeys == Some(flag))
    }
}

impl Source {
    pub fn template(&self) -> Option<&Jinja> {
        if let Self::Text { template, .. } = self { template.as_ref() } else { None }
    }

    fn read(&self, payload: &str, state: &str) -> Result<Option<Tree>, Error> {
        transom_sdk::MessageBudget::check_json(payload.as_bytes())?;
        let object = |text: &str| serde_json::from_str::<Map<_, _>>(text);
        let (template, member) = match self {
            Self::Member(_) if payload.is_empty() => return Ok(None),
            Self::Member(key) => {
                let not_json = |_| Error::new(format!("not a JSON object: {}", excerpt(payload)));
                return Ok(object(payload).map_err(not_json)?.remove(key));
            }
            Self::Text { template, member } => (template, member),
        };
        let text = match template {
            None => Some(payload.trim().to_owned()),
            Some(_) if payload.is_empty() => None,
            Some(template) => template.read_in(payload, state)?,
        };
        Ok(text.and_then(|text| match member.and_then(|key| Some((key, object(&text).ok()?))) {
            Some((key, mut object)) => object.remove(key),
            None if matches!(&*text, "None" | "none") => Some(Tree::Null),
            None => Some(text.into()),
        }))
    }
}

impl Target {
    pub fn templates(&self) -> &[Jinja] {
        match self {
            Self::Template(template) => std::slice::from_ref(template),
            Self::Templates(both) => both,
            _ => &[],
        }
    }
}

/// JSON as text, without a string's quotes.
pub fn bare(json: &Tree) -> String {
    json.as_str().map_or_else(|| json.to_string(), str::to_owned)
}

/// A number, which may be written as text.
pub fn number(json: &Tree) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

/// A whole number has no `.0`, which firmware that expects an integer refuses.
fn shortest(x: f64) -> Tree {
    if x.fract() == 0.0 && x.abs() < 1e15 { (x as i64).into() } else { x.into() }
}
