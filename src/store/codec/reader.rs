//! Reads what the writer wrote. The type that is wanted says what comes next, and not the bytes.

use rmp::{Marker, decode};
use serde::de::value::Error;
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

type Result<T> = std::result::Result<T, Error>;

/// The bytes that are yet to be read. It is for our own, whose depth it does not limit.
pub struct Reader<'de>(pub &'de [u8]);

impl<'de> Reader<'de> {
    fn peek(&self) -> Option<Marker> {
        self.0.first().copied().map(Marker::from_u8)
    }

    fn read<T, E>(
        &mut self,
        what: &str,
        read: impl FnOnce(&mut &'de [u8]) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let found = self.peek();
        read(&mut self.0).map_err(|_| expected(what, found))
    }

    fn take(&mut self, length: u32) -> Result<&'de [u8]> {
        self.0.split_off(..length as usize).ok_or_else(|| expected("more bytes", None))
    }

    fn nil(&mut self) -> Result<()> {
        self.read("nothing", decode::read_nil)
    }

    fn boolean(&mut self) -> Result<bool> {
        self.read("a boolean", decode::read_bool)
    }

    fn signed(&mut self) -> Result<i64> {
        self.read("an integer", decode::read_int)
    }

    fn unsigned(&mut self) -> Result<u64> {
        self.read("an integer with no sign", decode::read_int)
    }

    fn wide_signed(&mut self) -> Result<i128> {
        let bytes = self.bytes()?.try_into().map_err(Error::custom)?;
        Ok(i128::from_be_bytes(bytes))
    }

    fn wide_unsigned(&mut self) -> Result<u128> {
        self.wide_signed().map(i128::cast_unsigned)
    }

    fn single(&mut self) -> Result<f32> {
        self.read("a float", decode::read_f32)
    }

    fn double(&mut self) -> Result<f64> {
        self.read("a float", decode::read_f64)
    }

    fn text(&mut self) -> Result<&'de str> {
        let length = self.read("text", decode::read_str_len)?;
        str::from_utf8(self.take(length)?).map_err(Error::custom)
    }

    fn bytes(&mut self) -> Result<&'de [u8]> {
        let length = self.read("bytes", decode::read_bin_len)?;
        self.take(length)
    }

    fn list(&mut self) -> Result<Items<'_, 'de>> {
        Ok(Items { left: self.read("a list", decode::read_array_len)?, reader: self })
    }

    fn map(&mut self) -> Result<Items<'_, 'de>> {
        Ok(Items { left: self.read("a map", decode::read_map_len)?, reader: self })
    }

    /// A variant with fields is a map from its name to them, and any other is just its name.
    fn variant(&mut self) -> Result<Variant<'_, 'de>> {
        let has_fields = self.peek() == Some(Marker::FixMap(1));
        self.take(has_fields.into())?;
        Ok(Variant { reader: self, has_fields })
    }

    /// Passes over a value, such as that of a field which is no longer kept.
    fn skip(&mut self) -> Result<()> {
        let length = decode::MessageLen::len_of(self.0).map_err(|_| expected("a value", None))?;
        self.0.split_off(..length).map(drop).ok_or_else(|| expected("more bytes", None))
    }
}

#[cold]
fn expected(what: &str, found: Option<Marker>) -> Error {
    let found = found.map_or("the end".to_owned(), |marker| format!("{marker:?}"));
    Error::custom(format!("expected {what}, found {found}"))
}

/// Each of the methods named reads in this one way, and shows the visitor nothing else.
macro_rules! read_by {
    ($($read:ident => $visit:ident for $($method:ident)+;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.$read()?)
        }
    )+)*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    read_by! {
        boolean => visit_bool for deserialize_bool;
        signed => visit_i64 for deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        unsigned => visit_u64 for deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        wide_signed => visit_i128 for deserialize_i128;
        wide_unsigned => visit_u128 for deserialize_u128;
        single => visit_f32 for deserialize_f32;
        double => visit_f64 for deserialize_f64;
        text => visit_borrowed_str for deserialize_char deserialize_str deserialize_string;
        text => visit_borrowed_str for deserialize_identifier;
        bytes => visit_borrowed_bytes for deserialize_bytes deserialize_byte_buf;
        list => visit_seq for deserialize_seq;
        map => visit_map for deserialize_map;
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Error::custom("a saved type must say what it expects"))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip()?;
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != Some(Marker::Null) {
            return visitor.visit_some(self);
        }
        self.nil()?;
        visitor.visit_none()
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.nil()?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.list()?.exactly(0)?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self.list()?.exactly(length)?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(self.variant()?)
    }
}

/// The elements of a list, or the entries of a map.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: u32,
}

impl Items<'_, '_> {
    fn exactly(self, length: usize) -> Result<Self> {
        match self.left as usize {
            found if found == length => Ok(self),
            found => Err(Error::custom(format!("expected a list of {length}, found {found}"))),
        }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left as usize)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left as usize)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    has_fields: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn fields(self) -> Result<&'a mut Reader<'de>> {
        if self.has_fields {
            Ok(self.reader)
        } else {
            Err(Error::custom("a variant lacks its fields"))
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self.reader)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        if self.has_fields { self.reader.nil() } else { Ok(()) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.fields()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self.fields()?, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_map(self.fields()?, visitor)
    }
}
