//! E-mail by SMTP.

use std::time::Duration;

use gpulane_store::Parcel;
use lettre::address::Envelope;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::{SmtpTransport, Transport};

use super::letter::SendError;
use crate::config::{Email, Security};

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn send(
    email: &Email,
    parcel: &Parcel,
    subject: String,
    body: String,
) -> Result<(), SendError> {
    let mailbox = |text: &str| text.parse::<Mailbox>().map_err(refused);
    let from = mailbox(&email.from)?;
    // The same on each try, so that mail readers show a repeat once.
    let id = format!("<gpulane.{}.{}@{}>", parcel.id, parcel.created_at_ms, from.email.domain());
    let mut message = Message::builder().from(from).subject(subject).message_id(Some(id));
    for address in &email.to {
        message = message.to(mailbox(address)?);
    }
    let message = message.header(ContentType::TEXT_PLAIN).body(body).map_err(refused)?;

    crate::install_tls_provider();
    let transport = match email.security {
        Security::Starttls => SmtpTransport::starttls_relay(&email.host),
        Security::Tls => SmtpTransport::relay(&email.host),
        Security::None => Ok(SmtpTransport::builder_dangerous(&email.host)),
    };
    let mut transport = transport.map_err(later)?.timeout(Some(PATIENCE));
    if let Some(port) = email.port {
        transport = transport.port(port);
    }
    if let Some((name, password)) = email.username.clone().zip(email.password.as_ref()) {
        transport = transport.credentials(Credentials::new(name, password.expose().to_owned()));
    }
    let sending = move || send_to_all_that_take_it(&transport.build(), &message);
    tokio::task::spawn_blocking(sending).await.map_err(later)?
}

/// One refused address ends the whole exchange, so then each gets a try of its own.
fn send_to_all_that_take_it(transport: &SmtpTransport, message: &Message) -> Result<(), SendError> {
    let (all, text) = (message.envelope(), message.formatted());
    match hand_over(transport, all, &text) {
        Err(SendError::Refused(_)) if all.to().len() > 1 => {}
        sent => return sent,
    }
    let mut refusals = Vec::new();
    for address in all.to() {
        let one = Envelope::new(all.from().cloned(), vec![address.clone()]).map_err(refused)?;
        match hand_over(transport, &one, &text) {
            Err(SendError::Refused(why)) => refusals.push(format!("{address}: {why}")),
            sent => sent?,
        }
    }
    if refusals.is_empty() { Ok(()) } else { Err(refused(refusals.join("; "))) }
}

fn hand_over(transport: &SmtpTransport, envelope: &Envelope, text: &[u8]) -> Result<(), SendError> {
    match transport.send_raw(envelope, text) {
        Ok(_) => Ok(()),
        // The codes from 550 are about the message or its addresses; those below, about signing in.
        Err(error) if error.status().is_some_and(|code| u16::from(code) >= 550) => {
            Err(refused(error))
        }
        Err(error) => Err(later(error)),
    }
}

fn refused(error: impl ToString) -> SendError {
    SendError::Refused(error.to_string())
}

fn later(error: impl ToString) -> SendError {
    SendError::Later(error.to_string(), None)
}
