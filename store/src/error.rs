use std::path::PathBuf;

use gpulane_model::RunId;
use sqlx::migrate::MigrateError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    #[error("{0} has no test `{1}`")]
    NoSuchTest(String, String),
    #[error("there is no known failure {0}")]
    NoSuchMark(i64),
    #[error("{0}")]
    Incomparable(String),
    #[error("that worker id belongs to another token")]
    NotYourWorker,
    #[error("this Idempotency-Key was used for run {0}, which was a different request")]
    KeyReused(RunId),
    #[error("text may not hold a NUL character")]
    NulInText,
    #[error("`{0}` is not a database; use postgres://…, sqlite:PATH or a file's path")]
    UnknownLocation(String),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error("the database was written by a newer gpulane (schema {0}); upgrade to open it")]
    TooNew(i64),
    #[error("this store has been used; restore into an empty database or a new data folder")]
    InUse,
    #[error("the table `{0}` is not as gpulane made it, so the store cannot be copied")]
    ForeignTable(String),
    #[error("the database's disk is full; free some space, and nothing stored is lost")]
    DiskFull,
    #[error("the database is unavailable: {0}")]
    Unavailable(sqlx::Error),
    #[error("database: {0}")]
    Database(sqlx::Error),
    #[error("cannot bring the database's schema up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds an unreadable `{column}`: {cause}")]
    Unreadable { column: &'static str, cause: String },
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        // SQLite's codes are numbers, whose low byte is the kind; PostgreSQL's have five characters.
        let (is_full, is_passing) = match code.parse::<u32>().ok().filter(|_| code.len() < 5) {
            // FULL, or IOERR_SHMSIZE when even the shared-memory file cannot grow; BUSY, LOCKED.
            Some(sqlite) => (sqlite == 13 || sqlite == 4874, matches!(sqlite & 0xff, 5 | 6)),
            // Connection, rollback, resource and shutdown classes.
            None => (code == "53100", ["08", "40", "53", "57"].iter().any(|c| code.starts_with(c))),
        };
        match error {
            _ if is_full => Self::DiskFull,
            _ if is_passing => Self::Unavailable(error),
            sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => Self::Unavailable(error),
            _ => Self::Database(error),
        }
    }
}

impl From<MigrateError> for StoreError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(version) => Self::TooNew(version),
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
            other => Self::Migration(other),
        }
    }
}
