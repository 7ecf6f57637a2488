//! `USING webhook`: a source that other systems call. The HTTP API brings it their requests.

mod form;
mod reader;
mod route;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use transom_sdk::{Adapter, Error, Host, Inlet, Message, OptionError, Options, Schema, Source};
use transom_sdk::{Text, excerpt};

pub use self::form::secrets_in;
use self::reader::Reader;
pub use self::reader::Request;
use self::route::Route;

/// What the path of each webhook's URL starts with.
pub const PREFIX: &str = "/v1/hooks/";

#[derive(Default)]
pub struct Webhook(pub Hooks);

impl Adapter for Webhook {
    fn name(&self) -> &'static str {
        "webhook"
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let secret = options.parsed_with("secret", |secret| match secret.trim() {
            "" => Err("it is empty"),
            secret => Ok(Text::from(secret)),
        })?;
        let route = options.required_with("path", "badge", |path| Route::parse(path, schema))?;
        let hook = Hook {
            reader: Reader::new(schema, route.columns(), options)?,
            name: schema.name.clone(),
            has_secret_path: options.is_secret("path"),
            route,
            secret,
        };
        Ok(Box::new(Unstarted { hook, hooks: self.0.clone() }))
    }
}

/// What a statement says of its webhook.
struct Hook {
    name: Text,
    route: Route,
    has_secret_path: bool,
    secret: Option<Text>,
    reader: Reader,
}

impl Hook {
    fn read(&self, request: &Request) -> Option<Message> {
        let parts = self.route.parts_of(request.path)?;
        Some(self.reader.read(parts, request, self.secret.as_deref()))
    }
}

struct Unstarted {
    hook: Hook,
    hooks: Hooks,
}

impl Source for Unstarted {
    /// It listens from this call on, and not from the first poll, so that an edit leaves no gap.
    fn run<'async_trait>(
        self: Box<Self>,
        _: Arc<dyn Host>,
        inlet: Arc<dyn Inlet>,
    ) -> BoxFuture<'async_trait, Result<(), Error>>
    where
        Self: 'async_trait,
    {
        let listener = Arc::new(Listener { hook: self.hook, inlet });
        self.hooks.add(&listener);
        Box::pin(async move {
            listener.inlet.ready();
            pending().await
        })
    }

    fn dry_run(&self, target: &str, body: &[u8]) -> Option<Message> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        self.hook.read(&Request { path: path.strip_prefix(PREFIX)?, query, is_form: true, body })
    }
}

/// A webhook that is running.
pub struct Listener {
    hook: Hook,
    pub inlet: Arc<dyn Inlet>,
}

impl Listener {
    /// That of its stream or table.
    pub fn name(&self) -> &Text {
        &self.hook.name
    }

    /// Whether its secret is among those `shown`. There is no answer if it has none.
    pub fn admits(&self, shown: &[String]) -> Option<bool> {
        let secret = Sha256::digest(self.hook.secret.as_ref()?.as_bytes());
        Some(shown.iter().any(|shown| Sha256::digest(shown).as_slice().ct_eq(&secret).into()))
    }

    /// The rows of a request to its path. No problem quotes its secret.
    pub fn read(&self, request: &Request) -> Message {
        self.hook.read(request).unwrap_or_default()
    }
}

/// The webhooks of one gateway. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Hooks(Arc<Mutex<Vec<Weak<Listener>>>>);

impl Hooks {
    fn add(&self, listener: &Arc<Listener>) {
        let mut all = self.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(listener));
    }

    fn running(&self) -> Vec<Arc<Listener>> {
        let mut all: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        all.retain(|it| it.inlet.is_current());
        all
    }

    /// Those that listen at `path`, which is what follows [`PREFIX`].
    pub fn at(&self, path: &str) -> Vec<Arc<Listener>> {
        let mut all = self.running();
        all.retain(|it| it.hook.route.parts_of(path).is_some());
        all
    }

    /// The first word of a path at which nothing listens, unless it may be a secret. What follows
    /// that word often is one.
    pub fn shown(&self, path: &str) -> Option<String> {
        let word = path.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next()?;
        let may_tell = |Hook { secret, has_secret_path, .. }: &Hook| {
            *has_secret_path
                || secret.as_deref().is_some_and(|it| word.contains(it) || it.starts_with(word))
        };
        (!self.running().iter().any(|it| may_tell(&it.hook))).then(|| excerpt(word))
    }
}
