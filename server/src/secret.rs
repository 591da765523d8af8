use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use gpulane_model::api::{IssuedToken, NewToken};
use gpulane_store::{Store, StoreError};

pub async fn issue_token(store: &Store, new: &NewToken) -> Result<IssuedToken, StoreError> {
    let secret = new_secret();
    let token = store
        .add_token(new.name.as_deref().unwrap_or(new.role.as_str()), new.role, &secret)
        .await?;
    Ok(IssuedToken { token, secret })
}

/// The prefix lets secret scanners, and people, tell what a leaked one is.
pub(crate) fn new_secret() -> String {
    format!("gpulane_{}", random_text())
}

/// 256 bits that are safe in a URL or a header.
pub(crate) fn random_text() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("Linux has getrandom");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
