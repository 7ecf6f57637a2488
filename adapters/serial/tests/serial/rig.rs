use std::net::Ipv4Addr;
use std::sync::Arc;

use tempfile::TempDir;
use transom_devices::{Faults, Gimbal, Plug, SerialDevice, SerialLine, Snapshots, place_shown};
use transom_sdk::testing::{TestHost, action, configure};
use transom_sdk::{Adapter, Call, CallError, Function, Interface, Service, Type, Value};
use transom_serial::Serial;

pub const PLACES: &str = "hall: preset 1; yard: preset 2; vault: preset 3";
pub const TCP: Plug = Plug::Tcp(LOOPBACK);
pub const UDP: Plug = Plug::Udp(LOOPBACK);
pub const LOOPBACK: std::net::SocketAddr =
    std::net::SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn gimbal(id: u32) -> Gimbal {
    Gimbal::new(id, &["hall", "yard", "vault"], 400.0).unwrap()
}

/// The option `places`, in degrees.
pub fn aims(gimbal: &Gimbal) -> String {
    gimbal.places().map(|(place, pan, tilt)| format!("{place}: pan {pan} tilt {tilt};")).collect()
}

pub async fn pty(devices: impl Into<Vec<SerialDevice>>) -> (SerialLine, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let plug = Plug::Pty(folder.path().join("tty"));
    (SerialLine::start(plug, devices.into()).await.unwrap(), folder)
}

pub async fn snapshots(gimbal: &Gimbal) -> Snapshots {
    Snapshots::start(gimbal.clone(), LOOPBACK, None, Faults::default()).await.unwrap()
}

fn functions() -> Vec<Function> {
    let (place, photo) = ([("place", Type::Text)], [("photo", Type::Blob)]);
    let aim = [("pan", Type::Float), ("tilt", Type::Float), ("zoom", Type::Float)];
    vec![
        action("checkCoverage", &place, &[("covers", Type::Boolean)]),
        action("checkCost", &place, &[("seconds", Type::Float)]),
        action("takePhoto", &place, &photo),
        action("position", &[], &aim),
        action("shoot", &aim, &photo),
    ]
}

pub fn interface() -> Interface {
    Interface::new("camera", functions(), Vec::new())
}

pub fn call(name: &str, inputs: &[Value]) -> Call {
    let function = functions().into_iter().find(|it| it.name.as_str() == name).unwrap();
    Call::new(function.into(), inputs.into(), "key")
}

pub fn shown(rows: &[Vec<Value>]) -> Option<String> {
    let Value::Blob(photo) = &rows[0][0] else { return None };
    place_shown(photo.content()?)
}

pub struct Camera(pub Arc<dyn Service>);

impl Camera {
    /// Unless `options` say otherwise, it settles briefly, and outwaits a loaded machine.
    pub fn new(adapter: Serial, options: &[(&str, &str)]) -> Self {
        let usual = [("settle", "150 ms"), ("reply_timeout", "3 seconds"), ("baud", "115200")];
        let usual = usual.iter().filter(|(name, _)| options.iter().all(|(it, _)| it != name));
        let options: Vec<_> = usual.chain(options).copied().collect();
        Self(configure(&options, |options| adapter.service(&interface(), options)).unwrap())
    }

    pub async fn call(&self, name: &str, inputs: &[Value]) -> Result<Vec<Vec<Value>>, CallError> {
        self.0.call(&TestHost::default().shared(), &call(name, inputs)).await
    }

    /// The place that the photo shows, or why there is none.
    pub async fn photo(&self, place: &str) -> String {
        match self.call("takePhoto", &[place.into()]).await {
            Ok(rows) => shown(&rows).unwrap_or_else(|| "a blur".into()),
            Err(why) => why.to_string(),
        }
    }

    pub async fn tours(&self) {
        for place in ["yard", "vault", "hall"] {
            assert_eq!(self.photo(place).await, place);
        }
    }
}
