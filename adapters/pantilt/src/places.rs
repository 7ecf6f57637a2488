//! The option `places`: `hall: pan 35.5 tilt -10 zoom 0.2; vault: preset 3`.

use transom_sdk::{Text, excerpt};

use crate::{Aim, Target};

const FORMS: &str = "write `hall: pan 35.5 tilt -10 zoom 0.2` or `vault: preset 3`";

/// Reads places, which `;` or line breaks part. `check` refuses what the head cannot be sent to.
pub fn parse(
    text: &str,
    check: impl Fn(&Target) -> Result<(), String>,
) -> Result<Vec<(Text, Target)>, String> {
    let entries = text.trim_start_matches('\u{feff}').split([';', '\n', '\r']).map(str::trim);
    let mut places = Vec::new();
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let (name, way) = entry.rsplit_once(':').map_or((entry, None), |(n, w)| (n, Some(w)));
        let name = name.trim();
        let target = match way {
            _ if name.is_empty() => Err("it has no name".into()),
            _ if find(&places, name).is_some() => Err("it is given twice".into()),
            _ if name.contains([':', ',']) => Err("put `;` between places".into()),
            Some(way) => target(way),
            None => Ok(Target::Here),
        };
        let target = target.and_then(|target| check(&target).map(|()| target));
        places.push((name.into(), target.map_err(|why| format!("`{}`: {why}", excerpt(entry)))?));
    }
    Ok(places)
}

/// Case is ignored, as presets are named by one person and sensors by another.
pub fn find<'a>(places: &'a [(Text, Target)], name: &str) -> Option<&'a Target> {
    let name = name.to_lowercase();
    places.iter().find(|(known, _)| known.to_lowercase() == name).map(|(_, target)| target)
}

fn target(way: &str) -> Result<Target, String> {
    let words = way.split(|c: char| c.is_whitespace() || c == '=');
    let words: Vec<_> =
        words.map(|word| word.trim_end_matches(',')).filter(|word| !word.is_empty()).collect();
    if let [word, preset] = words[..]
        && word.eq_ignore_ascii_case("preset")
    {
        return Ok(Target::Preset(preset.into()));
    }
    let [mut pan, mut tilt, mut zoom] = [None; 3];
    for pair in words.chunks(2) {
        let &[axis, number] = pair else { return Err(FORMS.into()) };
        let slot = match axis.to_ascii_lowercase().as_str() {
            "pan" => &mut pan,
            "tilt" => &mut tilt,
            "zoom" => &mut zoom,
            _ => return Err(FORMS.into()),
        };
        let value = number.trim_end_matches('°').replace('−', "-").parse::<f64>();
        let value = value.map_err(|_| format!("`{number}` is not a number such as -12.5"))?;
        if slot.replace(value).is_some() {
            return Err(format!("{axis} is given twice"));
        }
    }
    let (pan, tilt) = pan.zip(tilt).ok_or(FORMS)?;
    Aim::checked(pan, tilt, zoom).map(Target::Aim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_read_as_people_type_them() {
        let text = "\u{feff}Hall: pan 35.5 tilt -10 zoom 0.2;\r\n back door : Tilt=−3°, pan=7;\
                    vault: preset 3\n\nyard;";
        let places = parse(text, |_| Ok(())).unwrap();
        let aim = |pan, tilt, zoom| Some(Target::Aim(Aim { pan, tilt, zoom }));
        assert_eq!(find(&places, "hall").cloned(), aim(35.5, -10.0, Some(0.2)));
        assert_eq!(find(&places, "back door").cloned(), aim(7.0, -3.0, None));
        assert_eq!(find(&places, "vault"), Some(&Target::Preset("3".into())));
        assert_eq!(find(&places, "yard"), Some(&Target::Here));
        assert_eq!(find(&places, "moon"), None);
    }

    #[test]
    fn a_mistake_names_its_place() {
        for (text, why) in [
            ("hall: pan 35,5 tilt 1", "`35,5` is not a number such as -12.5"),
            ("hall: pan 1", FORMS),
            ("hall: 1 2 3", FORMS),
            ("hall: pan 1 pan 2", "pan is given twice"),
            ("hall: pan 1 tilt 2 zoom 50", "zoom must be from 0 to 1, not 50"),
            ("hall: pan NaN tilt 2", "pan must be from -360 to 360, not NaN"),
            ("hall: preset 1, yard: preset 2", "put `;` between places"),
            ("hall, yard", "put `;` between places"),
            (": preset 1", "it has no name"),
        ] {
            assert_eq!(parse(text, |_| Ok(())), Err(format!("`{text}`: {why}")));
        }
        assert_eq!(parse("hall; HALL", |_| Ok(())), Err("`HALL`: it is given twice".into()));
    }
}
