//! `sepal cluster`: initializes a cluster, prints its status, removes dead nodes and recovers its etcd records.

mod mode;
mod progress;
mod reshard;
mod status;

use std::process::ExitCode;

use clap::builder::RangedI64ValueParser;
use clap::{Args, Subcommand, value_parser};

use self::mode::{ModeArgument, set_mode};
use self::progress::{create_progress_bar, start_spinner};
use self::reshard::change_shards;
use self::status::{describe_blocked_recoveries, print_status};
use crate::cli::client::TlsArgs;
use crate::cli::output::print_message;
use crate::cluster::{
    ClusterAdmin, ClusterStatus, InitOptions, MAX_SHARDS, RecoverOptions, ReshardRequest, ServiceName,
};
use crate::config::{Address, MAX_REPLICAS};

#[derive(Subcommand)]
pub(super) enum ClusterCommand {
    /// Assign the running nodes to shards
    Init {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// The number of shards
        #[arg(long, value_name = "N", value_parser = build_shard_count_parser())]
        shards: Option<u16>,
        /// The number of replicas per shard, excluding its primary
        #[arg(long, value_name = "R", value_parser = build_replica_count_parser())]
        replicas: u16,
        /// The protocol that clients use
        #[arg(long, value_enum, default_value_t = ModeArgument::Cluster)]
        mode: ModeArgument,
        /// The name by which Sentinel clients ask for the primary [default: mymaster]
        #[arg(long)]
        name: Option<ServiceName>,
        /// The node that keeps the filters which it held as a single server. The cluster starts with one shard
        #[arg(long, value_name = "HOST:PORT")]
        from: Option<Address>,
    },
    /// Show each node's shard, role, lag and memory. Fails unless all shards are serving
    Status {
        #[command(flatten)]
        etcd: EtcdArgs,
    },
    /// Convert a running cluster of one shard between Sentinel mode and cluster mode
    SetMode {
        #[command(flatten)]
        etcd: EtcdArgs,
        #[arg(value_enum)]
        mode: ModeArgument,
        /// The name by which Sentinel clients ask for the primary [default: the previous name, or mymaster]
        #[arg(long)]
        name: Option<ServiceName>,
    },
    /// Pass a shard's primary role to an in-sync replica, without failing a write
    Failover {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// The shard's number, which a cluster of one shard does not need
        shard: Option<u16>,
    },
    /// Change the number of replicas of every shard, and wait until they are in sync
    SetReplicas {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// The number of replicas per shard, excluding its primary
        #[arg(value_name = "R", value_parser = build_replica_count_parser())]
        replicas: u16,
    },
    /// Form a new shard from spares, and move a share of the slots to it
    AddShard {
        #[command(flatten)]
        etcd: EtcdArgs,
    },
    /// Move a shard's slots to the other shards, and make its nodes spares
    RemoveShard {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// The shard's number, as status shows it
        #[arg(id = "SHARD")]
        shard: u16,
    },
    /// Remove a dead node, so that a spare can replace it
    Forget {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// The node's advertised host:port
        #[arg(id = "ADDRESS")]
        address: Address,
        /// Remove the node even if it has the only in-sync copy
        #[arg(long)]
        force: bool,
    },
    /// Rebuild etcd's records from the nodes, and wait until all shards are serving
    Recover {
        #[command(flatten)]
        etcd: EtcdArgs,
        /// As given to init. Needed only for directories that Sepal 0.1.0 served last
        #[arg(long, value_name = "N", value_parser = build_shard_count_parser(), requires = "replicas")]
        shards: Option<u16>,
        /// As given to init. Needed only for directories that Sepal 0.1.0 served last
        #[arg(long, value_name = "R", value_parser = build_replica_count_parser(), requires = "shards")]
        replicas: Option<u16>,
        /// Do not wait for nodes that are down, although they may have acknowledged adds
        #[arg(long)]
        force: bool,
    },
}

fn build_shard_count_parser() -> RangedI64ValueParser<u16> {
    value_parser!(u16).range(1..=i64::from(MAX_SHARDS))
}

fn build_replica_count_parser() -> RangedI64ValueParser<u16> {
    value_parser!(u16).range(..=i64::from(MAX_REPLICAS))
}

#[derive(Args)]
pub(super) struct EtcdArgs {
    #[arg(long = "etcd", env = "SEPAL_ETCD", hide_env_values = true)]
    #[arg(help = "http[s]://[user:password@]host:port[/name], with commas between etcd's members")]
    urls: String,
    #[command(flatten)]
    tls: TlsArgs,
}

impl EtcdArgs {
    fn create_admin(&self) -> anyhow::Result<ClusterAdmin> {
        ClusterAdmin::new(&self.urls, self.tls.to_files())
    }
}

impl ClusterCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.execute())
    }

    async fn execute(self) -> anyhow::Result<ExitCode> {
        let status = match self {
            Self::Init { etcd, shards, replicas, mode, name, from } => {
                let options = InitOptions {
                    shard_count: mode.resolve_shard_count(shards.or(from.is_some().then_some(1)))?,
                    replica_count: replicas,
                    mode: mode.to_mode(name)?,
                    origin: from,
                };
                let _spinner = start_spinner("Setting up the cluster");
                etcd.create_admin()?.init_cluster(options).await?
            }
            Self::Status { etcd } => etcd.create_admin()?.fetch_status().await?,
            Self::SetMode { etcd, mode, name } => set_mode(&mut etcd.create_admin()?, mode, name).await?,
            Self::Failover { etcd, shard } => {
                let _spinner = start_spinner("Handing over");
                etcd.create_admin()?.hand_over_shard(shard).await?
            }
            Self::SetReplicas { etcd, replicas } => {
                let progress = create_progress_bar("Changing the replicas", "shards")?;
                let show_progress = |finished_count: usize, shard_count: usize| {
                    progress.set_length(shard_count as u64);
                    progress.set_position(finished_count as u64);
                };
                etcd.create_admin()?.set_replica_count(replicas.into(), show_progress).await?
            }
            Self::AddShard { etcd } => {
                change_shards(&mut etcd.create_admin()?, ReshardRequest::AddShard).await?
            }
            Self::RemoveShard { etcd, shard } => {
                change_shards(&mut etcd.create_admin()?, ReshardRequest::RemoveShard(shard)).await?
            }
            Self::Forget { etcd, address, force } => {
                let shard = etcd.create_admin()?.forget_node(&address, force).await?;
                print_message(format_args!("{address} is no longer a member of shard {shard}."));
                return Ok(ExitCode::SUCCESS);
            }
            Self::Recover { etcd, shards, replicas, force } => {
                let options = RecoverOptions { shards_and_replicas: shards.zip(replicas), force };
                recover_cluster(&mut etcd.create_admin()?, options).await?
            }
        };
        print_status(&status)?;
        Ok(if status.are_all_shards_serving() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn recover_cluster(admin: &mut ClusterAdmin, options: RecoverOptions) -> anyhow::Result<ClusterStatus> {
    let progress = create_progress_bar("Recovering", "shards")?;
    let mut previous_messages = Vec::new();
    let show_progress = |status: &ClusterStatus| {
        progress.set_length(status.view.iter_shards().count() as u64);
        progress.set_position(status.count_serving_shards() as u64);
        let messages = describe_blocked_recoveries(status);
        for message in &messages {
            if !previous_messages.contains(message) {
                progress.suspend(|| print_message(message));
            }
        }
        previous_messages = messages;
    };
    admin.recover(options, show_progress).await
}
