//! A real etcd cluster, which can be stopped, backed up, restored and wiped.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::ports::allocate_port;
use crate::support::files::create_temp_dir;
use crate::support::process::{Process, RunResult, run_command, run_expecting_code};
use crate::support::wait::{wait_for, wait_until};

struct Member {
    process: Option<Process>,
    client_port: u16,
    peer_url: String,
}

pub struct Etcd {
    members: Vec<Member>,
    flags: Vec<String>,
    directory: TempDir,
}

impl Etcd {
    /// Starts the cluster. It uses TLS if `flags` contains `--cert-file`.
    pub fn new(member_count: usize, flags: Vec<String>) -> Self {
        let members = (0..member_count).map(|_| Member {
            process: None,
            client_port: allocate_port(),
            peer_url: format!("http://127.0.0.1:{}", allocate_port()),
        });
        let mut etcd = Self { members: members.collect(), flags, directory: create_temp_dir() };
        etcd.start();
        etcd
    }

    pub fn get_ports(&self) -> Vec<u16> {
        self.members.iter().map(|member| member.client_port).collect()
    }

    /// Returns the client URLs of all members, separated by commas.
    pub fn get_url(&self) -> String {
        (0..self.members.len()).map(|index| self.get_member_url(index)).collect::<Vec<_>>().join(",")
    }

    /// Starts the members that are not running.
    pub fn start(&mut self) {
        for index in 0..self.members.len() {
            let url = self.get_member_url(index);
            let mut command = Command::new("etcd");
            self.add_member_flags(&mut command, index).args(&self.flags);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args(["--listen-peer-urls", &self.members[index].peer_url]);
            self.members[index].process.get_or_insert_with(|| Process::spawn(&mut command));
        }
        for process in self.members.iter().filter_map(|member| member.process.as_ref()) {
            wait_until("etcd to start", || process.read_output().contains("ready to serve client requests"));
        }
    }

    pub fn kill(&mut self) {
        for member in &mut self.members {
            member.process = None;
        }
    }

    pub fn kill_leader(&mut self) {
        let leader = wait_for("an etcd leader", || {
            (0..self.members.len()).find(|&index| self.read_metric(index, "etcd_server_is_leader") == 1)
        });
        self.members[leader].process = None;
    }

    /// Restarts with no data.
    pub fn wipe(&mut self) {
        self.remove_data();
        self.start();
    }

    pub fn save_snapshot(&self) {
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.args(["--endpoints", &self.get_member_url(0), "snapshot", "save"]);
        run_expecting_code(etcdctl.arg(self.get_snapshot_path()), 0);
    }

    /// Restarts from the saved snapshot, with the same cluster id.
    pub fn restore_snapshot(&mut self) {
        self.remove_data();
        for index in 0..self.members.len() {
            let mut etcdctl = Command::new("etcdctl");
            etcdctl.args(["snapshot", "restore"]).arg(self.get_snapshot_path());
            run_expecting_code(self.add_member_flags(&mut etcdctl, index), 0);
        }
        self.start();
    }

    /// Stops etcd, copies its data directories with their Raft logs, and restarts it.
    pub fn copy_directories(&mut self) -> TempDir {
        self.kill();
        let copy = create_temp_dir();
        let source = self.directory.path().join(".");
        run_expecting_code(Command::new("cp").arg("-a").arg(source).arg(copy.path()), 0);
        self.start();
        copy
    }

    pub fn restore_directories(&mut self, copy: TempDir) {
        self.kill();
        self.directory = copy;
        self.start();
    }

    /// Repeats an `etcdctl` command until it succeeds, and returns its output.
    pub fn run_etcdctl(&self, arguments: &[&str]) -> String {
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.args(["--endpoints", &self.get_url()]).args(arguments);
        wait_for("etcd to respond", || {
            let RunResult { code, output } = run_command(&mut etcdctl);
            (code == Some(0)).then_some(output)
        })
    }

    /// Returns the value of the first metric of member `index` whose line starts with `name`.
    pub fn read_metric(&self, index: usize, name: &str) -> u64 {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.members[index].client_port)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut metrics = String::new();
        stream.read_to_string(&mut metrics).unwrap();
        let line = metrics.lines().find(|line| line.starts_with(name)).expect(name);
        // Large values have an exponent.
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64
    }

    fn get_member_url(&self, index: usize) -> String {
        let scheme = if self.flags.iter().any(|flag| flag == "--cert-file") { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.members[index].client_port)
    }

    fn get_snapshot_path(&self) -> PathBuf {
        self.directory.path().join("snapshot.db")
    }

    fn remove_data(&mut self) {
        self.kill();
        fs::remove_dir_all(self.directory.path().join("data")).unwrap();
    }

    fn add_member_flags<'a>(&self, command: &'a mut Command, index: usize) -> &'a mut Command {
        let peers =
            self.members.iter().enumerate().map(|(index, member)| format!("m{index}={}", member.peer_url));
        command.args([
            "--name",
            &format!("m{index}"),
            "--initial-cluster",
            &peers.collect::<Vec<_>>().join(","),
        ]);
        command.args(["--initial-advertise-peer-urls", &self.members[index].peer_url]);
        command.arg("--data-dir").arg(self.directory.path().join(format!("data/m{index}")))
    }
}
