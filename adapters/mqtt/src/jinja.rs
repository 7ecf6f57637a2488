//! The Jinja templates in Home Assistant's discovery messages.
//!
//! They come from the network, so they get conditions and a few filters, and nothing that loops.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value, context, filters};
use transom_sdk::{Error, excerpt};

const LONGEST: usize = 2048;

static JINJA: LazyLock<Environment> = LazyLock::new(|| {
    let mut jinja = Environment::empty();
    jinja.set_fuel(Some(1000));
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja.add_filter("abs", filters::abs);
    jinja.add_filter("bool", filters::bool);
    jinja.add_filter("default", filters::default);
    jinja.add_filter("float", number);
    jinja.add_filter("int", |value, fallback| {
        number(value, fallback)
            .map(|it| f64::try_from(it.clone()).map_or(it, |x| (x as i64).into()))
    });
    jinja.add_filter("is_defined", |value: Value| value);
    jinja.add_filter("lower", filters::lower);
    jinja.add_filter("round", filters::round);
    jinja.add_filter("string", filters::string);
    jinja.add_filter("tojson", |value: Value| serde_json::to_string(&value).unwrap_or_default());
    jinja.add_filter("trim", filters::trim);
    // It is there to fit a limit of Home Assistant's, which a TEXT does not have.
    jinja.add_filter("truncate", |value: Value, _: Rest<Value>| value);
    jinja.add_filter("upper", filters::upper);
    jinja.add_test("defined", minijinja::tests::is_defined);
    jinja.add_test("none", minijinja::tests::is_none);
    jinja.add_test("number", minijinja::tests::is_number);
    jinja.add_test("undefined", minijinja::tests::is_undefined);
    jinja
});

/// A reading that is missing stays so, where Jinja would make it 0.
fn number(value: Value, fallback: Option<Value>) -> Result<Value, minijinja::Error> {
    let parsed = match value.kind() {
        ValueKind::Bool => Some(f64::from(value.is_true())),
        _ => value.to_string().trim().parse().ok(),
    };
    match parsed.map(Value::from).or(fallback) {
        Some(number) => Ok(number),
        None if value.is_undefined() || value.is_none() => Ok(value),
        None => Err(minijinja::Error::new(ErrorKind::InvalidOperation, "it is not a number")),
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Jinja(pub String);

impl Jinja {
    /// What it makes of a message.
    pub fn read(&self, payload: &str) -> Result<String, Error> {
        let json = serde_json::from_str::<serde_json::Value>(payload);
        let value_json = json.map_or(Value::UNDEFINED, Value::from_serialize);
        self.render(context! { value => payload, value_json })
    }

    /// The command that it makes of a value.
    pub fn write(&self, value: &serde_json::Value) -> Result<String, Error> {
        self.render(context! { value })
    }

    pub fn check(&self) -> Result<(), Error> {
        let mut statements = self.0.split("{%").skip(1).map(|rest| {
            rest.trim_start_matches(['-', '+'])
                .trim_start()
                .split(|c: char| !c.is_alphabetic())
                .next()
        });
        if self.0.len() > LONGEST {
            return Err(self.fault("it is too long"));
        } else if statements.any(|word| !matches!(word, Some("if" | "elif" | "else" | "endif"))) {
            return Err(self.fault("of the statements, only `if` is supported"));
        }
        JINJA.template_from_str(&self.0).map(drop).map_err(|why| self.fault(why))
    }

    fn render(&self, context: Value) -> Result<String, Error> {
        self.check()?;
        let text = JINJA.render_str(&self.0, context).map_err(|why| self.fault(why))?;
        Ok(text.trim().to_owned())
    }

    fn fault(&self, why: impl std::fmt::Display) -> Error {
        Error::new(format!("cannot use the template `{}`: {why}", excerpt(&self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_templates_give_what_home_assistant_does() {
        let payload = r#"{"a":{"b":"21.46"},"on":true,"list":[{"id":7}],"word":"Left","no":null}"#;
        for (template, expected) in [
            ("{{value_json.a.b}}", "21.46"),
            (r#"{{ value_json['a']["b"] | float | round(1) }}"#, "21.5"),
            ("{{ value_json.a.b | int * 2 }}", "42"),
            ("{{ value_json.list.0.id | is_defined }}", "7"),
            ("{{ value_json.word | lower }}", "left"),
            (
                "{{ value_json.word | default('',True) | string | truncate(254, True, '', 0) }}",
                "Left",
            ),
            ("{%if value_json.on%}ON{%else%}OFF{%endif%}", "ON"),
            ("{{ 'ON' if value_json.list[0].id > 9 else 'OFF' }}", "OFF"),
            ("{{ value_json.missing.deeper | float }}", ""),
            ("{{ value_json.word | float(0) }}", "0"),
        ] {
            assert_eq!(Jinja(template.into()).read(payload).as_deref(), Ok(expected), "{template}");
        }
        for template in
            ["{% for a in value %}{% endfor %}", "{{ states('x') }}", "{{ value | b64 }}", "{{"]
        {
            assert!(Jinja(template.into()).read(payload).is_err(), "{template}");
        }
    }
}
