//! Every error as a problem document.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use gpulane_model::FieldError;
use gpulane_model::api::Problem;
use gpulane_store::StoreError;

use crate::{ArtifactError, RerunError};

/// An error may quote its input, which may be megabytes long.
const LONGEST_DETAIL: usize = 2000;

#[derive(Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub detail: String,
    field: Option<String>,
}

pub(crate) type ApiResult<T> = Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: shorten(detail.to_string()), field: None }
    }

    pub fn in_field(status: StatusCode, field: String, message: impl ToString) -> Self {
        let (field, message) = (shorten(field), message.to_string());
        match field.as_str() {
            "" | "." | "?" => Self::new(status, message),
            _ => Self {
                field: Some(field.clone()),
                ..Self::new(status, format!("{field}: {message}"))
            },
        }
    }

    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// The cause is for the log: it can name paths and SQL.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a request failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server's log has the cause")
    }
}

fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST_DETAIL));
    text
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail, field } = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let problem =
            Problem { kind: "about:blank".into(), title, status: status.as_u16(), detail, field };
        let mut response = (status, axum::Json(&problem)).into_response();
        // The dashboard shows it as a page.
        response.extensions_mut().insert(problem);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        Self::in_field(StatusCode::UNPROCESSABLE_ENTITY, error.path.to_string(), error.message)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::NoSuchRun(_) | StoreError::NoSuchTest(..) | StoreError::NoSuchMark(_) => {
                StatusCode::NOT_FOUND
            }
            StoreError::Incomparable(_) => StatusCode::UNPROCESSABLE_ENTITY,
            StoreError::NotYourWorker => StatusCode::FORBIDDEN,
            StoreError::KeyReused(_) | StoreError::NulInText => StatusCode::UNPROCESSABLE_ENTITY,
            StoreError::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            StoreError::Unavailable(_) => {
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable");
            }
            _ => return Self::internal(error),
        };
        Self::new(status, error)
    }
}

impl From<ArtifactError> for ApiError {
    fn from(error: ArtifactError) -> Self {
        let status = match &error {
            ArtifactError::Missing(_) => StatusCode::NOT_FOUND,
            ArtifactError::WrongDigest(_) => StatusCode::UNPROCESSABLE_ENTITY,
            ArtifactError::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ArtifactError::BrokeOff(_) => StatusCode::BAD_REQUEST,
            ArtifactError::Storage(cause) if cause.kind() == std::io::ErrorKind::StorageFull => {
                StatusCode::INSUFFICIENT_STORAGE
            }
            ArtifactError::Storage(_) => return Self::internal(error),
        };
        Self::new(status, error)
    }
}

impl From<RerunError> for ApiError {
    fn from(error: RerunError) -> Self {
        match error {
            RerunError::Field(error) => error.into(),
            RerunError::Store(error) => error.into(),
            _ => Self::new(StatusCode::CONFLICT, error),
        }
    }
}
