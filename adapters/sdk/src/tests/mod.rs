mod convert;
mod decode;
mod encode;
mod oddities;
mod options;
mod plain;
