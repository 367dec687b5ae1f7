//! A real PostgreSQL server, and sessions on it through `psql`.
//!
//! `POSTGRES_BIN` names the directory of the programs. The default is Debian's latest version.

use std::fs;
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::files::{create_temp_dir, list_files};
use super::process::{Process, capture_output};
use super::wait::{TIMEOUT, wait_for};

/// PostgreSQL does not run as root.
const NOBODY_ID: u32 = 65_534;
const DEFAULT_SETTINGS: &str = "wal_level = logical\nfsync = off\nshared_buffers = 16MB\nlisten_addresses = ''\n\
    max_wal_senders = 30\nmax_replication_slots = 30\nmax_prepared_transactions = 5\n";
const END_MARKER: &str = "end of output";

pub struct Postgres {
    process: Option<Process>,
    /// Holds the Unix socket, and the data directory `data`.
    directory: TempDir,
    pub port: u16,
}

impl Postgres {
    /// Starts a server that trusts every user on its Unix socket, and runs `schema` on it.
    pub fn start(schema: &str) -> Self {
        let mut postgres = Self::initialize(5432);
        postgres.start_server();
        postgres.connect().execute(schema);
        postgres
    }

    /// Creates the data directory, but starts no server.
    pub fn initialize(port: u16) -> Self {
        let postgres = Self { process: None, directory: create_temp_dir(), port };
        grant_to_server_user(postgres.directory.path());
        let arguments = ["-NA", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "data"];
        capture_output(postgres.create_server_command("initdb").args(arguments));
        let directory = postgres.directory.path().display();
        let settings = format!("{DEFAULT_SETTINGS}port = {port}\nunix_socket_directories = '{directory}'\n");
        postgres.write_data_file("postgresql.conf", settings);
        postgres
    }

    pub fn write_data_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.directory.path().join("data").join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        grant_to_server_user(&path);
    }

    pub fn start_server(&mut self) {
        wait_for("PostgreSQL to start", || {
            // The server exits at once while backends of a killed predecessor are still running.
            if self.process.as_mut().is_none_or(|process| process.child.try_wait().unwrap().is_some()) {
                self.process =
                    Some(Process::spawn(self.create_server_command("postgres").args(["-D", "data"])));
            }
            self.connect().try_execute("SELECT").ok()
        });
    }

    pub fn stop_server(&mut self, signal: Signal) {
        if let Some(mut process) = self.process.take() {
            process.send_signal(signal);
            process.wait();
        }
    }

    pub fn get_url(&self, user: &str) -> String {
        format!("postgres://{user}@/postgres?host={}&port={}", self.directory.path().display(), self.port)
    }

    /// Opens a session of the superuser.
    pub fn connect(&self) -> SqlSession {
        SqlSession::open(&self.get_url("postgres"))
    }

    fn create_server_command(&self, program: &str) -> Command {
        let mut command = Command::new(find_program(program));
        command.env_clear().current_dir(&self.directory);
        if geteuid().is_root() {
            command.uid(NOBODY_ID).gid(NOBODY_ID);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, an immediate shutdown ends the backends and frees the shared memory.
        if let Some(process) = &mut self.process
            && let Ok(None) = process.child.try_wait()
        {
            process.send_signal(Signal::QUIT);
            let _ = process.child.wait();
        }
    }
}

pub struct SqlSession {
    psql: Child,
    output: BufReader<PipeReader>,
}

impl SqlSession {
    /// A failure to connect is reported by the first statement.
    pub fn open(url: &str) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let options = format!("-c statement_timeout={} -c client_min_messages=error", TIMEOUT.as_millis());
        let mut command = Command::new(find_program("psql"));
        command.env_clear().env("PGOPTIONS", options).args(["-XqAt", url]).stdin(Stdio::piped());
        let psql = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { psql, output: BufReader::new(reader) }
    }

    /// Runs statements one by one, and returns their output. Fails if any of them fails.
    pub fn try_execute(&mut self, sql: &str) -> Result<String, String> {
        let input = format!("{sql}\n;\n\\echo {END_MARKER}\n");
        let stdin = self.psql.stdin.as_mut().unwrap();
        stdin.write_all(input.as_bytes()).map_err(|error| error.to_string())?;
        let mut text = String::new();
        while self.output.read_line(&mut text).unwrap() > 0 {
            if let Some(output) = text.trim_end().strip_suffix(END_MARKER) {
                return if output.contains("ERROR:") { Err(text) } else { Ok(output.trim_end().into()) };
            }
        }
        Err(text)
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) -> String {
        self.try_execute(sql).unwrap_or_else(|output| panic!("{sql}\nfailed:\n{output}"))
    }

    pub fn get_major_version(&mut self) -> u32 {
        self.execute("SELECT current_setting('server_version_num')::int / 10000").parse().unwrap()
    }

    /// Repeats `query` until its output is `expected`.
    #[track_caller]
    pub fn wait_for_output(&mut self, query: &str, expected: &str) {
        wait_for(query, || (self.execute(query) == expected).then_some(()));
    }
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        let _ = self.psql.kill();
        let _ = self.psql.wait();
    }
}

fn grant_to_server_user(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY_ID), Some(NOBODY_ID)).unwrap();
    }
}

fn find_program(name: &str) -> PathBuf {
    let find_debian_directory = || list_files("/usr/lib/postgresql".as_ref()).pop().unwrap().join("bin");
    std::env::var_os("POSTGRES_BIN").map_or_else(find_debian_directory, PathBuf::from).join(name)
}
