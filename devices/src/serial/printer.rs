//! A sensor that prints lines of text.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Firmware;

/// A sensor's `println`. Clones are the same sensor.
#[derive(Debug, Clone, Default)]
pub struct Printer {
    prompt: Option<String>,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Printer {
    /// One that prints only when it hears `prompt`, and then its latest line.
    pub fn prompted_by(prompt: impl Into<String>) -> Self {
        Self { prompt: Some(prompt.into()), lines: Arc::default() }
    }

    /// Prints a line, and ends it with CR LF. With no power, it is lost.
    pub fn print(&self, line: impl Into<String>) {
        let mut lines = self.lines.lock();
        if self.prompt.is_some() {
            lines.clear();
        }
        lines.push(line.into() + "\r\n");
    }

    pub(super) fn boot(self) -> impl Firmware {
        if self.prompt.is_none() {
            self.lines.lock().clear();
        }
        Running { printer: self, heard: Vec::new() }
    }
}

struct Running {
    printer: Printer,
    heard: Vec<u8>,
}

impl Firmware for Running {
    fn hear(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let Some(prompt) = &self.printer.prompt else { return Vec::new() };
        let mut said = Vec::new();
        for &byte in bytes {
            self.heard.push(byte);
            self.heard.drain(..self.heard.len().saturating_sub(prompt.len()));
            if self.heard == prompt.as_bytes() {
                said.extend(self.printer.lines.lock().iter().cloned().map(String::into_bytes));
            }
        }
        said
    }

    fn tick(&mut self) -> Vec<Vec<u8>> {
        match self.printer.prompt {
            Some(_) => Vec::new(),
            None => self.printer.lines.lock().drain(..).map(String::into_bytes).collect(),
        }
    }
}
