//! Which of a camera's presets are places.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use transom_pantilt::Target;
use transom_sdk::Text;

use crate::operation::Preset;
use crate::space::Position;

/// Domes come with presets that run a command. These are their names, less any number at the end.
const COMMANDS: [&str; 27] = [
    "auto-flip",
    "back to origin",
    "call area scan",
    "call osd menu",
    "call patrol",
    "call pattern",
    "day mode",
    "day/night auto mode",
    "disable wiper",
    "enable wiper",
    "night mode",
    "one-touch park",
    "one-touch patrol",
    "remote reboot",
    "return to home position",
    "save manual limits",
    "set manual limits",
    "start auto scan",
    "start frame scan",
    "start panorama scan",
    "start random scan",
    "start tilt scan",
    "stop a scan",
    "stop scan",
    "wiper",
    "wiper off",
    "wiper on",
];

/// The numbers that Hikvision's domes keep for commands, whatever the language of their names.
const COMMAND_NUMBERS: [RangeInclusive<u32>; 2] = [33..=46, 92..=105];
/// Those of "remote reboot" and "call OSD menu", by which such a dome is known.
const TELLTALE_TOKENS: [&str; 2] = ["94", "95"];

/// A camera's presets, as it lists them.
#[derive(Default)]
pub struct Presets(Vec<Preset>);

impl Presets {
    /// Cameras that keep no positions fill in zeros, or one position for all. Those are dropped.
    pub fn new(mut presets: Vec<Preset>) -> Self {
        let key = |it: &Position| (it.x.to_bits(), it.y.to_bits());
        let mut counts = HashMap::new();
        for position in presets.iter().filter_map(|it| it.position.as_ref()) {
            *counts.entry(key(position)).or_insert(0) += 1;
        }
        for preset in &mut presets {
            preset.position.take_if(|it| (it.x, it.y) == (0.0, 0.0) || counts[&key(it)] > 1);
        }
        Self(presets)
    }

    /// The preset with this token, or else this name.
    pub fn find(&self, wanted: &str) -> Option<&Preset> {
        let named = || self.0.iter().find(|it| it.id.name.eq_ignore_ascii_case(wanted));
        self.0.iter().find(|it| *it.id.token == *wanted).or_else(named)
    }

    /// Leaves out empty slots, which have no name, and commands.
    pub fn places(&self) -> Vec<(Text, Target)> {
        let has_numbered_commands = TELLTALE_TOKENS.iter().all(|token| {
            self.0.iter().any(|it| *it.id.token == **token && may_be_numbered_command(it))
        });
        let is_place = |it: &&Preset| {
            let is_numbered = has_numbered_commands && may_be_numbered_command(it);
            !(it.id.name.is_empty() || is_numbered || is_command(&it.id.name))
        };
        let places = self.0.iter().filter(is_place);
        places.map(|it| (it.id.name.clone(), Target::Preset(it.id.token.clone()))).collect()
    }
}

/// A command has no position, and a name that is not just that of its slot, such as "Preset 94".
fn may_be_numbered_command(Preset { id, position }: &Preset) -> bool {
    let is_reserved = |number: u32| COMMAND_NUMBERS.iter().any(|range| range.contains(&number));
    id.token.parse().is_ok_and(is_reserved)
        && position.is_none()
        && !id.name.is_empty()
        && !id.name.ends_with(id.token.as_str())
}

fn is_command(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == ' ');
    COMMANDS.iter().any(|command| command.eq_ignore_ascii_case(stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_known_by_its_whole_name() {
        assert!(["Remote Reboot", "Call patrol 3", "Auto-flip"].into_iter().all(is_command));
        assert!(!["Call centre", "Wiper store", "Gate 2", "7"].into_iter().any(is_command));
    }
}
