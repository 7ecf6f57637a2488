use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use transom_devices::SerialDevice::{Ld2410, Lines};
use transom_devices::{Fault, Occupant, Printer, Room};
use transom_sdk::testing::{Recorder, TestHost, action, configure, stream};
use transom_sdk::{Adapter, Call, Error, Event, Field, Interface, Type};
use transom_serial::Serial;

use crate::rig::pty;

type Running = AbortOnDropHandle<Result<(), Error>>;

async fn source(
    adapter: Serial,
    columns: &[(&str, Type)],
    options: &[(&str, &str)],
) -> (Arc<Recorder>, Running) {
    let source = configure(options, |options| adapter.source(&stream(columns), options)).unwrap();
    let recorder = Recorder::new();
    let task = tokio::spawn(source.run(TestHost::default().shared(), recorder.clone()));
    assert_eq!(recorder.next().await, "ready");
    (recorder, AbortOnDropHandle::new(task))
}

#[tokio::test]
async fn lines_are_read_past_mistakes_and_noise() {
    let printer = Printer::default();
    let (line, _folder) = pty([Lines(printer.clone())]).await;
    let columns = [("t", Type::Float), ("room", Type::Text)];
    let (rows, _task) =
        source(Serial::Lines, &columns, &[("port", &line.port()), ("format", "csv")]).await;
    line.interfere(2, &[0xFE, 0x01]);
    for text in ["t,room", "21.5,\"a, b\"", "22,hall", "Booting", "23,yard"] {
        printer.print(text);
    }
    assert_eq!(rows.next().await, "+ 21.5, a, b");
    assert!(rows.next().await.contains("skipped 9 bytes of noise"));
    assert!(rows.next().await.ends_with("expected 2 fields, found 1: Booting"));
    assert!(rows.next().await.ends_with(", yard"));
}

#[tokio::test]
async fn two_streams_read_one_port_and_a_third_cannot_change_its_baud() {
    let printer = Printer::default();
    let (line, _folder) = pty([Lines(printer.clone())]).await;
    let port = [("port", &*line.port())];
    let (a, _a) = source(Serial::Lines, &[("a", Type::Integer)], &port).await;
    let (b, _b) = source(Serial::Lines, &[("b", Type::Integer)], &port).await;
    let (c, _c) = source(Serial::Lines, &[("b", Type::Integer)], &[port[0], ("baud", "300")]).await;
    assert!(c.next().await.ends_with("another statement has it at another baud or framing"));
    printer.print(r#"{"a": 1, "b": 2}"#);
    assert_eq!([a.next().await, b.next().await], ["+ 1", "+ 2"]);
}

#[tokio::test]
async fn prompted_sensors_share_two_wires() {
    let printers = ["A?\r\n", "B?\r\n"].map(Printer::prompted_by);
    printers[0].print("1");
    printers[1].print("2");
    let (line, _folder) = pty(printers.map(Lines)).await;
    line.make_two_wire();
    let ask = async |prompt, expected| {
        let options = [
            ("port", &*line.port()),
            ("format", "csv"),
            ("prompt", prompt),
            ("every", "1 ms"),
            ("reply_timeout", "10 seconds"),
        ];
        let (rows, _task) = source(Serial::Lines, &[("n", Type::Integer)], &options).await;
        for _ in 0..20 {
            assert_eq!(rows.next().await, expected);
        }
    };
    tokio::join!(ask(r"A?\r\n", "+ 1"), ask(r"B?\r\n", "+ 2"));
    assert_eq!(line.collisions(), 0);
}

#[tokio::test]
async fn a_radar_raises_changes_answers_functions_and_is_absent_when_silent() {
    let room = Room::default();
    let (line, _folder) = pty([Ld2410(room.clone())]).await;
    let mut read = action("read", &[], &[("distance", Type::Float)]);
    read.is_action = false;
    let event = Event::new("seen", vec![Field::new("moving", Type::Boolean)]);
    let interface = Interface::new("radar", vec![read.clone()], vec![event]);
    let radar =
        configure(&[("port", &line.port())], |it| Serial::Ld2410.service(&interface, it)).unwrap();
    let (recorder, host) = (Recorder::new(), TestHost::default().shared());
    let story = async {
        assert_eq!(recorder.next().await, "seen(false)");
        room.set(Occupant::Moving(150));
        assert_eq!(recorder.next().await, "seen(true)");
        let rows = radar.call(&host, &Call::new(read.into(), Vec::new(), "key")).await;
        assert_eq!(rows.unwrap(), [[1.5.into()]]);
        line.faults().set(Fault::Hung);
        assert_eq!(recorder.next().await, "absent");
        assert!(recorder.next().await.ends_with("no reading for 3 s"));
        line.faults().set(Fault::None);
        assert_eq!(recorder.next().await, "present");
        // The motion that went on all the while is no new event.
        room.set(Occupant::Still(150));
        recorder.next().await
    };
    let news = tokio::select! {
        () = radar.watch(&host, recorder.clone()) => "the watch ended".into(),
        news = story => news,
    };
    assert_eq!(news, "seen(false)");
}

#[test]
fn a_column_that_a_radar_never_fills_is_refused() {
    let schema = stream(&[("presence", Type::Boolean)]);
    let made = configure(&[("port", "/dev/none")], |it| Serial::Ld2410.source(&schema, it));
    assert_eq!(made.err().unwrap(), "an LD2410 reports no `presence`; did you mean `present`?");
}
