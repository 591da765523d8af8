use askama::Template;
use gpulane_model::KnownFailure;

use crate::Frame;

#[derive(Template)]
#[template(path = "known.html")]
pub struct KnownPage<'a> {
    pub frame: &'a Frame,
    pub marks: &'a [KnownFailure],
}
