//! Finds our jar on the cluster, or puts it there. A JobManager forgets its jars when it restarts.

use std::path::Path;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use transom_sdk::Error;

use crate::fingerprint;
use crate::rest::Rest;

const NAME: &str = "transom-flink";
/// A jar holds the names of its classes uncompressed.
const MAIN_CLASS: &[u8] = b"transom/flink/Runner.class";
const LARGEST: u64 = 16 << 20;

#[derive(Deserialize)]
struct Uploads {
    files: Vec<Upload>,
}

#[derive(Deserialize)]
struct Upload {
    id: String,
    name: String,
    uploaded: i64,
}

/// The ID on the cluster of the jar at `path`, or with no path of the last that somebody uploaded.
pub async fn provide(rest: &Rest, path: Option<&Path>) -> Result<String, Error> {
    let Some(path) = path else {
        return newest(rest, NAME).await?.ok_or_else(|| {
            let advice = format!("upload it there, or add jar = '/path/to/{NAME}.jar'");
            Error::new(format!("Flink at {} has no {NAME}.jar: {advice}", rest.address()))
        });
    };
    let content = read(path).await?;
    let name = format!("{NAME}-{}.jar", fingerprint(&content));
    if let Some(id) = newest(rest, &name).await? {
        return Ok(id);
    }
    upload(rest, &name, &content).await?;
    let id = newest(rest, &name).await?;
    id.ok_or_else(|| Error::new(format!("Flink at {} did not keep the jar", rest.address())))
}

async fn newest(rest: &Rest, prefix: &str) -> Result<Option<String>, Error> {
    let Uploads { files } = rest.get("jars").await?;
    let ours = files.into_iter().filter(|file| file.name.starts_with(prefix));
    Ok(ours.max_by_key(|file| file.uploaded).map(|file| file.id))
}

/// Refuses any other file, so that the option cannot send one away.
async fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let unreadable = |why| Error::new(format!("cannot read the jar {}: {why}", path.display()));
    let found = tokio::fs::metadata(path).await.map_err(unreadable)?;
    if found.is_file() && found.len() <= LARGEST {
        let content = tokio::fs::read(path).await.map_err(unreadable)?;
        let has_main_class = content.windows(MAIN_CLASS.len()).any(|bytes| bytes == MAIN_CLASS);
        if content.starts_with(b"PK") && has_main_class {
            return Ok(content);
        }
    }
    Err(Error::new(format!("{} is not a jar that build-jar made", path.display())))
}

async fn upload(rest: &Rest, name: &str, content: &[u8]) -> Result<(), Error> {
    // No file holds its own hash.
    let boundary = fingerprint(content);
    let head = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"jarfile\"; filename=\"{name}\"\r\n\
         Content-Type: application/x-java-archive\r\n\r\n"
    );
    let body = [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    let request = rest.request(Method::POST, "jars/upload")?.body(body);
    let form = format!("multipart/form-data; boundary={boundary}");
    rest.send::<serde::de::IgnoredAny>(request.header(CONTENT_TYPE, form)).await.map(drop)
}
