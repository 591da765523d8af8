//! Reports: what is said to whom, and how it reaches each kind of receiver.

mod audience;
mod delivery;
mod github;
mod gitlab;
mod letter;
mod mail;
mod story;
mod web_request;
mod wording;
