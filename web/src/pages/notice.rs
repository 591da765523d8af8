//! Pages that stand in for the one that was asked for.

use askama::Template;

use crate::Frame;

#[derive(Template)]
#[template(path = "sign_in.html")]
pub struct SignInPage<'a> {
    pub frame: &'a Frame,
    /// Where to go afterwards.
    pub next: &'a str,
    pub refusal: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage<'a> {
    pub frame: &'a Frame,
    pub title: &'a str,
    pub detail: &'a str,
}
