//! Appends whole lines to a file that others may move, empty or delete at any time.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// How far back the start of a torn line is looked for.
const TAIL_BYTES: u64 = 64 << 10;

/// The first line of a CSV file.
pub struct Header {
    pub text: String,
    pub has_mark: bool,
}

pub struct Appender {
    header: Option<Header>,
    open: Option<Open>,
}

struct Open {
    file: File,
    identity: (u64, u64),
    is_regular: bool,
    is_synced: bool,
    /// The folder whose entry for the file may not be on disk yet.
    unsynced_folder: Option<PathBuf>,
}

impl Appender {
    pub fn new(header: Option<Header>) -> Self {
        Self { header, open: None }
    }

    /// Writes all of `line`, or none of it.
    pub fn append(&mut self, path: &Path, line: &[u8]) -> io::Result<()> {
        let named = path.metadata().ok().map(|metadata| identity(&metadata));
        let open = match &mut self.open {
            Some(open) if Some(open.identity) == named => open,
            other => {
                // The disk that it is on may be gone, which must not keep the new file waiting.
                _ = other.take().map(|mut old| old.sync());
                other.insert(Open::at(path, self.header.as_ref())?)
            }
        };
        let length = open.file.metadata()?.len();
        let header = self.header.as_ref().filter(|_| length == 0 && open.is_regular);
        let header = header.map(|Header { text, has_mark }| {
            format!("{}{text}\n", if *has_mark { BYTE_ORDER_MARK } else { "" })
        });
        open.is_synced = false;
        let bytes = [header.unwrap_or_default().as_bytes(), line].concat();
        open.file.write_all(&bytes).inspect_err(|_| _ = open.file.set_len(length))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.open.as_mut().map_or(Ok(()), Open::sync)
    }
}

impl Open {
    fn at(path: &Path, header: Option<&Header>) -> io::Result<Self> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() > 0 {
            header.map_or(Ok(()), |header| check_header(&file, metadata.len(), &header.text))?;
            end_last_line(&mut file, metadata.len(), header.is_some())?;
        }
        Ok(Self {
            file,
            identity: identity(&metadata),
            is_regular: metadata.is_file(),
            is_synced: false,
            unsynced_folder: Some(folder.to_owned()),
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.is_regular && !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
            // Some file systems cannot do this, and the folder may have been moved.
            _ = self.unsynced_folder.take().map(|folder| File::open(folder)?.sync_all());
        }
        Ok(())
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn read(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

/// Rows under the wrong headings would be misread for good.
fn check_header(file: &File, length: u64, header: &str) -> io::Result<()> {
    let start = read(file, 0, length.min((BYTE_ORDER_MARK.len() + header.len() + 1) as u64))?;
    let start = start.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&start);
    match start.strip_prefix(header.as_bytes()) {
        Some([] | [b'\n' | b'\r', ..]) => Ok(()),
        _ => Err(io::Error::other(format!(
            "its first line is not `{header}`; move it aside, and a new one is begun"
        ))),
    }
}

/// A power cut can tear the last line. It is left for people to see, but must not spoil the next.
fn end_last_line(file: &mut File, length: u64, is_csv: bool) -> io::Result<()> {
    let tail = read(file, length.saturating_sub(TAIL_BYTES), length)?;
    let torn = tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_in_quotes = is_csv && torn.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
    match torn {
        [] => Ok(()),
        _ if is_in_quotes => file.write_all(b"\"\n"),
        _ => file.write_all(b"\n"),
    }
}
