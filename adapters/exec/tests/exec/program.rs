//! Long-running programs, written here in `sh`.

use std::sync::{Arc, Mutex};

use transom_exec::Program;
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, action, change, configure, stream};
use transom_sdk::{Adapter, Call, CallError, Discovery, Error, Event, Field, Found, Interface};
use transom_sdk::{Registry, Service, Sink, SinkError, Source, Type, async_trait};

use crate::script::Script;

fn interface() -> Interface {
    let echo = action("echo", &[("text", Type::Text)], &[("text", Type::Text)]);
    Interface::new("i", vec![echo], vec![Event::new("rang", vec![Field::new("n", Type::Integer)])])
}

fn echo(text: &str) -> Call {
    Call::new(interface().functions.remove(0).into(), vec![text.into()], "key")
}

fn discovery(script: &Script) -> Box<dyn Discovery> {
    let read = |options: &mut _| Program::default().discovery(&interface(), options);
    configure(&[("command", &script.command())], read).unwrap()
}

fn source(script: &Script) -> Box<dyn Source> {
    let read =
        |options: &mut _| Program::default().source(&stream(&[("n", Type::Integer)]), options);
    configure(&[("command", &script.command())], read).unwrap()
}

/// Runs a discovery, and keeps the service that it found last.
struct Finder {
    recorder: Arc<Recorder>,
    service: Mutex<Option<Arc<dyn Service>>>,
}

impl Finder {
    async fn start(script: &Script) -> (Arc<Self>, Arc<dyn Service>) {
        let finder = Arc::new(Self { recorder: Recorder::new(), service: Mutex::default() });
        tokio::spawn(discovery(script).run(TestHost::default().shared(), finder.clone()));
        assert_eq!(finder.recorder.next().await, "found a at sh");
        let service = finder.service.lock().unwrap().clone().unwrap();
        (finder, service)
    }
}

#[async_trait]
impl Registry for Finder {
    async fn found(&self, device: Found) {
        *self.service.lock().unwrap() = Some(device.service.clone());
        self.recorder.found(device).await;
    }

    async fn lost(&self, name: &str) {
        self.recorder.lost(name).await;
    }

    async fn report(&self, problem: Error) {
        Registry::report(self.recorder.as_ref(), problem).await;
    }
}

const ANNOUNCE: &str = r#"echo '{"op":"announce","service":"a"}'"#;

#[tokio::test]
async fn an_announced_device_conforms() {
    let script = Script::new(&format!(
        r#"{ANNOUNCE}
        while read -r line; do
          case $line in *'"cancel"'*) continue;; esac
          id=${{line#*\"id\":}} inputs=${{line#*\"inputs\":}}
          case $line in *'"ping"'*) inputs='{{}}';; esac
          answer="{{\"op\":\"answer\",\"id\":${{id%%,*}}"
          case $(cat how) in
            Slow) sleep 1;;
            Hung) continue;;
            Garbage) printf '\377{{"op\n'; continue;;
            Off) echo "$answer,\"error\":\"gone\"}}"; continue;;
          esac
          echo "$answer,\"rows\":[${{inputs%%,\"key*}}]}}"
        done"#
    ));
    let (_finder, service) = Finder::start(&script).await;
    let cases = ["a", "b"].map(|text| Case::new(echo(text), vec![vec![text.into()]]));
    Kit::new(&script).service(service, &cases).await.unwrap();
}

/// Says `line` over and over, and dies when it is switched off.
fn repeating(line: &str) -> Script {
    Script::new(&format!(
        "while sleep 0.05; do case $(cat how) in
           Off) exit 1;; Garbage) echo noise;; Hung) ;; *) {line};;
         esac done"
    ))
}

#[tokio::test]
async fn the_discovery_conforms() {
    let script = repeating(ANNOUNCE);
    Kit::new(&script).discovery(discovery(&script), "a").await.unwrap();
}

#[tokio::test]
async fn the_source_conforms() {
    let script = repeating(r#"echo '{"op":"emit","row":{"n":7}}'"#);
    Kit::new(&script).source(source(&script), async || {}, "+ 7").await.unwrap();
}

#[tokio::test]
async fn a_death_makes_calls_unknown_and_the_program_is_restarted() {
    let script = Script::new(&format!("{ANNOUNCE}; read -r line; exit 3"));
    let (finder, service) = Finder::start(&script).await;
    let host = TestHost::default().shared();
    assert!(matches!(service.call(&host, &echo("x")).await, Err(CallError::Lost(_))));
    assert!(matches!(service.call(&host, &echo("x")).await, Err(CallError::Unreachable(_))));
    for line in ["lost a", "! sh ended with exit status: 3, and will be restarted", "found a at sh"]
    {
        assert_eq!(finder.recorder.next().await, line);
    }
}

#[tokio::test]
async fn events_arrive_and_each_bad_line_is_reported() {
    let script = Script::new(&format!(
        r#"{ANNOUNCE}
        echo '{{"op":"emit","service":"a","event":"rang","row":{{"n":1}}}}'
        echo '{{"op":"emit","service":"b","event":"rang","row":{{}}}}'
        echo '{{"op":"emit","service":"a","event":"sang","row":{{}}}}'
        head -c 17000000 /dev/zero; echo
        echo '{{"op":"anounce"}}'
        echo '{{"op":"withdraw","service":"a"}}'
        read -r line"#
    ));
    let (finder, service) = Finder::start(&script).await;
    for start in [
        "! `b` has not been announced",
        "! there is no event `sang`",
        "! a line is longer than 16 MiB",
        r#"! cannot read the line `{"op":"anounce"}`: unknown variant `anounce`, expected one of"#,
        "lost a",
    ] {
        let line = finder.recorder.next().await;
        assert!(line.starts_with(start), "{line}");
    }
    let events = Recorder::new();
    service.watch(&TestHost::default().shared(), events.clone()).await;
    assert_eq!(events.take_all().await, ["rang(1)"]);
}

fn sink(script: &Script) -> Box<dyn Sink> {
    let read = |options: &mut _| Program::default().sink(&stream(&[("n", Type::Integer)]), options);
    configure(&[("command", &script.command())], read).unwrap()
}

/// Runs `handle` for each line, whose `$answer` lacks only its last brace.
fn answering(handle: &str) -> Script {
    Script::new(&format!(
        r#"while read -r line; do
          id=${{line#*\"id\":}}; answer="{{\"op\":\"answer\",\"id\":${{id%%,*}}"
          {handle}
        done"#
    ))
}

#[tokio::test]
async fn the_sink_conforms() {
    let script = answering(
        r#"case $(cat how) in Slow) sleep 1;; Hung) continue;; Garbage) echo noise; continue;; Off) exit 1;; esac
        echo "$line" >>taken; echo "$answer}""#,
    );
    let arrived = async || script.read("taken").lines().count();
    Kit::new(&script).sink(sink(&script), &change(&[7.into()], false), arrived).await.unwrap();
    let line = r#"{"op":"write","id":1,"at":"1970-01-01T00:00:00Z","row":{"n":7}}"#;
    assert_eq!(script.read("taken").lines().next(), Some(line));
}

#[tokio::test]
async fn a_row_is_written_only_once_the_program_says_so() {
    let script = answering(
        r#"case $line in
          *'"n":1}'*) echo "$answer,\"error\":\"odd\"}";;
          *'"n":2}'*) echo "$answer,\"error\":\"later\",\"unknown\":true}";;
          *'"n":3}'*) exit 3;;
          *) echo chatter; echo "$answer}";;
        esac"#,
    );
    let (mut sink, host) = (sink(&script), TestHost::default().shared());
    let mut write = async |n: i64| sink.write(&host, &change(&[n.into()], false)).await;
    assert_eq!(
        write(1).await,
        Err(SinkError::Refused(Error::new("sh answered with an error: odd")))
    );
    assert!(matches!(write(2).await, Err(SinkError::Failed(_))));
    assert!(matches!(write(3).await, Err(SinkError::Failed(_))));
    assert_eq!(write(4).await, Ok(()));
}
