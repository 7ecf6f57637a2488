//! How a journal holds the adapters' types, whose own shape is free to change.

pub mod readings {
    use std::borrow::Cow;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use transom_sdk::{Reading, Value};

    #[derive(Serialize, Deserialize)]
    enum Saved<'a> {
        Row(Cow<'a, [Option<Value>]>),
        Deletion(Cow<'a, [Option<Value>]>),
    }

    pub fn serialize<S: Serializer>(readings: &[Reading], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(readings.iter().map(|reading| match reading {
            Reading::Row(values) => Saved::Row(values.into()),
            Reading::Deletion(values) => Saved::Deletion(values.into()),
            // The engine refuses it, so it is not kept.
            _ => Saved::Row(Cow::default()),
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Reading>, D::Error> {
        let reading = |saved| match saved {
            Saved::Row(values) => Reading::Row(values.into_owned()),
            Saved::Deletion(values) => Reading::Deletion(values.into_owned()),
        };
        Ok(Vec::<Saved>::deserialize(from)?.into_iter().map(reading).collect())
    }
}

pub mod answer {
    use std::borrow::Cow;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use transom_sdk::{CallError, Error, Value};

    type Answer = Result<Vec<Vec<Value>>, CallError>;

    #[derive(Serialize, Deserialize)]
    enum Saved<'a> {
        Rows(Cow<'a, [Vec<Value>]>),
        Refused(String),
        Unreachable(String),
        Lost(String),
        Unclear(String),
    }

    pub fn serialize<S: Serializer>(answer: &Answer, to: S) -> Result<S::Ok, S::Error> {
        let saved = match answer {
            Ok(rows) => Saved::Rows(rows.into()),
            Err(CallError::Refused(why)) => Saved::Refused(why.to_string()),
            Err(CallError::Unreachable(why)) => Saved::Unreachable(why.to_string()),
            Err(CallError::Lost(why)) => Saved::Lost(why.to_string()),
            Err(why) => Saved::Unclear(why.to_string()),
        };
        saved.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Answer, D::Error> {
        Ok(match Saved::deserialize(from)? {
            Saved::Rows(rows) => Ok(rows.into_owned()),
            Saved::Refused(why) => Err(CallError::Refused(Error::new(why))),
            Saved::Unreachable(why) => Err(CallError::Unreachable(Error::new(why))),
            Saved::Lost(why) => Err(CallError::Lost(Error::new(why))),
            Saved::Unclear(why) => Err(CallError::Unclear(Error::new(why))),
        })
    }
}
