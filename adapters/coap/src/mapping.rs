//! The convention's routes, with the options that only CoAP has.

use transom_sdk::plain::Routes;
use transom_sdk::{Interface, OptionError, Options, Text};

use crate::content;

/// How an interface's members reach a device's resources.
pub struct Mapping {
    pub routes: Routes,
    members: Vec<(Text, Member)>,
    /// Whether a body that would be JSON is sent as CBOR.
    pub sends_cbor: bool,
    /// Whether an action's key is sent.
    pub sends_key: bool,
}

/// The options of one function or event.
#[derive(Clone, Default)]
pub struct Member {
    /// The type of its resource, by which the path is looked up.
    pub resource_type: Option<Text>,
    /// The content format to ask for.
    pub accept: Option<u32>,
}

impl Mapping {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let functions = interface.functions.iter().map(|function| &function.name);
        let names = functions.chain(interface.events.iter().map(|event| &event.name));
        let members = names.map(|name| Ok((name.clone(), Member::new(name, options)?)));
        Ok(Self {
            members: members.collect::<Result<_, OptionError>>()?,
            routes: Routes::new(interface, options)?,
            sends_cbor: options.choice("encoding", &[("json", false), ("cbor", true)])?
                == Some(true),
            sends_key: options.boolean("send_key")?.unwrap_or(true),
        })
    }

    pub fn member(&self, name: &str) -> Member {
        let member = self.members.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        member.map(|(_, member)| member.clone()).unwrap_or_default()
    }

    /// The types of resource that a device must list.
    pub fn resource_types(&self) -> impl Iterator<Item = &Text> {
        self.members.iter().filter_map(|(_, member)| member.resource_type.as_ref())
    }
}

impl Member {
    fn new(name: &str, options: &mut Options) -> Result<Self, OptionError> {
        let key = |option| Options::key(name, option);
        if options.has(&key("rt")) && options.has(&key("path")) {
            return Err(OptionError::invalid(&key("rt"), "a `path` leaves no use for it"));
        }
        let resource_type = options.parsed_with(&key("rt"), |word| {
            let is_word = !word.is_empty() && !word.contains(char::is_whitespace);
            is_word.then(|| word.into()).ok_or("expected one resource type, such as 'occupancy'")
        })?;
        Ok(Self { resource_type, accept: options.choice(&key("accept"), content::CHOICES)? })
    }
}
