//! The Markdown page that `--report` writes: a header that identifies the run, followed by all tables.
//!
//! Every value in the header is read from the command line, the machine or the servers.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::servers::Servers;
use crate::support::client::{Client, find_info_field};

const UNKNOWN: &str = "unknown";
const NO_SERVER: &str = "none";

pub(crate) struct Report {
    path: PathBuf,
    header: String,
}

impl Report {
    pub(crate) fn new(path: PathBuf, servers: &Servers, synced_peer: Option<SocketAddr>) -> Result<Self> {
        let command = format_command();
        let processor = describe_processor();
        let system = std::env::consts::OS;
        let kernel_version = System::kernel_version().unwrap_or_else(|_| UNKNOWN.to_owned());
        let file_system = read_file_system_type().unwrap_or_else(|| UNKNOWN.to_owned());
        let sepal = describe_server(Some(servers.sepal.address))?;
        let peer = describe_server(servers.peer.as_ref().map(|peer| peer.address))?;
        let synced_peer = describe_server(synced_peer)?;
        let header = format!(
            "# Benchmark results

This page is generated. Do not edit it; run this command to replace it:

```sh
{command}
```

- Processor: {processor}
- Operating system: {system}, kernel version {kernel_version}
- File system: {file_system}
- Server: {sepal}
- Peer: {peer}
- Peer for durable adds: {synced_peer}
"
        );
        Ok(Self { path, header })
    }

    pub(crate) fn write_file(&self, results: &str) -> Result<()> {
        fs::write(&self.path, format!("{}{results}", self.header))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Reconstructs the `cargo bench` command from the build configuration and the process's arguments.
fn format_command() -> String {
    let mut command = String::from("cargo bench");
    if cfg!(debug_assertions) {
        command.push_str(" --profile dev");
    }
    if cfg!(feature = "cluster") {
        command.push_str(" --features cluster");
    }
    command.push_str(" --bench load --");
    // Cargo appends `--bench` to the user's arguments.
    for argument in std::env::args_os().skip(1).filter(|argument| argument != "--bench") {
        command.push(' ');
        command.push_str(&quote_for_shell(&argument.to_string_lossy()));
    }
    command
}

fn quote_for_shell(argument: &str) -> String {
    let is_literal = |character: char| character.is_ascii_alphanumeric() || "-_./:=,".contains(character);
    if !argument.is_empty() && argument.chars().all(is_literal) {
        return argument.to_owned();
    }
    format!("'{}'", argument.replace('\'', r"'\''"))
}

fn describe_processor() -> String {
    let cpus_only = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let Ok(system) = System::new_with_specifics(cpus_only) else { return UNKNOWN.to_owned() };
    let model = system.cpus().first().map_or(UNKNOWN, |cpu| cpu.brand().trim());
    format!("{model}, {} cores, {}", system.cpus().len(), detect_instruction_set())
}

/// Returns the widest x86 vector extension that the processor supports, or else the architecture's name.
fn detect_instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        return "AVX-512";
    } else if is_x86_feature_detected!("avx2") {
        return "AVX2";
    }
    std::env::consts::ARCH
}

/// Returns the type of the file system on which the benchmark creates data directories. Requires Linux.
fn read_file_system_type() -> Option<String> {
    let directory = fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).ok()?;
    let mount_table = fs::read_to_string("/proc/self/mounts").ok()?;
    let mounts = mount_table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?, fields.next()?))
    });
    let (_, file_system_type) = mounts
        .filter(|(mount_point, _)| directory.starts_with(mount_point))
        .max_by_key(|(mount_point, _)| mount_point.len())?;
    Some(file_system_type.to_owned())
}

/// Returns the product names and versions that the server at `address` reports in `INFO`.
fn describe_server(address: Option<SocketAddr>) -> Result<String> {
    let Some(address) = address else { return Ok(NO_SERVER.to_owned()) };
    let mut client = Client::connect(address)?;
    let info = client.query_string("INFO", &["server"])?;
    // Sepal also reports a `redis_version`, for clients that require the field.
    if let Some(version) = find_info_field(&info, "sepal_version") {
        return Ok(format!("Sepal {version}"));
    }
    let redis_version = find_info_field(&info, "redis_version").unwrap_or(UNKNOWN);
    let modules = client.query_string("INFO", &["modules"])?;
    let bloom_version = parse_bloom_version(&modules).unwrap_or_else(|| UNKNOWN.to_owned());
    Ok(format!("Redis {redis_version} with RedisBloom {bloom_version}"))
}

/// Parses a line such as `module:name=bf,ver=20612,...`, in which 20612 encodes version 2.6.12.
fn parse_bloom_version(modules: &str) -> Option<String> {
    let fields = modules.lines().find_map(|line| line.strip_prefix("module:name=bf,ver="))?;
    let version: u32 = fields.split(',').next()?.parse().ok()?;
    Some(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
}
