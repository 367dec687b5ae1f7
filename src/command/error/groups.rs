//! The errors of `MULTI` blocks and scripts.

use std::time::Duration;

/// An error of `MULTI`, `EXEC`, `DISCARD` or `WATCH`, or of queuing a request.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum MultiError {
    #[error("ERR MULTI calls can not be nested")]
    Nested,
    #[error("ERR EXEC without MULTI")]
    ExecWithoutMulti,
    #[error("ERR DISCARD without MULTI")]
    DiscardWithoutMulti,
    #[error("ERR WATCH inside MULTI is not allowed")]
    WatchInsideMulti,
    #[error("ERR Command not allowed inside a transaction")]
    CommandNotAllowed,
    #[error("EXECABORT Transaction discarded because of previous errors.")]
    Aborted,
    #[error("EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command")]
    ExecWrongArity,
    #[error("ERR a transaction is limited to {max_bytes} bytes by 'max-transaction-size'")]
    QueueTooLarge { max_bytes: usize },
    #[error("ERR the transaction ran for more than {0:?}")]
    Timeout(Duration),
    #[error("ERR a connection can watch at most {max_count} keys")]
    TooManyWatchedKeys { max_count: usize },
}

/// An error of running a script against the keyspace. The errors of the engine itself are `ScriptError`.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum EvalError {
    #[error("ERR Number of keys can't be negative")]
    NegativeKeyCount,
    #[error("ERR Number of keys can't be greater than number of args")]
    KeyCountExceedsArgs,
    #[error("ERR This Redis command is not allowed from script")]
    CommandNotAllowed,
    #[error("ERR Write commands are not allowed from read-only scripts.")]
    WriteInReadOnlyScript,
    #[error("ERR Script attempted to access a non local key in a cluster node")]
    NonLocalKey,
    #[error("ERR the script's changes exceed 'max-transaction-size'")]
    ChangesTooLarge,
    #[error("OOM the script's changes do not fit in what is left of 'maxmemory'")]
    ChangesOutOfMemory,
    #[error("ERR the script ran for more than {0:?}")]
    Timeout(Duration),
    #[error("ERR the transaction's earlier scripts ran for more than {0:?}")]
    EarlierScriptsTimeout(Duration),
    #[error(
        "TRYAGAIN replication kept changing the keys that the script read; retry, or run it on the primary"
    )]
    ReplicationConflict,
}
