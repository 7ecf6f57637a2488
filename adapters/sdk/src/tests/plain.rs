use crate::plain::{self, Check, Routes};
use crate::testing::{action, configure};
use crate::{Announcement, Blob, Call, CallError, Function, Interface, Type, Value};

fn route(function: Function, given: &[(&str, &str)], inputs: Vec<Value>) -> (Routes, Call) {
    let interface = Interface::new("i", vec![function.clone()], Vec::new());
    let routes = configure(given, |options| Routes::new(&interface, options)).unwrap();
    (routes, Call::new(function.into(), inputs, "k"))
}

fn request(given: &[(&str, &str)], id: &str) -> Result<String, CallError> {
    let function = action("f", &[("id", Type::Text), ("on", Type::Boolean)], &[]);
    let (routes, call) = route(function, given, vec![id.into(), true.into()]);
    let request = routes.request(&call)?;
    let body = request.body.map(|body| crate::excerpt(body.content)).unwrap_or_default();
    Ok(format!("{:?} {} {body}", request.method, request.target).trim().into())
}

fn answer(ty: Type, given: &[(&str, &str)], body: &'static [u8]) -> Result<Vec<Value>, CallError> {
    let (routes, call) = route(action("f", &[], &[("x", ty)]), given, Vec::new());
    routes.answer(&call, body.into()).map(|rows| rows.concat())
}

#[test]
fn options_remap_a_request_and_values_stay_data() {
    let cases: [(&[_], _); 5] = [
        (&[], r#"Post /f {"id":"a/b&c","on":true}"#),
        (&[("f.method", "get"), ("f.path", "r/{id}?v=1")], "Get /r/a%2Fb%26c?v=1&on=true"),
        (&[("f.format", "form")], "Post /f id=a%2Fb%26c&on=true"),
        (&[("f.format", "none"), ("f.method", "PUT")], "Put /f"),
        (&[("f.payload", r#"{"set":{"state":{on}}}"#)], r#"Post /f {"set":{"state":true}}"#),
    ];
    for (given, expected) in cases {
        assert_eq!(request(given, "a/b&c").unwrap(), expected);
    }
    assert!(matches!(request(&[("f.path", "/r/{id}/on")], ".."), Err(CallError::Refused(_))));
}

#[test]
fn a_template_that_is_a_form_escapes_its_values() {
    let form = ("header.content-type", "application/x-www-form-urlencoded; charset=utf-8");
    let cases: [(&[_], _); 5] = [
        (&[("f.payload", "k=1%2B1&text=Hi {id}")], "k=1%2B1&text=Hi%20a%26on%3D%C3%A9"),
        (&[("f.payload", "id={id}"), ("f.format", "form")], "id=a%26on%3D%C3%A9"),
        (&[("f.payload", "id={id}"), form], "id=a%26on%3D%C3%A9"),
        (&[("f.payload", "id={id}")], "id=a&on=é"),
        (&[("f.payload", "k=1&id={id}"), ("f.format", "text")], "k=1&id=a&on=é"),
    ];
    for (given, expected) in cases {
        assert_eq!(request(given, "a&on=é").unwrap(), format!("Post /f {expected}"));
    }
}

#[test]
fn a_photo_is_a_file_in_a_multipart_form_and_a_null_one_is_left_out() {
    let send = action("f", &[("text", Type::Text), ("photo", Type::Blob)], &[]);
    let body = |given: &[(&str, &str)], photo: Value| {
        let (routes, call) = route(send.clone(), given, vec!["a\r\n--".into(), photo]);
        let body = routes.request(&call).unwrap().body.unwrap();
        let boundary = body.media_type.strip_prefix("multipart/form-data; boundary=");
        String::from_utf8_lossy(&body.content).replace(boundary.unwrap_or("B"), "B")
    };
    let given = [("f.format", "multipart"), ("f.payload", "caption={text}!&image={photo}")];
    let text = "--B\r\nContent-Disposition: form-data; name=\"caption\"\r\n\r\na\r\n--!\r\n";
    let file = "--B\r\nContent-Disposition: form-data; name=\"image\"; filename=\"image.gif\"\r\n\
                Content-Type: image/gif\r\n\r\nGIF89a\r\n";
    assert_eq!(body(&given, Blob::new("GIF89a").into()), format!("{text}{file}--B--\r\n"));
    assert_eq!(body(&given, Value::Null), format!("{text}--B--\r\n"));
    assert_eq!(body(&[("f.payload", "{photo}")], Blob::new("GIF89a").into()), "GIF89a");
    assert_eq!(body(&[("f.payload", "{photo}")], Value::Null), "");
}

#[test]
fn a_check_tells_a_refusal_from_a_success_and_from_noise() {
    for (option, condition, body, expected) in [
        ("ok_if", "$.ok", r#"{"ok":true}"#, "ok"),
        ("ok_if", "$.ok", r#"{"ok":false}"#, "failed"),
        ("ok_if", "$.ok", "{}", "failed"),
        ("ok_if", "$.ok", "<html>", "unknown"),
        ("ok_if", "$.status = 1", r#"{"status":1}"#, "ok"),
        ("ok_if", "$.status = 1", r#"{"status":10}"#, "failed"),
        ("ok_if", r#"$.a.b = "done""#, r#"{"a":{"b":"done"}}"#, "ok"),
        ("ok_if", "$ = OK", "OK\r\n", "ok"),
        ("ok_if", "$ = OK", "NOT OK", "failed"),
        ("f.ok_if", "<status>OK<", "<r><status>OK</status></r>", "ok"),
        ("failed_if", "$.error", r#"{"error":{"code":-103}}"#, "failed"),
        ("failed_if", "$.error", r#"{"error":null}"#, "ok"),
        ("failed_if", "$.error", "", "ok"),
        ("f.failed_if", "$[0].error", r#"[{"error":{}}]"#, "failed"),
    ] {
        let check = configure(&[(option, condition)], |it| Check::new(it)?.of_member("f", it));
        let outcome = match check.unwrap().judge(body.as_bytes()) {
            Ok(()) => "ok",
            Err(CallError::Refused(_)) => "failed",
            Err(_) => "unknown",
        };
        assert_eq!(outcome, expected, "{option} = '{condition}' of {body}");
    }
}

#[test]
fn an_announced_path_is_a_folder() {
    for (announced, folder) in [
        ("/", ""),
        ("api/", "/api"),
        ("/api/v1.2", "/api/v1.2"),
        ("/index.html", ""),
        ("/ui/main.cgi?page=a/b", "/ui"),
        ("//other/../a", "/other/a"),
    ] {
        let seen = Announcement::new("a", vec![], vec![("path".into(), Some(announced.into()))]);
        assert_eq!(seen.path(), folder);
    }
}

#[test]
fn a_blob_input_is_base64() {
    let inputs = vec![Blob::new("hi").into(), Value::Null];
    let (_, call) = route(action("f", &[("p", Type::Blob), ("n", Type::Text)], &[]), &[], inputs);
    assert_eq!(plain::inputs(&call), r#"{"p":{"base64":"aGk="},"n":null}"#);
}

#[test]
fn an_answer_is_an_object_an_array_or_a_bare_value() {
    let integers = |body| answer(Type::Integer, &[], body).unwrap();
    assert_eq!(integers(br#"{"X":"1"}"#), [1.into()]);
    assert_eq!(integers(br#"[{"x":1},{}]"#), [1.into(), Value::Null]);
    assert_eq!(integers(b"[]"), []);
    assert_eq!(integers(b"7\n"), [7.into()]);
    assert_eq!(integers(b""), [Value::Null]);
    assert_eq!(
        answer(Type::Integer, &[("f.x.path", "$.a[0]")], br#"{"a":[4]}"#),
        Ok(vec![4.into()])
    );
    let blob = |body| answer(Type::Blob, &[], body).unwrap();
    assert_eq!(blob(b"\xFF\xD8\n"), [Blob::new(&b"\xFF\xD8\n"[..]).into()]);
    assert_eq!(blob(br#"{"x":{"base64":"aGk="}}"#), [Blob::new("hi").into()]);
}

#[test]
fn an_unreadable_answer_is_unclear() {
    for (ty, body) in [(Type::Integer, r#"{"x":1.5}"#), (Type::Text, r#"{"x":"cut sho"#)] {
        assert!(matches!(answer(ty, &[], body.as_bytes()), Err(CallError::Unclear(_))), "{body}");
    }
}
