//! Who is calling. A handler names the role that it needs by taking one of these extractors, which
//! run before any body is read.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use gpulane_model::{Role, Token};
use gpulane_store::{Actor, SessionKind, Store, StoreError};

use super::Service;
use super::pages::SameOrigin;
use super::problem::{ApiError, ApiResult};
use super::session::cookie_secret;

/// Any valid token.
pub(crate) struct Caller {
    pub token: Token,
    credential: Credential,
}

enum Credential {
    Bearer(String),
    Cookie(String),
}

impl Credential {
    /// A browser sends its cookie whoever asks it to, so that alone only ever reads.
    fn of(parts: &Parts) -> Option<Self> {
        let value = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = value
            .and_then(|v| v.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let may_use_cookie =
            parts.method.is_safe() || parts.extensions.get::<SameOrigin>().is_some();
        let cookie = cookie_secret(&parts.headers).filter(|_| may_use_cookie);
        (bearer.map(|(_, secret)| Self::Bearer(secret.trim().to_owned())))
            .or_else(|| Some(Self::Cookie(cookie?.to_owned())))
    }

    async fn token(&self, store: &Store) -> Result<Option<Token>, StoreError> {
        match self {
            Self::Bearer(secret) => store.token_for(secret).await,
            Self::Cookie(secret) => store.session_token(SessionKind::Cookie, secret).await,
        }
    }
}

/// The `read` role, or anyone where reading is public.
pub(crate) struct Reader(pub Option<Caller>);

impl Caller {
    pub fn actor(&self) -> Actor {
        Actor::Token(self.token.id)
    }

    pub fn require(self, role: Role) -> ApiResult<Self> {
        if self.token.role.includes(role) {
            return Ok(self);
        }
        let detail =
            format!("this needs the `{role}` role, and the token has `{}`", self.token.role);
        Err(ApiError::new(StatusCode::FORBIDDEN, detail))
    }
}

impl Reader {
    /// For responses that stream for a long time.
    pub async fn is_revoked(&self, service: &Service) -> bool {
        let Some(caller) = &self.0 else { return false };
        matches!(caller.credential.token(service.store()).await, Ok(None))
    }
}

impl FromRequestParts<Service> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> ApiResult<Self> {
        let refuse = |detail| ApiError::new(StatusCode::UNAUTHORIZED, detail);
        let credential = Credential::of(parts);
        let credential =
            credential.ok_or_else(|| refuse("send a token as `Authorization: Bearer TOKEN`"))?;
        let token = credential.token(service.store()).await?;
        let token = token.ok_or_else(|| refuse("the token is unknown or revoked"))?;
        Ok(Self { token, credential })
    }
}

impl FromRequestParts<Service> for Reader {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> ApiResult<Self> {
        if service.public_read {
            return Ok(Self(None));
        }
        Ok(Self(Some(Caller::from_request_parts(parts, service).await?.require(Role::Read)?)))
    }
}

/// A submitter with a build to ship, or a worker with attachments.
pub(crate) struct Uploader;

impl FromRequestParts<Service> for Uploader {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> ApiResult<Self> {
        let caller = Caller::from_request_parts(parts, service).await?;
        let role = if caller.token.role == Role::Worker { Role::Worker } else { Role::Submit };
        caller.require(role).map(|_| Self)
    }
}

macro_rules! role_extractor {
    ($($name:ident => $role:ident),+) => {$(
        pub(crate) struct $name(pub Caller);

        impl FromRequestParts<Service> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, service: &Service) -> ApiResult<Self> {
                Caller::from_request_parts(parts, service).await?.require(Role::$role).map(Self)
            }
        }
    )+};
}

role_extractor!(Submitter => Submit, WorkerToken => Worker, Admin => Admin);
