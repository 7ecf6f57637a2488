//! How a form's security schemes are met with a statement's options.

use serde_json::Value as Tree;

use crate::description::{Form, words};

/// A `combo` may name others, and so itself.
const DEEPEST_COMBO: usize = 2;
const WIDEST_COMBO: usize = 16;

/// Which of the options go with a request, and how.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Login {
    pub account: Option<Account>,
    pub token: Option<TokenPlace>,
}

/// How `user` and `password` are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Account {
    Basic,
    Digest,
}

/// Where `token` is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TokenPlace {
    Bearer,
    Header(String),
    Query(String),
    Cookie(String),
}

/// What there is to meet schemes with.
pub struct Means<'a> {
    /// Whether an option was given.
    pub has: &'a dyn Fn(&str) -> bool,
    /// The scheme of the form's URL.
    pub protocol: &'a str,
}

impl Login {
    /// Whatever was given, for a Thing that does not say what it wants.
    pub fn auto(has: &dyn Fn(&str) -> bool) -> Self {
        match has("user") {
            true => Self { account: Some(Account::Basic), token: None },
            false => Self { account: None, token: Some(TokenPlace::Bearer) },
        }
    }

    /// What meets all the schemes of a form, or the first that nothing meets.
    pub fn for_form(form: Form, means: &Means) -> Result<Self, String> {
        if means.protocol == "coaps" {
            means.needs("psk", "psk_identity")?;
        }
        means.all_of(form, form.security(), DEEPEST_COMBO)
    }
}

impl Means<'_> {
    fn all_of(&self, form: Form, names: &Tree, depth: usize) -> Result<Login, String> {
        words(names).take(WIDEST_COMBO).try_fold(Login::default(), |login, name| {
            let Login { account, token } = self.meet(form, name, depth)?;
            if login.token.is_some() && token.is_some() && login.token != token {
                return Err("its security schemes need two tokens".into());
            }
            Ok(Login { account: account.or(login.account), token: token.or(login.token) })
        })
    }

    fn meet(&self, form: Form, name: &str, depth: usize) -> Result<Login, String> {
        let terms = form.security_definition(name);
        let scheme = terms["scheme"].as_str().unwrap_or(name);
        let unsupported =
            |how: &str| format!("the security scheme `{scheme}`{how} is not supported");
        match scheme {
            "nosec" => Ok(Login::default()),
            _ if !terms["proxy"].is_null() => Err(unsupported(" of a proxy")),
            "auto" => Ok(Login::auto(self.has)),
            "psk" if self.protocol == "coaps" => Ok(Login::default()),
            "combo" if depth > 0 && terms["oneOf"].is_null() => {
                self.all_of(form, &terms["allOf"], depth - 1)
            }
            "combo" if depth > 0 => {
                let choices = words(&terms["oneOf"]).take(WIDEST_COMBO);
                let logins = choices.map(|name| self.meet(form, name, depth - 1));
                logins.min_by_key(Result::is_err).unwrap_or_else(|| Err(unsupported(" of nothing")))
            }
            "basic" | "digest" | "bearer" | "apikey" if self.protocol.starts_with("http") => {
                let usual = if scheme == "apikey" { "query" } else { "header" };
                let place = terms["in"].as_str().unwrap_or(usual);
                let login = placed(scheme, place, terms["name"].as_str());
                let login = login.ok_or_else(|| unsupported(&format!(" in this `{place}`")))?;
                self.needs(scheme, if login.account.is_some() { "user" } else { "token" })?;
                Ok(login)
            }
            _ => Err(unsupported("")),
        }
    }

    fn needs(&self, scheme: &str, option: &str) -> Result<(), String> {
        match (self.has)(option) {
            true => Ok(()),
            false => Err(format!("its security scheme is `{scheme}`: give the option `{option}`")),
        }
    }
}

/// The login for one of HTTP's schemes, whose terms `in` and `name` say where it goes.
fn placed(scheme: &str, place: &str, name: Option<&str>) -> Option<Login> {
    let is_usual = matches!(place, "header" | "auto")
        && name.is_none_or(|name| name.eq_ignore_ascii_case("authorization"));
    let account = |account| Some(Login { account: Some(account), token: None });
    let token = match (scheme, place) {
        ("basic", _) if is_usual => return account(Account::Basic),
        ("digest", _) if is_usual => return account(Account::Digest),
        ("basic" | "digest", _) => return None,
        ("bearer", _) if is_usual => TokenPlace::Bearer,
        (_, "header") => TokenPlace::Header(name?.into()),
        (_, "query") => TokenPlace::Query(name?.into()),
        (_, "cookie") => TokenPlace::Cookie(name?.into()),
        _ => return None,
    };
    Some(Login { account: None, token: Some(token) })
}
