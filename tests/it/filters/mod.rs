//! The behaviour of each kind of filter, through the library and through the server.

mod accuracy;
mod bloom;
mod classic_cuckoo;
mod cuckoo;
mod default_kind;
mod deletion;
mod dump_restore;
mod grow;
mod random_histories;
mod set_operations;
mod sizing;
mod smooth_growth;
mod window;
mod window_expiry;
