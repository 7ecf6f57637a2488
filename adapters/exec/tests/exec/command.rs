//! A command that runs once for each call.

use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use transom_exec::Exec;
use transom_sdk::conformance::{Case, Check, Kit};
use transom_sdk::testing::{TestHost, action, configure};
use transom_sdk::{Adapter, Call, CallError, Error, Function, Interface, Service, Type, Value};

use crate::script::Script;

fn say() -> Function {
    action("say", &[("text", Type::Text)], &[("reply", Type::Text)])
}

fn service(given: &[(&str, &str)]) -> Result<Arc<dyn Service>, String> {
    configure(given, |options| {
        Exec::default().service(&Interface::new("i", vec![say()], vec![]), options)
    })
}

async fn run(command: &str, text: &str) -> Result<Vec<Value>, CallError> {
    let call = Call::new(say().into(), vec![text.into()], "key-1");
    let service = service(&[("command", "false"), ("say.command", command)]).unwrap();
    service.call(&TestHost::default().shared(), &call).await.map(|rows| rows.concat())
}

#[tokio::test]
async fn an_input_is_one_argument_and_no_shell_reads_it() {
    let text = "a b; $(echo c) '*' {text}";
    assert_eq!(run("printf '<%s>' {text}", text).await, Ok(vec![format!("<{text}>").into()]));
    assert!(matches!(run("echo {text}", "--help").await, Err(CallError::Refused(_))));
    assert_eq!(run("printf %s {text}", "-5").await, Ok(vec!["-5".into()]));
    assert_eq!(run("printf -- %s {text}", "--help").await, Ok(vec!["--help".into()]));
}

#[tokio::test]
async fn inputs_the_function_and_the_key_reach_the_program() {
    assert_eq!(run("sed s/text/reply/", "é\n").await, Ok(vec!["é\n".into()]));
    let script = r#"sh -c 'echo "$TRANSOM_FUNCTION $TRANSOM_CALL_KEY $1"' sh {text}"#;
    assert_eq!(run(script, "x").await, Ok(vec!["say key-1 x".into()]));
    let more_than_a_pipe_holds = "x".repeat(1 << 20);
    assert_eq!(run("true", &more_than_a_pipe_holds).await, Ok(vec![Value::Null]));
    assert_eq!(run("cat", &more_than_a_pipe_holds).await, Ok(vec![Value::Null]));
}

#[tokio::test]
async fn each_way_to_fail_has_its_outcome() {
    let script = "sh -c 'seq 50000 >&2; echo jammed >&2; exit 3'";
    let refusal = Error::new("sh ended with exit status: 3: jammed");
    assert_eq!(run(script, "").await, Err(CallError::Refused(refusal)));
    assert!(matches!(run("sh -c 'kill -9 $$'", "").await, Err(CallError::Unclear(_))));
    assert!(matches!(run("/no/such/program", "").await, Err(CallError::Unreachable(_))));
    let flood = Error::new("head was stopped: it wrote more than 16 MiB");
    assert_eq!(run("head -c 20000000 /dev/zero", "").await, Err(CallError::Unclear(flood)));
    let hidden = Error::new("the command ended with exit status: 1");
    let script = "secret:sh -c 'echo hunter2 >&2; exit 1'";
    assert_eq!(run(script, "").await, Err(CallError::Refused(hidden)));
}

#[tokio::test]
async fn an_abandoned_call_is_killed_with_all_that_it_started() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    let path = path.to_str().unwrap();
    run("mkfifo {text}", path).await.unwrap();
    let mut pipe = pipe::OpenOptions::new().open_receiver(path).unwrap();
    let script = r#"sh -c '(printf a; sleep 20; printf survived) > "$1" & wait' sh {text}"#;
    tokio::select! {
        outcome = run(script, path) => panic!("{outcome:?}"),
        first = pipe.read_u8() => assert_eq!(first.unwrap(), b'a'),
    }
    let mut rest = String::new();
    pipe.read_to_string(&mut rest).await.unwrap();
    assert_eq!(rest, "");
}

#[tokio::test]
async fn a_ping_asks_only_whether_the_program_is_there() {
    for (command, is_there) in [("false", true), ("/no/such/program", false), ("/", false)] {
        let service = service(&[("command", command)]).unwrap();
        assert_eq!(service.ping(&TestHost::default().shared()).await.is_ok(), is_there);
    }
}

#[test]
fn mistakes_are_refused_without_running_anything() {
    assert!(Exec::default().rules_file_only() && service(&[("command", "unread:")]).is_ok());
    for (mistake, expected) in [
        (("comand", "x"), "did you mean `command`?"),
        (("sya.command", "x"), "did you mean `say.command`?"),
        (("command", "x 'y"), "a quotation is not closed"),
        (("command", "{text}"), "cannot choose the program"),
        (("command", "x {txt}"), "did you mean `text`?"),
        (("command", "sudo /bin/bash -ec 'echo {text}'"), "would be run by the shell"),
        (("command", "bash -o pipefail -ec 'echo {text}'"), "would be run by the shell"),
    ] {
        let error = service(&[mistake]).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn it_conforms() {
    let script = Script::new(
        r#"case $(cat how) in Slow) sleep 1;; Hung) sleep 60;; Garbage) printf '\377'; exit;; Off) exit 1;; esac
        echo "$1""#,
    );
    let service = service(&[("command", &format!("{} {{text}}", script.command()))]).unwrap();
    let case = |text: &str| {
        Case::new(Call::new(say().into(), vec![text.into()], "key"), vec![vec![text.into()]])
    };
    // A ping runs nothing, so it cannot tell what the script would find.
    let kit = Kit::new(&script).waive(Check::Presence);
    kit.service(service, &[case("a"), case("b")]).await.unwrap();
}
