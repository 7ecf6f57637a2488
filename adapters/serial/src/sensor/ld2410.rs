//! The LD2410's reports. It does no I/O.

use serde_json::json;
use transom_sdk::Error;

use super::Reading;

const HEADER: [u8; 4] = [0xF4, 0xF3, 0xF2, 0xF1];
const FOOTER: [u8; 4] = [0xF8, 0xF7, 0xF6, 0xF5];
const LONGEST_BODY: u8 = 64;

/// The keys of a reading.
pub const FIELDS: [&str; 8] = [
    "present",
    "moving",
    "still",
    "distance",
    "moving_distance",
    "moving_energy",
    "still_distance",
    "still_energy",
];

/// Finds reports in a stream of bytes.
#[derive(Default)]
pub struct Reader {
    pending: Vec<u8>,
    /// Bytes that were in no frame. They are not counted before the first: a port opens anywhere.
    skipped: Option<usize>,
}

enum Scan<'a> {
    Frame(&'a [u8]),
    Incomplete,
    Noise,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Result<Reading, Error>> {
        self.pending.extend(bytes);
        let (mut found, mut start) = (Vec::new(), 0);
        loop {
            match scan(&self.pending[start..]) {
                Scan::Incomplete => break,
                Scan::Noise => {
                    start += 1;
                    self.skipped = self.skipped.map(|skipped| skipped.saturating_add(1));
                }
                Scan::Frame(body) => {
                    start += HEADER.len() + 2 + body.len() + FOOTER.len();
                    if let Some(skipped @ 1..) = self.skipped.replace(0) {
                        found.push(Err(Error::new(format!("skipped {skipped} bytes of noise"))));
                    }
                    found.extend(report(body).transpose());
                }
            }
        }
        self.pending.drain(..start);
        found
    }
}

fn scan(bytes: &[u8]) -> Scan<'_> {
    match bytes.strip_prefix(&HEADER) {
        None if HEADER.starts_with(bytes) => Scan::Incomplete,
        Some([] | [_]) => Scan::Incomplete,
        Some(&[length @ ..=LONGEST_BODY, 0, ref rest @ ..]) => {
            match rest.get(..usize::from(length) + FOOTER.len()) {
                Some(frame) => frame.strip_suffix(&FOOTER).map_or(Scan::Noise, Scan::Frame),
                None => Scan::Incomplete,
            }
        }
        _ => Scan::Noise,
    }
}

/// Gives nothing while the radar calibrates itself.
fn report(body: &[u8]) -> Result<Option<Reading>, Error> {
    let &[1 | 2, 0xAA, state, m0, m1, moving_energy, s0, s1, still_energy, d0, d1, .., 0x55, 0] =
        body
    else {
        return Err(Error::new("a report is not laid out as an LD2410's"));
    };
    let metres = |low, high| f64::from(u16::from_le_bytes([low, high])) / 100.0;
    // A distance is sent even for a target that is not there.
    let (is_moving, is_still) = (state & 1 != 0, state & 2 != 0);
    let reading = json!({
        "present": state != 0,
        "moving": is_moving,
        "still": is_still,
        "distance": (state != 0).then(|| metres(d0, d1)),
        "moving_distance": is_moving.then(|| metres(m0, m1)),
        "moving_energy": moving_energy,
        "still_distance": is_still.then(|| metres(s0, s1)),
        "still_energy": still_energy,
    });
    Ok((state <= 3).then(|| Reading { json: reading.to_string(), state: Some(state) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::hex;

    const BASIC: &str = "F4 F3 F2 F1 0D 00 02 AA 03 96 00 48 36 01 28 A0 00 55 00 F8 F7 F6 F5";
    const ENGINEERING: &str = "F4 F3 F2 F1 23 00 01 AA 03 96 00 48 36 01 28 A0 00 08 08
        0A 19 48 1E 08 05 04 03 02 00 00 23 26 28 0C 06 05 04 80 01 55 00 F8 F7 F6 F5";
    const BOTH: &str = r#"{"present":true,"moving":true,"still":true,"distance":1.6,"moving_distance":1.5,"moving_energy":72,"still_distance":3.1,"still_energy":40}"#;

    fn read(stream: &str, piece: usize) -> Vec<String> {
        let (mut reader, stream) = (Reader::default(), hex(stream));
        let found = stream.chunks(piece).flat_map(|bytes| reader.feed(bytes));
        found.map(|it| it.map_or_else(|why| why.to_string(), |reading| reading.json)).collect()
    }

    #[test]
    fn reports_are_found_however_they_are_cut_up_or_broken() {
        let broken = &BASIC[..30];
        let stream = format!("00 F8 F7 F6 F5 {BASIC} {broken} F4 F3 F2 F1 FF FF {ENGINEERING}");
        for piece in 1..60 {
            assert_eq!(read(&stream, piece), [BOTH, "skipped 16 bytes of noise", BOTH]);
        }
        assert!(FIELDS.iter().all(|field| BOTH.contains(&format!("\"{field}\""))));
    }

    #[test]
    fn the_state_says_which_distances_count() {
        let in_state = |state| read(&BASIC.replace("AA 03", state), 64);
        assert!(in_state("AA 02")[0].contains(r#""moving_distance":null"#));
        assert!(in_state("AA 00")[0].starts_with(r#"{"present":false"#));
        assert_eq!(in_state("AA 05"), [""; 0]);
    }
}
