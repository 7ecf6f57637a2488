mod convert;
mod decode;
mod encode;
mod options;
mod plain;
