use std::collections::BTreeMap;

use serde_json::Value as Tree;
use transom_sdk::Blob;

use super::argument::{Printed, as_array, at_least_0, content};
use super::function::functions;
use super::json;
use super::pattern::Pattern;
use crate::expr::limits::{append, check_size, join};
use crate::expr::outcome::{Outcome, fault, overflow};

functions! {
    /// Joins text with any value, or two BLOBs, or two JSON arrays or strings, or merges two JSON
    /// objects.
    "||", "'room ' || 12" => "room 12" {
        (a: &str, b: &str) -> String { [a, b].concat() }
        (a: &str, b: Printed) -> String { [a, &b.0].concat() }
        (a: Printed, b: &str) -> String { [&a.0, b].concat() }
        (a: &Tree, b: &Tree) -> Option<Tree> { json::concatenate(a, b) }
        (a: &Blob, b: &Blob) -> Vec<u8> { [content(a)?, content(b)?].concat() }
    }

    /// Joins values as text, leaving out NULLs.
    "concat", "concat('co2=', 800, NULL)" => "co2=800" {
        (values: Vec<Option<Printed>>) -> String { join(values.into_iter().flatten(), "")? }
    }

    /// Joins values with a separator, leaving out NULLs.
    "concat_ws", "concat_ws('/', 'floor', 2, NULL, 'hall')" => "floor/2/hall" {
        (separator: &str, values: Vec<Option<Printed>>) -> String {
            join(values.into_iter().flatten(), separator)?
        }
    }

    /// Puts the next value in place of each `%s`, and the second in place of `%2$s`. `%5s` and
    /// `%-5s` pad, and `%%` is a percent sign.
    "format", "format('%s is at %s%%', 'tank', 80)" => "tank is at 80%" {
        (template: &str, values: Vec<Option<Printed>>) -> String { fill(template, &values)? }
    }

    /// The number of characters in a text, of bytes in a BLOB, or of elements in an array.
    "length" | "char_length" | "character_length", "length('21 °C')" => "5" {
        (text: &str) -> usize { text.chars().count() }
        (blob: &Blob) -> i64 { size(blob)? }
        (json: &Tree) -> usize {
            json.as_str().map_or_else(|| as_array(json).map(<[_]>::len), |s| Ok(s.chars().count()))?
        }
    }

    /// The number of bytes.
    "octet_length", "octet_length('21 °C')" => "6" {
        (text: &str) -> usize { text.len() }
        (blob: &Blob) -> i64 { size(blob)? }
    }

    /// In lower case.
    "lower", "lower('Entrée')" => "entrée" { (text: &str) -> String { text.to_lowercase() } }

    /// In upper case.
    "upper", "upper('Entrée')" => "ENTRÉE" { (text: &str) -> String { text.to_uppercase() } }

    /// With a capital to each word, and the rest in lower case.
    "initcap", "initcap('main HALL')" => "Main Hall" { (text: &str) -> String { initcap(text) } }

    /// Without white space, or the given characters, at either end.
    "trim" | "btrim", "trim('--on-', '-')" => "on" {
        (text: &str, characters: &str = SPACE) -> &str { text.trim_matches(any_of(characters)) }
    }

    /// Trims the start only.
    "ltrim", "ltrim('007', '0')" => "7" {
        (text: &str, characters: &str = SPACE) -> &str {
            text.trim_start_matches(any_of(characters))
        }
    }

    /// Trims the end only.
    "rtrim", "rtrim('1.500', '0')" => "1.5" {
        (text: &str, characters: &str = SPACE) -> &str { text.trim_end_matches(any_of(characters)) }
    }

    /// Fills on the left up to that length, or cuts to it.
    "lpad", "lpad('7', 3, '0')" => "007" {
        (text: &str, length: i64, fill: &str = " ") -> String {
            padding(text, length, fill)? + split_at(text, length).0
        }
    }

    /// Fills on the right up to that length, or cuts to it.
    "rpad", "rpad('ab', 5, '.')" => "ab..." {
        (text: &str, length: i64, fill: &str = " ") -> String {
            [split_at(text, length).0, &padding(text, length, fill)?].concat()
        }
    }

    /// The first `n` characters, or all but the last `-n`.
    "left", "left('sensor', 3)" => "sen" {
        (text: &str, n: i64) -> &str { split_at(text, if n < 0 { count(text) + n } else { n }).0 }
    }

    /// The last `n` characters, or all but the first `-n`.
    "right", "right('sensor', 3)" => "sor" {
        (text: &str, n: i64) -> &str {
            split_at(text, if n < 0 { n.saturating_neg() } else { count(text) - n }).1
        }
    }

    /// The part from `start`, counting from 1, or the part that a pattern's first group matches.
    /// Also written `substring(text FROM start FOR length)`.
    "substring" | "substr", "substring('sensor', 2, 3)" => "ens" {
        (text: &str, start: i64, length: i64 = i64::MAX) -> &str {
            let (skipped, taken) = extent(start, length)?;
            split_at(split_at(text, skipped).1, taken).0
        }
        (text: &str, pattern: Pattern) -> Option<&str> {
            let found = pattern.compile("")?.captures(text);
            found.and_then(|all| all.get(usize::from(all.len() > 1))).map(|part| part.as_str())
        }
        (blob: &Blob, start: i64, length: i64 = i64::MAX) -> Vec<u8> {
            let (skipped, taken) = extent(start, length)?;
            let bytes = content(blob)?.iter().copied();
            bytes.skip(at_least_0(skipped)).take(at_least_0(taken)).collect()
        }
    }

    /// Where `part` first occurs, counting from 1, or 0. Also written `position(part IN text)`.
    "strpos", "strpos('floor/2', '/')" => "6" {
        (text: &str, part: &str) -> i64 {
            text.split_once(part).map_or(0, |(before, _)| count(before) + 1)
        }
    }

    /// Whether the text starts so.
    "starts_with" | "startswith", "starts_with('door_3', 'door')" => "true" {
        (text: &str, start: &str) -> bool { text.starts_with(start) }
    }

    /// Whether the text ends so.
    "ends_with" | "endswith", "ends_with('door_3', '4')" => "false" {
        (text: &str, end: &str) -> bool { text.ends_with(end) }
    }

    /// The nth field, counting from 1, or from the end if `n` is negative.
    "split_part", "split_part('site/floor2/hall', '/', -1)" => "hall" {
        (text: &str, separator: &str, n: i64) -> &str { field(text, separator, n)? }
    }

    /// Replaces every occurrence.
    "replace", "replace('21,5', ',', '.')" => "21.5" {
        (text: &str, old: &str, new: &str) -> String {
            if old.is_empty() { text.to_owned() } else { join(text.split(old), new)? }
        }
    }

    /// Replaces each character of `old` by the one in its place in `new`, or by nothing.
    "translate", "translate('a-b:c', '-:', '_')" => "a_bc" {
        (text: &str, old: &str, new: &str) -> String { translate(text, old, new) }
    }

    /// The text that many times.
    "repeat", "repeat('ab', 3)" => "ababab" {
        (text: &str, times: i64) -> String {
            check_size(text.len().saturating_mul(at_least_0(times)))?;
            text.repeat(at_least_0(times))
        }
    }

    /// The characters in reverse order.
    "reverse", "reverse('abc')" => "cba" { (text: &str) -> String { text.chars().rev().collect() } }

    /// The code point of the first character, or 0.
    "ascii", "ascii('A')" => "65" {
        (text: &str) -> i64 { text.chars().next().map_or(0, u32::from).into() }
    }

    /// The character with that code point.
    "chr", "chr(176)" => "°" {
        (code: i64) -> String {
            let character = u32::try_from(code).ok().and_then(char::from_u32);
            character.ok_or_else(|| fault(format!("no character has the code {code}")))?.into()
        }
    }
}

const SPACE: &str = " \t\r\n";

fn count(text: &str) -> i64 {
    text.chars().count() as i64
}

fn size(blob: &Blob) -> Outcome<i64> {
    blob.size().try_into().map_err(|_| overflow())
}

fn any_of(characters: &str) -> impl Fn(char) -> bool {
    move |character| characters.contains(character)
}

/// How many items a substring skips and takes. Places before the first count towards its length.
fn extent(start: i64, length: i64) -> Outcome<(i64, i64)> {
    if length < 0 {
        return Err(fault("a negative length"));
    }
    let skipped = start.saturating_sub(1);
    Ok((skipped, length + skipped.min(0)))
}

fn padding(text: &str, length: i64, fill: &str) -> Outcome<String> {
    let missing = at_least_0(length.saturating_sub(count(text)));
    check_size(missing)?;
    Ok(fill.chars().cycle().take(missing).collect())
}

fn initcap(text: &str) -> String {
    let (mut result, mut is_in_word) = (String::new(), false);
    for character in text.chars() {
        if is_in_word {
            result.extend(character.to_lowercase());
        } else {
            result.extend(character.to_uppercase());
        }
        is_in_word = character.is_alphanumeric();
    }
    result
}

fn field<'a>(text: &'a str, separator: &str, n: i64) -> Outcome<&'a str> {
    let fields = || text.splitn(if separator.is_empty() { 1 } else { usize::MAX }, separator);
    let index = match n {
        0 => return Err(fault("fields count from 1, not 0")),
        1.. => n - 1,
        _ => fields().count() as i64 + n,
    };
    Ok(usize::try_from(index).ok().and_then(|index| fields().nth(index)).unwrap_or_default())
}

fn translate(text: &str, old: &str, new: &str) -> String {
    let (mut replacements, mut new) = (BTreeMap::new(), new.chars());
    for character in old.chars() {
        replacements.entry(character).or_insert(new.next());
    }
    text.chars().filter_map(|c| replacements.get(&c).copied().unwrap_or(Some(c))).collect()
}

fn fill(mut template: &str, values: &[Option<Printed>]) -> Outcome<String> {
    let (mut text, mut position) = (String::new(), 0_usize);
    while let Some((before, after)) = template.split_once('%') {
        append(&mut text, before)?;
        if let Some(rest) = after.strip_prefix('%') {
            text.push('%');
            template = rest;
            continue;
        }
        let (place, rest) =
            Place::parse(after).ok_or_else(|| fault("a `%` that does not start `%s` or `%%`"))?;
        position = place.position.unwrap_or(position + 1);
        let value = position.checked_sub(1).and_then(|index| values.get(index));
        let value = value.ok_or_else(|| fault(format!("there is no value {position}")))?;
        let value = value.as_ref().map_or("", AsRef::as_ref);
        let spaces = padding(value, place.width.saturating_abs(), " ")?;
        let parts = if place.width < 0 { [value, &spaces] } else { [&spaces, value] };
        append(&mut text, &parts.concat())?;
        template = rest;
    }
    Ok(text + template)
}

/// A `%s` in a template.
struct Place {
    position: Option<usize>,
    /// Negative to pad on the right.
    width: i64,
}

impl Place {
    /// Reads what follows the `%`, and gives the rest.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let (options, rest) = text.split_once('s')?;
        let (position, width) = match options.split_once('$') {
            Some((position, width)) => (Some(position.parse().ok()?), width),
            None => (None, options),
        };
        let width = if width.is_empty() { 0 } else { width.parse().ok()? };
        Some((Self { position, width }, rest))
    }
}

/// The first `n` characters, and the rest.
fn split_at(text: &str, n: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(at_least_0(n)).map_or(text.len(), |(index, _)| index))
}
