use transom_sdk::conformance::{Behaviour, Device, Kit};
use transom_sdk::testing::{configure, describe, stream};
use transom_sdk::{Type, async_trait};

use super::*;

fn source(hooks: &Hooks, path: &str) -> Result<Box<dyn Source>, String> {
    let mut schema = stream(&[("card", Type::Integer), ("door", Type::Text), ("who", Type::Text)]);
    schema.columns[2].path = Some("$.user.name".into());
    let read = |options: &mut Options| Webhook(hooks.clone()).source(&schema, options);
    configure(&[("path", path), ("secret", "open/sesame")], read)
}

fn read(path: &str, target: &str, body: &str) -> String {
    let source = source(&Hooks::default(), path).unwrap();
    let message = source.dry_run(&format!("{PREFIX}{target}"), body.as_bytes());
    message.map_or("unheard".into(), |message| describe(&message).join("; "))
}

#[test]
fn json_a_form_and_a_query_fill_the_columns() {
    for (target, body, rows) in [
        ("b", r#"{"CARD": "7", "user": {"name": "Zoë"}, "more": []}"#, "+ 7, _, Zoë"),
        ("b/", "\u{feff}[{\"card\": 1}, {\"card\": 2}]\r\n", "+ 1, _, _; + 2, _, _"),
        ("b", "card=&door=a+b%26c&user=%7B%22name%22%3A%22Al%22%7D\n", "+ NULL, a b&c, Al"),
        ("b?door=caf%E9&card=7&secret=x&other", "", "+ 7, café, _"),
        ("b?door=east&who=Al", r#"[{"card": 1, "door": "x"}, {}]"#, "+ 1, east, Al; + _, east, Al"),
        ("b?card=7&who=Al", "", "+ 7, _, Al"),
        ("b", "ns:é=3&card=5", "+ 5, _, _"),
        ("b", "", "+ _, _, _"),
        ("b/c", "", "unheard"),
    ] {
        assert_eq!(read("b", target, body), rows, "{target} {body}");
    }
    assert_eq!(read("/at/{Door}/", "at/a%2Fb+c?door=x", "card=1"), "+ 1, a/b+c, _");
    assert_eq!(read("at/{door}", "at/", ""), "unheard");
}

#[test]
fn a_problem_never_quotes_the_secret() {
    let padding = " ".repeat(66);
    for (target, body) in [
        ("b", format!(r#"{{"k":{padding}"open/sesame""#)),
        ("b", r#"{"card": "open\/sesame"}"#.into()),
        ("b", "<a key='open%2Fsesame'/>".into()),
        ("b?card=open%2Fsesame", "{}".into()),
        ("b", "card=open%2fsesame".into()),
    ] {
        let said = read("b", target, &body);
        assert!(said.contains("! ") && said.contains("***") && !said.contains("open"), "{said}");
    }
}

#[test]
fn a_path_that_cannot_work_is_refused() {
    for (path, why) in [
        ("", "expected a path"),
        ("a?b=c", "expected a path"),
        ("/v1/hooks/a", "only what follows"),
        ("a/{dor}", "did you mean `door`"),
        ("a-{door}", "between two slashes"),
        ("{door}/{door}", "twice"),
        ("{who}", "has a PATH"),
    ] {
        let refusal = source(&Hooks::default(), path).err().unwrap();
        assert!(refusal.contains(why), "{refusal}");
    }
}

struct Sender(Mutex<Behaviour>);

#[async_trait]
impl Device for Sender {
    async fn behave(&self, how: Behaviour) {
        *self.0.lock() = how;
    }
}

#[tokio::test]
async fn it_conforms() {
    let (hooks, sender) = (Hooks::default(), Sender(Behaviour::Well.into()));
    let call = async || {
        let body: &[u8] = match *sender.0.lock() {
            Behaviour::Off | Behaviour::Hung => return,
            Behaviour::Garbage => b"\xff{",
            Behaviour::Well | Behaviour::Slow => b"card=7",
        };
        for listener in hooks.at("b") {
            let request = Request { path: "b", query: "", is_form: true, body };
            listener.inlet.submit(listener.read(&request).readings).await.unwrap();
        }
    };
    Kit::new(&sender).source(source(&hooks, "b").unwrap(), call, "+ 7, _, _").await.unwrap();
    assert!(hooks.at("b").is_empty());
}
