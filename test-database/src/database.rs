use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

/// An empty database, which is deleted when this is dropped. Its methods block, and panic if they
/// fail.
pub struct TestDatabase {
    url: String,
    /// The PostgreSQL server that holds it, and its name there.
    postgres: Option<(String, String)>,
    _folder: TempDir,
}

impl TestDatabase {
    /// In memory where the host has a folder for that, since each commit waits for the disk.
    pub fn sqlite() -> Self {
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("gpulane-test-");
        let folder = folder.tempdir_in("/dev/shm").or_else(|_| folder.tempdir()).unwrap();
        let url = format!("sqlite:{}", folder.path().join("gpulane.db").display());
        Self { url, postgres: None, _folder: folder }
    }

    /// In the server that `GPULANE_TEST_POSTGRES` names.
    pub fn postgres() -> Self {
        let server = std::env::var("GPULANE_TEST_POSTGRES");
        Self::in_postgres(&server.expect("GPULANE_TEST_POSTGRES names a throwaway server"))
    }

    pub fn in_postgres(server: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("gpulane_").rand_bytes(16).tempdir().unwrap();
        let name = folder.path().file_name().unwrap().to_string_lossy().to_lowercase();
        query(server, &format!("CREATE DATABASE {name}")).unwrap();
        let url = format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' });
        Self { url, postgres: Some((server.to_owned(), name)), _folder: folder }
    }

    /// What `--database` takes.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// `None` on PostgreSQL.
    pub fn file(&self) -> Option<&Path> {
        self.url.strip_prefix("sqlite:").map(Path::new)
    }

    pub fn execute(&self, statement: &str) {
        query(&self.url, statement).unwrap();
    }

    /// The one 64-bit number that `select` gives.
    pub fn number(&self, select: &str) -> i64 {
        query(&self.url, select).unwrap().expect("a row")
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        if let Some((server, name)) = &self.postgres
            && let Err(error) = query(server, &format!("DROP DATABASE {name} WITH (FORCE)"))
        {
            eprintln!("cannot drop the database {name}: {error}");
        }
    }
}

/// On a thread of its own, so that it works inside an async runtime too.
fn query(url: &str, statement: &str) -> sqlx::Result<Option<i64>> {
    macro_rules! on {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(url).await?;
            let query = sqlx::query_scalar(AssertSqlSafe(statement.to_owned()));
            let numbers: Vec<i64> = query.fetch_all(&mut connection).await?;
            connection.close().await?;
            Ok(numbers.first().copied())
        }};
    }
    let ask = || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            if url.starts_with("sqlite:") { on!(SqliteConnection) } else { on!(PgConnection) }
        })
    };
    std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
}
