//! A sink for Transom that appends a line to a file for each change.

mod appender;
mod csv;
mod name;

use std::sync::Arc;

use tokio::sync::Mutex;
use transom_sdk::{Adapter, Change, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Sink, SinkError};

use appender::Appender;
use csv::Csv;
use name::Name;

/// `USING file`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct File;

impl Adapter for File {
    fn name(&self) -> &'static str {
        "file"
    }

    fn rules_file_only(&self) -> bool {
        true
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        let name = Name::new(options)?;
        let is_csv =
            options.choice("format", &[("jsonl", false), ("json", false), ("csv", true)])?;
        // `check` cannot see a path from env(), so the other options tell too.
        let seems_csv = name.suggests_csv() || options.has("delimiter") || options.has("bom");
        let (form, header) = if is_csv.unwrap_or(seems_csv) {
            let csv = Csv::new(schema, options, name.has_extension("tsv"))?;
            let header = csv.header();
            (Form::Csv(csv), Some(header))
        } else {
            (Form::Lines(Encoder::new(schema, options)?), None)
        };
        Ok(Box::new(FileSink { name, form, appender: Arc::new(Mutex::new(Appender::new(header))) }))
    }
}

enum Form {
    Lines(Encoder),
    Csv(Csv),
}

impl Form {
    /// Nothing for a row that left, where a `payload` has no way to say so.
    fn line(&self, change: &Change) -> Option<Vec<u8>> {
        match self {
            Self::Csv(csv) => Some(csv.line(change).into()),
            Self::Lines(encoder) => {
                let message = encoder.encode(change).content;
                // A value in a text template must not pass for a line of its own.
                let flat =
                    message.iter().map(|&b| if matches!(b, b'\n' | b'\r') { b' ' } else { b });
                (!message.is_empty()).then(|| flat.chain(*b"\n").collect())
            }
        }
    }
}

struct FileSink {
    name: Name,
    form: Form,
    appender: Arc<Mutex<Appender>>,
}

impl FileSink {
    /// Work that hangs on a dead disk keeps the lock, so that attempts do not pile up as threads.
    async fn on_disk(
        &self,
        work: impl FnOnce(&mut Appender) -> std::io::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let mut appender = self.appender.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut appender)).await?
    }
}

#[transom_sdk::async_trait]
impl Sink for FileSink {
    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let Some(line) = self.form.line(change) else { return Ok(()) };
        let path = self.name.at(change.at).map_err(SinkError::Refused)?;
        let label = self.name.label(&path);
        let written = self.on_disk(move |appender| appender.append(&path, &line)).await;
        written.map_err(|why| SinkError::Away(Error::new(format!("cannot write {label}: {why}"))))
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let synced = self.on_disk(Appender::sync).await;
        synced.map_err(|why| Error::new(format!("cannot get the file onto its disk: {why}")))
    }
}
