//! One JSON object of a discovery message, whose keys may be abbreviated and inherited.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Zone};

use crate::discovery::payload::{bare, number};
use crate::jinja::Jinja;
use crate::topic::Filter;

/// The short keys that do not follow from their words.
const KEYS: &[(&str, &str)] = &[
    ("cdevs", "child_devices"),
    ("cmps", "components"),
    ("exp_aft", "expire_after"),
    ("ids", "identifiers"),
    ("mdl", "model"),
    ("mf", "manufacturer"),
    ("migr_discvry", "migrate_discovery"),
    ("o", "origin"),
    ("ops", "options"),
    ("opt", "optimistic"),
    ("p", "platform"),
    ("pos", "reports_position"),
    ("sa", "suggested_area"),
    ("stype", "subtype"),
    ("sup_clrm", "supported_color_modes"),
];

/// The short words that the other keys are made of: `bri_cmd_t` is `brightness_command_topic`.
const WORDS: &[(&str, &str)] = &[
    ("act", "action"),
    ("avail", "available"),
    ("avty", "availability"),
    ("bri", "brightness"),
    ("cat", "category"),
    ("cla", "class"),
    ("cls", "close"),
    ("clsd", "closed"),
    ("cmd", "command"),
    ("curr", "current"),
    ("dev", "device"),
    ("dly", "delay"),
    ("ent", "entity"),
    ("evt", "event"),
    ("hi", "high"),
    ("hum", "humidity"),
    ("jam", "jammed"),
    ("lo", "low"),
    ("meas", "measurement"),
    ("osc", "oscillation"),
    ("pct", "percentage"),
    ("pl", "payload"),
    ("pos", "position"),
    ("pow", "power"),
    ("pr", "preset"),
    ("prs", "press"),
    ("rng", "range"),
    ("scl", "scale"),
    ("spd", "speed"),
    ("stat", "state"),
    ("t", "topic"),
    ("temp", "temperature"),
    ("tpl", "template"),
    ("typ", "types"),
    ("uniq", "unique"),
    ("unlk", "unlock"),
    ("val", "value"),
];

/// The keys that a cover's or a valve's templates can use, each with its default.
const CONSTANTS: &[(&str, i64)] =
    &[("position_closed", 0), ("position_open", 100), ("tilt_min", 0), ("tilt_max", 100)];

pub struct Config<'a> {
    /// By their long keys.
    own: HashMap<String, &'a Tree>,
    /// What all the components of a device have in common.
    shared: Option<&'a Config<'a>>,
    zone: &'a Zone,
}

impl<'a> Config<'a> {
    pub fn new(json: &'a Tree, zone: &'a Zone) -> Self {
        let entries = json.as_object().into_iter().flatten();
        Self { own: entries.map(|(key, value)| (long(key), value)).collect(), shared: None, zone }
    }

    /// An object within this one, which inherits nothing.
    pub fn part(&self, json: &'a Tree) -> Self {
        Self::new(json, self.zone)
    }

    /// A component of the device that this describes.
    pub fn component(&'a self, json: &'a Tree) -> Self {
        Self { shared: Some(self), ..self.part(json) }
    }

    /// What the key has, even if that is null.
    pub fn entry(&self, key: &str) -> Option<&'a Tree> {
        self.own.get(&long(key)).copied().or_else(|| self.shared?.entry(key))
    }

    pub fn get(&self, key: &str) -> Option<&'a Tree> {
        self.entry(key).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        number(self.get(key)?).filter(|x| x.is_finite())
    }

    pub fn is_set(&self, key: &str) -> bool {
        let is_true = |word: String| ["true", "1", "yes", "on"].contains(&&*word.to_lowercase());
        self.get(key).map(bare).is_some_and(is_true)
    }

    /// A list, or the one value that stands for a list of one.
    pub fn list(&self, key: &str) -> &'a [Tree] {
        match self.get(key) {
            Some(Tree::Array(list)) => list,
            Some(only) => std::slice::from_ref(only),
            None => &[],
        }
    }

    pub fn word(&self, key: &str, usual: &str) -> Tree {
        self.get(key).cloned().unwrap_or(usual.into())
    }

    pub fn seconds(&self, key: &str) -> Option<Duration> {
        let seconds = self.number(key).map(|x| x as u32).filter(|&seconds| seconds > 0);
        seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }

    pub fn template(&self, key: &str) -> Option<Jinja> {
        let source = self.text(key)?;
        let used = CONSTANTS.iter().filter(|(name, _)| source.contains(name));
        let constants = used.map(|&(name, usual)| {
            (name.to_owned(), self.number(name).map_or(usual, |x| x as i64).into())
        });
        Some(Jinja::new(source, Map::from_iter(constants), self.zone))
    }

    pub fn topic(&self, key: &str) -> Option<String> {
        self.text(key).map(|topic| self.expand(topic))
    }

    pub fn filter(&self, key: &str) -> Result<Option<Filter>, Error> {
        self.topic(key).map(|topic| topic.parse()).transpose()
    }

    /// A `~` at either end of a topic stands for the value of the key `~`.
    pub fn expand(&self, topic: &str) -> String {
        match (self.text("~"), topic.strip_prefix('~'), topic.strip_suffix('~')) {
            (Some(base), Some(rest), _) => format!("{base}{rest}"),
            (Some(base), _, Some(start)) => format!("{start}{base}"),
            _ => topic.to_owned(),
        }
    }
}

/// One spelling for both forms of a key. The short ones leave out the `target` of `target_humidity`.
fn long(key: &str) -> String {
    let find = |all: &[(&str, &'static str)], short: &str| {
        all.iter().find(|(known, _)| *known == short).map(|&(_, long)| long)
    };
    let words = find(KEYS, key).unwrap_or(key).split('_').filter(|word| *word != "target");
    words.map(|word| find(WORDS, word).unwrap_or(word)).collect::<Vec<_>>().join("_")
}
