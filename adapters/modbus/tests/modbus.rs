//! The adapter against the simulated meter, over TCP and on a pty.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_serial::{SerialPort, SerialStream};
use transom_devices::{Fault, Framing, Meter, MeterQuirk};
use transom_modbus::Modbus;
use transom_sdk::Type::{Boolean, Float, Integer, Text};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, action, configure, stream, table};
use transom_sdk::{
    Adapter, Call, CallError, Function, Interface, Schema, Service, Source, Type, Value,
};

const MAP: &[(&str, &str)] = &[
    ("volts.at", "30001 float32"),
    ("watts.at", "input 2 int16"),
    ("kwh.at", "input 3 uint32 cdab scale 0.01"),
];
const COLUMNS: &[(&str, Type)] =
    &[("unit", Integer), ("volts", Float), ("watts", Integer), ("kwh", Float)];
const READING: &str = "+ 1, 230.1, 0, 1234.56";

async fn meter(framing: Framing) -> (Meter, String) {
    let meter = Meter::start("127.0.0.1:0".parse().unwrap(), framing, 1).await.unwrap();
    let scheme = if framing == Framing::Rtu { "rtu+tcp" } else { "tcp" };
    let url = format!("{scheme}://{}", meter.address());
    (meter, url)
}

fn source(schema: &Schema, given: &[(&str, &str)]) -> Result<Box<dyn Source>, String> {
    let given = [MAP, given, &[("every", "50 milliseconds")]].concat();
    configure(&given, |options| Modbus::default().source(schema, options))
}

fn service(functions: &[&Function], given: &[(&str, &str)]) -> Result<Arc<dyn Service>, String> {
    let interface = Interface::new("i", functions.iter().copied().cloned().collect(), vec![]);
    configure(given, |options| Modbus::default().service(&interface, options))
}

fn call(function: &Function, inputs: &[Value]) -> Call {
    Call::new(function.clone().into(), inputs.to_vec(), "k")
}

async fn ask(
    service: &dyn Service,
    function: &Function,
    inputs: &[Value],
) -> Result<Vec<Value>, CallError> {
    service
        .call(&TestHost::default().shared(), &call(function, inputs))
        .await
        .map(|mut rows| rows.remove(0))
}

#[tokio::test]
async fn a_table_has_a_row_for_each_unit_while_it_answers() {
    let (meter, url) = meter(Framing::Tcp).await;
    let given = [("url", &*url), ("units", "1-2"), ("reply_timeout", "30 seconds")];
    let heard = Recorder::new();
    let run =
        source(&table(COLUMNS), &given).unwrap().run(TestHost::default().shared(), heard.clone());
    let _running = JoinSet::from_iter([run]);
    assert_eq!(next_line(&heard).await, READING);
    assert!(
        next_line(&heard)
            .await
            .ends_with("reading 5 from input 0: it did not answer the gateway (exception 11)")
    );
    assert_eq!(next_line(&heard).await, "- 2, _, _, _");

    meter.faults().set(Fault::Off);
    assert_eq!(next_row(&heard).await, "- 1, _, _, _");
    meter.faults().set(Fault::None);
    assert_eq!(next_row(&heard).await, READING);
}

#[tokio::test]
async fn actions_write_and_read_back_over_tcp_and_a_serial_line() {
    let ((_tcp, url), (rtu, _)) = (meter(Framing::Tcp).await, meter(Framing::Rtu).await);
    let (mut master, slave) = SerialStream::pair().unwrap();
    let (path, mut wire) =
        (slave.name().unwrap(), TcpStream::connect(rtu.address()).await.unwrap());
    // It holds a lock, and a pty with no slave open reads as an error.
    let _held = std::fs::File::open(&path).unwrap();
    drop(slave);
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut master, &mut wire).await });

    let inputs = [("on", Boolean), ("limit", Float), ("delay", Integer), ("mute", Boolean)];
    let set = action(
        "set",
        &inputs,
        &[("watts", Integer), ("now", Float), ("flags", Integer), ("ok", Boolean)],
    );
    let map = [
        ("on.at", "coil 1"),
        ("limit.at", "holding 0 float32 cdab"),
        ("delay.at", "holding 2"),
        ("mute.at", "holding 2 bit 15"),
        ("watts.at", "input 2"),
        ("now.at", "holding 0 float32 cdab"),
        ("flags.at", "holding 2"),
        ("reply_timeout", "30 seconds"),
    ];
    for (line, write) in
        [(("url", &*url), "single"), (("url", &url), "multiple"), (("port", &path), "multiple")]
    {
        let service = service(&[&set], &[&map[..], &[line, ("write", write)]].concat()).unwrap();
        for is_on in [true, false] {
            let row =
                ask(&*service, &set, &[is_on.into(), 16.5.into(), 5.into(), is_on.into()]).await;
            let (watts, flags) = if is_on { (500, 0x8005) } else { (0, 5) };
            assert_eq!(
                row,
                Ok(vec![watts.into(), 16.5.into(), flags.into(), true.into()]),
                "{line:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_call_has_failed_only_while_nothing_was_written() {
    let (meter, url) = meter(Framing::Tcp).await;
    let set = action("set", &[("a", Integer), ("b", Integer)], &[("ok", Boolean)]);
    let unit = |a, b| {
        service(
            &[&set],
            &[("url", &url), ("a.at", a), ("b.at", b), ("reply_timeout", "30 seconds")],
        )
        .unwrap()
    };
    let ones = [1.into(), 1.into()];
    let refused = ask(&*unit("holding 99", "holding 0"), &set, &ones).await.unwrap_err();
    assert!(matches!(refused, CallError::Refused(_)));
    assert!(
        refused.to_string().ends_with("writing holding 99: it has no such address (exception 2)")
    );
    assert!(matches!(
        ask(&*unit("holding 0", "holding 99"), &set, &ones).await,
        Err(CallError::Unclear(_))
    ));

    let sound = unit("holding 0", "holding 1");
    assert!(matches!(
        ask(&*sound, &set, &[1.into(), (-1).into()]).await,
        Err(CallError::Refused(_))
    ));
    assert!(ask(&*sound, &set, &ones).await.is_ok());
    // The connection that this leaves closed must not be written to.
    meter.faults().reboot().await;
    let outcome = ask(&*sound, &set, &ones).await;
    assert!(matches!(outcome, Ok(_) | Err(CallError::Unreachable(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_write_that_opens_a_connection_waits_for_a_meter_that_is_slow_to_connect() {
    let (meter, url) = meter(Framing::Tcp).await;
    meter.set_quirks(&[MeterQuirk::SlowConnect]);
    let turn = action("turn", &[("state", Boolean)], &[("done", Boolean)]);
    let relay = service(&[&turn], &[("url", &url), ("state.at", "coil 0")]).unwrap();
    for state in [true, false] {
        assert_eq!(ask(&*relay, &turn, &[state.into()]).await, Ok(vec![true.into()]));
        meter.faults().reboot().await;
        while TcpStream::connect(meter.address()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Polls a meter that has these quirks for one more column than usual, and hears what comes.
async fn poll_quirky(
    quirks: &[MeterQuirk],
    schema: fn(&[(&str, Type)]) -> Schema,
    (ty, at): (Type, &str),
) -> (Meter, Arc<Recorder>, JoinSet<Result<(), transom_sdk::Error>>) {
    let (meter, url) = meter(Framing::Tcp).await;
    meter.set_quirks(quirks);
    let schema = schema(&[COLUMNS, &[("more", ty)]].concat());
    let mut given = vec![("url", &*url), ("more.at", at)];
    // A first request that meets silence would have it wait for seconds on each new connection.
    let is_prompt = !quirks.contains(&MeterQuirk::SlowConnect);
    given.extend(
        (is_prompt && quirks.contains(&MeterQuirk::Silent)).then_some(("connect_delay", "1 ms")),
    );
    let (source, heard) = (source(&schema, &given), Recorder::new());
    let run = source.unwrap().run(TestHost::default().shared(), heard.clone());
    let running = JoinSet::from_iter([run]);
    (meter, heard, running)
}

/// The next row or problem. When a source is ready depends on how long its first poll takes.
async fn next_line(heard: &Recorder) -> String {
    loop {
        let line = heard.next().await;
        if line != "ready" {
            return line;
        }
    }
}

/// The next line that is no problem.
async fn next_row(heard: &Recorder) -> String {
    loop {
        match next_line(heard).await {
            problem if problem.starts_with('!') => {}
            row => return row,
        }
    }
}

#[tokio::test]
async fn a_meter_with_quirks_gives_whole_rows() {
    use MeterQuirk::{Busy, NoGaps, Pause, Rescaling, Silent, SlowConnect};
    let (name, amps) = ((Text, "input 100 string 4"), (Float, "input 10 sf 14"));
    let gives = async |quirks: &[_], more, expected: &str| {
        let (_meter, heard, _running) = poll_quirky(quirks, stream, more).await;
        for _ in 0..6 {
            assert_eq!(next_row(&heard).await, format!("{READING}, {expected}"), "{quirks:?}");
        }
    };
    tokio::join!(
        gives(&[Pause], name, "SIM-1"),
        gives(&[SlowConnect], name, "SIM-1"),
        gives(&[Busy], name, "SIM-1"),
        gives(&[Rescaling], amps, "12"),
        gives(&[Rescaling, NoGaps], amps, "12"),
        gives(&[NoGaps, Silent], amps, "12"),
        gives(&[NoGaps], (Integer, "input 5"), "NULL"),
        gives(&[Silent], (Integer, "input 500"), "NULL"),
        gives(&[Silent], (Boolean, "coil 500"), "NULL"),
    );
}

#[tokio::test]
async fn a_silent_address_does_not_stall_a_meter_that_is_slow_to_connect() {
    let quirks = [MeterQuirk::Silent, MeterQuirk::SlowConnect];
    let (_meter, heard, _running) = poll_quirky(&quirks, stream, (Integer, "input 500")).await;
    for _ in 0..3 {
        assert_eq!(next_row(&heard).await, format!("{READING}, NULL"));
    }
}

#[tokio::test]
async fn a_table_keeps_a_value_for_two_polls_that_do_not_bring_it() {
    let (meter, heard, _running) = poll_quirky(&[], table, (Integer, "input 50")).await;
    assert_eq!(next_row(&heard).await, format!("{READING}, 65535"));
    meter.set_quirks(&[MeterQuirk::NoGaps, MeterQuirk::Silent]);
    let problem = next_line(&heard).await;
    assert!(problem.ends_with("reading 1 from input 50: it did not answer"), "{problem}");
    assert_eq!(next_row(&heard).await, format!("{READING}, NULL"));
}

#[tokio::test]
async fn text_and_scaled_numbers_are_written_to_a_meter_with_quirks() {
    let (meter, url) = meter(Framing::Tcp).await;
    meter.set_quirks(&[MeterQuirk::Pause, MeterQuirk::Busy, MeterQuirk::NoSingleWrites]);
    let rescale = action("rescale", &[("factor", Integer)], &[("ok", Boolean)]);
    let set =
        action("set", &[("limit", Float), ("name", Text)], &[("raw", Integer), ("name", Text)]);
    let given = [
        ("url", &*url),
        ("factor.at", "holding 3 int16"),
        ("limit.at", "holding 0 sf 3"),
        ("raw.at", "holding 0"),
        ("name.at", "holding 8 string 3"),
    ];
    let unit = service(&[&rescale, &set], &given).unwrap();
    ask(&*unit, &rescale, &[(-2).into()]).await.unwrap();
    let row = ask(&*unit, &set, &[16.5.into(), "Hall".into()]).await;
    assert_eq!(row, Ok(vec![1650.into(), "Hall".into()]));
}

#[tokio::test]
async fn a_function_comes_to_work_though_its_first_calls_time_out() {
    let (meter, url) = meter(Framing::Tcp).await;
    meter.set_quirks(&[MeterQuirk::NoGaps, MeterQuirk::Silent]);
    let read = action("read", &[], &[("watts", Integer), ("amps", Integer)]);
    let given = [("url", &*url), ("watts.at", "input 2"), ("amps.at", "input 10")];
    let unit = service(&[&read], &given).unwrap();
    for _ in 0..40 {
        let call = ask(&*unit, &read, &[]);
        if let Ok(row) = tokio::time::timeout(Duration::from_millis(1500), call).await {
            return assert_eq!(row, Ok(vec![0.into(), 120.into()]));
        }
    }
    panic!("every call timed out");
}

async fn conforms(framing: Framing) {
    let (meter, url) = meter(framing).await;
    let [volts, kwh] = ["volts", "kwh"].map(|name| action(name, &[], &[(name, Float)]));
    let unit = service(&[&volts, &kwh], &[("url", &url), MAP[0], MAP[2]]).unwrap();
    let cases = [(&volts, 230.1), (&kwh, 1234.56)]
        .map(|(it, x)| Case::new(call(it, &[]), vec![vec![x.into()]]));
    let kit = Kit::new(meter.faults());
    kit.service(unit, &cases).await.unwrap();
    kit.source(source(&stream(COLUMNS), &[("url", &url)]).unwrap(), async || {}, READING)
        .await
        .unwrap();
}

#[tokio::test]
async fn it_conforms() {
    tokio::join!(conforms(Framing::Tcp), conforms(Framing::Rtu));
}

#[test]
fn mistakes_are_refused_without_a_device() {
    let url = ("url", "tcp://meter");
    let more = stream(&[COLUMNS, &[("amps", Float)]].concat());
    let set = action("set", &[("on", Boolean)], &[("ok", Boolean)]);
    assert!(service(&[&set], &[("port", "unread:"), ("on.at", "unread:")]).is_ok());
    for (error, expected) in [
        (source(&more, &[url]).err(), "missing option `amps.at`"),
        (source(&more, &[url, ("amps.at", "input 1 flot32")]).err(), "`flot32` is none of"),
        (source(&table(&COLUMNS[1..]), &[url]).err(), "`unit INTEGER PRIMARY KEY`"),
        (source(&stream(COLUMNS), &[url, ("units", "3-1")]).err(), "expected unit ids"),
        (source(&stream(COLUMNS), &[("url", "http://meter")]).err(), "expected tcp://"),
        (service(&[&set], &[url, ("on.at", "discrete 0")]).err(), "only a coil or a holding"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.contains(expected)), "{error:?}");
    }
}
