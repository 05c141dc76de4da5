//! The `weir` command line. `program` lists the commands, and most other modules implement one.

mod alarms;
mod api_client;
mod backtest;
mod check;
mod connection;
mod decisions;
mod doctor;
mod exit;
mod explain;
mod forward;
mod groups;
mod init;
mod letters;
mod lints;
mod logging;
mod metrics;
mod notify;
mod output;
mod overrides;
mod paging;
mod peek;
mod program;
mod range;
mod rules;
mod run;
mod scan;
mod schemas;
mod selections;
mod server_flags;
mod status;
mod time;
mod timeline;
mod topics;
mod trace;

#[cfg(test)]
pub use program::command;
pub use program::main_with;
