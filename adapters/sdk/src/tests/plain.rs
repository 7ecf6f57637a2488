use crate::plain::{self, Routes};
use crate::testing::{action, configure};
use crate::{Blob, Call, CallError, Function, Interface, Type, Value};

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
