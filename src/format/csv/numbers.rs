//! Numbers with a decimal comma, or with their digits in groups.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use transom_sdk::excerpt;

use super::{Delimiter, hint_help};

/// What stands between groups of digits, beside the mark that is not the decimal one.
const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(
    Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The mark that these cells can only have.
    pub(super) fn infer<'a>(
        cells: impl Iterator<Item = &'a str>,
        delimiter: Delimiter,
    ) -> Option<Self> {
        let mut shown = cells.filter(|cell| cell.contains(['.', ','])).filter_map(|cell| {
            match (Self::Point.read(cell), Self::Comma.read(cell)) {
                (Some(_), None) => Some(Self::Point),
                (None, Some(_)) => Some(Self::Comma),
                _ => None,
            }
        });
        match shown.next() {
            Some(first) => shown.all(|other| other == first).then_some(first),
            // Where the comma is decimal, spreadsheets do not put it between cells.
            None => (delimiter == Delimiter::Comma).then_some(Self::Point),
        }
    }

    /// `text` with a decimal point and no groups, if it is a number under this mark.
    fn read(self, text: &str) -> Option<String> {
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let unsigned = text.trim_start_matches(['-', '−', '+']);
        let sign = match &text[..text.len() - unsigned.len()] {
            "" | "+" => "",
            "-" | "−" => "-",
            _ => return None,
        };
        let (mantissa, exponent) =
            unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let groups: Vec<&str> =
            whole.split(|c| c == other || GROUP_SEPARATORS.contains(&c)).collect();
        let is_grouped_well = match groups.as_slice() {
            [first, middle @ .., last] => {
                // Two digits to a group, but for the last, is the Indian way.
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && middle.iter().all(|group| (2..=3).contains(&group.len()))
                    && last.len() == 3
            }
            _ => true,
        };
        let point = if fraction.is_empty() { "" } else { "." };
        let plain = format!("{sign}{}{point}{fraction}{exponent}", groups.concat());
        (is_grouped_well && plain.parse::<f64>().is_ok() && !fraction.contains(other))
            .then_some(plain)
    }
}

/// `text` as a program would write it. What is no number is left for its reader to refuse.
pub fn plain(text: &str, decimal: Option<Decimal>) -> Result<Cow<'_, str>, String> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(text.into());
    }
    match (Decimal::Point.read(text), Decimal::Comma.read(text), decimal) {
        (Some(point), Some(comma), None) if point != comma => {
            let fix = hint_help("decimal", ["point", "comma"]);
            Err(format!("`{}` may be {point} or {comma}; {fix}", excerpt(text)))
        }
        (_, Some(number), Some(Decimal::Comma)) | (Some(number), ..) | (_, Some(number), _) => {
            Ok(number.into())
        }
        (None, None, _) => Ok(text.into()),
    }
}
