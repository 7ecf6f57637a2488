use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Process, folder, transom, within};

pub fn client() -> Client {
    #[expect(deprecated, reason = "ring is what the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// `transom run` on free ports of loopback.
pub struct Gateway {
    pub process: Process,
    pub url: String,
    /// Where it runs.
    pub folder: TempDir,
    client: Client,
}

impl Gateway {
    pub async fn start(rules: &str) -> Self {
        Self::start_with(rules, |command| command).await
    }

    /// Waits until it is ready.
    pub async fn start_with(rules: &str, adjust: impl Fn(&mut Command) -> &mut Command) -> Self {
        let gateway = Self::launch(rules, adjust).await;
        gateway.process.stderr.after("INFO ready").await;
        gateway
    }

    /// Waits only until it listens for HTTP.
    pub async fn launch(rules: &str, adjust: impl Fn(&mut Command) -> &mut Command) -> Self {
        Self::launch_in(folder(&[("rules.sql", rules)]), adjust).await
    }

    /// Starts on the rules and the data that an earlier one left, and waits until it is ready.
    pub async fn resume(folder: TempDir, adjust: impl Fn(&mut Command) -> &mut Command) -> Self {
        let gateway = Self::launch_in(folder, adjust).await;
        gateway.process.stderr.after("INFO ready").await;
        gateway
    }

    /// Ends it with a signal, such as `KILL`.
    pub async fn end(self, signal: &str) -> TempDir {
        let ended = self.process.signal(signal).await;
        assert_eq!(ended.status, (signal != "KILL").then_some(0), "{ended:#?}");
        self.folder
    }

    pub async fn restart(self, signal: &str) -> Self {
        Self::resume(self.end(signal).await, |command| command).await
    }

    async fn launch_in(folder: TempDir, adjust: impl Fn(&mut Command) -> &mut Command) -> Self {
        let mut command = transom(&folder, &["run", "rules.sql"]);
        command.env("TRANSOM_LISTEN", "127.0.0.1:0").env("TRANSOM_MQTT_LISTEN", "127.0.0.1:0");
        command.env("TRANSOM_ZONE", "UTC").env("TMPDIR", folder.path());
        let process = Process::start(adjust(&mut command));
        let url = format!("http://{}", process.stderr.after("listening on http://").await);
        Self { process, url, folder, client: client() }
    }

    /// The URL of its embedded broker.
    pub async fn broker(&self) -> String {
        self.process.stderr.after("the MQTT broker listens on ").await
    }

    /// A command that talks to it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = transom(&self.folder, args);
        command.env("TRANSOM_URL", &self.url);
        command
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).body(body)
    }

    pub fn put(&self, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.client.put(format!("{}{path}", self.url)).body(body)
    }

    /// The status and the JSON of the response. An error must be a problem.
    pub async fn answer(request: RequestBuilder) -> (u16, Value) {
        let response = within("a response", request.send()).await.unwrap();
        let status = response.status().as_u16();
        let media_type = if status < 400 { "application/json" } else { "application/problem+json" };
        assert_eq!(response.headers()["content-type"], media_type, "{status}");
        (status, response.json().await.unwrap())
    }

    /// The JSON of a response that must be a success.
    pub async fn success(request: RequestBuilder) -> Value {
        let (status, body) = Self::answer(request).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// The rows of the last of these statements.
    pub async fn sql(&self, statements: &str) -> Value {
        let body = Self::success(self.post("/v1/sql", statements.to_owned())).await;
        body["results"].as_array().unwrap().last().unwrap()["rows"].clone()
    }

    pub async fn rows(&self, table: &str) -> Value {
        Self::success(self.get(&format!("/v1/tables/{table}/rows"))).await
    }

    pub async fn insert(&self, table: &str, rows: Value) {
        Self::success(self.post(&format!("/v1/tables/{table}/rows"), rows.to_string())).await;
    }

    pub async fn watch(&self, table: &str) -> Lines {
        Lines::of(self.get(&format!("/v1/tables/{table}/changes"))).await
    }
}

/// The lines of a response that goes on.
pub struct Lines {
    response: Response,
    pending: std::collections::VecDeque<u8>,
}

impl Lines {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap().error_for_status().unwrap();
        Self { response, pending: Default::default() }
    }

    pub async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.pending.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8(self.pending.drain(..=end).collect()).unwrap();
                return Some(line.trim_end().to_owned());
            }
            self.pending.extend(within("a change", self.response.chunk()).await.unwrap()?);
        }
    }

    pub async fn json(&mut self) -> Value {
        self.line().await.expect("the response goes on").parse().unwrap()
    }

    /// The row of the next change, which must be of this `op`.
    pub async fn row(&mut self, op: &str) -> Value {
        let mut change = self.json().await;
        assert_eq!(change["op"], op, "{change}");
        change["row"].take()
    }

    /// Skips to the next row that arrives and is wanted.
    pub async fn find(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut change = self.json().await;
            if change["op"] == "+" && is_wanted(&change["row"]) {
                return change["row"].take();
            }
        }
    }
}
