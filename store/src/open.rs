//! Connecting to a database and bringing its schema up to date.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

use crate::database::{Clock, Pools};
use crate::{Store, StoreError};

/// Another process may be storing a million tests.
const SQLITE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl FromStr for Location {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            None if let Some(start) = meant_for_postgres(text) => {
                Err(StoreError::UnknownLocation(format!("{start}…")))
            }
            None => Ok(Self::Sqlite(text.strip_prefix("sqlite:").unwrap_or(text).into())),
            Some((scheme, path)) if scheme == "sqlite" => Ok(Self::Sqlite(path.into())),
            Some((scheme, _)) if scheme == "postgres" || scheme == "postgresql" => {
                Ok(Self::Postgres(Box::new(text.parse()?)))
            }
            // Only the scheme is shown: the rest may hold a password.
            Some((scheme, _)) => Err(StoreError::UnknownLocation(format!("{scheme}://…"))),
        }
    }
}

/// How a mistyped URL or a string of libpq's keywords starts. Neither should become a file's name.
fn meant_for_postgres(text: &str) -> Option<&'static str> {
    let starts =
        ["postgres:", "postgresql:", "host=", "hostaddr=", "port=", "dbname=", "user=", "service="];
    starts.into_iter().find(|start| text.to_lowercase().starts_with(start))
}

impl Location {
    /// Whether a store is there already. Opening would make one.
    pub async fn has_store(&self) -> Result<bool, StoreError> {
        match self {
            Self::Sqlite(path) => Ok(path.exists()),
            Self::Postgres(options) => {
                let mut connection = options.clone().disable_statement_logging().connect().await?;
                let select = "SELECT to_regclass('run_input') IS NOT NULL";
                Ok(sqlx::query_scalar(select).fetch_one(&mut connection).await?)
            }
        }
    }
}

impl Store {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let pools = match location {
            Location::Sqlite(path) => open_sqlite(path).await?,
            Location::Postgres(options) => open_postgres(options).await?,
        };
        Ok(Self {
            pools,
            clock: Clock::Database,
            digests: Default::default(),
            fleet_sizes: Default::default(),
        })
    }
}

async fn open_sqlite(path: &Path) -> Result<Pools, StoreError> {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(SQLITE_PATIENCE)
        .pragma("cache_size", "-16000")
        .pragma("temp_store", "MEMORY")
        .disable_statement_logging();
    let pool = |connections| {
        let pool = SqlitePoolOptions::new().max_connections(connections).test_before_acquire(false);
        pool.acquire_timeout(SQLITE_PATIENCE)
    };
    // SQLite does not wait when two processes switch a new file to WAL, and sqlx does not lock it
    // while migrating.
    let setup_path = path.with_added_extension("setup");
    let lock = move || {
        let file = File::open(&setup_path).or_else(|_| File::create(&setup_path));
        let file = file.and_then(|file| file.lock().map(|()| file));
        file.map_err(|error| StoreError::File(setup_path, error))
    };
    let setup =
        tokio::task::spawn_blocking(lock).await.map_err(|_| sqlx::Error::WorkerCrashed)??;
    let writer = pool(1).connect_with(options.clone().journal_mode(SqliteJournalMode::Wal)).await?;
    gpulane_migrations::sqlite().run(&writer).await?;
    let _ = setup.unlock();
    Ok(Pools::Sqlite { writer, readers: pool(4).connect_lazy_with(options) })
}

async fn open_postgres(options: &PgConnectOptions) -> Result<Pools, StoreError> {
    // A server that freezes in a transaction must not hold its runs' locks for ever.
    let options = options.clone().options([("idle_in_transaction_session_timeout", "20s")]);
    let options = options.disable_statement_logging();
    // A connection of its own, whose error names the cause where a pool would only time out.
    let mut connection = options.connect().await?;
    gpulane_migrations::postgres().run_direct(None, &mut connection, false).await?;
    let pool = PgPoolOptions::new().max_connections(16).acquire_timeout(Duration::from_secs(10));
    Ok(Pools::Postgres(pool.connect_lazy_with(options)))
}
