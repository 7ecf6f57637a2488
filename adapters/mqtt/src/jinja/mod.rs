//! The Jinja templates in Home Assistant's discovery messages.
//!
//! MiniJinja parses them and has most of the filters, but does not run them. Its operators are more
//! forgiving than Python's, so a message that lacks a value would give a wrong one; and it does not
//! bound memory, although anyone who can publish can send a template.

mod arguments;
mod filters;
mod interpreter;
mod operators;
mod time;

use minijinja::machinery::ast::Stmt;
use minijinja::machinery::{self, Token};
use minijinja::{ErrorKind, Value, context};
use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, Zone, excerpt};

use self::interpreter::Interpreter;

const LONGEST: usize = 8192;
/// The parser recurses, in places without a limit of its own.
const MOST_TOKENS: usize = 1000;
const STATEMENTS: &[&str] =
    &["if", "elif", "else", "endif", "set", "for", "endfor", "continue", "break"];

type Outcome<T = Value> = Result<T, minijinja::Error>;

#[derive(Debug, Clone, PartialEq)]
pub struct Jinja {
    source: String,
    constants: Map<String, Tree>,
    zone: Zone,
}

impl Jinja {
    pub fn new(source: &str, constants: Map<String, Tree>, zone: &Zone) -> Self {
        Self { source: source.to_owned(), constants, zone: zone.clone() }
    }

    /// What it makes of a message. Nothing, if the message lacks what it looks for.
    pub fn read(&self, payload: &str) -> Result<Option<String>, Error> {
        self.read_as(payload, context! {})
    }

    /// The same for an entity in this `state`. Nothing, too, if it only hands that back, which is
    /// how a template leaves its entity as it is.
    pub fn read_in(&self, payload: &str, state: &str) -> Result<Option<String>, Error> {
        let entity_id = context! { state };
        let text = self.read_as(payload, context! { state, entity_id })?;
        let is_kept =
            text.as_deref().map(str::trim) == Some(state) && matches!(self.read(payload), Ok(None));
        Ok(text.filter(|_| !is_kept))
    }

    /// An `entity_id` is only of use to `states`, so it is what that gives the `state` of.
    fn read_as(&self, payload: &str, this: Value) -> Result<Option<String>, Error> {
        let json = payload.parse::<Tree>().map_or(Value::UNDEFINED, Value::from_serialize);
        let entity_id = this.get_attr("entity_id").unwrap_or_default();
        let variables = [
            ("value", payload.into()),
            ("value_json", json),
            ("entity_id", entity_id),
            ("this", this),
        ];
        match self.render(variables) {
            Err(why) if why.kind() == ErrorKind::UndefinedError => Ok(None),
            outcome => outcome.map_err(|why| self.fault(why)),
        }
    }

    /// The command that it makes of these variables.
    pub fn write(&self, variables: &Map<String, Tree>) -> Result<String, Error> {
        let text = self.render(values(variables)).map_err(|why| self.fault(why))?;
        text.filter(|it| !it.is_empty()).ok_or_else(|| self.fault("it gives no command"))
    }

    /// Refuses a template that is malformed, or that names what is not supported.
    pub fn check(&self) -> Result<(), Error> {
        let tokens = self.tokens().map_err(|why| self.fault(why))?;
        for window in tokens.windows(3) {
            let [before, Token::Ident(name), after] = window else { continue };
            let (is_known, what) = match (before, after) {
                (Token::BlockStart, _) => (STATEMENTS.contains(name), "statement"),
                (Token::Pipe, _) => (interpreter::has_function(name), "filter"),
                (Token::Dot | Token::Ident("is" | "not"), _) => continue,
                _ if ["and", "or", "not", "in", "if", "else"].contains(name) => continue,
                (_, Token::ParenOpen) => (interpreter::has_function(name), "function"),
                _ => continue,
            };
            if !is_known {
                return Err(self.fault(format!("the {what} `{name}` is not supported")));
            }
        }
        self.parse().map(drop).map_err(|why| self.fault(why))
    }

    fn tokens(&self) -> Outcome<Vec<Token<'_>>> {
        let too_long = || invalid("it is too long");
        if self.source.len() > LONGEST {
            return Err(too_long());
        }
        let (syntax, whitespace) = Default::default();
        let tokens = machinery::tokenize(&self.source, false, syntax, whitespace);
        let tokens = tokens.map(|it| Ok(it?.0)).collect::<Outcome<Vec<_>>>()?;
        if tokens.len() > MOST_TOKENS { Err(too_long()) } else { Ok(tokens) }
    }

    fn parse(&self) -> Outcome<Stmt<'_>> {
        self.tokens()?;
        machinery::parse(&self.source, "template", Default::default(), Default::default())
    }

    fn render<'a>(
        &'a self,
        variables: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Outcome<Option<String>> {
        let variables = values(&self.constants).chain(variables).collect();
        Interpreter::new(variables, &self.zone).render(&self.parse()?)
    }

    fn fault(&self, why: impl std::fmt::Display) -> Error {
        Error::new(format!("cannot use the template `{}`: {why}", excerpt(&self.source)))
    }
}

fn values(variables: &Map<String, Tree>) -> impl Iterator<Item = (&str, Value)> {
    variables.iter().map(|(name, json)| (name.as_str(), Value::from_serialize(json)))
}

fn invalid(why: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.to_string())
}

/// The value, unless it is undefined.
fn defined(value: &Value) -> Outcome<&Value> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOAD: &str = r#"{"a": {"b": "21.46"}, "on": true, "list": [{"id": 7}, {"id": 9}],
        "word": "Left", "off": "off", "hex": "1F", "no": null, "at": 1700000000}"#;

    fn jinja(source: &str) -> Jinja {
        Jinja::new(source, Map::new(), &Zone::fixed(jiff::tz::offset(2)))
    }

    #[test]
    fn templates_give_what_home_assistant_does() {
        for (expression, expected) in [
            ("j.a.b", "21.46"),
            (r#"j['a']["b"] | float | round(1)"#, "21.5"),
            ("j.a.b | round", "21"),
            ("-j.list[0].id ~ -float(j.a.b) ~ -j.get('at') | abs", "-7-21.461700000000"),
            ("'%d%% of %s' % (21.9, 1.5)", "21% of 1.5"),
            ("2.5 | round ~ (2.675 | round(2)) ~ (2.1 | round(0, 'ceil'))", "22.673"),
            ("j.a.b | int * 2", "42"),
            ("j.hex | int(base=16)", "31"),
            ("j.word | float(default=0)", "0"),
            ("j.no | float", "None"),
            ("j.off | bool", "False"),
            ("bool('0') or bool(j.word, false)", "False"),
            ("is_number(j.a.b) and j.word is not is_number", "True"),
            ("j.list.0.id | is_defined", "7"),
            ("j.list[-1].id | multiply(2)", "18.0"),
            ("j.get('gone', 5)", "5"),
            ("j.a.b.split('.')[1]", "46"),
            ("j.word[1:] ~ j.word[::-1] | lower", "efttfel"),
            ("j.word | default('', True) | string | truncate(254, True, '', 0)", "Left"),
            ("j.gone | default('')", ""),
            ("'ON' if 0 < j.list[0].id < 9 else 'OFF'", "ON"),
            ("iif(j.on, 'ON', 'OFF')", "ON"),
            ("{None: None, 'Left': 'l'}[j.word]", "l"),
            ("{'a': j.word} | tojson", r#"{"a":"Left"}"#),
            ("'%02x' % 10 ~ '{:.1f}'.format(2.25)", "0a2.2"),
            ("[-7 // 2, 7 % -2, 2 ** 3, 1 / 2] | join(' ')", "-4 -1 8 0.5"),
            ("j.list | map(attribute='id') | select('gt', 7) | first", "9"),
            ("max(1, 5) + ([1, 5] | min) + (6 | bitwise_and(3))", "8"),
            (r"j.a.b | regex_replace('(\\d+)\\.(\\d+)', '\\2,\\1')", "46,21"),
            ("j.a.b | regex_findall_index('[0-9]+', 1)", "46"),
            ("j.at | timestamp_local", "2023-11-15T00:13:20+02:00"),
            ("j.at | timestamp_custom('%H:%M', false)", "22:13"),
            ("(as_datetime(j.at) - timedelta(hours=1)).isoformat()", "2023-11-14T21:13:20+00:00"),
            ("as_timestamp('2023-11-15T00:13:20')", "1700000000.0"),
            ("now().year > 2000 and utcnow() > as_datetime(0)", "True"),
        ] {
            let template = jinja(&format!("{{% set j = value_json %}} {{{{ {expression} }}}}"));
            assert_eq!(template.check(), Ok(()));
            assert_eq!(template.read(PAYLOAD), Ok(Some(expected.into())), "{expression}");
        }
    }

    #[test]
    fn a_loop_keeps_its_result_in_a_namespace() {
        let source = "{% set ns = namespace(found=[]) %}{% set last = 0 %}
            {% for key, it in zip('abc', value_json.list) if key != 'z' %}{% set last = it.id %}
              {% if loop.first %}{% continue %}{% endif %}
              {% set ns.found = ns.found + [(key, it.id)] %}
            {% endfor %}{{ dict.from_keys(ns.found) | to_json }} {{ last }}";
        assert_eq!(jinja(source).read(PAYLOAD), Ok(Some(r#"{"b":9} 0"#.into())));
    }

    #[test]
    fn a_message_about_something_else_gives_nothing() {
        for source in [
            "{{ value_json.gone }}",
            "{{ value_json.gone | lower }}",
            "{{ value_json.gone | float(0) }}",
            "{{ value_json.gone > 0 }}",
            "{% if value_json.gone | is_defined %}ON{% else %}OFF{% endif %}",
            "{% if value_json.gone.motion %}ON{% else %}OFF{% endif %}",
            "{% if value_json.word == 'Right' %} {{ value_json.on }} {% endif %}",
            "{{ 1 if value_json.word == 'Right' else this.state }}",
            "{{ 1 if value_json.word == 'Right' else states(entity_id) }}",
        ] {
            assert_eq!(jinja(source).read(PAYLOAD), Ok(None), "{source}");
        }
    }

    #[test]
    fn a_template_knows_the_state_of_its_entity() {
        for (source, state, expected) in [
            ("{{ this.state | int(0) + value_json.list[0].id }}", "unknown", Some("7")),
            ("{{ states(entity_id) | int + value_json.list[0].id }}", "2", Some("9")),
            ("{{ 'OFF' if this.state == 'on' else 'ON' }}", "on", Some("OFF")),
            ("{{ value_json.word if value_json.on else this.state }}", "Left", Some("Left")),
            ("{{ value_json.gone if not value_json.on else this.state }}", "Left", None),
            ("{{ value_json.gone | default(this.state) }}", "unknown", None),
        ] {
            let text = jinja(source).read_in(PAYLOAD, state).unwrap();
            assert_eq!(text.as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn what_cannot_be_computed_is_a_fault() {
        for expression in [
            "value_json.word | float",
            "value_json.no > 1",
            "value > 1",
            "1 / 0",
            "max(value, 1)",
            "states('a.b')",
        ] {
            assert!(
                jinja(&format!("{{{{ {expression} }}}}")).read(PAYLOAD).is_err(),
                "{expression}"
            );
        }
        for source in ["{% macro m() %}", "{{ area_id('x') }}", "{{ value | md5 }}", "{{"] {
            assert!(jinja(source).check().is_err(), "{source}");
        }
    }

    #[test]
    fn no_template_takes_unbounded_time_memory_or_stack() {
        let grown = |step| {
            let each =
                format!("{{% for _ in range(9999) %}}{{% set n.a = {step} %}}{{% endfor %}}");
            format!("{{% set n = namespace(a='ab') %}}{each}{{{{ n.a }}}}")
        };
        let steps = ["n.a ~ n.a", "[n.a, n.a]", "[n]", "n.a | replace('a', n.a ~ n.a)", "n.a * 9"];
        let others = [
            "{{ [0] * 10 ** 12 }}".into(),
            "{{ '%999999999999d' % 1 }}".into(),
            "{% for _ in range(9999) %}{% for _ in value %}{% endfor %}{% endfor %}".into(),
            format!("{{{{ {}1 }}}}", "-".repeat(990)),
            format!("{{{{ 1{} }}}}", "+1".repeat(490)),
            format!("{{{{ {}1{} }}}}", "(".repeat(490), ")".repeat(490)),
        ];
        for source in steps.map(grown).into_iter().chain(others) {
            assert!(jinja(&source).read(PAYLOAD).is_err(), "{source}");
        }
    }
}
