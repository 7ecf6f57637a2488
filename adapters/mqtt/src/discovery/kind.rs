//! What sort of thing a device is. A lamp and a door lock both have a `state` that can be set, and
//! a rule that was written for lamps must not reach the lock.

use std::fmt;
use std::str::FromStr;

/// Ordered by the harm that a stray command can do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Sensor,
    Button,
    /// A number, a choice or a text that can be set.
    Control,
    Light,
    Switch,
    Fan,
    /// A switch that configures its device, such as a child lock.
    Setting,
    Climate,
    Breaker,
    Cover,
    Valve,
    Siren,
    Lock,
}

const NAMES: &[(Kind, &str)] = &[
    (Kind::Sensor, "sensor"),
    (Kind::Button, "button"),
    (Kind::Control, "control"),
    (Kind::Light, "light"),
    (Kind::Switch, "switch"),
    (Kind::Fan, "fan"),
    (Kind::Setting, "setting"),
    (Kind::Climate, "climate"),
    (Kind::Breaker, "breaker"),
    (Kind::Cover, "cover"),
    (Kind::Valve, "valve"),
    (Kind::Siren, "siren"),
    (Kind::Lock, "lock"),
];

/// Phrases that give away what a plain switch works. The first that is found decides.
const PHRASES: &[(Kind, &[&str])] = &[
    (Kind::Setting, &["permit join", "restart", "reboot", "erase", "factory reset", "safe mode"]),
    (Kind::Climate, &["thermostat", "thermostatic", "radiator", "air conditioner"]),
    (
        Kind::Valve,
        &["valve", "valves", "walve", "irrigation", "watering", "sprinkler", "water timer"],
    ),
    (Kind::Climate, &["boiler", "boilers", "heater", "heating", "air conditioning"]),
    (Kind::Siren, &["siren"]),
    (Kind::Lock, &["lock", "unlock", "maglock", "door strike"]),
    (Kind::Cover, &["garage door", "opener", "curtain", "shutter", "shutters", "blind", "blinds"]),
    (Kind::Breaker, &["breaker", "rcbo", "mcb", "ev charger"]),
];

impl Kind {
    /// Whether a discovery must ask for this kind to use its `state`.
    pub fn guards_state(self) -> bool {
        self >= Self::Setting
    }

    /// Whether a discovery must ask for this kind to set anything at all.
    pub fn guards_actions(self) -> bool {
        self >= Self::Breaker
    }

    /// The kind that words such as "Smart water valve" speak of.
    ///
    /// Zigbee has no cluster for many valves and sirens, so they pose as switches.
    pub fn described_as(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let words: Vec<_> =
            text.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty()).collect();
        let text = format!(" {} ", words.join(" ")).replace(" child lock ", " ");
        let is_said = |phrase: &&str| text.contains(&format!(" {phrase} "));
        PHRASES.iter().find(|(_, phrases)| phrases.iter().any(is_said)).map(|&(kind, _)| kind)
    }

    /// The kind of a switch that takes this word for "on".
    pub fn commanded_by(word: &str) -> Option<Self> {
        match word.to_uppercase().as_str() {
            "LOCK" | "UNLOCK" => Some(Self::Lock),
            "OPEN" | "CLOSE" => Some(Self::Valve),
            _ => None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(kind, _)| kind == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(word.trim()));
        found.map(|&(kind, _)| kind).ok_or_else(|| {
            let names: Vec<_> = NAMES.iter().map(|&(_, name)| name).collect();
            format!("there is no kind `{}`; the kinds are {}", word.trim(), names.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_read_by_whole_words() {
        for (text, expected) in [
            ("Smart water/gas valve", Some(Kind::Valve)),
            ("Thermostatic radiator valve", Some(Kind::Climate)),
            ("garage_door", Some(Kind::Cover)),
            ("Siren2", Some(Kind::Siren)),
            ("Wall switch with child lock", None),
            ("Outdoor plug with a clock", None),
        ] {
            assert_eq!(Kind::described_as(text), expected, "{text}");
        }
    }
}
