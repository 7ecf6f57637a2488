//! HTTPS, from a private authority: to the gateway, and from it to devices and webhooks.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;
use transom_mdns::{Interfaces, Mdns};

use crate::support::{Ended, Gateway, Process, folder, transom};

/// Writes a new authority as `ca.pem`, and from it `cert.pem` and `key.pem` for `host`.
fn certify(folder: &TempDir, host: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "The building's authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority);
    let texts = [authority.pem(), certificate.unwrap().pem(), key.serialize_pem()];
    for (name, text) in ["ca.pem", "cert.pem", "key.pem"].into_iter().zip(texts) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
}

/// A gateway that speaks HTTPS.
struct Secure {
    _process: Process,
    url: String,
    folder: TempDir,
}

impl Secure {
    async fn start(host: &str) -> Self {
        let config = "rules = 'rules.sql'\ntls-cert = 'cert.pem'\ntls-key = 'key.pem'";
        let folder = folder(&[("rules.sql", "CREATE TABLE t (n INTEGER)"), ("run.toml", config)]);
        certify(&folder, host);
        let run = ["run", "--config=run.toml", "--listen=127.0.0.1:0", "--admin-token=s3cret"];
        let process = Process::start(transom(&folder, &run).env("TMPDIR", folder.path()));
        let url = process.stderr.after("listening on ").await;
        process.stderr.after("INFO ready").await;
        Self { _process: process, url, folder }
    }

    async fn sql(&self, ca: &str, statement: &str) -> Ended {
        let args = ["sql", "--url", &self.url, "--token=s3cret", "--ca", ca, statement];
        Ended::of(&mut transom(&self.folder, &args)).await
    }

    fn ca(&self) -> String {
        format!("file('{}')", self.folder.path().join("ca.pem").display())
    }
}

#[tokio::test]
async fn the_api_speaks_only_https_and_takes_a_renewed_certificate() {
    let secure = Secure::start("127.0.0.1").await;
    secure.sql("ca.pem", "SELECT 1").await.expect(0, &[]);
    let plain = crate::support::client().get(secure.url.replace("https:", "http:") + "/healthz");
    assert!(plain.send().await.is_err());

    std::fs::copy(secure.folder.path().join("ca.pem"), secure.folder.path().join("old.pem"))
        .unwrap();
    certify(&secure.folder, "127.0.0.1");
    secure.sql("ca.pem", "SELECT 1").await.expect(0, &[]);
    secure.sql("old.pem", "SELECT 1").await.expect(1, &["certificate", "--ca"]);
}

#[tokio::test]
async fn wrong_certificate_files_are_named() {
    let (folder, other) = (folder(&[("rules.sql", "")]), folder(&[]));
    certify(&folder, "localhost");
    certify(&other, "localhost");
    let other_key = format!("--tls-key={}", other.path().join("key.pem").display());
    for (flags, status, words) in [
        (&["--tls-cert=cert.pem"][..], 2, "go together"),
        (&["--tls-cert=key.pem", "--tls-key=key.pem"], 1, "`key.pem` holds no PEM certificate"),
        (&["--tls-cert=cert.pem", "--tls-key=cert.pem"], 1, "holds no PEM private key"),
        (&["--tls-cert=cert.pem", "--tls-key=none.pem"], 1, "cannot read `none.pem`"),
        (&["--tls-cert=cert.pem", &other_key], 1, "cannot be used with the key"),
    ] {
        let mut run = transom(&folder, &["run", "rules.sql", "--listen=127.0.0.1:0"]);
        Ended::of(run.args(flags)).await.expect(status, &[words]);
    }
}

/// Other gateways stand in for the device and the webhook.
#[tokio::test]
async fn a_peer_needs_the_named_authority_and_the_right_name() {
    let (right, misnamed) = (Secure::start("127.0.0.1").await, Secure::start("other.test").await);
    let sink = |name, peer: &Secure, ca: &Secure| {
        format!(
            "CREATE SINK {name} FROM s USING http
               WITH (url = '{}/v1/tables/t/rows', token = 's3cret', ca = {});",
            peer.url,
            ca.ca()
        )
    };
    let rules = [
        "CREATE STREAM s (n INTEGER);".to_owned(),
        sink("good", &right, &right),
        sink("stranger", &right, &misnamed),
        sink("misnamed", &misnamed, &misnamed),
        format!(
            "CREATE SERVICE INTERFACE i {{ FUNCTION t() : (n INTEGER) TIMEOUT 1 MINUTE }};
            CREATE SERVICE peer IMPLEMENTS i USING http WITH (url = '{}', token = 's3cret',
              ca = {}, t.method = 'GET', t.path = '/v1/tables/t/rows');",
            right.url,
            right.ca()
        ),
    ];
    let gateway = Gateway::start(&rules.concat()).await;
    gateway.insert("s", json!({ "n": 7 })).await;
    for name in ["stranger", "misnamed"] {
        let warning = gateway.process.stderr.after(&format!("{name}: ")).await;
        assert!(warning.contains("invalid peer certificate"), "{warning}");
    }
    let arrived = async { while gateway.sql("CALL peer.t()").await != json!([{ "n": 7 }]) {} };
    crate::support::within("the row to arrive", arrived).await;
    assert_eq!(right.sql("ca.pem", "SELECT * FROM t").await.stdout, "{\"n\":7}\n");
}

#[tokio::test]
async fn a_discovered_device_needs_the_named_authority_but_may_have_any_name() {
    let Some(_network) = transom_netns::confine() else { return };
    let (ours, stranger) = (Secure::start("door.test").await, Secure::start("127.0.0.1").await);
    let mdns = Mdns::new(Interfaces::Loopback);
    let _announced = [("ours", &ours), ("stranger", &stranger)].map(|(name, peer)| {
        let port = peer.url.rsplit(':').next().unwrap().parse().unwrap();
        mdns.announce("_https._tcp", name, port, &[]).unwrap()
    });
    let rules = format!(
        "CREATE SERVICE INTERFACE i {{ FUNCTION f() : (scopes JSON) TIMEOUT 1 MINUTE }};
        CREATE DISCOVERY all_doors IMPLEMENTS i USING http WITH (ca = {}, token = 's3cret',
          admit = 'auto', f.method = 'GET', f.path = '/v1/access');",
        ours.ca()
    );
    let gateway = Gateway::start_with(&rules, |run| run.arg("--mdns=loopback")).await;
    let mut services = gateway.watch("sys.services").await;
    let mut unseen = vec![json!("ours"), json!("stranger")];
    while !unseen.is_empty() {
        let found = services.find(|_| true).await;
        unseen.retain(|name| *name != found["name"]);
    }
    assert_eq!(gateway.sql("CALL ours.f()").await, json!([{ "scopes": ["admin"] }]));
    assert_eq!(Gateway::answer(gateway.post("/v1/sql", "CALL stranger.f()")).await.0, 400);
}
