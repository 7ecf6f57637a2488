//! A quick, seeded stand-in for a fuzzer.

#![expect(clippy::expect_used, reason = "a test that cannot be set up must fail")]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use fastrand::Rng;

/// What tends to sit on the edge of a parser's cases.
const ODDITIES: [&[u8]; 12] = [
    b"\0",
    b"\xFF",
    b"\x80\0",
    b"\r\n",
    b"-",
    b"\"",
    b"1e308",
    b"4294967296",
    b"9223372036854775807",
    "é".as_bytes(),
    "İ".as_bytes(),
    "\u{feff}".as_bytes(),
];

/// Hands `target` each file in the folder `seeds`, and then `rounds` mutants of them, the same on
/// every run. `TRANSOM_MUTANTS` sets another number. If `target` panics, its input is printed.
pub fn mutate(seeds: impl AsRef<Path>, rounds: usize, target: impl Fn(&[u8])) {
    let entries = std::fs::read_dir(seeds).expect("the folder of seeds exists");
    let read = |entry: std::io::Result<std::fs::DirEntry>| std::fs::read(entry?.path());
    let mut seeds: Vec<_> = entries.map(read).collect::<Result<_, _>>().expect("seeds are files");
    assert!(!seeds.is_empty(), "there are no seeds");
    seeds.sort();

    let rounds = std::env::var("TRANSOM_MUTANTS").map_or(rounds, |n| n.parse().expect("a number"));
    let mut rng = Rng::with_seed(1);
    let mutants = std::iter::repeat_with(|| mutant(&seeds, &mut rng)).take(rounds);
    for input in seeds.iter().cloned().chain(mutants) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| target(&input))) {
            eprintln!("the input was b\"{}\"", input.escape_ascii());
            resume_unwind(panic);
        }
    }
}

fn mutant(seeds: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seeds[rng.usize(..seeds.len())].clone();
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..=bytes.len());
        let removed = match rng.u8(..8) {
            0 => bytes.len(),
            1..4 => 0,
            _ => rng.usize(1..=4),
        };
        let added = match rng.u8(..4) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => ODDITIES[rng.usize(..ODDITIES.len())].to_vec(),
            _ => {
                let donor = &seeds[rng.usize(..seeds.len())];
                donor
                    .iter()
                    .skip(rng.usize(..=donor.len()))
                    .take(rng.usize(1..16))
                    .copied()
                    .collect()
            }
        };
        bytes.splice(start..bytes.len().min(start + removed), added);
    }
    bytes
}
