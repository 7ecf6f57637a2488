//! Where a column, an input or an output is on the bus: the option `NAME.at`.

use std::str::FromStr;

use transom_sdk::{Error, OptionError, Options, Type, Value, Zone, excerpt};

use crate::address::GroupAddress;
use crate::dpt::Dpt;
use crate::telegram::{Content, Data, Telegram};

/// `1/2/4 1.001 state 1/2/5`
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub address: GroupAddress,
    pub dpt: Dpt,
    /// Where the device reports what it has done.
    pub state: Option<GroupAddress>,
    /// The maker's own mark for "no value".
    null: Option<f64>,
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut words = text.split_whitespace();
        let mut place = Self::from_words(words.next(), words.next())?;
        while let Some(word) = words.next() {
            match (word.to_ascii_lowercase().as_str(), words.next()) {
                ("state", Some(address)) => place.state = Some(address.parse()?),
                ("null", Some(mark)) => {
                    place.null = Value::parse(mark, Type::Float, &Zone::UTC)?.as_f64();
                }
                _ => {
                    let expected = "expected `state ADDRESS` or `null NUMBER`";
                    return Err(Error::new(format!("{expected} at `{}`", excerpt(word))));
                }
            }
        }
        Ok(place)
    }
}

impl Place {
    pub fn from_words(address: Option<&str>, dpt: Option<&str>) -> Result<Self, Error> {
        let address = address.unwrap_or_default().parse()?;
        let dpt = dpt.ok_or_else(|| {
            Error::new(format!("a telegram has no type, so add one, as in '{address} 9.001'"))
        })?;
        Ok(Self { address, dpt: dpt.parse()?, state: None, null: None })
    }

    /// Reads the option `name.at`, if it is there, for a value of type `ty`.
    pub fn read(name: &str, ty: Type, options: &mut Options) -> Result<Option<Self>, OptionError> {
        let key = Options::key(name, "at");
        if !options.has(&key) {
            options.also_known(&[&key]);
            return Ok(None);
        }
        let place: Self = options.required(&key, example(ty))?;
        if !place.dpt.fits(ty) {
            let why = format!("type {} is {}, not {ty}", place.dpt, place.dpt.sql_type());
            return Err(OptionError::invalid(&key, why));
        }
        Ok(Some(place))
    }

    /// The error for a `name` that needs a place and has none.
    pub fn missing(name: &str, ty: Type, options: &Options) -> OptionError {
        options.missing(&Options::key(name, "at"), example(ty))
    }

    /// The address that tells the value.
    pub fn source(&self) -> GroupAddress {
        self.state.unwrap_or(self.address)
    }

    /// The value that `telegram` carries, as a `ty`. A read carries none.
    pub fn value(&self, telegram: &Telegram, ty: Type, zone: &Zone) -> Result<Value, Error> {
        let value = match &telegram.content {
            Content::Read => Ok(Value::Null),
            Content::Response(data) | Content::Write(data) => self.decode(data, ty, zone),
            Content::Secured => Err(Error::new(DATA_SECURE)),
        };
        let Telegram { address, sender, .. } = telegram;
        value.map_err(|why| Error::new(format!("{address} from {sender}: {why}")))
    }

    fn decode(&self, data: &Data, ty: Type, zone: &Zone) -> Result<Value, Error> {
        let mark = self.null.and_then(|mark| self.dpt.encode(&mark.into(), zone).ok());
        let number = |data| self.dpt.decode(data, Type::Float, zone).ok();
        match &mark {
            // The mark is rounded as its sender rounds it.
            Some(mark) if number(mark).is_some_and(|mark| Some(mark) == number(data)) => {
                Ok(Value::Null)
            }
            _ => self.dpt.decode(data, ty, zone),
        }
    }
}

pub const DATA_SECURE: &str = "it is encrypted by KNX Data Secure, which is not supported";

fn example(ty: Type) -> &'static str {
    match ty {
        Type::Boolean => "1/2/3 1.001",
        Type::Integer => "1/2/3 7.001",
        Type::Text => "1/2/3 16.001",
        Type::Date => "1/2/3 11.001",
        Type::Timestamp => "1/2/3 19.001",
        _ => "1/2/3 9.001",
    }
}
