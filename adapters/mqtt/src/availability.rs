//! Whether a device is there, by what it and its will say on their topics.

use serde_json::Value as Tree;

use crate::client::Message;
use crate::jinja::Jinja;
use crate::topic::Filter;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Availability {
    signals: Vec<Signal>,
    mode: Mode,
    /// What the last message on any of the topics said.
    latest: Option<bool>,
}

/// Which of several topics must say that the device is there.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    All,
    Any,
    Latest,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Signal {
    filter: Filter,
    template: Option<Jinja>,
    /// The words for there and gone, if not the usual ones.
    words: Option<[String; 2]>,
    /// What counts until something is said.
    presumption: bool,
    said: Option<bool>,
}

impl Signal {
    /// One that says `online` or `offline`, or `true` or `false`, bare or as `{"state": …}`.
    pub fn usual(filter: Filter, presumption: bool) -> Self {
        Self { filter, template: None, words: None, presumption, said: None }
    }

    pub fn worded(filter: Filter, template: Option<Jinja>, words: [String; 2]) -> Self {
        Self { template, words: Some(words), ..Self::usual(filter, false) }
    }

    fn read(&self, payload: &str) -> Option<bool> {
        transom_sdk::MessageBudget::check_json(payload.as_bytes()).ok()?;
        let word = match (&self.template, &self.words) {
            (Some(template), _) => template.read(payload).ok()??,
            (None, None) if payload.starts_with('{') => {
                payload.parse::<Tree>().ok()?.get("state")?.as_str()?.to_owned()
            }
            _ => payload.to_owned(),
        };
        let pairs = match &self.words {
            Some([there, gone]) => &[[there.as_str(), gone.as_str()]][..],
            None => &[["online", "offline"], ["true", "false"], ["1", "0"]],
        };
        let side = |pair: &[&str; 2]| pair.iter().position(|it| it.eq_ignore_ascii_case(&word));
        pairs.iter().find_map(side).map(|side| side == 0)
    }
}

impl Availability {
    pub fn new(signals: Vec<Signal>, mode: Mode) -> Self {
        Self { signals, mode, latest: None }
    }

    pub fn filters(&self) -> impl Iterator<Item = Filter> {
        self.signals.iter().map(|signal| signal.filter.clone())
    }

    pub fn templates(&self) -> impl Iterator<Item = &Jinja> {
        self.signals.iter().filter_map(|signal| signal.template.as_ref())
    }

    /// A message that says neither changes nothing.
    pub fn handle(&mut self, message: &Message) {
        for signal in self.signals.iter_mut().filter(|it| it.filter.matches(&message.topic)) {
            if let Some(said) = signal.read(String::from_utf8_lossy(&message.payload).trim()) {
                (signal.said, self.latest) = (Some(said), Some(said));
            }
        }
    }

    /// A device may have come back while the broker could not be heard.
    pub fn forget_absence(&mut self) {
        self.signals.iter_mut().for_each(|signal| signal.said = signal.said.filter(|&there| there));
    }

    pub fn is_available(&self) -> bool {
        let mut verdicts = self.signals.iter().map(|it| it.said.unwrap_or(it.presumption));
        match self.mode {
            _ if self.signals.is_empty() => true,
            Mode::All => verdicts.all(|there| there),
            Mode::Any => verdicts.any(|there| there),
            Mode::Latest => self.latest == Some(true),
        }
    }
}
