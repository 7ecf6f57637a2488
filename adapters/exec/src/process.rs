//! Runs one program to its end.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use transom_sdk::{CallError, Error, excerpt};

pub const LARGEST_ANSWER: usize = 16 << 20;
/// How much of the end of standard error is kept.
const LARGEST_COMPLAINT: usize = 4 << 10;

/// Feeds `input` to the command, and gives its standard output if it succeeds.
pub async fn run(
    mut command: Command,
    input: &[u8],
    label: &str,
    may_quote: bool,
) -> Result<Vec<u8>, CallError> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = (command.spawn())
        .map_err(|why| CallError::Unreachable(Error::new(format!("cannot run {label}: {why}"))))?;
    let (status, answer, complaint) = (Group(child).finish(input).await)
        .map_err(|why| CallError::Unclear(Error::new(format!("{label} was stopped: {why}"))))?;
    let last_line = complaint.trim_ascii().rsplit(|&byte| byte == b'\n').next();
    let cause = last_line.filter(|line| may_quote && !line.is_empty());
    let cause = cause.map(|line| format!(": {}", excerpt(line))).unwrap_or_default();
    tracing::debug!("{label} ended with {status}{cause}");
    let error = Error::new(format!("{label} ended with {status}{cause}"));
    match status.code() {
        Some(0) => Ok(answer),
        Some(_) => Err(CallError::Refused(error)),
        None => Err(CallError::Unclear(error)),
    }
}

/// A process that leads its own group. If it is abandoned, so is all that it started.
pub struct Group(pub Child);

impl Group {
    /// How it ended, if it does so in time.
    pub async fn status_within(&mut self, time: Duration) -> Option<ExitStatus> {
        tokio::time::timeout(time, self.0.wait()).await.ok()?.ok()
    }

    async fn finish(mut self, input: &[u8]) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let pipes = (self.0.stdin.take(), self.0.stdout.take(), self.0.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let feed = async move {
            // A program that has all it needs from its arguments may leave its input unread.
            _ = stdin.write_all(input).await;
            Ok(())
        };
        let ((), answer, complaint) =
            tokio::try_join!(feed, read_answer(stdout), read_end(stderr))?;
        Ok((self.0.wait().await?, answer, complaint))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It has an id only until it is waited for, so the id cannot be another's by now.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn read_answer(pipe: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    if pipe.take(LARGEST_ANSWER as u64 + 1).read_to_end(&mut answer).await? > LARGEST_ANSWER {
        return Err(io::Error::other("it wrote more than 16 MiB"));
    }
    Ok(answer)
}

async fn read_end(mut pipe: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut end = Vec::with_capacity(2 * LARGEST_COMPLAINT);
    while pipe.read_buf(&mut end).await? > 0 {
        end.drain(..end.len().saturating_sub(LARGEST_COMPLAINT));
    }
    Ok(end)
}
