use std::collections::BTreeMap;

use serde::{Deserialize, Serializer};
use transom_sdk::{Blob, Value};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapped(u8);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pair(char, ());

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Bare,
    Integers(i8, i64, u64, i128, u128),
    Floats { single: f32, double: f64 },
    Structs(Unit, Wrapped, Pair),
    Map(BTreeMap<(bool, String), Option<Shape>>),
    Values(Vec<Value>),
}

fn every_shape() -> Vec<Shape> {
    vec![
        Shape::Integers(-1, i64::MIN, u64::MAX, i128::MIN, u128::MAX),
        Shape::Floats { single: 0.1, double: f64::NEG_INFINITY },
        Shape::Structs(Unit, Wrapped(200), Pair('é', ())),
        Shape::Map(
            [((true, "é".repeat(200)), Some(Shape::Bare)), ((false, "".into()), None)].into(),
        ),
        Shape::Values(vec![Value::Null, Blob::new("photo").into(), serde_json::json!([{}]).into()]),
    ]
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut reader = Reader(bytes);
    let value = T::deserialize(&mut reader).map_err(|why| why.to_string())?;
    reader.0.is_empty().then_some(value).ok_or_else(|| "bytes are left".to_owned())
}

#[test]
fn every_shape_is_read_as_it_was_written() {
    assert_eq!(read(&encode(&every_shape())), Ok(every_shape()));
}

#[test]
fn a_field_may_be_added_or_given_up() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct New {
        kept: Option<Shape>,
        #[serde(default)]
        added: u8,
    }
    #[derive(Serialize)]
    struct Saved {
        given_up: Vec<Shape>,
        kept: Shape,
    }
    let saved = encode(&Saved { given_up: every_shape(), kept: Shape::Bare });
    assert_eq!(read(&saved), Ok(New { kept: Some(Shape::Bare), added: 0 }));
}

#[test]
fn another_shape_is_refused() {
    assert_eq!(read::<String>(&encode(&7)).unwrap_err(), "expected text, found FixPos(7)");
    assert_eq!(read::<(u8, u8)>(&encode(&[1; 3])).unwrap_err(), "expected a list of 2, found 3");
    assert_eq!(read::<Shape>(&encode(&"Map")).unwrap_err(), "a variant lacks its fields");
    assert!(read::<u8>(&encode(&256)).is_err() && read::<u64>(&encode(&-1)).is_err());
}

#[test]
fn what_it_reads_of_damaged_bytes_is_what_rmp_serde_reads() {
    let (whole, mut random) = (encode(&every_shape()), fastrand::Rng::with_seed(1));
    for length in 0..whole.len() {
        assert!(read::<Vec<Shape>>(&whole[..length]).is_err());
    }
    for _ in 0..20_000 {
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] = random.u8(..);
        if let Ok(ours) = read::<Vec<Shape>>(&damaged) {
            let theirs: Vec<Shape> = rmp_serde::from_slice(&damaged).unwrap();
            assert_eq!(encode(&ours), encode(&theirs));
        }
    }
}

#[test]
fn the_bytes_are_those_that_rmp_serde_writes() {
    assert_eq!(encode(&every_shape()), rmp_serde::to_vec_named(&every_shape()).unwrap());
}

#[test]
fn a_list_or_a_map_need_not_know_its_length() {
    let mut writer = Writer(Default::default());
    let even = || (0..6_u8).filter(|n| n % 2 == 0);
    writer.collect_seq(even()).unwrap();
    writer.collect_map(even().zip("abc".chars())).unwrap();
    let mut reader = Reader(writer.0.as_slice());
    assert_eq!(Vec::<u8>::deserialize(&mut reader), Ok(vec![0, 2, 4]));
    assert_eq!(BTreeMap::deserialize(&mut reader), Ok([(0, 'a'), (2, 'b'), (4, 'c')].into()));
}

#[test]
fn any_flipped_bit_or_cut_is_noticed() {
    let packed = pack(b"what the building knows");
    assert_eq!(unpack(&packed).unwrap(), b"what the building knows");
    for bit in 0..packed.len() * 8 {
        let mut damaged = packed.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(unpack(&damaged).is_err() && unpack(&packed[..bit / 8]).is_err());
    }
}

#[test]
fn blobs_are_found_wherever_they_are() {
    let [a, b] = ["a", "b"].map(Blob::new);
    let handle = Value::from(Blob::handle(b.digest(), 1, "image/jpeg"));
    let state = (vec![Value::from("digest"), a.clone().into()], Some([handle]));
    assert_eq!(digests_in(&state), [a.digest(), b.digest()].into());
}
