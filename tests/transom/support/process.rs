use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::within;

/// The binary with these arguments, to be run in `folder`, unswayed by the tester's own settings.
/// It speaks no mDNS unless a flag asks for it.
pub fn transom(folder: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_transom"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"TRANSOM_") {
            command.env_remove(name);
        }
    }
    command.env("XDG_STATE_HOME", folder.as_ref().join("state"));
    command.current_dir(folder).args(args).env("TRANSOM_MDNS", "off").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A running process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    pub stdout: Transcript,
    pub stderr: Transcript,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = Transcript::of(child.stdout.take().unwrap());
        let stderr = Transcript::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    pub async fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    /// Closes its standard input, and waits for its end.
    pub async fn end(mut self) -> Ended {
        let status = within("the process to end", self.child.wait()).await.unwrap().code();
        Ended { status, stdout: self.stdout.all().await, stderr: self.stderr.all().await }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends a signal, such as `HUP`.
    pub async fn send(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    /// Sends a signal, such as `TERM`, and waits for the end.
    pub async fn signal(self, signal: &str) -> Ended {
        self.send(signal).await;
        self.end().await
    }
}

impl Ended {
    pub async fn of(command: &mut Command) -> Self {
        Process::start(command).end().await
    }

    /// Asserts the status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn expect(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
    }
}

/// All that a process has written to one stream.
pub struct Transcript(watch::Receiver<String>);

impl Transcript {
    fn of(stream: impl AsyncRead + Unpin + Send + 'static) -> Self {
        let (text, transcript) = watch::channel(String::new());
        tokio::spawn(async move {
            let mut lines = BufReader::new(stream).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                // The harness shows this if the test fails.
                eprintln!("| {line}");
                text.send_modify(|text| text.extend([&line, "\n"]));
            }
        });
        Self(transcript)
    }

    /// Waits for `words`, and returns the rest of the first line that has them.
    pub async fn after(&self, words: &str) -> String {
        let mut transcript = self.0.clone();
        let text = within(words, transcript.wait_for(|text| text.contains(words))).await;
        let text = text.unwrap_or_else(|_| panic!("the process ended without saying {words:?}"));
        text.split_once(words).unwrap().1.lines().next().unwrap().to_owned()
    }

    async fn all(mut self) -> String {
        while within("the output's end", self.0.changed()).await.is_ok() {}
        self.0.borrow().clone()
    }
}
