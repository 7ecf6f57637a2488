//! A form's `href`: a URI template (RFC 6570) that is relative to the description.

use url::{Position, Url};

/// Where a form leads.
pub struct Href {
    pub url: Url,
    /// The variables that it takes values for, in order.
    pub variables: Vec<String>,
}

impl Href {
    /// Resolves `template` against `base`. A variable that is not given is left out, where a URL
    /// can do without it.
    pub fn new(
        template: &str,
        base: &Url,
        is_given: impl Fn(&str) -> bool,
    ) -> Result<Self, String> {
        let mut variables = Vec::new();
        let template = unescaped(template);
        let mut pieces = template.split('{');
        let mut reference = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (expression, literal) = piece.split_once('}').ok_or("its URL has a stray `{`")?;
            let names = expression.trim_start_matches(['?', '&', '/', '+']);
            let operator = &expression[..expression.len() - names.len()];
            for (position, name) in names.split(',').enumerate() {
                let lead = match operator {
                    "?" | "&" if !is_given(name) => continue,
                    _ if !is_given(name) => return Err(format!("its URL needs `{name}`")),
                    "?" | "&" if reference.contains('?') => format!("&{name}="),
                    "?" | "&" => format!("?{name}="),
                    "/" => "/".into(),
                    _ if position > 0 => ",".into(),
                    _ => String::new(),
                };
                reference += &(lead + &marker(variables.len()));
                variables.push(name.to_owned());
            }
            reference += literal;
        }
        let url = base.join(&reference).map_err(|why| format!("its URL is wrong: {why}"))?;
        Ok(Self { url, variables })
    }

    /// The path and query as the option `path` has them, with `{v0}` for the first variable.
    pub fn path_option(&self) -> String {
        let path = self.url[Position::BeforePath..Position::AfterQuery].to_owned();
        (0..self.variables.len())
            .fold(path, |path, n| path.replace(&marker(n), &format!("{{{}}}", input_name(n))))
    }
}

/// node-wot's CoAP server escapes its templates, as in `level%7B%3Fa%2Cb%7D`.
fn unescaped(template: &str) -> String {
    match template.strip_suffix("%7D").and_then(|start| start.split_once("%7B%3F")) {
        Some((path, names)) => format!("{path}{{?{}}}", names.replace("%2C", ",")),
        None => template.to_owned(),
    }
}

/// What the transport calls the variable at this position.
pub fn input_name(position: usize) -> String {
    format!("v{position}")
}

/// Stands for a variable while the URL is resolved, which would escape braces.
fn marker(position: usize) -> String {
    format!("~~{position}~~")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_become_paths() {
        let base = "coap://lamp/things/a".parse().unwrap();
        let path =
            |template| Href::new(template, &base, |name| name != "x").map(|h| h.path_option());
        for (template, expected) in [
            ("level", "/things/level"),
            ("../level#top", "/level"),
            ("http://other/é", "/%C3%A9"),
            ("/r/{a}/on{?x,b,c}", "/r/{v0}/on?b={v1}&c={v2}"),
            ("/r%7B%3Fa%2Cb%7D", "/r?a={v0}&b={v1}"),
            ("/r?k=1{&a}{?x}", "/r?k=1&a={v0}"),
            ("/r{/a,b}/{c,d}", "/r/{v0}/{v1}/{v2},{v3}"),
        ] {
            assert_eq!(path(template).unwrap(), expected);
        }
        assert_eq!(path("/r/{x}").unwrap_err(), "its URL needs `x`");
        assert_eq!(path("/r/{a").unwrap_err(), "its URL has a stray `{`");
    }
}
