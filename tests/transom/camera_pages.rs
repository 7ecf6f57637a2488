//! Runs the first example of each page on serial and ONVIF devices, as it is written there, and
//! checks what the pages promise of a camera's presence.

use serde_json::Value;
use tempfile::TempDir;
use transom_devices::{Gimbal, Login, OnvifCamera, OnvifConfig, OnvifQuirk, place_shown};

use crate::support::{Gateway, Process, folder, project, transom, until};

struct Example {
    page: String,
    gateway: Gateway,
    _device: Process,
    _ports: TempDir,
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

fn read(name: &str) -> String {
    std::fs::read_to_string(project("docs/adapters").join(name)).unwrap()
}

impl Example {
    async fn start(name: &str, rules: impl Fn(&str) -> String) -> Self {
        let ports = folder(&[]);
        let page = read(name).replace("/tmp/", &format!("{}/", ports.path().display()));
        let command = blocks(&page, "sh").next().unwrap().trim().strip_prefix("transom ").unwrap();
        // The odd pieces are in quotes.
        let words = command.split('\'').enumerate().flat_map(|(piece, text)| match piece % 2 {
            0 => text.split_whitespace().collect(),
            _ => vec![text],
        });
        let device = Process::start(&mut transom(&ports, &words.collect::<Vec<_>>()));
        device.stderr.after("listening on").await;
        let gateway =
            Gateway::start_with(&rules(&page), |it| it.env("CAMERA_PASSWORD", "swordfish")).await;
        Self { page, gateway, _device: device, _ports: ports }
    }

    async fn first(name: &str) -> Self {
        Self::start(name, |page| blocks(page, "sql").next().unwrap().into()).await
    }

    async fn place_in(&self, photo: &Value) -> Option<String> {
        let response = self.gateway.get(&format!("/v1/blobs/{}", photo["sha256"].as_str()?)).send();
        place_shown(&response.await.unwrap().bytes().await.unwrap())
    }
}

#[tokio::test]
async fn each_camera_photographs_the_yard() {
    let Some(_network) = transom_netns::confine() else { return };
    for name in ["visca.md", "pelco-d.md", "vc0706.md", "onvif.md"] {
        let example = Example::first(name).await;
        let call = example.page.split('"').find(|quoted| quoted.starts_with("CALL ")).unwrap();
        let rows = example.gateway.sql(call).await;
        assert_eq!(example.place_in(&rows[0]["photo"]).await.as_deref(), Some("yard"), "{name}");
    }
}

#[tokio::test]
async fn aims_come_from_a_table() {
    let Some(_network) = transom_netns::confine() else { return };
    let example = Example::start("visca.md", |page| {
        let (shared, own) = (read("pan-tilt.md"), blocks(page, "sql").next().unwrap());
        blocks(&shared, "sql").collect::<String>()
            + &own[own.find("CREATE SERVICE lobby").unwrap()..]
    })
    .await;
    let mut views = example.gateway.watch("views").await;
    example.gateway.sql("INSERT INTO aim VALUES ('lobby', 'yard', -2.3, -6.8, 0.1)").await;
    example.gateway.sql("INSERT INTO alarm VALUES ('yard')").await;
    assert_eq!(example.place_in(&views.row("+").await["photo"]).await.as_deref(), Some("yard"));
}

#[tokio::test]
async fn the_sensors_fill_their_streams() {
    let example = Example::first("serial.md").await;
    let row = example.gateway.watch("tremor").await.row("+").await;
    assert!(row["location"] == "hall" && row["accel_x"].is_number(), "{row}");

    let example = Example::first("ld2410.md").await;
    let row = example.gateway.watch("office").await.find(|row| row["moving"] == true).await;
    assert!(row["present"] == true && row["distance"].is_number(), "{row}");
}

#[tokio::test]
async fn a_camera_that_cannot_be_used_is_absent_with_the_reason() {
    let start = async |quirks: &[OnvifQuirk]| {
        let mut config = OnvifConfig::new(Gimbal::new(1, &["hall"], 400.0).unwrap());
        config.login = Some(Login { user: "guard".into(), password: "right".into() });
        config.quirks = quirks.into();
        OnvifCamera::start(config).await.unwrap()
    };
    let (sound, blind) = (start(&[]).await, start(&[OnvifQuirk::NoSnapshot]).await);
    let declare = |name: &str, camera: &OnvifCamera, password: &str| {
        let options = format!("url = '{}', user = 'guard', password = '{password}'", camera.url());
        format!("CREATE SERVICE {name} IMPLEMENTS ptz USING onvif WITH ({options});")
    };
    let rules = [
        "CREATE SERVICE INTERFACE ptz { ACTION takePhoto(place TEXT) : (photo BLOB) };".to_owned(),
        declare("blind", &blind, "right"),
        declare("mistyped", &sound, "wrong"),
    ];
    let gateway = Gateway::start(&rules.concat()).await;
    let shows = async |name: &str, reason: &str| {
        let select = format!("SELECT reason FROM sys.services WHERE name = '{name}'");
        gateway.sql(&select).await[0]["reason"].as_str().unwrap_or("none").starts_with(reason)
    };
    until("the login", async || shows("mistyped", "the camera refused the login").await).await;
    until("the frame", async || shows("blind", "no frame: GetSnapshotUri").await).await;
    blind.set_quirks(&[]);
    until("the reason to go", async || shows("blind", "none").await).await;
}
