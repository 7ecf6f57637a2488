//! Writes MessagePack, with the names of fields and variants.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};
use serde::de::value::Error;
use serde::ser::{self, Serialize};

type Result<T = ()> = std::result::Result<T, Error>;

/// Nothing that it does can fail. An error can only be the value's own.
pub struct Writer(pub ByteBuf);

impl Writer {
    /// A variant with fields is a map from its name to them.
    fn variant(&mut self, name: &str) -> &mut Self {
        _ = encode::write_map_len(&mut self.0, 1);
        _ = encode::write_str(&mut self.0, name);
        self
    }

    fn list(&mut self, length: usize) -> Result<&mut Self> {
        _ = encode::write_array_len(&mut self.0, length as u32);
        Ok(self)
    }

    fn map(&mut self, length: usize) -> Result<&mut Self> {
        _ = encode::write_map_len(&mut self.0, length as u32);
        Ok(self)
    }

    /// Leaves room for a length that is known only at the end.
    fn uncounted(&mut self, marker: Marker) -> Items<'_> {
        let bytes = self.0.as_mut_vec();
        bytes.extend([marker.to_u8(), 0, 0, 0, 0]);
        Items { length_at: Some(bytes.len() - 4), count: 0, writer: self }
    }
}

macro_rules! write_by {
    ($($write:ident for $($method:ident($value:ty))+;)*) => {$($(
        fn $method(self, value: $value) -> Result {
            _ = encode::$write(&mut self.0, value.into());
            Ok(())
        }
    )+)*};
}

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items<'a>;
    type SerializeMap = Items<'a>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    write_by! {
        write_bool for serialize_bool(bool);
        write_sint for serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64);
        write_uint for serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64);
        write_f32 for serialize_f32(f32);
        write_f64 for serialize_f64(f64);
        write_str for serialize_str(&str);
        write_bin for serialize_bytes(&[u8]);
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_i128(self, value: i128) -> Result {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_u128(self, value: u128) -> Result {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Result {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        _ = encode::write_nil(&mut self.0);
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        self.list(0).map(drop)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result {
        self.serialize_str(name)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, name: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.variant(name))
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Items<'a>> {
        match length {
            Some(length) => self.list(length).map(Items::counted),
            None => Ok(self.uncounted(Marker::Array32)),
        }
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Items<'a>> {
        match length {
            Some(length) => self.map(length).map(Items::counted),
            None => Ok(self.uncounted(Marker::Map32)),
        }
    }

    fn serialize_tuple(self, length: usize) -> Result<Self> {
        self.list(length)
    }

    fn serialize_tuple_struct(self, _: &str, length: usize) -> Result<Self> {
        self.list(length)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, name: &str, length: usize) -> Result<Self> {
        self.variant(name).list(length)
    }

    fn serialize_struct(self, _: &str, length: usize) -> Result<Self> {
        self.map(length)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, name: &str, length: usize) -> Result<Self> {
        self.variant(name).map(length)
    }
}

/// Serde has a trait for each kind of thing with fields. They differ only in having names or not.
macro_rules! with_fields {
    ($($trait:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$trait for &mut Writer {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result {
                $($name.serialize(&mut **self)?;)?
                value.serialize(&mut **self)
            }

            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

with_fields! {
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

/// The elements of a list, or the entries of a map.
pub struct Items<'a> {
    writer: &'a mut Writer,
    /// Where their number is to go, unless it has been written.
    length_at: Option<usize>,
    count: u32,
}

impl<'a> Items<'a> {
    fn counted(writer: &'a mut Writer) -> Self {
        Self { writer, length_at: None, count: 0 }
    }
}

impl ser::SerializeSeq for Items<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.count += 1;
        value.serialize(&mut *self.writer)
    }

    fn end(self) -> Result {
        if let Some(at) = self.length_at {
            self.writer.0.as_mut_vec()[at..at + 4].copy_from_slice(&self.count.to_be_bytes());
        }
        Ok(())
    }
}

impl ser::SerializeMap for Items<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        ser::SerializeSeq::serialize_element(self, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        value.serialize(&mut *self.writer)
    }

    fn end(self) -> Result {
        ser::SerializeSeq::end(self)
    }
}
