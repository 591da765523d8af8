//! A PostgreSQL server of one test's own, on a Unix socket, for stopping and starting.

use std::process::Command;

pub struct PostgresCluster {
    folder: String,
}

impl PostgresCluster {
    pub fn create() -> Self {
        // Not under TMPDIR, since a socket's path must be short.
        let cluster = Self { folder: run("mktemp -d /tmp/gpulane-postgres.XXXXXX") };
        run(&format!(
            "initdb -U postgres -A trust -E UTF8 --no-locale --no-sync {}/data",
            cluster.folder
        ));
        cluster.start();
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@localhost/postgres?host={}", self.folder)
    }

    pub fn start(&self) {
        let folder = &self.folder;
        run(&format!(
            "pg_ctl start -D {folder}/data -l {folder}/log -o '-c listen_addresses= -k {folder}'"
        ));
    }

    pub fn stop(&self, mode: &str) {
        run(&format!("pg_ctl stop -m {mode} -D {}/data", self.folder));
    }
}

impl Drop for PostgresCluster {
    fn drop(&mut self) {
        let _ = command(&format!("pg_ctl stop -m immediate -D {}/data", self.folder)).output();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

#[track_caller]
fn run(line: &str) -> String {
    let output = command(line).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn command(line: &str) -> Command {
    let mut words = shlex::split(line).unwrap();
    // PostgreSQL refuses to run as root.
    if rustix::process::geteuid().is_root() {
        let path = format!("PATH={}", std::env::var("PATH").unwrap());
        words.splice(..0, ["runuser", "-u", "postgres", "--", "env", &path].map(str::to_owned));
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir("/");
    command
}
